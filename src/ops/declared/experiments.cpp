#include "ops/declared/experiments.hpp"

#include <algorithm>

#include "bounds/estimate.hpp"
#include "inputs/random.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

constexpr int fine_trials = 5;
constexpr int step_trials = 5;
constexpr int threshold_trials = 6;
// Far above f64's rounding, and so small that even a long sum seldom has a step within it.
constexpr double fine_move = 0x1p-34;
constexpr double coarse_move = 0x1p-7;
// Enough to leave a tie in f64, and to reach no other step.
constexpr double least_move = 0x1p-45;

using Change = std::function<void(const std::string& input, Numbers&)>;

Change each_at_random(double size, int trial) {
  return [=](const std::string& input, Numbers& values) {
    const Random random = Random(trial).stream(input);
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      values[i] *= 1 + size * random.at(i).sign();
  };
}

// By half of `size` to all of it. Inputs of equal magnitude stay so, since no rounding error can
// part them: a comparison of two such has one right answer.
Change keeping_ties(double size, int trial) {
  return [=](const std::string& /*input*/, Numbers& values) {
    const Random random(trial);
    for (double& value : values) {
      const Draw draw = random.at(std::bit_cast<std::int64_t>(std::abs(value)));
      value *= 1 + size * draw.sign() * (1 + draw.uniform()) / 2;
    }
  };
}

// Of one input, or of all.
Change scaling(double size, const std::string& only = "") {
  return [=](const std::string& input, Numbers& values) {
    if (!only.empty() && input != only) return;
    for (double& value : values) value *= 1 + size;
  };
}

Change replacing_specials(double stand_in) {
  return [=](const std::string& /*input*/, Numbers& values) {
    std::ranges::replace_if(values, [](double x) { return !std::isfinite(x); }, stand_in);
  };
}

double change_from(double before, double after) {
  const double size = distance(before, after);
  return size < infinity && after < before ? -size : size;
}

// The geometric mean of the magnitudes that are neither 0 nor infinite, to a factor of 2.
double typical_size(const Numbers& values) {
  double exponents = 0;
  double count = 0;
  for (const double value : values) {
    if (!std::isnormal(value)) continue;
    exponents += std::ilogb(value);
    ++count;
  }
  return count > 0 ? std::exp2(exponents / count) : 0;
}

Problem converted(Problem problem, DType dtype, const Change& change = {}) {
  problem.dtype = dtype;
  for (auto& [name, input] : problem.inputs) {
    const DType own = input.dtype();
    if (!is_real(own) && !(is_integer(own) && width_of(own) < 8)) continue;
    Numbers values = input.values();
    if (change && is_float(own)) change(name, values);
    input = Tensor({is_real(own) ? dtype : DType::i8, input.shape()}, values);
  }
  return problem;
}

}  // namespace

void Step::include(double change) {
  for (const double earlier : {lowest, highest, change}) {
    if (earlier != 0 && std::min(lowest, change) < earlier && earlier < std::max(highest, change))
      middle = earlier;
  }
  lowest = std::min(lowest, change);
  highest = std::max(highest, change);
}

double distance(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : std::fmin(std::abs(a - b), infinity);
}

Experiments::Experiments(const Problem& problem, Evaluate evaluate)
    : problem_(problem), evaluate_(std::move(evaluate)) {
  for (auto& [name, values] : in_f64({})) {
    Slopes& found = slopes_[name];
    found.sensitivity = found.scatter = found.f32_error = Numbers(values.size());
    found.typical = typical_size(values);
    found.value = std::move(values);
  }
  add_coarse_trials();
  add_fine_trials();
  for (const auto& [name, input] : problem_.inputs) {
    if (is_float(input.dtype()) && input.size() > 0) add_fan_in(name);
  }
  excuse_masked_specials();
}

const Slopes& Experiments::slopes(std::string_view output) const {
  return slopes_.at(std::string(output));
}

double Experiments::largest_fan_in() const {
  double largest = 1;
  for (const auto& entry : slopes_) largest = std::max(largest, entry.second.fan_in);
  return largest;
}

const std::vector<Step>& Experiments::steps(std::string_view output, double reach) {
  if (!steps_.contains(reach)) steps_[reach] = find_steps(reach);
  return steps_[reach][std::string(output)];
}

DType Experiments::dtype_of(std::string_view output) const {
  return problem_.dtype_of(problem_.op->output(output));
}

Problem Experiments::changed(const Change& change, DType dtype) const {
  return converted(problem_, dtype, change);
}

// An output that is not a float is rounded to its type, so that it changes only by steps.
std::optional<Experiments::Answers> Experiments::answers(const Problem& problem) const {
  const std::optional<Tensors> results = evaluate_(problem);
  if (!results) return std::nullopt;
  Answers all;
  for (const auto& [name, result] : *results) {
    Numbers& values = all[name] = result.values();
    const DType own = dtype_of(name);
    if (is_float(own)) continue;
    for (double& value : values) value = std::isnan(value) ? value : round_to(value, own);
  }
  return all;
}

Experiments::Answers Experiments::in_f64(const Change& change) const {
  return answers(changed(change)).value();
}

