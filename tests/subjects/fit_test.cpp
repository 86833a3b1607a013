#include "manifest/fit.hpp"

#include <gmock/gmock.h>

#include <bit>
#include <random>

#include "ops/case_list.hpp"
#include "subjects/manifest_text.hpp"

namespace halfcheck {
namespace {

Manifest requiring(const Op& op, const std::string& requirement, JsonKeys keys = {}) {
  keys["op"] = '"' + op.name + '"';
  keys["requires"] = '"' + requirement + '"';
  return manifest_with(keys);
}

// `changes` turns the wanted case into the one that should be found.
void expect_fit(const std::string& id, const std::string& requirement, const std::string& changes) {
  Case expected = Case::parse(id);
  const Case fitted = nearest_case(requiring(*expected.op, requirement), expected, 90);
  expected.apply(changes);
  EXPECT_EQ(fitted.id(), expected.id()) << requirement;
}

const std::string rows_of = "index_select/f16/every_value/rows=10,n=20,cols=";
const std::string bag = "embedding_bag/f16/normal/";

TEST(Fit, KeepsAPeriodicCasePastTwoToThe31) {
  const std::string softmax = "softmax/f16/periodic/rows=557056,cols=4096";
  expect_fit(softmax, "cols <= 1024", "rows=2228224,cols=1024");
  expect_fit(softmax, "rows <= 32768", "rows=32768,cols=69632");
  expect_fit(softmax, "rows <= 8 && cols <= 8", "rows=8,cols=8");
  const Case batched = Case::parse("rope/f16/periodic/batch=8704,heads=4,len=512,dim=128");
  const Manifest manifest =
      requiring(*batched.op, "dim <= 32", {{"grid", R"([1, "batch * heads"])"}});
  EXPECT_EQ(nearest_case(manifest, batched, 90).id(),
            "rope/f16/periodic/batch=8704,heads=4,len=2048,dim=32");
}

TEST(Fit, KeepsRowsPastTwoToThe32FromDividingIt) {
  const std::string softmax = "softmax/f16/periodic/rows=594176,cols=7680";
  expect_fit(softmax, "cols <= 1024", "rows=5941760,cols=768");
  expect_fit(softmax, "cols == 1024", "rows=4753408,cols=1024");
}

TEST(Fit, FindsTheNearestExtent) {
  const std::string eights = "cols % 8 == 0 && cols <= 1024";
  expect_fit(rows_of + "64", eights, "");
  expect_fit(rows_of + "1", eights, "cols=8");
  expect_fit(rows_of + "769", eights, "cols=768");
  expect_fit(rows_of + "70001", eights, "cols=1024");
  expect_fit(rows_of + "70001", "cols % 24 == 0 && cols < 1000", "cols=984");
  expect_fit(rows_of + "7", "cols == 64", "cols=64");
  expect_fit(rows_of + "5000", "(cols & (cols - 1)) == 0", "cols=4096");
  expect_fit(rows_of + "7000", "cols == bit_ceil(cols)", "cols=8192");
  expect_fit(rows_of + "99", "cols * dtype_size % 16 == 0", "cols=96");
  expect_fit(rows_of + "99", "cols % 8 == 5", "cols=101");
}

TEST(Fit, ChangesSeveralDimensions) {
  expect_fit(rows_of + "33", "cols % 32 == 0 && n % 16 == 0 && rows >= 100",
             "cols=32,n=16,rows=100");
  expect_fit(rows_of + "33", "cols == 64 && n == 32 || cols == 128 && n == 256", "cols=64,n=32");
  expect_fit(rows_of + "33", "cols == n && cols % 16 == 0", "cols=32,n=32");
}

TEST(Fit, DoesNotSquareALongRow) {
  const std::string attention = "attention/f16/normal/q_len=1,kv_len=";
  expect_fit(attention + "65537", "q_len == kv_len && q_len % 64 == 0", "q_len=512,kv_len=512");
  expect_fit(attention + "300", "q_len == kv_len", "q_len=300");
}

TEST(Fit, ReplacesAPatternThatTheKernelNeverMeets) {
  const Case masked = Case::parse("softmax/f16/masked/rows=2,cols=9");
  EXPECT_EQ(nearest_case(requiring(*masked.op, "pattern != 'masked'"), masked, 90).id(),
            "softmax/f16/normal/rows=2,cols=9");
  EXPECT_THROW(requiring(*masked.op, "pattern != 'maskd'"), InputError);
  const Case probe = Case::parse("sum/f16/probe/rows=2,cols=9");
  EXPECT_FALSE(obstacle(requiring(*probe.op, "pattern == 'normal'"), probe, 90));
}

TEST(Fit, ChangesAttributesAndInputs) {
  expect_fit(bag + "mode=max", "mode == 'sum'", "mode=sum");
  expect_fit(bag + "padding_idx=3", "!has(padding_idx)", "padding_idx=null");
  expect_fit(bag + "padding_idx=3", "padding_idx < 0", "padding_idx=null");
  expect_fit(bag + "include_last_offset=false", "include_last_offset", "include_last_offset=true");
  expect_fit("dot/f16/normal/incx=3,incy=2", "incx == 1 && incy == 1", "incx=1,incy=1");
  expect_fit("arange/f16/steps/step=-0.25", "step > 0", "step=1");
}

TEST(Fit, KeepsTheCaseValid) {
  expect_fit(bag + "mode=max", "has(per_sample_weights)", "mode=sum,with=per_sample_weights");
  const Case weighted = Case::parse(bag + "mode=sum,with=per_sample_weights");
  EXPECT_EQ(nearest_case(requiring(*weighted.op, "mode == 'max'"), weighted, 90).id(),
            Case::parse(bag + "mode=max").id());
  // 512 would be nearer, but must be refused.
  expect_fit("randperm/bf16/valid/n=250", "n == 512 || n == 16", "n=16");
}

TEST(Fit, GivesOnlyTheBuffersThatAManifestOptsInTo) {
  const Case wanted = Case::parse(bag + "index=i32,offset=1");
  EXPECT_EQ(nearest_case(requiring(*wanted.op, "true"), wanted, 90).id(), Case::parse(bag).id());
  const JsonKeys opted_in = {{"entry", R"("k<{I}>")"}, {"offset_pointers", "true"}};
  EXPECT_EQ(nearest_case(requiring(*wanted.op, "true", opted_in), wanted, 90).id(), wanted.id());
  expect_fit("cast/f16/normal/from=f64", "true", "from=f32");
}

TEST(Fit, StaysInsideWhatTheArgumentsCanHold) {
  const Case wanted = Case::parse("sigmoid/f16/normal/n=70001");
  const Manifest manifest = manifest_with({{"args", R"(["u16:n"])"}});
  EXPECT_THAT(obstacle(manifest, wanted, 90).value(), testing::HasSubstr("does not fit u16"));
  EXPECT_THAT(nearest_case(manifest, wanted, 90).integer("n"),
              testing::AllOf(testing::Ge(32768), testing::Le(65535)));
}

TEST(Fit, ShrinksOneDimensionWhenAnotherMustGrow) {
  const Case wanted = Case::parse("index_select/f16/every_value/rows=70001,n=70001,cols=1");
  const Case fitted = nearest_case(requiring(*wanted.op, "cols == 4096"), wanted, 90);
  EXPECT_EQ(fitted.integer("cols"), 4096);
  EXPECT_THAT(fitted.byte_count(), testing::AllOf(testing::Gt(8e6), testing::Le(32e6)));
}

TEST(Fit, SaysWhyWhenNothingFits) {
  const Case wanted = Case::parse(rows_of + "8");
  for (const std::string requirement : {"cols > 8 && cols < 9", "arch >= 100", "cols / 0"}) {
    EXPECT_THAT([&] { nearest_case(requiring(*wanted.op, requirement), wanted, 90); },
                testing::ThrowsMessage<Unsupported>(testing::HasSubstr(requirement)));
  }
}

TEST(FitProperty, MatchesAnExhaustiveSearch) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const std::int64_t unit = 1 + random() % 100;
    const std::int64_t most = unit + random() % 3000;
    const std::int64_t cols = 1 + random() % 5000;
    const auto ratio = [&](std::int64_t other) {
      return static_cast<double>(std::max(other, cols) + 1) /
             static_cast<double>(std::min(other, cols) + 1);
    };
    std::int64_t best = unit;
    for (std::int64_t other = unit; other <= most; other += unit) {
      if (ratio(other) < ratio(best)) best = other;
    }
    expect_fit(rows_of + std::to_string(cols),
               fmt::format("cols % {} == 0 && cols <= {}", unit, most),
               fmt::format("cols={}", best));
  }
}

TEST(FitProperty, EveryStandardCaseFitsAndThenStaysPut) {
  const Op& op = find_op("embedding_bag");
  const Manifest manifest = requiring(
      op,
      "mode == 'sum' && dim == bit_ceil(dim) && dim >= 32 && bags % 4 == 0 && !has(padding_idx)");
  for (const Case& wanted : standard_cases(op, DType::f16, Size::standard, 1)) {
    const Case fitted = nearest_case(manifest, wanted, 90);
    EXPECT_NO_THROW(fitted.validate());
    EXPECT_TRUE(fitted.choice("mode") == "sum" && fitted.integer("dim") >= 32 &&
                std::has_single_bit<std::uint64_t>(fitted.integer("dim")) &&
                fitted.integer("bags") % 4 == 0 && !fitted.has("padding_idx"))
        << fitted.id();
    EXPECT_EQ(nearest_case(manifest, fitted, 90).id(), fitted.id());
  }
}

}  // namespace
}  // namespace halfcheck
