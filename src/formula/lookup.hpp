#pragma once

#include <optional>

#include "formula/stream.hpp"

// A narrow format has few values, so a costly function of one large input is looked up by its code.
namespace halfcheck::formula {

struct Lookup {
  NodeId key;  // A view of an input, which is all that the node depends on, but for constants.
  FloatFormat format;

  // Whether the node is worth a table. Its result must not depend on a Reading.
  static std::optional<Lookup> of(const Graph& graph, NodeId id);

  std::int64_t size() const { return std::int64_t{1} << format.bits(); }
  // Element i is the value of code i.
  StreamPointer keys() const;
  void read(const Field& table, const double* values, std::int64_t count, EstimateSpan out) const;
};

}  // namespace halfcheck::formula
