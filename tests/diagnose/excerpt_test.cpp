#include "diagnose/excerpt.hpp"

#include <gmock/gmock.h>

#include "ops/assess.hpp"

namespace halfcheck {
namespace {

// Cuts the right answer itself. Returns how many elements are left, which must still be right.
std::int64_t size_of_excerpt(const Case& recipe, const std::string& output = "out") {
  const Problem problem = generate(recipe, 1);
  std::vector<double> values;
  for (const Estimate& each : estimates(problem, {}, output)) values.push_back(each.value);
  const Tensor right(problem.output_type(output), values);
  std::int64_t size = 0;
  for (const std::int64_t near : {std::int64_t{0}, right.size() / 3, right.size() - 1}) {
    const Excerpt part = excerpt(problem, {{output, right}}, {problem, output}, near);
    EXPECT_EQ(part.results.at(output).bits(part.near), right.bits(near)) << recipe.id();
    EXPECT_EQ(assess_output(part.problem, part.results, output, {}).verdict, Verdict::pass)
        << recipe.id();
    size = part.results.at(output).size();
  }
  return size;
}

TEST(Excerpt, CutsAlongIndependentDimensions) {
  for (const char* id :
       {"matmul/f16/normal/m=150,k=40,n=150",
        "matmul/f16/normal/batch=9,m=50,k=8,n=70,trans_a=true",
        "softmax/f16/normal/rows=131,cols=300",
        "layer_norm/bf16/normal/rows=131,cols=300,with=weight", "gelu/f16/normal/n=40001",
        "rope/f16/far_positions/batch=1,heads=2,len=301,dim=64",
        "embedding/f16/extremes/vocab=9,dim=64,n=700",
        "attention/f16/normal/batch=1,heads=1,kv_heads=1,q_len=600,kv_len=20,dim=64"}) {
    EXPECT_LT(size_of_excerpt(Case::parse(id)), 8192) << id;
  }
}

TEST(Excerpt, KeepsTogetherWhatDependsOnItsPlaceOrItsNeighbours) {
  const char* const causal =
      "attention/f16/normal/batch=1,heads=1,kv_heads=1,q_len=7000,kv_len=9,dim=3,is_causal=true";
  for (const char* id :
       {"softmax/f16/normal/rows=2,cols=20000", "cumsum/f32/normal/rows=1,cols=20000",
        "arange/f32/steps/n=20000", "index_add/f16/scattered/rows=20000,cols=1,n=50", causal}) {
    const Case recipe = Case::parse(id);
    EXPECT_EQ(size_of_excerpt(recipe), recipe.output_type().element_count()) << id;
  }
}

TEST(Anatomy, FindsASumsDimensionsAmongEqualExtents) {
  const Anatomy product(Case::parse("matmul/f16/normal/m=8,k=8,n=8"), "out");
  ASSERT_EQ(product.sums.size(), 1);
  EXPECT_EQ(product.length_dimension(product.sums[0]), "k");
  EXPECT_FALSE(product.normaliser());

  const Case backward = Case::parse("layer_norm_backward/f16/normal/rows=8,cols=8");
  const Anatomy gradient(backward, "out");
  EXPECT_EQ(gradient.length_dimension(*gradient.normaliser()), "cols");
  EXPECT_EQ(gradient.count_dimension(*gradient.normaliser()), "rows");
  const Anatomy of_bias(backward, "grad_bias");
  ASSERT_EQ(of_bias.sums.size(), 1);
  EXPECT_EQ(of_bias.length_dimension(of_bias.sums[0]), "rows");
}

}  // namespace
}  // namespace halfcheck
