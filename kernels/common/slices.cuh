// The thread mapping of kernels over rows, as slices.json chooses it.
// A team of threads owns a slice, which is a whole row unless a few long rows are cut into parts to
// fill the GPU. A team is a few lanes or a warp for short rows, and a block for long ones.
#pragma once

#include "fp8.cuh"
#include "threads.cuh"

constexpr int largest_team = 512;

struct Team {
  int size;  // A power of two up to a warp, or the block's size.
  int member;
  int64_t number;

  __device__ explicit Team(int threads)
      : size(threads),
        member(size > warp_size ? threadIdx.x : threadIdx.x & (size - 1)),
        number(size > warp_size ? blockIdx.x : thread_in_grid() >> (__ffs(size) - 1)) {}

  // Every thread of the block must call these. All members get the same bits.
  __device__ float sum(float value) const { return reduce(value, Add(), 0); }
  __device__ float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); }, -INFINITY);
  }
  template <class Combine>
  __device__ float reduce(float value, Combine combine, float identity) const {
    return size > warp_size ? reduce_across_block(value, combine, identity)
                            : reduce_across_lanes(value, combine, size);
  }
};

struct Slices {
  int64_t rows;
  int64_t cols;
  int64_t part_cols;
  int parts;  // Of each row. There are at most `largest_team`, and a block takes each.
  int team_size;
};

// A team past the last row has an empty slice, and only joins in its warp's shuffles.
struct Slice {
  Team team;
  int64_t row;
  int part = 0;
  int64_t start;  // In the whole tensor.
  int64_t size;
  bool exists;

  __device__ explicit Slice(const Slices& all) : team(all.team_size), row(team.number) {
    if (all.parts > 1) {
      row = blockIdx.x / all.parts;
      part = blockIdx.x % all.parts;
    }
    const int64_t first_col = part * all.part_cols;
    exists = row < all.rows;
    start = row * all.cols + first_col;
    size = exists ? min(all.part_cols, all.cols - first_col) : 0;
  }

  __device__ bool is_leader() const { return exists && team.member == 0; }
};

// One thread's share of a slice of one or two tensors.
// The slice is read in 16-byte packs from its first aligned element on, a tile at a time, with all
// of a tile's loads in flight together. A slice of one tile stays in registers, so it is read only
// once however many passes a kernel makes.
template <class T, int Inputs = 1>
class Share {
 public:
  static constexpr int width = full_width<T>;
  static constexpr int packs_held = sizeof(T) == 1 ? 2 : 4;

  template <class... More>
  __device__ Share(const Slice& slice, const T* first, const More*... more)
      : team_(slice.team), inputs_{first + slice.start, (more + slice.start)...} {
    const int64_t to_boundary = -misalignment<width>(inputs_[0]) & (width - 1);
    head_ = min(to_boundary, slice.size);
    body_ = (slice.size - head_) & -width;
    edges_ = slice.size - body_;
  }

  // Calls visit(col, values...) with the slice's column and each input's Floats from there on.
  template <class Visit>
  __device__ void for_each(Visit visit) {
    const int stride = team_.size * width;
#pragma unroll 1
    for (int64_t tile = team_.member * width; tile < body_; tile += packs_held * stride) {
      const int64_t col = head_ + tile;
      const int left = min(body_ - tile, static_cast<int64_t>(packs_held * stride));
      if (tile != tile_held_) fetch(col, stride, left);
      tile_held_ = tile;
#pragma unroll
      for (int k = 0; k < packs_held; ++k) {
        if (k * stride >= left) break;
        call(visit, col + k * stride,
             [&](int input) { return bit_cast<Pack<T, width>>(held_[input][k]); });
      }
    }
    // The elements before the first pack, and after the last.
#pragma unroll 1
    for (int edge = team_.member; edge < edges_; edge += team_.size) {
      const int64_t col = edge < head_ ? edge : edge + body_;
      call(visit, col, [&](int input) { return load<1>(inputs_[input] + col); });
    }
  }

 private:
  using Held = WordOf<T, width>;

  __device__ void fetch(int64_t col, int stride, int left) {
#pragma unroll
    for (int k = 0; k < packs_held; ++k) {
      if (k * stride >= left) break;
      held_[0][k] = bit_cast<Held>(load<width>(inputs_[0] + col + k * stride));
      if constexpr (Inputs == 2) {
        held_[1][k] = bit_cast<Held>(load_anywhere<width>(inputs_[1] + col + k * stride));
      }
    }
  }

  template <class Visit, class PackOf>
  __device__ static void call(Visit& visit, int64_t col, PackOf pack_of) {
    if constexpr (Inputs == 1) {
      visit(col, convert<float>(pack_of(0)));
    } else {
      visit(col, convert<float>(pack_of(0)), convert<float>(pack_of(1)));
    }
  }

  Team team_;
  const T* inputs_[Inputs];
  int head_;
  int edges_;
  int64_t body_;
  int64_t tile_held_ = -1;
  Held held_[Inputs][packs_held];
};
