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
    case DType::e4m3: return CUDA_R_8F_E4M3;
    default: throw CannotRun("no cuBLAS type is known for " + name_of(dtype));
  }
}

void* pointer(const DeviceArray& array, std::int64_t element = 0) {
  return std::bit_cast<void*>(array.address + element * size_of(array.dtype));
}

cublasOperation_t operation(const BlasMatrix& matrix) {
  return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

// A compute type, with 1 and 0 in the type that it reads alpha and beta in.
struct Arithmetic {
  cublasComputeType_t type;
  const void* one;
  const void* zero;
};

Arithmetic arithmetic(const CublasOptions& options) {
  static constexpr float one = 1;
  static constexpr float zero = 0;
  static constexpr std::uint16_t half_one = 0x3C00;
  static constexpr std::uint16_t half_zero = 0;
  using enum CublasOptions::Compute;
  switch (options.compute) {
    case f16: return {CUBLAS_COMPUTE_16F, &half_one, &half_zero};
    case f16_pedantic: return {CUBLAS_COMPUTE_16F_PEDANTIC, &half_one, &half_zero};
    case f32_pedantic: return {CUBLAS_COMPUTE_32F_PEDANTIC, &one, &zero};
    case fast_tf32: return {CUBLAS_COMPUTE_32F_FAST_TF32, &one, &zero};
    case fast_bf16: return {CUBLAS_COMPUTE_32F_FAST_16BF, &one, &zero};
    case f32: break;
  }
  return {CUBLAS_COMPUTE_32F, &one, &zero};
}

cublasMath_t math_mode(const CublasOptions& options) {
  unsigned mode = CUBLAS_DEFAULT_MATH;
  if (options.math == CublasOptions::Math::pedantic) mode = CUBLAS_PEDANTIC_MATH;
  if (options.math == CublasOptions::Math::tf32) mode = CUBLAS_TF32_TENSOR_OP_MATH;
  if (!options.reduced_precision_reduction)
    mode |= CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return static_cast<cublasMath_t>(mode);
}

// What the manual recommends for Hopper, and more than enough for older GPUs.
constexpr std::uint64_t workspace_bytes = 32 << 20;

static_assert(std::is_pointer_v<decltype(static_cast<Gemm*>(cublasGemmEx))>);
static_assert(std::is_pointer_v<decltype(static_cast<BatchedGemm*>(cublasGemmStridedBatchedEx))>);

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
  if (lt_handle_ == nullptr) check(lt_create_(&lt_handle_), "start cuBLASLt");
}

std::string Cublas::enqueue(const BlasCall& blas_call, Gpu& gpu) const {
  const auto [routine, status] = std::visit(
      [&](const auto& one) { return std::pair(one.routine, call(one, gpu)); }, blas_call);
  if (status == CUBLAS_STATUS_SUCCESS) return routine;
  gpu.await(routine);
  const std::string message = fmt::format("{} returned {}", routine, get_status_name_(status));
  // These speak of the machine, not of the routine.
  if (status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED ||
      status == CUBLAS_STATUS_ARCH_MISMATCH) {
    throw CannotRun(message);
  }
  throw Refusal(message);
}

cublasStatus_t Cublas::call(const DotCall& dot, Gpu& /*gpu*/) const {
  set_modes(CUBLAS_POINTER_MODE_DEVICE);
  return dot_(handle_, dot.n, pointer(dot.x), data_type(dot.x.dtype), dot.incx, pointer(dot.y),
              data_type(dot.y.dtype), dot.incy, pointer(dot.result), data_type(dot.result.dtype),
              CUDA_R_32F);
}

cublasStatus_t Cublas::call(const NormCall& norm, Gpu& /*gpu*/) const {
  set_modes(CUBLAS_POINTER_MODE_DEVICE);
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (std::int64_t row = 0; row < norm.rows && status == CUBLAS_STATUS_SUCCESS; ++row) {
    status = norm_(handle_, norm.n, pointer(norm.x, row * norm.n), data_type(norm.x.dtype), 1,
                   pointer(norm.results, row), data_type(norm.results.dtype), CUDA_R_32F);
  }
  return status;
}

cublasStatus_t Cublas::call(const AxpyCall& axpy, Gpu& /*gpu*/) const {
  set_modes(CUBLAS_POINTER_MODE_HOST);
  return axpy_(handle_, axpy.n, &axpy.alpha, CUDA_R_32F, pointer(axpy.x), data_type(axpy.x.dtype),
               1, pointer(axpy.y), data_type(axpy.y.dtype), 1, CUDA_R_32F);
}

