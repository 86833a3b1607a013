#include <numbers>

#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

// With base two, log2(e) multiplies x and the maximum apart, in one fused step, or their
// difference.
enum class Base : std::uint8_t { e, two, two_fused, two_last };

enum class Form : std::uint8_t {
  usual,
  reciprocal,
  in_exponent,     // exp((x - max) - log(sum))
  log_sum_exp,     // x - (max + log(sum))
  log_of_softmax,  // log(exp(x - max) / sum)
};

struct Switches {
  Arithmetic math;
  Base base = Base::e;
  Form form = Form::usual;
  std::size_t online_lanes = 0;
  std::size_t online_block = 0;  // Terms that share one rise of the maximum.
  bool unguarded = false;        // An online sum subtracts minus infinity from itself.
  bool forgets_rescaling = false;
  bool unshifted = false;
  float first_max = minus_infinity;
  std::size_t max_skips = 0;  // The maximum leaves out this many terms at the end.
  std::size_t max_sees = SIZE_MAX;
  float sum_starts_at = 0;
  bool zero_padded = false;  // Up to a multiple of 8.
  float lowest_exponent = minus_infinity;
  Narrow differences = Narrow::none;
  Narrow exponentials = Narrow::none;
  Narrow statistics = Narrow::none;
  Narrow derived = Narrow::none;  // The sum's reciprocal or logarithm.
  Narrow log2e = Narrow::none;
  // For cross_entropy.
  Narrow losses = Narrow::none;
  Arithmetic over_rows;
  bool short_targets = false;
};

struct Statistics {
  float max;
  float sum;
};

class Softmax {
 public:
  Softmax(const Problem& problem, const Switches& switches)
      : on_(switches), machine_(switches.math, problem) {}

  Statistics statistics(FloatSpan x) const {
    const Statistics found = on_.online_lanes > 0   ? online(x)
                             : on_.online_block > 0 ? in_blocks(x)
                                                    : in_two_passes(x);
    return {found.max, machine_.narrow(found.sum + on_.sum_starts_at, on_.statistics)};
  }

  float probability(float x, const Statistics& row) const {
    if (on_.form == Form::in_exponent) return machine_.exp(log_probability(x, row));
    if (on_.form == Form::reciprocal)
      return power(x, row.max) * machine_.narrow(machine_.divide(1, row.sum), on_.derived);
    return machine_.divide(power(x, row.max), row.sum);
  }

  float log_probability(float x, const Statistics& row) const {
    if (on_.form == Form::log_of_softmax) return machine_.log(probability(x, row));
    if (on_.form == Form::log_sum_exp) return x - (row.max + machine_.log(row.sum));
    return machine_.narrow(x - row.max, on_.differences) -
           machine_.narrow(machine_.log(row.sum), on_.derived);
  }

 private:
  float power(float x, float max) const {
    if (on_.base != Base::e) {
      const float log2e = machine_.narrow(std::numbers::log2e_v<float>, on_.log2e);
      const float scaled = on_.base == Base::two_fused ? std::fma(x, log2e, -max * log2e)
                           : on_.base == Base::two     ? x * log2e - max * log2e
                                                       : (x - max) * log2e;
      return machine_.exp2(scaled);
    }
    const float exponent = std::max(machine_.narrow(x - max, on_.differences), on_.lowest_exponent);
    return machine_.narrow(machine_.exp(exponent), on_.exponentials);
  }

  Statistics in_two_passes(FloatSpan x) const {
    Floats terms(x.begin(), x.end());
    if (on_.zero_padded) terms.resize((x.size() + 7) / 8 * 8);
    float max = on_.first_max;
    for (std::size_t i = 0; i + on_.max_skips < terms.size() && i < on_.max_sees; ++i)
      max = std::max(max, terms[i]);
    if (on_.unshifted) max = 0;
    for (float& term : terms) term = power(term, max);
    return {max, machine_.sum(terms)};
  }

