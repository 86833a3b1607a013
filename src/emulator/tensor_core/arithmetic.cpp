#include "emulator/tensor_core/arithmetic.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace halfcheck::emulator {
namespace {

// A product is exact, and its exponent is the sum of its factors', without normalising.
struct Term {
  double value;
  int exponent;
};

// A subnormal has its format's least exponent.
int exponent_in(const FloatFormat& format, double value) {
  const auto field = static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52 & 0x7FF);
  return std::max(field - 1023, format.min_exponent());
}

// Adding 0 makes every zero positive.
double round_to_nearest(double sum, const FloatFormat& format) { return round_to(sum, format) + 0; }

double add_block(const Arithmetic& arithmetic, std::span<const Term> products, double c,
                 const FloatFormat& accumulator) {
  const bool is_f16 = accumulator == formats::f16;
  int largest = is_f16 ? arithmetic.f16_floor : arithmetic.f32_floor;
  if (c != 0) largest = std::max(largest, exponent_in(accumulator, c));
  double rough_sum = c;
  for (const Term& product : products) {
    if (product.value != 0) largest = std::max(largest, product.exponent);
    rough_sum += product.value;
  }
  if (!std::isfinite(rough_sum)) return rough_sum;
  if (largest == no_floor) return 0;

  const double scale = power_of_two(arithmetic.kept_bits - largest);
  auto units = static_cast<std::int64_t>(c * scale);
  for (const Term& product : products) units += static_cast<std::int64_t>(product.value * scale);
  const double sum = static_cast<double>(units) / scale;

  if (is_f16) return round_to_nearest(sum, accumulator);
  if (std::fabs(sum) >= 0x1p128) return sum * std::numeric_limits<double>::infinity();
  FloatFormat result = accumulator;
  result.fraction_bits = arithmetic.result_bits;
  return round_to(sum, result, {Rounding::toward_zero}) + 0;
}

}  // namespace

const Arithmetic* find_arithmetic(int arch, Unit unit, unsigned input_bytes) {
  for (const Arithmetic& row : arithmetics) {
    if (row.first_arch <= arch && arch <= row.last_arch && row.unit == unit &&
        row.input_bytes == input_bytes)
      return &row;
  }
  return nullptr;
}

double tensor_core_dot(const Arithmetic& arithmetic, const Factors& a, const Factors& b, double c,
                       const FloatFormat& accumulator) {
  const bool in_halves = arithmetic.as_f16_halves;
  const std::size_t count = a.values.size();
  std::array<Term, longest_dot> products;
  for (std::size_t k = 0; k < count; ++k) {
    // The first half has products 0, 1, 4, 5 and so on.
    const std::size_t place = in_halves ? k / 2 % 2 * (count / 2) + k / 4 * 2 + k % 2 : k;
    products[place] = {a.values[k] * b.values[k],
                       exponent_in(in_halves ? formats::f16 : a.format, a.values[k]) +
                           exponent_in(in_halves ? formats::f16 : b.format, b.values[k])};
  }
  const std::size_t block = in_halves ? count / 2 : arithmetic.block;
  double sum = in_halves ? 0 : c;
  for (std::size_t k = 0; k < count; k += block)
    sum = add_block(arithmetic, {&products[k], std::min(block, count - k)}, sum, accumulator);
  return in_halves ? round_to_nearest(sum + c, accumulator) : sum;
}

}  // namespace halfcheck::emulator