// Here and below, CUBLAS_GEMM_DEFAULT_TENSOR_OP would let f32 inputs drop to f16.
cublasStatus_t Cublas::call(const GemmCall& gemm, Gpu& /*gpu*/) const {
  const auto& [a, b, c, options] = static_cast<const BlasProduct&>(gemm);
  const auto [compute, one, zero] = arithmetic(options);
  set_modes(CUBLAS_POINTER_MODE_HOST, options);
  return gemm_(handle_, operation(a), operation(b), c.rows, c.cols, gemm.depth(), one,
               pointer(a.array), data_type(a.array.dtype), a.leading_dimension(), pointer(b.array),
               data_type(b.array.dtype), b.leading_dimension(), zero, pointer(c.array),
               data_type(c.array.dtype), c.leading_dimension(), compute, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t Cublas::call(const BatchedGemmCall& gemm, Gpu& /*gpu*/) const {
  const auto& [a, b, c, options] = static_cast<const BlasProduct&>(gemm);
  const auto [compute, one, zero] = arithmetic(options);
  set_modes(CUBLAS_POINTER_MODE_HOST, options);
  return batched_gemm_(handle_, operation(a), operation(b), c.rows, c.cols, gemm.depth(), one,
                       pointer(a.array), data_type(a.array.dtype), a.leading_dimension(),
                       a.stride(), pointer(b.array), data_type(b.array.dtype),
                       b.leading_dimension(), b.stride(), zero, pointer(c.array),
                       data_type(c.array.dtype), c.leading_dimension(), c.stride(), gemm.batch,
                       compute, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t Cublas::call(const ScaledGemmCall& gemm, Gpu& gpu) const {
  const auto product = describe(gemm);
  const auto a = describe(gemm.a);
  const auto b = describe(gemm.b);
  const auto c = describe(gemm.c);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      find_algorithm_(lt_handle_, product.get(), a.get(), b.get(), c.get(), c.get(),
                      preference().get(), 1, &best, &found);
  if (status != CUBLAS_STATUS_SUCCESS && status != CUBLAS_STATUS_NOT_SUPPORTED) return status;
  if (found == 0) throw Unsupported("cuBLASLt has no algorithm for this case on this GPU");

  const DeviceAddress workspace = gpu.workspace(best.workspaceSize);
  const Arithmetic in_f32 = arithmetic({});
  return lt_matmul_(lt_handle_, product.get(), in_f32.one, pointer(gemm.a.array), a.get(),
                    pointer(gemm.b.array), b.get(), in_f32.zero, pointer(gemm.c.array), c.get(),
                    pointer(gemm.c.array), c.get(), &best.algo, std::bit_cast<void*>(workspace),
                    best.workspaceSize, nullptr);
}

Cublas::Owned<cublasLtMatmulDesc_t> Cublas::describe(const ScaledGemmCall& gemm) const {
  cublasLtMatmulDesc_t created = nullptr;
  check(create_operation_(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  Owned<cublasLtMatmulDesc_t> product(created, destroy_operation_);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    return set_operation_(created, attribute, &value, sizeof value);
  };
  for (const cublasStatus_t status :
       {set(CUBLASLT_MATMUL_DESC_TRANSA, operation(gemm.a)),
        set(CUBLASLT_MATMUL_DESC_TRANSB, operation(gemm.b)),
        set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.a_scales),
        set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.b_scales),
        set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<std::int8_t>(gemm.options.fast_accum))}) {
    check(status, "describe a product");
  }
  if (!gemm.is_rowwise) return product;
#if CUBLAS_VERSION >= 120900
  constexpr std::int32_t by_row = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  if (set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, by_row) == CUBLAS_STATUS_SUCCESS &&
      set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, by_row) == CUBLAS_STATUS_SUCCESS) {
    return product;
  }
#endif
  throw Unsupported("rowwise scales need cuBLAS 12.9 or newer, both to build and to run");
}

Cublas::Owned<cublasLtMatrixLayout_t> Cublas::describe(const BlasMatrix& matrix) const {
  cublasLtMatrixLayout_t created = nullptr;
  check(create_layout_(&created, data_type(matrix.array.dtype), matrix.rows, matrix.cols,
                       matrix.leading_dimension()),
        "describe a matrix");
  return {created, destroy_layout_};
}

Cublas::Owned<cublasLtMatmulPreference_t> Cublas::preference() const {
  constexpr std::string_view action = "state a preference";
  constexpr std::uint32_t in_f32 = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  cublasLtMatmulPreference_t created = nullptr;
  check(create_preference_(&created), action);
  Owned<cublasLtMatmulPreference_t> owned(created, destroy_preference_);
  check(set_preference_(created, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes,
                        sizeof workspace_bytes),
        action);
  check(
      set_preference_(created, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &in_f32, sizeof in_f32),
      action);
  return owned;
}

void Cublas::set_modes(cublasPointerMode_t scalars, const CublasOptions& options) const {
  check(set_pointer_mode_(handle_, scalars), "set cuBLAS's pointer mode");
  check(set_math_mode_(handle_, math_mode(options)), "set cuBLAS's math mode");
}

void Cublas::check(cublasStatus_t status, std::string_view action) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw CannotRun(fmt::format("cannot {}: {}", action, get_status_name_(status)));
}

}  // namespace halfcheck
