#include "bounds/expectation.hpp"
#include "bounds/functions.hpp"
#include "inputs/values.hpp"
#include "ops/common/logits.hpp"
#include "ops/families/families.hpp"
#include "support/errors.hpp"
#include "support/parallel.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t ignored = -100;

// -log_softmax at the target. Fused kernels form max + log(sum) first, which costs an ulp of it.
Estimate row_loss(const Problem& problem, RowReader& x, std::int64_t row, const SumRules& rules) {
  const LogitRow logits = sum_exponentials(x, row, rules);
  const std::int64_t target = problem.input("target").integer(row);
  const bool is_nan = std::isnan(logits.sum.value);
  if (target == ignored) return is_nan ? unjudged(0) : exact(0);
  const double logit = problem.input("x").at(row * x.cols() + target);
  const Estimate loss = -log_probability(logit, logits, log(logits.sum));
  return std::isfinite(loss.value) ? widened(loss, f32_ulp * std::abs(logits.max)) : loss;
}

// Rows are judged in parallel a slab at a time, and added in order. Each loss may have been stored
// in the dtype, as it is between log_softmax and nll_loss.
Sum add_losses(const Problem& problem, const SumRules& rules) {
  constexpr std::int64_t slab = 1 << 14;
  const std::int64_t rows = problem.integer("rows");
  const std::int64_t rows_per_task = 1 + slab / std::max<std::int64_t>(problem.integer("cols"), 1);
  const FloatFormat& format = format_of(problem.dtype);
  Sum total;
  for (std::int64_t first = 0; first < rows; first += slab) {
    std::vector<Estimate> losses(std::min(slab, rows - first));
    parallel_for((std::ssize(losses) + rows_per_task - 1) / rows_per_task, [&](std::int64_t task) {
      RowReader x(problem, "x");
      const std::int64_t end = std::min((task + 1) * rows_per_task, std::ssize(losses));
      for (std::int64_t i = task * rows_per_task; i < end; ++i)
        losses[i] = maybe_rounded(row_loss(problem, x, first + i, rules), format);
    });
    for (const Estimate& loss : losses) total.add(loss);
  }
  return total;
}

Estimate reduced_loss(const Problem& problem, const SumRules& rules) {
  const Estimate total = add_losses(problem, rules).total(rules);
  if (problem.choice("reduction") == "sum") return total;
  const Tensor& targets = problem.input("target");
  double count = 0;
  for (std::int64_t row = 0; row < targets.size(); ++row)
    count += targets.integer(row) != ignored ? 1 : 0;
  return total / constant(count);
}

void reference(const Problem& problem, Expectation& expect) {
  const SumRules rules(expect.contract());
  if (problem.choice("reduction") != "none") {
    const Estimate loss = reduced_loss(problem, rules);
    return expect.rows(1, 1, 1, [&](std::int64_t, Results& results) { results.push(loss); });
  }
  expect.ranges(problem.integer("rows"), 1, problem.input("x").size(),
                [&](std::int64_t first, std::int64_t end, Results& results) {
                  RowReader x(problem, "x");
                  for (std::int64_t row = first; row < end; ++row)
                    results.push(row_loss(problem, x, row, rules));
                });
}

void check_targets(const Problem& problem) {
  const Tensor& targets = problem.input("target");
  const std::int64_t cols = problem.integer("cols");
  for (std::int64_t row = 0; row < targets.size(); ++row) {
    const std::int64_t target = targets.integer(row);
    if (target == ignored || (target >= 0 && target < cols)) continue;
    throw InputError(fmt::format("target[{}] is {}, but must be from 0 to {}, or {} to be ignored",
                                 row, target, cols - 1, ignored));
  }
}

// The last class, then the first, then any. A masked or empty place gives way to the next class,
// except in a few rows, whose loss is then infinite.
void fill_targets(InputBuilder& in) {
  const Tensor& x = in.tensor("x");
  const std::int64_t cols = in["cols"];
  in.fill("target", [&](const Cell& cell) {
    const std::int64_t row = cell.index;

    std::int64_t target = row == 0 ? cols - 1 : (row == 1 ? 0 : cell.draw().below(cols));
    for (std::int64_t tried = 0; tried < cols && row % 16 != 6; ++tried) {
      if (x.at(row * cols + target) > -128) break;
      target = (target + 1) % cols;
    }
    return static_cast<double>(target);
  });
}

// Gives each row the loss that `loss_of` asks for, which must be 0, at least 32, or NaN to ignore
// the row. One logit of 0 makes up the whole sum, so the loss is the target's logit, negated.
Pattern losses(std::string name, double (*loss_of)(const Cell&, std::int64_t rows)) {
  return {std::move(name), [=](InputBuilder& in) {
            const std::int64_t rows = in["rows"];
            const std::int64_t cols = in["cols"];
            in.fill("target", [&](const Cell& cell) { return cell.index % cols; });
            in.fill("x", [&](const Cell& cell) {
              const double loss = loss_of(cell, rows);
              const std::int64_t target = cell.row % cols;
              if (cell.col == target && std::isnan(loss))
                in.tensor("target").set(cell.row, ignored);
              if (cell.col == target) return loss > 0 ? -loss : 0;
              return loss > 0 && cell.col == (target + 1) % cols ? 0 : -128.0;
            });
          }};
}

