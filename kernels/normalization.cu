// layer_norm, rms_norm, add_rms_norm, and the first two's gradients. `weight` and `bias` may be
// null. Threads: a team for each row (common/slices.cuh). Accumulator: f32, rounded once.
#include "common/statistics.cuh"

enum class Norm { layer, rms };

// A normalised value is (x - mean) * scale.
struct Normaliser {
  float mean;
  float scale;
};

template <Norm Kind, class Row>
__device__ Normaliser find_normaliser(Row& share, const Team& team, float cols, float eps) {
  if constexpr (Kind == Norm::layer) {
    const auto moments = measure<Moments>(share, team);
    return {moments.mean, rsqrtf(moments.deviations / cols + eps)};
  } else {
    return {0, rsqrtf(measure<Squares>(share, team).sum / cols + eps)};
  }
}

template <int Width, class T>
__device__ void apply_weight(Floats<Width>& values, const T* weight, int64_t col) {
  if (!weight) return;
  const Floats<Width> factors = convert<float>(load_anywhere<Width>(weight + col));
  for (int i = 0; i < Width; ++i) values[i] *= factors[i];
}

template <Norm Kind, class T>
__global__ void __launch_bounds__(largest_team)
    normalise(T* __restrict__ out, float* __restrict__ mean, float* __restrict__ rstd,
              const T* __restrict__ x, const T* __restrict__ weight, const T* __restrict__ bias,
              Slices slices, float eps) {
  const Slice slice(slices);
  Share<T> share(slice, x);

  // Phase 1: the row's mean and scale.
  const Normaliser row = find_normaliser<Kind>(share, slice.team, slices.cols, eps);
  if (slice.is_leader()) {
    if (Kind == Norm::layer) mean[slice.row] = row.mean;
    rstd[slice.row] = row.scale;
  }

  // Phase 2: normalise, weigh and shift.
  share.for_each([&](int64_t col, auto values) {
    for (float& value : values) value = (value - row.mean) * row.scale;
    apply_weight(values, weight, col);
    if (Kind == Norm::layer && bias) {
      accumulate(values, convert<float>(load_anywhere<decltype(values)::width>(bias + col)));
    }
    store_anywhere(out + slice.start + col, convert<T>(values));
  });
}

// The sum is rounded only where it is stored. A thread overwrites just the elements of `residual`
// that it has read for the last time.
template <class T>
__global__ void __launch_bounds__(largest_team, 1)
    add_and_normalise(T* __restrict__ out, T* residual, float* __restrict__ rstd,
                      const T* __restrict__ x, const T* __restrict__ weight, Slices slices,
                      float eps) {
  const Slice slice(slices);
  Share<T, 2> share(slice, x, residual);

  // Phase 1: the scale of the sum.
  Squares squares;
  share.for_each([&](int64_t, auto total, auto addend) {
    accumulate(total, addend);
    squares.add(total);
  });
  squares.merge(slice.team);
  const float scale = rsqrtf(squares.sum / slices.cols + eps);
  if (slice.is_leader()) rstd[slice.row] = scale;

  // Phase 2: store the sum, then normalise and weigh it.
  share.for_each([&](int64_t col, auto total, auto addend) {
    accumulate(total, addend);
    store_anywhere(residual + slice.start + col, convert<T>(total));
    for (float& value : total) value *= scale;
    apply_weight(total, weight, col);
    store_anywhere(out + slice.start + col, convert<T>(total));
  });
}

// With t = grad * weight and z the normalised x, this is (t - mean(t) - z * mean(t * z)) * scale.
// rms_norm has no mean(t). `of_rows` is for sum_columns().
template <Norm Kind, class T>
__global__ void __launch_bounds__(largest_team, 1)
    normalise_backward(T* __restrict__ out, Normaliser* __restrict__ of_rows,
                       const T* __restrict__ grad, const T* __restrict__ x,
                       const T* __restrict__ weight, Slices slices, float eps) {
  const Slice slice(slices);
  Share<T, 2> share(slice, x, grad);
  const auto cols = static_cast<float>(slices.cols);

  // Phase 1: the forward pass's mean and scale.
  const Normaliser row = find_normaliser<Kind>(share, slice.team, cols, eps);
  if (slice.is_leader()) of_rows[slice.row] = row;

  // Phase 2: the two means.
  float sum_t = 0;
  float sum_tz = 0;
  share.for_each([&](int64_t col, auto xs, auto t) {
    apply_weight(t, weight, col);
    for (int i = 0; i < t.width; ++i) {
      sum_t += t[i];
      sum_tz += t[i] * ((xs[i] - row.mean) * row.scale);
    }
  });
  const float mean_t = Kind == Norm::layer ? slice.team.sum(sum_t) / cols : 0;
  const float slope = slice.team.sum(sum_tz) / cols * row.scale;

  // Phase 3: the gradient.
  share.for_each([&](int64_t col, auto xs, auto t) {
    apply_weight(t, weight, col);
    for (int i = 0; i < t.width; ++i) {
      t[i] = (t[i] - mean_t - (xs[i] - row.mean) * slope) * row.scale;
    }
    store_anywhere(out + slice.start + col, convert<T>(t));
  });
}

// The sums over rows of grad * z and of grad: the gradients of a column's weight and bias.
struct ColumnSums {
  float weight = 0;
  float bias = 0;
};

// Threads: one for each element of `of_parts`, which is [parts, cols]. It takes every parts-th row.
template <class T>
__global__ void sum_columns(ColumnSums* __restrict__ of_parts,
                            const Normaliser* __restrict__ of_rows, const T* __restrict__ grad,
                            const T* __restrict__ x, int64_t rows, int64_t cols, int parts) {
  const auto [part, col] = cell_number(thread_in_grid(), cols, 1);
  if (part >= parts) return;
  ColumnSums sums;
#pragma unroll 4
  for (int64_t row = part; row < rows; row += parts) {
    const float gradient = grad[row * cols + col];
    const float centred = static_cast<float>(x[row * cols + col]) - of_rows[row].mean;
    sums.weight += gradient * (centred * of_rows[row].scale);
    sums.bias += gradient;
  }
  of_parts[thread_in_grid()] = sums;
}

template <class T>
struct Gradients {
  T* weight;
  T* bias;  // Null for rms_norm.
};

// Threads: one for each column.
template <class T>
__global__ void merge_columns(Gradients<T> gradients, const ColumnSums* __restrict__ of_parts,
                              int64_t cols, int parts) {
  const int64_t col = thread_in_grid();
  if (col >= cols) return;
  ColumnSums sums;
  for (int part = 0; part < parts; ++part) {
    sums.weight += of_parts[part * cols + col].weight;
    sums.bias += of_parts[part * cols + col].bias;
  }
  gradients.weight[col] = sums.weight;
  if (gradients.bias) gradients.bias[col] = sums.bias;
}
