#include <gmock/gmock.h>

#include <random>

#include "emulator/harness.hpp"

namespace halfcheck::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST(Loading, NestedScopesRedeclareNamesAndLabels) {
  expect_results({
      {"{ .reg .b32 t; mov.b32 t, 1; { .reg.b32 t; mov.b32 t, 2; } mov.b32 r0, t; }", 1},
      {"{ bra X; trap; X: } /* } */ { bra X; // {\r\n trap; X: add.u32\r\n r0, 010, 0b11; }", 11},
      {".pragma \"nounroll\"; mov.f64 d0, -1.5e+1;", 0xC02E000000000000},
  });
}

TEST(Loading, RefusalsNameTheCause) {
  const auto refusal = [](const std::string& body, const std::string& declarations = "") {
    const std::string result = outcome({.body = body, .declarations = declarations});
    EXPECT_THAT(result, StartsWith("cannot run: "));
    return result;
  };
  EXPECT_THAT(refusal(".loc 1 41 2\n vadd4.u32.u32.u32 r0, r1, r2, r3;", ".file 1 \"/a/mine.cu\""),
              AllOf(HasSubstr("mine.cu:41 (PTX line 12)"), HasSubstr("opcode 'vadd4'")));
  EXPECT_THAT(refusal("add.shiny.s32 r0, 1, 2;"), HasSubstr("modifier '.shiny'"));
  EXPECT_THAT(refusal("add.rz.s32 r0, 1, 2;"), HasSubstr("modifier '.rz'"));
  EXPECT_THAT(refusal("add.s32 r0, 1;"), HasSubstr("too few operands"));
  EXPECT_THAT(refusal("add.s32 r0, 1, 2, 3;"), HasSubstr("too many operands"));
  EXPECT_THAT(refusal("add.s64 r0, 1, 2;"), HasSubstr("'r0' is not a register that holds .s64"));
  EXPECT_THAT(refusal("mov.u32 r8, 0;"), HasSubstr("'r8' is not declared"));
  EXPECT_THAT(refusal("mov.u32 r0 0;"), HasSubstr("PTX line 11"));
  EXPECT_THAT(refusal("call f;", ".func f() { call f; }"), HasSubstr("recursion"));
  EXPECT_THAT(refusal("call malloc;", ".extern .func malloc();"), HasSubstr("'malloc'"));
  EXPECT_THAT(refusal(std::string(5000, '{') + std::string(5000, '}')), HasSubstr("nesting"));
  EXPECT_THAT(outcome({.options = {.arch = 80}}), HasSubstr("compiled for sm_90"));
  EXPECT_THAT(outcome({.options = {.arch = 42}}), StartsWith("input: "));
}

TEST(Loading, ARefusedKernelDoesNotStopOthers) {
  EXPECT_EQ(outcome({.declarations = ".global .texref t; .entry other() { novel.op ? ; }"}), "ran");
}

TEST(Loading, DamagedTextIsAnErrorAndNeverACrash) {
  const std::string whole =
      Snippet{.body =
                  "{ .param .b32 a; st.param.b32 [a], lane; call.uni (r1), f, (a); }\n"
                  "L: ld.global.v2.u32 {r2, r3}, [g]; shfl.sync.up.b32 r4|p1, r2, 1, 0, -1;\n"
                  ".loc 1 2 3\n @!p1 cvt.rn.f16x2.f32 r5, r3, 0f3F800000; bar.sync 0;\n"
                  "atom.shared.add.u32 r6, [smem+4], 1; setp.eq.u32 p2, r6, 77; @p2 bra L;",
              .declarations =
                  ".global .align 8 .u32 g[2] = {1, 2}; .file 1 \"a.cu\"\n"
                  ".func (.reg .b32 y) f(.param .b32 x) { ld.param.b32 y, [x]; ret; }"}
          .ptx();
  const auto run = [](const std::string& text) {
    return outcome([&] {
      Bench bench(text, {.step_budget = 1000});
      const DeviceAddress results = bench.upload(std::vector<std::uint64_t>(32));
      bench.launch({"snippet", {1}, {32}}, results, results);
    });
  };
  ASSERT_EQ(run(whole), "ran");
  for (std::size_t length = 0; length < whole.size(); ++length)
    ASSERT_NE(run(whole.substr(0, length)), "ran");
  std::mt19937 random(4);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = whole;
    text.replace(random() % text.size(), random() % 4,
                 whole.substr(random() % whole.size(), random() % 4));
    refused += run(text) != "ran" ? 1 : 0;
  }
  EXPECT_GT(refused, 1500);
}

TEST(Loading, EvaluatesIntegerExpressionsAsCDoes) {
  expect_results({{"mov.b32 r0, (1 << 4) + 3 * 2;", 22},
                  {"mov.b32 r0, 1 << 2 + 1 | 64 >> 1 ^ 3 & 1;", 41},
                  {"mov.b32 r0, 20 - 4 - 12 / 2 / 3;", 14},
                  {"mov.b32 r0, ~0xF & -(2 * -127);", 0xF0},
                  {"st.u32 [data + 4 * (1 + 2)], 7; ld.u32 r0, [data - 4 + 16];", 7}});
  EXPECT_THAT(outcome(Snippet{"mov.b32 r0, 1 / 0;"}), HasSubstr("PTX line 11"));
}

TEST(Loading, SyntaxThatIsNotEmulatedHasTheUsersLine) {
  EXPECT_THAT(outcome({.body = ".loc 1 41 0\n .reg .b128 wide;",
                       .declarations = R"(.file 1 "/src/mine.cu")"}),
              AllOf(HasSubstr("'.b128'"), HasSubstr("mine.cu:41")));
}

}  // namespace
}  // namespace halfcheck::testing
