#include "ops/workload.hpp"

#include <algorithm>
#include <cmath>

namespace halfcheck {
namespace {

double share_of_rows_indexed(const Problem& problem, const Tensor& table) {
  const Tensor& indices = problem.input("indices");
  std::vector<bool> is_used(table.shape().front());
  for (std::int64_t i = 0; i < indices.size(); ++i) is_used[indices.integer(i)] = true;
  return static_cast<double>(std::count(is_used.begin(), is_used.end(), true)) /
         static_cast<double>(is_used.size());
}

double share_read(const Problem& problem, const std::string& name, const Tensor& input) {
  const Op& op = *problem.op;
  if (!op.declared_in.empty() || input.size() == 0) return 1;
  if (op.name == "dot")
    return static_cast<double>(problem.integer("n")) / static_cast<double>(input.size());
  if (op.name == "embedding_bag_backward" && name == "weight" && problem.choice("mode") != "max")
    return 0;
  const bool is_table =
      op.name == "index_select" ? name == "x" : name == "weight" && op.has_dimension("vocab");
  return is_table ? share_of_rows_indexed(problem, input) : 1;
}

}  // namespace

std::int64_t summed_length(const Case& recipe) {
  const Op& op = *recipe.op;
  for (const std::string name : {"k", "kv_len", "n", "dim"}) {
    const auto shows_it = [&](const std::string& extent) {
      return extent == name || folded_name(extent) == name;
    };
    if (op.has_dimension(name) && std::ranges::none_of(op.main_output().shape, shows_it))
      return recipe.integer(name);
  }
  return op.has_dimension("cols") && !op.has_dimension("n") ? recipe.integer("cols") : 0;
}

double multiply_adds(const Case& recipe) {
  const double products = recipe.op->has_dimension("kv_len") ? 2
                          : recipe.op->has_dimension("k")    ? 1
                                                             : 0;
  const double share = recipe.has("is_causal") && recipe.flag("is_causal") ? 0.5 : 1;
  return products * share * static_cast<double>(recipe.output_type().element_count()) *
         static_cast<double>(summed_length(recipe));
}

double bytes_touched(const Problem& problem) {
  auto bytes = static_cast<double>(problem.output_type().byte_count());
  for (const auto& [name, input] : problem.inputs)
    bytes +=
        std::round(share_read(problem, name, input) * static_cast<double>(input.bytes().size()));
  return bytes;
}

}  // namespace halfcheck