// No slope shows the formula's own cancellation or overflow, but running it in f32 does.
void Experiments::add_coarse_trials() {
  std::optional<Answers> narrow = answers(changed({}, DType::f32));
  const bool takes_f32 = narrow.has_value();
  for (auto& [name, found] : slopes_) {
    if (takes_f32) found.in_f32 = std::move(narrow->at(name));
  }
  for (int trial = 0; trial < Slopes::coarse_trials; ++trial) {
    const Problem moved = changed(keeping_ties(coarse_move, trial), DType::f32);
    const Answers wide = answers(converted(moved, DType::f64)).value();
    if (takes_f32) narrow = answers(moved);
    for (auto& [name, found] : slopes_) {
      const Numbers& wanted = wide.at(name);
      const Numbers& got = narrow ? narrow->at(name) : wanted;
      std::vector<float>& changes = found.coarse_changes.at(trial);
      changes.resize(wanted.size());
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        const auto change = static_cast<float>(change_from(found.value[i], wanted[i]));
        changes[i] = std::isfinite(change) ? change : 0;
        if (const double error = distance(got[i], wanted[i]); error < infinity)
          found.f32_error[i] = std::max(found.f32_error[i], error);
      }
    }
  }
}

// A jump would pass for a slope of 2^34 times its height. So if any slope is suspiciously steep,
// the move is made once more from where it ended, and the lesser change counts.
Experiments::Answers Experiments::slopes_along(
    const std::function<Change(double size)>& move) const {
  constexpr double steep = 1 << 12;
  Answers changes = in_f64(move(fine_move));
  const bool may_have_jumped = std::ranges::any_of(slopes_, [&](const auto& named) {
    const Slopes& found = named.second;
    const Numbers& moved = changes.at(named.first);
    for (std::size_t i = 0; i < moved.size(); ++i) {
      const double usual = std::abs(found.value[i]) + found.typical;
      if (distance(moved[i], found.value[i]) > steep * fine_move * usual) return true;
    }
    return false;
  });
  const Answers twice = may_have_jumped ? in_f64(move(2 * fine_move)) : Answers();
  for (auto& [name, moved] : changes) {
    const Numbers& values = slopes_.at(name).value;
    const Numbers* further = may_have_jumped ? &twice.at(name) : nullptr;
    for (std::size_t i = 0; i < moved.size(); ++i) {
      double change = distance(moved[i], values[i]);
      if (further != nullptr && std::isfinite(values[i]))
        change = std::min(change, distance((*further)[i], moved[i]));
      moved[i] = change / fine_move;
    }
  }
  return changes;
}

// The RMS for random moves is the size of a sum's terms taken together, however they cancel.
// Scaling a whole input shows the size of terms that do not cancel.
void Experiments::add_fine_trials() {
  for (int trial = 0; trial < fine_trials; ++trial) {
    for (const auto& [name, slopes] :
         slopes_along([&](double size) { return each_at_random(size, trial); })) {
      Numbers& squares = slopes_.at(name).scatter;
      for (std::size_t i = 0; i < slopes.size(); ++i) squares[i] += slopes[i] * slopes[i];
    }
  }
  for (auto& [name, found] : slopes_) {
    for (std::size_t i = 0; i < found.value.size(); ++i) {
      // Behind a rounding, only a coarse move finds any slope.
      double coarse = 0;
      for (const auto& changes : found.coarse_changes)
        coarse += std::pow(changes[i] / coarse_move, 2) / Slopes::coarse_trials;
      found.scatter[i] = std::sqrt(std::max(found.scatter[i] / fine_trials, coarse));
    }
  }
  for (const auto& input : problem_.inputs) {
    if (!is_float(input.second.dtype()) || input.second.size() == 0) continue;
    for (const auto& [name, slopes] :
         slopes_along([&](double size) { return scaling(size, input.first); })) {
      Numbers& total = slopes_.at(name).sensitivity;
      std::ranges::transform(total, slopes, total.begin(), std::plus());
    }
  }
}

// Moving one element shows how many outputs it reaches, and so how many of its kind reach each.
void Experiments::add_fan_in(const std::string& input) {
  const Answers poked = in_f64([&](const std::string& name, Numbers& values) {
    const auto finite = std::ranges::find_if(values, [](double x) { return std::isfinite(x); });
    if (name == input && finite != values.end()) *finite = std::abs(*finite) + 1;
  });
  for (auto& [name, found] : slopes_) {
    const Numbers& moved = poked.at(name);
    double reached = 0;
    double finite = 0;
    for (std::size_t i = 0; i < moved.size(); ++i) {
      reached += distance(moved[i], found.value[i]) > 0 ? 1 : 0;
      finite += std::isfinite(found.value[i]) ? 1 : 0;
    }
    // That element may be masked, but a larger input must be summed or else go unused.
    const double share = std::max(reached, 1.0) / std::max(finite, 1.0);
    found.fan_in = std::max(found.fan_in, std::min(share, 1.0) * problem_.input(input).size());
  }
}

