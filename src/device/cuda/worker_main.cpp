#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "device/cuda/cublas.hpp"
#include "device/cuda/cuda_device.hpp"
#include "device/cuda/gpu.hpp"
#include "device/cuda/loaded_launchers.hpp"
#include "device/cuda/protocol.hpp"
#include "device/cuda/stopwatch.hpp"

namespace halfcheck {
namespace {

using namespace protocol;
using Strings = std::vector<std::string>;
using Step = std::function<std::string()>;  // Enqueues some work, and returns its name.

class Server {
 public:
  Reply answer(const Question& question) {
    try {
      return std::visit([&](const auto& request) { return serve(request, question.strings); },
                        question.head);
    } catch (const KernelFault& fault) {
      return failure(Outcome::fault, {fault.what(), name_of(fault.cause)});
    } catch (const Refusal& refusal) {
      return failure(Outcome::refusal, {refusal.what()});
    } catch (const Unsupported& why) {
      return failure(Outcome::unsupported, {why.what()});
    } catch (const InputError& error) {
      return failure(Outcome::input_error, {error.what()});
    } catch (const CannotRun& error) {
      return failure(Outcome::cannot_run, {error.what()});
    }
  }

 private:
  Reply failure(Outcome outcome, Strings strings) const {
    return {{.outcome = outcome, .needs_restart = gpu_ && !gpu_->is_usable()}, std::move(strings)};
  }

  const Driver& driver() { return driver_ ? *driver_ : driver_.emplace(); }
  Gpu& gpu() { return gpu_ ? *gpu_ : gpu_.emplace(driver()); }
  Cublas& cublas() {
    return cublas_ ? *cublas_ : cublas_.emplace(gpu_ ? driver().version() : CUDA_VERSION);
  }

  Reply serve(DescribeDriver, const Strings&) {
    return {.strings = {"for CUDA " + cuda_version_text(driver().version())}};
  }

  Reply serve(DescribeBlas, const Strings&) { return {.strings = {cublas().version()}}; }

  Reply serve(Open, const Strings&) {
    const DeviceInfo info = gpu().info();
    return {{.number = static_cast<std::uint64_t>(info.arch)}, {info.name}};
  }

  Reply serve(const Allocate& request, const Strings& strings) {
    return {{.number = gpu().allocate(request.bytes, strings[0])}};
  }

  Reply serve(ReleaseAll, const Strings&) {
    is_recording_ = false;
    recorded_.clear();
    stopwatch_.reset();
    gpu().release_all();
    return {};
  }

  Reply serve(const Write& request, const Strings& strings) {
    gpu().write(request.to, strings[0]);
    return {};
  }

  Reply serve(const Read& request, const Strings&) {
    Reply reply;
    reply.strings.push_back(gpu().read(request.from, request.bytes));
    return reply;
  }

  Reply serve(const Load& request, const Strings& strings) {
    gpu().load(request.module, {.name = strings[0], .ptx = strings[1], .cubin = strings[2]});
    return {};
  }

  Reply serve(const Run& request, const Strings& strings) {
    return run([this, module = request.module, launch = launch_of(request, strings)] {
      gpu().enqueue(module, launch);
      return launch.entry;
    });
  }

  // The library's CUDA runtime adopts the context that is current, so it sees our memory.
  Reply serve(const LoadLaunchers& request, const Strings& strings) {
    launchers_.try_emplace(request.library, strings[0], strings[1]);
    return {};
  }

  Reply serve(const CallLauncher& request, const Strings& strings) {
    return run([this, &library = launchers_.at(request.library), strings] {
      constexpr auto culprit = "a kernel of the launcher";
      const CallOutcome outcome = library.call(strings);
      if (outcome.launch_error == 0 && outcome.refusal[0] == '\0') return culprit;
      gpu().await(culprit);
      gpu().check_runtime_launch(outcome.launch_error, culprit);
      throw Refusal(fmt::format("the launcher {}", outcome.refusal.data()));
    });
  }

  Reply serve(StartBlas, const Strings&) {
    cublas().start();
    return {};
  }

  Reply serve(const BlasCall& call, const Strings&) {
    return run([this, call] { return cublas().enqueue(call, gpu()); });
  }

  Reply serve(Record, const Strings&) {
    is_recording_ = true;
    return {};
  }

  Reply serve(Repeat, const Strings&) {
    if (!stopwatch_) throw CannotRun("nothing was launched, so nothing can be timed");
    const double seconds = stopwatch_->seconds([&] {
      for (const Step& step : recorded_) step();
    });
    return {{.number = static_cast<std::uint64_t>(std::llround(seconds * 1e9))}};
  }

  Reply run(const Step& step) {
    if (is_recording_) {
      if (!stopwatch_) stopwatch_.emplace(driver(), gpu());
      recorded_.push_back(step);
    }
    gpu().await(step());
    return {};
  }

  std::optional<Driver> driver_;
  std::optional<Gpu> gpu_;
  std::optional<Cublas> cublas_;
  std::map<std::uint64_t, LoadedLaunchers> launchers_;
  bool is_recording_ = false;
  std::vector<Step> recorded_;
  std::optional<Stopwatch> stopwatch_;
};

void read_or_exit(std::span<std::byte> bytes) {
  if (std::fread(bytes.data(), 1, bytes.size(), stdin) != bytes.size()) std::exit(EXIT_SUCCESS);
}

}  // namespace

void serve_if_cuda_worker(int argc, char** argv) {
  if (argc != 2 || argv[1] != worker_flag) return;

  // A kernel's printf goes to standard output, so replies move to a descriptor of their own.
  std::FILE* replies = fdopen(dup(STDOUT_FILENO), "w");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // So that a launcher's last words outlive its crash.
  fmt::print(replies, "\n{}\n", greeting);

  Server server;
  while (std::fflush(replies) == 0) {
    server.answer(Question::receive(read_or_exit)).send([&](std::string_view bytes) {
      std::fwrite(bytes.data(), 1, bytes.size(), replies);
    });
    std::fflush(stdout);
  }
  std::exit(EXIT_FAILURE);
}

}  // namespace halfcheck
