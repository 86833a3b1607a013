#include <gmock/gmock.h>

#include <set>

#include "emulator/harness.hpp"
#include "emulator/inspection.hpp"
#include "fuzz/mutation.hpp"
#include "support/text.hpp"

// The 62 opcodes that nvcc and Triton emit for llm.c, LeetCUDA, ggml and Triton's kernels. Each
// result is worked out from the opcode's semantics in the PTX ISA. Other files test their forms.
namespace halfcheck::testing {
namespace {

constexpr std::string_view common_opcodes =
    "add mov ld setp cvt st bra mul shl and selp shr shfl fma sub cvta or xor bar bmsk mad max ex2 "
    "not div ret ldmatrix mma neg vote atom cp wmma rcp abs min griddepcontrol lg2 rsqrt set rem "
    "cos sin clz prmt barrier popc copysign call tanh bfe bfi sqrt wgmma membar brev trap "
    "nanosleep "
    "exit activemask redux fence";

struct Check {
  std::string opcode;
  std::string body;
  std::uint64_t result;  // Of thread 5.
  std::uint32_t threads = 32;
};

// Fills 512 bytes of `smem`, and r3, with f16 ones.
const std::string ones =
    "mov.u32 r1, smem; mad.lo.u32 r2, lane, 16, r1; mov.b32 r3, 0x3C003C00;"
    "st.shared.v4.b32 [r2], {r3, r3, r3, r3}; fence.proxy.async; bar.sync 0;";

const std::vector<Check> checks{
    {"add", "add.s32 r0, 0x7FFFFFFF, 1;", 0x80000000},
    {"mov", "mov.b16 h1, 0x1234; mov.b16 h2, 0xABCD; mov.b32 r0, {h1, h2};", 0xABCD1234},
    {"ld", "st.global.u8 [data], 0x80; ld.global.s8 r0, [data];", 0xFFFFFF80},
    {"setp", "setp.ltu.f32 p0, 0f7FC00000, 0f3F800000;", 1},
    {"cvt", "cvt.rn.f16.f32 h0, 0f45001000;", 0x6800},  // 2049 ties to the even 2048.
    {"st", "st.global.v2.u16 [data], {0x1122, 0x3344}; ld.global.u32 r0, [data];", 0x33441122},
    {"bra", "L: add.u32 r0, r0, 2; setp.lt.u32 p1, r0, lane; @p1 bra L;", 6},
    {"mul", "mul.wide.s32 d0, -2, 0x40000001;", 0xFFFFFFFF7FFFFFFE},
    {"shl", "shl.b32 r1, 1, 32; shl.b32 r0, 3, 31; or.b32 r0, r0, r1;", 0x80000000},
    {"and", "and.b32 r0, 0b1100, 0b1010;", 0b1000},
    {"selp", "selp.u32 r1, 1, 2, p0; not.pred p1, p0; selp.u32 r0, r1, 4, p1;", 2},
    {"shr", "shr.s32 r0, 0x80000000, 40;", 0xFFFFFFFF},
    {"shfl", "shfl.sync.bfly.b32 r0, lane, 3, 31, -1;", 6},
    // (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46, unless the product is rounded.
    {"fma", "fma.rn.f32 r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
    {"sub", "sub.rm.f32 r0, 0f3F800000, 0f3F800000;", 0x80000000},
    {"cvta", "st.shared.u32 [smem+4], 9; cvta.shared.u64 d1, smem; ld.u32 r0, [d1+4];", 9},
    {"or", "or.b32 r0, 0b1100, 0b1010;", 0b1110},
    {"xor", "xor.b32 r0, 0b1100, 0b1010;", 0b0110},
    {"bar", "setp.lt.u32 p1, tid, 40; bar.red.popc.u32 r0, 0, p1;", 40, 64},
    {"bmsk", "bmsk.wrap.b32 r0, 1, 2;", 6},
    {"mad", "mad.hi.u32 r0, 0x80000000, 6, 4;", 7},
    {"max", "max.f32 r0, 0f7FC00000, 0fBF800000;", 0xBF800000},
    {"ex2", "ex2.approx.f32 r0, 0f80000000;", 0x3F800000},
    {"not", "not.b16 h0, 0x00F0;", 0xFF0F},
    {"div", "div.rn.f32 r0, 0f3F800000, 0f40400000;", 0x3EAAAAAB},
    {"ret", "mov.u32 r0, 1; ret;", 0},
    // Thread 5 gets the second word of row 1, whose address thread 1 gives.
    {"ldmatrix",
     "mov.u32 r1, smem; mad.lo.u32 r2, lane, 4, r1; st.shared.u32 [r2], lane; bar.sync 0;"
     "xor.b32 r2, lane, 2; mad.lo.u32 r2, r2, 16, r1;"
     "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [r2];",
     13},
    {"mma",
     "mov.b32 r1, 0x3C003C00; mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r0, r2}, {r1, r1}, "
     "{r1}, {r1, r1};",
     0x48804880},  // 8 + 1.
    {"neg", "neg.s32 r0, 5;", 0xFFFFFFFB},
    {"vote", "setp.lt.u32 p1, lane, 4; vote.sync.ballot.b32 r0, !p1, -1;", 0xFFFFFFF0},
    {"atom", "atom.global.inc.u32 r1, [data], 9; bar.sync 0; ld.global.u32 r0, [data];", 32 % 10},
    {"cp",
     "st.global.u32 [data], 0x11223344; cp.async.ca.shared.global [smem], [data], 4, 2;"
     "cp.async.wait_all; ld.shared.u32 r0, [smem];",
     0x3344},
    {"wmma",
     ones + "wmma.load.c.sync.aligned.row.m16n16k16.shared.f16 {r4, r5, r6, r7}, [smem];"
            "wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16 {r0, r1, r2, r3}, "
            "{r4, r4, r4, r4, r4, r4, r4, r4}, {r4, r4, r4, r4, r4, r4, r4, r4}, {r4, r5, r6, r7};",
     0x4C404C40},  // 16 + 1.
    {"rcp", "rcp.rz.f32 r0, 0f40400000;", 0x3EAAAAAA},
    {"abs", "abs.s32 r0, -7;", 7},
    {"min", "min.s32 r0, -1, 1;", 0xFFFFFFFF},
    {"griddepcontrol", "griddepcontrol.launch_dependents; griddepcontrol.wait; mov.u32 r0, 1;", 1},
    {"lg2", "lg2.approx.f32 r0, 0f00000000;", 0xFF800000},
    {"rsqrt", "rsqrt.approx.f32 r0, 0f80000000;", 0xFF800000},
    {"set", "set.lt.f32.s32 r0, -1, 0;", 0x3F800000},
    {"rem", "rem.u32 r0, 17, 5;", 2},
    {"cos", "cos.approx.f32 r0, 0f80000000;", 0x3F800000},
    {"sin", "sin.approx.f32 r0, 0f80000000;", 0x80000000},
    {"clz", "clz.b64 r0, 0x100;", 55},
    {"prmt", "prmt.b32 r0, 0x33221180, 0x77665544, 0x8741;", 0xFF774411},
    {"barrier", "setp.eq.u32 p1, tid, 63; barrier.red.or.pred p0, 1, 64, p1;", 1, 64},
    {"popc", "popc.b64 r0, 0xF00000000000000F;", 8},
    {"copysign", "copysign.f32 r0, 0fBF800000, 0f40000000;", 0xC0000000},
    {"call", "call (r0), twice, (lane);", 10},
    {"tanh", "tanh.approx.f32 r0, 0fFF800000;", 0xBF800000},
    {"bfe", "bfe.s32 r0, 0x00000A00, 8, 4;", 0xFFFFFFFA},
    {"bfi", "bfi.b32 r0, 0xAB, 0xFFFF0000, 12, 8;", 0xFFFAB000},
    {"sqrt", "sqrt.rn.f32 r0, 0f40000000;", 0x3FB504F3},
    {"wgmma",
     ones + "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {r0, r4}, "
            "{r3, r3, r3, r3}, 0x80000, p0, 1, 1, 0; wgmma.commit_group.sync.aligned;"
            "wgmma.wait_group.sync.aligned 0;",
     0x4C004C00, 128},
    {"membar", "st.global.u32 [data], 3; membar.gl; ld.global.u32 r0, [data];", 3},
    {"brev", "brev.b32 r0, 0x00000013;", 0xC8000000},
    {"trap", "@p0 trap; mov.u32 r0, 1;", 1},
    {"nanosleep", "nanosleep.u32 100; mov.u32 r0, 1;", 1},
    {"exit", "setp.gt.u32 p1, lane, 7; @p1 exit; vote.sync.ballot.b32 r0, !p1, -1;", 0xFF},
    {"activemask", "setp.lt.u32 p1, lane, 6; @p1 activemask.b32 r0;", 0x3F},
    {"redux", "redux.sync.add.u32 r0, lane, -1;", 31 * 32 / 2},
    {"fence", "st.shared.u32 [smem], 4; fence.acq_rel.cta; ld.shared.u32 r0, [smem];", 4},
};

TEST(Opcodes, AllSixtyTwoHaveACheck) {
  const std::vector<std::string> names = split(common_opcodes, ' ');
  std::set<std::string> checked;
  for (const Check& check : checks) {
    EXPECT_THAT(" " + check.body, ::testing::ContainsRegex("[ ;]" + check.opcode + "[.; ]"));
    checked.insert(check.opcode);
  }
  EXPECT_EQ(checked.size(), 62);
  EXPECT_EQ(checked, std::set(names.begin(), names.end()));
}

TEST(Opcodes, EachDoesWhatTheIsaSays) {
  for (const Check& check : checks) {
    const Snippet snippet{
        .body = check.body,
        .threads = check.threads,
        .declarations = ".func (.reg .b32 y) twice(.reg .b32 x) { add.u32 y, x, x; ret; trap; }"};
    std::vector<std::uint64_t> results(check.threads);
    EXPECT_EQ(outcome([&] { results = snippet.run(); }), "ran") << check.body;
    EXPECT_EQ(results[5], check.result) << check.body;
  }
  EXPECT_THAT(outcome({"trap;"}), ::testing::StartsWith("trap"));
}

// Any other exception, or a crash, fails the test.
TEST(Opcodes, ChangedModifiersAndOperandsRunOrAreRefused) {
  std::mt19937 random(1);
  int ran = 0;
  constexpr int trials = 4000;
  for (int trial = 0; trial < trials; ++trial) {
    const Check& check = checks[trial % checks.size()];
    const std::string body =
        mutated(check.body, checks[random() % checks.size()].body + " %tid.x", random);
    const std::string result = outcome([&] {
      Bench bench(Snippet{body}.ptx(), {.step_budget = 500});
      dynamic_cast<InspectedSession&>(*bench.session)
          .inspect({.traced_steps = trial % 3 == 0 ? 1'000'000U : 0});
      const DeviceAddress buffer = bench.upload(std::vector<std::uint64_t>(128));
      bench.launch({"snippet", {1}, {check.threads}}, buffer, buffer);
    });
    ran += result == "ran" ? 1 : 0;
  }
  EXPECT_GT(ran, trials / 20);
  EXPECT_LT(ran, trials / 2);
}

}  // namespace
}  // namespace halfcheck::testing
