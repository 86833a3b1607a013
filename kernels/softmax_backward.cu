// The gradient of softmax's input: y * (grad - sum(grad * y)).
// Threads: a team for each row (common/slices.cuh). Accumulator: f32, rounded once.
#include "common/slices.cuh"

template <class T>
__global__ void __launch_bounds__(largest_team)
    softmax_backward(T* __restrict__ out, const T* __restrict__ grad, const T* __restrict__ y,
                     Slices slices) {
  const Slice slice(slices);
  Share<T, 2> share(slice, grad, y);

  // Phase 1: the row's dot product.
  float dot = 0;
  share.for_each([&](int64_t, auto grads, auto ys) { dot = add_products(dot, grads, ys); });
  dot = slice.team.sum(dot);

  // Phase 2: the gradient.
  share.for_each([&](int64_t col, auto grads, auto ys) {
    for (int i = 0; i < ys.width; ++i) ys[i] *= grads[i] - dot;
    store_anywhere(out + slice.start + col, convert<T>(ys));
  });
}
