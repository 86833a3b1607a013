// Expected values are worked by hand from PyTorch's documentation.
#include <gmock/gmock.h>

#include "ops/examples.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// Three bags: rows {1, 1, 3}, none, and rows {0, 2}.
Problem bags(const std::string& op, const std::string& settings, Inputs inputs = {}) {
  inputs.insert({{"weight", {1, -8, 2, -6, 1, -4, 5, -6}},
                 {"indices", {1, 1, 3, 0, 2}},
                 {"offsets", {0, 3, 3, 5}}});
  return example(op, DType::f32, "vocab=4,dim=2,n=5,bags=3," + settings, inputs);
}

Numbers forward(const std::string& settings, const Inputs& more = {}) {
  return reference_values(bags("embedding_bag", settings, more));
}

Numbers backward(const std::string& settings, Inputs more = {}) {
  more["grad"] = {3, 6, 100, 100, 8, 2};
  return reference_values(bags("embedding_bag_backward", settings, more));
}

const Inputs weighted = {{"per_sample_weights", {1, 2, 3, 4, 5}}};

TEST(EmbeddingBag, Forward) {
  EXPECT_EQ(forward("mode=sum"), (Numbers{9, -18, 0, 0, 2, -12}));
  EXPECT_EQ(forward("include_last_offset=true"), (Numbers{3, -6, 0, 0, 1, -6}));
  EXPECT_EQ(forward("mode=max"), (Numbers{5, -6, 0, 0, 1, -4}));
  EXPECT_EQ(forward("padding_idx=-3"), (Numbers{5, -6, 0, 0, 1, -6}));
  EXPECT_EQ(forward("mode=sum,with=per_sample_weights", weighted),
            (Numbers{21, -36, 0, 0, 9, -52}));
}

TEST(EmbeddingBag, Backward) {
  EXPECT_EQ(backward("mode=sum"), (Numbers{8, 2, 6, 12, 8, 2, 3, 6}));
  EXPECT_EQ(backward("mode=mean"), (Numbers{4, 1, 2, 4, 4, 1, 1, 2}));
  EXPECT_EQ(backward("mode=mean,padding_idx=1"), (Numbers{4, 1, 0, 0, 4, 1, 3, 6}));
  EXPECT_EQ(backward("mode=max"), (Numbers{8, 0, 0, 6, 0, 2, 3, 0}));
  EXPECT_EQ(backward("mode=sum,scale_grad_by_freq=true"), (Numbers{8, 2, 3, 6, 8, 2, 3, 6}));
  EXPECT_EQ(backward("mode=sum,with=per_sample_weights", weighted),
            (Numbers{32, 8, 9, 18, 40, 10, 9, 18}));
}

TEST(EmbeddingBag, WeightsBackward) {
  const Problem problem =
      bags("embedding_bag_weights_backward", "padding_idx=0", {{"grad", {3, 6, 9, 9, 8, 2}}});
  EXPECT_EQ(reference_values(problem), (Numbers{-30, -30, -21, 0, 0}));
}

TEST(EmbeddingBag, AMeanMayRoundItsSumFirst) {
  // The sum 257 rounds to 256 in bf16. 257 / 5 rounds to 51.5, and 256 / 5 to 51.25.
  const Problem problem =
      example("embedding_bag", DType::bf16, "vocab=2,dim=1,n=5,bags=1",
              {{"weight", {64, 1}}, {"indices", {0, 0, 0, 0, 1}}, {"offsets", {0}}});
  EXPECT_EQ(verdict_on(problem, {51.5}), Verdict::pass);
  EXPECT_EQ(verdict_on(problem, {51.25}), Verdict::pass);
  EXPECT_EQ(verdict_on(problem, {51}), Verdict::fail);
}

TEST(EmbeddingBag, RefusesBadIndicesAndOffsets) {
  for (const Inputs& bad :
       {Inputs{{"offsets", {0, 4, 3}}}, Inputs{{"offsets", {1, 3, 3}}},
        Inputs{{"offsets", {0, 3, 6}}}, Inputs{{"indices", {4}}}, Inputs{{"indices", {-1}}}}) {
    const Problem problem = bags("embedding_bag", "", bad);
    EXPECT_THROW(problem.op->check_inputs(problem), InputError);
  }
}

TEST(Indexing, GatherAndScatter) {
  const Inputs table = {{"x", {1, 2, 3, 4, 5, 6}}, {"indices", {2, 0, 2}}};
  EXPECT_EQ(reference_values(example("index_select", DType::f16, "rows=3,cols=2,n=3", table)),
            (Numbers{5, 6, 1, 2, 5, 6}));
  Inputs with_source = table;
  with_source["source"] = {1, 2, 3, 4, 5, 6};
  EXPECT_EQ(
      reference_values(example("index_add", DType::f16, "rows=3,cols=2,n=3,alpha=-2", with_source)),
      (Numbers{-5, -6, 3, 4, -7, -10}));
}

}  // namespace
}  // namespace halfcheck
