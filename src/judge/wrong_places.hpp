#pragma once

#include <array>
#include <atomic>

#include "judge/judgement.hpp"

namespace halfcheck {

// Gathers, from any thread, where a tensor's wrong elements lie.
class WrongPlaces {
 public:
  explicit WrongPlaces(const Tensor& tensor);

  void add(std::int64_t index);
  WrongMap map() const;

 private:
  Shape shape_;
  std::int64_t width_;
  std::int64_t height_;
  std::int64_t cols_;
  std::int64_t rows_;
  std::array<std::atomic<std::int64_t>, WrongMap::most_rows * WrongMap::most_cols> counts_{};
};

}  // namespace halfcheck
