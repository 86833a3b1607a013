#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "emulator/program.hpp"

namespace halfcheck::emulator {

// An Event's number and a lane. Later ones are larger, and 0 is none.
using Spot = std::uint32_t;

struct Chain {
  Spot spot = 0;  // On the line that makes most of its additions.
  std::uint32_t terms = 1;
  std::uint32_t roundings = 0;
  std::uint16_t votes = 0;  // For that line.
  Type type = Type::f16;
  bool is_inexact = false;
};

// How a value relates to its own chain.
enum class Stage : std::uint8_t {
  rounded,  // It is the chain's sum, or it has no chain.
  seed,     // A constant zero, which is no term.
  scaled,   // The sum times something. Only the chain's own line continues it.
  open,     // A wide sum. Its chain counts a rounding that is yet to come.
  wide,     // A wide sum of several chains, which ends them.
};

enum class Special : std::uint8_t { constant, infinity, nan };

struct Rounded {
  Spot spot = 0;
  Type type = Type::f16;
};

// What went into 16 bits of a register or of memory. A wider value's is that of its top 16 bits.
struct History {
  Chain own;
  Chain worst;  // Among all that went into it.
  Spot special = 0;
  Spot unwritten = 0;
  Rounded narrowed;        // Where this very value lost bits to a 16-bit type.
  Rounded reused;          // The first such value that went into more arithmetic.
  std::uint16_t bits = 0;  // It holds only while these are there.
  Stage stage = Stage::rounded;
  Special special_kind = Special::constant;

  bool is_empty() const {
    return (own.spot | worst.spot | special | unwritten | narrowed.spot | reused.spot) == 0 &&
           stage == Stage::rounded;
  }
};

// Histories by host address, so that registers and all kinds of memory are alike.
class Shadow {
 public:
  const History& raw(const void* place) {
    const Page* page = find(place, false);
    return page != nullptr ? (*page)[index_of(place)] : none;
  }
  const History& get(const void* place, std::uint16_t bits) {
    const History& history = raw(place);
    return history.bits == bits ? history : none;
  }
  const History& get(const void* place) {
    return get(place, *static_cast<const std::uint16_t*>(place));
  }
  void set(const void* place, const History& history, std::uint16_t bits) {
    Page* page = find(place, !history.is_empty());
    if (page != nullptr) ((*page)[index_of(place)] = history).bits = bits;
  }
  void set(const void* place, const History& history) {
    set(place, history, *static_cast<const std::uint16_t*>(place));
  }

  static constexpr History none{};

 private:
  static constexpr std::size_t page_bytes = 1024;
  using Page = std::array<History, page_bytes / 2>;

  static std::size_t index_of(const void* place) {
    return reinterpret_cast<std::uintptr_t>(place) % page_bytes / 2;
  }
  Page* find(const void* place, bool creates) {
    const std::uintptr_t number = reinterpret_cast<std::uintptr_t>(place) / page_bytes;
    auto& [known, page] = recent_[number % recent_.size()];
    if (known == number && (page != nullptr || !creates)) return page;
    known = number;
    const auto found = pages_.find(number);
    if (found != pages_.end()) return page = found->second.get();
    return page = creates ? (pages_[number] = std::make_unique<Page>()).get() : nullptr;
  }

  std::unordered_map<std::uintptr_t, std::unique_ptr<Page>> pages_;
  std::array<std::pair<std::uintptr_t, Page*>, 509> recent_{};
};

}  // namespace halfcheck::emulator
