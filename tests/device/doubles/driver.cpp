// The machine of a libcuda.so.1 that behaves as a GPU's does: the host cannot address its memory,
// a fault shows at the next call and sticks, and a host function holds the stream.
#include "runtime/driver/driver.hpp"

#include <chrono>
#include <cstdio>
#include <future>

#include "device/doubles/script.hpp"
#include "emulator/emulator.hpp"
#include "emulator/inspection.hpp"

namespace halfcheck {
namespace {

class GpuDouble : public Machine {
 public:
  DeviceInfo info() const override { return {"cuda", "test double, not a GPU", 90}; }
  std::size_t total_memory() const override { return std::size_t{80} << 30; }

  DeviceAddress allocate(std::size_t bytes, MemoryKind /*kind*/) override {
    if (bytes > std::size_t{4} << 30) throw std::bad_alloc();  // Most of it is in use.
    const DeviceAddress begin = memory_->allocate({.name = "an allocation", .bytes = bytes});
    ranges_[begin] = {begin, bytes};
    return begin;
  }

  void release(DeviceAddress begin) override {
    ranges_.erase(begin);
    if (ranges_.empty()) memory_ = emulator_->open(0);
  }

  void register_host_memory(DeviceAddress /*begin*/, std::size_t /*bytes*/) override {
    driver::unsupported("host memory");
  }

  std::optional<MemoryRange> find(DeviceAddress address) override {
    for (const auto& [begin, range] : ranges_) {
      if (address - begin <= range.bytes) return range;
    }
    return std::nullopt;
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    tick();
    memory_->write(to, from);
  }

  void read(DeviceAddress from, std::span<std::byte> to, bool /*is_for_host*/) override {
    memory_->read(from, to);
  }

  ModuleId load(const KernelImage& image) override try {
    modules_.push_back(emulator_->load(image));
    return modules_.size() - 1;
  } catch (const std::runtime_error& error) {
    throw CannotRun(std::string("the double's JIT log: ") + error.what());
  }

  std::optional<MemoryRange> variable(ModuleId module, const std::string& name) override {
    const auto found = dynamic_cast<InspectedSession&>(*memory_).variable(*modules_[module], name);
    if (!found) return std::nullopt;
    return ranges_[found->address] = {found->address, found->bytes};
  }

  void launch(ModuleId module, const Launch& launch) override try {
    tick();
    memory_->launch(*modules_[module], launch);
  } catch (const KernelFault& fault) {
    if (fault.cause == Cause::launch) throw driver::Refused{CUDA_ERROR_INVALID_VALUE};
    sticky_ = driver::code_of(fault.cause);
  }

  void report(std::string_view /*call*/, const std::exception& /*error*/) override {}

  int intercept(const char* call) override {
    const std::string_view name = call;
    if (name == "cuCtxSynchronize") host_function_ = {};
    if (const int result = doubles::scripted(call)) return result;
    if (name.starts_with("cuEventElapsedTime") && host_function_.valid())
      return CUDA_ERROR_NOT_READY;
    return sticky_;
  }

  double milliseconds() override { return clock_; }

  void run_host_function(const std::function<void()>& function) override {
    host_function_ = std::async(std::launch::async, function);
  }

 private:
  // A made-up clock: a millisecond for each launch, copy or fill. A second instead, for a slow
  // host, unless a host function holds the stream while the work is queued.
  void tick() {
    const bool is_held =
        host_function_.valid() &&
        host_function_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
    clock_ += is_held ? 1 : 1000;
  }

  // The real driver prints a kernel's text on standard output.
  std::unique_ptr<Device> emulator_ = make_emulator(
      {.print = [](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }});
  std::unique_ptr<Session> memory_ = emulator_->open(0);
  std::map<DeviceAddress, MemoryRange> ranges_;
  std::vector<std::shared_ptr<const Module>> modules_;
  CUresult sticky_ = CUDA_SUCCESS;
  double clock_ = 0;
  std::future<void> host_function_;
};

}  // namespace

std::unique_ptr<Machine> driver::make_machine() { return std::make_unique<GpuDouble>(); }

}  // namespace halfcheck
