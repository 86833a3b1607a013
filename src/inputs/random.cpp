#include "inputs/random.hpp"

#include <Random123/philox.h>

#include <bit>

#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

using Philox = r123::Philox4x32_R<7>;  // The fewest rounds that its authors found to pass BigCrush.

}  // namespace

Random Random::stream(std::string_view name) const {
  Random derived = *this;
  for (const char letter : name) {
    const Draw draw = derived.at(static_cast<unsigned char>(letter), -1);
    derived.key_ = std::uint64_t{draw.words[0]} << 32 | draw.words[1];
  }
  return derived;
}

Draw Random::at(std::int64_t index, std::int64_t lane) const {
  const auto counter = std::bit_cast<Philox::ctr_type>(std::array{index, lane});
  return std::bit_cast<Draw>(Philox()(counter, std::bit_cast<Philox::key_type>(key_)));
}

HALFCHECK_VECTORISED
void Random::fill(std::int64_t first, std::int64_t lane, std::span<Draw> draws) const {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32); };
  const std::uint64_t key = key_;
  const auto draw_at = [=](std::int64_t index) {
    return Philox()({{low(index), high(index), low(lane), high(lane)}}, {{low(key), high(key)}});
  };
  const auto set = [](Draw& draw, const Philox::ctr_type& words) {
    draw.words[0] = words.v[0];
    draw.words[1] = words.v[1];
    draw.words[2] = words.v[2];
    draw.words[3] = words.v[3];
  };
  Draw* const into = draws.data();
  const std::int64_t count = std::ssize(draws);
  for (std::int64_t i = 0; i < count; ++i) set(into[i], draw_at(first + i));
}

void BufferedRandom::refill(std::int64_t index, std::int64_t lane) {
  Run& run = runs_[lane & 3];
  const bool is_in_order = lane == run.lane && index == run.end;
  run.lane = lane;
  run.first = index;
  run.end = index + (is_in_order ? std::ssize(run.draws) : 1);
  if (is_in_order) return random_.fill(index, lane, run.draws);
  run.draws[0] = random_.at(index, lane);
}

}  // namespace halfcheck
