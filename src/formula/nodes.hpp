#pragma once

#include "formula/engine.hpp"

// The rule of each kind of node, for the engine.
namespace halfcheck::formula {

constexpr bool is_line(Kind kind) {
  return kind == Kind::cumsum || kind == Kind::softmax || kind == Kind::log_softmax;
}
constexpr bool is_move(Kind kind) {
  return kind == Kind::view || kind == Kind::gather || kind == Kind::cat ||
         kind == Kind::index_copy;
}
constexpr bool is_leaf(Kind kind) { return kind <= Kind::arange; }
constexpr bool is_reduction(Kind kind) { return Kind::sum <= kind && kind <= Kind::logsumexp; }

// Into how many parts to cut some pieces of work. Each part opens its own streams.
inline std::int64_t part_count(std::int64_t work, std::int64_t pieces) {
  return std::clamp<std::int64_t>(work >> 15, 1, std::min<std::int64_t>(pieces, 128));
}

// movement.cpp: inputs, constants, views, gathers, cat and index_copy.
StreamPointer open_movement(Engine& engine, NodeId id, Reading& reading);
StreamPointer open_field(const Field& field);
// Where each slice of a scatter's source goes, or -1. Nothing if a step leaves that open.
std::optional<std::vector<std::int64_t>> destinations(Engine& engine, const Node& scatter);

// elementwise.cpp
StreamPointer open_elementwise(Engine& engine, NodeId id, Reading& reading);
Field tabulate(Engine& engine, NodeId id, const Lookup& lookup);

// lines.cpp: softmax, log_softmax and cumsum; and topk.
StreamPointer open_lines(Engine& engine, NodeId id, Windows* windows);
void describe_topk(Engine& engine, NodeId id, Expectation& expect);

// reductions.cpp
StreamPointer open_reduction(Engine& engine, NodeId id, Windows* windows);
bool is_plain_sum(const Graph& graph, const Node& node);
Addends reduction_addends(Engine& engine, const Node& sum, std::int64_t line);
void describe_index_add(Engine& engine, NodeId id, Expectation& expect);

// addends.cpp: if each element is made from one sum, its terms, for the tighter bound.
void offer_addends(Engine& engine, NodeId id, Expectation& expect);

// products.cpp
// The type of the input that a node only moves or casts to, which says how tensor cores take it.
DType format_behind(const Graph& graph, NodeId id);
void describe_product(Engine& engine, NodeId id, Expectation& expect);

// attention.cpp
void describe_attention(Engine& engine, NodeId id, Expectation& expect);
// A logsumexp of an attention node's scores, which kernels take from that node's denominator.
bool is_attention_lse(const Graph& graph, NodeId id);
void describe_attention_lse(Engine& engine, NodeId id, Expectation& expect);

}  // namespace halfcheck::formula
