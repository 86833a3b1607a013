#include "selftest/families/families.hpp"
#include "selftest/families/welford.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Eps : std::uint8_t { inside, outside, fixed, as_floor, before_dividing, none };

// A mistake in an output other than `out`.
enum class Slip : std::uint8_t {
  none,
  root_saved,
  eps_not_saved,
  sum_saved,
  weight_gradient_negated,
  weight_gradient_uncentred,
  gradients_weighted,
  residual_unchanged,
};

struct Switches {
  Arithmetic math;
  Welford welford;
  bool divides = false;
  bool expanded = false;  // x * scale + shift; the gradient from sums over x itself.
  bool raw_moments = false;
  bool unbiased = false;
  bool zero_padded = false;  // Up to a multiple of 8, after the mean is known.
  bool flips_centring = false;
  Eps eps = Eps::inside;
  Narrow narrow_eps = Narrow::none;
  Narrow mean = Narrow::none;
  Narrow centred = Narrow::none;
  Narrow variance = Narrow::none;
  Narrow scale = Narrow::none;
  Narrow normalised = Narrow::none;
  Narrow weighted = Narrow::none;
  bool bias_needs_weight = false;
  bool bias_first = false;
  std::size_t weight_period = 0;  // The weight's index wraps after this many columns.
  // For the gradients.
  Arithmetic of_gradients;
  bool weights_last = false;
  bool drops_projection = false;
  Narrow projection = Narrow::none;
  // For add_rms_norm.
  Narrow total = Narrow::none;
  bool measures_x_alone = false;
  // For the further outputs. Without them, a fault in `out` must be caught there.
  bool gives_all = false;
  Slip slip = Slip::none;
  Narrow saved = Narrow::none;
  Arithmetic of_further;  // Their stores, and the sums over rows.
};

class Norm {
 public:
  Norm(const Problem& problem, const Switches& switches)
      : problem_(problem),
        on_(switches),
        machine_(switches.math, problem),
        gradient_machine_(switches.of_gradients, problem),
        further_(switches.of_further, problem),
        centres_(problem.op->name.starts_with("layer") != switches.flips_centring),
        cols_(problem.integer("cols")),
        eps_(switches.eps == Eps::fixed ? 1e-5F : static_cast<float>(problem.real("eps"))),
        weight_(machine_.load("weight")),
        bias_(weight_.empty() && switches.bias_needs_weight ? Floats{} : machine_.load("bias")),
        grad_(machine_.load("grad")) {
    weight_.resize(cols_, 1);
    bias_.resize(cols_, 0);
    for (std::size_t i = on_.weight_period; i > 0 && i < cols_; ++i)
      weight_[i] = weight_[i - on_.weight_period];
    for (std::size_t i = 0; i < cols_ && on_.bias_first; ++i) bias_[i] *= weight_[i];
    if (on_.eps == Eps::before_dividing) eps_ = average(eps_);
    if (on_.eps == Eps::none) eps_ = 0;
  }

  Tensors run() {
    const Floats x = machine_.load("x");
    Floats values = problem_.has("residual") ? add_residual(x) : x;
    if (on_.gives_all && !grad_.empty()) normalised_.resize(x.size());
    for (std::size_t first = 0; first < values.size(); first += cols_) {
      const std::span row(&values[first], cols_);
      measure(on_.measures_x_alone ? FloatSpan(&x[first], cols_) : row);
      if (on_.gives_all) keep_statistics(row, first);
      grad_.empty() ? forward(row) : backward(row, {&grad_[first], cols_});
    }
    results_["out"] = machine_.store(values);
    if (on_.gives_all) store_further_outputs();
    return results_;
  }

 private:
  Floats add_residual(const Floats& x) {
    Floats total = machine_.load("residual");
    for (std::size_t i = 0; i < x.size(); ++i)
      total[i] = machine_.narrow(total[i] + x[i], on_.total);
    results_["residual"] = on_.slip == Slip::residual_unchanged ? problem_.input("residual")
                                                                : further_.store("residual", total);
    return total;
  }

