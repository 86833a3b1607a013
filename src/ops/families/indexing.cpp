#include "ops/common/elementwise.hpp"
#include "ops/common/indices.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

// The names that one op gives to a table of rows.
struct Table {
  std::string rows;
  std::string cols;

  std::string shape(std::int64_t row_count, std::int64_t width, std::int64_t n) const {
    return fmt::format("{}={},{}={},n={}", rows, row_count, cols, width, n);
  }

  // Spells a hot row for each group of a sum.
  auto hot_rows(std::string_view settings) const {
    return [*this, settings](const SumCase& sum) {
      return fmt::format("{},{}", shape(2 * sum.groups, sum.width, sum.length * sum.groups),
                         settings);
    };
  }
};

Op indexed_op(std::string name, const Table& table) {
  return {.name = std::move(name),
          .dimensions = {{table.rows, 1000}, {table.cols, 64}, {"n", 512}},
          .check_case = [=](const Case& recipe) { check_table(recipe, table.rows); },
          .check_inputs = [=](const Problem& problem) { check_indices(problem, table.rows); }};
}

void add_shape_cases(CaseList& list, std::string_view pattern, const Table& table,
                     const std::vector<std::string>& large_options = {}) {
  list.smoke(pattern, "{}", table.shape(50, 64, 70));
  for (const int width : {1, 7, 33, 255, 257, 1032})
    list.standard(pattern, "{}", table.shape(19, width, 33));
  for (const std::int64_t width : swept_lengths(12288))
    list.standard(pattern, "{}", table.shape(2, width, 5));
  list.standard(pattern, "{},index=i32", table.shape(300, 24, 41));
  list.standard(pattern, "{},offset=1", table.shape(20, 16, 21));
  list.standard(pattern, "{}", table.shape(5, 8, 0));
  list.standard(pattern, "{}", table.shape(70001, 2, 300));
  list.standard(pattern, "{}", table.shape(2, 65543, 3));
  list.standard(pattern, "{}", table.shape(3000, 1, 65541));
  list.full(pattern, "{}", table.shape(50000, 256, 65536));
  add_large_cases(list, {.patterns = {pattern},
                         .shapes = {table.shape(300, aligned_cols, aligned_rows),
                                    table.shape(283, ragged_cols, ragged_rows)},
                         .options = joined({"", "index=i32,offset=1"}, large_options),
                         .other_shapes = {table.shape(1000, 128, 8461)}});
}

Op gather(std::string name, const std::string& source, const Table& table) {
  Op op = indexed_op(std::move(name), table);
  op.meaning = fmt::format("Row i is row indices[i] of {}.", source);
  op.baseline = "A copy: every bit is kept, but for a NaN's payload.";
  op.inputs = {{source, {table.rows, table.cols}}, {"indices", {"n"}, Role::index}};
  op.outputs = {{"out", {"n", table.cols}}};
  op.formula = formula::Formula({"out = " + source + "[indices]"});
  const auto pattern = [&](std::string pattern_name,
                           void (*fill)(InputBuilder&, const std::string&)) {
    return Pattern{std::move(pattern_name), [=](InputBuilder& in) {
                     fill_random_indices(in, table.rows);
                     fill(in, source);
                   }};
  };
  op.patterns = {pattern("every_value", fill_every_value), pattern("far_rows", fill_indexed_rows),
                 pattern("extremes", [](InputBuilder& in, const std::string& rows) {
                   extremes_pattern(rows).fill(in);
                 })};
  op.cases = [=](CaseList& list) {
    add_shape_cases(list, "every_value", table);
    for (const std::string_view layout : {"index=i64", "index=i32", "offset=1"}) {
      for (const int width : {64, 39})
        list.standard("extremes", "{},{}", table.shape(4, width, 9), layout);
      list.standard("far_rows", "{},{}", table.shape(70001, 8, 40), layout);
    }
    list.full("far_rows", "{},index=i32", table.shape(32769, 65536, 3));
  };
  op.reference = [=](const Problem& problem, Expectation& expect) {
    const Tensor& indices = problem.input("indices");
    const Tensor& rows = problem.input(source);
    const std::int64_t width = problem.integer(table.cols);
    expect.require_exact_bits();
    expect.ranges(indices.size(), width, 0,
                  [&](std::int64_t entry, std::int64_t end, Results& out) {
                    for (std::vector<double> row(width); entry < end; ++entry) {
                      rows.prefetch(indices.integer(std::min(entry + 2, end - 1)) * width, width);
                      rows.read(indices.integer(entry) * width, row);
                      out.push_exact(row);
                    }
                  });
  };
  return op;
}

