// randperm, by a Fisher-Yates shuffle whose steps all run at once.
//
// Step t of the serial shuffle picks a place p <= t, moves p's value to place t, and puts t at p.
// So a value stays where its own step put it until a later step picks that place, and then sits at
// that step's number. Knowing which steps pick each place, every value can follow its own moves.
// There are no sort keys to tie, and the result does not depend on scheduling.
//
// Threads: one for each element of each permutation. Values are integers, so nothing accumulates.
#include "common/pack.cuh"
#include "common/philox.cuh"
#include "common/threads.cuh"

// Step 0 moves nothing, so 0 can end a list.
constexpr int no_step = 0;

// Phase 1: link the steps that pick each place into a list, in any order. `heads` starts zeroed.
__global__ void pick_places(int* heads, int* links, int n, int64_t count, int64_t seed) {
  const auto [permutation, step] = cell_number(thread_in_grid(), n, 1);
  if (permutation >= count || step == no_step) return;
  const int64_t base = permutation * n;
  const int place = random_below(step + 1, seed, permutation, step);
  links[base + step] = atomicExch(&heads[base + place], static_cast<int>(step));
}

// The first step after `time` that picks `place`, or n.
__device__ inline int next_pick(const int* heads, const int* links, int n, int place, int time) {
  int first = n;
  for (int step = heads[place]; step != no_step; step = links[step]) {
    if (step > time) first = min(first, step);
  }
  return first;
}

// Phase 2: follow each value to its last place.
template <class T>
__global__ void follow_values(T* out, const int* heads, const int* links, int n, int64_t count,
                              int64_t seed) {
  const auto [permutation, value] = cell_number(thread_in_grid(), n, 1);
  if (permutation >= count) return;
  const int64_t base = permutation * n;
  int place = random_below(value + 1, seed, permutation, value);
  for (int time = value; (time = next_pick(heads + base, links + base, n, place, time)) < n;) {
    place = time;
  }
  out[base + place] = static_cast<T>(static_cast<float>(value));
}
