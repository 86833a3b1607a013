// cross_entropy, in up to three launches. Accumulator: f32, each row's loss too, rounded once.
// Phase 1 is measure_parts(), which reads the logits once for each slice's maximum and sum.
#include "common/statistics.cuh"

constexpr int ignored_target = -100;

// Phase 2: each row's loss, in f32 if it is still to be added.
// Threads: a team for each row, with a member for each part.
template <class Loss, class T, class Index>
__global__ void row_losses(Loss* losses, const T* x, const Index* targets,
                           const Exponentials* of_parts, Slices slices, int team_size) {
  const Team team(team_size);
  const int64_t row = team.number;
  const int parts = row < slices.rows ? slices.parts : 0;
  const Exponentials logits = merge_parts(of_parts + row * parts, parts, team);
  if (parts == 0 || team.member != 0) return;

  float loss = 0;
  if (const int64_t target = targets[row]; target != ignored_target) {
    loss = (logits.max - static_cast<float>(x[row * slices.cols + target])) + logf(logits.sum);
  }
  losses[row] = static_cast<Loss>(loss);
}

// Phase 3: their sum or mean. Threads: one block, so that the order of the additions is fixed.
template <class T, class Index>
__global__ void total_loss(T* out, const float* losses, const Index* targets, int64_t rows,
                           bool is_mean) {
  float sum = 0;
  int64_t count = 0;
  for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
    sum += losses[row];
    count += targets[row] != ignored_target;
  }
  sum = sum_across_block(sum);
  if (is_mean) sum /= static_cast<float>(sum_across_block(count));
  if (threadIdx.x == 0) *out = static_cast<T>(sum);
}
