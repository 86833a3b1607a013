#pragma once

#include <cublas_v2.h>

#include <string>

#include "device/cuda/blas_call.hpp"
#include "device/cuda/gpu.hpp"

namespace halfcheck {

// cuBLAS, with scalars and results in device memory. Only the worker process holds one.
class Cublas {
 public:
  // Takes the newest library that a driver of this CUDA version runs. Throws CannotRun.
  explicit Cublas(int driver_version);

  std::string version() const;
  // Binds to the current context.
  void start();
  void run(const BlasCall& blas_call, const Gpu& gpu) const;

 private:
  cublasStatus_t call(const DotCall& dot) const;
  void check(cublasStatus_t status, std::string_view action) const;

  SharedLibrary library_;
  HALFCHECK_IMPORT(library_, get_property_, cublasGetProperty);
  HALFCHECK_IMPORT(library_, get_status_name_, cublasGetStatusName);
  HALFCHECK_IMPORT(library_, create_, cublasCreate);
  HALFCHECK_IMPORT(library_, set_pointer_mode_, cublasSetPointerMode);
  HALFCHECK_IMPORT(library_, dot_, cublasDotEx);
  cublasHandle_t handle_ = nullptr;
};

}  // namespace halfcheck
