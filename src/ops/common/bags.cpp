#include "ops/common/bags.hpp"

#include <algorithm>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

void check_bag_case(const Case& recipe) {
  check_table(recipe, "vocab");
  if (recipe.integer("bags") == 0 && recipe.integer("n") > 0) {
    throw InputError("indices need at least one bag");
  }
  if (recipe.has("per_sample_weights") && recipe.choice("mode") != "sum") {
    throw InputError("per_sample_weights need mode=sum");
  }
  if (recipe.has("scale_grad_by_freq") && recipe.flag("scale_grad_by_freq") &&
      recipe.choice("mode") == "max") {
    throw InputError("scale_grad_by_freq is not defined for mode=max");
  }
}

void check_bag_inputs(const Problem& problem) {
  check_indices(problem, "vocab");
  const Tensor& offsets = problem.input("offsets");
  const std::int64_t n = problem.integer("n");
  const bool ends_with_n = problem.flag("include_last_offset");
  for (std::int64_t i = 0; i < offsets.size(); ++i) {
    const std::int64_t offset = offsets.integer(i);
    const auto refuse = [&](const std::string& why) {
      throw InputError(fmt::format("offsets[{}] is {}, {}", i, offset, why));
    };
    if (i == 0 && offset != 0) refuse("but the first offset must be 0");
    if (i > 0 && offset < offsets.integer(i - 1)) refuse("less than the offset before it");
    if (offset > n) refuse(fmt::format("past the {} indices", n));
    if (ends_with_n && i == offsets.size() - 1 && offset != n) {
      refuse(fmt::format("but with include_last_offset it must be the number of indices, {}", n));
    }
  }
}

}  // namespace

Op bag_op(std::string name) {
  return {.name = std::move(name),
          .dimensions = {{"vocab", 1000}, {"dim", 64}, {"n", 512}, {"bags", 16}},
          .inputs = {{"weight", {"vocab", "dim"}},
                     {"indices", {"n"}, Role::index},
                     {"offsets", {"bags + include_last_offset"}, Role::index}},
          .attributes = {padding_attribute(),
                         {.name = "include_last_offset",
                          .kind = Attribute::Kind::flag,
                          .fallback = false,
                          .always_varied = true}},
          .check_case = check_bag_case,
          .check_inputs = check_bag_inputs};
}

Attribute mode_attribute() {
  return {"mode", Attribute::Kind::choice, "mean", {"sum", "mean", "max"}};
}

formula::Formula bag_formula(const std::vector<std::string>& lines) {
  return formula::Formula(joined(
      {unpadded_line, "bag = cumsum(index_add(zeros(n + 1), 0, offsets[:bags], 1), 0)[:n] - 1",
       "rows = weight[indices]"},
      lines));
}

std::vector<std::string> bag_mode_lines() {
  return {"slot = where(counts, bag, -1)", "size = index_add(zeros(bags, 1), 0, slot, 1)",
          "member = (slot == arange(bags)[:, None])[..., None] if mode == 'max' else None",
          "largest = amax(where(member, rows, -inf), 1)[:, 0] if mode == 'max' else None"};
}

Bags::Bags(const Problem& problem)
    : indices_(problem.input("indices")),
      weights_(problem.has("per_sample_weights") ? &problem.input("per_sample_weights") : nullptr),
      padding_(padding_row(problem)),
      starts_(problem.integer("bags") + 1, indices_.size()) {
  const Tensor& offsets = problem.input("offsets");
  for (std::int64_t bag = 0; bag < count(); ++bag) starts_[bag] = offsets.integer(bag);
}

std::int64_t Bags::bag_of(std::int64_t entry) const {
  // Without branches, since entries come in no order.
  std::int64_t bag = 0;
  for (std::int64_t left = count(); left > 1; left -= left / 2)
    bag += starts_[bag + left / 2] <= entry ? left / 2 : 0;
  return bag;
}

std::vector<std::int64_t> Bags::members(std::int64_t bag) const {
  std::vector<std::int64_t> entries;
  for (std::int64_t entry = starts_[bag]; entry < starts_[bag + 1]; ++entry) {
    if (!is_padding(row_of(entry))) entries.push_back(entry);
  }
  return entries;
}

std::vector<std::int64_t> Bags::winners(std::int64_t bag, const Tensor& table) const {
  const std::int64_t dim = table.shape().back();
  std::vector<std::int64_t> winner(dim, nobody);
  std::vector<double> best(dim);
  std::vector<double> row(dim);
  for (const std::int64_t entry : members(bag)) {
    table.read(row_of(entry) * dim, row);
    for (std::int64_t col = 0; col < dim; ++col) {
      if (std::isnan(row[col]) || winner[col] == undefined) {
        winner[col] = undefined;
      } else if (winner[col] == nobody || row[col] > best[col]) {
        winner[col] = entry;
        best[col] = row[col];
      }
    }
  }
  return winner;
}

}  // namespace halfcheck
