#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

namespace halfcheck {

// e^x to 2^-41 relative, without branches or tables, so it vectorises in an `omp simd` loop and has
// the same bits on every instruction set. It is exactly 1 at 0, and NaN at NaN. Below -708, where
// f64 is about to turn subnormal and slow, it is 0.
inline double vector_exp(double x) {
  const auto bits_of = [](double value) { return std::bit_cast<std::uint64_t>(value); };
  // Masks in place of selections, which the compiler would turn into branches around the rest.
  const std::uint64_t underflows = x < -708 ? ~std::uint64_t{0} : 0;
  const std::uint64_t overflows = x > 710 ? ~std::uint64_t{0} : 0;
  x = std::bit_cast<double>((bits_of(x) & ~(underflows | overflows)) | (bits_of(710) & overflows));

  // x = k ln 2 + r. Adding 1.5 * 2^52 rounds k to an integer and leaves it in the low bits.
  const double shifted = x * std::numbers::log2e + 0x1.8p52;
  const double k = shifted - 0x1.8p52;
  constexpr auto ln2_head =
      std::bit_cast<double>(std::bit_cast<std::uint64_t>(std::numbers::ln2) >> 21 << 21);
  const double r = (x - k * ln2_head) - k * 0x1.a39ef35793c76p-33;

  // Taylor's series, in pairs so that its steps overlap.
  const double r2 = r * r;
  const double r4 = r2 * r2;
  const double low = (1 + r) + r2 * (1.0 / 2 + r * (1.0 / 6));
  const double middle = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040));
  const double high = (1.0 / 40320 + r * (1.0 / 362880)) + r2 * (1.0 / 3628800);
  const double series = low + r4 * (middle + r4 * high);

  // 2^(k - 1), since 2^1024 does not exist.
  const auto half_scale = std::bit_cast<double>(((bits_of(shifted) + 1022) << 52) & ~underflows);
  return (series + series) * half_scale;
}

}  // namespace halfcheck
