#include "emulator/harness.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "support/errors.hpp"

namespace halfcheck::testing {

Bench::Bench(const std::string& ptx, const EmulatorOptions& options, std::uint64_t seed)
    : device(make_emulator(options)),
      module(device->load({"test.ptx", ptx, ""})),
      session(device->open(seed)) {}

DeviceAddress Bench::upload_bytes(std::span<const std::byte> bytes, const std::string& name) {
  constexpr std::size_t guard = 256;
  const DeviceAddress address = session->allocate({name, guard, bytes.size(), guard}) + guard;
  session->write(address, bytes);
  return address;
}

std::string Snippet::ptx() const {
  return ".version 9.0\n.target sm_90\n.address_size 64\n" + declarations + R"(
.visible .entry snippet(.param .u64 results, .param .u64 buffer) {
  .reg .b16 h<4>; .reg .b32 r<8>, lane, tid, block, id; .reg .b64 d<4>, data; .reg .pred p<4>;
  .shared .align 16 .b8 smem[1024];
  mov.b16 h0, 0; mov.b32 r0, 0; mov.b64 d0, 0; mov.pred p0, 0;
  mov.u32 lane, %laneid; mov.u32 tid, %tid.x; mov.u32 block, %ctaid.x; mov.u32 id, %ntid.x;
  mad.lo.u32 id, block, id, tid; ld.param.u64 data, [buffer];
)" + body +
         R"(
  cvt.u64.u16 d1, h0; or.b64 d0, d0, d1; cvt.u64.u32 d1, r0; or.b64 d0, d0, d1;
  @p0 or.b64 d0, d0, 1;
  ld.param.u64 d1, [results]; mad.wide.u32 d1, id, 8, d1; st.global.u64 [d1], d0;
})";
}

std::vector<std::uint64_t> Snippet::run() const {
  Bench bench(ptx(), options, seed);
  const std::size_t count = std::size_t{threads} * blocks;
  const DeviceAddress results = bench.upload(std::vector<std::uint64_t>(count), "results");
  bench.launch({"snippet", {blocks}, {threads}, shared_bytes}, results, bench.upload(data));
  return bench.download<std::uint64_t>(results, count);
}

void expect_threads(Snippet snippet, const std::function<std::uint64_t(std::uint32_t)>& result) {
  for (const bool use_avx2 : {true, false}) {
    snippet.options.use_avx2 = use_avx2;
    std::vector<std::uint64_t> results;
    ASSERT_EQ(outcome([&] { results = snippet.run(); }), "ran") << snippet.body;
    for (std::uint32_t i = 0; i < results.size(); ++i) {
      if (results[i] == result(i)) continue;
      FAIL() << fmt::format("{}\nthread {} has {:#x}, not {:#x} (AVX2: {})", snippet.body, i,
                            results[i], result(i), use_avx2);
    }
  }
}

void expect_results(std::initializer_list<Example> examples) {
  for (const Example& example : examples) {
    expect_threads({std::string(example.body)}, [&](std::uint32_t) { return example.result; });
  }
}

std::string outcome(const std::function<void()>& action) {
  try {
    action();
  } catch (const KernelFault& fault) {
    return name_of(fault.cause) + ": " + fault.what();
  } catch (const CannotRun& error) {
    return std::string("cannot run: ") + error.what();
  } catch (const InputError& error) {
    return std::string("input: ") + error.what();
  }
  return "ran";
}

std::string outcome(const Snippet& snippet) {
  return outcome([&] { snippet.run(); });
}

}  // namespace halfcheck::testing
