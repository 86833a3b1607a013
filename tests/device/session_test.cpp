#include <algorithm>
#include <random>
#include <thread>

#include "device/cuda/cuda_device.hpp"
#include "device/doubles_fixture.hpp"

namespace halfcheck {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

constexpr auto store_ptx = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .entry store(.param .u64 to, .param .u32 value)
{
  .reg .b32 %r<2>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [to];
  ld.param.u32 %r1, [value];
  st.global.u32 [%rd1], %r1;
  ret;
}
)";

std::vector<std::byte> bytes_of(const auto& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {bytes.begin(), bytes.end()};
}

class CudaSession : public WithDoubles {
 protected:
  // The script holds for the first worker alone.
  void open(const std::string& line = "", std::chrono::milliseconds kernel_limit = 60s) {
    script(line);
    device_ = open_cuda_device(kernel_limit);
    script("");
    module_ = device_->load({.name = "store.cu", .ptx = store_ptx});
  }

  // One case: a kernel stores `value` at `offset` in a zeroed buffer, whose first word is returned.
  std::uint32_t store(std::uint32_t value, Launch launch = {}, std::uint64_t offset = 0) {
    const auto session = device_->open(0);
    const DeviceAddress buffer = session->allocate({.name = "out", .bytes = 8});
    session->write(buffer, bytes_of(0));
    if (launch.entry.empty()) launch.entry = "store";
    if (launch.arguments.empty()) launch.arguments = {bytes_of(buffer + offset), bytes_of(value)};
    session->launch(*module_, launch);
    session->read(buffer, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  std::ptrdiff_t count(const std::string& symbol) { return std::ranges::count(calls(), symbol); }

  std::unique_ptr<Device> device_;
  std::shared_ptr<const Module> module_;
};

TEST_F(CudaSession, CallsTheDriverInOrderByVersionedSymbols) {
  open();
  EXPECT_EQ(store(42), 42);
  std::vector<std::string> actions = calls();
  std::erase_if(actions, [](const std::string& call) { return call.find("Get") != call.npos; });
  EXPECT_THAT(actions,
              ElementsAre("cuInit", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuMemAlloc_v2",
                          "cuMemcpyHtoD_v2", "cuModuleLoadDataEx", "cuLaunchKernel",
                          "cuCtxSynchronize", "cuMemcpyDtoH_v2", "cuMemFree_v2"));
}

TEST_F(CudaSession, CopiesAnyLengthToAnyPlace) {
  open();
  std::mt19937 random(1);
  for (const std::size_t size : {0, 1, 65'537, (1 << 20) - 1, 1 << 20, (2 << 20) + 3}) {
    std::vector<std::byte> sent(size);
    for (std::byte& byte : sent) byte = static_cast<std::byte>(random());
    const std::size_t guard = size == 0 ? 0 : random() % 300;
    const auto session = device_->open(0);
    const DeviceAddress at = session->allocate({"x", guard, size, guard}) + 2 * guard;
    std::vector<std::byte> received(size);
    session->write(at, sent);
    session->read(at, received);
    EXPECT_TRUE(received == sent) << size << " bytes";
  }
}

TEST_F(CudaSession, ServesThreadsInTurnAndLoadsAModuleOnce) {
  open();
  {
    std::vector<std::jthread> threads(4);
    for (std::uint32_t first = 0; std::jthread& thread : threads) {
      thread = std::jthread([this, first] {
        for (std::uint32_t value = first; value < 40; value += 4) EXPECT_EQ(store(value), value);
      });
      ++first;
    }
  }
  EXPECT_EQ(count("cuModuleLoadDataEx"), 1);
  EXPECT_EQ(count("cuMemFree_v2"), 40);
}

TEST_F(CudaSession, RunningOutOfMemoryIsNoVerdict) {
  open();
  EXPECT_THAT([&] { device_->open(0)->allocate({.name = "weight", .bytes = 80'000'000'000}); },
              throws_saying<CannotRun>("allocate 80,000,000,000 bytes on the GPU for weight"));
  EXPECT_EQ(store(1), 1);
  EXPECT_EQ(count("cuInit"), 1);
}

TEST_F(CudaSession, ACaseLargerThanTheGpuIsASkip) {
  open();
  EXPECT_THAT([&] { device_->open(0)->allocate({.name = "x", .bytes = 90'000'000'000}); },
              throws_saying<Unsupported>("more than the GPU's 85,899,345,920 bytes"));
  EXPECT_EQ(store(1), 1);
}

TEST_F(CudaSession, AFaultCostsOneCase) {
  open();
  EXPECT_THAT([&] { store(1, {}, 1 << 30); }, throws_fault(Cause::out_of_bounds, "store faulted"));
  EXPECT_THAT([&] { store(2, {}, 1); }, throws_fault(Cause::misaligned, "store faulted"));
  EXPECT_EQ(store(3), 3);
  EXPECT_EQ(count("cuInit"), 3);
  EXPECT_EQ(count("cuModuleLoadDataEx"), 3);
}

TEST_F(CudaSession, ASessionIsOverAfterItsFault) {
  open("cuCtxSynchronize=710");
  const auto session = device_->open(0);
  const DeviceAddress buffer = session->allocate({.bytes = 4});
  const Launch launch{.entry = "store", .arguments = {bytes_of(buffer), bytes_of(1)}};
  EXPECT_THAT([&] { session->launch(*module_, launch); },
              throws_fault(Cause::trap, "CUDA_ERROR_ASSERT"));
  EXPECT_THAT([&] { session->write(buffer, bytes_of(0)); }, throws_saying<CannotRun>("lost"));
}

TEST_F(CudaSession, AHangCostsOneCase) {
  open("cuCtxSynchronize=hang", 1s);
  EXPECT_THAT([&] { store(1); }, throws_fault(Cause::hang, "still running after 1 s"));
  EXPECT_EQ(store(2), 2);
}

TEST_F(CudaSession, ACrashedWorkerIsReplacedAndBlamesNoKernel) {
  open("cuLaunchKernel=crash");
  EXPECT_THAT([&] { store(1); }, throws_saying<CannotRun>("(Killed)\nthe double's last words"));
  EXPECT_EQ(store(2), 2);
}

TEST_F(CudaSession, AHardwareErrorBlamesNoKernel) {
  open("cuCtxSynchronize=214");
  EXPECT_THAT([&] { store(1); }, throws_saying<CannotRun>("cannot run store"));
  EXPECT_EQ(store(2), 2);
}

TEST_F(CudaSession, AFailedRestartIsTriedAgain) {
  open("cuLaunchKernel=crash");
  EXPECT_THROW(store(1), CannotRun);
  script("cuInit=100");
  EXPECT_THAT([&] { store(2); }, throws_saying<CannotRun>("sees no GPU"));
  script("");
  EXPECT_EQ(store(3), 3);
}

TEST_F(CudaSession, AsksForSharedMemoryPast48KiB) {
  open();
  EXPECT_EQ(store(1, {.shared_bytes = 49'152}), 1);
  EXPECT_EQ(count("cuFuncSetAttribute"), 0);
  EXPECT_EQ(store(2, {.shared_bytes = 49'153}), 2);
  EXPECT_EQ(store(3, {.shared_bytes = 232'448}), 3);
  EXPECT_THAT(
      [&] { store(4, {.shared_bytes = 232'449}); },
      throws_fault(Cause::launch, "232,449 bytes of shared memory, but the GPU allows 232,448"));
}

TEST_F(CudaSession, ARefusedLaunchNeedsNoRestart) {
  open();
  EXPECT_THAT([&] { store(1, {.block = {2048}}); }, throws_fault(Cause::launch, "block 2048x1x1"));
  EXPECT_EQ(store(2), 2);
  EXPECT_EQ(count("cuInit"), 1);
}

TEST_F(CudaSession, AnEmptyGridLaunchesNothing) {
  open();
  EXPECT_EQ(store(1, {.grid = {0}}), 0);
}

TEST_F(CudaSession, ChecksArgumentsBeforeTheDriverReadsThem) {
  open();
  const auto pointer = bytes_of(DeviceAddress());
  const Launch too_wide{.arguments = {pointer, pointer}};
  EXPECT_THAT([&] { store(1, too_wide); },
              throws_saying<InputError>("of [8, 4] bytes, but was given [8, 8]"));
  EXPECT_THROW(store(1, {.arguments = {pointer}}), InputError);
  EXPECT_THROW(store(1, {.arguments = {pointer, bytes_of(1), bytes_of(1)}}), InputError);
  EXPECT_THAT(calls(), Not(Contains("cuLaunchKernel")));
}

TEST_F(CudaSession, NamesAMissingKernel) {
  open();
  EXPECT_THAT([&] { store(1, {.entry = "stroe"}); }, throws_saying<CannotRun>("kernel stroe"));
}

TEST_F(CudaSession, ShowsTheJitLog) {
  open();
  module_ = device_->load({.name = "bad.cu", .ptx = "} nonsense {"});
  EXPECT_THAT([&] { store(1); }, throws_saying<CannotRun>("cannot load bad.cu"));
  EXPECT_THAT([&] { store(1); }, throws_saying<CannotRun>("\nthe double's JIT log"));
}

TEST_F(CudaSession, PrefersTheCubin) {
  open();
  module_ = device_->load({.ptx = "} nonsense {", .cubin = store_ptx});
  EXPECT_EQ(store(1), 1);
}

TEST_F(CudaSession, TakesThePtxIfTheCubinIsForAnotherGpu) {
  open();
  module_ = device_->load({.ptx = store_ptx, .cubin = "\177ELF"});
  EXPECT_EQ(store(1), 1);
}

}  // namespace
}  // namespace halfcheck
