// The gradient of embedding's table: row r is the sum of grad[j] over the entries that name r.
// Threads and accumulator (f32): see common/scatter_add.cuh.
#include "common/scatter_add.cuh"

template <class T>
struct Terms {
  const T* grad;
  int64_t dim;
  int64_t padding_idx;

  template <int Width>
  __device__ void add(Floats<Width>& sum, int entry, int64_t col) const {
    accumulate(sum, load_floats<Width>(grad + entry * dim + col));
  }

  template <int Width>
  __device__ void finish(Floats<Width>& sum, int64_t row, int /*count*/, int64_t /*col*/) const {
    if (row == padding_idx) sum = {};
  }
};
