#include "ops/declared/estimated_reference.hpp"

#include <algorithm>

#include "bounds/expectation.hpp"

namespace halfcheck {
namespace {

// The relative errors that a kernel is allowed.
struct Allowance {
  Allowance(const Contract& contract, DType dtype, double roundings, double fan_in)
      : adds((fan_in - 1) * contract.accumulator_format().epsilon()),
        stores(roundings * format_of(dtype).epsilon() / 2),
        declared(contract.operand_format().epsilon() - f32_ulp +
                 (contract.tanh_approx ? 0x1p-11 : 0)) {}

  double scalar = 16 * f32_ulp;  // For scalar steps and fast intrinsics.
  double adds;                   // One ulp of the accumulator for each term.
  double stores;                 // For the op's own roundings to the dtype.
  double declared;               // By the contract.
};

// A rounding anywhere in a formula acts much like a relative change of its inputs or its result, so
// it costs its own size times the slope.
//
// A declared rounding may fall on each of n terms. Their magnitudes add up to at most sqrt(n) times
// their scatter, which is doubled as a few trials may find it low.
//
// The reference in f32 errs by a random part of an ulp of whatever cancels, and the largest of four
// such parts is rarely under a tenth. A kernel may err there by 3 ulps: 32 times as much. The
// largest is typically 0.4, so the statistics allow 8 times as much.
//
// f32's underflow is excused by 2^-126, which later factors may magnify by 2^16.
//
// The statistics model a sum as Sum::total does: each add truncates, and loses half an ulp of the
// running total. Where the terms agree in sign, that total averages half the result, and its loss
// is drift. The rest wanders by about the scatter, and its loss is noise.
Estimate smooth_estimate(const Slopes& found, std::int64_t i, double f32_error,
                         const Allowance& allowed) {
  const double value = found.value[i];
  const double scatter = found.scatter[i];
  const double steady = found.sensitivity[i] + std::abs(value);
  const double slope = steady + scatter;
  if (!(slope + f32_error < infinity)) return unjudged(value);
  const double underflow = 0x1p-110;
  const double error =
      (allowed.scalar + allowed.adds) * slope +
      (allowed.stores + allowed.declared) * (steady + 2 * std::sqrt(found.fan_in) * scatter) +
      32 * f32_error + underflow;
  const double drift = (allowed.scalar + allowed.declared) * slope + allowed.adds / 4 * steady +
                       8 * f32_error + underflow;
  return {value, error, drift, allowed.adds / 2 * scatter + allowed.stores * slope};
}

// Gives the estimate of each element of one output.
class Estimator {
 public:
  Estimator(const Problem& problem, Experiments& experiments, std::string_view output,
            double roundings, const Expectation& expect)
      : found_(experiments.slopes(output)),
        dtype_(problem.dtype_of(problem.op->output(output))),
        allowed_(expect.contract(), problem.dtype, roundings, found_.fan_in),
        steps_(experiments.steps(output, reach(experiments.largest_fan_in()))),
        got_(expect.output()) {}

  std::int64_t size() const { return std::ssize(found_.value); }
  std::int64_t count_at_steps() const { return std::ssize(steps_); }

  Estimate at(std::int64_t i) const {
    const double value = found_.value[i];
    const auto next = std::ranges::lower_bound(steps_, i, {}, &Step::index);
    const Step* step = next != steps_.end() && next->index == i ? &*next : nullptr;
    if (step != nullptr && step->highest == infinity) return unjudged(value);
    if (!std::isfinite(value)) return is_settled(i) ? exact(value) : unjudged(value);
    if (!is_float(dtype_)) return step != nullptr ? nearest_answer(*step) : exact(value);
    if (step != nullptr) return at_step(*step);
    return smooth_estimate(found_, i, f32_error(i, value, value), allowed_);
  }

