#include <fmt/core.h>
#include <gmock/gmock.h>

#include "emulator/harness.hpp"
#include "emulator/inspection.hpp"

namespace halfcheck::testing {
namespace {

using ::testing::StartsWith;

// Two warps. r1 is a thread's own word of shared memory, r2 that of its twin in the other warp,
// and p1 holds in the first warp.
std::string race_outcome(const std::string& body, std::uint64_t seed, std::uint32_t threads = 64) {
  return outcome({.body = "mov.u32 r3, smem; mad.lo.u32 r1, tid, 4, r3; xor.b32 r2, r1, 128;"
                          "setp.lt.u32 p1, tid, 32;" +
                          body,
                  .threads = threads,
                  .seed = seed});
}

const std::string store = "st.shared.u32 [r1], tid;";
const std::string load = "ld.shared.u32 r0, [r2];";
const std::string copy = "st.global.u32 [data], 999; cp.async.ca.shared.global [r1], [data], 4;";

TEST(Races, AreFoundInEverySchedule) {
  const std::vector<std::string> bodies{
      store + load,
      "@p1 " + store + "@!p1 " + load,
      store + "bar.sync 0;" + load + "st.shared.u32 [r1], 77;",
      "st.shared.u32 [smem], tid;",
      store + "bar.warp.sync -1;" + load,
      store + "selp.u32 r4, 1, 2, p1; bar.sync r4, 32;" + load,
      "@p1 bar.arrive 1, 64; @p1 " + store + "@!p1 bar.sync 1, 64; @!p1 " + load,
      "@p1 " + store + "@!p1 ld.shared.u8 r0, [r2+3];",
      "st.volatile.shared.f32 [r1], 1.0; ld.volatile.shared.f32 r0, [r2];",
      store + "bar.sync 0; atom.shared.add.u32 r4, [r1], 1;" + load,
      store + "bar.sync 0; atom.shared.max.u32 r4, [r1], 99;" + load,
      copy + "bar.sync 0; cp.async.wait_all;" + load,
      store + "bar.sync 0;" + load + copy + "bar.sync 0; cp.async.wait_all;",
      "@p1 " + store + "@!p1 ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r0}, [smem];",
  };
  for (const std::string& body : bodies) {
    for (std::uint64_t seed = 0; seed < 4; ++seed)
      EXPECT_THAT(race_outcome(body, seed), StartsWith("race")) << body;
  }
}

TEST(Races, SoundCodeHasNone) {
  const std::vector<std::string> bodies{
      store + "bar.sync 0;" + load + "bar.sync 0; st.shared.u32 [r1], 77;",
      "st.shared.u32 [smem], 7; ld.shared.u32 r0, [smem];",
      "shl.b32 r4, lane, 1; @p1 or.b32 r4, r4, 1; st.shared.u8 [r4], tid;",
      "@p1 " + store + "@p1 bar.arrive 1, 64; @!p1 bar.sync 1, 64; @!p1 " + load,
      "@p1 " + store + "@p1 exit; bar.sync 0;" + load,
      store + "bar.sync 0; atom.shared.add.u32 r4, [smem], 1; red.shared.add.f32 [r2], 1.0;",
      store +
          "bar.sync 0; ld.shared.u32 r4, [smem]; L: add.u32 r5, r4, 1; mov.u32 r6, r4;"
          "atom.shared.cas.b32 r4, [smem], r6, r5; setp.ne.u32 p2, r4, r6; @p2 bra L;",
      "st.shared.u32 [smem+512], 0; bar.sync 0; @p1 " + store +
          "membar.cta; @p1 st.volatile.shared.u32 [smem+512], 1;"
          "L: ld.volatile.shared.u32 r4, [smem+512]; setp.eq.u32 p2, r4, 0; @p2 bra L; @!p1 " +
          load,
      copy + "cp.async.wait_all; bar.sync 0;" + load,
  };
  for (const std::string& body : bodies) {
    for (std::uint64_t seed = 0; seed < 4; ++seed)
      EXPECT_EQ(race_outcome(body, seed), "ran") << body;
  }
}

// 300,000 accesses by single threads use up the ration of a watched block.
const std::string long_prologue =
    "mov.u32 r7, 0; W: st.shared.u32 [r1], r7; add.u32 r7, r7, 1; setp.lt.u32 p2, r7, 5000;"
    "@p2 bra W; bar.sync 0;";

TEST(Races, AreFoundWhereverLanesGoANewWay) {
  const std::string addresses = "mad.lo.u32 r1, tid, 4, 0; xor.b32 r2, r1, 128;";
  const std::string in_block_100 = addresses + store + "setp.eq.u32 p2, block, 100;";
  const std::string late_race = long_prologue + store + load;
  const std::string late_and_sound = long_prologue + load + "bar.sync 0;" + store;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const auto in_many_blocks = [&](const std::string& body) {
      return outcome({.body = fmt::format("{}{}{}", in_block_100, body, load),
                      .threads = 64,
                      .blocks = 400,
                      .seed = seed});
    };
    EXPECT_THAT(in_many_blocks("@p2 bra L; bar.sync 0; L:"), StartsWith("race"));
    EXPECT_THAT(in_many_blocks("@!p2 bar.sync 0;"), StartsWith("race"));
    EXPECT_EQ(in_many_blocks("@p2 bra L; bar.sync 0; bra M; L: bar.sync 0; M:"), "ran");
    EXPECT_THAT(race_outcome(late_race, seed), StartsWith("race"));
    EXPECT_EQ(race_outcome(late_and_sound, seed), "ran");
  }
}

TEST(Races, AreFoundInAnyBlockWhenAllAreWatched) {
  // No branch tells block 100 from the others.
  Bench bench(
      Snippet{"setp.eq.u32 p2, block, 100; mul.lo.u32 r1, tid, 4; selp.u32 r1, 0, r1, p2;" + store}
          .ptx());
  dynamic_cast<InspectedSession&>(*bench.session).inspect({.watches_all = true});
  const DeviceAddress results = bench.upload(std::vector<std::uint64_t>(std::size_t{400} * 64));
  EXPECT_THAT(outcome([&] { bench.launch({"snippet", {400}, {64}}, results, results); }),
              StartsWith("race"));
}

TEST(SharedArrays, AnAccessMayNotStrayFromOneToTheNext) {
  const auto run = [](const std::string& body, std::uint32_t dynamic_bytes = 16) {
    return outcome(
        {.body = "st.shared.u16 [_ZZ1kvE3odd], 0; st.shared.u32 [extra], 0;" + body,
         .declarations =
             ".shared .align 8 .b8 _ZZ1kvE3odd[6]; .extern .shared .align 4 .b8 extra[];",
         .shared_bytes = dynamic_bytes});
  };
  const auto strays = [](const std::string& place) {
    return ::testing::AllOf(StartsWith("out_of_bounds"), ::testing::HasSubstr(place));
  };
  EXPECT_THAT(run("ld.shared.u32 r0, [smem+1024];"),
              strays("offset 1,024 of 'smem' (shared memory), which has 1,024 bytes"));
  EXPECT_THAT(run("st.shared.u32 [extra-4], 0;"), strays("offset -4 of 'extra'"));
  EXPECT_THAT(run("st.shared.u32 [_ZZ1kvE3odd+4], 0;"), strays("offset 4 of 'odd'"));
  EXPECT_THAT(run("atom.shared.add.u32 r0, [smem+1028], 1;"), strays("'smem'"));
  EXPECT_EQ(run("ld.shared.u64 d1, [_ZZ1kvE3odd];"), "ran");
  // The gaps do not count against the architecture's limit.
  EXPECT_EQ(run("", 227 * 1024 - 1032), "ran");
  EXPECT_THAT(run("", 227 * 1024 - 1028), StartsWith("launch"));
}

// What is behind the first word of `data`, after one warp has run `body`.
Provenance trace(const std::string& body, std::size_t bytes = 2, std::uint32_t threads = 32) {
  Bench bench(Snippet{body}.ptx());
  auto& session = dynamic_cast<InspectedSession&>(*bench.session);
  session.inspect({.traced_steps = 100'000});
  const DeviceAddress data = bench.upload(std::vector<std::uint64_t>(128));
  bench.launch({"snippet", {1}, {threads}}, bench.upload(std::vector<std::uint64_t>(threads)),
               data);
  return session.provenance(data, bytes, 1);
}

std::string chain_in(const Provenance& found) {
  return found.chain ? fmt::format("{} {}", found.chain->terms, found.chain->type) : "none";
}

std::string ten_times(const std::string& step, const std::string& end = "st.u16 [data], h0;") {
  return "mov.b16 h1, 0x3C01; mov.b32 r1, 0x3C013C01; mov.u32 r7, 0; L: " + step +
         "add.u32 r7, r7, 1; setp.lt.u32 p1, r7, 10; @p1 bra L;" + end;
}

TEST(Tracing, CountsTheTermsOfEveryFormOfChain) {
  const std::string word = "st.u32 [data], r0;";
  const std::vector<std::pair<std::string, std::string>> examples{
      {ten_times("add.f16 h0, h0, h1;"), "10 f16"},
      {ten_times("mul.f16 h2, h1, h1; sub.f16 h0, h0, h2;"), "10 f16"},
      {ten_times("mov.b16 h2, 0x3F80; fma.rn.bf16 h0, h0, h2, h1;"), "10 bf16"},
      {ten_times("fma.rn.f16 h0, h0, h1, h1;"), "10 f16"},
      {ten_times("fma.rn.bf16x2 r0, r1, r1, r0;", word), "10 bf16"},
      {ten_times("cvt.f32.f16 r2, h0; add.f32 r2, r2, 0.3; cvt.rn.f16.f32 h0, r2;"), "10 f16"},
      {ten_times("shl.b32 r2, r0, 16; add.f32 r2, r2, 0.3; cvt.rn.bf16x2.f32 r0, r1, r2;", word),
       "10 bf16"},
      {ten_times("st.shared.u16 [smem], h0; ld.shared.u16 h2, [smem]; add.f16 h0, h2, h1;"),
       "10 f16"},
      {ten_times("red.global.add.noftz.f16 [data], h1;", ""), "320 f16"},
      {ten_times(
           "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r0, r2}, {r1, r1}, {r1}, {r0, r0};",
           word),
       "80 f16"},
      {"mov.b32 r0, 0x3C013C01; mov.u32 r7, 1; L: shfl.sync.bfly.b32 r1, r0, r7, 31, -1;"
       "add.f16x2 r0, r0, r1; shl.b32 r7, r7, 1; setp.lt.u32 p1, r7, 32; @p1 bra L;" +
           word,
       "32 f16"},
      {ten_times("add.f32 r2, r1, 0.3; cvt.rn.f16.f32 h2, r2; add.f16 h0, h0, h2;"), "10 f16"},
      {ten_times("add.f16 h2, h1, h1; fma.rn.f16 h0, h2, h2, h0;"), "10 f16"},
      // One final rounding; a chain that goes elsewhere; one in the other half of a pair.
      {ten_times("cvt.f32.f16 r2, h1; add.f32 r0, r0, r2;",
                 "cvt.rn.f16.f32 h0, r0; st.u16 [data], h0;"),
       "none"},
      {ten_times("add.f16 h0, h0, h1;", "selp.b16 h2, h0, h1, p0; st.u16 [data], h2;"), "none"},
      {ten_times("add.f16 h0, h0, h1;", "mov.b32 r0, {h1, h0};" + word), "none"},
  };
  for (const auto& [body, chain] : examples) EXPECT_EQ(chain_in(trace(body)), chain) << body;
}

TEST(Tracing, FollowsFragmentsThroughMemory) {
  const std::string factor = "{r1, r1, r1, r1, r1, r1, r1, r1}";
  const std::string step = fmt::format(
      "wmma.load.c.sync.aligned.col.m16n16k16.f16 {0}, [data];"
      "wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16 {0}, {1}, {1}, {0};"
      "wmma.store.d.sync.aligned.col.m16n16k16.f16 [data], {0};",
      "{r0, r2, r3, r4}", factor);
  EXPECT_EQ(chain_in(trace(ten_times(step, ""))), "160 f16");
}

TEST(Tracing, FollowsAWarpgroupsProduct) {
  const std::string body =
      "shl.b32 r2, lane, 3; st.shared.v2.b32 [r2], {0x3C003C00, 0x3C003C00}; bar.sync 0; mov.b32 "
      "r2, 0;" +
      ten_times(
          "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {r0, r2}, {r1, r1, r1, r1}, 0x80000, "
          "!p0, 1, 1, 0;",
          "st.u32 [data], r0;");
  EXPECT_EQ(chain_in(trace(body, 2, 128)), "160 f16");
}

TEST(Tracing, BlamesTheFirstSpecialValueThatMatters) {
  const auto blamed = [](const std::string& body) {
    const Provenance found = trace(body + "st.f32 [data], r0;", 4);
    return found.special ? found.special->detail.substr(0, found.special->detail.find('.'))
                         : "none";
  };
  const std::string overflow = "mul.rn.f32 r1, 1e30, 1e30;";
  const std::string mask = "mov.f32 r2, 0fFF800000;";
  EXPECT_EQ(blamed(overflow + "sub.f32 r0, r1, r1;"), "mul");
  EXPECT_EQ(blamed(overflow + "div.rn.f32 r0, 1.0, r1;"), "mul");
  EXPECT_EQ(blamed(overflow + "min.f32 r2, r1, 0.0; rcp.rn.f32 r0, r2;"), "rcp");
  EXPECT_EQ(blamed(mask + "sub.f32 r0, r2, r2;"), "sub");
  EXPECT_EQ(blamed(mask + "ex2.approx.f32 r0, r2;"), "none");
  EXPECT_EQ(blamed(mask + "max.f32 r0, r2, 1.0;"), "none");
}

}  // namespace
}  // namespace halfcheck::testing
