#include "draft/sketch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "draft/names.hpp"
#include "support/text.hpp"
#include "toolchain/cuda_text.hpp"

namespace halfcheck::draft {
namespace {

// "kv_heads" is like "heads", and "kv_len" like "q_len".
std::string last_word(const std::string& name) { return name.substr(name.rfind('_') + 1); }

// Code cannot follow a dimension that it is not told of, unless indices choose along it.
Texts conditions_on_dimensions(const Sketch& sketch) {
  Texts conditions;
  for (const Dimension& dimension : sketch.op->dimensions) {
    if (sketch.passes(dimension.name)) continue;
    std::string equal = sketch.op->has_role(Role::index) && dimension.typical > 1 ? "" : "1";
    for (const Dimension& other : sketch.op->dimensions) {
      if (sketch.passes(other.name) && last_word(other.name) == last_word(dimension.name))
        equal = other.name;
    }
    const auto is_settled = [&](auto& each) { return each.starts_with(dimension.name + " == "); };
    if (!equal.empty() && std::ranges::none_of(sketch.conditions, is_settled))
      conditions.push_back(dimension.name + " == " + equal);
  }
  return conditions;
}

std::string call_text(const Sketch& sketch, std::map<std::string, std::string>* numbers) {
  Texts arguments;
  for (std::size_t i = 0; i < sketch.values.size(); ++i) {
    const Parameter& p = sketch.function->parameters[i];
    std::string value = sketch.values[i];
    const bool is_known = p.dtype || sketch.function->is_generic(p);
    if (numbers != nullptr && is_known && !p.is_pointer && value != p.fallback &&
        sketch.op->find_attribute(value) == nullptr) {
      const std::string name = fmt::format("argument_{}", i);
      (*numbers)[name] = std::exchange(value, name);
    }
    // As for a float4*, or an enum.
    const bool is_scalar = is_known && !p.element.ends_with('2') && !p.element.ends_with('4');
    const bool is_ours = find_tensor(*sketch.op, value) || sketch.op->find_attribute(value);
    const bool is_bytes = p.is_pointer && p.dtype && size_of(*p.dtype) == 1;
    if (is_ours && (!is_scalar || is_bytes) && p.element != "void")
      value.insert(0, "(" + p.type + ")");
    arguments.push_back(value == "null" ? "nullptr" : value);
  }
  return sketch.callee + "(" + join(arguments) + ")";
}

Texts kernel_arguments(const Sketch& sketch) {
  Texts arguments = sketch.values;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& p = sketch.function->parameters[i];
    const std::string type =
        sketch.function->is_generic(p) ? "T" : name_of(p.dtype.value_or(DType::i32));
    if (!p.is_pointer) arguments[i].insert(0, type + ":");
  }
  return arguments;
}

}  // namespace

bool Sketch::passes(const std::string& name) const {
  const std::string all = join(joined(joined(values, grid), block));
  return cuda_text::holds(cuda_text::own_tokens(all), name);
}

std::string Sketch::text(bool is_for_trial) const {
  std::map<std::string, std::string> rest = json;
  Texts members;
  const auto add = [&](const std::string& key, const std::string& value) {
    members.push_back(json_text(key) + ": " + value);
  };
  add("op", json_text(op->name));
  add("dtypes", json_list(names_of(dtypes)));
  add("source", rest.extract("source").mapped());
  if (function->is_kernel) {
    add("entry", json_text(callee));
    add("grid", json_list(grid));
    add("block", json_list(block));
    add("args", json_list(kernel_arguments(*this)));
  } else {
    std::map<std::string, std::string> numbers;
    add("call", json_text(call_text(*this, is_for_trial ? &numbers : nullptr)));
    if (!numbers.empty()) add("let", json_object(numbers));
  }
  const Texts required = joined(conditions, conditions_on_dimensions(*this));
  if (!required.empty()) add("requires", json_text(join(required, " && ")));
  if (!zeroed.empty()) add("zeroed", json_list(zeroed));
  for (const auto& [key, value] : rest) add(key, value);
  return "{\n  " + join(members, ",\n  ") + "\n}\n";
}

std::string json_text(const std::string& text) { return fmt::format("{:?}", text); }

// Whole numbers and null go without quotes.
std::string json_list(const Texts& texts) {
  Texts items;
  for (const std::string& text : texts) {
    const Value value = parse_value(text);
    const bool is_bare = is_null(value) || std::holds_alternative<std::int64_t>(value);
    items.push_back(is_bare ? to_text(value) : json_text(text));
  }
  return "[" + join(items) + "]";
}

std::string json_object(const std::map<std::string, std::string>& members) {
  Texts items;
  for (const auto& [name, text] : members)
    items.push_back(json_text(name) + ": " + json_text(text));
  return "{" + join(items) + "}";
}

}  // namespace halfcheck::draft
