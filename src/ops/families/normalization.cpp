#include "bounds/expectation.hpp"
#include "ops/common/column_sum_cases.hpp"
#include "ops/common/contract_patterns.hpp"
#include "ops/common/moments.hpp"
#include "ops/families/families.hpp"
#include "support/errors.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

using Values = std::span<const double>;

constexpr double underflow = 2 * formats::f32.min_subnormal();

// An error of the form fixed + slope * |x - mean|.
struct Linear {
  double fixed;
  double slope;

  double at(double distance) const { return fixed + slope * distance; }
};

// The worst case or the drift of (x - mean) * factor, as `part` says. That takes `ulps`, and as
// x * factor - mean * factor, five roundings also act on the mean.
Linear centred_error(const Estimate& mean, const Estimate& factor, double ulps,
                     double Estimate::* part) {
  const double largest = std::abs(factor.value) + factor.*part;
  return {(mean.*part + 5 * f32_ulp * std::abs(mean.value)) * largest + underflow,
          factor.*part + ulps * f32_ulp * largest};
}

// How far from z a value within `error` of it may be after it is rounded to `format`.
double rounded_error(double z, double error, const FloatFormat& format) {
  const double moved =
      std::max(z - nearest_in(format, z - error), nearest_in(format, z + error) - z);
  return std::max(error, moved);
}

// z * weight + bias, where z = (x - mean) * scale takes three roundings with the weight. Adding
// the bias, to the product or to a shift, rounds at most |bias| + |result|. Where z may be rounded
// to the dtype, that counts as drift: a scale near a power of two rounds a whole row one way.
template <bool MayRound>
void push_affine(Values x, Values weight, Values bias, const Moments& row,
                 const FloatFormat& format, Results& results) {
  const Linear worst = centred_error(row.mean, row.scale, 3, &Estimate::error);
  const Linear usual = centred_error(row.mean, row.scale, 3, &Estimate::drift);
  results.push_each(std::ssize(x), [&](std::int64_t i) {
    const double centred = x[i] - row.mean.value;
    const double z = centred * row.scale.value;
    const double value = z * weight[i] + bias[i];
    const double own = f32_ulp * (std::abs(bias[i]) + std::abs(value)) + underflow;
    const auto total = [&](const Linear& of_z) {
      const double error = of_z.at(std::abs(centred));
      return own + std::abs(weight[i]) * (MayRound ? rounded_error(z, error, format) : error);
    };
    return exact_if_nan(value, total(worst), total(usual));
  });
}

HALFCHECK_VECTORISED
void push_normalised(Values x, Values weight, Values bias, const Moments row, bool may_round,
                     const FloatFormat format, Results& results) {
  if (may_round) return push_affine<true>(x, weight, bias, row, format, results);
  push_affine<false>(x, weight, bias, row, format, results);
}

// The reference of one thread's rows.
class NormRows {
 public:
  NormRows(Norm norm, const Problem& problem, const Contract& contract)
      : norm_(norm),
        rules_(contract),
        format_(format_of(problem.dtype)),
        eps_(problem.real("eps")),
        may_round_(norm == Norm::rms && problem.has("weight")),
        x_(problem, "x"),
        weight_(problem, "weight", 1),
        bias_(problem, "bias"),
        grad_(problem, "grad") {}

  void forward(std::int64_t row, Results& results);
  void backward(std::int64_t row, Results& results);

 private:
  void push_unjudged(Results& results) const {
    results.push_each(x_.cols(), [](std::int64_t) { return unjudged(0); });
  }

  Norm norm_;
  SumRules rules_;
  FloatFormat format_;
  double eps_;
  bool may_round_;
  RowReader x_;
  RowReader weight_;
  RowReader bias_;
  RowReader grad_;
};

void NormRows::forward(std::int64_t row, Results& results) {
  const Moments moments = row_moments(norm_, x_, row, eps_, rules_);
  if (moments.scale.is_unjudged()) return push_unjudged(results);
  x_.for_each_chunk(row, [&](std::int64_t first, Values x) {
    push_normalised(x, weight_.chunk(0, first), bias_.chunk(0, first), moments, may_round_, format_,
                    results);
  });
}

// With t = grad * weight, the sums of t and of t * (x - mean).
struct GradientSums {
  Sum plain;
  Sum centred;
};

HALFCHECK_VECTORISED
void add_gradients(GradientSums& sums, Norm norm, Values grad, Values weight, Values x,
                   double mean) {
  AlignedArray<double, RowReader::chunk_size> plain;
  AlignedArray<double, RowReader::chunk_size> centred;
#pragma omp simd
  for (std::size_t i = 0; i < x.size(); ++i) {
    plain[i] = grad[i] * weight[i];
    centred[i] = plain[i] * (x[i] - mean);
  }
  if (norm == Norm::layer) sums.plain.add_all({plain.data(), x.size()});
  sums.centred.add_all({centred.data(), x.size()});
}

