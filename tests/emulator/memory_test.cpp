#include <gmock/gmock.h>

#include "emulator/harness.hpp"

namespace halfcheck::testing {
namespace {

using std::uint32_t;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST(Memory, LoadsAndStores) {
  expect_results({
      {"st.global.u8 [data+1], 0x80; ld.global.nc.s8 d0, [data+1];", ~0x7FULL},
      {"st.u16 [data], 0x8001; ld.L1::no_allocate.L2::128B.global.u16 r0, [data];", 0x8001},
      {"mov.b64 d1, 0x500000007; st.u32 [data], d1; ld.volatile.u64 d0, [data];", 7},
      {"st.v4.u16 [data], {1, 2, 3, 4}; ldu.global.u64 d0, [data];", 0x0004000300020001},
      {"st.shared.v2.f64 [smem+16], {1.0, 2.0}; ld.shared.v4.u32 {_, r1, r2, r0}, [smem+16];",
       0x40000000},
      {"st.shared.u32 [smem+4], 9; mov.u32 r1, smem+1028; ld.shared.u32 r0, [r1+-1024];", 9},
      {"st.shared.u32 [smem+4], 9; mov.u32 r1, smem; sub.u32 r1, r1, 4; ld.shared.u32 r0, [r1+8];",
       9},
      {"cvta.shared.u64 d1, smem; st.u32 [d1], 5; cvta.to.shared.u64 d1, d1; ld.shared.u32 r0, "
       "[d1];",
       5},
      {"cvta.shared.u64 d1, smem; isspacep.shared p0, d1;", 1},
      {"cvta.shared.u64 d1, smem; isspacep.global p0, d1;", 0},
      {"cvta.to.global.u64 d1, data; isspacep.global p0, d1;", 1},
      {"prefetch.global.L2 [data+4096]; createpolicy.fractional.L2::evict_last.b64 d1, 1.0;"
       "st.global.L2::cache_hint.u32 [data], 3, d1; membar.gl; fence.acq_rel.gpu; ld.u32 r0, "
       "[data];",
       3},
  });
}

TEST(Memory, WhatNothingWroteIsPoison) {
  expect_threads(
      {.body = "ld.shared.u32 r0, [smem]; bar.sync 0; st.shared.u32 [smem], 0;", .blocks = 9},
      [](uint32_t) { return 0xFFFFFFFF; });
  expect_threads({.body = ".local .u32 x; ld.local.u32 r0, [x]; st.local.u32 [x], 0;", .blocks = 9},
                 [](uint32_t) { return 0xFFFFFFFF; });
}

TEST(Memory, EachLaneHasItsOwnLocalMemoryAndAddress) {
  expect_threads(
      {".local .u32 x[2]; st.local.u32 [x+4], tid; cvta.local.u64 d1, x; ld.u32 r0, [d1+4];", 40},
      [](uint32_t tid) { return tid; });
  // Odd lanes go to shared memory and even ones to global, in one instruction.
  expect_threads({"and.b32 r1, lane, 1; setp.eq.u32 p1, r1, 1; @p1 cvta.shared.u64 data, smem;"
                  "mad.wide.u32 d1, lane, 4, data; st.u32 [d1], lane; @p1 ld.u32 r0, [d1];"},
                 [](uint32_t lane) { return lane % 2 * lane; });
}

TEST(Memory, VariablesWithInitialisers) {
  Snippet snippet{.body =
                      "ld.global.u64 d1, [pointer]; ld.u32 r1, [d1]; ld.global.u32 r2, [table+12];"
                      "ld.const.f32 r3, [scale]; add.u32 r0, r1, r2; add.u32 r0, r0, r3;",
                  .declarations =
                      ".global .align 4 .u32 table[4] = {1, 2}; .const .f32 scale = 1.0;"
                      ".global .align 8 .u64 pointer = generic(table)+4;"};
  expect_threads(snippet, [](uint32_t) { return 0x3F800002; });
  snippet.body = "cvta.const.u64 d1, scale; st.u32 [d1], 0;";
  EXPECT_THAT(outcome(snippet), AllOf(StartsWith("out_of_bounds"), HasSubstr("read-only")));
}

TEST(Memory, DynamicSharedMemoryFollowsStatic) {
  Snippet snippet{
      .body =
          "st.shared.u32 [extra+60], 1; st.shared.u32 [smem+60], 2;"
          "ld.shared.u32 r1, [extra+60]; mov.u32 r2, %dynamic_smem_size; add.u32 r0, r1, r2;",
      .declarations = ".extern .shared .align 16 .b8 extra[];",
      .shared_bytes = 64};
  expect_threads(snippet, [](uint32_t) { return 65; });
  snippet.shared_bytes = 60;
  EXPECT_THAT(outcome(snippet), AllOf(StartsWith("out_of_bounds"), HasSubstr("shared memory")));
}

TEST(Memory, EveryAccessPatternIsChecked) {
  const auto fault = [](const std::string& body) { return outcome(Snippet{body}); };
  EXPECT_EQ(fault("mad.wide.u32 d1, lane, 4, data; ld.u32 r0, [d1+896];"), "ran");
  EXPECT_THAT(fault("mad.wide.u32 d1, lane, 4, data; ld.u32 r0, [d1+900];"),
              AllOf(StartsWith("out_of_bounds: test.ptx (PTX line 11): ld.u32 in thread (31,0,0)"),
                    HasSubstr("offset 1,024 of 'data'")));
  EXPECT_THAT(fault("mad.wide.u32 d1, lane, 8, data; st.u32 [d1+-4], 0;"),
              HasSubstr("writes 4 bytes at offset -4 of 'data'"));
  EXPECT_THAT(fault("setp.eq.u32 p1, lane, 5; @p1 atom.add.u32 r0, [data+1024], 1;"),
              HasSubstr("thread (5,0,0)"));
  EXPECT_EQ(
      fault("mad.wide.u32 d1, lane, 512, data; setp.lt.u32 p1, lane, 2; @p1 ld.u32 r0, [d1];"),
      "ran");
  EXPECT_EQ(fault("mul.lo.u32 r1, lane, 32; ld.shared.u32 r0, [r1+28];"), "ran");
  EXPECT_THAT(fault("mul.lo.u32 r1, lane, 32; st.shared.u32 [r1+32], 0;"),
              HasSubstr("offset 1,024 of shared memory"));
  EXPECT_THAT(fault("mul.lo.u32 r1, lane, 6; ld.shared.u32 r0, [r1];"), StartsWith("misaligned"));
  EXPECT_THAT(fault("mov.u64 d1, 0; ld.u32 r0, [d1];"), HasSubstr("0x0, which is in no buffer"));
  EXPECT_THAT(fault("and.b64 d1, data, 0xFFFFFFFF; ld.u32 r0, [d1];"), StartsWith("out_of_bounds"));
  EXPECT_THAT(fault("cvta.shared.u64 d1, smem; ld.global.u32 r0, [d1];"),
              StartsWith("out_of_bounds"));
  EXPECT_THAT(fault("mad.wide.u32 d1, lane, 4, data; ld.u32 r0, [d1+2];"),
              StartsWith("misaligned"));
  EXPECT_THAT(fault("ld.shared.v4.u32 {r0, r1, r2, r3}, [smem+8];"), StartsWith("misaligned"));
}

TEST(Memory, Atomics) {
  struct Case {
    std::uint64_t before;
    std::string instruction;
    std::uint64_t after;
  };
  const std::vector<Case> cases{
      {0xFFFFFFFF, "atom.add.u64 d1, [data], 1;", 0x100000000},
      {5, "atom.global.min.s32 r1, [data], -1;", 0xFFFFFFFF},
      {5, "red.relaxed.gpu.min.u32 [data], -1;", 5},
      {5, "red.max.u64 [data], 7;", 7},
      {6, "red.and.b32 [data], 3; red.or.b32 [data], 8; red.xor.b32 [data], 9;", 3},
      {5, "atom.inc.u32 r1, [data], 5;", 0},
      {0, "atom.dec.u32 r1, [data], 9;", 9},
      {5, "atom.exch.b32 r1, [data], 8; st.u32 [data+4], r1;", 0x500000008},
      {5, "atom.cas.b32 r1, [data], 4, 8;", 5},
      {0x50005, "atom.cas.b16 h1, [data+2], 5, 8;", 0x80005},
      {1, "red.global.add.f32 [data], 0f00000001;", 0},
      {0,
       "st.shared.u32 [smem], 1; red.shared.add.f32 [smem], 0f00000001; ld.shared.u32 r1, [smem]; "
       "st.u32 [data], r1;",
       2},
      {0x3FF0000000000000, "red.add.f64 [data], 1.0;", 0x4000000000000000},
      {0x3C000001, "mov.b32 r1, 0x3C000001; red.add.noftz.f16x2 [data], r1;", 0x40000002},
      {0x3F80, "mov.b16 h1, 0x3F80; atom.add.noftz.bf16 h2, [data], h1;", 0x4000},
      {0x3F800000, "red.global.v2.f32.add [data], {1.0, 1.0};", 0x3F80000040000000},
  };
  for (const Case& c : cases) {
    expect_threads({c.instruction + "ld.u64 d0, [data];", 1, 1, {c.before}},
                   [&](uint32_t) { return c.after; });
  }
}

TEST(Memory, AsyncCopiesLandAtTheirWait) {
  const auto result = [](const std::string& body) {
    return Snippet{body, 1, 1, {0x1122334455667788, 2, 3, 4}}.run()[0];
  };
  const std::string copies =
      "cp.async.cg.shared.global [smem], [data], 16; cp.async.commit_group;"
      "cp.async.ca.shared.global [smem+16], [data+16], 8; cp.async.commit_group;";
  EXPECT_EQ(result(copies + "ld.shared.u64 d0, [smem+8];"), ~0ULL);
  EXPECT_EQ(result(copies + "cp.async.wait_group 1; ld.shared.u64 d0, [smem+8];"), 2);
  EXPECT_EQ(result(copies + "cp.async.wait_group 1; ld.shared.u64 d0, [smem+16];"), ~0ULL);
  EXPECT_EQ(result(copies + "cp.async.wait_group 0; ld.shared.u64 d0, [smem+16];"), 3);
  const std::string finish = "cp.async.wait_all; ld.shared.u64 d0, [smem];";
  EXPECT_EQ(result("cp.async.ca.shared.global [smem], [data], 8, 3;" + finish), 0x667788);
  EXPECT_EQ(result("cp.async.ca.shared.global [smem], [data+800], 8, 0;" + finish), 0);
  EXPECT_EQ(result("mov.pred p1, 1; cp.async.ca.shared.global [smem], [data], 8, p1;" + finish), 0);
}

TEST(Memory, MatrixLoadsStoresAndTransposes) {
  // Element (row, column) of matrix m is 64m + 8 row + column; lane i gives row i's address.
  std::vector<std::uint64_t> data(64);
  for (std::uint64_t i = 0; i < 64; ++i) data[i] = 4 * i * 0x0001000100010001 + 0x0003000200010000;
  const std::string fill =
      "mad.wide.u32 d1, lane, 16, data; ld.v2.u64 {d2, d3}, [d1]; mov.u32 r7, smem;"
      "mad.lo.u32 r7, lane, 16, r7; st.shared.v2.u64 [r7], {d2, d3}; bar.warp.sync -1;";
  const auto straight = [](uint32_t lane) { return 2 * lane * 0x10001 + 0x10000; };
  const auto transposed = [](uint32_t lane) {
    return (lane % 4 * 16 + lane / 4) * 0x10001 + 0x80000;
  };
  expect_threads(
      {fill + "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {r1, r2, r3, r0}, [r7];", 32, 1, data},
      [&](uint32_t lane) { return straight(lane) + 192 * 0x10001; });
  expect_threads({fill + "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {r0}, [r7];", 32, 1, data},
                 transposed);
  const std::string registers = "mad.lo.u32 r1, lane, 0x20002, 0x10000;";
  expect_threads({registers + "movmatrix.sync.aligned.m8n8.trans.b16 r0, r1;"}, transposed);
  expect_threads(
      {registers + "mov.u32 r7, smem; mad.lo.u32 r6, lane, 16, r7; mad.lo.u32 r7, lane, 4, r7;"
                   "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [r6], {lane, r1}; ld.shared.u32 "
                   "r0, [r7+128];"},
      transposed);
}

}  // namespace
}  // namespace halfcheck::testing
