#pragma once

#include <span>

#include "bounds/expectation.hpp"
#include "formula/graph.hpp"

// What a kernel may do beyond the formula's own order of adds and multiplies.
namespace halfcheck::formula {

// Each widens the results of a chain, given its operands.
void allow_adds_in_any_order(std::span<const EstimateSpan> terms, std::int64_t count,
                             EstimateSpan out);
void allow_products_in_any_order(std::span<const EstimateSpan> factors, std::int64_t count,
                                 EstimateSpan out);

// A product may be NaN, or not, by how it is formed: an infinity may be multiplied into a sum,
// and a term whose coefficient is 0 may be left out, as in BLAS.
void excuse_open_specials(const Graph& graph, const Node& product,
                          std::span<const EstimateSpan> factors, std::int64_t count,
                          EstimateSpan out);

// Whether an output that should be infinite may be NaN, as `m + w * (g - m)` is where
// `(1 - w) * m + w * g` is not. A matrix product has no such forms, and its NaN shows a bad tail.
bool may_turn_infinity_to_nan(const Graph& graph, NodeId output);
void take_nan_for_infinity(const Tensor& got, std::int64_t first, std::int64_t count,
                           EstimateSpan out);

// (x - centre) * scale may be formed as x * scale - centre * scale. Returns the ulps of the centre
// that this costs, or 0 if the node is not used so.
double ulps_of_distributing(const Graph& graph, NodeId centre);

}  // namespace halfcheck::formula