// The mean of terms that each took `ulps` to compute.
Estimate mean_of(Sum sum, double ulps, double n, const SumRules& rules) {
  sum.inherited = widened({}, ulps * rules.epsilon * sum.magnitude + sum.count * rules.underflow);
  return std::isfinite(sum.value) ? shared_by_row(sum.total(rules)) / constant(n)
                                  : exact(sum.value);
}

// The gradient is scale * (t - offset) - (x - mean) * slope.
struct GradientRow {
  Moments moments;
  Estimate offset;  // mean(t)
  Estimate slope;   // scale^3 * mean(t * (x - mean))
};

// The mean's error enters the second sum times the offset. A kernel may also form that sum as
// sum(t * x) - mean * sum(t), and then each of the two brings in the offset's error times the mean.
GradientRow gradient_row(const Moments& moments, const GradientSums& sums, double n,
                         const SumRules& rules) {
  const auto& [mean, scale] = moments;
  const Estimate offset = mean_of(sums.plain, 2, n, rules);
  Estimate covariance = mean_of(sums.centred, 4, n, rules);
  for (const auto part : {&Estimate::error, &Estimate::drift}) {
    covariance.*part += mean.*part * offset.largest() + 2 * std::abs(mean.value) * offset.*part;
  }
  return {moments, offset, covariance * scale * scale * scale};
}

// Each part takes up to 8 ulps: four products and sums, and 3.5 more in kernels that multiply
// through by n and divide at the end.
HALFCHECK_VECTORISED
void push_gradients(Values grad, Values weight, Values x, const GradientRow row, Results& results) {
  constexpr double ulps = 8;
  const Estimate mean = row.moments.mean;
  const Estimate scale = row.moments.scale;
  const Linear worst = centred_error(mean, row.slope, ulps, &Estimate::error);
  const Linear usual = centred_error(mean, row.slope, ulps, &Estimate::drift);
  results.push_each(std::ssize(x), [&](std::int64_t i) -> Estimate {
    const double t = grad[i] * weight[i];
    const double shifted = t - row.offset.value;
    const double centred = x[i] - mean.value;
    const double own = ulps * f32_ulp * (std::abs(t) + std::abs(row.offset.value)) + underflow;
    const auto total = [&](double of_scale, double of_offset, const Linear& of_slope) {
      return of_scale * std::abs(shifted) + (scale.value + of_scale) * (own + of_offset) +
             of_slope.at(std::abs(centred));
    };
    return {scale.value * shifted - centred * row.slope.value,
            total(scale.error, row.offset.error, worst),
            total(scale.drift, row.offset.drift, usual)};
  });
}

// NaN reaches the whole row. What an infinity gives depends on the order of the formula.
void NormRows::backward(std::int64_t row, Results& results) {
  const Moments moments = row_moments(norm_, x_, row, eps_, rules_);
  GradientSums sums;
  x_.for_each_chunk(row, [&](std::int64_t first, Values x) {
    add_gradients(sums, norm_, grad_.chunk(row, first), weight_.chunk(0, first), x,
                  moments.mean.value);
  });
  if (std::isnan(sums.centred.value) && !std::isinf(sums.plain.value)) {
    return results.push_each(x_.cols(), [](std::int64_t) { return exact(NAN); });
  }
  const GradientRow found = gradient_row(moments, sums, static_cast<double>(x_.cols()), rules_);
  if (!(found.slope.largest() + found.offset.largest() + moments.scale.largest() < infinity)) {
    return push_unjudged(results);
  }
  x_.for_each_chunk(row, [&](std::int64_t first, Values x) {
    push_gradients(grad_.chunk(row, first), weight_.chunk(0, first), x, found, results);
  });
}

