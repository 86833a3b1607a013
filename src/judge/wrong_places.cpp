#include "judge/wrong_places.hpp"

#include <algorithm>
#include <cmath>

namespace halfcheck {

WrongPlaces::WrongPlaces(const Tensor& tensor)
    : shape_(tensor.shape()),
      width_(shape_.empty() ? 1 : shape_.back()),
      height_(tensor.size() / std::max<std::int64_t>(width_, 1)),
      cols_(std::min(width_, WrongMap::most_cols)),
      rows_(std::min(height_, WrongMap::most_rows)) {}

void WrongPlaces::add(std::int64_t index) {
  const std::int64_t row = index / width_ * rows_ / height_;
  counts_.at(row * cols_ + index % width_ * cols_ / width_).fetch_add(1, std::memory_order_relaxed);
}

WrongMap WrongPlaces::map() const {
  // How many of `extent` places fall in one of `parts`.
  const auto share = [](std::int64_t part, std::int64_t parts, std::int64_t extent) {
    return ((part + 1) * extent + parts - 1) / parts - (part * extent + parts - 1) / parts;
  };
  WrongMap map{shape_, std::vector<std::string>(rows_)};
  for (std::int64_t row = 0; row < rows_; ++row) {
    for (std::int64_t col = 0; col < cols_; ++col) {
      const std::int64_t size = share(row, rows_, height_) * share(col, cols_, width_);
      map.cells[row] +=
          static_cast<char>('0' + (9 * counts_.at(row * cols_ + col) + size - 1) / size);
    }
  }
  return map;
}

}  // namespace halfcheck
