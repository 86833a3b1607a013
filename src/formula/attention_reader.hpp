#pragma once

#include <compare>
#include <memory>
#include <span>

#include "formula/engine.hpp"

// How attention reads the matrices of its operands.
namespace halfcheck::formula {

// A matrix in a node, by the index of its first element.
struct MatrixPlace {
  NodeId node;
  std::int64_t first;
  bool is_transposed = false;

  friend auto operator<=>(const MatrixPlace&, const MatrixPlace&) = default;
};

struct LocatedMatrix {
  MatrixPlace place;     // Where to read it.
  MatrixPlace identity;  // Matrices that are copies of one another by a broadcast have the same.
};

// Follows matrix `index` of a node back through the views that keep its elements together.
LocatedMatrix locate_matrix(const Graph& graph, NodeId id, std::int64_t index, std::int64_t rows,
                            std::int64_t cols);

// Reads a node, and the nodes behind its views, on any thread. Copies share their streams.
class SharedReader {
 public:
  SharedReader(Engine& engine, NodeId id);

  void read(NodeId id, Run run, std::span<Estimate> out) const;
  // Returns whether the values are exact.
  bool read(NodeId id, Run run, std::span<double> out) const;

  // The first rows of a matrix with so many rows and columns.
  template <class Element>
  void read(const MatrixPlace& place, std::int64_t rows, std::int64_t cols,
            std::span<Element> out) const {
    if (!place.is_transposed) return void(read(place.node, {place.first, std::ssize(out)}, out));
    for (std::int64_t row = 0; row * cols < std::ssize(out); ++row)
      read(place.node, {place.first + row, cols, rows}, out.subspan(row * cols, cols));
  }

 private:
  struct Pool;
  class Loan;

  std::shared_ptr<Pool> pool_;
};

}  // namespace halfcheck::formula
