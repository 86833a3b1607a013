// An output whose type is chosen at run time, which spares a copy of each kernel for each type.
#pragma once

#include <cuda_fp8.h>

#include "pack.cuh"
#include "threads.cuh"

template <class T>
struct AnyOutput {
  enum Type : int { f32, f16, bf16, same_as_input };

  void* data;
  Type type;

  __device__ void set(int64_t index, float value) const {
    switch (type) {
      case f32: return set_as<float>(index, value);
      case f16: return set_as<__half>(index, value);
      case bf16: return set_as<__nv_bfloat16>(index, value);
      default: return set_as<T>(index, value);
    }
  }

 private:
  template <class Out>
  __device__ void set_as(int64_t index, float value) const {
    static_cast<Out*>(data)[index] = static_cast<Out>(value);
  }
};
