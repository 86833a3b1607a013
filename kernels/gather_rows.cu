// embedding and index_select: out[j] = table[indices[j]].
// Threads: one for each `Width` columns of the output. It copies bits, so there is no accumulator.
#include "common/pack.cuh"
#include "common/threads.cuh"

template <class T, class Index, int Width>
__global__ void gather_rows(T* __restrict__ out, const T* __restrict__ table,
                            const Index* __restrict__ indices, int64_t n, int64_t cols) {
  const auto [entry, col] = cell_number(thread_in_grid(), cols, Width);
  if (entry < n) store(out + entry * cols + col, load<Width>(table + indices[entry] * cols + col));
}
