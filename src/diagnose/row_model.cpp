#include "diagnose/row_model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/workload.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t ignored_target = -100;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool takes_logits(std::string_view name) {
  return is_one_of(name, {"softmax", "log_softmax", "cross_entropy"});
}

bool sums_squares(std::string_view name) {
  return is_one_of(name, {"norm", "var", "layer_norm", "rms_norm"});
}

}  // namespace

bool normalises(const Op& op) {
  return takes_logits(op.name) || sums_squares(op.name) ||
         is_one_of(op.name, {"layer_norm_backward", "rms_norm_backward"});
}

bool RowModel::covers(const Op& op) {
  return takes_logits(op.name) || sums_squares(op.name) ||
         is_one_of(op.name, {"sum", "mean", "dot", "matmul"});
}

RowModel::RowModel(const Problem& problem)
    : problem_(problem),
      op_(problem.op->name),
      rows_(problem.op->has_dimension("rows") ? problem.integer("rows")
                                              : problem.output_type().element_count()),
      length_(summed_length(problem)),
      is_reduced_(op_ == "cross_entropy" && problem.choice("reduction") != "none") {}

double RowModel::exact_sum(std::span<const double> terms) {
  return std::reduce(terms.begin(), terms.end());
}

std::vector<double> RowModel::read(std::string_view input, std::int64_t row) const {
  std::vector<double> values(length_);
  problem_.input(input).read(row * length_, values);
  return values;
}

std::vector<double> RowModel::outputs(std::int64_t row, const Adders& add) const {
  if (!is_reduced_) return of_row(row, add);
  std::vector<double> losses(rows_);
  double counted = 0;
  for (std::int64_t each = 0; each < rows_; ++each) {
    losses[each] = of_row(each, add).front();
    counted += problem_.input("target").integer(each) != ignored_target ? 1 : 0;
  }
  return {add.values(losses) / (problem_.choice("reduction") == "mean" ? counted : 1)};
}

std::vector<double> RowModel::of_row(std::int64_t row, const Adders& add) const {
  if (takes_logits(op_)) return of_logits(row, add);
  if (sums_squares(op_)) return of_squares(row, add);
  if (op_ == "dot" || op_ == "matmul") return {add.values(products(row))};
  return {add.values(read("x", row)) / (op_ == "mean" ? static_cast<double>(length_) : 1)};
}

std::vector<double> RowModel::products(std::int64_t output) const {
  const auto line = [&](std::string_view input, std::int64_t first, std::int64_t stride) {
    const Tensor& tensor = problem_.input(input);
    std::vector<double> values(length_);
    for (std::int64_t i = 0; i < length_; ++i) values[i] = tensor.at(first + i * stride);
    return values;
  };
  const auto times = [](std::vector<double> a, const std::vector<double>& b) {
    std::ranges::transform(a, b, a.begin(), std::multiplies());
    return a;
  };
  if (op_ == "dot")
    return times(line("x", 0, problem_.integer("incx")), line("y", 0, problem_.integer("incy")));
  const std::int64_t m = problem_.integer("m");
  const std::int64_t n = problem_.integer("n");
  const auto of_matrix = [&](std::string_view input, std::int64_t lines, std::int64_t index,
                             bool is_column) {
    const std::int64_t start = output / (m * n) * lines * length_;
    return is_column ? line(input, start + index, lines) : line(input, start + index * length_, 1);
  };
  return times(of_matrix("a", m, output / n % m, problem_.flag("trans_a")),
               of_matrix("b", n, output % n, !problem_.flag("trans_b")));
}

std::vector<double> RowModel::of_logits(std::int64_t row, const Adders& add) const {
  std::vector<double> x = read("x", row);
  const double max = std::ranges::max(x);
  std::vector<double> powers(x.size());
  std::ranges::transform(x, powers.begin(), [&](double each) { return std::exp(each - max); });
  const double sum = add.weights(powers);
  const double log_sum = std::log(sum);
  if (op_ == "cross_entropy") {
    const std::int64_t target = problem_.input("target").integer(row);
    return {target == ignored_target ? 0 : log_sum - (x[target] - max)};
  }
  const bool is_log = op_ == "log_softmax";
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = is_log ? x[i] - max - log_sum : powers[i] / sum;
  return x;
}

std::vector<double> RowModel::of_squares(std::int64_t row, const Adders& add) const {
  std::vector<double> x = read("x", row);
  const auto n = static_cast<double>(length_);
  const double mean = op_ == "var" || op_ == "layer_norm" ? add.values(x) / n : 0;
  std::vector<double> squares(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) squares[i] = (x[i] - mean) * (x[i] - mean);
  const double sum = add.weights(squares);
  if (op_ == "norm") return {std::sqrt(sum)};
  if (op_ == "var") return {sum / std::max(n - problem_.real("correction"), 0.0)};
  const double scale = 1 / std::sqrt(sum / n + problem_.real("eps"));
  for (double& each : x) each = (each - mean) * scale;
  if (problem_.inputs.contains("weight"))
    std::ranges::transform(x, read("weight", 0), x.begin(), std::multiplies());
  if (problem_.inputs.contains("bias"))
    std::ranges::transform(x, read("bias", 0), x.begin(), std::plus());
  return x;
}

}  // namespace halfcheck
