// A softmax that takes one score at a time.
#pragma once

#include <cmath>

// Subtracting this from scores of minus infinity gives weights of zero, not NaN.
__device__ inline float finite_shift(float largest) { return largest == -INFINITY ? 0 : largest; }

struct OnlineSoftmax {
  // A weighted sum so far is multiplied by `fade`, and its new term by `weight`.
  struct Step {
    float fade;
    float weight;
  };

  float largest = -INFINITY;
  float total = 0;

  __device__ Step add(float product, float scale) {
    const float score = __fmul_rn(product, scale);  // Never fused, so the largest weight is 1.
    const float shift = finite_shift(fmaxf(largest, score));
    const Step step = {__expf(largest - shift), __expf(score - shift)};
    largest = fmaxf(largest, score);
    total = total * step.fade + step.weight;
    return step;
  }
};
