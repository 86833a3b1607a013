// quantize_per_token and quantize_per_group, to e4m3, e5m2 or i8.
// Threads: a team for each row or group, which is one slice (common/slices.cuh). Arithmetic: f32.
#include "common/quantisation.cuh"
#include "common/slices.cuh"

// clang-format off
template <class Code> constexpr float largest_code = Fp8<Code>::largest;
template <> constexpr float largest_code<signed char> = 127;
// clang-format on

// It saturates, as the conversions to fp8 do.
__device__ inline void convert_pair(Pack<signed char, 2>& to, Floats<2> from) {
  for (int i = 0; i < 2; ++i) to[i] = max(-127, min(__float2int_rn(from[i]), 127));
}

struct ScaleRule {
  const float* scale_ub;  // May be null.
  float min_amax;
  bool is_power_of_two;

  __device__ float scale(float amax, float largest) const {
    if (scale_ub && amax > *scale_ub) amax = *scale_ub;
    const float ratio = MaxOrNan()(amax, min_amax) / largest;
    int exponent;
    const bool rounds_up = is_power_of_two && isfinite(ratio) && frexpf(ratio, &exponent) > 0.5F;
    return rounds_up ? ldexpf(1, exponent) : ratio;
  }
};

template <class Code, class T>
__global__ void __launch_bounds__(largest_team)
    quantize(Code* __restrict__ out, float* __restrict__ scales, const T* __restrict__ x,
             Slices slices, ScaleRule rule) {
  const Slice slice(slices);
  Share<T> share(slice, x);

  // Phase 1: the scale.
  float amax = 0;
  share.for_each([&](int64_t, auto values) { amax = largest_magnitude(values, amax); });
  const float scale = rule.scale(slice.team.reduce(amax, MaxOrNan(), 0), largest_code<Code>);
  if (slice.is_leader()) scales[slice.row] = scale;

  // Phase 2: the codes. The inverse of a tiny scale would overflow, so this divides.
  const float divisor = scale == 0 ? 1 : scale;
  share.for_each([&](int64_t col, auto values) {
    for (float& value : values) value /= divisor;
    store_anywhere(out + slice.start + col, convert<Code>(values));
  });
}
