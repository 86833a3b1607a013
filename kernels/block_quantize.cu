// mxfp8_quantize and nvfp4_quantize. Threads: one for each block of 32 or 16 elements, and one for
// each scale that pads a swizzled tile, which it sets to zero. Arithmetic: f32.
#include "common/quantisation.cuh"

struct Blocks {
  int64_t rows;
  int64_t padded_rows;
  int64_t padded_blocks;
  ScaleLayout layout;
};

// Calls quantize(number) with this thread's block, and stores the scale's code that it returns.
template <class Quantize>
__device__ void for_own_block(uint8_t* scales, const Blocks& all, Quantize quantize) {
  const auto [row, block] = cell_number(thread_in_grid(), all.padded_blocks, 1);
  if (row >= all.padded_rows) return;
  const bool is_padding = row >= all.rows || block >= all.layout.blocks;
  scales[all.layout.at(row, block)] = is_padding ? 0 : quantize(row * all.layout.blocks + block);
}

template <class Code>
__device__ int mx_scale_code(float amax, bool rounds_up) {
  if (!isfinite(amax)) return isnan(amax) ? 255 : 254;
  if (!rounds_up) {
    const auto exponent = [](float x) { return __float_as_int(x) >> 23; };
    return max(exponent(amax) - exponent(Fp8<Code>::largest) + 127, 0);
  }
  // Any fraction bit carries into the exponent.
  const float ratio = amax / Fp8<Code>::largest;
  return ratio <= 0x1p-127F ? 0 : (__float_as_int(ratio) + 0x7FFFFF) >> 23;
}

template <class Code, class T>
__global__ void mxfp8_quantize(Code* __restrict__ out, uint8_t* __restrict__ scales,
                               const T* __restrict__ x, Blocks all, bool rounds_up) {
  for_own_block(scales, all, [&](int64_t number) {
    Floats<32> values = convert<float>(load_anywhere<32>(x + number * 32));
    const int code = mx_scale_code<Code>(largest_magnitude(values), rounds_up);
    const float inverse = code == 255 ? NAN : decode_e8m0(254 - code);
    for (float& value : values) value *= inverse;
    store_anywhere(out + number * 32, convert<Code>(values));
    return code;
  });
}

// e2m1 holds 0, 0.5, 1, 1.5, 2, 3, 4 and 6. A code counts the midpoints below its value, and a tie
// goes to the even code.
__device__ inline unsigned encode_e2m1(float x) {
  const float size = fabsf(x);
  return (signbit(x) ? 8 : 0) + (size > 0.25F) + (size >= 0.75F) + (size > 1.25F) +
         (size >= 1.75F) + (size > 2.5F) + (size >= 3.5F) + (size > 5);
}

// `out` has two codes in a byte, the first in its low half. `global_scale` may be null.
template <class T>
__global__ void nvfp4_quantize(uint8_t* __restrict__ out, uint8_t* __restrict__ scales,
                               const T* __restrict__ x, const float* __restrict__ global_scale,
                               Blocks all) {
  for_own_block(scales, all, [&](int64_t number) {
    const Floats<16> values = convert<float>(load_anywhere<16>(x + number * 16));
    const float global = global_scale ? *global_scale : 1;
    const auto rounded = convert<__nv_fp8_e4m3>(Floats<1>{largest_magnitude(values) / 6 * global});
    const float scale = convert<float>(rounded)[0];
    const float inverse = scale == 0 ? 0 : global / scale;
    Pack<uint8_t, 8> codes;
    for (int i = 0; i < codes.width; ++i)
      codes[i] = encode_e2m1(values[2 * i] * inverse) | encode_e2m1(values[2 * i + 1] * inverse)
                                                            << 4;
    store_anywhere(out + number * codes.width, codes);
    return rounded[0].__x;
  });
}
