#include <atomic>
#include <utility>

#include "runtime/bridge.hpp"
#include "runtime/cudart/cudart.hpp"

namespace halfcheck::cudart {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
// Of any thread, since the one that waits need not be the one that launched.
std::atomic<cudaError_t> deferred_fault = cudaSuccess;

void start(Needs needs) {
  static const CUresult started = cuInit(0);
  check(started);
  CUcontext context = nullptr;
  if (needs == Needs::driver || (cuCtxGetCurrent(&context), context != nullptr)) return;
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
}

}  // namespace

cudaError_t run_call(const char* name, Needs needs, int (*body)(const void*), const void* data) {
  int result = 0;
  halfcheck_enter(name);
  try {
    start(needs);
    result = body(data);
  } catch (const Failed& failed) {
    result = failed.code;
  }
  halfcheck_enter(nullptr);
  if (result != 0) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

void defer_fault(cudaError_t code) { deferred_fault = code; }

void raise_deferred_fault() { check(deferred_fault.exchange(cudaSuccess)); }

}  // namespace halfcheck::cudart

using namespace halfcheck::cudart;

// For Python, where no wait need follow a launch. Null if no fault is deferred.
extern "C" const char* halfcheck_take_fault() {
  const cudaError_t fault = deferred_fault.exchange(cudaSuccess);
  if (fault == cudaSuccess) return nullptr;
  if (last_error == fault) last_error = cudaSuccess;
  return cudaGetErrorString(fault);
}

extern "C" int halfcheck_unsupported_in_runtime(const char* name) {
  return call(name, Needs::driver, [&] { return halfcheck_unsupported(name); });
}

cudaError_t cudaGetLastError() {
  cudaError_t seen = last_error;
  deferred_fault.compare_exchange_strong(seen, cudaSuccess);
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
#define HALFCHECK_ERROR(code) \
  case code: return #code;
    HALFCHECK_ERROR(cudaSuccess)
#include "runtime_errors.inc"
    default: return "unrecognized error code";
  }
}

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaSuccess) return "no error";
  // Frameworks look for these words.
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  const char* const explained = halfcheck_explain(error);
  return explained != nullptr ? explained : cudaGetErrorName(error);
}
