// rope: rotates pair i of each row by positions[row] * base^(-2i / dim).
// Threads: one for a few neighbouring pairs of one position. It works out their sines once, and
// uses them for `group` heads. Arithmetic: f32, rounded once.
#include "common/fp8.cuh"
#include "common/threads.cuh"

struct RopeShape {
  int64_t heads;  // Of all batches.
  int64_t len;
  int64_t dim;
  int group;
};

// A pair is two neighbours if `Interleaved`, and else an element from each half of the row.
// `Packed` needs aligned rows, and halves that whole packs fill.
template <class T, class Index, bool Interleaved, bool Packed>
__global__ void rope(T* __restrict__ out, const T* __restrict__ x,
                     const Index* __restrict__ positions, RopeShape shape, float base) {
  constexpr int pairs = !Packed ? 1 : (Interleaved || sizeof(T) == 1 ? 8 : 16) / sizeof(T);
  const int64_t half = shape.dim / 2;
  const auto [row, first_pair] = cell_number(thread_in_grid(), half, pairs);
  const auto [group, place] = cell_number(row, shape.len, 1);
  const int64_t first_head = group * shape.group;
  if (first_head >= shape.heads) return;

  // Phase 1: the rotations. In half turns, an angle of any size is reduced exactly and cheaply.
  const float half_turns = static_cast<float>(positions[place]) * 0.318309886F;
  const float log_ratio = -log2f(base) / static_cast<float>(half);
  Floats<pairs> sine;
  Floats<pairs> cosine;
#pragma unroll
  for (int i = 0; i < pairs; ++i) {
    const float frequency = exp2f(log_ratio * (static_cast<float>(first_pair) + i));
    sincospif(half_turns * frequency, &sine[i], &cosine[i]);
  }
  const auto rotate = [&](int i, float& a, float& b) {
    const float rotated = a * cosine[i] - b * sine[i];
    b = b * cosine[i] + a * sine[i];
    a = rotated;
  };

  // Phase 2: apply them to each head.
  const int heads = min(shape.heads - first_head, static_cast<int64_t>(shape.group));
  int64_t at = (first_head * shape.len + place) * shape.dim + first_pair * (Interleaved ? 2 : 1);
#pragma unroll 1
  for (int head = 0; head < heads; ++head, at += shape.len * shape.dim) {
    if constexpr (Interleaved && Packed) {
      Floats<2 * pairs> values = load_floats<2 * pairs>(x + at);
      for (int i = 0; i < pairs; ++i) rotate(i, values[2 * i], values[2 * i + 1]);
      store_rounded(out + at, values);
    } else {
      const int64_t partner = at + (Interleaved ? 1 : half);
      Floats<pairs> firsts = load_floats<pairs>(x + at);
      Floats<pairs> seconds = load_floats<pairs>(x + partner);
      for (int i = 0; i < pairs; ++i) rotate(i, firsts[i], seconds[i]);
      store_rounded(out + at, firsts);
      store_rounded(out + partner, seconds);
    }
  }
}
