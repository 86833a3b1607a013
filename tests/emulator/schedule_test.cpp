#include <fmt/core.h>
#include <gmock/gmock.h>
#include <tbb/task_arena.h>

#include <random>
#include <set>

#include "emulator/harness.hpp"
#include "support/parallel.hpp"

namespace halfcheck::testing {
namespace {

using std::uint32_t;
using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST(Warps, Shuffles) {
  expect_threads({"shfl.sync.up.b32 r0, lane, 3, 0, -1;"},
                 [](uint32_t i) { return i < 3 ? i : i - 3; });
  expect_threads({"shfl.sync.down.b32 r0, lane, 3, 0x181F, -1;"},
                 [](uint32_t i) { return i % 8 < 5 ? i + 3 : i; });
  expect_threads({"shfl.sync.down.b32 r1|p0, lane, 3, 31, -1;"}, [](uint32_t i) { return i < 29; });
  expect_threads({"mov.u32 r0, lane; shfl.sync.bfly.b32 r0, r0, 5, 31, -1;"},
                 [](uint32_t i) { return i ^ 5; });
  expect_threads({"shfl.sync.idx.b32 r0, lane, 18, 0x101F, -1;"},
                 [](uint32_t i) { return i / 16 * 16 + 2; });
  expect_threads({"shfl.sync.idx.b32 r0, lane, 20, 31, -1;", 16},
                 [](uint32_t) { return 0xFFFFFFFF; });
}

TEST(Warps, VotesMatchesAndReductions) {
  expect_results({
      {"setp.lt.u32 p1, lane, 3; vote.sync.ballot.b32 r0, !p1, -1;", 0xFFFFFFF8},
      {"setp.lt.u32 p1, lane, 3; vote.sync.any.pred p0, p1, -1;", 1},
      {"setp.lt.u32 p1, lane, 3; vote.sync.all.pred p0, p1, -1;", 0},
      {"setp.gt.u32 p1, lane, 40; vote.sync.uni.pred p0, p1, -1;", 1},
      {"match.all.sync.b32 r0|p1, lane, -1;", 0},
      {"match.all.sync.b64 r0|p1, data, -1;", 0xFFFFFFFF},
      {"redux.sync.add.u32 r0, lane, -1;", 496},
      {"sub.s32 r1, lane, 4; redux.sync.min.s32 r0, r1, -1;", 0xFFFFFFFC},
      {"sub.s32 r1, lane, 4; redux.sync.max.u32 r0, r1, -1;", 0xFFFFFFFF},
      {"redux.sync.or.b32 r0, lane, -1;", 31},
      {"elect.sync _|p1, -1; vote.sync.ballot.b32 r1, p1, -1; popc.b32 r0, r1;", 1},
  });
  expect_threads({"shr.u32 r1, lane, 2; match.any.sync.b32 r0, r1, -1;"},
                 [](uint32_t i) { return 15U << i / 4 * 4; });
  expect_threads({"and.b32 r1, lane, 16; shl.b32 r1, 0xFFFF, r1; redux.sync.add.u32 r0, lane, r1;"},
                 [](uint32_t i) { return i < 16 ? 120 : 376; });
  expect_threads({"activemask.b32 r0;", 37}, [](uint32_t i) { return i < 32 ? 0xFFFFFFFF : 31; });
}

TEST(Warps, SpecialRegisters) {
  expect_threads({"mov.u32 r0, %lanemask_le;"}, [](uint32_t i) { return (2ULL << i) - 1; });
  expect_threads(
      {"mov.u32 r1, %warpid; mov.u32 r2, %nctaid.x; mad.lo.u32 r0, r1, WARP_SZ, r2;", 64, 3},
      [](uint32_t i) { return i % 64 / 32 * 32 + 3; });
  expect_results(
      {{"mov.u64 d1, %clock64; nanosleep.u32 9; griddepcontrol.wait; mov.u64 d2, %clock64; "
        "setp.gt.u64 p0, d2, d1;",
        1}});
}

TEST(Warps, ThreeDimensionalLaunch) {
  Bench bench(
      Snippet{"mov.u32 r1, %tid.y; mov.u32 r2, %tid.z; mov.u32 r3, %ctaid.y; mov.u32 r4, %ctaid.z;"
              "mad.lo.u32 id, r4, 3, r3; mad.lo.u32 id, id, 2, block; mad.lo.u32 id, id, 4, r2;"
              "mad.lo.u32 id, id, 3, r1; mad.lo.u32 id, id, 5, tid; add.u32 r0, id, 1;"}
          .ptx());
  const DeviceAddress results = bench.upload(std::vector<std::uint64_t>(1800));
  bench.launch({"snippet", {2, 3, 5}, {5, 3, 4}}, results, results);
  std::uint64_t expected = 0;
  for (const auto value : bench.download<std::uint64_t>(results, 1800))
    ASSERT_EQ(value, ++expected);
}

TEST(Warps, LanesPartAndMeetAgain) {
  expect_threads({"L: add.u32 r0, r0, 1; setp.le.u32 p1, r0, lane; @p1 bra L; activemask.b32 r1; "
                  "and.b32 r0, r0, r1;"},
                 [](uint32_t i) { return i + 1; });
  expect_threads(
      {"setp.lt.u32 p1, lane, 16; @p1 bra LOW; shfl.sync.bfly.b32 r0, lane, 16, 31, -1; bra END;"
       "LOW: add.u32 r1, lane, 100; shfl.sync.bfly.b32 r2, r1, 16, 31, -1; mov.u32 r0, r2; END:"},
      [](uint32_t i) { return i < 16 ? i + 16 : i + 84; });
  expect_threads({"T: .branchtargets A, B, A; rem.u32 r1, lane, 3; brx.idx r1, T; A: add.u32 r0, "
                  "r0, 1; B: add.u32 r0, r0, 2;"},
                 [](uint32_t i) { return i % 3 == 1 ? 2 : 3; });
  expect_threads(
      {.body = "setp.ne.u32 p1, lane, 9; @p1 call (r0), capped, (lane);",
       .declarations = ".func (.reg .u32 y) capped(.reg .u32 x) { .reg .pred p; mov.u32 y, x;"
                       "setp.lt.u32 p, x, 20; @p ret; mov.u32 y, 20; ret; }"},
      [](uint32_t i) { return i == 9 ? 0 : std::min(i, 20U); });
}

// Registers share rows, so random branches and loops check that no lane ever loses a value.
TEST(Warps, RandomControlFlowMatchesOneThreadAtATime) {
  struct Line {
    uint32_t to, from, bit, target;
  };
  std::mt19937 random(3);
  const auto below = [&](uint32_t n) { return static_cast<uint32_t>(random() % n); };
  for (int trial = 0; trial < 60; ++trial) {
    std::vector<Line> lines(12);
    std::string body = ".reg .b32 v<6>, t<12>; mov.u32 r7, 0;";
    for (int v = 0; v < 6; ++v) body += fmt::format("mad.lo.u32 v{0}, tid, 77, {0};", v);
    for (uint32_t i = 0; i < lines.size(); ++i) {
      const Line line = lines[i] = {below(6), below(6), 1U << below(8), below(13)};
      body += fmt::format(
          "L{0}: mad.lo.u32 t{0}, v{2}, 5, tid; mov.u32 v{1}, t{0}; add.u32 r7, r7, 1; and.b32 r6, "
          "t{0}, {3};"
          "setp.lt.u32 p2, r7, 40; setp.ne.and.u32 p1, r6, 0, p2; @p1 bra L{4};",
          i, line.to, line.from, line.bit, line.target);
    }
    expect_threads({body + "L12: xor.b32 r0, v0, v1;", 40}, [&](uint32_t tid) {
      std::vector<uint32_t> v(6);
      for (uint32_t i = 0; i < 6; ++i) v[i] = tid * 77 + i;
      for (uint32_t at = 0, steps = 1; at < lines.size(); ++steps) {
        const Line& line = lines[at];
        v[line.to] = v[line.from] * 5 + tid;
        at = (v[line.to] & line.bit) != 0 && steps < 40 ? line.target : at + 1;
      }
      return v[0] ^ v[1];
    });
  }
}

TEST(Blocks, Barriers) {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const auto check = [&](const std::string& body,
                           const std::function<std::uint64_t(uint32_t)>& result) {
      expect_threads({.body = body, .threads = 100, .seed = seed}, result);
    };
    check(
        "setp.ge.u32 p1, tid, 50; @p1 exit; setp.eq.u32 p1, tid, 40; @p1 st.shared.u32 [smem], 7; "
        "bar.sync 0; ld.shared.u32 r0, [smem];",
        [](uint32_t i) { return i < 50 ? 7 : 0; });
    check("setp.lt.u32 p1, tid, 70; bar.red.popc.u32 r0, 0, p1;", [](uint32_t) { return 70; });
    check("setp.lt.u32 p1, tid, 100; barrier.red.and.pred p0, 1, p1;", [](uint32_t) { return 1; });
    check("setp.ne.u32 p1, tid, 99; bar.red.or.pred p0, 2, 128, !p1;", [](uint32_t) { return 1; });
    check(
        "shr.u32 r1, tid, 5; setp.eq.u32 p1, r1, 2; setp.eq.u32 p2, r1, 0;"
        "@p1 st.shared.u32 [smem], 7; @p1 bar.arrive 3, 64; @p2 barrier.sync 3, 64; @p2 "
        "ld.shared.u32 r0, [smem];",
        [](uint32_t i) { return i < 32 ? 7 : 0; });
  }
}

TEST(Blocks, TheSeedChangesTheOrderOfWarpsAndBlocks) {
  tbb::task_arena(1).execute([] {
    for (const auto& [threads, blocks] : {std::pair{128U, 1U}, {32U, 4U}}) {
      std::set<std::vector<std::uint64_t>> orders;
      for (std::uint64_t seed = 0; seed < 8; ++seed) {
        const Snippet snippet{.body = "atom.add.u32 r0, [data], 1;",
                              .threads = threads,
                              .blocks = blocks,
                              .seed = seed};
        EXPECT_EQ(snippet.run(), snippet.run());
        orders.insert(snippet.run());
      }
      EXPECT_GT(orders.size(), 3);
    }
  });
}

TEST(Blocks, MayWaitForEachOtherOnAnyNumberOfHostThreads) {
  const Snippet in_turn{
      "L: ld.acquire.gpu.u32 r0, [data]; setp.ne.u32 p1, r0, block; @p1 bra L; red.add.u32 [data], "
      "1;",
      1, 150};
  const Snippet all_together{
      "red.add.u32 [data], 1; L: ld.volatile.u32 r0, [data]; setp.lt.u32 p1, r0, 3200; @p1 bra L;",
      32, 100};
  for (const int threads : {1, 2}) {
    tbb::task_arena(threads).execute([&] {
      expect_threads(in_turn, [](uint32_t block) { return block; });
      expect_threads(all_together, [](uint32_t) { return 3200; });
    });
  }
}

TEST(Blocks, SessionsShareAModuleAcrossThreads) {
  const Bench shared(Snippet{"mov.u32 r0, id;"}.ptx());
  parallel_for(16, [&](std::int64_t seed) {
    Bench bench = shared;
    bench.session = bench.device->open(seed);
    const DeviceAddress results = bench.upload(std::vector<std::uint64_t>(700));
    bench.launch({"snippet", {700}, {1}}, results, results);
    EXPECT_EQ(bench.download<std::uint64_t>(results, 700).back(), 699);
  });
}

TEST(Faults, Deadlock) {
  EXPECT_THAT(outcome({"shr.u32 r1, tid, 5; bar.sync r1;", 64}), StartsWith("deadlock"));
  EXPECT_THAT(outcome({"bar.sync 0, 96;", 64}), StartsWith("deadlock"));
  EXPECT_THAT(
      outcome(Snippet{
          "setp.lt.u32 p1, lane, 5; @p1 shfl.sync.idx.b32 r0, lane, 0, 31, -1; bar.sync 0;"}),
      StartsWith("deadlock"));
}

TEST(Faults, TheBudgetStopsABlockButNotALongGrid) {
  const std::string loop = "L: add.u32 r0, r0, 1; setp.lt.u32 p1, r0, 10000; @p1 bra L;";
  EXPECT_THAT(outcome({.body = loop, .blocks = 4, .options = {.step_budget = 10'000}}),
              StartsWith("hang"));
  EXPECT_EQ(outcome({.body = loop, .blocks = 50, .options = {.step_budget = 40'000}}), "ran");
  EXPECT_THAT(
      outcome({.body = "L: atom.cas.b32 r1, [data], 1, 2; setp.eq.u32 p1, r1, 0; @p1 bra L;",
               .blocks = 70,
               .options = {.step_budget = 100'000}}),
      StartsWith("hang"));
}

TEST(Faults, AnEndlessLoopEndsUnderDefaults) {
  EXPECT_THAT(outcome(Snippet{"L: bra L;"}), StartsWith("hang: test.ptx (PTX line 11): bra"));
}

TEST(Faults, TheSameFaultIsReportedOnAnyNumberOfHostThreads) {
  const Snippet snippet{"setp.gt.u32 p1, block, 300; @p1 trap;", 32, 2000};
  const std::string alone = tbb::task_arena(1).execute([&] { return outcome(snippet); });
  EXPECT_THAT(alone, StartsWith("trap"));
  for (int i = 0; i < 10; ++i) EXPECT_EQ(outcome(snippet), alone);
}

TEST(Faults, LaunchLimits) {
  const auto launch = [](const Launch& shape, const std::string& directive = "", int arch = 90) {
    Bench bench(".version 8.0 .target sm_80 .entry k() " + directive + " { ret; }", {.arch = arch});
    return outcome([&] { bench.launch(shape); });
  };
  EXPECT_EQ(launch({"k", {1, 65535}, {1}, 227 * 1024}), "ran");
  EXPECT_EQ(launch({"k", {1}, {16, 2}}, ".maxntid 32"), "ran");
  for (const std::string& result :
       {launch({"k", {1, 65536}}), launch({"k", {1, 1, 65536}}), launch({"k", {0}}),
        launch({"k", {1}, {33, 32}}), launch({"k", {1}, {1, 1, 65}}),
        launch({"k", {1}, {1}, 227 * 1024 + 1}), launch({"k", {1}, {1}, 100 * 1024}, "", 89),
        launch({"k", {1}, {33}}, ".maxntid 32, 1, 1"), launch({"k", {1}, {32}}, ".reqntid 64")}) {
    EXPECT_THAT(result, StartsWith("launch: cannot launch k"));
  }
  EXPECT_THAT(launch({"j"}), HasSubstr("unknown kernel 'j'"));
  EXPECT_THAT(outcome([] { Bench(Snippet{}.ptx()).launch({"snippet"}, 1); }),
              HasSubstr("takes 2 arguments, not 1"));
}

}  // namespace
}  // namespace halfcheck::testing
