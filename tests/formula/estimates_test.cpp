#include <gmock/gmock.h>

#include <random>

#include "bounds/product/matrix_product.hpp"
#include "formula/harness.hpp"

namespace halfcheck::formula {
namespace {

using enum DType;

Tensor normal(DType dtype, const Shape& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> values;
  Tensor made({dtype, shape});
  for (std::int64_t i = 0; i < made.size(); ++i) made.set(i, values(random));
  return made;
}

bool is_same(const Estimate& a, const Estimate& b) {
  return (a.value == b.value || (std::isnan(a.value) && std::isnan(b.value))) &&
         a.error == b.error && a.drift == b.drift && a.noise == b.noise;
}

TEST(Estimates, ADeclaredProductIsMatmulsOwn) {
  const Tensor a = normal(f16, {33, 300}, 1);
  const Tensor b = normal(f16, {17, 300}, 2);
  const Collected own = collect(33 * 17, {}, [&](Expectation& expect) {
    expect_product(1, {a, 33, 300, false}, {b, 17, 300, false}, expect);
  });
  EXPECT_TRUE(std::ranges::equal(estimates_of({"out = a @ b.T"}, {{"a", a}, {"b", b}}, {33, 17}),
                                 own.estimates, is_same));
}

// A tensor of every code is too small for a table, and eight copies of it are not.
TEST(Estimates, ATableGivesWhatIsComputed) {
  for (const DType dtype : {f16, bf16, e4m3, e5m2, e4m3fnuz}) {
    const std::int64_t codes = std::int64_t{1} << width_of(dtype);
    const auto found = [&](std::int64_t copies) {
      Tensor x({dtype, {copies * codes}});
      for (std::int64_t i = 0; i < x.size(); ++i) x.set_bits(i, i % codes);
      return estimates_of({"out = silu(x) / (x * x + 0.1) * exp(1 / x)"}, {{"x", x}}, x.shape());
    };
    const std::vector<Estimate> looked_up = found(8);
    EXPECT_TRUE(std::ranges::equal(found(1), std::span(looked_up).last(codes), is_same))
        << name_of(dtype);
  }
}

TEST(Estimates, AChainOfAddsMayTakeAnyOrder) {
  const Tensors inputs = {{"a", vector_of(f32, {0x1p30, 1})},
                          {"b", vector_of(f32, {-0x1p30, 2})},
                          {"c", vector_of(f32, {1, 4})}};
  const auto passes_with = [&](double first, double second) {
    return failures({"out = a + b + c"}, inputs, {{"out", vector_of(f32, {first, second})}})
        .empty();
  };
  EXPECT_TRUE(passes_with(1, 7));
  EXPECT_TRUE(passes_with(0, 7));
  EXPECT_FALSE(passes_with(1, std::nextafter(7.0F, 8.0F)));
}

}  // namespace
}  // namespace halfcheck::formula
