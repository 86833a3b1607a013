#include "inputs/values.hpp"

namespace halfcheck {

double within(double value, DType dtype) {
  if (!std::isfinite(value)) return value;
  return std::clamp(value, lowest_value(dtype), largest_value(dtype));
}

double full_significand(const Draw& draw, const FloatFormat& format) {
  const std::int64_t fraction = draw.below(std::int64_t{1} << format.fraction_bits) | 1;
  return 1 + static_cast<double>(fraction) * format.epsilon();
}

double neighbour(double value, int steps, const FloatFormat& format) {
  const std::int64_t code = encode(std::abs(value), format, {.overflow = Overflow::saturate});
  const auto moved = std::clamp<std::int64_t>(code + steps, 0, format.max_code());
  return std::copysign(format.magnitude(moved), value);
}

std::vector<double> special_values(const FloatFormat& format) {
  std::vector<double> magnitudes = {0,
                                    format.min_subnormal(),
                                    neighbour(format.min_normal(), -1, format),
                                    format.min_normal(),
                                    0.5,
                                    neighbour(1, -1, format),
                                    1,
                                    neighbour(1, 1, format),
                                    3,
                                    round_to(format.max() / 2, format),
                                    format.max()};
  if (format.has_infinity()) magnitudes.push_back(INFINITY);
  std::vector<double> values;
  for (const double magnitude : magnitudes) values.insert(values.end(), {magnitude, -magnitude});
  if (format.has_nan()) values.push_back(NAN);
  return values;
}

std::int64_t code_count(const FloatFormat& format) {
  return std::int64_t{1} << std::min(format.bits(), 16);
}

std::uint32_t code_at(std::int64_t index, const Draw& draw, const FloatFormat& format) {
  const int low_bits = std::max(format.bits() - 16, 0);
  // An odd stride visits every code, and spreads a shorter tensor over the whole range.
  const std::int64_t top = index * 40503 % code_count(format);
  return top << low_bits | draw.below(std::int64_t{1} << low_bits);
}

double midpoint_above(std::uint32_t code, const FloatFormat& format) {
  const double below =
      format.magnitude(std::min(code & (format.sign_bit() - 1), format.max_code()));
  return ((code & format.sign_bit()) != 0 ? -1 : 1) * (below + format.ulp(below) / 2);
}

double any_scale(const Draw& draw, const FloatFormat& format, int headroom) {
  const int lowest = std::max(format.min_exponent(), formats::f32.min_exponent() + 24);
  const int highest = std::min(std::ilogb(format.max()), formats::f32.bias - 24) - headroom;
  return power_of_two(lowest + static_cast<int>(draw.below(highest - lowest + 1)));
}

}  // namespace halfcheck