  void keep_statistics(FloatSpan x, std::size_t first) {
    const float mean = on_.slip == Slip::sum_saved ? mean_ * static_cast<float>(cols_) : mean_;
    const float scale = on_.slip == Slip::root_saved      ? root_
                        : on_.slip == Slip::eps_not_saved ? machine_.rsqrt(variance_)
                                                          : scale_;
    means_.push_back(machine_.narrow(mean, on_.saved));
    scales_.push_back(machine_.narrow(scale, on_.saved));
    const float centre = on_.slip == Slip::weight_gradient_uncentred ? 0 : means_.back();
    for (std::size_t i = 0; i < cols_ && !grad_.empty(); ++i)
      normalised_[first + i] = (x[i] - centre) * scales_.back();
  }

  void store_further_outputs() {
    const auto give = [&](const std::string& name, const Floats& values) {
      if (problem_.op->find_output(name) != nullptr) results_[name] = further_.store(name, values);
    };
    give("mean", means_);
    give("rstd", scales_);
    if (!problem_.has("grad")) return;
    const Floats grad = machine_.load("grad");
    Floats of_weight;
    Floats of_bias;
    Floats terms(scales_.size());
    Floats factors(scales_.size());
    for (std::size_t col = 0; col < cols_; ++col) {
      for (std::size_t row = 0; row < terms.size(); ++row) {
        terms[row] =
            grad[row * cols_ + col] * (on_.slip == Slip::gradients_weighted ? weight_[col] : 1);
        factors[row] = normalised_[row * cols_ + col];
      }
      const float total = further_.dot(terms, factors);
      of_weight.push_back(on_.slip == Slip::weight_gradient_negated ? -total : total);
      of_bias.push_back(further_.sum(terms));
    }
    give("grad_weight", of_weight);
    give("grad_bias", of_bias);
  }

  float average(float total) const {
    return machine_.divide(total, machine_.count(std::ssize(bias_)));
  }

  float find_variance(FloatSpan x) {
    if (on_.welford.lanes > 0) {
      const Welford::State all = on_.welford.of(x, machine_);
      mean_ = all.mean;
      return average(all.squares);
    }
    mean_ = centres_ ? machine_.narrow(average(machine_.sum(x)), on_.mean) : 0;
    if (on_.raw_moments) return std::max(average(machine_.dot(x, x)) - mean_ * mean_, 0.0F);
    Floats centred(x.begin(), x.end());
    if (on_.zero_padded) centred.resize((cols_ + 7) / 8 * 8);
    for (float& value : centred) value -= mean_;
    const float squares = machine_.dot(centred, centred);
    return on_.unbiased ? squares / static_cast<float>(cols_ - 1) : average(squares);
  }

  void measure(FloatSpan x) {
    variance_ = machine_.narrow(find_variance(x), on_.variance);
    const float eps = machine_.narrow(eps_, on_.narrow_eps);
    const float padded = on_.eps == Eps::as_floor ? std::max(variance_, eps) : variance_ + eps;
    root_ = machine_.sqrt(padded);
    scale_ =
        on_.eps == Eps::outside ? 1 / (machine_.sqrt(variance_) + eps) : machine_.rsqrt(padded);
    scale_ = machine_.narrow(scale_, on_.scale);
  }

  float normalised(float x) const {
    const float centred = machine_.narrow(x - mean_, on_.centred);
    const float z = on_.divides ? machine_.divide(centred, root_) : centred * scale_;
    return machine_.narrow(z, on_.normalised);
  }

  void forward(std::span<float> x) const {
    for (std::size_t i = 0; i < cols_; ++i) {
      const float gain = scale_ * weight_[i];
      x[i] = on_.expanded ? x[i] * gain + (bias_[i] - mean_ * gain)
                          : machine_.narrow(normalised(x[i]) * weight_[i], on_.weighted) + bias_[i];
    }
  }

