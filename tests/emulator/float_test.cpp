#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>

#include "emulator/harness.hpp"
#include "formats/float_format.hpp"

namespace halfcheck::testing {
namespace {

TEST(Floats, RoundingAndModifiers) {
  expect_results({
      {"add.f32 r0, 1.0, 0f33800000;", 0x3F800000},
      {"add.rp.f32 r0, 1.0, 0f00000001;", 0x3F800001},
      {"add.rp.ftz.f32 r0, 1.0, 0f00000001;", 0x3F800000},
      {"sub.rz.f32 r0, 1.0, 0f00000001;", 0x3F7FFFFF},
      {"sub.rm.f32 r0, 1.0, 1.0;", 0x80000000},
      {"add.rp.f32 r1, 1.0, 0f00000001; add.rn.f32 r0, 1.0, 0f00000001;", 0x3F800000},
      {"sub.f32 r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF},
      {"mul.f32 r0, 0f80800000, 0.5;", 0x80400000},
      {"mul.f32.ftz r0, 0f80800000, 0.5;", 0x80000000},
      {"mul.sat.f32 r0, 3.0, 0.5;", 0x3F800000},
      {"add.sat.f32 r0, 0f7FC00000, 0.5;", 0},
      {"fma.rn.f32 r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
      {"fma.rm.f32 r0, 0f3F800001, 0fBF800001, 0.0;", 0xBF800003},
      {"mad.rn.f64 d0, 2.0, 3.0, 4.0;", 0x4024000000000000},
      {"fma.rp.f64 d0, 0d3FF0000000000001, 0d3FF0000000000001, 0.0;", 0x3FF0000000000003},
      {"div.rn.f32 r0, 1.0, 3.0;", 0x3EAAAAAB},
      {"div.rz.f32 r0, 1.0, 3.0;", 0x3EAAAAAA},
      {"rcp.rp.f64 d0, 3.0;", 0x3FD5555555555556},
      {"sqrt.rn.f32 r0, 2.0;", 0x3FB504F3},
      {"sqrt.rp.f32 r0, 2.0;", 0x3FB504F4},
      {"neg.f32 r0, 0.0;", 0x80000000},
      {"abs.ftz.f32 r0, 0f80000001;", 0},
      {"abs.f64 d0, -2.0;", 0x4000000000000000},
      {"copysign.f32 r0, -1.0, 2.0;", 0xC0000000},
  });
}

TEST(Floats, ExtremesAndComparisons) {
  expect_results({
      {"min.f32 r0, 0f7FC00000, 2.0;", 0x40000000},
      {"max.f32 r0, 2.0, 0f7FC00000;", 0x40000000},
      {"max.NaN.f32 r0, 2.0, 0f7FC00000;", 0x7FFFFFFF},
      {"min.f32 r0, 0.0, 0f80000000;", 0x80000000},
      {"max.f64 d0, 0d8000000000000000, 0.0;", 0},
      {"max.xorsign.abs.f32 r0, -2.0, 1.0;", 0xC0000000},
      {"setp.ne.f32 p0, 0f7FC00000, 1.0;", 0},
      {"setp.neu.f32 p0, 0f7FC00000, 1.0;", 1},
      {"setp.ltu.f64 p0, 2.0, 1.0;", 0},
      {"setp.geu.f32 p0, 1.0, 1.0;", 1},
      {"setp.num.f32 p0, 1.0, 2.0;", 1},
      {"setp.nan.f32 p0, 1.0, 0f7FC00000;", 1},
      {"setp.eq.ftz.f32 p0, 0f00000001, 0.0;", 1},
      {"testp.subnormal.f32 p0, 0f00000001;", 1},
      {"testp.normal.f32 p0, 0.0;", 1},
      {"testp.finite.f64 p0, 0d7FF0000000000000;", 0},
      {"testp.notanumber.f32 p0, 0f7FC00000;", 1},
  });
}

TEST(Floats, SixteenBitArithmetic) {
  expect_results({
      {"mov.b16 h1, 0x6800; mov.b16 h2, 0x3C00; add.f16 h0, h1, h2;", 0x6800},
      {"mov.b16 h1, 0x7BFF; add.f16 h0, h1, h1;", 0x7C00},
      {"mov.b16 h1, 0x0001; add.f16 h0, h1, h1;", 0x0002},
      {"mov.b16 h1, 0x0200; add.ftz.f16 h0, h1, h1;", 0},
      {"mov.b32 r1, 0x4000C200; mul.f16x2 r0, r1, r1;", 0x44004880},
      {"mov.b32 r1, 0x4000C200; add.sat.f16x2 r0, r1, r1;", 0x3C000000},
      {"mov.b32 r1, 0x4000BF00; fma.rn.relu.bf16x2 r0, r1, r1, r1;", 0x40C00000},
      {"mov.b16 h1, 0x7F80; sub.bf16 h0, h1, h1;", 0x7FFF},
      {"mov.b32 r1, 0x4000C200; neg.f16x2 r0, r1;", 0xC0004200},
      {"mov.b16 h1, 0xC000; abs.bf16 h0, h1;", 0x4000},
      {"mov.b32 r1, 0x7FFF4000; mov.b32 r2, 0xBF803F80; max.bf16x2 r0, r1, r2;", 0xBF804000},
      {"mov.b32 r1, 0x40003C00; mov.b32 r2, 0x3C004000; setp.gt.f16x2 p1|p0, r1, r2;", 1},
      {"mov.b32 r1, 0x40003C00; mov.b32 r2, 0x3C004000; set.gt.f16x2.f16x2 r0, r1, r2;",
       0x3C000000},
      {"mov.b32 r1, 0x40003F80; mov.b32 r2, 0x3F804000; set.lt.u32.bf16x2 r0, r1, r2;", 0xFFFF},
      // 7 * 37 - 2^-60 is just below a tie, which a sum in f32 or f64 would lose.
      {"mov.b16 h1, 0x40E0; mov.b16 h2, 0x4214; mov.b16 h3, 0xA180; fma.rn.bf16 h0, h1, h2, h3;",
       0x4381},
  });
}

TEST(Floats, Conversions) {
  expect_results({
      {"cvt.rn.f32.s32 r0, 16777217;", 0x4B800000},
      {"cvt.rp.f32.s32 r0, 16777217;", 0x4B800001},
      {"cvt.rn.f32.u32 r0, 0xFFFFFFFF;", 0x4F800000},
      {"cvt.rn.f32.u64 r0, 0x8000008000000001;", 0x5F000001},
      {"cvt.rn.bf16.u64 h0, 0x8080000000000001;", 0x5F01},
      {"cvt.rz.f64.s64 d0, 0x7FFFFFFFFFFFFFFF;", 0x43DFFFFFFFFFFFFF},
      {"cvt.rn.f16.s32 h0, 70000;", 0x7C00},
      {"cvt.rni.s32.f32 r0, 2.5;", 2},
      {"cvt.rzi.s32.f32 r0, -2.7;", 0xFFFFFFFE},
      {"cvt.rmi.s32.f32 r0, -2.1;", 0xFFFFFFFD},
      {"cvt.rzi.s32.f32 r0, 3e9;", 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 r0, -3e9;", 0x80000000},
      {"cvt.rzi.s32.f32 r0, 0f7FC00000;", 0},
      {"cvt.rzi.s64.f32 d0, 0f7FC00000;", 1ULL << 63},
      {"cvt.rzi.u32.f32 r0, -5.0;", 0},
      {"cvt.rpi.u64.f64 d0, 1e30;", ~0ULL},
      {"cvt.rpi.f32.f32 r0, 0f00000001;", 0x3F800000},
      {"cvt.rpi.ftz.f32.f32 r0, 0f00000001;", 0},
      {"cvt.rni.f32.f32 r0, -0.3;", 0x80000000},
      {"cvt.sat.f32.f32 r0, -0.3;", 0},
      {"cvt.f64.f32 d0, 0f00000001;", 0x36A0000000000000},
      {"cvt.rm.f32.f64 r0, 0.1;", 0x3DCCCCCC},
      {"cvt.rn.ftz.f32.f64 r0, 1e-40;", 0},
      {"cvt.rn.f16.f64 h0, 0d3FF0020000000001;", 0x3C01},
      {"cvt.rz.f16.f32 h0, 1e9;", 0x7BFF},
      {"cvt.rn.satfinite.f16.f32 h0, 0f7F800000;", 0x7BFF},
      {"cvt.rn.relu.bf16.f32 h0, -1.0;", 0},
      {"cvt.rn.relu.f16.f32 h0, 0fFFC00000;", 0x7FFF},
      {"cvt.rn.f16x2.f32 r0, 1.0, 2.0;", 0x3C004000},
      {"cvt.rz.bf16x2.f32 r0, 0f3F80FFFF, 2.0;", 0x3F804000},
      {"mov.b16 h1, 0x3C00; cvt.bf16.f16 h0, h1;", 0x3F80},
      {"cvt.rna.tf32.f32 r0, 0f3F801000;", 0x3F802000},
      {"cvt.rn.tf32.f32 r0, 0f3F801000;", 0x3F800000},
      {"cvt.rn.satfinite.e4m3x2.f32 h0, 1000.0, 1.0;", 0x7E38},
      {"cvt.rn.satfinite.relu.e5m2x2.f32 h0, -1.0, 0f7FC00000;", 0x007F},
      {"mov.b32 r1, 0x7C003C00; cvt.rn.satfinite.e5m2x2.f16x2 h0, r1;", 0x7B3C},
      {"mov.b16 h1, 0x7E01; cvt.rn.f16x2.e4m3x2 r0, h1;", 0x5F001800},
  });
}

TEST(Floats, ApproximateSpecialValues) {
  expect_results({
      {"ex2.approx.f32 r0, -149.0;", 1},
      {"ex2.approx.ftz.f32 r0, -130.0;", 0},
      {"ex2.approx.f32 r0, 0fFF800000;", 0},
      {"ex2.approx.f32 r0, 128.0;", 0x7F800000},
      {"ex2.approx.f32 r0, 0f7FC00000;", 0x7FFFFFFF},
      {"mov.b32 r1, 0x4200BC00; ex2.approx.f16x2 r0, r1;", 0x48003800},
      {"mov.b16 h1, 0x4040; ex2.approx.ftz.bf16 h0, h1;", 0x4100},
      {"mov.b16 h1, 0xFC00; tanh.approx.f16 h0, h1;", 0xBC00},
      {"lg2.approx.f32 r0, 0.0;", 0xFF800000},
      {"sin.approx.f32 r0, 0f80000000;", 0x80000000},
      {"cos.approx.ftz.f32 r0, 0.0;", 0x3F800000},
      {"rsqrt.approx.f32 r0, -1.0;", 0x7FFFFFFF},
      {"rsqrt.approx.f64 d0, 4.0;", 0x3FE0000000000000},
      {"rcp.approx.ftz.f32 r0, 0f80000001;", 0xFF800000},
      {"rcp.approx.ftz.f64 d0, 3.0;", 0x3FD5555500000000},
      {"div.approx.f32 r0, 0f7F000000, 0f7F000000;", 0},
      {"div.full.f32 r0, 0f7F000000, 0f7F000000;", 0x3F800000},
  });
}

// Runs `body` on each input, which it finds in d2.
std::vector<std::uint64_t> map(const std::string& body, const std::vector<std::uint64_t>& inputs,
                               const EmulatorOptions& options = {}) {
  return Snippet{.body = "mad.wide.u32 d1, id, 8, data; ld.u64 d2, [d1];" + body,
                 .threads = 256,
                 .blocks = static_cast<std::uint32_t>(inputs.size() / 256),
                 .data = inputs,
                 .options = options}
      .run();
}

double f32_value(std::uint64_t bits) {
  return decode(static_cast<std::uint32_t>(bits), formats::f32);
}

TEST(Floats, ApproximationsAreRoundedOrAtTheirLimit) {
  struct Function {
    std::string opcode;
    double (*exact)(double);
    double (*limit)(double);
  };
  const auto two_ulps = [](double y) { return 2 * formats::f32.ulp(y); };
  const std::vector<Function> functions{
      {"ex2.approx.f32 r0,", std::exp2, two_ulps},
      {"div.full.f32 r0, 3.0,", [](double x) { return 3 / x; }, two_ulps},
      {"rcp.approx.f32 r0,", [](double x) { return 1 / x; },
       [](double y) { return formats::f32.ulp(y); }},
      {"sqrt.approx.f32 r0,", std::sqrt, [](double y) { return y * 0x1p-23; }},
      {"rsqrt.approx.f32 r0,", [](double x) { return 1 / std::sqrt(x); },
       [](double y) { return y * std::exp2(-22.9); }},
      {"lg2.approx.f32 r0,", std::log2, [](double) { return 0x1p-22; }},
      {"sin.approx.f32 r0,", std::sin, [](double) { return std::exp2(-20.5); }},
      {"cos.approx.f32 r0,", std::cos, [](double) { return std::exp2(-20.5); }},
      {"tanh.approx.f32 r0,", std::tanh, [](double y) { return y * 0x1p-11; }},
  };
  std::mt19937 random(1);
  std::vector<std::uint64_t> inputs(1024);
  for (auto& input : inputs) input = 0x3F000000 + random() % 0x1000000;  // 0.5 to 2.
  for (const Function& function : functions) {
    const std::string body = "cvt.u32.u64 r1, d2;" + function.opcode + " r1;";
    const auto kind = map(body, inputs);
    const auto worst = map(body, inputs, {.worst_approximations = true});
    double largest = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double exact = function.exact(f32_value(inputs[i]));
      ASSERT_NEAR(f32_value(kind[i]), exact, 0.501 * formats::f32.ulp(exact)) << body;
      largest = std::max(largest, std::fabs(f32_value(worst[i]) - exact) / function.limit(exact));
    }
    EXPECT_NEAR(largest, 0.98, 0.0201) << body;
  }
}

struct Narrow {
  const char* name;
  FloatFormat format;
};
constexpr std::array narrow_types{Narrow{"f16", formats::f16}, Narrow{"bf16", formats::bf16}};

TEST(Floats, FastConversionsAgreeWithTheRoundingRoutine) {
  for (const auto& [name, format] : narrow_types) {
    std::vector<std::uint64_t> codes;
    std::vector<std::uint64_t> near_ties;
    for (std::uint32_t code = 0; code < 65536; ++code) {
      codes.push_back(code);
      const double value = decode(code, format);
      const std::uint32_t tie =
          encode(std::isfinite(value) ? value + std::copysign(format.ulp(value) / 2, value) : value,
                 formats::f32);
      near_ties.insert(near_ties.end(), {tie - 1, tie, tie + 1, code * 65537});
    }
    const auto widened = map(fmt::format("cvt.u16.u64 h1, d2; cvt.f32.{} r0, h1;", name), codes);
    for (const auto code : codes)
      ASSERT_EQ(widened[code], encode(decode(code, format), formats::f32));
    const auto narrowed =
        map(fmt::format("cvt.u32.u64 r1, d2; cvt.rn.{}.f32 h0, r1;", name), near_ties);
    for (std::size_t i = 0; i < near_ties.size(); ++i)
      ASSERT_EQ(narrowed[i], encode(f32_value(near_ties[i]), format)) << near_ties[i];
  }
}

TEST(Floats, SixteenBitArithmeticRoundsOnce) {
  std::mt19937_64 random(2);
  std::vector<std::uint64_t> inputs(1 << 15);
  for (auto& input : inputs) input = random();
  for (const auto& [name, format] : narrow_types) {
    const std::string body = fmt::format(
        "mov.b64 {{h1, h2, h3, _}}, d2; {{ .reg .b16 s, m, f; add.rn.{0} s, h1, h2;"
        "mul.rn.{0} m, h1, h2; fma.rn.{0} f, h1, h2, h3; mov.b64 d0, {{s, m, f, h0}}; }}",
        name);
    const auto results = map(body, inputs);
    EXPECT_EQ(map(body, inputs, {.use_avx2 = false}), results);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double a = decode(inputs[i] & 0xFFFF, format);
      const double b = decode(inputs[i] >> 16 & 0xFFFF, format);
      const double c = decode(inputs[i] >> 32 & 0xFFFF, format);
      ASSERT_EQ(results[i] & 0xFFFF, encode(a + b, format));
      ASSERT_EQ(results[i] >> 16 & 0xFFFF, encode(a * b, format));
      const double sum = a * b + c;
      if (sum - c == a * b && sum - a * b == c) {  // Where f64 is exact.
        ASSERT_EQ(results[i] >> 32, encode(sum, format));
      }
    }
  }
}

// Each f32 sum lands halfway between two f16 numbers, and the exact one lies just below.
TEST(Floats, HalfFmaIsNotRoundedTwice) {
  expect_results({
      {"mov.b16 h1, 0x3E00; mov.b16 h2, 0x3C01; mov.b16 h3, 0x8001; fma.rn.f16 h0, h1, h2, h3;",
       0x3E01},
      {"mov.b16 h1, 0x0801; mov.b16 h2, 0x0BFE; mov.b16 h3, 0x0201; fma.rn.f16 h0, h1, h2, h3;",
       0x0201},
  });
}

// Values near 1 mostly stay on the host's quick path.
TEST(Floats, HalfPairsRoundOnceInEveryFusedForm) {
  std::mt19937_64 random(3);
  std::vector<std::uint64_t> inputs(1 << 12);
  for (auto& input : inputs) input = (random() & 0x8FFF8FFF8FFF8FFF) | 0x3000300030003000;
  const std::string product =
      "mov.b64 {r1, r2}, d2; prmt.b32 r3, r1, r1, 0x1032; mul.f16x2 r4, r1, r2;";
  for (const auto& [sum, product_sign, c_sign] : {std::tuple{"add.f16x2 r0, r4, r3;", 1, 1},
                                                  {"sub.f16x2 r0, r4, r3;", 1, -1},
                                                  {"sub.f16x2 r0, r3, r4;", -1, 1}}) {
    const auto results = map(product + sum, inputs);
    for (std::size_t i = 0; i < 2 * inputs.size(); ++i) {
      const auto half = [&](std::size_t n) {
        return decode(inputs[i / 2] >> 16 * n & 0xFFFF, formats::f16);
      };
      const double exact = product_sign * half(i % 2) * half(2 + i % 2) + c_sign * half(1 - i % 2);
      ASSERT_EQ(results[i / 2] >> i % 2 * 16 & 0xFFFF, encode(exact, formats::f16)) << sum;
    }
  }
}

// (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46 when fused, and 0 otherwise.
TEST(Floats, FusesOnlyASoleUnroundedProduct) {
  const auto result = [](const std::string& body, bool fuse = true) {
    return Snippet{.body = "mov.b32 r1, 0x3F800001; mov.b32 r2, 0x3F800002;" + body,
                   .options = {.fuse_mul_add = fuse}}
        .run()[0];
  };
  EXPECT_EQ(result("mul.f32 r3, r1, r1; sub.f32 r0, r3, r2;"), 0x28800000);
  EXPECT_EQ(result("mul.f32 r3, r1, r1; sub.f32 r0, r2, r3;"), 0xA8800000);
  EXPECT_EQ(result("mul.f32 r3, r1, r1; add.f32 r0, 0fBF800002, r3;"), 0x28800000);
  EXPECT_EQ(result("mul.f32 r3, r1, r1; sub.f32 r0, r3, r2;", false), 0);
  EXPECT_EQ(result("mul.rn.f32 r3, r1, r1; sub.f32 r0, r3, r2;"), 0);
  EXPECT_EQ(result("mul.f32 r3, r1, r1; sub.rn.f32 r0, r3, r2;"), 0);
  EXPECT_EQ(result("mul.f32 r3, r1, r1; mov.b32 r1, 0; sub.f32 r0, r3, r2;"), 0);
  EXPECT_EQ(result("mul.f32 r3, r1, r1; sub.f32 r0, r3, r2; st.f32 [data], r3;"), 0);
}

}  // namespace
}  // namespace halfcheck::testing
