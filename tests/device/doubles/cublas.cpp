// A stand-in for libcublas.so.13 and libcublasLt.so.13 over the driver's double. NVIDIA's headers
// check each prototype. It refuses what the manual does, and uses each licence to lose accuracy.
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "device/doubles/script.hpp"
#include "tensor/tensor.hpp"

struct cublasContext {
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  unsigned math = CUBLAS_DEFAULT_MATH;
};

namespace {

using halfcheck::DType;
using halfcheck::Tensor;
using std::int64_t;

cublasStatus_t scripted(const char* symbol) {
  return static_cast<cublasStatus_t>(halfcheck::doubles::scripted(symbol));
}

// Runs the body of a routine that takes a handle.
cublasStatus_t routine(const char* symbol, const void* handle, const auto& body) {
  if (const cublasStatus_t status = scripted(symbol)) return status;
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  try {
    body();
  } catch (const cublasStatus_t& status) {
    return status;
  }
  return CUBLAS_STATUS_SUCCESS;
}

void require(bool condition, cublasStatus_t otherwise = CUBLAS_STATUS_INVALID_VALUE) {
  if (!condition) throw otherwise;
}

void require_listed(bool condition) { require(condition, CUBLAS_STATUS_NOT_SUPPORTED); }

DType dtype_of(cudaDataType type) {
  static const std::map<cudaDataType, DType> dtypes = {{CUDA_R_32F, DType::f32},
                                                       {CUDA_R_16F, DType::f16},
                                                       {CUDA_R_16BF, DType::bf16},
                                                       {CUDA_R_8F_E4M3, DType::e4m3}};
  require_listed(dtypes.contains(type));
  return dtypes.at(type);
}

struct Array {
  const void* address;
  cudaDataType type;

  CUdeviceptr at(int64_t element) const {
    return std::bit_cast<CUdeviceptr>(address) + element * size_of(dtype_of(type));
  }

  std::vector<double> read(int64_t count, int64_t first = 0) const {
    Tensor stored({dtype_of(type), {count}});
    std::vector<double> values(count);
    if (count == 0) return values;
    require(cuMemcpyDtoH(stored.bytes().data(), at(first), stored.bytes().size()) == CUDA_SUCCESS,
            CUBLAS_STATUS_EXECUTION_FAILED);
    stored.read(0, values);
    return values;
  }

  void write(const std::vector<double>& values, int64_t first = 0) const {
    if (values.empty()) return;
    const Tensor stored({dtype_of(type), {std::ssize(values)}}, values);
    require(cuMemcpyHtoD(at(first), stored.bytes().data(), stored.bytes().size()) == CUDA_SUCCESS,
            CUBLAS_STATUS_EXECUTION_FAILED);
  }
};

int64_t span_of(int n, int step) { return n > 0 ? 1 + static_cast<int64_t>(n - 1) * step : 0; }

// Only the pointer modes that halfcheck uses are modelled: results on the device, alpha on the
// host.
void require_vector_types(cublasHandle_t handle, cublasPointerMode_t mode,
                          const std::set<cudaDataType>& types, cudaDataType execution) {
  require(handle->pointer_mode == mode);
  require_listed(types.size() == 1 && !types.contains(CUDA_R_8F_E4M3) && execution == CUDA_R_32F);
}

template <class Half>
float narrowed(float value) {
  return static_cast<float>(Half(value));
}

float truncated(float value, int fraction_bits) {
  if (std::isnan(value)) return value;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & ~0U << (23 - fraction_bits));
}

float unchanged(float value) { return value; }

struct Arithmetic {
  int operand_bits = 23;
  float (*each_sum)(float) = unchanged;
  float (*each_half_of_k)(float) = unchanged;
};

struct Matrix {
  Array array;
  int64_t ld;
  cublasOperation_t operation = CUBLAS_OP_N;
  int64_t stride = 0;

  bool is_transposed() const { return operation != CUBLAS_OP_N; }
  void require_room(int64_t rows, int64_t cols) const {
    require(ld >= std::max<int64_t>(1, is_transposed() ? cols : rows));
  }
  std::vector<double> read(int64_t rows, int64_t cols, int64_t batch) const {
    if (is_transposed()) std::swap(rows, cols);
    return array.read(rows * cols == 0 ? 0 : ld * (cols - 1) + rows, batch * stride);
  }
  int64_t index(int64_t row, int64_t col) const {
    return is_transposed() ? row * ld + col : col * ld + row;
  }
};

struct Product {
  Matrix a, b, c;
  int64_t m, n, k;
  int64_t batches = 1;

