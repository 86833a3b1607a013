#include "bounds/product/dot_product.hpp"
#include "ops/common/bags.hpp"
#include "ops/families/families.hpp"
#include "support/parallel.hpp"

namespace halfcheck {
namespace {

// In each column, only a bag's winner gains the bag's gradient.
void expect_max_gradient(const Problem& problem, Expectation& expect) {
  const Bags bags(problem);
  const Tensor& indices = problem.input("indices");
  const Tensor& grad = problem.input("grad");
  const FloatFormat& format = format_of(problem.dtype);
  const std::int64_t dim = problem.integer("dim");
  std::vector<std::vector<std::int64_t>> winners(bags.count());
  parallel_for(bags.count(), [&](std::int64_t bag) {
    winners[bag] = bags.winners(bag, problem.input("weight"));
  });

  const auto add_entry = [&](std::int64_t entry, RowSums& sums) {
    const std::int64_t bag = bags.bag_of(entry);
    std::vector<double> share(dim);
    grad.read(bag * dim, share);
    std::vector<std::int64_t> excused;
    for (std::int64_t col = 0; col < dim; ++col) {
      const std::int64_t winner = winners[bag][col];
      if (winner == entry) continue;
      if (winner == Bags::undefined || !std::isfinite(share[col])) excused.push_back(col);
      share[col] = 0;
    }
    sums.add(share, format);
    for (const std::int64_t col : excused) sums.excuse(col);
  };
  expect_scatter(problem.integer("vocab"), dim, indices, nullptr, expect,
                 [&](std::int64_t row, auto uses, RowSums& sums) {
                   if (bags.is_padding(row)) return;
                   for (const std::int64_t entry : uses) add_entry(entry, sums);
                 });
}

// Each entry of the element's row brings a share of its bag's gradient.
Addends table_gradient_addends(const Problem& problem, std::int64_t index) {
  const Bags bags(problem);
  const std::int64_t dim = problem.integer("dim");
  const auto [row, col] = std::div(index, dim);
  const std::string& mode = problem.choice("mode");
  const Tensor& grad = problem.input("grad");
  const Tensor& table = problem.input("weight");
  Addends addends;
  for (std::int64_t bag = 0; bag < bags.count(); ++bag) {
    const std::vector<std::int64_t> members = bags.members(bag);
    const auto value_of = [&](std::int64_t entry) {
      return table.at(bags.row_of(entry) * dim + col);
    };
    const auto winner =
        mode == "max" ? std::ranges::max_element(members, {}, value_of) : members.end();
    const double divisor = mode == "mean" ? static_cast<double>(members.size()) : 1;
    for (const std::int64_t entry : members) {
      if (bags.row_of(entry) != row) continue;
      const bool has_lost = winner != members.end() && *winner != entry;
      addends.add_product(grad.at(bag * dim + col),
                          has_lost ? 0 : bags.sample_weight(entry) / divisor,
                          format_of(problem.dtype));
    }
  }
  const auto frequency = static_cast<double>(addends.values.size());
  return std::move(addends).times(problem.flag("scale_grad_by_freq") ? 1 / frequency : 1);
}

void expect_table_gradient(const Problem& problem, Expectation& expect) {
  expect.offer_addends(
      [&problem](std::int64_t index) { return table_gradient_addends(problem, index); });
  if (problem.choice("mode") == "max") return expect_max_gradient(problem, expect);
  const Bags bags(problem);
  const Tensor& indices = problem.input("indices");
  const Tensor& grad = problem.input("grad");
  const bool by_frequency = problem.flag("scale_grad_by_freq");
  std::vector<double> divisors(bags.count(), 1);
  if (problem.choice("mode") == "mean") {
    for (std::int64_t bag = 0; bag < bags.count(); ++bag) {
      divisors[bag] = static_cast<double>(bags.members(bag).size());
    }
  }
  expect_scatter(problem.integer("vocab"), problem.integer("dim"), indices, nullptr, expect,
                 [&](std::int64_t row, auto uses, RowSums& sums) {
                   if (bags.is_padding(row)) return;
                   const Estimate frequency =
                       constant(by_frequency ? static_cast<double>(uses.size()) : 1);
                   for (const std::int64_t entry : uses) {
                     const std::int64_t bag = bags.bag_of(entry);
                     const Estimate weight = exact(bags.sample_weight(entry));
                     sums.add(grad, bag, weight / constant(divisors[bag]) / frequency);
                   }
                 });
}

// With one entry a bag, each hot row is one designed sum of the gradient's rows.
void fill_table_sums(InputBuilder& in, const SumInputs& sums) {
  const HotRows hot(in, "vocab");
  fill_even_offsets(in);
  in.fill("weight", normal_cell);
  sums.terms("grad", [&](const Cell& cell) { return hot.place(cell.row, cell.col, cell.cols); });
  sums.factors("per_sample_weights", [&](const Cell& cell) { return hot.place(cell.index, 0, 1); });
}

auto hot_rows_of(std::string settings) {
  return [settings = std::move(settings)](const SumCase& sum) {
    return fmt::format("vocab={0},dim={1},n={2},bags={2},{3}", 2 * sum.groups, sum.width,
                       sum.length * sum.groups, settings);
  };
}

void table_gradient_cases(CaseList& list) {
  for (const std::string mode :
       {"mode=sum", "mode=mean", "mode=sum,with=per_sample_weights", "mode=max"}) {
    add_sum_cases(list, hot_rows_of(mode), mode == "mode=sum" ? any_length : 1536);
    if (mode == "mode=max") continue;
    add_bag_cases(list, mode);
    list.standard("ones", "vocab=2,dim=16,n=2050,bags=1,{}", mode);
    list.standard("ones", "vocab=2,dim=8,n=2050,bags=1,scale_grad_by_freq=true,{}", mode);
    list.standard("ragged", "vocab=9,dim=12,n=40,bags=7,scale_grad_by_freq=true,{}", mode);
    list.standard("ragged", "vocab=30,dim=8,n=70,bags=7,scale_grad_by_freq=true,padding_idx=4,{}",
                  mode);
  }
  add_essential_sum_cases(list, hot_rows_of("mode=mean,padding_idx=0"));
  // Quotients are inexact, so a total that cancels is below its bound.
  add_essential_sum_cases(list, hot_rows_of("mode=sum,scale_grad_by_freq=true"), "cancelling");
  add_essential_sum_cases(list, hot_rows_of(fmt::format("mode=sum,{}", other_bag_layout)));
  list.standard("ones", "vocab=2,dim=1,n=65539,bags=1,mode=sum,scale_grad_by_freq=true");
  // One long bag, whose count a narrow type rounds or cannot hold.
  for (const std::string_view padding : {"null", "0"}) {
    for (const int n : {257, 2049, 65539}) {
      list.standard("normal", "vocab={},dim=2,n={},bags=1,padding_idx={}", 2 * std::min(n, 300), n,
                    padding);
    }
  }
  add_wide_bag_cases(list);
  add_max_cases(list);
}

Op table_gradient() {
  Op op = bag_op("embedding_bag_backward");
  op.meaning =
      "The dense gradient of embedding_bag's weight. Each entry adds its bag's grad to its row: "
      "times its sample weight, over the bag's count for a mean, and for a max only in the columns "
      "that it wins, first among ties. scale_grad_by_freq divides by the row's count in the batch.";
  op.baseline = "Each entry's share formed in f32, and a row's shares added in f32.";
  op.inputs.insert(op.inputs.begin(), {"grad", {"bags", "dim"}});
  op.inputs.push_back(sample_weights_input());
  op.attributes.insert(op.attributes.begin(), mode_attribute());
  op.attributes.push_back({"scale_grad_by_freq", Attribute::Kind::flag, false});
  op.outputs = {{"out", {"vocab", "dim"}}};
  op.patterns = joined(summing_patterns(fill_table_sums), bag_patterns());
  op.cases = table_gradient_cases;
  op.reference = expect_table_gradient;
  op.formula = bag_formula(joined(
      bag_mode_lines(),
      {"entry = arange(n)[:, None]",
       "is_top = member & (rows == largest[bag]) if mode == 'max' else None",
       "wins = amin(where(is_top, entry, n), 1)[bag, 0] == entry if mode == 'max' else None",
       "share = grad[bag]",
       "share = share if per_sample_weights is None else share * per_sample_weights[:, None]",
       "share = share / size[bag] if mode == 'mean' else share",
       "share = where(wins, share, 0) if mode == 'max' else share",
       "uses = index_add(zeros(vocab, 1), 0, indices, 1)[indices]",
       "share = share / uses if scale_grad_by_freq else share",
       "out = index_add(zeros(vocab, dim), 0, where(counts, indices, -1), share)"}));
  return op;
}

void expect_weights_gradient(const Problem& problem, Expectation& expect) {
  const Bags bags(problem);
  const Tensor& grad = problem.input("grad");
  const Tensor& weight = problem.input("weight");
  const std::int64_t n = problem.integer("n");
  const std::int64_t dim = problem.integer("dim");
  const SumRules rules(expect.contract());
  expect.offer_addends([bags, &grad, &weight, dim](std::int64_t entry) {
    return dot_addends({grad, bags.bag_of(entry) * dim}, {weight, bags.row_of(entry) * dim}, dim);
  });
  expect.rows(n, 1, n * dim, [&](std::int64_t entry, Results& out) {
    weight.prefetch(bags.row_of(std::min(entry + 4, n - 1)) * dim, dim);
    const std::int64_t row = bags.row_of(entry);
    const Strided gradient{grad, bags.bag_of(entry) * dim};
    out.push(bags.is_padding(row) ? exact(0)
                                  : dot_product(gradient, {weight, row * dim}, dim).total(rules));
  });
}

void fill_row_products(InputBuilder& in, const SumInputs& sums) {
  const std::int64_t vocab = in["vocab"];
  fill_even_offsets(in);
  in.fill_bits("indices", [&](const Cell& cell) { return cell.index % vocab; });
  sums.terms("weight", along_row);
  sums.factors("grad", along_row);
}

// Spells one row of the table for each sum, and `padded` more.
auto rows_of(std::string_view settings, std::int64_t padded = 0) {
  return [=](const SumCase& sum) {
    return fmt::format("vocab={},dim={},n={},bags={},{}", sum.width + padded, sum.length,
                       (sum.width + padded) * sum.groups, sum.groups, settings);
  };
}

Op weights_gradient() {
  Op op = bag_op("embedding_bag_weights_backward");
  op.meaning =
      "The gradient of embedding_bag's per_sample_weights: for each entry, its row of weight "
      "dotted "
      "with its bag's grad, or 0 for padding.";
  op.baseline = "Products formed and added in f32.";
  op.inputs.insert(op.inputs.begin(), {"grad", {"bags", "dim"}});
  op.outputs = {{"out", {"n"}}};
  op.patterns = joined(summing_patterns(fill_row_products), bag_patterns());
  op.cases = [](CaseList& list) {
    add_bag_cases(list, "");
    add_sum_cases(list, rows_of(""));
    add_essential_sum_cases(list, rows_of("padding_idx=-1", 1));
    add_essential_sum_cases(list, rows_of(other_bag_layout));
  };
  op.reference = expect_weights_gradient;
  op.formula = bag_formula({"out = where(counts, sum(grad[bag] * rows, -1)[:, 0], 0)"});
  return op;
}

}  // namespace

std::vector<Op> embedding_bag_backward_ops() { return {table_gradient(), weights_gradient()}; }

}  // namespace halfcheck
