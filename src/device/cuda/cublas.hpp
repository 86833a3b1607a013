#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include <memory>
#include <string>

#include "device/cuda/blas_call.hpp"
#include "device/cuda/gpu.hpp"

namespace halfcheck {

// The header overloads these two names, so decltype cannot give their types. cublas.cpp checks
// them.
using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                            const void*, const void*, cudaDataType, int, const void*, cudaDataType,
                            int, const void*, void*, cudaDataType, int, cublasComputeType_t,
                            cublasGemmAlgo_t);
using BatchedGemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                   int, const void*, const void*, cudaDataType, int, long long,
                                   const void*, cudaDataType, int, long long, const void*, void*,
                                   cudaDataType, int, long long, int, cublasComputeType_t,
                                   cublasGemmAlgo_t);

// cuBLAS, and the cuBLASLt that it loads. Only the worker process holds one.
class Cublas {
 public:
  // Takes the newest library that a driver of this CUDA version runs. Throws CannotRun.
  explicit Cublas(int driver_version);

  std::string version() const;
  // Binds to the current context.
  void start();
  // Returns the routine's name.
  std::string enqueue(const BlasCall& blas_call, Gpu& gpu) const;

 private:
  // Each returns the routine's status, and throws if it cannot get as far as calling it.
  cublasStatus_t call(const DotCall& dot, Gpu& gpu) const;
  cublasStatus_t call(const NormCall& norm, Gpu& gpu) const;
  cublasStatus_t call(const AxpyCall& axpy, Gpu& gpu) const;
  cublasStatus_t call(const GemmCall& gemm, Gpu& gpu) const;
  cublasStatus_t call(const BatchedGemmCall& gemm, Gpu& gpu) const;
  cublasStatus_t call(const ScaledGemmCall& gemm, Gpu& gpu) const;

  template <class Object>
  using Owned = std::unique_ptr<std::remove_pointer_t<Object>, cublasStatus_t (*)(Object)>;
  Owned<cublasLtMatmulDesc_t> describe(const ScaledGemmCall& gemm) const;
  Owned<cublasLtMatrixLayout_t> describe(const BlasMatrix& matrix) const;
  Owned<cublasLtMatmulPreference_t> preference() const;

  void set_modes(cublasPointerMode_t scalars, const CublasOptions& options = {}) const;
  void check(cublasStatus_t status, std::string_view action) const;

  SharedLibrary library_;
  HALFCHECK_IMPORT(library_, get_property_, cublasGetProperty);
  HALFCHECK_IMPORT(library_, get_status_name_, cublasGetStatusName);
  HALFCHECK_IMPORT(library_, create_, cublasCreate);
  HALFCHECK_IMPORT(library_, set_pointer_mode_, cublasSetPointerMode);
  HALFCHECK_IMPORT(library_, dot_, cublasDotEx);
  HALFCHECK_IMPORT(library_, set_math_mode_, cublasSetMathMode);
  HALFCHECK_IMPORT(library_, norm_, cublasNrm2Ex);
  HALFCHECK_IMPORT(library_, axpy_, cublasAxpyEx);
  HALFCHECK_IMPORT(library_, lt_create_, cublasLtCreate);
  HALFCHECK_IMPORT(library_, create_operation_, cublasLtMatmulDescCreate);
  HALFCHECK_IMPORT(library_, set_operation_, cublasLtMatmulDescSetAttribute);
  HALFCHECK_IMPORT(library_, destroy_operation_, cublasLtMatmulDescDestroy);
  HALFCHECK_IMPORT(library_, create_layout_, cublasLtMatrixLayoutCreate);
  HALFCHECK_IMPORT(library_, destroy_layout_, cublasLtMatrixLayoutDestroy);
  HALFCHECK_IMPORT(library_, create_preference_, cublasLtMatmulPreferenceCreate);
  HALFCHECK_IMPORT(library_, set_preference_, cublasLtMatmulPreferenceSetAttribute);
  HALFCHECK_IMPORT(library_, destroy_preference_, cublasLtMatmulPreferenceDestroy);
  HALFCHECK_IMPORT(library_, find_algorithm_, cublasLtMatmulAlgoGetHeuristic);
  HALFCHECK_IMPORT(library_, lt_matmul_, cublasLtMatmul);
  Gemm* gemm_ = library_.find<Gemm>(GemmCall::routine);
  BatchedGemm* batched_gemm_ = library_.find<BatchedGemm>(BatchedGemmCall::routine);
  cublasHandle_t handle_ = nullptr;
  cublasLtHandle_t lt_handle_ = nullptr;
};

}  // namespace halfcheck
