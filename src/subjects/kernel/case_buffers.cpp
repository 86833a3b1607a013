#include "subjects/kernel/case_buffers.hpp"

#include <fmt/core.h>

#include "manifest/tensor_plan.hpp"
#include "support/memory_limit.hpp"

namespace halfcheck {
namespace {

void add_tensor(GuardedBuffers& buffers, const Scope& scope, const PlannedTensor& tensor,
                const Tensors& given) {
  const auto& [name, layout, is_output, start] = tensor;
  if (start != name && start == "poison") return buffers.add_poisoned_output(name, layout);
  Tensor initial = start != name && start == "zeros" ? Tensor(layout.type) : given.at(start);
  if (scope.manifest().tensor_dtypes.contains(start))
    initial = converted(initial, buffer_dtype(scope, start));
  if (initial.type() != layout.type) {
    throw InputError(fmt::format("the output '{}' is {}, but it starts as '{}', which is {}", name,
                                 to_text(layout.type), start, to_text(initial.type())));
  }
  is_output ? buffers.add_output(name, initial, layout) : buffers.add_input(name, initial, layout);
}

// Its first elements, or none of them.
Tensor start_of_scratch(const Scope& scope, const std::string& name, const PlannedScratch& planned,
                        const Tensors& given) {
  const TensorType& type = planned.layout.type;
  if (planned.bits.value_or(0) != 0) {
    Tensor start(type);
    for (std::int64_t i = 0; i < start.size(); ++i) start.set_bits(i, planned.bits.value_or(0));
    return start;
  }
  const auto* input = std::get_if<std::string>(&scope.manifest().scratch.at(name).starts_as);
  if (input == nullptr || !given.contains(*input)) return Tensor({type.dtype, {0}});
  Tensor start = converted(given.at(*input), type.dtype);
  if (start.size() <= type.element_count()) return start;
  throw InputError(
      fmt::format("the scratch buffer '{}' is {}, too small to start as '{}', which is {}", name,
                  to_text(type), *input, to_text(start.type())));
}

}  // namespace

GuardedBuffers lay_out(Session& session, const Scope& scope, const Tensors& given) {
  GuardedBuffers buffers(session, scope.recipe().offset_pointers);
  for (const PlannedTensor& tensor : plan_tensors(scope)) add_tensor(buffers, scope, tensor, given);
  for (const auto& [name, planned] : plan_scratch(scope)) {
    const std::size_t bytes = planned.layout.stored_type().byte_count();
    if (const auto shortfall = memory_shortfall(static_cast<double>(bytes)))
      throw InputError(fmt::format("the scratch buffer '{}' {}", name, *shortfall));
    const Tensor start = start_of_scratch(scope, name, planned, given);
    buffers.add_scratch(name, bytes, planned.bits == 0U,
                        Layout{start.type(), planned.layout.is_packed}.stored(start, 0));
    if (const auto output = output_in_scratch(scope, name)) buffers.read_as_output(name, *output);
  }
  return buffers;
}

}  // namespace halfcheck
