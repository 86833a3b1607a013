#include "judge/suspects.hpp"

#include <algorithm>

#include "bounds/long_sum.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

double distance_of(double value, double got, const FloatFormat& format) {
  return std::abs(got - value) - rounding_reach(value, got, format);
}

HALFCHECK_VECTORISED
bool has_suspect(const Batch& batch, const BatchValues& gots, const FloatFormat format) {
  double count = 0;
  const int size = batch.size;
#pragma omp simd reduction(+ : count)
  for (int i = 0; i < size; ++i) {
    const double allowed = surely_allowed(batch.error[i], batch.drift[i], batch.noise[i]);
    count += distance_of(batch.value[i], gots[i], format) > allowed ? 1 : 0;
  }
  return count > 0;
}

bool is_more_suspect(const Suspect& a, const Suspect& b) {
  return a.excess != b.excess ? a.excess > b.excess : a.index < b.index;
}

}  // namespace

void Suspects::take(const Batch& batch, const BatchValues& gots, const ElementRule& rule) {
  if (!has_suspect(batch, gots, rule.format())) return;
  for (int i = 0; i < batch.size; ++i) {
    const Estimate expected = batch[i];
    const double allowed = surely_allowed(expected);
    const double distance = distance_of(expected.value, gots[i], rule.format());
    if (!(distance > allowed) || !rule.judges(expected) ||
        rule.accepts({expected.value, allowed}, gots[i]))
      continue;
    ++count_;
    add({batch.first + i, expected, distance, distance / allowed});
  }
}

// A heap, with the least suspect on top.
void Suspects::add(const Suspect& suspect) {
  if (kept_.size() == most_kept) {
    if (!is_more_suspect(suspect, kept_.front())) return;
    std::ranges::pop_heap(kept_, is_more_suspect);
    kept_.pop_back();
  }
  kept_.push_back(suspect);
  std::ranges::push_heap(kept_, is_more_suspect);
}

void Suspects::include(const Suspects& other) {
  count_ += other.count_;
  for (const Suspect& suspect : other.kept_) add(suspect);
}

std::vector<Suspect> Suspects::kept() && {
  std::ranges::sort_heap(kept_, is_more_suspect);
  return std::move(kept_);
}

}  // namespace halfcheck
