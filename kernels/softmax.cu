// softmax and log_softmax.
// Threads: a team for each slice (common/slices.cuh). Accumulator: f32, rounded once.
#include "common/statistics.cuh"

// Where rows are cut into parts, measure_parts() has filled `of_parts`.
template <class T, bool IsLog>
__global__ void __launch_bounds__(largest_team)
    softmax(T* __restrict__ out, const T* __restrict__ x, const Exponentials* __restrict__ of_parts,
            Slices slices) {
  const Slice slice(slices);
  Share<T> logits(slice, x);

  // Phase 1: the row's maximum and sum, in one pass.
  const Exponentials row =
      slices.parts > 1 ? merge_parts(of_parts + slice.row * slices.parts, slices.parts, slice.team)
                       : measure<Exponentials>(logits, slice.team);

  // Phase 2: normalise. The maximum is subtracted first, or a large one would swallow log(sum).
  const float normaliser = IsLog ? logf(row.sum) : 1 / row.sum;
  logits.for_each([&](int64_t col, auto values) {
    for (float& value : values) {
      value = IsLog ? (value - row.max) - normaliser : fast_exp(value - row.max) * normaliser;
    }
    store_anywhere(out + slice.start + col, convert<T>(values));
  });
}