Op norm_op(Norm norm, void (NormRows::*push_row)(std::int64_t, Results&), Op op) {
  op.dimensions = {{"rows", 8}, {"cols", 1024}};
  op.attributes = {{"eps", Attribute::Kind::real, 1e-5}};
  op.outputs.insert(op.outputs.begin(), {"out", {"*rows", "cols"}});
  op.patterns = joined(norm_patterns(), contract_norm_patterns());
  std::vector<std::string_view> options = {"with=weight", ""};
  if (op.find_input("bias") != nullptr)
    options = {"with=weight+bias", "", "with=weight", "with=bias"};
  op.cases = [=](CaseList& list) { add_norm_cases(list, options); };
  op.check_case = [](const Case& recipe) {
    if (!(recipe.real("eps") >= 0)) throw InputError("eps must not be negative");
  };
  op.reference = [=](const Problem& problem, Expectation& expect) {
    expect.ranges(problem.integer("rows"), problem.integer("cols"), problem.input("x").size(),
                  [&](std::int64_t first, std::int64_t end, Results& results) {
                    NormRows rows(norm, problem, expect.contract());
                    for (std::int64_t row = first; row < end; ++row) (rows.*push_row)(row, results);
                  });
  };
  return op.find_input("grad") != nullptr ? with_column_sum_cases(std::move(op)) : op;
}

// The given lines, after those that normalise x to z.
formula::Formula norm_formula(Norm norm, const std::vector<std::string>& lines) {
  const std::vector<std::string> layer = {"mean = mean(x, -1)", "rstd = rsqrt(var(x, -1) + eps)",
                                          "z = (x - mean) * rstd"};
  const std::vector<std::string> rms = {
      "rstd = rsqrt(mean(x * x, -1) + eps)", "z = x * rstd",
      "rounded = cast(z, dtype) if dtype == f16 or dtype == bf16 else z"};
  return formula::Formula(joined(norm == Norm::layer ? layer : rms, lines));
}

}  // namespace

std::vector<Op> normalization_ops() {
  const Operand x{"x", {"*rows", "cols"}};
  const Operand grad{"grad", {"*rows", "cols"}};
  const Operand weight{.name = "weight", .shape = {"cols"}, .optional = true};
  const Operand bias{.name = "bias", .shape = {"cols"}, .optional = true};
  const Operand mean{"mean", {"*rows"}, DType::f32, true};
  const Operand rstd{"rstd", {"*rows"}, DType::f32, true};
  const Operand grad_weight{.name = "grad_weight", .shape = {"cols"}, .optional = true};
  const Operand grad_bias{.name = "grad_bias", .shape = {"cols"}, .optional = true};
  const std::vector with_fp8 = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
  return {
      norm_op(Norm::layer, &NormRows::forward,
              {.name = "layer_norm",
               .meaning = "(x - mean) / sqrt(variance + eps) * weight + bias. The variance divides "
                          "by cols.",
               .baseline = "A two-pass or Welford variance in f32. The result may be formed as "
                           "x * scale + shift.",
               .dtypes = with_fp8,
               .inputs = {x, weight, bias},
               .outputs = {mean, rstd},
               .formula =
                   norm_formula(Norm::layer, {"scaled = z if weight is None else z * weight",
                                              "out = scaled if bias is None else scaled + bias"})}),
      norm_op(Norm::rms, &NormRows::forward,
              {.name = "rms_norm",
               .meaning = "x / sqrt(mean(x^2) + eps) * weight.",
               .baseline = "That formula in f32. The normalised value may be rounded to the dtype "
                           "before the weight multiplies it.",
               .dtypes = with_fp8,
               .inputs = {x, weight},
               .outputs = {rstd},
               .formula =
                   norm_formula(Norm::rms, {"out = z if weight is None else rounded * weight"})}),
      norm_op(Norm::layer, &NormRows::backward,
              {.name = "layer_norm_backward",
               .meaning = "The gradients of layer_norm's x, weight and bias.",
               .baseline = "(t - mean(t) - z * mean(t * z)) / sqrt(variance + eps) in f32, where t "
                           "is grad * weight, and z is x normalised as in layer_norm.",
               .inputs = {grad, x, weight},
               .outputs = {grad_weight, grad_bias},
               .formula = norm_formula(
                   Norm::layer, {"t = grad if weight is None else grad * weight",
                                 "out = (t - mean(t, -1) - z * mean(t * z, -1)) * rstd",
                                 "grad_weight = sum(grad * z, 0)", "grad_bias = sum(grad, 0)"})}),
      norm_op(Norm::rms, &NormRows::backward,
              {.name = "rms_norm_backward",
               .meaning = "The gradients of rms_norm's x and weight.",
               .baseline = "(t - z * mean(t * z)) / sqrt(mean(x^2) + eps) in f32, where t is "
                           "grad * weight, and z is x normalised.",
               .inputs = {grad, x, weight},
               .outputs = {grad_weight},
               .formula = norm_formula(Norm::rms, {"t = grad if weight is None else grad * weight",
                                                   "out = (t - z * mean(t * z, -1)) * rstd",
                                                   "grad_weight = sum(grad * rounded, 0)"})}),
  };
}

}  // namespace halfcheck