  void backward(std::span<float> x, std::span<float> grad) const {
    for (std::size_t i = 0; i < cols_ && !on_.weights_last; ++i)
      grad[i] = machine_.narrow(grad[i] * weight_[i], on_.weighted);
    const float common = centres_ ? average(gradient_machine_.sum(grad)) : 0;
    if (on_.expanded) {
      const float slope =
          (common * mean_ - average(gradient_machine_.dot(grad, x))) * scale_ * scale_ * scale_;
      const float shift = -slope * mean_ - common * scale_;
      for (std::size_t i = 0; i < cols_; ++i) x[i] = scale_ * grad[i] + slope * x[i] + shift;
      return;
    }
    for (float& value : x) value = normalised(value);
    const float along =
        on_.drops_projection
            ? 0
            : machine_.narrow(average(gradient_machine_.dot(grad, x)), on_.projection);
    for (std::size_t i = 0; i < cols_; ++i)
      x[i] = (grad[i] - common - x[i] * along) * scale_ * (on_.weights_last ? weight_[i] : 1);
  }

  const Problem& problem_;
  const Switches& on_;
  Machine machine_;
  Machine gradient_machine_;
  Machine further_;
  bool centres_;
  std::size_t cols_;
  float eps_;
  Floats weight_;
  Floats bias_;
  Floats grad_;
  Floats means_;
  Floats scales_;
  Floats normalised_;
  Tensors results_;
  float mean_ = 0;
  float variance_ = 0;
  float root_ = 0;
  float scale_ = 0;
};

using enum Fault;
using List = VariantList<Switches>;

const std::vector<DType> wide_dtypes = {DType::f32, DType::f16, DType::bf16};

// Those that must show at any width, with or without a weight.
void add_row_faults(List& list, const std::string& when) {
  const Traits wide{wide_dtypes, when};
  list.faulty("narrow accumulator", narrow_sum, {.math = {.accumulator = Narrow::half}}, wide);
  list.faulty("narrow scale", narrow_sum, {.scale = Narrow::half}, wide);
  list.faulty("lost last term", tail, {.math = {.terms = Terms::last_lost}}, wide);
  list.add(only(sum_faults(), {"overflowing accumulator"}), when);
  list.add(only(store_faults(), {"truncating store"}), when);
}

Tensors normalise(const Problem& problem, const Switches& on) { return Norm(problem, on).run(); }

List shared_variants(std::string_view op) {
  List list(op, normalise);
  for (const Tweak& tweak : without(sound_sums(), {"tensor cores"})) {
    list.sound(tweak.name, {.math = tweak.math,
                            .of_gradients = tweak.math,
                            .gives_all = true,
                            .of_further = tweak.math});
  }
  list.sound("divided by the root", {.math = {.skew = Skew::mixed}, .divides = true});
  list.sound("expanded", {.expanded = true});
  for (const std::string& when : joined(joined(length_bands("cols"), large_rows()),
                                        {"has(weight)", "!has(weight)", "offset"}))
    add_row_faults(list, when);
  for (const std::string& path : large_rows())
    list.add_on_each({both(path, "has(weight)"), both(path, "!has(weight)")}, two_wave_faults());
  const Traits wide{wide_dtypes};
  list.faulty("narrow lanes", narrow_sum,
              {.math = {.order = Order::strided, .accumulator = Narrow::half}}, wide);
  list.faulty("narrow squares", narrow_operand, {.math = {.products = Narrow::half}}, wide);
  list.faulty("narrow count", narrow_operand, {.math = {.counts = Narrow::half}}, wide);
  list.faulty("narrow eps", narrow_operand, {.narrow_eps = Narrow::half}, wide);
  list.faulty("eps outside the root", missing_case, {.eps = Eps::outside});
  list.faulty("eps fixed", missing_case, {.eps = Eps::fixed});
  list.faulty("eps as a floor", missing_case, {.eps = Eps::as_floor});
  list.faulty("eps added to the sum", missing_case, {.eps = Eps::before_dividing});
  list.faulty("no eps", missing_case, {.eps = Eps::none}, {.when = "cols > 4096"});
  list.faulty("narrow variance", narrow_sum, {.variance = Narrow::half}, wide);
  list.faulty("overflowing variance", overflow, {.variance = Narrow::f16_range}, wide);
  list.faulty("weight wraps at 1,024", tail, {.weight_period = 1024});
  list.faulty("weight wraps at 65,536", index_limit, {.weight_period = 65536});
  list.faulty("divided by cols - 1", missing_case, {.unbiased = true},
              {wide_dtypes, "cols > 1000"});
  list.faulty("divided by cols - 1", missing_case, {.unbiased = true});
  list.faulty("the other norm", missing_case, {.flips_centring = true});
  list.add(only(sum_faults(), {"lost tail", "doubled first term", "doubled tail", "16-bit position",
                               "terms lost past 65,535"}));
  for (const Tweak& tweak : only(sum_faults(), {"narrow tree", "narrow pairs", "narrow halves",
                                                "narrow partial sums of 64"})) {
    list.faulty(tweak.name, tweak.fault, {.math = tweak.math}, wide);
  }
  list.faulty(
      "skipped NaN", special_value,
      {.math = {.terms = Terms::nan_skipped}, .of_gradients = {.terms = Terms::nan_skipped}});
  list.add(only(store_faults(), {"flushing store"}));
  list.add(unwritten_row_faults());
  list.add(length_faults("cols"));
  list.faulty("saturating store", special_value, {.math = {.store = Store::saturating}},
              {{DType::f16}});
  list.add(without(product_faults(), {"narrow products"}));
  list.add(joined(only(store_faults(), {"store that rounds twice"}), unwritten_faults()));
  return list;
}

