#include <gmock/gmock.h>

#include "examples.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

using enum DType;

// A short list is repeated to fill its output.
Tensors results_of(const Problem& problem, const Inputs& outputs) {
  Tensors results;
  for (const auto& [name, values] : outputs) {
    Tensor& tensor = results[name] = Tensor(problem.output_type(name));
    for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, values[i % values.size()]);
  }
  return results;
}

// "pass", or the output that failed.
std::string outcome(const Problem& problem, const Inputs& outputs) {
  const Judgement judgement = assess(problem, results_of(problem, outputs), {});
  if (judgement.verdict == Verdict::fail) return judgement.output;
  return judgement.verdict == Verdict::pass ? "pass" : judgement.reason;
}

const Numbers row = {0.5, -1.25, 3, 0.0234375};
const Numbers block = {0.5, -1.25, 3.75, 0.0234375};

// From PyTorch 2.13's rms_norm, in f64.
TEST(AddRmsNorm, AgreesWithPyTorch) {
  const Problem problem =
      example("add_rms_norm", f32, "rows=1,cols=4,with=weight",
              {{"x", row}, {"residual", {1, 0.25, -0.5, 2}}, {"weight", {1, 2, -0.5, 0.75}}});
  const Numbers out = {0.8136585676683278, -1.084878090224437, -0.6780488063902732,
                       0.8231936290081909};
  const Numbers sum = {1.5, -1, 2.5, 2.0234375};
  EXPECT_EQ(outcome(problem, {{"out", out}, {"residual", sum}, {"rstd", {0.5424390451122185}}}),
            "pass");
  EXPECT_EQ(outcome(problem, {{"out", out}, {"residual", sum}, {"rstd", {0.54248046875}}}), "rstd");
  EXPECT_EQ(outcome(problem, {{"out", out}, {"residual", {1, 0.25, -0.5, 2}}}), "residual");
}

TEST(AddRmsNorm, ATruncatedResidualFails) {
  const Problem problem =
      example("add_rms_norm", bf16, "rows=1,cols=1", {{"x", {1}}, {"residual", {0x1.8p-8}}});
  EXPECT_EQ(outcome(problem, {{"out", {1}}, {"residual", {1 + 0x1p-7}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {1}}, {"residual", {1}}}), "residual");
}

// From PyTorch 2.13: (x / scale).to(fp8), and quantize_per_tensor.
TEST(Quantize, AgreesWithPyTorch) {
  const auto outcome_in = [](const std::string& type, double scale, const Numbers& codes) {
    return outcome(
        example("quantize_per_token", bf16, "rows=1,cols=4,out_dtype=" + type, {{"x", row}}),
        {{"out", codes}, {"scale", {scale}}});
  };
  EXPECT_EQ(outcome_in("e4m3", 0.0066964286379516125, {72, -192, 448, 3.5}), "pass");
  EXPECT_EQ(outcome_in("e5m2", 5.231584873399697e-05, {10240, -24576, 57344, 448}), "pass");
  EXPECT_EQ(outcome_in("i8", 3.0 / 127, {21, -53, 127, 1}), "pass");
  EXPECT_EQ(outcome_in("i8", 3.0 / 127, {21, -52, 127, 0}), "out");
  EXPECT_EQ(outcome_in("e4m3", 0.0067138671875, {72, -192, 448, 3.5}), "scale");
}

TEST(Quantize, AWrongScaleIsNamedBeforeTheCodesThatFollowIt) {
  const Problem problem = example("quantize_per_token", f16, "rows=1,cols=2", {{"x", {7, -1}}});
  EXPECT_EQ(outcome(problem, {{"out", {224, -32}}, {"scale", {0x1p-5}}}), "scale");
  EXPECT_EQ(outcome(problem, {{"out", {224, -32}}, {"scale", {0x1p-6}}}), "out");
  const Problem mx = example("mxfp8_quantize", f16, "rows=1,cols=32,swizzled=true", {{"x", {8}}});
  EXPECT_EQ(outcome(mx, {{"out", {128}}, {"scale", {0x1p-4}}}), "scale");
}

TEST(Quantize, EachGroupHasItsScaleAndZerosStayZeros) {
  const Problem problem =
      example("quantize_per_group", f16, "rows=1,cols=4,group=2", {{"x", {7, -1, 0, 0}}});
  EXPECT_EQ(outcome(problem, {{"out", {448, -64, 0, 0}}, {"scale", {0x1p-6, 0}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {448, -64, NAN, NAN}}, {"scale", {0x1p-6, 0}}}), "out");
  EXPECT_THROW(Case::parse("quantize_per_group/f16/normal/cols=100"), InputError);
  EXPECT_THROW(Case::parse("quantize_per_group/f16/normal/group=0"), InputError);
}

TEST(Mxfp8, HasBothRulesForItsScale) {
  // By OCP's rule: 2^(floor(log2(3.75)) - 8), under which 3.75 is clipped from 480.
  const Inputs ocp = {{"out", {64, -160, 448, 3}}, {"scale", {0x1p-7}}};
  // From to_mxfp in PyTorch 2.13's tests, which follows cuBLAS.
  const Inputs cublas = {{"out", {32, -80, 240, 1.5}}, {"scale", {0x1p-6}}};
  const Problem plain = example("mxfp8_quantize", bf16, "rows=1,cols=32", {{"x", block}});
  const Problem up =
      example("mxfp8_quantize", bf16, "rows=1,cols=32,round_up=true", {{"x", block}});
  EXPECT_EQ(outcome(plain, ocp), "pass");
  EXPECT_EQ(outcome(up, cublas), "pass");
  EXPECT_EQ(outcome(plain, cublas), "scale");
  EXPECT_EQ(outcome(up, ocp), "scale");
}

