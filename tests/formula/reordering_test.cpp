#include <gmock/gmock.h>

#include "harness.hpp"
#include "inputs/random.hpp"

namespace halfcheck::formula {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using enum DType;

std::vector<double> normal_values(std::int64_t count, const std::string& stream) {
  const Random random = Random(1).stream(stream);
  std::vector<double> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = round_to(random.at(i).normal(), f16);
  return values;
}

TEST(Reordering, ALongSumKeepsItsTighterBoundBehindAnEpilogue) {
  constexpr std::int64_t n = 100'000;
  const std::vector<double> a = normal_values(n, "a");
  const std::vector<double> b = normal_values(n, "b");
  float serial = 0;
  for (std::int64_t i = 0; i < n; ++i) serial += static_cast<float>(a[i] * b[i]);
  const Tensors inputs = {
      {"a", tensor(f16, {1, n}, a)}, {"b", tensor(f16, {n, 1}, b)}, {"bias", vector_of(f16, {3})}};
  for (const std::string sum :
       {"a @ b", "sum(a * b.T, -1)", "cumsum(a * b.T, -1)[:, -1:]", "cast(a @ b, f16)"}) {
    const auto judged = [&](double factor) {
      return failures({"out = abs(" + sum + ") / 4 + bias"}, inputs,
                      {{"out", tensor(f16, {1, 1}, {std::abs(factor * serial) / 4 + 3})}});
    };
    EXPECT_THAT(judged(1), IsEmpty()) << sum;
    EXPECT_THAT(judged(0.75), ElementsAre("out")) << sum;
    EXPECT_THAT(judged(0), ElementsAre("out")) << sum;
  }
}

TEST(Reordering, OneAddMustRoundItsTiesToEvenAndKeepTheSignOfZero) {
  const Tensors inputs = {{"x", vector_of(bf16, {1, -0.0, 2})},
                          {"y", vector_of(bf16, {0x1p-8, -0.0, 1})}};
  const auto judged = [&](const std::vector<double>& out) {
    return failures({"out = cast(x + y, dtype)"}, inputs, {{"out", vector_of(bf16, out)}});
  };
  EXPECT_THAT(judged({1, -0.0, 3}), IsEmpty());
  EXPECT_THAT(judged({1 + 0x1p-7, -0.0, 3}), ElementsAre("out"));
  EXPECT_THAT(judged({1, 0.0, 3}), ElementsAre("out"));
}

TEST(Reordering, AnInfinityMakesItsRowOfALayerNormNan) {
  const std::vector<Estimate> row = estimates_of({"out = (x - mean(x, -1)) * rsqrt(var(x, -1))"},
                                                 {{"x", vector_of(f16, {1, infinity, 2})}}, {3});
  for (const Estimate& each : row) EXPECT_TRUE(std::isnan(each.value) && each.error == 0);
}

TEST(Reordering, AnInfiniteInputMayGiveNanOnlyInASumOfScaledTerms) {
  const Tensors inputs = {{"m", vector_of(f32, {infinity, 1})}, {"g", vector_of(f32, {1, 1})}};
  const auto judged = [&](const std::string& line, double first) {
    return failures({line}, inputs, {{"out", vector_of(f32, {first, 2})}});
  };
  EXPECT_THAT(judged("out = 1.5 * m + 0.5 * g", NAN), IsEmpty());
  EXPECT_THAT(judged("out = 1.5 * m + 0.5 * g", 3e38), ElementsAre("out"));
  EXPECT_THAT(judged("out = m + g", NAN), ElementsAre("out"));
  EXPECT_THAT(judged("out = 2 * m / (m + g - 1)", 2), IsEmpty());
}

TEST(Reordering, SquaresOfSubnormalValuesAreBoundedByTheirOwnSize) {
  std::vector<double> x = normal_values(4096, "x");
  for (double& each : x) each *= 0x1p-21;
  x[0] = 0x1p-15;
  const Estimate sum = estimates_of({"out = sum(x * x, -1)"}, {{"x", vector_of(f16, x)}}, {1})[0];
  EXPECT_LE(sum.error, 4097 * f32_ulp * sum.value);
}

// The table of an activation's own errors must cover what is derived for each value.
TEST(Reordering, AnActivationsTableIsJustAboveItsDerivedBound) {
  std::vector<double> x = normal_values(2000, "x");
  for (double& each : x) each = round_to(each * 3.001, f32);
  for (const std::string name : {"silu", "gelu", "gelu_tanh", "softplus"}) {
    const auto found =
        estimates_of({"out = " + name + "(x)"}, {{"x", vector_of(f32, x)}}, {std::ssize(x)});
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Estimate derived = find_function(name)->estimate(exact(x[i]), {});
      ASSERT_NEAR(found[i].value, derived.value, derived.error * 0x1p-10) << name << " " << x[i];
      ASSERT_GE(found[i].error, 0.999 * derived.error) << name << " " << x[i];
      ASSERT_LE(found[i].error, 1.25 * derived.error) << name << " " << x[i];
    }
  }
}

}  // namespace
}  // namespace halfcheck::formula