void add_centring(List& list) {
  for (const auto& [name, welford] : sound_welfords)
    list.sound(
        name,
        {.welford = welford, .expanded = welford.weighs_means, .gives_all = welford.lanes <= 32});
  for (const auto& [name, welford] : narrow_welfords)
    list.faulty(name, narrow_sum, {.welford = welford}, {wide_dtypes});
  list.faulty("means not merged", missing_case,
              {.welford = {.lanes = 4, .in_runs = true, .ignores_gaps = true}},
              {.when = "cols > 4096"});
  list.faulty("narrow x - mean", narrow_operand, {.centred = Narrow::half}, {wide_dtypes});
  list.faulty("narrow mean", narrow_sum, {.mean = Narrow::half}, {wide_dtypes});
  list.faulty("padding counted in the variance", tail, {.zero_padded = true});
  for (const char* when :
       {"cols <= 32", "cols > 32 && cols < 1024", "cols >= 1024", "cols >= 4096", "!has(weight)"}) {
    list.faulty("E[x^2] - E[x]^2", cancellation,
                {.math = {.order = Order::tree}, .raw_moments = true}, {wide_dtypes, when});
  }
}

void add_gradient_faults(List& list) {
  list.faulty("weight applied last", missing_case, {.weights_last = true});
  list.faulty("no projection", missing_case, {.drops_projection = true});
  list.faulty("narrow projection", narrow_sum, {.projection = Narrow::half});
  list.faulty("narrow grad * weight", narrow_operand, {.weighted = Narrow::half});
  list.faulty("narrow normalised value", narrow_operand, {.normalised = Narrow::half});
  for (const Tweak& tweak : only(sum_faults(), {"narrow accumulator", "narrow tree", "lost tail",
                                                "overflowing accumulator"})) {
    list.faulty(tweak.name + " of gradients", tweak.fault, {.of_gradients = tweak.math});
  }
}

void add_fault_in(List& list, const std::string& output, const std::string& name, Fault fault,
                  Switches switches, Traits traits = {}) {
  switches.gives_all = true;
  traits.output = output;
  list.faulty(output + ": " + name, fault, switches, traits);
}

void add_statistic_faults(List& list, const std::string& output) {
  for (const char* when : {"cols <= 1024", "cols > 1024", "rows > 264"})
    add_fault_in(list, output, "saved in bf16", narrow_operand, {.saved = Narrow::bf16},
                 {.when = when});
  add_fault_in(list, output, "saved in f16", narrow_operand, {.saved = Narrow::f16});
  add_fault_in(list, output, "unwritten tail", tail,
               {.of_further = {.store = Store::tail_unwritten}});
  if (output == "mean")
    return add_fault_in(list, output, "the sum", missing_case, {.slip = Slip::sum_saved});
  add_fault_in(list, output, "not inverted", missing_case, {.slip = Slip::root_saved});
  add_fault_in(list, output, "without eps", missing_case, {.slip = Slip::eps_not_saved});
}

