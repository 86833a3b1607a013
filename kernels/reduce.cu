// sum, mean, norm and var of each row.
// Threads: a team for each slice (common/slices.cuh). Where rows are cut into parts, a second
// launch merges them in a fixed order. Accumulator: f32, partial results too, rounded once.
#include "common/statistics.cuh"

// An op is a statistic, and its result. `count` is the row's length less var's correction.
namespace ops {

struct sum : Total {
  __device__ float result(float /*count*/) const { return Total::sum; }
};
struct mean : Total {
  __device__ float result(float count) const { return Total::sum / count; }
};
struct norm : Squares {
  __device__ float result(float /*count*/) const { return sqrtf(Squares::sum); }
};
struct var : Moments {
  __device__ float result(float count) const { return deviations / count; }
};

}  // namespace ops

template <class Op, class T>
__global__ void __launch_bounds__(largest_team, 2)
    reduce_slices(T* __restrict__ out, Op* __restrict__ of_parts, const T* __restrict__ x,
                  Slices slices, float count) {
  const Slice slice(slices);
  Share<T> share(slice, x);
  const Op statistic = measure<Op>(share, slice.team);
  if (!slice.is_leader()) return;
  if (slices.parts > 1) {
    of_parts[slice.team.number] = statistic;
  } else {
    store_rounded(out + slice.row, Floats<1>{statistic.result(count)});
  }
}

// Threads: a block for each row, with a thread for each part.
template <class Op, class T>
__global__ void reduce_parts(T* out, const Op* of_parts, int parts, float count) {
  const Op statistic = merge_parts(of_parts + blockIdx.x * parts, parts, Team(blockDim.x));
  if (threadIdx.x == 0) store_rounded(out + blockIdx.x, Floats<1>{statistic.result(count)});
}
