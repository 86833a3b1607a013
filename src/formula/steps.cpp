#include "formula/steps.hpp"

#include <algorithm>

#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

// Each further step doubles the work. Those past this many give one interval.
constexpr std::size_t max_steps_tried = 4;

// Rounds to a grid: the integers, or a float format. Outside the range it gives NaN.
struct Grid {
  double min_normal;
  double epsilon;
  double lowest;
  double largest;
  double least_zero = 0;  // Adding it keeps a float's -0, and clears an integer's.

  static Grid of(DType dtype) {
    if (const FloatFormat* format = info(dtype).format)
      return {format->min_normal(), format->epsilon(), -format->max(), format->max(), -0.0};
    if (dtype == DType::e8m0) return {1, 1, 1, 0};  // No range: the scalar path takes it.
    return {0x1p50, 0x1p-50, std::max(lowest_value(dtype), -0x1p50),
            std::min(largest_value(dtype), 0x1p50)};
  }

  double operator()(double x) const {
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & 0x7FFULL << 52);
    const double shift = 0x1.8p52 * epsilon * (binade < min_normal ? min_normal : binade);
    const double rounded = std::copysign((x + shift) - shift, x) + least_zero;
    const double if_not_low = rounded < lowest ? NAN : rounded;
    return rounded > largest ? NAN : if_not_low;
  }
};

// Sets the elements that have one plain answer, and marks the others with an error of 1.
template <class Answer>
HALFCHECK_VECTORISED void decide(const EstimateSpan a, const EstimateSpan b, std::int64_t count,
                                 const EstimateSpan out, Answer answer) {
  const auto decide_one = [&](std::int64_t i) {
    const double low = answer(a.value[i] - a.error[i], b.value[i] + b.error[i]);
    const double high = answer(a.value[i] + a.error[i], b.value[i] - b.error[i]);
    const double errors = a.error[i] + b.error[i];
    out.set(i, {low, low == high ? one_if(errors == infinity) : 1, 0});
  };
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) decide_one(i);
}

// Returns how many elements have two answers.
HALFCHECK_VECTORISED
std::int64_t pass_unrounded(const EstimateSpan x, std::int64_t count, const EstimateSpan out,
                            const Grid grid) {
  double open = 0;
#pragma omp simd reduction(+ : open)
  for (std::int64_t i = 0; i < count; ++i) {
    const double reach = x.error[i] + std::abs(x.value[i]) * 0x1p-50;
    const double spans = one_if(grid(x.value[i] - reach) < grid(x.value[i] + reach));
    const double is_tie = x.error[i] == 0 ? spans : 0;
    const double rounded = grid(x.value[i]);
    open += spans - is_tie;
    out.set(i, {is_tie > 0 ? rounded : x.value[i], x.error[i], x.drift[i], x.noise[i]});
  }
  return static_cast<std::int64_t>(open);
}

// For a rising staircase.
template <class Stairs>
Estimate on_stairs(const Estimate& x, Stairs stairs, NodeId id, Reading& reading) {
  const double nominal = stairs(x.value);
  if (x.is_unjudged()) return unjudged(nominal);
  const double low = stairs(x.value - x.error);
  const double high = stairs(x.value + x.error);
  if (!(low < high)) return exact(nominal);
  const double middle = stairs((low + high) / 2);
  if (middle == low || middle == high) return at_step(nominal, low, high, id, reading);
  return {nominal, std::max(high - nominal, nominal - low)};
}

// Past the range, a float may saturate, as NVIDIA's conversions do, or overflow, as PyTorch's do.
Estimate quantised(const Estimate& x, DType dtype, NodeId id, Reading& reading) {
  if (std::isnan(x.value))
    return std::isnan(round_to(x.value, dtype)) && x.error == 0 ? x : unjudged(x.value);
  const auto saturated = [dtype](double value) {
    return round_to(std::clamp(value, lowest_value(dtype), largest_value(dtype)), dtype);
  };
  const double outermost = round_to(x.value + std::copysign(x.error, x.value), dtype);
  if (std::isfinite(outermost)) return on_stairs(x, saturated, id, reading);
  const double innermost = saturated(x.value - std::copysign(x.error, x.value));
  if (std::abs(innermost) < largest_value(dtype) || x.smallest() == 0) return unjudged(innermost);
  return at_step(innermost, innermost, outermost, id, reading);
}

Estimate divided(Kind kind, const Estimate& a, const Estimate& b, NodeId id, Reading& reading) {
  if (b.value == 0) return unjudged(NAN);
  const auto down = [](double x) { return std::floor(x); };
  const Estimate whole =
      on_stairs(a.error + b.error == 0 ? exact(a.value / b.value) : a / b, down, id, reading);
  if (kind == Kind::floor_divide) return whole;
  return a.error + b.error + whole.error == 0 ? exact(a.value - b.value * whole.value)
                                              : a - b * whole;
}

Estimate covering(const Estimate& a, const Estimate& b) {
  const bool are_equal = a.value == b.value || (std::isnan(a.value) && std::isnan(b.value));
  const double reach = (are_equal ? 0 : std::abs(a.value - b.value)) + b.error;
  if (reach <= a.error) return a;
  return std::isfinite(reach) ? Estimate{a.value, reach} : unjudged(a.value);
}

}  // namespace

