// How a call starts and ends, and how its failure is told.
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <filesystem>

#include "runtime/bridge.hpp"
#include "runtime/driver/driver.hpp"
#include "runtime/run_log.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::driver {
namespace {

thread_local const char* runtime_call = nullptr;

struct Explanation {
  int code;
  std::string text;
};

// The latest is last. Earlier ones stay a while, since a caller may still hold their text.
std::deque<Explanation>& explanations() {
  static auto* const kept = new std::deque<Explanation>;
  return *kept;
}

CUresult fail(const char* name, CUresult code, const std::exception& error) {
  constexpr std::size_t most_kept = 64;
  constexpr std::size_t longest = 800;  // Triton copies it into 1,024 bytes.
  if (Machine* const made = state().machine) {
    made->report(runtime_call != nullptr ? runtime_call : name, error);
  } else {
    LogWriter().write({.kind = LogEntry::Kind::cannot_run, .text = error.what()});
  }
  if (explanations().size() == most_kept) explanations().pop_front();
  explanations().push_back({code, "halfcheck: " + printable(error.what()).substr(0, longest)});
  return code;
}

CUresult cannot_run(const char* name, const std::string& reason) {
  return call(name, Needs::nothing, [&] { throw CannotRun(reason); });
}

// NVIDIA's own libraries reach the driver through tables that are not documented.
std::string why_it_needs_private_tables(const std::string& file) {
  if (file.starts_with("libcudart.so")) {
    return fmt::format(
        "{} is not the CUDA {} runtime that this halfcheck stands in for: build the "
        "program with CUDA {}, or halfcheck with the program's toolkit",
        file, CUDA_VERSION / 1000, CUDA_VERSION / 1000);
  }
  return fmt::format(
      "{} holds a static CUDA runtime, which only NVIDIA's driver can serve. If it is yours, build "
      "it under `halfcheck run`, or link it with `nvcc -cudart shared` (in CMake, "
      "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared). cuBLAS, cuDNN and NVIDIA's other libraries cannot be "
      "emulated",
      file);
}

}  // namespace

State& state() {
  static auto* const instance = new State;
  return *instance;
}

Machine& machine() {
  if (state().machine == nullptr) state().machine = make_machine().release();
  return *state().machine;
}

const Architecture& architecture() { return architecture_numbered(machine().info().arch); }

std::vector<CUcontext>& context_stack() {
  // Never destroyed either, so that it outlasts the main thread's end.
  thread_local auto* const stack = new std::vector<CUcontext>;
  return *stack;
}

CUresult code_of(Cause cause) {
  switch (cause) {
    case Cause::launch: return CUDA_ERROR_INVALID_VALUE;
    case Cause::out_of_bounds:
    case Cause::use_after_free: return CUDA_ERROR_ILLEGAL_ADDRESS;
    case Cause::misaligned: return CUDA_ERROR_MISALIGNED_ADDRESS;
    case Cause::hang: return CUDA_ERROR_LAUNCH_TIMEOUT;
    default: return CUDA_ERROR_LAUNCH_FAILED;
  }
}

std::string file_holding(const void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0) return "";
  return std::filesystem::path(found.dli_fname).filename();
}

void unsupported(std::string_view what) {
  throw CannotRun(fmt::format("{} is not supported on the emulator", what));
}

CUresult run_call(const char* name, Needs needs, void (*body)(const void*), const void* data) {
  const std::scoped_lock lock(state().mutex);
  try {
    if (const int result = machine().intercept(name)) return static_cast<CUresult>(result);
    require(needs == Needs::nothing || state().is_initialised, CUDA_ERROR_NOT_INITIALIZED);
    require(needs != Needs::context || !context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
    body(data);
    return CUDA_SUCCESS;
  } catch (const Refused& refused) {
    for (Explanation& earlier : explanations()) {
      if (earlier.code == refused.code) earlier.code = 0;
    }
    return refused.code;
  } catch (const KernelFault& fault) {
    return fail(name, fault.names_line ? code_of(fault.cause) : CUDA_ERROR_INVALID_VALUE, fault);
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const NoCode& error) {
    return fail(name, error.code, error);
  } catch (const std::exception& error) {
    return fail(name, CUDA_ERROR_NOT_SUPPORTED, error);
  }
}

}  // namespace halfcheck::driver

using namespace halfcheck;
using namespace halfcheck::driver;

void halfcheck::halfcheck_use_machine(Machine* machine) { state().machine = machine; }

void halfcheck_enter(const char* call) { runtime_call = call; }

int halfcheck_unsupported(const char* what) {
  return call(what, Needs::nothing, [&] { unsupported(what); });
}

const char* halfcheck_explain(int code) {
  const std::scoped_lock lock(state().mutex);
  const std::deque<Explanation>& all = explanations();
  return code != 0 && !all.empty() && all.back().code == code ? all.back().text.c_str() : nullptr;
}

void halfcheck_note_host_ops(const char* framework) {
  LogWriter().write({.kind = LogEntry::Kind::host_ops, .text = framework});
}

void halfcheck_explain_idleness(const char* reason) {
  LogWriter().write({.kind = LogEntry::Kind::idleness, .text = reason});
}

void halfcheck_cannot_run(const char* reason) { cannot_run(__func__, reason); }

CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  const std::string caller = file_holding(__builtin_return_address(0));
  // The compilers ask only for the driver's cache, and do without.
  if (caller.starts_with("libnvrtc") || caller.starts_with("libnvJitLink"))
    return CUDA_ERROR_NOT_SUPPORTED;
  return cannot_run(__func__, why_it_needs_private_tables(caller));
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuGetErrorName(CUresult error, const char** name) {
  switch (error) {
#define HALFCHECK_ERROR(code) \
  case code: *name = #code; return CUDA_SUCCESS;
    HALFCHECK_ERROR(CUDA_SUCCESS)
#include "driver_errors.inc"
    default: *name = nullptr; return CUDA_ERROR_INVALID_VALUE;
  }
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = halfcheck_explain(error);
  return *text != nullptr ? CUDA_SUCCESS : cuGetErrorName(error, text);
}
