#pragma once

#include "bounds/logits.hpp"
#include "formula/engine.hpp"

namespace halfcheck::formula {

// Reads a node's lines along one axis, each into consecutive places. Lines count as the elements of
// a reduction along that axis do.
class LineReader {
 public:
  LineReader(Engine& engine, NodeId id, int axis, Windows* windows = nullptr);

  // Neighbouring lines, as many as are best read together, but for a multiple of `inner`'s.
  static std::int64_t lines_per_block(const AroundAxis& around);

  // Elements `first` to `first + length` of each of a block's lines. The next call reuses the
  // space, so the caller must not change it.
  EstimateSpan read(std::int64_t first_line, std::int64_t lines, std::int64_t first,
                    std::int64_t length);

 private:
  AroundAxis around_;
  bool is_exact_;
  Reading reading_;
  StreamPointer stream_;
  AlignedValues storage_;
};

void add_estimates(Sum& sum, EstimateSpan terms, std::int64_t count);

// How far a line's errors can move log(sum(exp(x))).
struct LogitErrors {
  LogitErrors(EstimateSpan x, std::int64_t size, const LogitRow& row);

  double error = 0;
  double drift = 0;
};

}  // namespace halfcheck::formula
