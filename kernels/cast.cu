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

// A byte that holds an fnuz, fp6 or fp4 value. No GPU before sm_100 converts any of those, so one
// routine serves them all, and is told the format.
struct Code {
  unsigned char bits;
};

// None has infinities. The 8-bit ones have a NaN, in the place of -0.
struct Format {
  int width;
  int fraction_bits;
  int bias;

  __device__ unsigned sign() const { return 1 << (width - 1); }
  __device__ bool has_nan() const { return width == 8; }
};

__device__ inline float decode(Code code, Format format) {
  if (format.has_nan() && code.bits == format.sign()) return NAN;
  const int magnitude = code.bits & (format.sign() - 1);
  const int exponent = max(magnitude >> format.fraction_bits, 1);
  const int significand = magnitude - ((exponent - 1) << format.fraction_bits);
  const float ulp = __int_as_float((127 + exponent - format.bias - format.fraction_bits) << 23);
  return code.bits & format.sign() ? -(significand * ulp) : significand * ulp;
}

// Rounds as encode_fp8() does.
__device__ inline Code encode(float x, Format format, bool saturate) {
  const int dropped_bits = 23 - format.fraction_bits;
  const float magnitude = fminf(fabsf(x), 0x1p20F);  // Past every format's range.
  const unsigned least = (128 - format.bias) << 23;
  const unsigned binade = max(__float_as_uint(magnitude) & 0x7F800000, least);
  const float shifted = magnitude + __uint_as_float(binade + (dropped_bits << 23));
  const unsigned rounded = ((binade - least) >> dropped_bits) + (__float_as_uint(shifted) & 0xFF);

  const bool is_nan = format.has_nan() && (isnan(x) || (rounded >= format.sign() && !saturate));
  const bool is_negative = signbit(x) && !(format.has_nan() && rounded == 0);
  const unsigned code = min(rounded, format.sign() - 1) | (is_negative ? format.sign() : 0);
  return {static_cast<unsigned char>(is_nan ? format.sign() : code)};
}

template <class To, class From, int Width>
__device__ Floats<Width> to_floats(const Pack<From, Width>& pack, Format format) {
  Floats<Width> values;
  if constexpr (std::is_same_v<From, double>) {
    for (int i = 0; i < Width; ++i) values[i] = before_rounding_to<To>(pack[i]);
  } else if constexpr (std::is_same_v<From, Code>) {
    for (int i = 0; i < Width; ++i) values[i] = decode(pack[i], format);
  } else {
    values = convert<float>(pack);
  }
  return values;
}

template <int Width>
__device__ void store_cast(Code* out, Floats<Width> values, Format format, bool saturate) {
  Pack<Code, Width> codes;
  for (int i = 0; i < Width; ++i) codes[i] = encode(values[i], format, saturate);
  store(out, codes);
}

template <class To, int Width>
__device__ void store_cast(To* out, Floats<Width> values, Format, bool saturate) {
  // NaN fails the comparison, and so stays NaN.
  const float limit = saturate ? largest<To> : INFINITY;
  for (float& value : values) value = fabsf(value) > limit ? copysignf(limit, value) : value;

  Pack<To, Width> rounded = convert<To>(values);
  if constexpr (sizeof(To) == 1) {
    for (int i = 0; i < Width; ++i) unsaturate(rounded[i], values[i]);
  }
  store(out, rounded);
}

template <class To, class From>
__global__ void cast(To* __restrict__ out, const From* __restrict__ x, int64_t n, bool saturate,
                     Format to, Format from) {
  const auto visit = [=](int64_t i, auto width) {
    store_cast(out + i, to_floats<To>(load<width.value>(x + i), from), to, saturate);
  };
  for_each_pack<(sizeof(To) > sizeof(From) ? full_width<To> : full_width<From>)>(n, visit, out, x);
}
