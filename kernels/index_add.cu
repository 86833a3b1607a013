// index_add: row r is x[r] plus alpha * source[j] for each entry that names r.
// Threads and accumulator (f32): see common/scatter_add.cuh.
#include "common/scatter_add.cuh"

template <class T>
struct Terms {
  const T* x;
  const T* source;
  int64_t cols;
  float alpha;

  template <int Width>
  __device__ void add(Floats<Width>& sum, int entry, int64_t col) const {
    accumulate(sum, load_floats<Width>(source + entry * cols + col), alpha);
  }

  template <int Width>
  __device__ void finish(Floats<Width>& sum, int64_t row, int count, int64_t col) const {
    const Floats<Width> before = load_floats<Width>(x + row * cols + col);
    accumulate(sum, before);
    if (count == 0) sum = before;  // Adding zero would turn -0 into +0.
  }
};
