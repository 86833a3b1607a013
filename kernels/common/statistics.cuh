// What a row can be boiled down to in one pass. Accumulators: f32.
// Each starts empty, takes values with add(), and becomes its whole team's with merge().
#pragma once

#include <cfloat>

#include "slices.cuh"

struct Total {
  float sum = 0;

  template <int Width>
  __device__ void add(const Floats<Width>& values) {
    for (const float value : values) sum += value;
  }
  __device__ void merge(const Team& team) { sum = team.sum(sum); }
};

struct Squares : Total {
  template <int Width>
  __device__ void add(const Floats<Width>& values) {
    sum = add_products(sum, values, values);
  }
};

// Welford's mean and sum of squared deviations, which do not cancel as E[x^2] - E[x]^2 does.
struct Moments {
  float count = 0;
  float mean = 0;
  float deviations = 0;

  // A whole pack joins in one step, by Chan's rule, so that it costs one division.
  template <int Width>
  __device__ void add(const Floats<Width>& values) {
    Total total;
    total.add(values);
    const float pack_mean = total.sum / Width;
    for (const float value : values) deviations += (value - pack_mean) * (value - pack_mean);

    const float gap = pack_mean - mean;
    const float step = gap * (Width / (count + Width));
    deviations += step * (gap * count);
    mean += step;
    count += Width;
  }

  __device__ void merge(const Team& team) {
    const float team_count = team.sum(count);
    const float team_mean = team.sum(count * mean) / team_count;
    const float gap = mean - team_mean;
    *this = {team_count, team_mean, team.sum(deviations + count * gap * gap)};
  }
};

// e^x for x <= 0, in two instructions. A result below f32's normal range is zero.
__device__ inline float fast_exp(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504F));
  return power;
}

// Online softmax: the sum of e^(x - max), rescaled whenever the maximum rises. The maximum starts
// finite, so that a run of masked logits adds zeros and not e^(inf - inf).
struct Exponentials {
  float max = -FLT_MAX;
  float sum = 0;

  template <int Width>
  __device__ void add(const Floats<Width>& values) {
    float highest = max;
    for (const float value : values) highest = fmaxf(highest, value);
    raise_max(highest);
    for (const float value : values) sum += fast_exp(value - max);
  }

  __device__ void merge(const Team& team) {
    raise_max(team.max(max));
    sum = team.sum(sum);
  }

  __device__ void raise_max(float highest) {
    sum *= highest > max ? fast_exp(max - highest) : 1;
    max = highest;
  }
};

// The statistic of the first input over a team's slice.
template <class Statistic, class T, int Inputs>
__device__ Statistic measure(Share<T, Inputs>& share, const Team& team) {
  Statistic statistic;
  share.for_each([&](int64_t, const auto& values, const auto&...) { statistic.add(values); });
  statistic.merge(team);
  return statistic;
}

// The first launch for rows that are cut into parts. `of_parts` is [rows, parts].
template <class Statistic, class T>
__global__ void __launch_bounds__(largest_team, 2)
    measure_parts(Statistic* __restrict__ of_parts, const T* __restrict__ x, Slices slices) {
  const Slice slice(slices);
  Share<T> share(slice, x);
  const auto statistic = measure<Statistic>(share, slice.team);
  if (slice.is_leader()) of_parts[slice.team.number] = statistic;
}

// The statistic of `count` parts together. The team needs a member for each.
template <class Statistic>
__device__ Statistic merge_parts(const Statistic* of_parts, int count, const Team& team) {
  Statistic statistic = team.member < count ? of_parts[team.member] : Statistic();
  statistic.merge(team);
  return statistic;
}
