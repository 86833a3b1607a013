#include "judge/error_shape.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace halfcheck {
namespace {

double square(double x) { return x * x; }
double size_of_reference(const Sample& sample) { return std::abs(sample.expected.value); }

double significand_of(double x, const FloatFormat& format) {
  return std::abs(x) * format.per_ulp(x) * format.epsilon();
}

bool is_finite(const Sample& sample) {
  return std::isfinite(sample.expected.value + sample.expected.error + sample.got);
}

// The finite ones, smallest first. Equal outputs are one witness.
std::vector<Sample> distinct(std::span<const Sample> samples) {
  std::vector<Sample> kept;
  std::ranges::copy_if(samples, std::back_inserter(kept), is_finite);
  const auto key = [](const Sample& each) {
    return std::pair(size_of_reference(each), std::abs(each.got));
  };
  std::ranges::sort(kept, {}, key);
  kept.erase(std::ranges::unique(kept, {}, key).begin(), kept.end());
  return kept;
}

struct Mean {
  double count = 0;
  double sum = 0;
  double squares = 0;

  void add(double x) {
    count += 1;
    sum += x;
    squares += x * x;
  }
  double value() const { return sum / count; }
  double variance() const { return squares / count - square(value()); }
};

std::optional<Finding> find_chopping(std::span<const Sample> samples, const FloatFormat& format) {
  Mean inexact;
  Mean telling;  // Those that rounding to nearest would take up.
  Mean places;   // Of those in their binades.
  const auto chop = [&](double x) { return round_to(x, format, {Rounding::toward_zero}); };
  for (const auto& [expected, got] : samples) {
    // Where the reference is all but a value of the format, the f32 result may lie on either side.
    const double slack =
        std::copysign(std::min(expected.error, format.ulp(expected.value) / 64), expected.value);
    const double lower = chop(expected.value - slack);
    const double upper = chop(expected.value + slack);
    if (got == expected.value || (lower != upper && got == upper)) continue;
    // An output that is rightly far off, as after a cancellation, shows nothing of its rounding.
    const double miss = std::abs(got - expected.value);
    if (miss > 4 * format.ulp(expected.value) && miss < expected.error) continue;
    const double hit = got == lower ? 1 : 0;
    inexact.add(hit);
    if (round_to(expected.value, format) == lower) continue;
    telling.add(hit);
    // Designed inputs put many references at one place in their step: by its midpoint, or its end.
    const bool is_clear =
        std::abs(std::abs(expected.value - lower) / format.ulp(lower) - 0.75) < 0.1875;
    if (is_clear && lower != 0 && std::abs(lower) < format.max())
      places.add(significand_of(lower, format));
  }
  if (!(inexact.value() >= 0.9 && telling.value() >= 0.9)) return std::nullopt;
  // One wrong factor can lower most outputs by half a step, or all that are of much the same size.
  const bool may_be_chance = inexact.value() < 0.98 || places.count < 2 * fewest_telling ||
                             places.variance() < square(0.15);
  return Finding{Cause::truncation,
                 fmt::format("{:.0f}% of the inexact outputs are the reference rounded toward zero",
                             100 * inexact.value()),
                 may_be_chance};
}

// A factor below 1 also lowers outputs, but by more steps the higher they are in their binade.
std::optional<Finding> find_lean(std::span<const Sample> samples, const FloatFormat& format) {
  std::array<Mean, 2> lean;
  std::array<Mean, 2> significand;
  for (const auto& [expected, got] : samples.subspan(samples.size() / 2)) {
    const double value = expected.value;
    if (std::abs(value) < format.min_normal()) continue;
    const double place = significand_of(value, format);
    const int half = place < 1.4 ? 0 : 1;
    lean.at(half).add((value - got) * std::copysign(format.per_ulp(value), value));
    significand.at(half).add(place);
  }
  const auto& [low, high] = lean;
  const double mean = (low.value() + high.value()) / 2;
  const double if_scaled = 2 * mean * (significand[1].value() - significand[0].value()) /
                           (significand[1].value() + significand[0].value());
  const double deviation = std::sqrt(low.variance() / low.count + high.variance() / high.count);
  if (!(std::min(low.count, high.count) >= 64 && std::abs(mean - 0.5) < 0.125 &&
        5 * deviation < if_scaled && std::abs(high.value() - low.value()) < if_scaled / 2)) {
    return std::nullopt;
  }
  return Finding{Cause::truncation,
                 fmt::format("outputs of every size lie {:.2f} ULP toward zero on average", mean),
                 true};
}

}  // namespace

std::optional<Finding> find_truncation(std::span<const Sample> samples, const FloatFormat& format) {
  const std::vector<Sample> witnesses = distinct(samples);
  const std::optional<Finding> chopping = find_chopping(witnesses, format);
  return chopping ? chopping : find_lean(witnesses, format);
}

bool have_stalled(std::span<const Sample> samples, const FloatFormat& format) {
  const auto stalled = std::ranges::count_if(samples, [&](const Sample& each) {
    return is_power_of_two(each.got) && each.expected.value / each.got > 1 + 2 * format.epsilon();
  });
  return 2 * stalled > std::ssize(samples);
}

double relative_rms(std::span<const Sample> samples) {
  double errors = 0;
  double values = 0;
  for (const Sample& each : samples) {
    if (!is_finite(each)) continue;
    errors += square(each.got - each.expected.value);
    values += square(each.expected.value);
  }
  return std::sqrt(errors / values);
}

bool look_like_rounding(std::span<const Sample> samples, const FloatFormat& format) {
  const std::vector<Sample> witnesses = distinct(samples);
  if (std::ssize(witnesses) < 2 * fewest_telling || !(relative_rms(witnesses) < 0.5)) return false;
  double products = 0;
  double squares = 0;
  for (const auto& [expected, got] : witnesses) {
    products += got * expected.value;
    squares += square(expected.value);
  }
  const double factor = products / squares;
  std::int64_t misrounded = 0;
  std::int64_t unexplained = 0;
  for (const auto& [expected, got] : witnesses) {
    misrounded += got != round_to(expected.value, format) ? 1 : 0;
    unexplained += got != round_to(factor * expected.value, format) ? 1 : 0;
  }
  return 8 * misrounded > std::ssize(witnesses) && 4 * unexplained > misrounded;
}

int bits_before_rounding(std::span<const Sample> samples, const FloatFormat& format) {
  const std::vector<Sample> witnesses = distinct(samples);
  std::vector<double> gaps;
  double widest_crossed = 0;
  // The smallest outputs may be differences, whose errors are those of larger values.
  for (const auto& [expected, got] : std::span(witnesses).subspan(witnesses.size() / 3)) {
    const double nearest = round_to(expected.value, format);
    // A sum's relative error is the absolute error of its logarithm.
    const double gap = (format.ulp(expected.value) / 2 - std::abs(expected.value - nearest)) /
                       std::min(std::abs(expected.value), 1.0);
    if (got != nearest) widest_crossed = std::max(widest_crossed, gap);
    if (got == nearest && std::isfinite(gap)) gaps.push_back(gap);
  }
  std::erase_if(gaps, [&](double gap) { return gap <= widest_crossed; });
  constexpr std::size_t needed = 2 * fewest_telling;
  if (gaps.size() <= needed) return 0;
  std::ranges::nth_element(gaps, gaps.begin() + needed);
  // Sums of p bits err by about 2^-p, or half that under a root, and would have tipped some of
  // these.
  return -std::ilogb(gaps[needed]) - 2;
}

}  // namespace halfcheck
