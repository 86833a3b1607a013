#include "ops/case_graph.hpp"

namespace halfcheck {

formula::Graph graph_of(const Case& recipe) {
  const Op& op = *recipe.op;
  Case folded = recipe;
  folded.unfolded.clear();
  formula::Bindings bindings{.dtype = recipe.dtype, .values = recipe.values};
  for (const Operand& operand : joined(op.inputs, op.outputs)) {
    if (const auto* named = std::get_if<NamedBy>(&operand.type))
      bindings.types[named->attribute] = recipe.dtype_of(operand);
  }
  for (const Attribute& attribute : op.attributes) {
    if (attribute.kind == Attribute::Kind::choice && attribute.name.ends_with("dtype"))
      bindings.types[attribute.name] = recipe.dtype_of({.type = NamedBy{attribute.name}});
  }
  for (const Operand& input : op.inputs) {
    if (recipe.has(input.name)) {
      bindings.inputs[input.name] = folded.type_of(input);
    } else {
      bindings.values[input.name] = Value();
    }
  }
  for (const Operand* output : recipe.outputs())
    bindings.outputs.emplace_back(output->name, folded.type_of(*output));
  return op.formula.value().graph(bindings);
}

}  // namespace halfcheck