TEST(Mxfp8, APowerOfTwoHasOneScale) {
  const Problem problem = example("mxfp8_quantize", bf16, "rows=1,cols=32", {{"x", {8}}});
  EXPECT_EQ(outcome(problem, {{"out", {256}}, {"scale", {0x1p-5}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {448}}, {"scale", {0x1p-6}}}), "scale");
}

TEST(Mxfp8, NanMustReachTheScaleAndLeavesTheCodesOpen) {
  Numbers x(64, 1);
  x[0] = NAN;
  const Problem problem = example("mxfp8_quantize", bf16, "rows=1,cols=64", {{"x", x}});
  EXPECT_EQ(outcome(problem, {{"out", {256}}, {"scale", {NAN, 0x1p-8}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {256}}, {"scale", {0x1p-8}}}), "scale");
}

// From ref_nvfp4_quant in vLLM 0.9.2's tests. The scale is 6.25, a tie, so 6.5 is right too.
TEST(Nvfp4, AgreesWithVllm) {
  const Problem problem = example("nvfp4_quantize", f16, "rows=1,cols=16,with=global_scale",
                                  {{"x", block}, {"global_scale", {10}}});
  EXPECT_EQ(outcome(problem, {{"out", {1, -2, 6, 0}}, {"scale", {6}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {0.5, -2, 6, 0}}, {"scale", {6}}}), "out");
  EXPECT_EQ(outcome(problem, {{"out", {1, -2, 6, 0}}, {"scale", {7}}}), "scale");
}

// The scale 3.3 is stored as 3.25, which puts the second element past 2.5, the midpoint of two
// codes.
TEST(Nvfp4, CodesFollowTheRoundedScale) {
  const Problem problem = example("nvfp4_quantize", f32, "rows=1,cols=16", {{"x", {19.8, 8.2}}});
  EXPECT_EQ(outcome(problem, {{"out", {6, 3}}, {"scale", {3.25}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {6, 2}}, {"scale", {3.25}}}), "out");
}

// 18.75 / 6 lies midway between the scales 3 and 3.25, and 7.8 has another code under each.
TEST(Nvfp4, CodesFitWhicheverRightScaleIsStored) {
  const Problem problem = example("nvfp4_quantize", f32, "rows=1,cols=16", {{"x", {18.75, 7.8}}});
  EXPECT_EQ(outcome(problem, {{"out", {6, 3}}, {"scale", {3}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {6, 2}}, {"scale", {3.25}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {6, 3}}, {"scale", {3.25}}}), "out");
}

// The places are from to_blocked in PyTorch 2.13's tests, for 130 rows of 5 blocks.
TEST(BlockScales, AreSwizzledAsPyTorchDoes) {
  const std::map<int, int> places = {{1, 1}, {4, 512}, {5, 16}, {167, 22}, {649, 1552}};
  for (const auto& [number, place] : places) {
    Numbers x(130 * 5 * 32, 1);
    x[number * 32] = 4;
    const Problem problem =
        example("mxfp8_quantize", f16, "rows=130,cols=160,swizzled=true", {{"x", x}});
    const std::vector<Estimate> scales = estimates(problem, {}, "scale");
    ASSERT_EQ(scales.size(), 2048);
    EXPECT_EQ(scales[0].value, 0x1p-8);
    EXPECT_EQ(scales[place].value, 0x1p-6);
  }
}

// Each four products add up to 1.
TEST(BlockMatmul, ScalesEachBlock) {
  const Inputs codes = {{"a", {1, -2, 0.5, 3}}, {"b", {4, 1.5, -6, 1}}};
  Inputs mx = {{"scale_a", {2, 0.25}}, {"scale_b", {8, 4}}};
  mx.insert(codes.begin(), codes.end());
  expect_caught(example("mxfp8_matmul", e4m3, "m=1,k=64,n=1", mx), {256}, {8 * 16 + 8 * 1});
  Inputs nvfp4 = {{"scale_a", {1.5, 0.25}}, {"scale_b", {3, 10}}, {"alpha", {0.5}}};
  nvfp4.insert(codes.begin(), codes.end());
  expect_caught(example("nvfp4_matmul", e2m1, "m=1,k=32,n=1", nvfp4), {28},
                {(4 * 4.5 + 4 * 2.5) / 2});
}

// From PyTorch 2.13's softmax and topk, in f64.
TEST(TopkSoftmax, AgreesWithPyTorch) {
  const Inputs x = {{"x", {0.5, -1.25, 3, 2}}};
  const Problem plain = example("topk_softmax", f16, "rows=1,experts=4,k=2", x);
  const Problem renormalized =
      example("topk_softmax", f16, "rows=1,experts=4,k=2,renormalize=true", x);
  const Numbers weights = {0.682953433407439, 0.2512445274280465};
  EXPECT_EQ(outcome(plain, {{"out", weights}, {"indices", {2, 3}}}), "pass");
  EXPECT_EQ(outcome(plain, {{"out", weights}, {"indices", {2, 0}}}), "indices");
  EXPECT_EQ(outcome(renormalized, {{"out", weights}, {"indices", {2, 3}}}), "out");
  EXPECT_EQ(outcome(renormalized,
                    {{"out", {0.7310585786300049, 0.2689414213699951}}, {"indices", {2, 3}}}),
            "pass");
}

TEST(TopkSoftmax, TiesGoEitherWayButNotTwice) {
  const Problem problem = example("topk_softmax", f32, "rows=1,experts=4,k=2", {{"x", {1}}});
  EXPECT_EQ(outcome(problem, {{"out", {0.25}}, {"indices", {3, 1}}}), "pass");
  EXPECT_EQ(outcome(problem, {{"out", {0.25}}, {"indices", {0, 0}}}), "indices");
}

}  // namespace
}  // namespace halfcheck
