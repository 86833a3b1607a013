#include "diagnose/reproduction.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "diagnose/cuts.hpp"
#include "diagnose/row_model.hpp"
#include "judge/element_rule.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Terms = std::span<const double>;

// A sum that is shorter than one step may be lost whole. Any other fault can give zeros too, so
// that is telling only where the sum is a divisor or under a logarithm.
std::set<std::int64_t> likely_tails(const Op& op, std::int64_t length) {
  std::set<std::int64_t> tails;
  if (normalises(op) && op.name != "norm" && op.name != "var" && length > 0 && length < 32)
    tails.insert(length);
  for (const std::int64_t reach : {65535, 65536}) {  // Of a 16-bit index.
    if (length > reach) tails.insert(length - reach);
  }
  for (std::int64_t step = 1; step < length && step <= 1024; step *= 2) {
    tails.insert(length % step != 0 ? length % step : step);
  }
  return tails;
}

std::vector<DType> likely_accumulators(DType dtype) {
  return size_of(dtype) == 2 ? std::vector{dtype} : std::vector{DType::f16, DType::bf16};
}

bool is_answer_to(const Problem& problem, const Tensor& out, const Contract& contract) {
  return passes(out, contract,
                [&](Expectation& expect) { problem.op->reference(problem, expect); });
}

double squared_miss(double value, double got, const FloatFormat& format) {
  const double gap = round_to(value, format) - got;
  return gap * gap;
}

// Whether every output is within its bound of the model's. As a bound may be wide, the model must
// also come far nearer than the reference does.
bool is_modelled(const RowModel& model, const RowModel::Adders& add,
                 std::span<const Sample> samples, const FloatFormat& format) {
  const ElementRule rule(format, {}, std::nullopt);
  double gain = 0;
  for (std::int64_t row = 0, i = 0; row < model.rows(); ++row) {
    for (const double value : model.outputs(row, add)) {
      const auto& [expected, got] = samples[i++];
      if (expected.is_unjudged()) continue;
      const double growth = std::abs(value / expected.value);
      const double error = expected.error * (growth > 1 && growth < infinity ? growth : 1);
      if (!rule.accepts({value, error + std::abs(value) * f32_ulp}, got)) return false;
      const double nearer =
          squared_miss(expected.value, got, format) - 8 * squared_miss(value, got, format);
      const double unit = format.ulp(got) + expected.error;
      if (std::isfinite(nearer)) gain += nearer / unit / unit;
      if (!std::isfinite(nearer) && !rule.accepts(expected, got)) gain = infinity;
    }
  }
  return gain > 0;
}

// Each of several threads adds every so many terms, or exact blocks of terms as a tensor core does.
// Then their sums are added in pairs.
struct NarrowSum {
  const FloatFormat& format;
  std::size_t lanes = 1;
  std::size_t block = 1;
  bool rounds_terms = false;
  bool rounds_pairs = false;

  double operator()(Terms terms) const {
    const auto kept = [&](double x, bool rounds) { return rounds ? round_to(x, format) : x; };
    std::vector<double> sums(lanes);
    for (std::size_t i = 0, step = 0; i < terms.size(); i += block, ++step) {
      const double term = RowModel::exact_sum(terms.subspan(i, std::min(block, terms.size() - i)));
      double& sum = sums[step & (lanes - 1)];
      sum = round_to(sum + kept(term, rounds_terms), format);
    }
    for (std::size_t half = lanes / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) sums[i] = kept(sums[i] + sums[i + half], rounds_pairs);
    }
    return sums[0];
  }
};

std::vector<NarrowSum> likely_sums(const FloatFormat& format, std::size_t length) {
  std::vector<NarrowSum> sums;
  for (const bool rounds_terms : {true, false}) {
    for (const std::size_t block : {1, 16, 8, 32, 64, 128}) {
      if (block < length) sums.push_back({format, 1, block, rounds_terms});
    }
  }
  for (std::size_t lanes = 2; lanes <= std::min<std::size_t>(length, 1024); lanes *= 2) {
    for (const int choice : {0, 1, 2, 3})
      sums.push_back({format, lanes, 1, choice % 2 == 0, choice >= 2});
  }
  return sums;
}

// Whether a model leaves at most `share` of the squared error of the first rows.
bool accounts_for(const RowModel& model, const NarrowSum& add, std::int64_t rows, double share,
                  std::span<const Sample> samples, const FloatFormat& format) {
  double allowed = 0;
  for (const auto& [expected, got] : samples.first(samples.size() / model.rows() * rows)) {
    if (std::isfinite(expected.value + got))
      allowed += share * squared_miss(expected.value, got, format);
  }
  for (std::int64_t row = 0, i = 0; row < rows && allowed > 0; ++row) {
    for (const double value : model.outputs(row, {add, add})) {
      const auto& [expected, got] = samples[i++];
      if (std::isfinite(expected.value + got)) allowed -= squared_miss(value, got, format);
    }
  }
  return allowed > 0;
}

}  // namespace

