#include "device/cuda/cublas.hpp"

#include <bit>

namespace halfcheck {
namespace {

SharedLibrary load_cublas(int driver_version) {
  const bool runs_13 = driver_version >= 13000;
  for (const char* folder :
       {"", HALFCHECK_TOOLKIT "/lib/", HALFCHECK_TOOLKIT "/lib64/", "/usr/local/cuda/lib64/"}) {
    for (int major = runs_13 ? 13 : 12; major >= 12; --major) {
      SharedLibrary library(fmt::format("{}libcublas.so.{}", folder, major));
      if (library.is_loaded()) return library;
      if (!library.is_absent()) throw CannotRun("cuBLAS is broken: " + library.error());
    }
  }
  throw CannotRun(fmt::format(
      "{} was not found; add its folder to LD_LIBRARY_PATH",
      runs_13 ? "libcublas.so.13 or .12" : "libcublas.so.12, which this driver needs,"));
}

cudaDataType data_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return CUDA_R_32F;
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    default: throw CannotRun("no cuBLAS type is known for " + name_of(dtype));
  }
}

void* pointer(const DeviceArray& array) { return std::bit_cast<void*>(array.address); }

}  // namespace

Cublas::Cublas(int driver_version) : library_(load_cublas(driver_version)) {}

std::string Cublas::version() const {
  const auto part = [this](libraryPropertyType which) {
    int value = 0;
    check(get_property_(which, &value), "query cuBLAS");
    return value;
  };
  return fmt::format("{}.{}.{}", part(MAJOR_VERSION), part(MINOR_VERSION), part(PATCH_LEVEL));
}

void Cublas::start() {
  if (handle_ == nullptr) check(create_(&handle_), "start cuBLAS");
  check(set_pointer_mode_(handle_, CUBLAS_POINTER_MODE_DEVICE), "start cuBLAS");
}

void Cublas::run(const BlasCall& blas_call, const Gpu& gpu) const {
  const auto [routine, status] =
      std::visit([this](const auto& one) { return std::pair(one.routine, call(one)); }, blas_call);
  gpu.await(routine);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = fmt::format("{} returned {}", routine, get_status_name_(status));
  // These speak of the machine, not of the routine.
  if (status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED ||
      status == CUBLAS_STATUS_ARCH_MISMATCH) {
    throw CannotRun(message);
  }
  throw Refusal(message);
}

cublasStatus_t Cublas::call(const DotCall& dot) const {
  return dot_(handle_, dot.n, pointer(dot.x), data_type(dot.x.dtype), dot.incx, pointer(dot.y),
              data_type(dot.y.dtype), dot.incy, pointer(dot.result), data_type(dot.result.dtype),
              data_type(dot.execution));
}

void Cublas::check(cublasStatus_t status, std::string_view action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw CannotRun(fmt::format("cannot {}: {}", action, get_status_name_(status)));
}

}  // namespace halfcheck
