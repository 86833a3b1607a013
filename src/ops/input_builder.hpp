#pragma once

#include <functional>

#include "inputs/random.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// One element of a tensor that is seen as rows of its last dimension.
struct Cell {
  std::int64_t index;
  std::int64_t row;
  std::int64_t col;
  std::int64_t cols;
  const FloatFormat& format;  // f32's, for a tensor that has none of its own.
  const Random& random;
  BufferedRandom* buffered = nullptr;  // The same stream.

  Draw draw() const { return buffered != nullptr ? buffered->at(index) : random.at(index); }
  Draw row_draw() const { return buffered != nullptr ? buffered->at(row, 1) : random.at(row, 1); }
};

using CellValue = std::function<double(const Cell&)>;

inline double normal_cell(const Cell& cell) { return cell.draw().normal(); }

// What a pattern fills a case's inputs through. They start as zeros.
class InputBuilder {
 public:
  InputBuilder(Problem& problem, std::uint64_t seed);

  const Problem& problem() const { return problem_; }
  std::uint64_t seed() const { return seed_; }
  std::int64_t operator[](std::string_view dimension) const { return problem_.integer(dimension); }
  Tensor& tensor(const std::string& name) { return problem_.inputs.at(name); }
  Random random(std::string_view purpose) const { return random_.stream(purpose); }

  // Each does nothing for an optional input that the case leaves out.
  void fill(const std::string& name, const CellValue& value);
  void fill_bits(const std::string& name, const std::function<std::uint64_t(const Cell&)>& bits);

 private:
  template <class ValueOf, class Store>
  void fill_batches(const std::string& name, const ValueOf& value_of, Store store);

  Problem& problem_;
  std::uint64_t seed_;
  Random random_;
};

}  // namespace halfcheck
