// Neighbouring elements that move in one load or store of up to 16 bytes, and their conversions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

template <class T>
constexpr int full_width = 16 / sizeof(T);

template <class To, class From>
__device__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// How many elements lie between the start of a pack and this one.
template <int Width, class T>
__device__ int misalignment(const T* element) {
  return reinterpret_cast<uintptr_t>(element) / sizeof(T) % Width;
}

template <class T, int Width>
struct Pack {
  static constexpr int width = Width;
  T values[Width];

  __device__ T* begin() { return values; }
  __device__ T* end() { return values + Width; }
  __device__ const T* begin() const { return values; }
  __device__ const T* end() const { return values + Width; }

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

template <class T, int Width>
using WordOf = typename Word<sizeof(T) * Width>::type;

// Here and in store(), the address must be a multiple of the pack's size, or of 16.

template <int Width, class T>
__device__ Pack<T, Width> load(const T* from) {
  const auto word = *reinterpret_cast<const WordOf<T, Width>*>(from);
  return bit_cast<Pack<T, Width>>(word);
}

// nvcc splits a plain store of 16 bytes into four in some loops, so this spells it in PTX.
template <int Width, class T>
__device__ void store(T* to, const Pack<T, Width>& pack) {
  using Stored = WordOf<T, Width>;
  const auto word = bit_cast<Stored>(pack);
  if constexpr (sizeof word < 16) {
    *reinterpret_cast<Stored*>(to) = word;
  } else {
    auto* address = reinterpret_cast<uint4*>(to);
    for (const uint4 part : word.parts) {
      asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"(address++), "r"(part.x), "r"(part.y), "r"(part.z), "r"(part.w)
                   : "memory");
    }
  }
}

// These two take any address, and move single elements where it is misaligned.
template <int Width, class T>
__device__ Pack<T, Width> load_anywhere(const T* from) {
  if (misalignment<Width>(from) == 0) return load<Width>(from);
  Pack<T, Width> pack;
  for (int i = 0; i < Width; ++i) pack[i] = from[i];
  return pack;
}

template <int Width, class T>
__device__ void store_anywhere(T* to, const Pack<T, Width>& pack) {
  if (misalignment<Width>(to) == 0) return store(to, pack);
  for (int i = 0; i < Width; ++i) to[i] = pack[i];
}

// The hardware converts two elements at once. fp8.cuh adds its own types to these.
template <class To, class From>
__device__ void convert_pair(Pack<To, 2>& to, Pack<From, 2> from) {
  to = {static_cast<To>(from[0]), static_cast<To>(from[1])};
}
__device__ inline void convert_pair(Pack<__half, 2>& to, Pack<float, 2> from) {
  to = bit_cast<Pack<__half, 2>>(__floats2half2_rn(from[0], from[1]));
}
__device__ inline void convert_pair(Pack<__nv_bfloat16, 2>& to, Pack<float, 2> from) {
  to = bit_cast<Pack<__nv_bfloat16, 2>>(__floats2bfloat162_rn(from[0], from[1]));
}
__device__ inline void convert_pair(Pack<float, 2>& to, Pack<__nv_bfloat16, 2> from) {
  const auto bits = bit_cast<unsigned>(from);
  to = {__uint_as_float(bits << 16), __uint_as_float(bits & 0xFFFF0000)};
}

// Widening is exact, and narrowing rounds to nearest even.
template <class To, class From, int Width>
__device__ Pack<To, Width> convert(const Pack<From, Width>& pack) {
  if constexpr (Width == 1) {
    return {convert<To>(Pack<From, 2>{pack[0], From()})[0]};
  } else {
    const auto pairs = bit_cast<Pack<Pack<From, 2>, Width / 2>>(pack);
    Pack<Pack<To, 2>, Width / 2> converted;
#pragma unroll
    for (int i = 0; i < Width / 2; ++i) convert_pair(converted[i], pairs[i]);
    return bit_cast<Pack<To, Width>>(converted);
  }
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