// An op that adds the rows of `source` into a table, which starts as the input x if it has one.
Op scatter(std::string name, const std::string& source, const Table& table,
           const std::string& large_option) {
  Op op = indexed_op(std::move(name), table);
  op.outputs = {{"out", {table.rows, table.cols}}};
  op.patterns = summing_patterns([=](InputBuilder& in, const SumInputs& sums) {
    const HotRows hot(in, table.rows);
    sums.terms(source, [&](const Cell& cell) { return hot.place(cell.row, cell.col, cell.cols); });
    // Each element of x is a sum of one term, so it has the scale and the grain of the rest.
    // The longest sums have no bit to spare for it, and start from zero.
    if (in["n"] < 65536)
      sums.terms("x", [](const Cell& cell) { return SumPlace{0, 1, 2 * cell.index + 1}; });
  });
  op.patterns.push_back({"scattered", [=](InputBuilder& in) {
                           fill_random_indices(in, table.rows);
                           in.fill(source, normal_cell);
                           in.fill("x", normal_cell);
                         }});
  op.cases = [=](CaseList& list) {
    add_shape_cases(list, "scattered", table, {large_option});
    for (const char* pattern : {"cancelling", "near_midpoint", "tail_terms"})
      list.standard(pattern, "{}", table.hot_rows("")({16, 256, aligned_rows}));
    add_sum_cases(list, table.hot_rows(""));
    add_essential_sum_cases(list, table.hot_rows("index=i32,offset=1"));
  };
  op.reference = [=](const Problem& problem, Expectation& expect) {
    const Tensor& shares = problem.input(source);
    const Tensor* start = problem.has("x") ? &problem.input("x") : nullptr;
    const Estimate alpha = constant(problem.has("alpha") ? problem.real("alpha") : 1);
    const std::int64_t padding = padding_row(problem);
    const std::int64_t width = problem.integer(table.cols);
    expect.offer_addends([=, &shares, &indices = problem.input("indices")](std::int64_t index) {
      Addends addends;
      if (start != nullptr) addends.add(start->at(index));
      for (std::int64_t entry = 0; entry < indices.size(); ++entry) {
        if (indices.integer(entry) == index / width)
          addends.add(alpha.value * shares.at(entry * width + index % width));
      }
      return addends;
    });
    expect_scatter(problem.integer(table.rows), width, problem.input("indices"), &shares, expect,
                   [&](std::int64_t row, auto entries, RowSums& sums) {
                     if (row == padding) return;
                     if (start != nullptr) sums.add(*start, row);
                     for (const std::int64_t entry : entries) sums.add(shares, entry, alpha);
                   });
  };
  return op;
}

Op embedding_backward() {
  const Table table{"vocab", "dim"};
  Op op = scatter("embedding_backward", "grad", table, "padding_idx=7");
  op.meaning =
      "The dense gradient of embedding: row indices[i] gains grad[i], unless it is padding.";
  op.baseline = "Each row's gradients added in f32.";
  op.inputs = {{"grad", {"n", "dim"}}, {"indices", {"n"}, Role::index}};
  op.attributes = {padding_attribute()};
  op.formula = formula::Formula(
      {unpadded_line, "out = index_add(zeros(vocab, dim), 0, where(counts, indices, -1), grad)"});
  op.cases = [table, shared = op.cases](CaseList& list) {
    shared(list);
    for (const int padding : {0, 5, -1}) {
      list.standard("scattered", "vocab=11,dim=24,n=90,padding_idx={}", padding);
    }
    list.standard("cancelling", "vocab=4,dim=8,n=4200,padding_idx=1");
    add_essential_sum_cases(list, table.hot_rows("padding_idx=0"));
  };
  return op;
}

Op index_add() {
  const Table table{"rows", "cols"};
  Op op = scatter("index_add", "source", table, "alpha=-3");
  op.meaning = "x, with alpha * source[i] added to row indices[i].";
  op.baseline = "alpha and its products in f32, added to x in f32.";
  op.inputs = {{"x", {"rows", "cols"}}, {"indices", {"n"}, Role::index}, {"source", {"n", "cols"}}};
  op.attributes = {{"alpha", Attribute::Kind::real, 1.0}};
  op.formula = formula::Formula({"out = index_add(x, 0, indices, alpha * source)"});
  op.cases = [table, shared = op.cases](CaseList& list) {
    shared(list);
    for (const double alpha : {-3.0, 0.1, 1.0009}) {
      list.standard("scattered", "rows=40,cols=24,n=30,alpha={}", alpha);
    }
    add_essential_sum_cases(list, table.hot_rows("alpha=-3"));
    list.standard("sparse", "rows=2,cols=16,n=67,alpha=0.3");
  };
  return op;
}

}  // namespace

std::vector<Op> indexing_ops() {
  return {gather("embedding", "weight", {"vocab", "dim"}), embedding_backward(),
          gather("index_select", "x", {"rows", "cols"}), index_add()};
}

}  // namespace halfcheck
