#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

// The stand-in for libcudart.so. As the real one does, it passes each call on to the driver. The
// two APIs give their errors the same numbers.
namespace halfcheck::cudart {

// Ends a call with this code.
struct Failed {
  int code;
};

inline void check(int result) {
  if (result != 0) throw Failed{result};
}

inline void require(bool holds, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!holds) throw Failed{otherwise};
}

// The driver's twin of a runtime's type, where the two are laid out alike.
template <class To, class From>
To* twin(From* pointer) {
  static_assert(sizeof(To) == sizeof(From));
  return reinterpret_cast<To*>(pointer);
}

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

enum class Needs : unsigned char { driver, context };

cudaError_t run_call(const char* name, Needs needs, int (*body)(const void*), const void* data);

// Runs a body that returns a code of either API, and keeps a failure as the thread's last error.
template <class Body>
cudaError_t call(const char* name, Needs needs, const Body& body) {
  return run_call(
      name, needs, [](const void* data) -> int { return (*static_cast<const Body*>(data))(); },
      &body);
}

template <class Body>
cudaError_t call(const char* name, const Body& body) {
  return call(name, Needs::context, body);
}

// A <<<>>> launch has no result, so the next call that waits for the device gives its fault.
void defer_fault(cudaError_t code);
void raise_deferred_fault();

// Of a __global__ function's address, or of a handle.
CUfunction find_kernel(const void* function);
// The address of a __device__ or __constant__ variable.
CUdeviceptr find_variable(const void* symbol, size_t* bytes);

CUDA_MEMCPY3D driver_copy(const cudaMemcpy3DParms& box);

}  // namespace halfcheck::cudart
