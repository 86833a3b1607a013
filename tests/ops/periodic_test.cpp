#include "ops/periodic.hpp"

#include <gmock/gmock.h>

#include <random>

#include "ops/assess.hpp"
#include "ops/assess_periodic.hpp"
#include "ops/case_list.hpp"

namespace halfcheck {
namespace {

TEST(RepeatedTensorProperty, HoldsTheTilesElementAtEachPlace) {
  std::mt19937 random(3);
  const auto up_to = [&](std::int64_t most) {
    return 1 + static_cast<std::int64_t>(random() % most);
  };
  for (int trial = 0; trial < 200; ++trial) {
    Tensor tile({DType::i32, {up_to(3), up_to(3), up_to(3)}});
    for (std::int64_t i = 0; i < tile.size(); ++i) tile.set_bits(i, i);
    const std::size_t axis = random() % 3;
    const std::int64_t stretch = up_to(3);
    Shape shape = tile.shape();
    shape[axis] += up_to(9);
    const std::int64_t first = up_to(TensorType{DType::i32, shape}.element_count()) - 1;
    Tensor rest({DType::i32, {up_to(TensorType{DType::i32, shape}.element_count() - first)}});
    RepeatedTensor(tile, shape, stretch).read(first, rest.bytes());
    for (std::int64_t i = 0; i < rest.size(); ++i) {
      Shape place = coordinates(first + i, shape);
      place[axis] = place[axis] / stretch % tile.shape()[axis];
      ASSERT_EQ(coordinates(rest.integer(i), tile.shape()), place);
    }
  }
}

TEST(FarCases, GiveEveryOpTensorsPastTwoToThe31And32) {
  for (const Op& op : all_ops()) {
    std::vector<Case> cases = standard_cases(op, op.dtypes.front(), Size::full, 1);
    std::erase_if(cases, std::not_fn(is_periodic));
    EXPECT_FALSE(cases.empty()) << op.name;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const std::int64_t limit = i < cases.size() / 2 ? 1LL << 31 : 1LL << 32;
      EXPECT_GT(largest_tensor(cases[i]), limit * 33 / 32) << cases[i].id();
      EXPECT_LT(largest_tensor(cases[i]), limit * 3 / 2) << cases[i].id();
    }
  }
}

class SmallPeriodicCase : public testing::TestWithParam<std::string> {};

// The reference of the whole case, which knows of no tile, is the oracle.
TEST_P(SmallPeriodicCase, IsJudgedByItsTileAsByItsOwnReference) {
  const Case recipe = Case::parse(GetParam());
  const PeriodicProblem periodic(recipe, 1);
  ASSERT_LT(periodic.tile.byte_count(), recipe.byte_count());
  const std::vector<Estimate> reference = estimates(generate(recipe, 1));
  Tensor out(recipe.output_type());
  for (std::int64_t i = 0; i < out.size(); ++i) out.set(i, reference[i].value);
  const auto judged = [&](std::int64_t first) {
    Tensor part({out.dtype(), {out.size() - first}});
    for (std::int64_t i = 0; i < part.size(); ++i) part.set_bits(i, out.bits(first + i));
    return assess_parts(periodic, "out", {{first, part}}, {}).judgement;
  };
  EXPECT_EQ(judged(0).verdict, Verdict::pass) << judged(0).reason;
  EXPECT_EQ(judged(out.size() / 3).verdict, Verdict::pass);
  EXPECT_EQ(judged(out.size() / 3).counts.unjudged, out.size() / 3);

  std::mt19937 random(5);
  for (int trial = 0; trial < 3; ++trial) {
    const auto index = static_cast<std::int64_t>(random() % out.size());
    out.set(index, 2 * reference[index].value + 100);
    const Judgement wrong = judged(index / 2);
    ASSERT_EQ(wrong.verdict, Verdict::fail);
    EXPECT_EQ(wrong.worst.value_or(WrongElement()).index, coordinates(index, out.shape()));
    out.set(index, reference[index].value);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Families, SmallPeriodicCase,
    testing::Values("gelu/f16/periodic/n=200003", "arange/f16/periodic/n=70001,step=0.01",
                    "cumsum/f16/periodic/rows=1300,cols=130",
                    "layer_norm/bf16/periodic/rows=1300,cols=128,with=weight",
                    "cross_entropy/f16/periodic/rows=1300,cols=128,reduction=none",
                    "matmul/f16/periodic/m=3,k=300,n=700",
                    "matmul/f16/periodic/m=700,k=300,n=3,trans_a=true",
                    "attention/f16/periodic/"
                    "batch=50,heads=2,kv_heads=1,q_len=32,kv_len=40,dim=64,is_causal=true",
                    "rope/f16/periodic/batch=20,heads=2,len=64,dim=64",
                    "dot/f16/periodic/n=300,incx=5,incy=7",
                    "embedding_bag/f16/periodic/vocab=3000,dim=64,n=90,bags=8",
                    "embedding_bag_backward/f16/periodic/vocab=3000,dim=64,n=90,bags=8,mode=max",
                    "index_add/f16/periodic/rows=3000,cols=64,n=90"));

}  // namespace
}  // namespace halfcheck