// An element that is the same finite number whatever stands in for the inputs' NaNs and infinities
// meets them only with a weight of zero. A kernel may skip such terms, or may not.
void Experiments::excuse_masked_specials() {
  const auto has_specials = [](const auto& named) {
    return is_float(named.second.dtype()) &&
           !std::ranges::all_of(named.second.values(), [](double x) { return std::isfinite(x); });
  };
  if (std::ranges::none_of(problem_.inputs, has_specials)) return;
  const Answers first = in_f64(replacing_specials(3));
  const Answers second = in_f64(replacing_specials(-5));
  for (auto& [name, found] : slopes_) {
    const Numbers& one = first.at(name);
    const Numbers& other = second.at(name);
    for (std::size_t i = 0; i < one.size(); ++i) {
      if (!std::isfinite(found.value[i]) && std::isfinite(one[i]) && one[i] == other[i])
        found.scatter[i] = infinity;
    }
  }
}

// Each move is made both ways. A slope then gives opposite changes, while a step shows on one side.
// Steps in a sum may cancel each other, so a change that no slope explains counts too.
Experiments::Steps Experiments::find_steps(double reach) const {
  constexpr std::int64_t no_step = -1;
  Steps all;
  for (const auto& [name, found] : slopes_) all[name].resize(found.value.size(), {no_step});
  // The moves reach far more steps than a kernel crosses. So in a large case, two that find none
  // show that there are none to speak of.
  const int sure_trials = problem_.byte_count() > 1 << 17 ? 2 : step_trials;
  bool has_steps = false;
  for (int trial = 0; trial < (has_steps ? step_trials : sure_trials); ++trial) {
    const auto move = [&](double size) {
      return in_f64(trial == 0 ? scaling(size) : keeping_ties(size, Slopes::coarse_trials + trial));
    };
    const Answers up = move(reach);
    const Answers down = move(-reach);
    for (const auto& [name, found] : slopes_) {
      const bool has_slopes = is_float(dtype_of(name));
      const Numbers& ups = up.at(name);
      const Numbers& downs = down.at(name);
      std::vector<Step>& steps = all.at(name);
      for (std::int64_t i = 0; i < std::ssize(steps); ++i) {
        const double a = change_from(found.value[i], ups[i]);
        const double b = change_from(found.value[i], downs[i]);
        const double size = std::abs(found.value[i]) + found.sensitivity[i] + found.scatter[i];
        const double explained = has_slopes && size < infinity ? reach * size : 0;
        if (std::abs(a + b) > explained / 4 || std::abs(a) > 8 * explained) steps[i].index = i;
        has_steps |= steps[i].index != no_step;
        steps[i].include(a);
        steps[i].include(b);
      }
    }
  }
  for (auto& [name, steps] : all) {
    std::erase_if(steps, [](const Step& step) { return step.index == no_step; });
    steps.shrink_to_fit();
  }
  drop_exact_thresholds(all);
  return all;
}

// Where the least scaling of the inputs always flips an answer, and the opposite scaling never
// does, an input lies exactly on a threshold, and every kernel sees it there. If rounding errors
// decided, the flips would come at random.
//
// That holds only for the large jump of a comparison. A small jump, or one in a quantised output,
// may be a tie in a quotient, which a kernel need not compute exactly.
void Experiments::drop_exact_thresholds(Steps& all) const {
  // For each step: 1 if scaling up has flipped it so far, -1 if scaling down has, and else 0.
  std::map<std::string, std::vector<int>> sides;
  bool has_candidates =
      std::ranges::any_of(all, [](const auto& named) { return !named.second.empty(); });
  for (int trial = 0; trial < threshold_trials && has_candidates; ++trial) {
    const double size = least_move * std::sqrt(trial + 2);
    const Answers up = in_f64(scaling(size));
    const Answers down = in_f64(scaling(-size));
    has_candidates = false;
    for (const auto& [name, steps] : all) {
      const DType dtype = dtype_of(name);
      const bool is_scale = dtype == DType::e8m0;
      std::vector<int>& so_far = sides[name];
      so_far.resize(steps.size());
      if (size_of(dtype) == 1 && !is_scale && dtype != DType::boolean) continue;
      const Numbers& values = slopes_.at(name).value;
      for (std::size_t k = 0; k < steps.size(); ++k) {
        const Step& step = steps[k];
        const auto flips = [&, value = values[step.index]](const Answers& answers) {
          const double moved = answers.at(name)[step.index];
          const double jump = distance(moved, value);
          const bool is_large = is_scale || 2 * jump > std::max(std::abs(moved), std::abs(value));
          return is_large && 2 * jump >= step.highest - step.lowest ? 1 : 0;
        };
        const int side = flips(up) - flips(down);
        so_far[k] = trial == 0 || so_far[k] == side ? side : 0;
        has_candidates |= so_far[k] != 0;
      }
    }
  }
  for (const auto& [name, side] : sides) {
    std::vector<Step> kept;
    for (std::size_t k = 0; k < side.size(); ++k) {
      if (side[k] == 0) kept.push_back(all.at(name)[k]);
    }
    all.at(name) = std::move(kept);
  }
}

}  // namespace halfcheck