  Statistics merged(const Statistics& a, const Statistics& b) const {
    const float max = a.max > b.max || std::isnan(b.max) ? a.max : b.max;
    const auto rescaled = [&](const Statistics& part) {
      if (part.max == minus_infinity && !on_.unguarded) return 0 * part.sum;
      return part.max - max == 0 ? part.sum : part.sum * power(part.max, max);
    };
    return {max, (on_.forgets_rescaling ? a.sum : rescaled(a)) + rescaled(b)};
  }

  Statistics online(FloatSpan x) const {
    std::vector<Statistics> lanes(std::min(on_.online_lanes, x.size()), {on_.first_max, 0});
    for (std::size_t i = 0; i < x.size(); ++i) {
      Statistics& lane = lanes[i % lanes.size()];
      lane = merged(lane, {x[i], 1});
    }
    for (std::size_t i = 1; i < lanes.size(); ++i) lanes[0] = merged(lanes[0], lanes[i]);
    return lanes[0];
  }

  // As flash attention does. A maximum that is still minus infinity shifts by 0.
  Statistics in_blocks(FloatSpan x) const {
    Statistics row{on_.first_max, 0};
    for (std::size_t first = 0; first < x.size(); first += on_.online_block) {
      const FloatSpan block = x.subspan(first, std::min(on_.online_block, x.size() - first));
      float max = row.max;
      for (const float logit : block) max = std::max(max, logit);
      const float shift = max == minus_infinity && !on_.unguarded ? 0 : max;
      Floats terms(block.begin(), block.end());
      for (float& term : terms) term = power(term, shift);
      row = {max,
             (max == row.max ? row.sum : row.sum * power(row.max, shift)) + machine_.sum(terms)};
    }
    return row;
  }

  const Switches& on_;
  Machine machine_;
};

template <float (Softmax::*Finish)(float, const Statistics&) const>
Tensor each_element(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const Softmax softmax(problem, switches);
  const std::size_t cols = problem.integer("cols");
  Floats values = machine.load("x");
  for (std::size_t first = 0; first < values.size(); first += cols) {
    const std::span row(&values[first], cols);
    const Statistics statistics = softmax.statistics(row);
    for (float& x : row) x = (softmax.*Finish)(x, statistics);
  }
  return machine.store(values);
}

Tensor cross_entropy(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const Softmax softmax(problem, switches);
  const std::size_t cols = problem.integer("cols");
  const Floats x = machine.load("x");
  Floats losses;
  std::int64_t counted = 0;
  for (std::int64_t target : machine.load_indices("target")) {
    const FloatSpan row(&x[losses.size() * cols], cols);
    if (switches.short_targets && target > 0) target %= 65536;
    counted += target >= 0 ? 1 : 0;
    losses.push_back(target < 0 ? 0
                                : -softmax.log_probability(row[target], softmax.statistics(row)));
  }
  if (problem.choice("reduction") == "none") return machine.store(losses);
  for (float& loss : losses) loss = machine.narrow(loss, switches.losses);
  const float total = Machine(switches.over_rows, problem).sum(losses);
  const bool is_mean = problem.choice("reduction") == "mean";
  return machine.store(Floats{is_mean ? machine.divide(total, machine.count(counted)) : total});
}

struct BackwardSwitches {
  Arithmetic math;
  bool multiplies_in = false;
  Narrow dot = Narrow::none;
  Narrow differences = Narrow::none;
};

Tensor backward(const Problem& problem, const BackwardSwitches& switches) {
  const Machine machine(switches.math, problem);
  const std::size_t cols = problem.integer("cols");
  const Floats y = machine.load("y");
  Floats grad = machine.load("grad");
  for (std::size_t first = 0; first < y.size(); first += cols) {
    const float dot =
        machine.narrow(machine.dot({&grad[first], cols}, {&y[first], cols}), switches.dot);
    for (std::size_t i = first; i < first + cols; ++i) {
      grad[i] = switches.multiplies_in ? y[i] * grad[i] - y[i] * dot
                                       : y[i] * machine.narrow(grad[i] - dot, switches.differences);
    }
  }
  return machine.store(grad);
}

using enum Fault;

const std::vector<DType> wide_dtypes = {DType::f32, DType::f16, DType::bf16};

