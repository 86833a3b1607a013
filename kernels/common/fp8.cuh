// convert() for e4m3 and e5m2. Narrowing saturates, as the hardware does.
// From sm_89 on, a pair takes one instruction. Before that it takes a few without branches, where
// the toolkit's own conversions loop and go through f64.
#pragma once

#include <cuda_fp8.h>

#include <type_traits>

#include "pack.cuh"

template <class T>
struct Fp8;

template <>
struct Fp8<__nv_fp8_e4m3> {
  static constexpr auto kind = __NV_E4M3;
  static constexpr int fraction_bits = 3;
  static constexpr float least_normal = 0x1p-6F;
  static constexpr float largest = 448;

  // Moved into f16's fields, the code has 1/256 of its value.
  __device__ static float decode(unsigned code) {
    const unsigned magnitude = code & 0x7F;
    const float value = 256 * __half2float(__ushort_as_half((code & 0x80) << 8 | magnitude << 7));
    return magnitude == 0x7F ? NAN : value;
  }
};

template <>
struct Fp8<__nv_fp8_e5m2> {
  static constexpr auto kind = __NV_E5M2;
  static constexpr int fraction_bits = 2;
  static constexpr float least_normal = 0x1p-14F;
  static constexpr float largest = 57344;

  // The code is the top byte of an f16.
  __device__ static float decode(unsigned code) {
    return __half2float(__ushort_as_half(code << 8));
  }
};

// Adding a power of two whose last place is the format's step rounds the value, and leaves the
// number of steps in the low bits.
template <class T>
__device__ unsigned encode_fp8(float x) {
  constexpr int dropped_bits = 23 - Fp8<T>::fraction_bits;
  const float magnitude = fminf(fabsf(x), Fp8<T>::largest);
  const unsigned least = __float_as_uint(Fp8<T>::least_normal);
  const unsigned binade = max(__float_as_uint(magnitude) & 0x7F800000, least);
  const float shifted = magnitude + __uint_as_float(binade + (dropped_bits << 23));
  const unsigned code = ((binade - least) >> dropped_bits) + (__float_as_uint(shifted) & 0xFF);
  return isnan(x) ? 0x7F : code | (__float_as_uint(x) >> 24 & 0x80);
}

template <class T, auto Kind = Fp8<T>::kind>
__device__ void convert_pair(Floats<2>& to, Pack<T, 2> from) {
  const auto codes = bit_cast<unsigned short>(from);
#if __CUDA_ARCH__ >= 890
  to = bit_cast<Floats<2>>(__half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, Kind)));
#else
  to = {Fp8<T>::decode(codes & 0xFF), Fp8<T>::decode(codes >> 8)};
#endif
}

template <class T, auto Kind = Fp8<T>::kind>
__device__ void convert_pair(Pack<T, 2>& to, Floats<2> from) {
#if __CUDA_ARCH__ >= 890
  const unsigned short codes = __nv_cvt_float2_to_fp8x2({from[0], from[1]}, __NV_SATFINITE, Kind);
#else
  const unsigned short codes = encode_fp8<T>(from[0]) | encode_fp8<T>(from[1]) << 8;
#endif
  to = bit_cast<Pack<T, 2>>(codes);
}

// The f32 from which rounding to T gives what rounding x itself would. For a narrower T that is x
// rounded to odd: the last bit remembers that something was dropped.
template <class T>
__device__ float before_rounding_to(double x) {
  if constexpr (std::is_same_v<T, float>) {
    return static_cast<float>(x);
  } else {
    const float truncated = __double2float_rz(x);
    return __uint_as_float(__float_as_uint(truncated) | (truncated != x));
  }
}
