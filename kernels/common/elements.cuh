// The thread mapping of kernels over flat tensors: a block takes a tile, and a thread one pack.
#pragma once

#include "fp8.cuh"
#include "threads.cuh"

template <int Width>
using WidthOf = std::integral_constant<int, Width>;

// Calls visit(i, width) for this thread's elements from i on, where `width` is a constant: `Width`,
// or 1 at the ragged end and wherever one of the tensors is misaligned.
template <int Width, class Visit, class... T>
__device__ void for_each_pack(int64_t n, Visit visit, const T*... tensors) {
  const int tile = blockDim.x * Width;
  const int64_t first = static_cast<int64_t>(blockIdx.x) * tile;
  const int size = min(n - first, static_cast<int64_t>(tile));
  const int in_packs = (misalignment<Width>(tensors) | ...) == 0 ? size & -Width : 0;

  if (threadIdx.x * Width < in_packs) visit(first + threadIdx.x * Width, WidthOf<Width>());
#pragma unroll 1
  for (int i = in_packs + threadIdx.x; i < size; i += blockDim.x) visit(first + i, WidthOf<1>());
}
