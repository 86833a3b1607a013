// A stand-in for libcublas.so.13 over the driver's double. cublas_v2.h checks each prototype.
#include <cublas_v2.h>
#include <cuda.h>

#include <bit>
#include <string>
#include <vector>

#include "device/doubles/script.hpp"

namespace {

cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;

cublasStatus_t scripted(const char* symbol) {
  return static_cast<cublasStatus_t>(halfcheck::doubles::scripted(symbol));
}

template <typename T>
std::vector<T> fetch(const void* address, int n, int step) {
  std::vector<T> values(n > 0 ? 1 + static_cast<std::size_t>(n - 1) * step : 0);
  if (n > 0) {
    cuMemcpyDtoH(values.data(), std::bit_cast<CUdeviceptr>(address), values.size() * sizeof(T));
  }
  return values;
}

template <typename T>
cublasStatus_t dot(int n, const void* x, int incx, const void* y, int incy, void* result) {
  const std::vector<T> xs = fetch<T>(x, n, incx);
  const std::vector<T> ys = fetch<T>(y, n, incy);
  float sum = 0;
  for (std::ptrdiff_t i = 0; i < n; ++i) {
    sum += static_cast<float>(xs[i * incx]) * static_cast<float>(ys[i * incy]);
  }
  const T rounded(sum);
  cuMemcpyHtoD(std::bit_cast<CUdeviceptr>(result), &rounded, sizeof rounded);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cublasGetStatusName(cublasStatus_t status) {
  static std::string text;
  text = "DOUBLE_STATUS_" + std::to_string(status);
  return text.c_str();
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int* value) {
  *value = type == MAJOR_VERSION ? 13 : 0;
  return scripted(__func__);
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (const cublasStatus_t status = scripted(__func__)) return status;
  if (cuCtxSynchronize() != CUDA_SUCCESS) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = reinterpret_cast<cublasHandle_t>(&pointer_mode);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  pointer_mode = mode;
  return scripted(__func__);
}

cublasStatus_t cublasDotEx(cublasHandle_t handle, int n, const void* x, cudaDataType x_type,
                           int incx, const void* y, cudaDataType y_type, int incy, void* result,
                           cudaDataType result_type, cudaDataType execution_type) {
  if (const cublasStatus_t status = scripted(__func__)) return status;
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (pointer_mode != CUBLAS_POINTER_MODE_DEVICE) return CUBLAS_STATUS_INVALID_VALUE;
  if (y_type != x_type || result_type != x_type || execution_type != CUDA_R_32F) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  switch (x_type) {
    case CUDA_R_32F: return dot<float>(n, x, incx, y, incy, result);
    case CUDA_R_16F: return dot<__half>(n, x, incx, y, incy, result);
    case CUDA_R_16BF: return dot<__nv_bfloat16>(n, x, incx, y, incy, result);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