void add_sound_forms(VariantList<Switches>& list) {
  list.add(sound_sums());
  list.sound("reciprocal", {.math = {.skew = Skew::outward}, .form = Form::reciprocal});
  list.sound("exp2", {.math = {.skew = Skew::mixed}, .base = Base::two});
  list.sound("fused exp2", {.math = {.skew = Skew::inward}, .base = Base::two_fused});
  list.sound("online", {.math = {.skew = Skew::outward}, .online_lanes = 1});
  list.sound("online exp2 in lanes", {.base = Base::two, .online_lanes = 32});
  list.sound("exp2 of the difference", {.math = {.skew = Skew::outward}, .base = Base::two_last});
  list.sound("online in blocks", {.math = {.skew = Skew::inward}, .online_block = 64});
  list.sound("online fused exp2 in blocks", {.base = Base::two_fused, .online_block = 128});
  list.sound("online from the lowest float",
             {.online_lanes = 256, .first_max = std::numeric_limits<float>::lowest()});
}

// Those that must show at any width.
void add_row_faults(VariantList<Switches>& list, const std::string& when) {
  const Traits any{.when = when};
  const Traits wide{wide_dtypes, when};
  list.faulty("unshifted", overflow, {.unshifted = true}, any);
  list.faulty("maximum starts at 0", special_value, {.first_max = 0}, any);
  list.faulty("maximum misses the last term", tail, {.max_skips = 1}, any);
  list.faulty("unguarded online sum", special_value, {.online_lanes = 1, .unguarded = true}, wide);
  list.faulty("lost last term", tail, {.math = {.terms = Terms::last_lost}}, any);
  list.faulty("narrow accumulator", narrow_sum, {.math = {.accumulator = Narrow::dtype}},
              {half_dtypes, when});
}

VariantList<Switches> logit_variants(std::string_view op,
                                     Tensor (*routine)(const Problem&, const Switches&)) {
  VariantList<Switches> list(op, routine);
  add_sound_forms(list);
  for (const std::string& band : joined(length_bands("cols"), {"offset"}))
    add_row_faults(list, band);
  const Traits wide{wide_dtypes};
  const Traits f32_range{{DType::f32, DType::bf16}};
  list.faulty("maximum starts at -65,504", special_value, {.first_max = -65504}, f32_range);
  list.faulty("maximum starts at -1e20", special_value, {.first_max = -1e20F}, f32_range);
  list.faulty("maximum starts at -10,000", special_value, {.first_max = -1e4}, wide);
  list.faulty("maximum of the first 32", overflow, {.max_sees = 32});
  list.faulty("maximum of the first 65,535", index_limit, {.max_sees = 65535});
  list.faulty("unguarded online blocks", special_value, {.online_block = 1024, .unguarded = true},
              wide);
  list.faulty("narrow log2(e)", narrow_operand, {.base = Base::two_last, .log2e = Narrow::half},
              wide);
  list.faulty("eps in the sum", missing_case, {.sum_starts_at = 1e-4F}, wide);
  list.faulty("narrow reciprocal or logarithm", narrow_operand,
              {.form = Form::reciprocal, .derived = Narrow::half}, wide);
  for (const Tweak& tweak :
       only(sum_faults(), {"narrow tree", "narrow pairs", "narrow halves",
                           "narrow partial sums of 64", "total narrowed every 1024 terms"})) {
    list.faulty(tweak.name, tweak.fault, {.math = tweak.math}, wide);
  }
  list.faulty("sum not rescaled", missing_case, {.online_lanes = 1, .forgets_rescaling = true});
  list.faulty("padded with zeros", tail, {.zero_padded = true});
  list.faulty("narrow x - max", narrow_operand, {.differences = Narrow::half}, wide);
  list.faulty("narrow exponentials", narrow_operand, {.exponentials = Narrow::half}, wide);
  list.faulty("narrow sum", narrow_sum, {.statistics = Narrow::half}, wide);
  list.faulty("narrow sum", narrow_sum, {.statistics = Narrow::half}, {wide_dtypes, "cols > 4096"});
  list.faulty("overflowing sum", overflow, {.statistics = Narrow::f16_range}, wide);
  list.faulty("narrow lanes", narrow_sum,
              {.math = {.order = Order::strided, .accumulator = Narrow::half}}, wide);
  list.add(only(sum_faults(), {"lost tail", "doubled first term", "doubled tail",
                               "terms lost past 65,535", "16-bit position", "skipped NaN"}));
  list.add(only(product_faults(), {"tf32 operands", "bf16 operands", "f16 operands"}));
  for (const std::string& band : length_bands("cols"))
    list.add(only(store_faults(), {"truncating store"}), band);
  for (const std::string& path : large_rows()) add_row_faults(list, path);
  list.add(unwritten_faults());
  list.add(length_faults("cols"));
  return list;
}