  // c[i, j] = scale(i, j) * (op(a) op(b))[i, j]
  void compute(const Arithmetic& arithmetic, const auto& scale) const {
    require(std::min({m, n, k, batches}) >= 0);
    a.require_room(m, k);
    b.require_room(k, n);
    c.require_room(m, n);
    for (int64_t batch = 0; batch < batches; ++batch) {
      const std::vector<double> left = a.read(m, k, batch);
      const std::vector<double> right = b.read(k, n, batch);
      const auto sum = [&](int64_t i, int64_t j, int64_t first, int64_t end) {
        float total = 0;
        for (int64_t at = first; at < end; ++at) {
          total = arithmetic.each_sum(
              total +
              truncated(static_cast<float>(left[a.index(i, at)]), arithmetic.operand_bits) *
                  truncated(static_cast<float>(right[b.index(at, j)]), arithmetic.operand_bits));
        }
        return arithmetic.each_half_of_k(total);
      };
      std::vector<double> column(m);
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < m; ++i)
          column[i] = scale(i, j) * (sum(i, j, 0, k / 2) + sum(i, j, k / 2, k));
        c.array.write(column, batch * c.stride + j * c.ld);
      }
    }
  }
};

void gemm(cublasHandle_t handle, const Product& product, const void* alpha, const void* beta,
          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  const cudaDataType in = product.a.array.type;
  const cudaDataType out = product.c.array.type;
  const bool is_f16 = compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC;
  const bool is_f32 = compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC;
  require_listed(in == product.b.array.type && in != CUDA_R_8F_E4M3 &&
                 algorithm == CUBLAS_GEMM_DEFAULT);
  require_listed(is_f32 ? out == in || out == CUDA_R_32F
                        : out == in && in == (is_f16 ? CUDA_R_16F : CUDA_R_32F));
  require(handle->pointer_mode == CUBLAS_POINTER_MODE_HOST);
  const auto scalar = [&](const void* value) {
    return is_f16 ? static_cast<float>(*static_cast<const __half*>(value))
                  : *static_cast<const float*>(value);
  };
  require_listed(scalar(beta) == 0);

  Arithmetic arithmetic;
  const unsigned exact_reduction = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
      (handle->math & ~exact_reduction) == CUBLAS_TF32_TENSOR_OP_MATH)
    arithmetic.operand_bits = 10;
  if (compute == CUBLAS_COMPUTE_32F_FAST_16BF) arithmetic.operand_bits = 7;
  if (is_f16) arithmetic.each_sum = narrowed<__half>;
  if ((handle->math & exact_reduction) == 0 && out != CUDA_R_32F)
    arithmetic.each_half_of_k = out == CUDA_R_16F ? narrowed<__half> : narrowed<__nv_bfloat16>;
  product.compute(arithmetic, [&](int64_t, int64_t) { return scalar(alpha); });
}

// Any of cuBLASLt's descriptors.
struct Descriptor {
  std::map<int, std::uint64_t> attributes;
  cudaDataType type{};
  int64_t rows = 0, cols = 0, ld = 0;
};

Descriptor& behind(void* descriptor) { return *static_cast<Descriptor*>(descriptor); }