 private:
  // How far a kernel's errors may move the operand of a step. That is twice the allowance for
  // scalar steps, as some moves are half as large. Past 4,096 terms the worst case of a sum is far
  // above what kernels do, and would put most elements at a step.
  double reach(double fan_in) const {
    const double usual = 2 * allowed_.scalar + std::min(fan_in - 1, 4096.0) * f32_ulp / 2;
    if (is_float(dtype_)) return usual;
    // An integer has no slope that could carry the other allowances.
    const double narrow_adds = std::max(allowed_.adds - (found_.fan_in - 1) * f32_ulp, 0.0);
    return std::min(usual + 2 * (allowed_.stores + allowed_.declared) + narrow_adds, 0x1p-4);
  }

  // Whether a NaN or an infinity is the answer however a kernel rounds.
  bool is_settled(std::int64_t i) const {
    const double value = found_.value[i];
    const bool agrees_in_f32 = found_.in_f32.empty() || distance(found_.in_f32[i], value) == 0;
    return is_real(dtype_) && agrees_in_f32 && found_.sensitivity[i] + found_.scatter[i] == 0;
  }

  // The reference in f32 is right if it lies between `low` and `high`.
  double f32_error(std::int64_t i, double low, double high) const {
    if (found_.in_f32.empty()) return 0;
    const double narrow = found_.in_f32[i];
    const bool overflows_alike =
        std::isinf(narrow) && static_cast<float>(found_.value[i]) == narrow;
    const double here = overflows_alike ? 0 : distance(narrow, std::clamp(narrow, low, high));
    return std::max(found_.f32_error[i], std::isnan(narrow) ? infinity : here);
  }

  Estimate nearest_answer(const Step& step) const {
    const double value = found_.value[step.index];
    if (got_ == nullptr) return {value, std::max(-step.lowest, step.highest)};
    const double got = got_->at(step.index);
    return exact(value +
                 std::ranges::min({0.0, step.lowest, step.highest, step.middle}, {},
                                  [&](double change) { return distance(value + change, got); }));
  }

  // Whether the element has just two values nearby, as after a comparison. A sum of rounded terms
  // has many, and a kernel may take any of their steps.
  bool has_two_values(const Step& step, double jump) const {
    const auto is_either = [&](double change) {
      return std::min(std::abs(change), std::abs(change - jump)) <= std::abs(jump) / 8;
    };
    return is_either(step.lowest) && is_either(step.highest) && is_either(step.middle) &&
           std::ranges::all_of(found_.coarse_changes,
                               [&](const auto& changes) { return is_either(changes[step.index]); });
  }

  Estimate at_step(const Step& step) const {
    const std::int64_t i = step.index;
    const double value = found_.value[i];
    // In a sum, steps that were only seen together may come apart, or be of opposite signs.
    const double jump = step.highest > -step.lowest ? step.highest : step.lowest;
    const bool is_lone = has_two_values(step, jump);
    const double margin = is_lone || found_.fan_in < 2 ? 0 : step.highest - step.lowest;
    const double low = value + step.lowest - margin;
    const double high = value + step.highest + margin;
    const Estimate smooth = smooth_estimate(found_, i, f32_error(i, low, high), allowed_);
    if (got_ == nullptr) return widened(smooth, std::max(value - low, high - value));
    const double got = got_->at(i);
    if (std::isnan(got)) return smooth;
    const bool has_jumped = distance(value + jump, got) < distance(value, got);
    const double nearest = is_lone ? value + (has_jumped ? jump : 0) : std::clamp(got, low, high);
    // The coarse moves have made the jump part of the slope, which so covers the other side too.
    return {nearest, smooth.error};
  }

  const Slopes& found_;
  DType dtype_;
  Allowance allowed_;
  const std::vector<Step>& steps_;
  const Tensor* got_;
};

}  // namespace

DescribeOutput describe_by_experiment(const Problem& problem, Evaluate evaluate, double roundings) {
  const auto experiments = std::make_shared<Experiments>(problem, std::move(evaluate));
  return [=, &problem](std::string_view output, Expectation& expect) {
    const Estimator estimator(problem, *experiments, output, roundings, expect);
    expect.rows(estimator.size(), 1, 0,
                [&](std::int64_t i, Results& results) { results.push(estimator.at(i)); });
    return estimator.count_at_steps();
  };
}

}  // namespace halfcheck