OpVariants softmax_forward() {
  auto list = logit_variants("softmax", each_element<&Softmax::probability>);
  list.sound("log(sum) in the exponent",
             {.math = {.skew = Skew::mixed}, .form = Form::in_exponent});
  list.add(only(store_faults(), {"store that rounds twice", "flushing store"}));
  list.add(unwritten_row_faults());
  list.add_on_each(joined(large_rows(), {"cols == 2048"}), two_wave_faults());
  list.faulty("exponent clamped", special_value, {.lowest_exponent = -80},
              {{DType::f32, DType::bf16}});
  for (const std::string& band : length_bands("cols")) {
    list.faulty("narrow exponentials", narrow_operand, {.exponentials = Narrow::half},
                {wide_dtypes, band});
  }
  return list.take();
}

OpVariants log_softmax() {
  auto list = logit_variants("log_softmax", each_element<&Softmax::log_probability>);
  list.add(joined(only(store_faults(), {"store that rounds twice"}), unwritten_row_faults()));
  list.faulty("saturating store", special_value, {.math = {.store = Store::saturating}},
              {wide_dtypes});
  list.faulty("log of softmax", overflow, {.form = Form::log_of_softmax});
  list.faulty("log(sum) added to max", cancellation, {.form = Form::log_sum_exp},
              {{DType::f32, DType::bf16}});
  return list.take();
}

OpVariants cross_entropy_variants() {
  auto list = logit_variants("cross_entropy", cross_entropy);
  list.sound("log(sum) added to max", {.form = Form::log_sum_exp});
  list.sound("losses stored", {.losses = Narrow::dtype, .over_rows = {.order = Order::truncating}});
  list.faulty("log of softmax", overflow, {.form = Form::log_of_softmax});
  list.add(only(store_faults(), {"saturating store"}));
  list.faulty("16-bit target", index_limit, {.short_targets = true});
  list.faulty("narrow count", narrow_operand, {.math = {.counts = Narrow::half}}, {half_dtypes});
  list.faulty("overflowing total", overflow, {.over_rows = {.accumulator = Narrow::f16_range}});
  for (const std::string when : {"reduction == 'mean'", "reduction == 'sum'"}) {
    add_row_faults(list, when);
    list.add(only(store_faults(), {"truncating store"}), when);
    for (const Tweak& tweak : only(sum_faults(), {"narrow accumulator", "narrow tree", "lost tail",
                                                  "terms lost past 65,535"})) {
      list.faulty(tweak.name + " over rows", tweak.fault, {.over_rows = tweak.math},
                  {.when = when});
    }
  }
  return list.take();
}

OpVariants softmax_backward() {
  VariantList<BackwardSwitches> list("softmax_backward", backward);
  list.add(sound_sums());
  list.sound("y multiplied in", {.multiplies_in = true});
  list.add(
      joined(joined(sum_faults(), product_faults()), joined(store_faults(), unwritten_faults())));
  for (const std::string& band : joined(length_bands("cols"), {"offset"}))
    list.add(any_length_sum_faults(), band);
  list.add(unwritten_row_faults());
  list.add_on_each(large_rows(), joined(large_sum_faults(), two_wave_faults()));
  list.add(length_faults("cols"));
  list.faulty("narrow dot", narrow_sum, {.dot = Narrow::half});
  list.faulty("narrow grad - dot", narrow_operand, {.differences = Narrow::half});
  return list.take();
}

}  // namespace

std::vector<OpVariants> softmax_variants() {
  return {softmax_forward(), log_softmax(), softmax_backward(), cross_entropy_variants()};
}

}  // namespace halfcheck
