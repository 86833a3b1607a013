// Planted fault: embedding_bag keeps its running sum in the table's own type.
// Threads: one for each output element.
#include "../common/pack.cuh"
#include "../common/threads.cuh"

template <class T>
__global__ void sum_bags(T* out, const T* weight, const int64_t* indices, const int64_t* offsets,
                         int64_t n, int64_t bags, int64_t dim) {
  const auto [bag, col] = cell_number(thread_in_grid(), dim, 1);
  if (bag >= bags) return;
  const int64_t end = bag + 1 < bags ? offsets[bag + 1] : n;
  T sum = 0;  // The fault: this should be float.
  for (int64_t entry = offsets[bag]; entry < end; ++entry)
    sum += weight[indices[entry] * dim + col];
  out[bag * dim + col] = sum;
}
