#include "ops/case_file.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "ops/signature.hpp"
#include "support/json_input.hpp"
#include "support/text.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck {
namespace {

using Metadata = std::map<std::string, std::string>;

const std::string& required(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found != metadata.end()) return found->second;
  throw InputError(fmt::format("not a case file: its metadata has no '{}'", key));
}

// Other keys are the user's own, except those that would leave an attribute at its default unseen.
Values read_attrs(const Metadata& metadata, const Op& op) {
  Values stated;
  if (const auto text = metadata.find("attrs"); text != metadata.end() && !text->second.empty()) {
    for (const auto& [name, value] : JsonInput::parse(text->second, "attrs").members()) {
      stated[name] = value.scalar();
    }
  }
  for (const auto& [key, text] : metadata) {
    const bool is_misspelt = key != "attrs" && (key == "attr" || key.starts_with("attribute"));
    if (is_misspelt || (op.find_attribute(key) != nullptr && !stated.contains(key))) {
      throw InputError(fmt::format(
          "the metadata has '{:.80}', but attributes go in 'attrs', as one JSON object", key));
    }
  }
  return stated;
}

const Op& op_named(const std::string& name, const KnownOps& known) try {
  return known.find(name);
} catch (const InputError& error) {
  throw InputError(fmt::format("{} (an op of your own needs --ops SPEC)", error.what()));
}

StoredCase interpret(TensorFile contents, const KnownOps& known) {
  Metadata metadata;
  for (const auto& [key, text] : contents.metadata) metadata[lowercase(key)] = text;
  const Op& op = op_named(required(metadata, "op"), known);
  const DType dtype = parse_dtype(required(metadata, "dtype"));
  Tensors results;
  std::map<std::string, std::string> opaque_results;
  for (const Operand& output : op.outputs) {
    const std::string name = stored_name(op, output.name);
    if (auto found = contents.tensors.extract(name)) results[output.name] = found.mapped();
    if (auto found = contents.opaque.extract(name))
      opaque_results[output.name] = found.mapped().dtype;
  }
  contents.require_known_dtypes();
  Problem problem = infer_problem(op, dtype, read_attrs(metadata, op), std::move(contents.tensors));
  for (auto& [name, result] : results) result = as_codes_of(result, problem.output_type(name));
  return {std::move(problem), std::move(results), std::move(opaque_results), std::move(metadata)};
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

std::string stored_name(const Op& op, const std::string& output) {
  return op.updates_in_place(output) ? output + ".after" : output;
}

void write_case_file(const std::filesystem::path& path, const Problem& problem,
                     const Tensors& results, std::map<std::string, std::string> notes) {
  TensorFile contents{problem.inputs, std::move(notes)};
  for (const auto& [name, result] : results)
    contents.tensors[stored_name(*problem.op, name)] = result;
  contents.metadata["op"] = problem.op->name;
  contents.metadata["dtype"] = name_of(problem.dtype);
  contents.metadata["attrs"] = attrs_json(problem);
  write_safetensors(path, contents);
}

std::vector<std::string> StoredCase::missing_results() const {
  std::vector<std::string> missing;
  for (const Operand* output : problem.outputs()) {
    const std::string& name = output->name;
    if (!output->optional && !results.contains(name) && !opaque_results.contains(name))
      missing.push_back(stored_name(*problem.op, name));
  }
  return missing;
}

StoredCase read_case_file(const std::filesystem::path& path, const KnownOps& known) {
  TensorFile contents = read_safetensors(path);
  try {
    return interpret(std::move(contents), known);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {:.600}", path.string(), error.what()));
  }
}

}  // namespace halfcheck
