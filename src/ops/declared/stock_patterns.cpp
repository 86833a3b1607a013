#include "ops/declared/stock_patterns.hpp"

#include "inputs/values.hpp"
#include "ops/common/row_cases.hpp"
#include "ops/common/row_patterns.hpp"

namespace halfcheck {
namespace {

// Whether an input is of a float type in any case.
bool may_be_float(const Operand& input) {
  const DType* fixed = std::get_if<DType>(&input.type);
  return fixed != nullptr ? is_float(*fixed) : !input.has_role(Role::index);
}

std::vector<std::string> free_floats(const InputBuilder& in, const Distributions& declared) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : in.problem().inputs) {
    if (is_float(tensor.dtype()) && is_free(*in.problem().op->find_input(name), declared))
      names.push_back(name);
  }
  return names;
}

// Those with rows, unless all are vectors.
std::vector<std::string> main_inputs(const InputBuilder& in, const Distributions& declared) {
  const std::vector<std::string> all = free_floats(in, declared);
  std::vector<std::string> with_rows = all;
  std::erase_if(with_rows, [&](const std::string& name) {
    return in.problem().input(name).shape().size() < 2;
  });
  return with_rows.empty() ? all : with_rows;
}

// Every fourth row stays ordinary, and first of all the first. They show what leaks from the
// others, and decide the case where those cannot be judged.
void fill_rows(InputBuilder& in, const std::string& name, const CellValue& value,
               const CellValue& ordinary = normal_cell) {
  if (!in.problem().has(name)) return;
  const Tensor& tensor = in.tensor(name);
  in.fill(name, [&](const Cell& cell) {
    if (cell.cols == tensor.size()) return within(value(cell), tensor.dtype());
    if (cell.row % 4 == 0) return ordinary(cell);
    Cell counted = cell;
    counted.row -= cell.row / 4 + 1;
    return within(value(counted), tensor.dtype());
  });
}

Pattern row_pattern(const std::string& prefix, const std::string& input, const CellValue& value) {
  return {prefix + input, [=](InputBuilder& in) { fill_rows(in, input, value); }};
}

Pattern normal_pattern(const std::string& prefix, const std::string& input, const char* mean,
                       const char* deviation) {
  const Distribution values{Distribution::Kind::normal, {{"mean", mean}, {"std", deviation}}};
  return {prefix + input, [=](InputBuilder& in) { values.fill(in, input); }};
}

// One element in half of the rows, which are chosen at random, since a period may hide some outputs
// behind these in every case.
bool is_special(const Cell& cell) {
  return (cell.row < 2 || cell.random.at(cell.row, 2).sign() > 0) && is_chosen_col(cell);
}

double with_nan(const Cell& cell) { return is_special(cell) ? NAN : normal_cell(cell); }

double with_infinity(const Cell& cell) {
  return is_special(cell) ? by_row(cell, {INFINITY, -INFINITY}) : normal_cell(cell);
}

double ends(const Cell& cell) {
  return cell.col > 0 && cell.col < cell.cols - 1 ? 0 : 4 + 4 * cell.draw().uniform();
}

// A long prefix, a long suffix or scattered elements, but never a whole row.
double masked(const Cell& cell) {
  const std::int64_t kept =
      1 + cell.row_draw().below(std::min<std::int64_t>((cell.cols + 1) / 2, 40));
  const bool is_masked = cell.row % 3 == 0   ? cell.col < cell.cols - kept
                         : cell.row % 3 == 1 ? cell.col >= kept
                                             : cell.col != kept - 1 && cell.draw().sign() < 0;
  if (!is_masked) return normal_cell(cell);
  return cell.format.has_infinity() ? -INFINITY : -cell.format.max();
}

void fill_ones(InputBuilder& in, const Distributions& declared) {
  for (const Operand& input : in.problem().op->inputs) {
    if (is_free(input, declared)) in.fill(input.name, [](const Cell&) { return 1; });
  }
}

// Near a norm's usual eps, and near an optimiser's.
double small_scale(const Cell& cell) { return by_row(cell, {1e-3, 4e-3, 1e-3, 1e-4}); }
double tiny_scale(const Cell& cell) { return by_row(cell, {1e-8, 1e-6, 1e-10, 1e-12}); }

