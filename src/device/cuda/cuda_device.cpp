#include "device/cuda/cuda_device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>

#include "device/cuda/worker.hpp"
#include "device/timed_session.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// Tensors cross to the worker in pieces, so that neither side holds a second copy.
constexpr std::size_t piece_bytes = 1 << 20;

// It keeps its image, to be loaded at its first launch in each run of the worker.
struct CudaModule : Module {
  CudaModule(std::uint64_t module_id, KernelImage module_image)
      : id(module_id), image(std::move(module_image)) {}

  std::uint64_t id;
  KernelImage image;
};

class CudaSession : public BlasSession, public TimedSession, public LauncherSession {
 public:
  CudaSession(Worker& worker, std::mutex& turn) : worker_(worker), turn_(turn) {
    if (worker_.is_running()) return;
    worker_.start();
    try {
      worker_.open_gpu();
    } catch (const CannotRun&) {
      worker_.stop();  // The driver remembers a failed start for the life of a process.
      throw;
    }
  }

  ~CudaSession() override {
    try {
      if (worker_.is_running()) worker_.ask({protocol::ReleaseAll()});
    } catch (const std::exception&) {
      worker_.stop();
    }
  }

  DeviceAddress allocate(const Allocation& allocation) override {
    const std::size_t bytes = allocation.guard_before + allocation.bytes + allocation.guard_after;
    return worker_.ask({protocol::Allocate{bytes}, {allocation.name}}).head.number;
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    for (std::size_t done = 0; done < from.size(); done += piece_bytes) {
      const std::size_t bytes = std::min(piece_bytes, from.size() - done);
      worker_.ask({protocol::Write{to + done}, {protocol::as_string(from.subspan(done, bytes))}});
    }
  }

  void read(DeviceAddress from, std::span<std::byte> to) override {
    for (std::size_t done = 0; done < to.size(); done += piece_bytes) {
      const std::size_t bytes = std::min(piece_bytes, to.size() - done);
      const protocol::Reply reply = worker_.ask({protocol::Read{from + done, bytes}});
      std::memcpy(&to[done], reply.strings[0].data(), bytes);
    }
  }

  void launch(const Module& module, const Launch& launch) override {
    const auto& ours = dynamic_cast<const CudaModule&>(module);
    worker_.load(ours.id, ours.image);
    worker_.ask({protocol::head_of(ours.id, launch), protocol::strings_of(launch)});
    has_launched_ = true;
  }

  void call(const LauncherLibrary& library, const Launch& call) override {
    worker_.load(library);
    worker_.ask({protocol::CallLauncher{library.id}, protocol::strings_of(call)});
    has_launched_ = true;
  }

  void call(const BlasCall& call) override {
    worker_.ask({protocol::StartBlas()});
    worker_.ask({call});
    has_launched_ = true;
  }

  void record() override { worker_.ask({protocol::Record()}); }

  std::optional<double> seconds() override {
    if (!has_launched_) return std::nullopt;
    const auto repeat = [&] {
      return static_cast<double>(worker_.ask({protocol::Repeat()}).head.number) / 1e9;
    };
    const bool is_slow = repeat() > 0.1;  // The warm-up.
    std::vector<double> times(is_slow ? 3 : 9);
    std::ranges::generate(times, repeat);
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  bool has_launched_ = false;
  Worker& worker_;
  std::scoped_lock<std::mutex> turn_;
};

class CudaDevice : public Device {
 public:
  explicit CudaDevice(std::chrono::milliseconds kernel_limit) : worker_(kernel_limit) {
    worker_.start();
    info_ = worker_.open_gpu();
  }

  DeviceInfo info() const override { return info_; }

  std::shared_ptr<const Module> load(const KernelImage& image) override {
    return std::make_shared<CudaModule>(modules_++, image);
  }

  std::unique_ptr<Session> open(std::uint64_t /*schedule_seed*/) override {
    return std::make_unique<CudaSession>(worker_, turn_);
  }

 private:
  Worker worker_;
  std::mutex turn_;
  DeviceInfo info_;
  std::atomic<std::uint64_t> modules_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(std::chrono::milliseconds kernel_limit) {
  return std::make_unique<CudaDevice>(kernel_limit);
}

std::vector<std::pair<std::string, std::string>> describe_cuda() {
  Worker worker({});
  const auto or_error = [&](const auto& describe) -> std::string {
    try {
      if (!worker.is_running()) worker.start();
      return describe();
    } catch (const std::exception& error) {
      return error.what();
    }
  };
  const std::string driver =
      or_error([&] { return worker.ask({protocol::DescribeDriver()}).strings[0]; });
  const std::string gpu = or_error([&] {
    const DeviceInfo info = worker.open_gpu();
    return fmt::format("{} (sm_{})", info.name, info.arch);
  });
  return {{"driver", driver},
          {"GPU", gpu == driver ? "none" : gpu},  // The same error need not be read twice.
          {"cuBLAS", or_error([&] { return worker.ask({protocol::DescribeBlas()}).strings[0]; })}};
}

}  // namespace halfcheck
