#include "emulator/tensor_core/product.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace halfcheck::emulator {
namespace {

constexpr unsigned product_rows = 2 * tile_rows;
constexpr unsigned panel_columns = 8;

constexpr const FloatFormat& format_of(Element element) {
  switch (element) {
    case Element::e4m3: return formats::e4m3;
    case Element::e5m2: return formats::e5m2;
    case Element::f16: return formats::f16;
    case Element::bf16: return formats::bf16;
    case Element::tf32: return formats::tf32;
    default: return formats::f32;
  }
}

// A tf32 value lies in the high bits of its word, and the low ones are ignored.
double value_at(const std::byte* place, Element element) {
  if (element == Element::s8) return static_cast<std::int8_t>(*place);
  if (element == Element::u8) return static_cast<std::uint8_t>(*place);
  std::uint32_t code = 0;
  for (unsigned i = 0; i < size_of(element); ++i)
    code |= static_cast<std::uint32_t>(place[i]) << 8 * i;
  if (element == Element::s32) return static_cast<std::int32_t>(code);
  const FloatFormat& format = format_of(element);
  return decode(code >> (8 * size_of(element) - format.bits()), format);
}

struct Position {
  unsigned panel;
  unsigned row;
  unsigned column;

  unsigned tile(Element accumulator) const {
    const unsigned half = 2 * panel + row / tile_rows;
    return accumulator == Element::f16 ? half : 2 * half + column % 2;
  }
  unsigned byte(Element accumulator) const {
    return accumulator == Element::f16 ? 2 * column : column / 2 * 4;
  }
};

std::uint32_t plain_result(const ProductForm& form, const ProductTiles& tiles, Position at) {
  const unsigned row = at.row % tile_rows;
  const double c = value_at(&(*tiles.c[at.tile(form.c)])[row][at.byte(form.c)], form.c);
  if (std::isnan(c)) return encode(c, format_of(form.d));
  std::array<double, longest_dot> a;
  std::array<double, longest_dot> b;
  std::size_t count = 0;
  for (unsigned step = 0; step < form.depth; ++step) {
    for (unsigned byte = 0; byte < tile_row_bytes; byte += size_of(form.a), ++count) {
      a[count] = value_at(&(*tiles.a[2 * step + at.row / tile_rows])[row][byte], form.a);
      b[count] = value_at(&(*tiles.b[at.panel * form.depth + step])[at.column][byte], form.b);
    }
  }
  if (form.d == Element::s32) {
    double sum = c;
    for (std::size_t k = 0; k < count; ++k) sum += a[k] * b[k];
    if (form.saturates) sum = std::clamp(sum, -0x1p31, 0x1p31 - 1);
    return static_cast<std::uint32_t>(static_cast<std::int64_t>(sum));
  }
  return encode(
      tensor_core_dot(arithmetics[form.arithmetic], {format_of(form.a), {a.data(), count}},
                      {format_of(form.b), {b.data(), count}}, c,
                      form.sums_in_f16() ? formats::f16 : formats::f32),
      format_of(form.d));
}

[[gnu::noinline]] void compute_plainly(const ProductForm& form, const ProductTiles& tiles,
                                       Position at) {
  const std::uint32_t code = plain_result(form, tiles, at);
  std::memcpy(&tiles.d[at.tile(form.d)][at.row % tile_rows][at.byte(form.d)], &code,
              size_of(form.d));
}

// What turns a code, in the high bits of a word, into an f32 and its exponent.
struct Widening {
  int shift;
  std::uint32_t mask;
  float scale;
  std::int16_t least_exponent;  // Biased as in f32.
  std::int16_t largest;         // The high half of the largest finite value's f32 bits.
};

constexpr auto widenings = [] {
  std::array<Widening, static_cast<std::size_t>(Element::f32)> all{};
  for (std::size_t i = 0; i < all.size(); ++i) {
    const FloatFormat& format = format_of(static_cast<Element>(i));
    all[i] = {8 - format.exponent_bits,
              1U << 31 | (format.sign_bit() - 1) << (23 - format.fraction_bits),
              static_cast<float>(power_of_two(127 - format.bias)),
              static_cast<std::int16_t>(127 + format.min_exponent()),
              static_cast<std::int16_t>(
                  std::bit_cast<std::uint32_t>(static_cast<float>(format.max())) >> 16)};
  }
  return all;
}();

// The vector routine is included once for each instruction set, because GCC settles how vectors
// compare where it first reads a function, not where it inlines it.
// NOLINTBEGIN(readability-duplicate-include, bugprone-suspicious-include)
namespace baseline {
constexpr unsigned width = 4;
#include "emulator/tensor_core/vector_product.hpp"
}  // namespace baseline

#ifdef __x86_64__
#pragma GCC push_options
#pragma GCC target("avx2")
namespace avx2 {
constexpr unsigned width = 8;
#include "emulator/tensor_core/vector_product.hpp"
}  // namespace avx2
#pragma GCC target("avx512f,avx512bw,avx512dq")
namespace avx512 {
constexpr unsigned width = 16;
#include "emulator/tensor_core/vector_product.hpp"
}  // namespace avx512
#pragma GCC pop_options
#else
namespace avx2 = baseline;
namespace avx512 = baseline;
#endif
// NOLINTEND(readability-duplicate-include, bugprone-suspicious-include)

}  // namespace

Path fastest_path() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) return Path::avx512;
  if (__builtin_cpu_supports("avx2")) return Path::avx2;
#endif
  return Path::baseline;
}

void multiply_tiles(const ProductForm& form, const ProductTiles& tiles) {
  switch (form.d == Element::s32 ? Path::plain : form.path) {
    case Path::avx512: avx512::multiply(form, tiles); return;
    case Path::avx2: avx2::multiply(form, tiles); return;
    case Path::baseline: baseline::multiply(form, tiles); return;
    case Path::plain: break;
  }
  for (unsigned panel = 0; panel < tiles.panels; ++panel) {
    for (unsigned i = 0; i < product_rows * panel_columns; ++i)
      compute_plainly(form, tiles, {panel, i / panel_columns, i % panel_columns});
  }
}

}  // namespace halfcheck::emulator
