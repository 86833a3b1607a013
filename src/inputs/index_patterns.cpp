#include "inputs/index_patterns.hpp"

#include <algorithm>
#include <unordered_map>

namespace halfcheck {
namespace {

std::int64_t any_in(Interval range, const Draw& draw) {
  return range.least + draw.below(range.most - range.least + 1);
}

}  // namespace

// A Fisher-Yates shuffle that stores only what it has moved, since the range may hold billions.
void draw_distinct(std::span<std::int64_t> values, Interval range, const Random& random) {
  const std::int64_t last = range.most - range.least;
  std::unordered_map<std::int64_t, std::int64_t> moved;
  const auto held_at = [&](std::int64_t place) {
    const auto found = moved.find(place);
    return found == moved.end() ? place : found->second;
  };
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t place = i < 2 ? last : any_in({i, last}, random.at(i));
    values[i] = range.least + held_at(place);
    moved[place] = held_at(i);
  }
}

void draw_sorted(std::span<std::int64_t> values, Interval range, const Random& random) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const Draw draw = random.at(i);
    values[i] = i > 0 && draw.uniform() < 0.25 ? values[i - 1] : any_in(range, draw);
  }
  std::ranges::sort(values);
}

void draw_lengths(std::span<std::int64_t> values, Interval range, const Random& random) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    std::int64_t length = any_in(range, random.at(i));
    if (i == 0) {
      length = range.most - 1 - random.at(i).below(std::min<std::int64_t>(range.most / 4, 7));
    } else if (i < 3) {
      length = i == 1 ? range.least : range.most;
    } else if (i % 2 == 0) {
      const std::int64_t tile = std::int64_t{8} << random.at(i, 1).below(4);
      length += random.at(i, 2).below(3) - 1 - length % tile;
    }
    values[i] = std::clamp(length, range.least, range.most);
  }
}

void draw_parts(std::span<std::int64_t> values, Interval range, std::int64_t total,
                const Random& random) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const std::int64_t after = std::ssize(values) - 1 - i;
    const Draw draw = random.at(i);
    const std::int64_t wanted =
        i % 5 == 1 ? range.least : any_in({range.least, 2 * total / (after + 1)}, draw);
    // The parts after this one must be able to make up the rest.
    const std::int64_t most_after =
        after > 0 && range.most > total / after ? total : after * range.most;
    values[i] = std::clamp(wanted, std::max(range.least, total - most_after),
                           std::min(range.most, total - after * range.least));
    total -= values[i];
  }
}

}  // namespace halfcheck
