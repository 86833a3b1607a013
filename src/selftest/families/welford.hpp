#pragma once

#include "selftest/machine.hpp"

// Welford's updates and Chan's merges, for the variants of var and layer_norm.
namespace halfcheck {

struct Welford {
  struct State {
    float count = 0;
    float mean = 0;
    float squares = 0;
  };

  std::size_t lanes = 0;      // 0 for a kernel that works another way.
  bool in_runs = false;       // A lane takes consecutive elements, and lanes merge in turn.
  bool weighs_means = false;  // A merge averages the two means, in place of moving one.
  bool ignores_gaps = false;  // Faulty: a merge takes the two means to be equal.
  Narrow means = Narrow::none;
  Narrow counts = Narrow::none;

  State of(FloatSpan x, const Machine& machine) const {
    std::vector<State> states(std::clamp<std::size_t>(x.size(), 1, lanes));
    for (std::size_t i = 0; i < x.size(); ++i) {
      State& lane = states[in_runs ? i * states.size() / x.size() : i % states.size()];
      lane.count = machine.narrow(lane.count + 1, counts);
      const float step = x[i] - lane.mean;
      lane.mean = machine.narrow(lane.mean + machine.divide(step, lane.count), means);
      lane.squares += step * (x[i] - lane.mean);
    }
    for (std::size_t i = 1; i < states.size() && in_runs; ++i) merge(states[0], states[i]);
    for (std::size_t reach = 1; reach < states.size() && !in_runs; reach *= 2) {
      for (std::size_t i = 0; i + reach < states.size(); i += 2 * reach)
        merge(states[i], states[i + reach]);
    }
    return states[0];
  }

 private:
  void merge(State& a, const State& b) const {
    const float each = 1 / (a.count + b.count);
    const float share = b.count * each;
    const float gap = b.mean - a.mean;
    a.squares += b.squares + (ignores_gaps ? 0 : gap * gap * a.count * share);
    a.mean = weighs_means ? a.count * each * a.mean + share * b.mean : a.mean + gap * share;
    a.count += b.count;
  }
};

inline const std::vector<std::pair<std::string, Welford>> sound_welfords = {
    {"Welford", {.lanes = 1}},
    {"Welford in 4 runs", {.lanes = 4, .in_runs = true}},
    {"Welford in 256 runs", {.lanes = 256, .in_runs = true}},
    {"Welford in a warp", {.lanes = 32, .weighs_means = true}},
    {"Welford in a block", {.lanes = 512}}};

inline const std::vector<std::pair<std::string, Welford>> narrow_welfords = {
    {"Welford's mean narrow", {.lanes = 4, .means = Narrow::half}},
    {"Welford's count narrow", {.lanes = 1, .counts = Narrow::half}}};

}  // namespace halfcheck
