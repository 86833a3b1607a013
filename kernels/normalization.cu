// layer_norm, rms_norm, and the gradients of their x. `weight` and `bias` may be null.
// Threads: a team for each row (common/slices.cuh). Accumulator: f32, rounded once.
#include "common/statistics.cuh"

enum class Norm { layer, rms };

// A normalised value is (x - mean) * scale.
struct Normaliser {
  float mean;
  float scale;
};

template <Norm Kind, class Row>
__device__ Normaliser find_normaliser(Row& share, const Team& team, float cols, float eps) {
  if constexpr (Kind == Norm::layer) {
    const auto moments = measure<Moments>(share, team);
    return {moments.mean, rsqrtf(moments.deviations / cols + eps)};
  } else {
    return {0, rsqrtf(measure<Squares>(share, team).sum / cols + eps)};
  }
}

template <int Width, class T>
__device__ void apply_weight(Floats<Width>& values, const T* weight, int64_t col) {
  if (!weight) return;
  const Floats<Width> factors = convert<float>(load_anywhere<Width>(weight + col));
  for (int i = 0; i < Width; ++i) values[i] *= factors[i];
}

template <Norm Kind, class T>
__global__ void __launch_bounds__(largest_team)
    normalise(T* __restrict__ out, const T* __restrict__ x, const T* __restrict__ weight,
              const T* __restrict__ bias, Slices slices, float eps) {
  const Slice slice(slices);
  Share<T> share(slice, x);

  // Phase 1: the row's mean and scale.
  const Normaliser row = find_normaliser<Kind>(share, slice.team, slices.cols, eps);

  // Phase 2: normalise, weigh and shift.
  share.for_each([&](int64_t col, auto values) {
    for (float& value : values) value = (value - row.mean) * row.scale;
    apply_weight(values, weight, col);
    if (Kind == Norm::layer && bias) {
      accumulate(values, convert<float>(load_anywhere<decltype(values)::width>(bias + col)));
    }
    store_anywhere(out + slice.start + col, convert<T>(values));
  });
}

// With t = grad * weight and z the normalised x, this is (t - mean(t) - z * mean(t * z)) * scale.
// rms_norm has no mean(t).
template <Norm Kind, class T>
__global__ void __launch_bounds__(largest_team, 1)
    normalise_backward(T* __restrict__ out, const T* __restrict__ grad, const T* __restrict__ x,
                       const T* __restrict__ weight, Slices slices, float eps) {
  const Slice slice(slices);
  Share<T, 2> share(slice, x, grad);
  const auto cols = static_cast<float>(slices.cols);

  // Phase 1: the forward pass's mean and scale.
  const Normaliser row = find_normaliser<Kind>(share, slice.team, cols, eps);

  // Phase 2: the two means.
  float sum_t = 0;
  float sum_tz = 0;
  share.for_each([&](int64_t col, auto xs, auto t) {
    apply_weight(t, weight, col);
    for (int i = 0; i < t.width; ++i) {
      sum_t += t[i];
      sum_tz += t[i] * ((xs[i] - row.mean) * row.scale);
    }
  });
  const float mean_t = Kind == Norm::layer ? slice.team.sum(sum_t) / cols : 0;
  const float slope = slice.team.sum(sum_tz) / cols * row.scale;

  // Phase 3: the gradient.
  share.for_each([&](int64_t col, auto xs, auto t) {
    apply_weight(t, weight, col);
    for (int i = 0; i < t.width; ++i) {
      t[i] = (t[i] - mean_t - (xs[i] - row.mean) * slope) * row.scale;
    }
    store_anywhere(out + slice.start + col, convert<T>(t));
  });
}
