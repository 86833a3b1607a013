#include "ops/declared/estimated_reference.hpp"

#include <algorithm>

#include "inputs/random.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

using Numbers = std::vector<double>;

constexpr int random_trials = 8;
constexpr int f32_trials = 4;
// Far above f64's rounding, and small enough for the response to be linear.
constexpr double nudge = 0x1p-26;
// Moves every intermediate value by many of f32's steps, and leaves its size alone.
constexpr double shove = 0x1p-8;

// What the reference shows about each element.
struct Evidence {
  Numbers value;
  // The change for a relative change of 1: in each whole input, added up; and at random, as an RMS.
  Numbers sensitivity;
  Numbers scatter;
  Numbers f32_error;  // The largest seen of the reference in f32, at these inputs and near them.
  double fan_in = 1;  // How many elements of one input reach an element of the output.
};

class Experiments {
 public:
  Experiments(const Problem& problem, const Evaluate& evaluate)
      : problem_(problem), evaluate_(evaluate) {}

  Evidence gather() const {
    Evidence found{in_f64(changed({}))};
    found.sensitivity = found.scatter = found.f32_error = Numbers(found.value.size());
    add_random_responses(found);
    for (const auto& [name, input] : problem_.inputs) {
      if (is_float(input.dtype()) && input.size() > 0) add_responses_to(name, found);
    }
    add_f32_errors(found);
    return found;
  }

 private:
  using Change = std::function<void(const std::string& input, Numbers&)>;

  Problem changed(const Change& change, DType dtype = DType::f64) const {
    return converted(problem_, dtype, change);
  }

  static Problem converted(Problem problem, DType dtype, const Change& change = {}) {
    problem.dtype = dtype;
    for (auto& [name, input] : problem.inputs) {
      if (!is_float(input.dtype())) continue;
      Numbers values = input.values();
      if (change) change(name, values);
      input = Tensor({dtype, input.shape()}, values);
    }
    return problem;
  }

  static Change at_random(double size, int trial) {
    return [=](const std::string& input, Numbers& values) {
      const Random random = Random(trial).stream(input);
      for (std::int64_t i = 0; i < std::ssize(values); ++i)
        values[i] *= 1 + size * random.at(i).sign();
    };
  }

  Numbers in_f64(const Problem& problem) const {
    const std::optional<Tensor> out = evaluate_(problem);
    if (!out) throw CannotRun("the reference of " + problem.op->name + " must take f64");
    return out->values();
  }

  static double distance(double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : std::fmin(std::abs(a - b), infinity);
  }

  // Their RMS is the size of a sum's terms taken together, however they cancel.
  void add_random_responses(Evidence& found) const {
    for (int trial = 0; trial < random_trials; ++trial) {
      const Numbers moved = in_f64(changed(at_random(nudge, trial)));
      for (std::size_t i = 0; i < moved.size(); ++i)
        found.scatter[i] += std::pow(distance(moved[i], found.value[i]) / nudge, 2) / random_trials;
    }
    for (double& each : found.scatter) each = std::sqrt(each);
  }

  // Scaling a whole input shows the size of terms that do not cancel. Moving one element shows how
  // many outputs it reaches, and so how many of its kind reach each output.
  void add_responses_to(const std::string& name, Evidence& found) const {
    const Numbers scaled = in_f64(changed([&](const std::string& input, Numbers& values) {
      for (double& value : values) value *= input == name ? 1 + nudge : 1;
    }));
    const Numbers poked = in_f64(changed([&](const std::string& input, Numbers& values) {
      if (input == name) values.front() = std::abs(values.front()) + 1;
    }));
    double share_reached = 0;
    for (std::size_t i = 0; i < scaled.size(); ++i) {
      found.sensitivity[i] += distance(scaled[i], found.value[i]) / nudge;
      share_reached += distance(poked[i], found.value[i]) > 0 ? 1.0 / std::ssize(scaled) : 0;
    }
    // That element may be masked, but a larger input must be summed or else go unused.
    const double least_share = 1.0 / std::max<std::size_t>(scaled.size(), 1);
    found.fan_in =
        std::max(found.fan_in, std::max(share_reached, least_share) * problem_.input(name).size());
  }

  // No response to the inputs shows the formula's own cancellation or overflow. This does.
  void add_f32_errors(Evidence& found) const {
    for (int trial = 0; trial < f32_trials; ++trial) {
      const Problem narrow = changed(trial == 0 ? Change() : at_random(shove, trial), DType::f32);
      const std::optional<Tensor> out = evaluate_(narrow);
      if (!out) return;
      const Numbers got = out->values();
      const Numbers wanted = trial == 0 ? found.value : in_f64(converted(narrow, DType::f64));
      for (std::size_t i = 0; i < got.size(); ++i) {
        const bool overflows_alike = static_cast<float>(wanted[i]) == got[i] && std::isinf(got[i]);
        const double error = overflows_alike ? 0 : distance(got[i], wanted[i]);
        if (trial == 0 || error < infinity)
          found.f32_error[i] = std::max(found.f32_error[i], error);
      }
    }
  }

  const Problem& problem_;
  const Evaluate& evaluate_;
};

}  // namespace

// A rounding anywhere in a formula acts much like a relative change of its inputs or its result, so
// it costs its own size times the response to that. A kernel is allowed 16 ulps of f32 for its
// scalar steps and fast intrinsics, and one ulp of the accumulator for each term that it adds.
//
// A declared rounding may fall on each of n terms. Their magnitudes add up to at most sqrt(n) times
// their scatter, which is doubled as eight trials may find it low.
//
// The reference in f32 errs by a random part of an ulp of whatever cancels, and the largest of four
// such parts is rarely under a tenth. A kernel may err there by 3 ulps: 32 times as much.
//
// f32's underflow is excused by 2^-126, which later factors may magnify by 2^16.
void expect_by_experiment(const Problem& problem, const Evaluate& evaluate, double roundings,
                          Expectation& expect) {
  const Evidence found = Experiments(problem, evaluate).gather();
  const Contract& contract = expect.contract();
  const double relative =
      16 * f32_ulp + (found.fan_in - 1) * contract.accumulator_format().epsilon();
  const double declared = roundings * format_of(problem.dtype).epsilon() / 2 +
                          (contract.operand_format().epsilon() - f32_ulp) +
                          (contract.tanh_approx ? 0x1p-11 : 0);
  expect.rows(std::ssize(found.value), 1, 0, [&](std::int64_t i, Results& out) {
    const double value = found.value[i];
    const double steady = found.sensitivity[i] + std::abs(value);
    const double error = relative * (steady + found.scatter[i]) +
                         declared * (steady + 2 * std::sqrt(found.fan_in) * found.scatter[i]) +
                         32 * found.f32_error[i] + 0x1p-110;
    const bool is_settled = found.f32_error[i] + found.sensitivity[i] + found.scatter[i] == 0;
    out.push(std::isfinite(value) ? Estimate{value, error}
             : is_settled         ? exact(value)
                                  : unjudged(value));
  });
}

}  // namespace halfcheck
