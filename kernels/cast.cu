// cast between float types, to nearest even.
// Threads: one for each 16 bytes of the wider type. Arithmetic: the source is rounded once, so an
// f64 reaches f32 only by rounding to odd.
#include "common/elements.cuh"

// clang-format off
template <class T> constexpr float largest = Fp8<T>::largest;
template <> constexpr float largest<float> = 0x1.FFFFFEp127F;
template <> constexpr float largest<__nv_bfloat16> = 0x1.FEp127F;
template <> constexpr float largest<__half> = 65504;
// clang-format on

// Converting to fp8 always saturates, but overflow should give the code after the largest: NaN in
// e4m3, and infinity in e5m2. Halfway to that code, a tie goes to the even one.
__device__ inline void unsaturate(__nv_fp8_e4m3& rounded, float x) {
  rounded.__x += fabsf(x) > 464;
}
__device__ inline void unsaturate(__nv_fp8_e5m2& rounded, float x) {
  rounded.__x += fabsf(x) >= 61440;
}

template <class To, class From, int Width>
__device__ Pack<To, Width> cast_pack(const Pack<From, Width>& pack, bool saturate) {
  // Phase 1: to f32.
  Floats<Width> values;
  if constexpr (std::is_same_v<From, double>) {
    for (int i = 0; i < Width; ++i) values[i] = before_rounding_to<To>(pack[i]);
  } else {
    values = convert<float>(pack);
  }

  // Phase 2: clamp. NaN fails the comparison, and so stays NaN.
  const float limit = saturate ? largest<To> : INFINITY;
  for (float& value : values) value = fabsf(value) > limit ? copysignf(limit, value) : value;

  // Phase 3: round.
  Pack<To, Width> rounded = convert<To>(values);
  if constexpr (sizeof(To) == 1) {
    for (int i = 0; i < Width; ++i) unsaturate(rounded[i], values[i]);
  }
  return rounded;
}

template <class To, class From>
__global__ void cast(To* __restrict__ out, const From* __restrict__ x, int64_t n, bool saturate) {
  const auto visit = [=](int64_t i, auto width) {
    store(out + i, cast_pack<To>(load<width.value>(x + i), saturate));
  };
  for_each_pack<(sizeof(To) > sizeof(From) ? full_width<To> : full_width<From>)>(n, visit, out, x);
}
