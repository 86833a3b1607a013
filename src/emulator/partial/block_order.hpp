#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_set>

#include "device/device.hpp"

namespace halfcheck::emulator {

// Every block of a grid once, those first that are likeliest to work at the ends of a buffer: the
// corners, then ever wider bands along each edge, with a few from all over between them.
class BlockOrder {
 public:
  explicit BlockOrder(Dim3 grid) : grid_(grid) {}

  std::uint64_t size() const { return std::uint64_t{grid_.x} * grid_.y * grid_.z; }
  // Whether the next is a corner.
  bool is_at_corners() const { return width_ == 0 || (width_ == 1 && !pending_.empty()); }
  std::optional<std::uint64_t> next();

 private:
  void add(std::uint64_t number);
  void add_bands();

  Dim3 grid_;
  std::uint64_t width_ = 0;
  std::uint64_t samples_ = 0;
  std::deque<std::uint64_t> pending_;
  std::unordered_set<std::uint64_t> added_;
};

}  // namespace halfcheck::emulator
