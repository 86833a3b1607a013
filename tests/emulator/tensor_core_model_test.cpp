#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "emulator/tensor_core/product.hpp"

namespace halfcheck::emulator {
namespace {

using formats::bf16;
using formats::e4m3;
using formats::f16;
using formats::f32;
using Values = std::vector<double>;
constexpr double inf = std::numeric_limits<double>::infinity();

double dot(int arch, const FloatFormat& in, const Values& a, const Values& b, double c,
           const FloatFormat& out = f32, Unit unit = Unit::mma) {
  return tensor_core_dot(*find_arithmetic(arch, unit, in.bits() / 8), {in, a}, {in, b}, c, out);
}

TEST(TensorCoreModel, TruncatesEachTermBelowTheLargest) {
  // Four terms make one last place of 1. Each is 2^-25, which only Hopper keeps.
  const Values a(4, 0x1p-12);
  const Values b(4, 0x1p-13);
  EXPECT_EQ(dot(80, f16, a, b, 1), 1);
  EXPECT_EQ(dot(90, f16, a, b, 1), 1 + 0x1p-23);
  EXPECT_EQ(dot(80, f16, a, b, -1), -1);
  EXPECT_EQ(dot(90, f16, {0x1p-12}, {0x1.8p-12}, 1), 1);  // 3/4 of a place.
  EXPECT_EQ(dot(90, f16, {0x1p-5}, {0x1.8p-6}, 1, f16), 1 + 0x1p-10);
}

TEST(TensorCoreModel, RoundsAfterEachBlock) {
  Values a(16);
  a[0] = a[8] = 0x1p-12;
  EXPECT_EQ(dot(80, f16, a, a, 1), 1);
  EXPECT_EQ(dot(90, f16, a, a, 1), 1 + 0x1p-23);
}

TEST(TensorCoreModel, Fp8KeepsThirteenBitsOnAdaAndInWgmma) {
  Values a(32);
  a[0] = 0x1p-6;
  EXPECT_EQ(dot(89, e4m3, a, a, 4), 4);
  EXPECT_EQ(dot(90, e4m3, a, a, 4, f32, Unit::wgmma), 4);
  EXPECT_EQ(dot(90, e4m3, a, a, 4), 4 + 0x1p-12);
  EXPECT_EQ(dot(89, e4m3, a, a, 2), 2 + 0x1p-12);
}

TEST(TensorCoreModel, SpecialValues) {
  EXPECT_TRUE(std::isnan(dot(80, f16, {inf}, {0}, 1)));
  EXPECT_TRUE(std::isnan(dot(80, f16, {inf, 1}, {1, -inf}, 1)));
  EXPECT_TRUE(std::isnan(dot(80, f16, {1}, {1}, NAN)));
  EXPECT_EQ(dot(80, f16, {inf}, {-2}, 1), -inf);
  EXPECT_EQ(dot(80, bf16, {0x1p127}, {-2}, 0), -inf);
  EXPECT_EQ(dot(80, bf16, {0x1p127, 0x1p127}, {4, -3}, 0), 0x1p127);
  EXPECT_EQ(dot(80, f16, {256}, {256}, 0, f16), inf);
  EXPECT_FALSE(std::signbit(dot(80, f16, {-0.0}, {1}, -0.0)));
}

TEST(TensorCoreModel, KeepsSubnormals) {
  EXPECT_EQ(dot(80, f16, {0x1p-24}, {0x1p-24}, 0), 0x1p-48);
  EXPECT_EQ(dot(80, f16, {0x1p-24}, {3}, 0x1p-24, f16), 0x1p-22);
  EXPECT_EQ(dot(80, bf16, {0x1p-133}, {0x1p-10}, 0x1p-149), 0x1p-143 + 0x1p-149);
  // The subnormal counts as 2^-14, so 2^-39 lies 25 bits below the block.
  EXPECT_EQ(dot(80, f16, {0x1p-24}, {1}, 0x1p-39), 0x1p-24);
}

// Codes of one style: any bits, or a band of exponents with few or many zeros and fractions.
void fill(std::span<Tile> tiles, Element element, std::mt19937& random) {
  constexpr std::array all{e4m3, formats::e5m2, e4m3, e4m3, f16, bf16, f32, f32};
  const FloatFormat format = all[static_cast<std::size_t>(element)];
  const unsigned style = random() % 8;
  const unsigned fields = 1U << format.exponent_bits;
  const unsigned band = style == 0 ? fields : 1 + random() % 6;
  const unsigned lowest = style < 3 ? random() % fields : style == 3 ? 0 : format.bias - 3;
  auto* bytes = reinterpret_cast<std::byte*>(tiles.data());
  for (std::size_t i = 0; i < tiles.size_bytes(); i += size_of(element)) {
    const std::uint32_t fractions = (1U << format.fraction_bits) - 1;
    std::uint32_t code = random() & (format.sign_bit() | fractions);
    if (style == 4) code &= ~(fractions >> 2);
    code |= (lowest + random() % band) % fields << format.fraction_bits;
    if (style == 5 && random() % 8 != 0) code &= format.sign_bit();
    if (style >= 6)
      code = format.bias << format.fraction_bits | fractions;  // Sums at their largest.
    std::memcpy(bytes + i, &code, size_of(element));
  }
}

void expect_paths_agree(ProductForm form, std::mt19937& random) {
  std::array<Tile, 16> inputs;
  std::array<const Tile*, 16> at;
  for (std::size_t i = 0; i < at.size(); ++i) at[i] = &inputs[i];
  fill({inputs.data(), 4}, form.a, random);
  fill({&inputs[4], 4}, form.b, random);
  fill({&inputs[8], 8}, form.c, random);
  const auto result = [&](Path path) {
    std::array<Tile, 8> d{};
    form.path = path;
    multiply_tiles(form, {at.data(), &at[4], &at[8], d.data(), 2});
    return std::bit_cast<std::array<std::uint32_t, 8 * 32>>(d);
  };
  const auto expected = result(Path::plain);
  for (const Path path : {Path::baseline, Path::avx2, Path::avx512}) {
    if (path > fastest_path()) break;
    const auto actual = result(path);
    const auto [is, should_be] = std::ranges::mismatch(actual, expected);
    ASSERT_EQ(is, actual.end()) << fmt::format("form {:#x}: {:#x}, not {:#x}",
                                               std::bit_cast<std::uint64_t>(form), *is, *should_be);
  }
}

TEST(TensorCoreModel, EveryPathGivesThePlainModelsBits) {
  std::mt19937 random(1);
  const auto either = [&](Element a, Element b) { return random() % 2 == 0 ? a : b; };
  for (std::size_t row = 1; row < arithmetics.size(); ++row) {  // Volta is not emulated.
    for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
      ProductForm form{Element::f32, Element::tf32, Element::tf32, Element::f32};
      if (arithmetics[row].input_bytes == 2) form.a = form.b = either(Element::f16, Element::bf16);
      if (arithmetics[row].input_bytes == 1) {
        form.a = either(Element::e4m3, Element::e5m2);
        form.b = either(Element::e4m3, Element::e5m2);
      }
      if (form.a <= Element::f16) form.c = form.d = either(Element::f16, Element::f32);
      if (form.a <= Element::f16 && trial % 4 == 0) form.c = either(Element::f16, Element::f32);
      form.depth = 1 + random() % 2;
      form.arithmetic = row;
      expect_paths_agree(form, random);
    }
  }
}

}  // namespace
}  // namespace halfcheck::emulator
