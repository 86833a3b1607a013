#include "bounds/product/strip_product.hpp"

#include <cstring>

#include "bounds/sum.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

struct Doubles {
  using Four = double __attribute__((vector_size(32)));
  using Eight = double __attribute__((vector_size(64)));
};
struct Pairs {
  using Four = float __attribute__((vector_size(32)));
  using Eight = float __attribute__((vector_size(64)));
};

// Keeps Rows x Vectors sums in registers. Past the last row it repeats that row, and stores
// nothing.
template <class Vector, class Stored, int Rows, int Vectors>
void multiply_block(const MatrixView& a, std::int64_t first, const double* strip,
                    std::int64_t width, double* out, Into into) {
  constexpr std::int64_t lanes = sizeof(Vector) / sizeof(double);
  std::array<const double*, Rows> rows;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) rows[r] = a.data + std::min(first + r, a.rows - 1) * a.row_step;
  std::array<std::array<Vector, Vectors>, Rows> sums{};
  for (std::int64_t i = 0; i < a.depth; ++i) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) {
        Vector factors;
        std::memcpy(&factors, strip + i * width + v * lanes, sizeof factors);
        const Stored copies = rows[r][i * a.depth_step] - Stored{};
        sums[r][v] += reinterpret_cast<Vector>(copies) * factors;
      }
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 3
    for (int v = 0; v < Vectors; ++v) {
      if (first + r >= a.rows) continue;
      double* place = out + (first + r) * width + v * lanes;
      Vector total{};
      if (into == Into::add) std::memcpy(&total, place, sizeof total);
      total += sums[r][v];
      std::memcpy(place, &total, sizeof total);
    }
  }
}

template <class Vector, class Stored, int Rows, int Vectors>
void multiply_blocks(const MatrixView& a, const double* strip, std::int64_t width, double* out,
                     Into into) {
  constexpr std::int64_t columns = Vectors * sizeof(Vector) / sizeof(double);
  for (std::int64_t first = 0; first < a.rows; first += Rows) {
    for (std::int64_t col = 0; col < width; col += columns) {
      multiply_block<Vector, Stored, Rows, Vectors>(a, first, strip + col, width, out + col, into);
    }
  }
}

bool has_wide_registers() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

template <class Kind>
void multiply_as(const MatrixView& a, const double* strip, std::int64_t width, double* out,
                 Into into) {
  using Four = typename Kind::Four;
  using Eight = typename Kind::Eight;
  if (!has_wide_registers()) {
    multiply_blocks<Four, Doubles::Four, 6, 2>(a, strip, width, out, into);
  } else if (width == widest_strip) {
    multiply_blocks<Eight, Doubles::Eight, 8, 3>(a, strip, width, out, into);
  } else {
    multiply_blocks<Eight, Doubles::Eight, 8, 1>(a, strip, width, out, into);
  }
}

HALFCHECK_VECTORISED
void multiply_strip(const MatrixView a, const double* strip, std::int64_t width, double* out,
                    Into into) {
  multiply_as<Doubles>(a, strip, width, out, into);
}

HALFCHECK_VECTORISED
void multiply_pair_strip(const MatrixView a, const double* strip, std::int64_t width, double* out) {
  multiply_as<Pairs>(a, strip, width, out, Into::add);
}

HALFCHECK_VECTORISED
void align_each(const double* x, std::int64_t size, const FloatFormat format, double* out) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) {
    const double aligned = Sum::aligned(x[i], format);
    out[i] = x[i] != 0 ? aligned : 0;
  }
}

}  // namespace

void multiply_pairs(const MatrixView& a, const double* strip, std::int64_t width, double* out) {
  multiply_pair_strip(a, strip, width, out);
}

void aligned_magnitudes(std::span<const double> factors, const FloatFormat& format, double* out) {
  align_each(factors.data(), std::ssize(factors), format, out);
}

void multiply(const MatrixView& a, const double* strip, std::int64_t width, double* out,
              Into into) {
  multiply_strip(a, strip, width, out, into);
}

}  // namespace halfcheck
