#include "subjects/launcher/emulated_calls.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <utility>

#include "support/errors.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using namespace helper_protocol;

}  // namespace

EmulatedCalls::~EmulatedCalls() {
  if (!helper_) return;
  try {
    helper_->write(as_bytes(Order{EndCase()}), deadline_in(launchers_.time_limit()));
    helper_->take_log();  // It would be taken for part of a later error.
    launchers_.put_back(*library_, std::move(helper_));
  } catch (const ProcessFailure&) {
    helper_.reset();
  }
}

void EmulatedCalls::call(const LauncherLibrary& library, const Launch& call) {
  library_ = &library;
  if (!helper_) helper_ = launchers_.take_helper(library);
  if (!helper_) start_helper();
  Request request = exchange({Call(), protocol::strings_of(call)});
  while (true) {
    const Order answer =
        std::visit([&](const auto& head) { return serve(head, request.strings); }, request.head);
    if (std::holds_alternative<Done>(request.head)) return;
    request = exchange(answer);
  }
}

// Its library's static variables are made now, and belong to no case.
void EmulatedCalls::start_helper() {
  helper_ = std::make_unique<Process>(
      Strings{std::filesystem::read_symlink("/proc/self/exe"), std::string(helper_flag)});
  const auto time_for_case = std::exchange(time_left_, std::chrono::minutes(1));
  Request request;
  try {
    request = exchange({Start{emulator_.info().arch}, {library_->name, library_->bytes}});
  } catch (const KernelFault& fault) {
    throw CannotRun(fmt::format("as {} was loaded, {}", library_->name, fault.what()));
  }
  time_left_ = time_for_case;
  if (std::holds_alternative<Done>(request.head)) return;
  const std::string message = with_log(
      std::holds_alternative<Failed>(request.head)
          ? request.strings[0]
          : library_->name + " uses the GPU to initialise a global variable, before any case");
  helper_.reset();
  throw CannotRun(message);
}

Request EmulatedCalls::exchange(const Order& order) {
  const Deadline deadline = std::chrono::steady_clock::now() + time_left_;
  const auto lost = [&](Cause cause, const std::string& what) {
    const std::string message = with_log(fmt::format("the launcher {}; {}", what, crash_advice));
    helper_.reset();
    return KernelFault(cause, message);
  };
  try {
    helper_->write(as_bytes(order), deadline);
    Request request =
        Request::receive([&](std::span<std::byte> bytes) { helper_->read(bytes, deadline); });
    time_left_ = deadline - std::chrono::steady_clock::now();
    return request;
  } catch (const ProcessTimeout&) {
    launchers_.note_hang();
    throw lost(Cause::hang, "did not return in time");
  } catch (const ProcessFailure& failure) {
    throw lost(Cause::crash, failure.what());
  }
}

std::string EmulatedCalls::with_log(const std::string& message) {
  std::string log = helper_->take_log();
  while (log.ends_with('\n')) log.pop_back();
  return log.empty() ? message : message + "\n" + log;
}

Order EmulatedCalls::serve(Done, const Strings& strings) {
  if (strings[0].empty()) return {};
  throw Refusal(with_log("the launcher " + strings[0]));
}

Order EmulatedCalls::serve(Failed request, const Strings& strings) {
  if (request.cause == Cause::none) throw CannotRun(strings[0]);
  throw KernelFault(request.cause, strings[0]);
}

Order EmulatedCalls::serve(Allocate request, const Strings&) {
  return {Answer{memory_.allocate(request.bytes)}};
}

Order EmulatedCalls::serve(Release request, const Strings&) {
  memory_.release(request.begin);
  return {};
}

Order EmulatedCalls::serve(Find request, const Strings&) {
  const LauncherMemory::Buffer* buffer = memory_.find(request.address);
  return {buffer != nullptr ? Answer{buffer->begin, buffer->bytes} : Answer()};
}

Order EmulatedCalls::serve(Load request, const Strings& strings) {
  const Module* module = strings.empty()
                             ? launchers_.find_module(request.hash)
                             : &launchers_.add_module(request.hash, strings[0], emulator_);
  if (module == nullptr) return {};
  modules_.push_back(module);
  return {Answer{modules_.size()}};
}

Order EmulatedCalls::serve(Variable request, const Strings& strings) {
  const auto variable = session_.variable(*modules_.at(request.module - 1), strings[0]);
  if (!variable) return {};
  const auto [begin, bytes] = *variable;
  memory_.add({source_name(strings[0]), begin, bytes});
  return {Answer{begin, bytes}};
}

Order EmulatedCalls::serve(Read request, const Strings&) {
  Order answer{.strings = {std::string(request.bytes, '\0')}};
  memory_.read(request.from, std::as_writable_bytes(std::span(answer.strings[0])));
  return answer;
}

Order EmulatedCalls::serve(Write request, const Strings& strings) {
  memory_.write(request.to, std::as_bytes(std::span(strings[0])));
  return {};
}

Order EmulatedCalls::serve(const Run& request, const Strings& strings) {
  // Each launch of a run in part may take seconds.
  constexpr std::int64_t most_in_part = 16;
  constexpr std::int64_t most = 100'000;
  if (++launches_ > most_in_part && memory_.is_partial())
    throw Unsupported("the launcher makes so many launches that it cannot be run in part");
  if (launches_ > most)
    throw Unsupported(fmt::format("the launcher makes more than {} launches", grouped(most)));
  const Module& module = *modules_.at(request.module - 1);
  launchers_.note_launch(module, strings[0]);
  launch_as(spelled_name(strings[0]), session_, module, protocol::launch_of(request, strings));
  return {};
}

void launch_as(const std::string& name, Session& session, const Module& module,
               const Launch& launch) try {
  session.launch(module, launch);
} catch (const KernelFault& fault) {
  throw with_name(fault, launch.entry, name);
}

}  // namespace halfcheck
