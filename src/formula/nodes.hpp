#pragma once

#include "formula/engine.hpp"

// The rule of each kind of node, for the engine.
namespace halfcheck::formula {

// movement.cpp: inputs, constants, views, gathers, cat and index_copy.
StreamPointer open_movement(Engine& engine, NodeId id, Reading& reading, Engine::Access access);
StreamPointer open_field(const Field& field);
// Where each slice of a scatter's source goes, or -1. Nothing if a step leaves that open.
std::optional<std::vector<std::int64_t>> destinations(Engine& engine, const Node& scatter);

// elementwise.cpp
StreamPointer open_elementwise(Engine& engine, NodeId id, Reading& reading, Engine::Access access);
Field tabulate(Engine& engine, NodeId id, const Lookup& lookup);

// lines.cpp: softmax, log_softmax and cumsum; and topk.
StreamPointer open_lines(Engine& engine, NodeId id);
void describe_topk(Engine& engine, NodeId id, Expectation& expect);

// reductions.cpp
void describe_reduction(Engine& engine, NodeId id, Expectation& expect);
void describe_index_add(Engine& engine, NodeId id, Expectation& expect);

// products.cpp
void describe_product(Engine& engine, NodeId id, Expectation& expect);

// attention.cpp
void describe_attention(Engine& engine, NodeId id, Expectation& expect);
// A logsumexp of an attention node's scores, which kernels take from that node's denominator.
bool is_attention_lse(const Graph& graph, NodeId id);
void describe_attention_lse(Engine& engine, NodeId id, Expectation& expect);

}  // namespace halfcheck::formula
