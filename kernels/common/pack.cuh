// Neighbouring elements that move in one load or store of up to 16 bytes.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T, int Width>
struct Pack {
  T values[Width];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

// The compiler copies a struct of halves in pieces, but a word in one instruction.
// clang-format off
template <int Bytes> struct Word { struct type { uint4 parts[Bytes / 16]; }; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<1> { using type = unsigned char; };
// clang-format on

// Here and in store(), the address must be a multiple of the pack's size, or of 16.
template <int Width, class T>
__device__ Pack<T, Width> load(const T* from) {
  const auto word = *reinterpret_cast<const typename Word<sizeof(T) * Width>::type*>(from);
  Pack<T, Width> pack;
  memcpy(&pack, &word, sizeof pack);
  return pack;
}

template <int Width, class T>
__device__ void store(T* to, const Pack<T, Width>& pack) {
  typename Word<sizeof pack>::type word;
  memcpy(&word, &pack, sizeof pack);
  *reinterpret_cast<decltype(word)*>(to) = word;
}

// Widening is exact, and narrowing rounds to nearest even.
template <class To, class From, int Width>
__device__ Pack<To, Width> convert(const Pack<From, Width>& pack) {
  Pack<To, Width> converted;
  for (int i = 0; i < Width; ++i) converted[i] = static_cast<To>(pack[i]);
  return converted;
}

template <int Width>
using Floats = Pack<float, Width>;

template <int Width, class T>
__device__ Floats<Width> load_floats(const T* from) {
  return convert<float>(load<Width>(from));
}

template <int Width, class T>
__device__ void store_rounded(T* to, const Floats<Width>& values) {
  store(to, convert<T>(values));
}

// sum += scale * terms
template <int Width>
__device__ void accumulate(Floats<Width>& sum, const Floats<Width>& terms, float scale = 1) {
  for (int i = 0; i < Width; ++i) sum[i] = fmaf(scale, terms[i], sum[i]);
}

// Returns sum + x . y
template <int Width>
__device__ float add_products(float sum, const Floats<Width>& x, const Floats<Width>& y) {
  for (int i = 0; i < Width; ++i) sum = fmaf(x[i], y[i], sum);
  return sum;
}