Reproduction::Reproduction(const Problem& problem, const Tensor& out, const Contract& contract)
    : problem_(problem), out_(out), contract_(contract) {
  const std::vector<double> gots = out.values();
  for (const Estimate& expected : estimates(problem, contract))
    samples_.push_back({expected, gots[samples_.size()]});
}

std::optional<std::string> Reproduction::lost_tail() const {
  const auto explains = [&](const std::string& dimension, std::int64_t lost) {
    if (!normalises(*problem_.op)) {
      const std::optional<Problem> cut = without_last(problem_, dimension, lost);
      return cut && is_answer_to(*cut, out_, contract_);
    }
    if (!RowModel::covers(*problem_.op)) return false;
    const RowModel model(problem_);
    const auto cut = [&](Terms terms) {
      return RowModel::exact_sum(terms.first(
          terms.size() - (std::ssize(terms) == problem_.integer(dimension) ? lost : 0)));
    };
    if (dimension == "rows")  // Only a reduced loss sums over them.
      return out_.shape().empty() &&
             is_modelled(model, {cut, RowModel::exact_sum}, samples_, format());
    const bool has_mean = problem_.op->name == "var" || problem_.op->name == "layer_norm";
    return is_modelled(model, {cut, cut}, samples_, format()) ||
           (has_mean && (is_modelled(model, {RowModel::exact_sum, cut}, samples_, format()) ||
                         is_modelled(model, {cut, RowModel::exact_sum}, samples_, format())));
  };
  for (const Dimension& dimension : problem_.op->dimensions) {
    const std::int64_t length = problem_.integer(dimension.name);
    for (const std::int64_t lost : likely_tails(*problem_.op, length)) {
      if (!explains(dimension.name, lost)) continue;
      return fmt::format("it is right if sums leave out the last {} of {}={}", grouped(lost),
                         dimension.name, length);
    }
  }
  return std::nullopt;
}

std::optional<std::string> Reproduction::narrow_sums() const {
  if (!RowModel::covers(*problem_.op)) return std::nullopt;
  const RowModel model(problem_);
  if (model.length() == 0) return std::nullopt;
  const std::int64_t rows =
      std::min(model.rows(), std::max((1 << 16) / model.length(), fewest_telling));
  // Among so many models, one may come near a few rows by chance.
  const double share = rows < fewest_telling ? 0x1p-10 : 0x1p-4;
  for (const DType narrow : likely_accumulators(problem_.dtype)) {
    for (const NarrowSum& add : likely_sums(format_of(narrow), model.length())) {
      if (!accounts_for(model, add, rows, share, samples_, format())) continue;
      return fmt::format("sums kept in {} {} make the same errors", name_of(narrow),
                         add.block > 1
                             ? fmt::format("after each {} terms", add.block)
                             : "by " + counted(static_cast<std::int64_t>(add.lanes), "thread"));
    }
  }
  return std::nullopt;
}

std::optional<std::string> Reproduction::overflowing_sums() const {
  if (!normalises(*problem_.op) || !RowModel::covers(*problem_.op) || problem_.integer("cols") == 0)
    return std::nullopt;
  const auto in_range = [](Terms terms) {
    const double sum = RowModel::exact_sum(terms);
    return std::isinf(round_to(sum, formats::f16)) ? sum * infinity : sum;
  };
  const RowModel model(problem_);
  if (is_modelled(model, {in_range, in_range}, samples_, format()) ||
      is_modelled(model, {RowModel::exact_sum, in_range}, samples_, format()))
    return "it is right if sums past f16's range are infinite";
  return std::nullopt;
}

std::optional<std::string> Reproduction::narrow_operands() const {
  const int bits = format_of(problem_.dtype).fraction_bits;
  for (const auto& [name, narrow] : {std::pair("tf32", formats::tf32), {"bf16", formats::bf16}}) {
    if (narrow.fraction_bits >= bits) continue;
    for (const Rounding rounding :
         {Rounding::nearest_even, Rounding::nearest_away, Rounding::toward_zero}) {
      Problem narrowed = problem_;
      for (auto& [unused, input] : narrowed.inputs) {
        if (input.dtype() != problem_.dtype) continue;
        std::vector<double> values = input.values();
        for (double& x : values) x = round_to(x, narrow, {rounding});
        input = Tensor(input.type(), values);
      }
      if (is_answer_to(narrowed, out_, contract_))
        return fmt::format("it is right for inputs that are first rounded to {}", name);
    }
  }
  return std::nullopt;
}

std::optional<DType> Reproduction::accumulator_that_fits() const {
  for (const DType narrow : likely_accumulators(problem_.dtype)) {
    Contract hypothesis = contract_;
    hypothesis.accumulator = narrow;
    hypothesis.errors_are_random = true;
    const ElementRule rule(format(), hypothesis, std::nullopt);
    const auto fits = [&](const Estimate& expected, const Sample& sample) {
      return !rule.judges(expected) || rule.accepts(expected, sample.got);
    };
    if (std::ranges::equal(estimates(problem_, hypothesis), samples_, fits)) return narrow;
  }
  return std::nullopt;
}

}  // namespace halfcheck