Side Reading::side_of(NodeId node) {
  const auto found = std::ranges::find(steps, node, &Step::node);
  return found != steps.end() ? found->side : steps.emplace_back(Step{node, Side::both}).side;
}

Estimate at_step(double nominal, double low, double high, NodeId id, Reading& reading) {
  const Side side = reading.side_of(id);
  if (side != Side::both) return exact(side == Side::low ? low : high);
  return std::isfinite(high - low) ? Estimate{nominal, high - low} : unjudged(nominal);
}

void take_step(const Node& node, NodeId id, Reading& reading, EstimateSpan a, EstimateSpan b,
               std::int64_t count, EstimateSpan out) {
  const auto rest = [&](auto answer) {
    if (is_exact(out, count)) return;
    for (std::int64_t i = 0; i < count; ++i) {
      if (out.error[i] != 0) out.set(i, answer(a[i], b[i]));
    }
  };
  const auto compare = [&](auto holds) {
    decide(a, b, count, out, [holds](double x, double y) { return one_if(holds(x, y)); });
    rest([&](const Estimate& x, const Estimate& y) {
      const double nominal = one_if(holds(x.value, y.value));
      return x.error + y.error == infinity ? unjudged(nominal)
                                           : at_step(nominal, 0, 1, id, reading);
    });
  };
  const auto down = [](double x, double = 0) { return std::floor(x); };
  switch (node.kind) {
    case Kind::less: return compare(std::less());
    case Kind::less_equal: return compare(std::less_equal());
    case Kind::equal:
      for (std::int64_t i = 0; i < count; ++i) {
        const double errors = a.error[i] + b.error[i];
        const bool may_meet = errors > 0 && std::abs(a.value[i] - b.value[i]) <= errors;
        out.set(i, {one_if(a.value[i] == b.value[i]), errors == infinity ? errors : 0});
        if (may_meet && errors < infinity) out.set(i, at_step(out.value[i], 0, 1, id, reading));
      }
      return;
    case Kind::floor:
      decide(a, b, count, out, down);
      return rest([&](const Estimate& x, auto) { return on_stairs(x, down, id, reading); });
    case Kind::quantise:
      decide(a, b, count, out, [grid = Grid::of(node.dtype)](double x, double) { return grid(x); });
      return rest([&](const Estimate& x, auto) { return quantised(x, node.dtype, id, reading); });
    default:
      for (std::int64_t i = 0; i < count; ++i)
        out.set(i, divided(node.kind, a[i], b[i], id, reading));
  }
}

void leave_to_judge(const Node& node, Reading& reading, EstimateSpan x, std::int64_t count,
                    EstimateSpan out) {
  const bool is_first_reading = reading.steps.empty() || reading.steps.front().side == Side::both;
  const std::int64_t open = pass_unrounded(x, count, out, Grid::of(node.dtype));
  if (is_first_reading) reading.left_to_judge += open;
}

double NearestAnswer::distance(const Estimate& answer, double got) const {
  const double stored = round_to(answer.value, got_.dtype());
  if (answer.is_unjudged() || stored == got || (std::isnan(stored) && std::isnan(got)))
    return -infinity;
  return std::fmin(std::abs(got - answer.value) - answer.error, infinity);
}

bool NearestAnswer::fits(const Estimate& answer, std::int64_t index) const {
  const double got = got_.at(index);
  return distance(answer, got) <= 0 ||
         (round_to(answer.value - answer.error, got_.dtype()) <= got &&
          got <= round_to(answer.value + answer.error, got_.dtype()));
}

std::int64_t NearestAnswer::read(Run run, EstimateSpan out) {
  reading_.steps.clear();
  judged_.read(run, out);
  if (reading_.steps.empty()) {
    if (kept_ != nullptr) kept_->read(run, out);
    return 0;
  }
  const std::size_t tried = std::min(reading_.steps.size(), max_steps_tried);
  Batch best;
  Batch answers;
  Batch companions;
  std::array<bool, Batch::capacity> has_choice{};
  for (unsigned sides = 0; sides < 1U << tried; ++sides) {
    for (std::size_t step = 0; step < tried; ++step)
      reading_.steps[step].side = (sides >> step & 1) != 0 ? Side::high : Side::low;
    judged_.read(run, (sides == 0 ? best : answers).span());
    if (kept_ != nullptr) kept_->read(run, sides == 0 ? out : companions.span());
    for (int i = 0; sides > 0 && i < run.count; ++i) {
      if (kept_ != nullptr && fits(answers[i], run[i]) && fits(best[i], run[i])) {
        // The output does not show which way the step went, as behind a clamp.
        out.set(i, covering(out[i], companions[i]));
        continue;
      }
      if (answers.value[i] == best.value[i] && answers.error[i] <= best.error[i]) continue;
      if (std::isnan(answers.value[i]) && std::isnan(best.value[i])) continue;
      has_choice[i] = true;
      const double got = got_.at(run[i]);
      if (distance(answers[i], got) >= distance(best[i], got)) continue;
      best.set(i, answers[i]);
      if (kept_ != nullptr) out.set(i, companions[i]);
    }
  }
  if (kept_ == nullptr) copy(best.span(), run.count, out);
  return std::ranges::count(has_choice, true);
}

}  // namespace halfcheck::formula
