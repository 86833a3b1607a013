// Small models of faults from public bug reports, each with its right value.
#include <gtest/gtest.h>

#include "ops/examples.hpp"

namespace halfcheck {
namespace {

using enum DType;

TEST(KnownFaults, NarrowAccumulator) {
  expect_caught(
      example("embedding_backward", bf16, "vocab=1,dim=1,n=258", {{"grad", {1}}, {"indices", {0}}}),
      {256}, {258});
}

TEST(KnownFaults, IntermediateOverflow) {
  expect_caught(example("embedding_bag", f16, "vocab=1,dim=1,n=2,bags=1",
                        {{"weight", {40000}}, {"indices", {0}}, {"offsets", {0}}}),
                {INFINITY}, {40000});
}

TEST(KnownFaults, WrongRounding) {
  expect_caught(example("cast", bf16, "n=1", {{"x", {515}}}), {512}, {516});
  expect_caught(example("cast", e5m2, "n=1", {{"x", {9}}}), {10}, {8});
  expect_caught(example("cast", f16, "n=1,from=f64", {{"x", {1 + 0x1p-11 + 0x1p-30}}}), {1},
                {1.0009765625});
}

TEST(KnownFaults, SpecialValues) {
  Problem payload = example("cast", bf16, "n=1", {{"x", {0}}});
  payload.inputs.at("x").set_bits(0, 0x7F800001);
  expect_caught(payload, {INFINITY}, {NAN});
  Problem widened = example("cast", f32, "n=1,from=e4m3", {{"x", {0}}});
  widened.inputs.at("x").set_bits(0, 0x7F);
  expect_caught(widened, {480}, {NAN});
  expect_caught(example("cast", e4m3, "n=3", {{"x", {448, 464, 465}}}), {448}, {448, 448, NAN});
  expect_caught(example("cast", e4m3, "n=3,saturate=true", {{"x", {448, 464, 465}}}),
                {448, 448, NAN}, {448});
}

TEST(KnownFaults, IndexPast32Bits) {
  Problem problem = example("embedding", f16, "vocab=32769,dim=65536,n=1", {{"indices", {32768}}});
  Tensor& weight = problem.inputs["weight"] = Tensor({f16, {32769, 65536}});
  weight.write(std::int64_t{32768} * 65536, Numbers(65536, 1));
  expect_caught(problem, {0}, {1});
}

TEST(KnownFaults, EmptyBag) {
  expect_caught(example("embedding_bag", f16, "vocab=1,dim=1,n=1,bags=2",
                        {{"weight", {3}}, {"indices", {0}}, {"offsets", {0, 1}}}),
                {3, NAN}, {3, 0});
}

TEST(KnownFaults, PermutationPastTheLimit) {
  EXPECT_FALSE(example("randperm", bf16, "n=257", {}).must_be_refused());
  EXPECT_TRUE(example("randperm", bf16, "n=258", {}).must_be_refused());
  EXPECT_FALSE(example("randperm", f16, "n=2049", {}).must_be_refused());
  EXPECT_TRUE(example("randperm", f16, "n=2050", {}).must_be_refused());
  EXPECT_EQ(verdict_on(example("randperm", bf16, "n=258", {}), {0}), Verdict::fail);
}

TEST(KnownFaults, WrongOutputType) {
  const Problem problem = example("dot", f16, "n=1", {{"x", {0}}, {"y", {0}}});
  EXPECT_EQ(assess(problem, Tensor({f32, {}}), {}).cause, Cause::wrong_dtype);
  EXPECT_EQ(assess(problem, Tensor({f16, {1}}), {}).cause, Cause::wrong_shape);
}

}  // namespace
}  // namespace halfcheck
