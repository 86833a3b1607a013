#pragma once

#include <algorithm>
#include <variant>

#include "device/cuda/cublas_options.hpp"
#include "device/device.hpp"
#include "formats/dtype.hpp"

namespace halfcheck {

struct DeviceArray {
  DeviceAddress address;
  DType dtype;
};

struct DotCall {
  static constexpr auto routine = "cublasDotEx";

  int n;
  DeviceArray x;
  int incx;
  DeviceArray y;
  int incy;
  DeviceArray result;
};

// One call for each row, with the results side by side.
struct NormCall {
  static constexpr auto routine = "cublasNrm2Ex";

  std::int64_t rows;
  int n;
  DeviceArray x;
  DeviceArray results;
};

struct AxpyCall {
  static constexpr auto routine = "cublasAxpyEx";

  int n;
  float alpha;
  DeviceArray x;
  DeviceArray y;
};

// Column-major, and with no gap between its columns or between the matrices of a batch.
struct BlasMatrix {
  DeviceArray array;
  int rows;  // As stored.
  int cols;
  bool is_transposed = false;

  // cuBLAS wants both above 0, even for an empty matrix.
  int leading_dimension() const { return std::max(rows, 1); }
  long long stride() const { return std::max(static_cast<long long>(rows) * cols, 1LL); }
};

// c = op(a) op(b)
struct BlasProduct {
  BlasMatrix a;
  BlasMatrix b;
  BlasMatrix c;
  CublasOptions options;

  int depth() const { return a.is_transposed ? a.rows : a.cols; }
};

struct GemmCall : BlasProduct {
  static constexpr auto routine = "cublasGemmEx";
};

struct BatchedGemmCall : BlasProduct {
  static constexpr auto routine = "cublasGemmStridedBatchedEx";

  int batch;
};

struct ScaledGemmCall : BlasProduct {
  static constexpr auto routine = "cublasLtMatmul";

  DeviceAddress a_scales;
  DeviceAddress b_scales;
  bool is_rowwise;  // A scale for each row of op(a) and each column of op(b).
};

// A new routine is a struct here and an overload of Cublas::call.
using BlasCall =
    std::variant<DotCall, NormCall, AxpyCall, GemmCall, BatchedGemmCall, ScaledGemmCall>;

// What a GPU's sessions are. The emulator's are not.
class BlasSession : public Session {
 public:
  // Waits for the result. Throws Refusal for an error status, Unsupported, KernelFault or
  // CannotRun.
  virtual void call(const BlasCall& call) = 0;
};

}  // namespace halfcheck
