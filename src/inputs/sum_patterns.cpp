#include "inputs/sum_patterns.hpp"

#include <array>

#include "inputs/values.hpp"

namespace halfcheck {
namespace {

Draw draw_at(const SumSite& site, std::int64_t position) {
  return site.buffered != nullptr ? site.buffered->at(position, site.lane)
                                  : site.values.at(position, site.lane);
}

double normal(const SumSite& site) { return draw_at(site, site.position).normal(); }
double one(const SumSite&) { return 1; }
double lane_sign(const SumSite& site) { return site.lane % 2 == 0 ? 1 : -1; }

// A narrow accumulator stops growing. Long sums are scaled so that their total fits the format.
double ones(const SumSite& site) {
  const double excess = 4 * static_cast<double>(site.length) / site.format.max();
  const double scale = excess > 1 ? power_of_two(-1 - std::ilogb(excess)) : 1;
  return std::max(scale, site.format.min_subnormal()) * static_cast<double>(1 + site.lane % 3);
}

// The second half of a cancelling sum undoes the first in another order, so that the rounding
// errors of narrow partial sums do not cancel as well.
std::int64_t cancelled_position(const SumSite& site) {
  constexpr std::uint64_t prime = 2654435761;
  const std::int64_t half = site.length / 2;
  const std::int64_t past_middle = site.position - (site.length - half);
  if (past_middle < 0) return site.position;
  return static_cast<std::int64_t>((past_middle * prime + 1) % half);
}

// The first terms and factors are the largest, so that even a short sum is sure to go far.
bool is_leading(const SumSite& site) { return cancelled_position(site) < 3; }

double cancelling_factor(const SumSite& site) {
  if (is_leading(site)) return 3;
  return static_cast<double>(1 + draw_at(site, cancelled_position(site)).below(3));
}

// As large as integers can be while the format holds them and, times a factor of up to 3, their
// magnitudes add up to less than 2^23.
std::int64_t largest_integer(const SumSite& site) {
  const auto in_format = static_cast<std::int64_t>(site.format.max_exact_integer());
  return std::clamp<std::int64_t>((1 << 23) / (3 * site.length), 2, in_format);
}

// No term is zero and the total is 1, so any lost, doubled or rounded term shows.
double cancelling_integer(const SumSite& site) {
  const std::int64_t half = site.length / 2;
  if (site.length % 2 == 1 && site.position == half) return 1;
  const std::int64_t most = largest_integer(site) - 1;
  const auto term = static_cast<double>(
      is_leading(site) ? most : 1 + draw_at(site, cancelled_position(site)).below(most));
  if (site.position >= half) return -term;
  return site.length % 2 == 0 && site.position == 0 ? term + 1 : term;
}

// Scaled so that partial sums stay below f16's largest value: this hunts precision, not range.
double cancelling(const SumSite& site) {
  return lane_sign(site) * cancelling_integer(site) * std::max(0x1p-7, site.format.min_normal());
}

double top_binade(const FloatFormat& format) {
  return power_of_two(std::min(std::ilogb(format.max()), 96));
}

// Partial sums leave the format's range, and the total does not.
double huge_partials(const SumSite& site) {
  const int integer_bits = std::ilogb(static_cast<double>(largest_integer(site)));
  return cancelling_integer(site) * top_binade(site.format) * power_of_two(-integer_bits);
}

// In f16 the sum overflows, and the mean must not.
double huge_total(const SumSite& site) {
  return lane_sign(site) * top_binade(site.format) *
         (1 + draw_at(site, site.position).uniform() / 2);
}

// A sparse sum has up to six zones. Each holds a large term, a small one a power of two further on,
// and at its end the large one negated.
struct SparsePlace {
  enum class Part : std::uint8_t { empty, large, small, undo } part;
  std::int64_t zone;
};

SparsePlace sparse_place(const SumSite& site) {
  using enum SparsePlace::Part;
  const std::int64_t zones = std::clamp<std::int64_t>(site.length / 3, 1, 6);
  const std::int64_t width = site.length / zones;
  const std::int64_t zone = std::min(site.position / width, zones - 1);
  const std::int64_t first = zone * width;
  const std::int64_t last = zone == zones - 1 ? site.length - 1 : first + width - 1;
  if (site.position == last) return {undo, zone};

  // Neighbours, the two halves of a packed pair, and one thread's successive elements.
  constexpr std::array<std::int64_t, 6> gaps = {1, 2, 32, 256, 1, 1024};
  const std::int64_t gap = 4 * gaps.at(zone) < width ? gaps.at(zone) : 1;
  const std::int64_t anywhere = first + site.layout.at(zone).below(width - gap - 1);
  const std::int64_t start = std::max(first, anywhere - anywhere % (2 * gap));
  if (site.position == start) return {large, zone};
  return {site.position == start + gap ? small : empty, zone};
}

// Few terms keep the bound tight at any length, and full significands expose narrowed operands,
// products and short partial sums, which small integers survive.
double sparse(const SumSite& site) {
  using enum SparsePlace::Part;
  const SparsePlace place = sparse_place(site);
  if (place.part == empty) return 0;
  if (place.part == small) {
    const Draw draw = draw_at(site, 2 * place.zone + 1);
    return draw.sign() * full_significand(draw, site.format) / 16;
  }
  const double value = full_significand(draw_at(site, 2 * place.zone), site.format);
  return place.part == large ? value : -value;
}

double sparse_factor(const SumSite& site) {
  const SparsePlace place = sparse_place(site);
  const double value = full_significand(draw_at(site, place.zone), site.format);
  return place.part == SparsePlace::Part::undo ? neighbour(value, 3, site.format) : value;
}

// The step of the narrow formats that `last_bits` hunts, and a bit that they cannot hold.
double narrow_step(const FloatFormat& format) { return std::max(format.epsilon(), 0x1p-10); }
double last_bit(const FloatFormat& format) { return std::max(format.epsilon(), 0x1p-12); }

// A sparse sum whose total consists of just the bits that a narrowed operand, product or partial
// sum would lose. Each zone errs the same way, so the errors cannot cancel by chance.
double last_bits(const SumSite& site) {
  using enum SparsePlace::Part;
  const SparsePlace place = sparse_place(site);
  if (place.part == empty) return 0;
  const double scale = lane_sign(site) * std::min(256.0, top_binade(site.format) / 16);
  const double step = narrow_step(site.format);
  if (place.part == small) return scale * step / 4;
  const std::int64_t steps =
      2 * draw_at(site, place.zone).below(static_cast<std::int64_t>(0.125 / step));
  const double base = 1.25 + static_cast<double>(steps) * step;
  return scale * (place.part == large ? base + last_bit(site.format) : -base);
}

double last_bits_factor(const SumSite& site) {
  return sparse_place(site).part == SparsePlace::Part::large ? 1 + last_bit(site.format) : 1;
}

// The exact total lies just past, just short of, or on the midpoint of two neighbours. In the first
// two lanes it is barely past an even value's, so truncating and rounding twice both go wrong.
double near_midpoint(const SumSite& site) {
  const double barely_past = (1 + std::max(site.format.epsilon(), 0.0625)) / 2;
  const std::array fractions = {barely_past, barely_past, 0.375, 0.375, 0.5, 0.5, 0.875};
  const double fraction = fractions.at(site.lane % fractions.size());
  const double scale = 16 * lane_sign(site);
  if (site.position == 0) {
    const double odd = full_significand(draw_at(site, 0), site.format);
    return scale * (fraction == barely_past ? odd - site.format.epsilon() : odd);
  }
  return site.position == site.length - 1 ? scale * fraction * site.format.epsilon() : 0;
}

double subnormal(const SumSite& site) {
  const std::int64_t most = std::max(3, (1 << site.format.fraction_bits) / 32);
  const auto steps = static_cast<double>(1 + draw_at(site, site.position).below(most));
  return lane_sign(site) * steps * site.format.min_subnormal();
}

// With the factors, products underflow in f16 though their sum does not.
double tiny(const SumSite& site) {
  const double scale = std::max(site.format.min_normal(), 0x1p-50);
  return scale * (1 + draw_at(site, site.position).uniform());
}

double wide_range(const SumSite& site) {
  return normal(site) * any_scale(draw_at(site, -1), site.format, 4);
}

// Even lanes get one special term, so that a leak into their neighbours shows. The first lane's
// comes early, so that the sum has to carry it.
bool is_special(const SumSite& site, std::int64_t which) {
  const std::int64_t reach = site.lane == 0 ? site.length / 4 : site.length;
  return site.lane % 2 == 0 && site.position == draw_at(site, -1 - which).below(reach);
}

double with_nan(const SumSite& site) { return is_special(site, 0) ? NAN : normal(site); }

double with_infinity(const SumSite& site) {
  if (is_special(site, 0) && site.lane % 6 != 2) return INFINITY;
  return is_special(site, 1) && site.lane % 6 != 0 ? -INFINITY : normal(site);
}

double positive_factor(const SumSite& site) { return 0.5 + draw_at(site, site.position).uniform(); }

// A ragged tail is often loaded from a clamped or neighbouring address and multiplied by zero,
// which turns an infinity there into NaN. The odd lanes between have none.
double infinite_ends(const SumSite& site) {
  if (site.lane % 4 == 0 && site.position == site.length - 1) return INFINITY;
  return site.lane % 4 == 2 && site.position == 0 ? -INFINITY : positive_factor(site);
}

double probe(const SumSite& site) {
  if (site.length < 3) return 0;
  if (site.position == 0) return probe_first;
  if (site.position == site.length - 1) return probe_last;
  return std::has_single_bit(static_cast<std::uint64_t>(site.position)) ? probe_small : 0;
}

// The first term shares a pair, a block or a thread's stride with terms too small for a 16-bit sum
// that holds it. The last term takes it away again, and the total counts those that were kept.
double faint(const SumSite& site) {
  const double large = lane_sign(site) * std::min(256.0, top_binade(site.format));
  const double small = lane_sign(site) * std::max(0x1p-8, site.format.min_normal());
  if (site.length < 3) return small;
  if (site.position == 0) return large;
  if (site.position == site.length - 1) return -large;
  return std::has_single_bit(static_cast<std::uint64_t>(site.position)) ? small : 0;
}

constexpr auto patterns = std::to_array<SumPattern>({
    {"normal", normal, normal},
    {"ones", ones, one},
    {"cancelling", cancelling, cancelling_factor},
    {"sparse", sparse, sparse_factor},
    {"last_bits", last_bits, last_bits_factor},
    {"faint", faint, one},
    {"near_midpoint", near_midpoint, one},
    {"huge_partials", huge_partials, cancelling_factor},
    {"huge_total", huge_total, one},
    {"subnormal", subnormal, one},
    {"tiny", tiny, tiny},
    {"wide_range", wide_range, positive_factor},
    {"probe", probe, one},
    {"nan", with_nan, positive_factor},
    {"infinity", with_infinity, positive_factor},
    {"tail_terms", infinite_ends, positive_factor},
    {"tail_factors", positive_factor, infinite_ends},
});

}  // namespace

std::span<const SumPattern> sum_patterns() { return patterns; }

}  // namespace halfcheck
