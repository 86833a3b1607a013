#include "emulator/partial/block_order.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace halfcheck::emulator {
namespace {

// From both ends inwards, the last first.
std::vector<std::uint64_t> near_ends(std::uint64_t extent, std::uint64_t width) {
  std::vector<std::uint64_t> coordinates;
  for (std::uint64_t i = 0; i < std::min(extent, 2 * width); ++i)
    coordinates.push_back(i % 2 == 0 ? extent - 1 - i / 2 : i / 2);
  return coordinates;
}

}  // namespace

std::optional<std::uint64_t> BlockOrder::next() {
  while (pending_.empty() && added_.size() < size()) add_bands();
  if (pending_.empty()) return std::nullopt;
  const std::uint64_t number = pending_.front();
  pending_.pop_front();
  return number;
}

void BlockOrder::add(std::uint64_t number) {
  if (added_.insert(number).second) pending_.push_back(number);
}

void BlockOrder::add_bands() {
  // Multiples of the golden ratio spread evenly, however many are taken.
  for (std::uint64_t i = 0; i < width_; ++i) {
    const double share = std::fmod(static_cast<double>(++samples_) * std::numbers::phi, 1);
    add(static_cast<std::uint64_t>(share * static_cast<double>(size() - 1)));
  }
  width_ = std::max<std::uint64_t>(2 * width_, 1);
  for (const std::uint64_t z : near_ends(grid_.z, width_)) {
    for (const std::uint64_t y : near_ends(grid_.y, width_)) {
      for (const std::uint64_t x : near_ends(grid_.x, width_)) add((z * grid_.y + y) * grid_.x + x);
    }
  }
}

}  // namespace halfcheck::emulator