double exact_loss(const Cell& cell, std::int64_t) {
  return 32 * full_significand(cell.row_draw(), cell.format);
}

// At the top of its binade, where a count that is rounded moves the mean by a whole step.
double last_loss(const Cell& cell, std::int64_t rows) {
  return cell.row == rows - 1 ? neighbour(0x1p14, -2, cell.format) : 0;
}

// Two losses whose total is three quarters of a step past a value of the dtype.
double near_midpoint(const Cell& cell, std::int64_t rows) {
  if (cell.row == 0) return 128;
  return cell.row == rows - 1 ? 32 + 96 * cell.format.epsilon() : 0;
}

// Three losses that each bring a quarter step, and meet the first row's at different levels of a
// tree.
double faint_losses(const Cell& cell, std::int64_t rows) {
  if (cell.row == 0) return 256;
  const bool is_faint = cell.row == 1 || cell.row == rows / 4 || cell.row == rows / 2;
  return is_faint ? 32 + 64 * cell.format.epsilon() : 0;
}

double some_ignored(const Cell& cell, std::int64_t rows) {
  return cell.row % 3 == 1 ? NAN : exact_loss(cell, rows);
}

void reduction_cases(CaseList& list, std::string_view reduction) {
  const auto add = [&](std::string_view pattern, int rows, int cols, std::string_view more = "") {
    list.standard(pattern, "rows={},cols={},reduction={},{}", rows, cols, reduction, more);
  };
  list.smoke("normal", "rows=9,cols=33,reduction={}", reduction);
  for (const auto* pattern : {"flat", "shifted", "dominant", "sparse", "ramp", "masked"}) {
    add(pattern, 6, 37);
    add(pattern, 2, 4104);
  }
  add("specials", 2, 37);
  add("flat", 1, 66001);
  add("normal", 0, 8);
  // Many sound kernels take no such target, and no attribute tells them of it.
  for (const auto* pattern : {"some_ignored", "all_ignored"})
    list.full(pattern, "rows=40,cols=8,reduction={}", reduction);
  add("sparse", 6, 264, "offset=1,index=i32");
  // A mean over a power of two keeps its place in the step.
  for (const int rows : {2, 32, 256, 2048, 65536}) add("near_midpoint", rows, 2);
  for (const int rows : {8, 32, 2048}) add("faint_losses", rows, 2);
  for (const int cols : {40, 1031, 8200}) add("near_midpoint", 4, cols);
  for (const int rows : {1, 257, 2049, 65539}) add("last_loss", rows, 2);
  for (const int rows : {3, 5, 7, 12, 20, 31, 48, 65, 100, 129, 255, 400, 700, 1025, 1300, 4099})
    add("exact_losses", rows, 3);
}

void cases(CaseList& list) {
  RowCases each_row = logit_cases();
  each_row.options = {"reduction=none", "reduction=none", "reduction=none,index=i32"};
  each_row.large_options = {"reduction=mean", "reduction=sum"};
  add_row_cases(list, each_row);
  // A row gives one output, so a rounding on the way shows only among many rows.
  for (const int cols : {24, 520, 1100, 4100}) {
    list.standard("sparse", "rows=48,cols={},reduction=none", cols);
  }
  list.standard("near_midpoint", "rows=2,cols=65544,reduction=sum");
  reduction_cases(list, "mean");
  reduction_cases(list, "sum");
  list.full("some_ignored", "rows=40,cols=8,reduction=none");
  list.full("normal", "rows=1024,cols=50257");
}

}  // namespace

std::vector<Op> cross_entropy_ops() {
  return {{
      .name = "cross_entropy",
      .meaning =
          "-log_softmax(x) at each row's target. A row whose target is -100 has no loss, and "
          "does not count in the mean. The mean of no rows is NaN.",
      .baseline =
          "(max + log(sum)) - x[target] in f32, with the sum as in softmax. Each row's loss "
          "may be rounded to the dtype before it is added.",
      .dimensions = {{"rows", 8}, {"cols", 1024}},
      .inputs = {{"x", {"*rows", "cols"}}, {"target", {"*rows"}, Role::index}},
      .attributes = {{"reduction", Attribute::Kind::choice, "mean", {"none", "mean", "sum"}}},
      .outputs = {{"out", {"reduction == 'none' ? rows : null"}}},
      .patterns =
          joined(logit_patterns(fill_targets),
                 {losses("exact_losses", exact_loss), losses("last_loss", last_loss),
                  losses("near_midpoint", near_midpoint), losses("faint_losses", faint_losses),
                  losses("some_ignored", some_ignored),
                  losses("all_ignored", [](const Cell&, std::int64_t) -> double { return NAN; })}),
      .cases = cases,
      .check_case =
          [](const Case& recipe) {
            if (recipe.integer("cols") < 1) throw InputError("cols must be at least 1");
          },
      .check_inputs = check_targets,
      .reference = reference,
      .formula = formula::Formula(
          {"counts = target != -100",
           "loss = where(counts, -log_softmax(x, -1)[arange(rows), where(counts, target, 0)], 0)",
           "total = sum(cast(loss, dtype), 0)",
           "out = loss if reduction == 'none' else total if reduction == 'sum' else total / "
           "sum(counts, 0)"}),
  }};
}

}  // namespace halfcheck
