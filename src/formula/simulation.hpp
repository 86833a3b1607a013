#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "formula/faults.hpp"

namespace halfcheck::formula {

// Whether a kernel makes the casts to 16 bits that a formula allows.
enum class Roundings : std::uint8_t { skipped, made };

// Reads a graph as a kernel would compute it, with one fault or none. Each node is rounded to f32,
// and a sound sum only once. No verdict rests on it.
//
// It computes only what the elements that are asked for depend on, so a fault that does not fit an
// output is ruled out for the cost of a row. It is for one thread.
class Simulation {
 public:
  // The graph and the inputs must outlive it. `budget` is how many values it may compute in all,
  // together with the simulations that are made from it.
  Simulation(const Graph& graph, const Tensors& inputs, Roundings casts, std::int64_t budget);

  // Shares the values that the fault leaves alone.
  Simulation with(Fault fault) const;

  // A run of a node's elements. Nothing once the budget is spent.
  std::optional<std::vector<double>> values(NodeId node, std::int64_t first,
                                            std::int64_t count) const;

  // What this one has added up so far.
  std::int64_t sums_made(const SumSite& site) const;
  std::int64_t terms_added() const;

 private:
  class Reader;

  explicit Simulation(std::shared_ptr<Reader> reader) : reader_(std::move(reader)) {}

  std::shared_ptr<Reader> reader_;
};

}  // namespace halfcheck::formula