void add_column_faults(List& list, const std::string& output) {
  const std::vector<Tweak> tweaks =
      only(joined(joined(sum_faults(), store_faults()), unwritten_faults()),
           {"narrow accumulator", "narrow partial sums of 64", "lost last term",
            "terms lost past 65,535", "truncating store", "unwritten tail"});
  for (const Tweak& tweak : tweaks)
    add_fault_in(list, output, tweak.name, tweak.fault, {.of_further = tweak.math},
                 {tweak.traits.dtypes});
  add_fault_in(list, output, "times the weight", missing_case, {.slip = Slip::gradients_weighted});
  if (output == "grad_bias") return;
  add_fault_in(list, output, "negated", missing_case, {.slip = Slip::weight_gradient_negated});
  add_fault_in(list, output, "from statistics in 16 bits", narrow_operand, {.saved = Narrow::half});
}

List fused_add_variants() {
  List list("add_rms_norm", normalise);
  list.sound("all in f32", {.math = {.order = Order::tree}, .gives_all = true});
  list.sound("rounded after the add and before the weight",
             {.math = {.order = Order::strided, .skew = Skew::mixed},
              .normalised = Narrow::dtype,
              .total = Narrow::dtype,
              .gives_all = true});
  list.sound("truncating adds, divided by the root",
             {.math = {.order = Order::truncating, .skew = Skew::inward},
              .divides = true,
              .total = Narrow::dtype});
  for (const char* when : {"cols < 1024", "cols >= 1024", "has(weight)", "!has(weight)", "offset",
                           "rows > 264 && cols >= 4096"}) {
    add_row_faults(list, when);
    add_fault_in(list, "residual", "truncated", rounding,
                 {.of_further = {.store = Store::truncating}}, {half_dtypes, when});
  }
  list.faulty("scale of x alone", missing_case, {.measures_x_alone = true});
  list.faulty("narrow squares", narrow_operand, {.math = {.products = Narrow::half}});
  list.faulty("eps outside the root", missing_case, {.eps = Eps::outside});
  list.faulty("eps fixed", missing_case, {.eps = Eps::fixed});
  list.faulty("weight wraps at 1,024", tail, {.weight_period = 1024});
  list.faulty("divided by cols - 1", missing_case, {.unbiased = true});
  list.add(joined(only(sum_faults(), {"skipped NaN", "lost tail"}), unwritten_row_faults()));
  add_fault_in(list, "residual", "not updated", missing_case, {.slip = Slip::residual_unchanged});
  add_fault_in(list, "residual", "rounded twice", rounding, {.of_further = {.store = Store::twice}},
               {half_dtypes});
  add_fault_in(list, "residual", "through bf16", narrow_operand, {.total = Narrow::bf16},
               {{DType::f32, DType::f16}});
  add_statistic_faults(list, "rstd");
  return list;
}

}  // namespace

std::vector<OpVariants> normalization_variants() {
  List layer = shared_variants("layer_norm");
  add_centring(layer);
  layer.faulty("narrow normalised value", narrow_operand, {.normalised = Narrow::dtype},
               {half_dtypes});
  layer.faulty("rounded before the bias", rounding, {.weighted = Narrow::dtype}, {half_dtypes});
  layer.faulty("bias before the weight", missing_case, {.bias_first = true});
  layer.faulty("bias only with a weight", missing_case, {.bias_needs_weight = true});
  add_statistic_faults(layer, "mean");
  add_statistic_faults(layer, "rstd");

  List rms = shared_variants("rms_norm");
  rms.sound("rounded before the weight", {.normalised = Narrow::dtype});
  add_statistic_faults(rms, "rstd");

  List layer_backward = shared_variants("layer_norm_backward");
  add_centring(layer_backward);
  add_gradient_faults(layer_backward);
  add_column_faults(layer_backward, "grad_weight");
  add_column_faults(layer_backward, "grad_bias");
  add_fault_in(layer_backward, "grad_weight", "x not centred", missing_case,
               {.slip = Slip::weight_gradient_uncentred});

  List rms_backward = shared_variants("rms_norm_backward");
  add_gradient_faults(rms_backward);
  add_column_faults(rms_backward, "grad_weight");
  return {layer.take(), rms.take(), layer_backward.take(), rms_backward.take(),
          fused_add_variants().take()};
}

}  // namespace halfcheck
