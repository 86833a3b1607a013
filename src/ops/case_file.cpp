#include "ops/case_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/expression.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck {
namespace {

bool is_shown_by_inputs(const Op& op, const std::string& dimension) {
  const auto shows = [&](const std::string& extent) {
    const std::string folded = folded_name(extent);
    return std::ranges::count(Expression(folded.empty() ? extent : folded).names(), dimension) > 0;
  };
  return std::ranges::any_of(op.inputs, [&](const Operand& input) {
    return !input.optional && std::ranges::any_of(input.shape, shows);
  });
}

}  // namespace

std::string attrs_json(const Case& recipe) {
  nlohmann::json attrs = nlohmann::json::object();
  for (const auto& [name, value] : recipe.values) {
    if (recipe.op->has_dimension(name) && is_shown_by_inputs(*recipe.op, name)) continue;
    nlohmann::json& slot = attrs[name];
    std::visit(
        [&]<class T>(const T& held) {
          if constexpr (!std::is_same_v<T, std::monostate>) slot = held;
        },
        value);
  }
  return attrs.dump();
}

std::string case_file_name(const Case& recipe, std::uint64_t seed) {
  const std::size_t hash = std::hash<std::string>()(recipe.id() + "#" + std::to_string(seed));
  return fmt::format("{}-{}-{}-{:016x}.safetensors", recipe.op->name, name_of(recipe.dtype),
                     recipe.pattern, hash);
}

void write_case_file(const std::filesystem::path& path, const Problem& problem,
                     const std::optional<Tensor>& out, std::map<std::string, std::string> notes) {
  TensorFile contents{problem.inputs, std::move(notes)};
  if (out) contents.tensors[problem.op->output.name] = *out;
  contents.metadata["op"] = problem.op->name;
  contents.metadata["dtype"] = name_of(problem.dtype);
  contents.metadata["attrs"] = attrs_json(problem);
  write_safetensors(path, contents);
}

}  // namespace halfcheck
