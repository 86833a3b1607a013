#include <gtest/gtest.h>
#include <mpfr.h>

#include "formats/probe_points.hpp"

namespace halfcheck {
namespace {

// Limits as the formats' specifications publish them, independent of our table.
struct Published {
  const char* name;
  FloatFormat format;
  int precision;
  int least_exponent;  // Of the smallest subnormal value.
  double max;
  double overflow;
  int finite_codes;  // Without their sign.
};

const auto published = std::to_array<Published>({
    {"f32", formats::f32, 24, -149, 0x1.fffffep127, INFINITY, 255 << 23},
    {"tf32", formats::tf32, 11, -136, 0x1.ffcp127, INFINITY, 255 << 10},
    {"f16", formats::f16, 11, -24, 65504, INFINITY, 0x7C00},
    {"bf16", formats::bf16, 8, -133, 0x1.fep127, INFINITY, 0x7F80},
    {"e4m3", formats::e4m3, 4, -9, 448, NAN, 0x7F},
    {"e5m2", formats::e5m2, 3, -16, 57344, INFINITY, 0x7C},
    {"e4m3fnuz", formats::e4m3fnuz, 4, -10, 240, NAN, 0x80},
    {"e5m2fnuz", formats::e5m2fnuz, 3, -17, 57344, NAN, 0x80},
    {"e2m3", formats::e2m3, 4, -3, 7.5, 7.5, 32},
    {"e3m2", formats::e3m2, 3, -4, 28, 28, 32},
    {"e2m1", formats::e2m1, 2, -1, 6, 6, 8},
});

// Rounds with subnormals and no largest value.
double mpfr_rounded(double x, const Published& row, mpfr_rnd_t mode) {
  mpfr_t value;
  mpfr_init2(value, row.precision);
  int inexact = mpfr_set_d(value, x, mode);
  const mpfr_exp_t usual = mpfr_get_emin();
  mpfr_set_emin(row.least_exponent + 1);
  inexact = mpfr_check_range(value, inexact, mode);
  mpfr_subnormalize(value, inexact, mode);
  mpfr_set_emin(usual);
  const double result = mpfr_get_d(value, MPFR_RNDN);
  mpfr_clear(value);
  return result;
}

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

class Mpfr : public testing::TestWithParam<Published> {};

TEST_P(Mpfr, EachCodeIsTheNextValueUp) {
  const Published& row = GetParam();
  ASSERT_EQ(row.format.max_code() + 1, row.finite_codes);
  const int step = row.format.bits() > 19 ? 30011 : 1;
  for (int code = 1; code < row.finite_codes; code += step) {
    const double below = decode(code - 1, row.format);
    const double value = mpfr_rounded(std::nextafter(below, INFINITY), row, MPFR_RNDU);
    ASSERT_EQ(decode(code, row.format), value) << code;
    ASSERT_EQ(decode(code | row.format.sign_bit(), row.format), -value) << code;
    ASSERT_EQ(encode(value, row.format), code);
    ASSERT_EQ(row.format.ulp(below), value - below) << code;
  }
  EXPECT_EQ(decode(0, row.format), 0);
  EXPECT_EQ(decode(row.finite_codes - 1, row.format), row.max);
}

TEST_P(Mpfr, RoundsEachValueAndMidpointInEachMode) {
  const Published& row = GetParam();
  const std::array modes = {
      std::pair(Rounding::nearest_even, MPFR_RNDN), std::pair(Rounding::toward_zero, MPFR_RNDZ),
      std::pair(Rounding::up, MPFR_RNDU), std::pair(Rounding::down, MPFR_RNDD)};
  for (const double magnitude : probe_points(row.format)) {
    for (const double x : {magnitude, -magnitude}) {
      for (const auto& [rounding, mode] : modes) {
        const double unlimited = mpfr_rounded(x, row, mode);
        const double clamped = std::clamp(unlimited, -row.max, row.max);
        const bool inward = mode == MPFR_RNDZ || mode == (x > 0 ? MPFR_RNDD : MPFR_RNDU);
        const bool overflows = clamped != unlimited && (!inward || std::isinf(x));
        ASSERT_PRED2(same, round_to(x, row.format, {rounding}),
                     overflows ? std::copysign(row.overflow, x) : clamped)
            << x;
        ASSERT_EQ(round_to(x, row.format, {rounding, Overflow::saturate}), clamped) << x;
      }
    }
  }
}

TEST_P(Mpfr, NearestAwayDiffersOnlyAtTies) {
  const Published& row = GetParam();
  for (const double x : probe_points(row.format)) {
    if (x > row.max) continue;
    const double down = mpfr_rounded(x, row, MPFR_RNDD);
    const double up = mpfr_rounded(x, row, MPFR_RNDU);
    ASSERT_EQ(round_to(-x, row.format, {Rounding::nearest_away}), x - down < up - x ? -down : -up)
        << x;
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Mpfr, testing::ValuesIn(published),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace halfcheck