void shrink_all(InputBuilder& in, const Distributions& declared, double (*scale_of)(const Cell&)) {
  const auto scale = [=](const Cell& cell) {
    return std::max(scale_of(cell), 4 * cell.format.min_subnormal());
  };
  for (const std::string& name : free_floats(in, declared))
    fill_rows(in, name, [&](const Cell& cell) { return normal_cell(cell) * scale(cell); });
  for (const auto& [name, values] : declared) {
    if (!in.problem().has(name) || !values.reaches_zero(in.problem())) continue;
    const CellValue usual = [before = in.tensor(name)](const Cell& cell) {
      return before.at(cell.index);
    };
    fill_rows(in, name, [&](const Cell& cell) { return usual(cell) * scale(cell); }, usual);
  }
}

// The inputs get the same rows, so that their sum or their product has such rows too.
void fill_alike(InputBuilder& in, const Distributions& declared, const CellValue& value) {
  const Random shared = in.random("layout");
  for (const std::string& name : main_inputs(in, declared)) {
    fill_rows(in, name, [&](const Cell& cell) {
      return value({cell.index, cell.row, cell.col, cell.cols, cell.format, shared});
    });
  }
}

}  // namespace

bool is_free(const Operand& input, const Distributions& declared) {
  const auto found = declared.find(input.name);
  if (found != declared.end() && !found->second.follows_patterns()) return false;
  return !input.has_role(Role::index) && input.type != ElementType(DType::boolean) &&
         input.type != ElementType(DType::e8m0);
}

std::vector<Pattern> stock_patterns(const Op& op, const Distributions& declared) {
  std::vector<Pattern> patterns;
  for (const Operand& input : op.inputs) {
    if (!is_free(input, declared) || !may_be_float(input)) continue;
    const std::string& name = input.name;
    patterns.push_back(normal_pattern("shifted_", name, "30", "1"));
    patterns.push_back(normal_pattern("large_", name, "0", "300"));  // Squares overflow f16.
    patterns.push_back(normal_pattern("small_", name, "0", "0.001"));
    patterns.push_back({"ends_" + name, [=](InputBuilder& in) { in.fill(name, ends); }});
    if (!op.formula) patterns = joined(std::move(patterns), logit_stock_patterns(name));
    if (declared.contains(name)) continue;
    patterns.push_back(row_pattern("nan_", name, with_nan));
    patterns.push_back(row_pattern("infinite_", name, with_infinity));
  }
  if (std::ranges::any_of(op.inputs,
                          [&](const Operand& input) { return is_free(input, declared); }))
    patterns.insert(patterns.begin(), {"ones", [=](InputBuilder& in) { fill_ones(in, declared); }});
  if (patterns.size() < 2) return patterns;
  patterns.push_back(
      {"all_small", [=](InputBuilder& in) { shrink_all(in, declared, small_scale); }});
  patterns.push_back({"all_tiny", [=](InputBuilder& in) { shrink_all(in, declared, tiny_scale); }});
  patterns.push_back({"zeros", [=](InputBuilder& in) { fill_alike(in, declared, zero_groups); }});
  if (op.formula) return patterns;
  patterns.push_back({"far_mean", [=](InputBuilder& in) {
                        fill_alike(in, declared, row_named(norm_rows(0), "far_mean"));
                      }});
  patterns.push_back({"ties", [=](InputBuilder& in) { fill_ties(in, declared, {}); }});
  return patterns;
}

std::vector<Pattern> logit_stock_patterns(const std::string& input) {
  return {row_pattern("negative_", input, very_negative_row),
          row_pattern("masked_", input, masked)};
}

void fill_ties(InputBuilder& in, const Distributions& declared,
               const std::vector<double>& thresholds) {
  for (const std::string& name : free_floats(in, declared)) {
    in.fill(name, [&, dtype = in.tensor(name).dtype()](const Cell& cell) {
      const Draw draw = cell.draw();
      if (thresholds.empty() || draw.uniform() < 0.5)
        return static_cast<double>(draw.below(5) - 2) / 2;
      const double threshold = within(thresholds[draw.below(std::ssize(thresholds))], dtype);
      // A neighbour of 0 is subnormal, and a kernel may compare it as 0.
      const int steps = static_cast<int>(cell.random.at(cell.index, 2).below(3)) - 1;
      return threshold == 0 ? draw.sign() * 0.0 : neighbour(threshold, steps, cell.format);
    });
  }
}

}  // namespace halfcheck
