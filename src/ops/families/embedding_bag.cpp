#include "ops/common/bags.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

void expect_max(const Problem& problem, Expectation& expect) {
  const Bags bags(problem);
  const Tensor& weight = problem.input("weight");
  const std::int64_t dim = problem.integer("dim");
  expect.rows(bags.count(), dim, problem.integer("n") * dim, [&](std::int64_t bag, Results& out) {
    const std::vector<std::int64_t> winners = bags.winners(bag, weight);
    for (std::int64_t col = 0; col < dim; ++col) {
      const std::int64_t entry = winners[col];
      if (entry == Bags::undefined) {
        out.push(unjudged(NAN));
      } else {
        out.push(exact(entry == Bags::nobody ? 0 : weight.at(bags.row_of(entry) * dim + col)));
      }
    }
  });
}

Addends bag_addends(const Problem& problem, std::int64_t index) {
  const Bags bags(problem);
  const Tensor& weight = problem.input("weight");
  const std::int64_t dim = problem.integer("dim");
  Addends addends;
  for (const std::int64_t entry : bags.members(index / dim)) {
    addends.add_product(weight.at(bags.row_of(entry) * dim + index % dim),
                        bags.sample_weight(entry), format_of(problem.dtype));
  }
  const auto count = static_cast<double>(addends.values.size());
  return std::move(addends).times(problem.choice("mode") == "mean" ? 1 / count : 1);
}

void reference(const Problem& problem, Expectation& expect) {
  if (problem.choice("mode") == "max") return expect_max(problem, expect);
  const Bags bags(problem);
  const Tensor& weight = problem.input("weight");
  const FloatFormat& format = format_of(problem.dtype);
  const SumRules rules(expect.contract());
  const bool is_mean = problem.choice("mode") == "mean";
  const std::int64_t dim = problem.integer("dim");
  const std::int64_t last_entry = problem.integer("n") - 1;
  const std::int64_t work = problem.integer("n") * dim;
  expect.offer_addends([&problem](std::int64_t index) { return bag_addends(problem, index); });
  expect.ranges(bags.count(), dim, work, [&](std::int64_t bag, std::int64_t end, Results& out) {
    for (RowSums sums(dim); bag < end; ++bag) {
      const std::vector<std::int64_t> members = bags.members(bag);
      for (const std::int64_t entry : members) {
        weight.prefetch(bags.row_of(std::min(entry + 2, last_entry)) * dim, dim);
        sums.add(weight, bags.row_of(entry), exact(bags.sample_weight(entry)));
      }
      sums.push_means(out, rules, is_mean ? static_cast<double>(members.size()) : 1, format);
    }
  });
}

// Entry j takes the j-th row from the table's end, so each bag is one designed sum. With
// padding_idx, each bag starts with a padding entry.
void fill_sums(InputBuilder& in, const SumInputs& sums) {
  const std::int64_t vocab = in["vocab"];
  const std::int64_t bags = in["bags"];
  const std::int64_t size = bags > 0 ? in["n"] / bags : 0;
  const std::int64_t padding = padding_row(in.problem());
  const std::int64_t padded = padding != no_padding && size > 1 ? 1 : 0;
  const auto place = [&](std::int64_t entry, std::int64_t col, std::int64_t cols) -> SumPlace {
    if (entry >= size * bags || entry % size < padded) return {0, 0, 0};
    return {entry % size - padded, size - padded, entry / size * cols + col};
  };
  fill_even_offsets(in);
  in.fill_bits("indices", [&](const Cell& cell) {
    return padded == 1 && cell.index % size == 0 ? padding : vocab - 1 - cell.index % vocab;
  });
  sums.terms("weight",
             [&](const Cell& cell) { return place(vocab - 1 - cell.row, cell.col, cell.cols); });
  sums.factors("per_sample_weights", [&](const Cell& cell) { return place(cell.index, 0, 1); });
}

// Spells one bag for each group of a sum, with `padded` more entries in each.
auto bags_of(std::string settings, std::int64_t padded = 0) {
  return [settings = std::move(settings), padded](const SumCase& sum) {
    return fmt::format("vocab={0},dim={1},n={0},bags={2},{3}", (sum.length + padded) * sum.groups,
                       sum.width, sum.groups, settings);
  };
}

void cases(CaseList& list) {
  for (const std::string mode : {"mode=sum", "mode=mean", "mode=sum,with=per_sample_weights"}) {
    add_bag_cases(list, mode);
    add_sum_cases(list, bags_of(mode), mode == "mode=sum" ? any_length : 1536);
    add_essential_sum_cases(list, bags_of(mode + ",padding_idx=-1", 1));
    if (!mode.ends_with("weights")) add_subnormal_cases(list, bags_of(mode));
    list.standard("ones", "vocab=1,dim=64,n=2050,bags=1,{}", mode);
  }
  add_essential_sum_cases(list, bags_of(fmt::format("mode=sum,{}", other_bag_layout)));
  add_wide_bag_cases(list);
  add_max_cases(list);
  list.full("far_rows", "vocab=32769,dim=65536,n=6,bags=2,mode=sum,index=i32");
}

}  // namespace

std::vector<Op> embedding_bag_ops() {
  Op op = bag_op("embedding_bag");
  op.meaning =
      "The sum, mean or max of the rows of weight that each bag's indices name. Bag b runs from "
      "offsets[b] to the next offset. Padding entries are skipped, and an empty bag gives zeros.";
  op.baseline =
      "The rows, times their weights, added in f32. The mean divides that sum by the count, and "
      "may "
      "first round a finite sum to the dtype. A max is exact, and unjudged over a NaN.";
  op.inputs.push_back(sample_weights_input());
  op.attributes.insert(op.attributes.begin(), mode_attribute());
  op.outputs = {{"out", {"bags", "dim"}}};
  op.patterns = joined(summing_patterns(fill_sums), bag_patterns());
  op.cases = cases;
  op.reference = reference;
  op.formula = bag_formula(
      joined(bag_mode_lines(),
             {"terms = rows if per_sample_weights is None else rows * per_sample_weights[:, None]",
              "total = index_add(zeros(bags, dim), 0, slot, terms)",
              "average = cast(total, dtype) / maximum(size, 1)",
              "out = total if mode == 'sum' else average if mode == 'mean' else where(size > 0, "
              "largest, 0)"}));
  return {op};
}

}  // namespace halfcheck
