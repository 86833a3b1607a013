#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "emulator/harness.hpp"
#include "formats/float_format.hpp"
#include "support/files.hpp"

namespace halfcheck::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Bench compiled(const EmulatorOptions& options = {}, std::uint64_t seed = 0) {
  return Bench(read_text_file(KERNELS_PTX, 1 << 24), options, seed);
}

constexpr int columns = 300;
constexpr int rows = 40;

std::vector<std::uint16_t> logits() {
  std::mt19937 random(1);
  std::vector<std::uint16_t> values(rows * columns);
  for (auto& value : values)
    value = encode(static_cast<double>(random() % 1024) / 256, formats::f16);
  return values;
}

std::vector<std::uint16_t> softmax(Bench bench) {
  const DeviceAddress out = bench.upload(logits());
  bench.launch({"softmax", {rows}, {128}}, bench.upload(logits()), out, columns);
  return bench.download<std::uint16_t>(out, rows * columns);
}

TEST(CompiledKernels, SoftmaxWithCubReductions) {
  const auto in = logits();
  const auto out = softmax(compiled());
  const auto weight = [&](int i) { return std::exp(decode(in[i], formats::f16)); };
  for (int start = 0; start < rows * columns; start += columns) {
    double sum = 0;
    for (int i = start; i < start + columns; ++i) sum += weight(i);
    for (int i = start; i < start + columns; ++i) {
      ASSERT_NEAR(decode(out[i], formats::f16), weight(i) / sum,
                  0.51 * formats::f16.ulp(weight(i) / sum));
    }
  }
}

TEST(CompiledKernels, SameBitsForAnyScheduleAndInstructionSet) {
  const auto expected = softmax(compiled());
  EXPECT_EQ(softmax(compiled({.use_avx2 = false})), expected);
  for (int seed = 1; seed < 4; ++seed) EXPECT_EQ(softmax(compiled({}, seed)), expected);
}

TEST(CompiledKernels, CubSortAndScan) {
  std::mt19937 random(2);
  std::vector<int> values(256);
  for (int& value : values) value = static_cast<int>(random() % 2'000'000) - 1'000'000;
  Bench bench = compiled();
  const DeviceAddress sorted = bench.upload(values);
  const DeviceAddress sums = bench.upload(values);
  bench.launch({"sort_and_scan", {1}, {128}}, sorted, sums);
  std::ranges::sort(values);
  EXPECT_EQ(bench.download<int>(sorted, 256), values);
  std::partial_sum(values.begin(), values.end(), values.begin());
  EXPECT_EQ(bench.download<int>(sums, 256), values);
}

TEST(CompiledKernels, CooperativeGroupTiles) {
  std::vector<float> values(64);
  std::iota(values.begin(), values.end(), 0.0F);
  Bench bench = compiled();
  const DeviceAddress address = bench.upload(values);
  bench.launch({"tile_sums", {1}, {64}}, address);
  values = bench.download<float>(address, 64);
  for (int i = 0; i < 64; ++i) EXPECT_EQ(values[i], i / 8 % 2 == 0 ? i / 8 * 64 + 28 : i);
}

// The limits are the CUDA programming guide's, in ULPs.
TEST(CompiledKernels, MathsLibrary) {
  const std::vector<float> in{0.001F, 0.3F, 1, 2.5F, 100, 123456.7F, 1e10F, 3e20F};
  Bench bench = compiled();
  const DeviceAddress address = bench.upload(std::vector<double>(6 * in.size()));
  bench.launch({"maths", {1}, {8}}, bench.upload(in), address);
  const auto out = bench.download<double>(address, 6 * in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    const double x = in[i];
    const std::array expected{std::sin(x), std::pow(x, 1.5), std::erf(x), std::log(x)};
    const std::array ulps{2, 4, 2, 1};
    for (std::size_t f = 0; f < 4; ++f)
      EXPECT_NEAR(out[6 * i + f], expected[f], ulps[f] * formats::f32.ulp(expected[f])) << x;
    EXPECT_DOUBLE_EQ(out[6 * i + 4], std::cos(x));
    EXPECT_DOUBLE_EQ(out[6 * i + 5], std::log1p(x));
  }
}

TEST(CompiledKernels, AtomicsAcrossBlocks) {
  Bench bench = compiled();
  const DeviceAddress cells = bench.upload(std::vector<std::uint32_t>(4));
  bench.launch({"atomics", {32}, {64}}, cells, cells + 4, cells + 8, cells + 12);
  // 1024 in f32; 0 and 2048 in f16; 32 and 64 in bf16.
  EXPECT_THAT(bench.download<std::uint32_t>(cells, 4),
              ElementsAre(0x44800000, 0x68000000, 0x42804200, 2047));
}

TEST(CompiledKernels, SpinLockAmongLanesWarpsAndBlocks) {
  Bench bench = compiled();
  const DeviceAddress cells = bench.upload(std::vector<int>(2));
  bench.launch({"locked_count", {5}, {96}}, cells, cells + 4);
  EXPECT_THAT(bench.download<int>(cells, 2), ElementsAre(0, 480));
}

TEST(CompiledKernels, StructsByValueAndVariablesOfEachSession) {
  struct Shift {
    double scale;
    char tag;
    std::array<int, 4> offsets;
  };
  Bench bench = compiled();
  const auto run = [&] {
    const DeviceAddress out = bench.upload(std::vector<double>(5));
    bench.launch({"structs_and_variables", {1}, {4}}, Shift{0.5, -1, {10, 20, 30, 40}}, out);
    return bench.download<double>(out, 5);
  };
  EXPECT_THAT(run(), ElementsAre(4, 10, 18, 28, 101));
  EXPECT_EQ(run()[4], 102);
  bench.session = bench.device->open(0);
  EXPECT_EQ(run()[4], 101);
}

TEST(CompiledKernels, PrintfAndAssert) {
  std::string printed;
  Bench bench = compiled({.print = [&](std::string_view text) { printed += text; }});
  bench.launch({"report", {1}, {8}}, 8);
  EXPECT_EQ(printed, "-3  1.50 text 10000000000 x 4294967295%\n");
  EXPECT_THAT(outcome([&] { bench.launch({"report", {1}, {8}}, 7); }),
              AllOf(StartsWith("trap: kernels.cu:"), HasSubstr("thread (7,0,0)"),
                    HasSubstr("threadIdx.x < limit")));
}

TEST(CompiledKernels, FaultInsideAHeaderNamesTheUsersLine) {
  Bench bench = compiled();
  const std::vector<std::uint16_t> values(32);
  const DeviceAddress line = bench.upload(std::vector<int>(1));
  const std::string result = outcome([&] {
    bench.launch({"read_past_end", {1}, {32}}, bench.upload(values, "in"), bench.upload(values),
                 line);
  });
  EXPECT_THAT(result, AllOf(StartsWith("out_of_bounds: kernels.cu:" +
                                       std::to_string(bench.download<int>(line, 1)[0]) + " "),
                            HasSubstr("thread (31,0,0) of block (0,0,0) reads 2 bytes at offset 64 "
                                      "of 'in', which has 64 bytes")));
}

}  // namespace
}  // namespace halfcheck::testing