template <class Opaque>
cublasStatus_t create(Opaque** handle, Descriptor contents = {}) {
  *handle = reinterpret_cast<Opaque*>(new Descriptor(std::move(contents)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* descriptor) {
  delete &behind(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(void* descriptor, int attribute, const void* value, size_t bytes,
                   const std::map<int, size_t>& sizes) {
  if (!sizes.contains(attribute) || sizes.at(attribute) != bytes)
    return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&behind(descriptor).attributes[attribute], value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

// Headers before 12.9 lack these.
constexpr int a_scale_mode = 31;
constexpr int b_scale_mode = 32;
constexpr int outer_vector = 3;
constexpr size_t workspace_needed = 1024;

void require_fp8_layout(Descriptor& product, const Descriptor& a, const Descriptor& b,
                        const Descriptor& d) {
  auto& attributes = product.attributes;
  require_listed(a.type == CUDA_R_8F_E4M3 && b.type == a.type && d.type != a.type);
  require_listed(attributes[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T &&
                 attributes[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_N);
  require(a.rows == b.rows && a.cols == d.rows && b.cols == d.cols);
  require(attributes[a_scale_mode] == attributes[b_scale_mode]);
  for (const Descriptor* matrix : {&a, &b, &d})
    require_listed((matrix->rows | matrix->ld) * size_of(dtype_of(matrix->type)) % 16 == 0);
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
  static cublasContext context;
  if (const cublasStatus_t status = scripted(__func__)) return status;
  if (cuCtxSynchronize() != CUDA_SUCCESS) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = &context;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return routine(__func__, handle, [&] { handle->pointer_mode = mode; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return routine(__func__, handle, [&] { handle->math = mode; });
}

cublasStatus_t cublasDotEx(cublasHandle_t handle, int n, const void* x, cudaDataType x_type,
                           int incx, const void* y, cudaDataType y_type, int incy, void* result,
                           cudaDataType result_type, cudaDataType execution) {
  return routine(__func__, handle, [&] {
    require_vector_types(handle, CUBLAS_POINTER_MODE_DEVICE, {x_type, y_type, result_type},
                         execution);
    const std::vector<double> xs = Array{x, x_type}.read(span_of(n, incx));
    const std::vector<double> ys = Array{y, y_type}.read(span_of(n, incy));
    float sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += static_cast<float>(xs[i * incx] * ys[i * incy]);
    Array{result, result_type}.write({sum});
  });
}

cublasStatus_t cublasNrm2Ex(cublasHandle_t handle, int n, const void* x, cudaDataType x_type,
                            int incx, void* result, cudaDataType result_type,
                            cudaDataType execution) {
  return routine(__func__, handle, [&] {
    require_vector_types(handle, CUBLAS_POINTER_MODE_DEVICE, {x_type, result_type}, execution);
    const std::vector<double> xs = Array{x, x_type}.read(incx > 0 ? span_of(n, incx) : 0);
    double squares = 0;  // cuBLAS promises no overflow on the way.
    for (size_t i = 0; i < xs.size(); i += incx) squares += xs[i] * xs[i];
    Array{result, result_type}.write({static_cast<float>(std::sqrt(squares))});
  });
}

cublasStatus_t cublasAxpyEx(cublasHandle_t handle, int n, const void* alpha,
                            cudaDataType alpha_type, const void* x, cudaDataType x_type, int incx,
                            void* y, cudaDataType y_type, int incy, cudaDataType execution) {
  return routine(__func__, handle, [&] {
    require_vector_types(handle, CUBLAS_POINTER_MODE_HOST, {x_type, y_type}, execution);
    require_listed(alpha_type == CUDA_R_32F);
    const float factor = *static_cast<const float*>(alpha);
    if (factor == 0) return;  // As in the reference BLAS.
    const std::vector<double> xs = Array{x, x_type}.read(span_of(n, incx));
    std::vector<double> ys = Array{y, y_type}.read(span_of(n, incy));
    for (int64_t i = 0; i < n; ++i)
      ys[i * incy] = static_cast<float>(factor * xs[i * incx] + ys[i * incy]);
    Array{y, y_type}.write(ys);
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                            int m, int n, int k, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return routine(__func__, handle, [&] {
    gemm(handle, {{{a, a_type}, lda, op_a}, {{b, b_type}, ldb, op_b}, {{c, c_type}, ldc}, m, n, k},
         alpha, beta, compute, algorithm);
  });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return routine(__func__, handle, [&] {
    require(a_stride != 0 && b_stride != 0 && c_stride != 0);
    gemm(handle,
         {{{a, a_type}, lda, op_a, a_stride},
          {{b, b_type}, ldb, op_b, b_stride},
          {{c, c_type}, ldc, CUBLAS_OP_N, c_stride},
          m,
          n,
          k,
          batches},
         alpha, beta, compute, algorithm);
  });
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  static int context = 0;
  *handle = reinterpret_cast<cublasLtHandle_t>(&context);
  return scripted(__func__);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType scale_type) {
  return compute == CUBLAS_COMPUTE_32F && scale_type == CUDA_R_32F ? create(product)
                                                                   : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  return create(layout, {{}, type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return set(product, attribute, value, bytes,
             {{CUBLASLT_MATMUL_DESC_TRANSA, 4},
              {CUBLASLT_MATMUL_DESC_TRANSB, 4},
              {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 8},
              {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 8},
              {CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1},
              {a_scale_mode, 4},
              {b_scale_mode, 4}});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(preference, attribute, value, bytes,
             {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8},
              {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4}});
}

// Layouts are left for cublasLtMatmul to check: a refusal here would pass for a skip.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t results[],
    int* found) {
  return routine(__func__, handle, [&] {
    auto& limits = behind(preference).attributes;
    require(wanted > 0 && limits[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES] >= workspace_needed &&
            limits[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] ==
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    results[0] = {.workspaceSize = workspace_needed};
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* /*c*/, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace,
                              size_t workspace_bytes, cudaStream_t /*stream*/) {
  return routine(__func__, handle, [&] {
    const Descriptor& left = behind(a_layout);
    const Descriptor& right = behind(b_layout);
    const Descriptor& out = behind(d_layout);
    require_fp8_layout(behind(product), left, right, out);
    for (const void* address : {a, b, static_cast<const void*>(d)})
      require_listed(std::bit_cast<CUdeviceptr>(address) % 16 == 0);
    require(std::bit_cast<CUdeviceptr>(workspace) % 256 == 0 &&
            workspace_bytes >= workspace_needed);
    require_listed(*static_cast<const float*>(beta) == 0);

    auto& attributes = behind(product).attributes;
    const int64_t step = attributes[a_scale_mode] == outer_vector ? 1 : 0;
    const auto scales = [&](int attribute, int64_t lines) {
      return Array{std::bit_cast<const void*>(attributes[attribute]), CUDA_R_32F}.read(
          step == 1 ? lines : 1);
    };
    const std::vector<double> a_scales = scales(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, out.rows);
    const std::vector<double> b_scales = scales(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, out.cols);
    Arithmetic arithmetic;
    if (attributes[CUBLASLT_MATMUL_DESC_FAST_ACCUM] != 0)
      arithmetic.each_sum = [](float sum) { return truncated(sum, 13); };
    Product{{{a, left.type}, left.ld, CUBLAS_OP_T},
            {{b, right.type}, right.ld},
            {{d, out.type}, out.ld},
            out.rows,
            out.cols,
            left.rows}
        .compute(arithmetic, [&](int64_t i, int64_t j) {
          return *static_cast<const float*>(alpha) *
                 static_cast<float>(a_scales[i * step] * b_scales[j * step]);
        });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
