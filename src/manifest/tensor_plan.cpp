#include "manifest/tensor_plan.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "manifest/launch_plan.hpp"
#include "manifest/padding.hpp"

namespace halfcheck {
namespace {

Layout layout_of(const Scope& scope, const Operand& operand) {
  Layout layout{{buffer_dtype(scope, operand.name), scope.recipe().type_of(operand).shape},
                is_packed(scope, operand.name)};
  if (const auto padded = scope.strides().find(operand.name); padded != scope.strides().end()) {
    layout.extents = declared_extents(scope, operand.name);
    layout.strides = padded->second;
  }
  return layout;
}

std::string start_of(const Scope& scope, const Operand& output, const TensorType& type) {
  const Case& recipe = scope.recipe();
  if (recipe.op->updates_in_place(output.name)) return output.name;
  const auto start = scope.manifest().output_starts.find(output.name);
  if (start == scope.manifest().output_starts.end()) return "poison";
  if (const Operand* input = recipe.op->find_input(start->second)) {
    const TensorType held{buffer_dtype(scope, input->name), recipe.type_of(*input).shape};
    if (held != type) {
      throw Unsupported(
          fmt::format("'{}' is {}, and cannot start as '{}', which is {}{}", output.name,
                      to_text(type), input->name, to_text(held),
                      held.shape == type.shape ? "; give both one dtype in 'tensor_dtypes'" : ""));
    }
  }
  return start->second;
}

std::set<std::string, std::less<>> passed_buffers(const Scope& scope) {
  std::set<std::string, std::less<>> passed;
  plan_launches(scope, [&](std::string_view name) {
    passed.emplace(name);
    return 0;
  });
  return passed;
}

std::int64_t scratch_size(const Scope& scope, const std::string& scratch) {
  return element_count(scope, scope.manifest().scratch.at(scratch).elements.expression);
}

// Partial results, one for each block, have the output's size too where there is one block.
bool differs_in_a_larger_case(const Scope& scope, const Operand& output) {
  for (const Dimension& dimension : scope.recipe().op->dimensions) {
    for (const std::int64_t factor : {2, 64, 4096}) {
      Case larger = scope.recipe();
      larger.unfolded.clear();
      larger.values[dimension.name] = larger.integer(dimension.name) * factor;
      const Scope other(scope.manifest(), larger, scope.arch());
      if (!is_valid(larger) || !other.meets(scope.manifest().requirement)) continue;
      try {
        if (scratch_size(other, output.name) != larger.type_of(output).element_count()) return true;
      } catch (const InputError&) {
        continue;  // That case is outside the manifest's reach.
      }
    }
  }
  return false;
}

}  // namespace

DType buffer_dtype(const Scope& scope, const std::string& buffer) {
  const Case& recipe = scope.recipe();
  const Manifest& manifest = scope.manifest();
  if (manifest.scratch.contains(buffer))
    return manifest.scratch.at(buffer).elements.dtype.value_or(recipe.dtype);
  if (manifest.tensor_dtypes.contains(buffer)) return manifest.tensor_dtypes.at(buffer);
  if (manifest.tensors.contains(buffer)) return manifest.tensors.at(buffer).dtype;
  const Operand* operand = manifest.find_operand(buffer);
  return operand != nullptr ? recipe.dtype_of(*operand) : recipe.dtype;
}

bool is_packed(const Scope& scope, const std::string& buffer) {
  const Manifest& manifest = scope.manifest();
  const DType dtype = buffer_dtype(scope, buffer);
  if (width_of(dtype) != 4) return false;
  if (manifest.packed.contains(buffer)) return manifest.packed.at(buffer);
  // Where the op does not fix the type, a kernel has it as T or S: __nv_fp4_e2m1, a whole byte.
  const Operand* operand = manifest.find_operand(buffer);
  return is_integer(dtype) || (operand != nullptr && !std::holds_alternative<Role>(operand->type));
}

bool holds_all_of(DType wide, DType narrow) {
  return wide == narrow || (is_float(wide) && is_float(narrow) && size_of(wide) > size_of(narrow));
}

TensorType given_type(const Scope& scope, const std::string& tensor) {
  const NamedTensor& named = scope.manifest().tensors.at(tensor);
  TensorType type{named.dtype, {}};
  for (const Expression& extent : named.shape) type.shape.push_back(element_count(scope, extent));
  return type;
}

std::vector<PlannedTensor> plan_tensors(const Scope& scope) {
  const Case& recipe = scope.recipe();
  const Manifest& manifest = scope.manifest();
  const auto passed = passed_buffers(scope);
  std::vector<PlannedTensor> all;
  for (const auto& [name, tensor] : manifest.tensors) {
    if (!tensor.is_output && !passed.contains(name)) continue;
    all.push_back({name,
                   {given_type(scope, name), is_packed(scope, name)},
                   tensor.is_output,
                   tensor.is_output ? tensor.starts_as : name});
  }
  for (const Operand& input : recipe.op->inputs) {
    if (recipe.has(input.name) && !recipe.op->updates_in_place(input.name))
      all.push_back({input.name, layout_of(scope, input), false, input.name});
  }
  for (const Operand* output : recipe.outputs()) {
    const bool is_given = passed.contains(output->name) && !manifest.scratch.contains(output->name);
    if (output->optional && !is_given && !recipe.op->updates_in_place(output->name)) continue;
    const Layout layout = layout_of(scope, *output);
    all.push_back({output->name, layout, true, start_of(scope, *output, layout.type)});
  }
  return all;
}

std::map<std::string, PlannedScratch> plan_scratch(const Scope& scope) {
  std::map<std::string, PlannedScratch> all;
  for (const auto& [name, scratch] : scope.manifest().scratch) {
    const DType dtype = buffer_dtype(scope, name);
    PlannedScratch& planned = all[name];
    planned.layout = {{dtype, {scratch_size(scope, name)}}, is_packed(scope, name)};
    if (const auto* number = std::get_if<Expression>(&scratch.starts_as))
      planned.bits = number_bits(scope, {dtype, *number});
  }
  return all;
}

std::optional<Layout> output_in_scratch(const Scope& scope, const std::string& scratch) {
  const Operand* output = scope.recipe().op->find_output(scratch);
  if (output == nullptr) return std::nullopt;
  const TensorType own = scope.recipe().type_of(*output);
  const DType held = buffer_dtype(scope, scratch);
  if (!holds_all_of(held, own.dtype) || scratch_size(scope, scratch) != own.element_count() ||
      differs_in_a_larger_case(scope, *output)) {
    return std::nullopt;
  }
  return Layout{{held, own.shape}, is_packed(scope, scratch)};
}

}  // namespace halfcheck
