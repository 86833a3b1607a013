#include "device/cuda/worker.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

using namespace protocol;

// For all but kernels. Starting a cold GPU or compiling a large module can take minutes.
constexpr std::chrono::minutes driver_limit(5);
constexpr std::chrono::seconds exit_limit(10);

bool runs_subject(const Request& request) {
  return std::holds_alternative<Run>(request) || std::holds_alternative<BlasCall>(request) ||
         std::holds_alternative<CallLauncher>(request) || std::holds_alternative<Repeat>(request);
}

}  // namespace

Worker::~Worker() {
  try {
    // An orderly exit lets compute-sanitizer and profilers write their reports.
    if (process_) process_->finish(deadline_in(exit_limit));
  } catch (const ProcessFailure&) {
    stop();
  }
}

void Worker::start() {
  modules_.clear();
  libraries_.clear();
  process_.emplace(std::vector<std::string>{std::filesystem::read_symlink("/proc/self/exe"),
                                            std::string(worker_flag)});
  try {
    const Deadline deadline = deadline_in(driver_limit);
    while (process_->read_line(deadline) != greeting) {
    }
  } catch (const ProcessFailure& failure) {
    const std::string message = with_log(fmt::format("the GPU worker {}", failure.what()));
    stop();
    throw CannotRun(message);
  }
}

DeviceInfo Worker::open_gpu() {
  const Reply reply = ask({Open()});
  return {.kind = "cuda", .name = reply.strings[0], .arch = static_cast<int>(reply.head.number)};
}

void Worker::load(std::uint64_t module, const KernelImage& image) {
  if (modules_.contains(module)) return;
  ask({Load{module}, {image.name, image.ptx, image.cubin}});
  modules_.insert(module);
}

void Worker::load(const LauncherLibrary& library) {
  if (libraries_.contains(library.id)) return;
  ask({LoadLaunchers{library.id}, {library.name, library.bytes}});
  libraries_.insert(library.id);
}

Reply Worker::ask(const Question& question) {
  if (!is_running()) throw CannotRun("the GPU worker has stopped, and its memory is lost");
  Reply reply = exchange(question);
  if (reply.head.outcome == Outcome::done) {
    process_->take_log();  // It would be taken for part of a later error.
    return reply;
  }
  const std::string message = with_log(reply.strings[0]);
  if (reply.head.needs_restart) stop();
  switch (reply.head.outcome) {
    case Outcome::fault:
      throw KernelFault(find_cause(reply.strings[1]).value_or(Cause::crash), message);
    case Outcome::refusal: throw Refusal(message);
    case Outcome::unsupported: throw Unsupported(message);
    case Outcome::input_error: throw InputError(message);
    default: throw CannotRun(message);
  }
}

// A worker that gives no reply is answered for.
Reply Worker::exchange(const Question& question) {
  const auto lost = [](Outcome outcome, std::vector<std::string> strings) {
    return Reply{{.outcome = outcome, .needs_restart = true}, std::move(strings)};
  };
  const bool is_subject = runs_subject(question.head);
  const Deadline deadline = deadline_in(is_subject ? kernel_limit_ : driver_limit);
  try {
    question.send([&](std::string_view bytes) { process_->write(bytes, deadline); });
    return Reply::receive([&](std::span<std::byte> bytes) { process_->read(bytes, deadline); });
  } catch (const ProcessTimeout&) {
    if (!is_subject) return lost(Outcome::cannot_run, {"the NVIDIA driver stopped answering"});
    const double seconds = std::chrono::duration<double>(kernel_limit_).count();
    return lost(Outcome::fault, {fmt::format("the kernel was still running after {:g} s", seconds),
                                 name_of(Cause::hang)});
  } catch (const ProcessFailure& failure) {
    // Launchers and cuBLAS run host code, so they can crash the worker. A kernel cannot.
    if (std::holds_alternative<CallLauncher>(question.head)) {
      return lost(Outcome::fault, {fmt::format("the launcher {}; {}", failure.what(), crash_advice),
                                   name_of(Cause::crash)});
    }
    const bool is_blas = std::holds_alternative<BlasCall>(question.head);
    return lost(is_blas ? Outcome::fault : Outcome::cannot_run,
                {fmt::format("the GPU worker {}", failure.what()), name_of(Cause::crash)});
  }
}

std::string Worker::with_log(const std::string& message) {
  std::string log = process_->take_log();
  while (log.ends_with('\n')) log.pop_back();
  return log.empty() ? message : message + "\n" + log;
}

}  // namespace halfcheck
