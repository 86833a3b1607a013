#include "emulator/tensor_core/product.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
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

// Computes single results of one panel with the plain model, decoding each row and column once.
class PlainPanel {
 public:
  PlainPanel(const ProductForm& form, const ProductTiles& tiles, unsigned panel)
      : form_(form), tiles_(tiles), panel_(panel) {}

  [[gnu::noinline]] void compute(unsigned row, unsigned column) {
    const std::uint32_t code = result(row, column);
    const Place to = place(form_.d, row, column);
    std::memcpy(&tiles_.d[to.tile][row % tile_rows][to.byte], &code, size_of(form_.d));
  }

 private:
  struct Place {
    unsigned tile;
    unsigned byte;
  };

  Place place(Element accumulator, unsigned row, unsigned column) const {
    const unsigned half = 2 * panel_ + row / tile_rows;
    if (accumulator == Element::f16) return {half, 2 * column};
    return {2 * half + column % 2, column / 2 * 4};
  }

  // A row of A, or past those, a column of B.
  std::span<const double> line(unsigned index) {
    const bool is_a = index < product_rows;
    const unsigned bytes = size_of(form_.a);
    if (!std::exchange(is_decoded_[index], true)) {
      double* next = lines_[index].data();
      for (unsigned step = 0; step < form_.depth; ++step) {
        const Tile& tile =
            is_a ? *tiles_.a[2 * step + index / tile_rows] : *tiles_.b[panel_ * form_.depth + step];
        for (unsigned byte = 0; byte < tile_row_bytes; byte += bytes)
          *next++ = value_at(&tile[index % tile_rows][byte], is_a ? form_.a : form_.b);
      }
    }
    return {lines_[index].data(), form_.depth * tile_row_bytes / bytes};
  }

  std::uint32_t result(unsigned row, unsigned column) {
    const Place from = place(form_.c, row, column);
    const double c = value_at(&(*tiles_.c[from.tile])[row % tile_rows][from.byte], form_.c);
    if (std::isnan(c)) return encode(c, format_of(form_.d));
    const std::span<const double> a = line(row);
    const std::span<const double> b = line(product_rows + column);
    if (form_.d == Element::s32) {
      double sum = std::inner_product(a.begin(), a.end(), b.begin(), c);
      if (form_.saturates) sum = std::clamp(sum, -0x1p31, 0x1p31 - 1);
      return static_cast<std::uint32_t>(static_cast<std::int64_t>(sum));
    }
    return encode(tensor_core_dot(arithmetics[form_.arithmetic], {format_of(form_.a), a},
                                  {format_of(form_.b), b}, c,
                                  form_.sums_in_f16() ? formats::f16 : formats::f32),
                  format_of(form_.d));
  }

  ProductForm form_;
  ProductTiles tiles_;
  unsigned panel_;
  std::array<bool, product_rows + panel_columns> is_decoded_{};
  std::array<std::array<double, longest_dot>, product_rows + panel_columns> lines_;
};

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
    PlainPanel plain(form, tiles, panel);
    for (unsigned i = 0; i < product_rows * panel_columns; ++i)
      plain.compute(i / panel_columns, i % panel_columns);
  }
}

}  // namespace halfcheck::emulator
