#include "ops/case.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/case_graph.hpp"
#include "ops/signature.hpp"
#include "support/errors.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

Value checked_choice(const Attribute& attribute, const Value& value) {
  const std::string text = to_text(value);
  std::string choice =
      attribute.name.ends_with("dtype") ? name_of(parse_dtype(text)) : lowercase(text);
  if (std::ranges::count(attribute.choices, choice) > 0) return choice;
  throw InputError(unknown_name("value", text, attribute.choices));
}

Value checked(const Attribute& attribute, const Value& value) {
  if (is_null(value) && is_null(attribute.fallback)) return value;
  switch (attribute.kind) {
    case Attribute::Kind::flag:
      if (std::holds_alternative<bool>(value)) return value;
      throw InputError(fmt::format("expected true or false, got '{}'", to_text(value)));
    case Attribute::Kind::integer: return to_integer(value);
    case Attribute::Kind::real:
      if (std::isfinite(to_real(value))) return to_real(value);
      throw InputError("expected a finite number");
    default: return checked_choice(attribute, value);
  }
}

Value checked_extent(const Value& value) {
  if (to_integer(value) < 0) throw InputError("a dimension cannot be negative");
  return to_integer(value);
}

// Its dash keeps it apart from the names in a user's op.
constexpr std::string_view padded_setting = "padded-views";

}  // namespace

Case::Case(const Op& case_op, DType case_dtype, std::string case_pattern)
    : op(&case_op), dtype(case_dtype), pattern(std::move(case_pattern)) {
  for (const Dimension& dimension : op->dimensions) values[dimension.name] = dimension.typical;
  for (const Attribute& attribute : op->attributes) values[attribute.name] = attribute.fallback;
}

Case Case::parse(std::string_view id, const KnownOps& known) {
  const std::vector<std::string> parts = split(id, '/');
  if (parts.size() != 3 && parts.size() != 4) {
    throw InputError(
        fmt::format("'{}' is not a case id, which reads op/dtype/pattern/settings", id));
  }
  const Op& named_op = known.find(parts[0]);
  Case parsed(named_op, parse_dtype(parts[1]), named_op.pattern(parts[2]).name);
  if (parts.size() == 4) parsed.apply(parts[3]);
  parsed.validate();
  return parsed;
}

std::string Case::id() const {
  std::vector<std::string> settings;
  const auto spell = [&](const std::string& name) {
    settings.push_back(name + "=" + to_text(values.at(name)));
  };
  for (const Dimension& dimension : op->dimensions) spell(dimension.name);
  for (const Attribute& attribute : op->attributes) {
    if (values.at(attribute.name) != attribute.fallback) spell(attribute.name);
  }
  if (!optional_inputs.empty()) {
    settings.push_back(fmt::format("with={}", fmt::join(optional_inputs, "+")));
  }
  if (index_dtype != DType::i64) settings.push_back("index=" + name_of(index_dtype));
  if (source_dtype != DType::f32) settings.push_back("from=" + name_of(source_dtype));
  if (offset_pointers) settings.emplace_back("offset=1");
  if (padded) settings.push_back(fmt::format("{}=1", padded_setting));
  return fmt::format("{}/{}/{}/{}", op->name, name_of(dtype), pattern, join(settings, ","));
}

void Case::set(std::string_view name, const Value& value) {
  const auto slot = values.find(lowercase(name));
  if (slot == values.end()) {
    const auto known = joined(names_of(op->dimensions), names_of(op->attributes));
    throw InputError(unknown_name(op->name + " dimension or attribute", name, known));
  }
  try {
    const Attribute* attribute = op->find_attribute(slot->first);
    slot->second = attribute != nullptr ? checked(*attribute, value) : checked_extent(value);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", name, error.what()));
  }
}

void Case::apply(std::string_view settings) {
  for (const auto& [name, text] : parse_settings(settings)) {
    if (name == "with") {
      for (const std::string& input : split(text, '+')) optional_inputs.insert(input);
    } else if (name == "index") {
      index_dtype = parse_dtype(text);
    } else if (name == "from") {
      source_dtype = parse_dtype(text);
    } else if (name == "offset") {
      offset_pointers = to_integer(parse_value(text)) != 0;
    } else if (name == padded_setting) {
      padded = to_integer(parse_value(text)) != 0;
    } else {
      set(name, parse_value(text));
    }
  }
}

void Case::validate() const {
  if (!op->supports(dtype)) {
    throw InputError(fmt::format("{} has no {} form; it takes {}", op->name, name_of(dtype),
                                 join(names_of(op->dtypes))));
  }
  for (const std::string& name : optional_inputs) {
    const Operand* input = op->find_input(name);
    if (input == nullptr || !input->optional) {
      throw InputError(fmt::format("{} has no optional input '{}'", op->name, name));
    }
  }
  if (index_dtype != DType::i64 && index_dtype != DType::i32) {
    throw InputError("indices must be i64 or i32, not " + name_of(index_dtype));
  }
  if (!is_float(source_dtype)) throw InputError(name_of(source_dtype) + " is not a float type");
  if (op->check_case) op->check_case(*this);
  byte_count();  // Refuses shapes past the limit.
  for (const Operand& input : op->inputs) {
    if (has(input.name)) check_if_empty(input.name, type_of(input));
  }
  for (const Operand* output : outputs()) {
    const Operand* input = op->find_input(output->name);
    if (input == nullptr || type_of(*input) == type_of(*output)) continue;
    throw InputError(
        fmt::format("{} is updated in place, but is {} as an input and {} as an output",
                    input->name, to_text(type_of(*input)), to_text(type_of(*output))));
  }
  // An op with a reference of its own checks its own shapes, far more cheaply.
  if (op->formula && !op->reference) graph_of(*this);
}

std::int64_t Case::integer(std::string_view name) const {
  return to_integer(values.at(std::string(name)));
}

double Case::real(std::string_view name) const { return to_real(values.at(std::string(name))); }

const std::string& Case::choice(std::string_view name) const {
  return std::get<std::string>(values.at(std::string(name)));
}

bool Case::has(std::string_view name) const {
  if (const Operand* input = op->find_input(name)) {
    return !input->optional || optional_inputs.contains(name);
  }
  const auto found = values.find(name);
  return found != values.end() && !is_null(found->second);
}

std::optional<Value> Case::stated_value(std::string_view name) const {
  if (op->find_input(name) != nullptr) return has(name) ? Value(true) : Value();
  const auto found = values.find(name);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

Value Case::evaluate(const std::string& expression) const {
  if (const std::optional<Value> plain_name = stated_value(expression)) return *plain_name;
  return Expression(expression).evaluate([&](std::string_view name) { return stated_value(name); });
}

std::optional<Value> Case::kernel_value(std::string_view name) const {
  const Attribute* attribute = op->find_attribute(name);
  if (attribute == nullptr || attribute->for_kernels.empty()) return stated_value(name);
  return evaluate(attribute->for_kernels);
}

DType Case::dtype_of(const Operand& operand) const {
  if (const auto* fixed = std::get_if<DType>(&operand.type)) return *fixed;
  if (const auto* named = std::get_if<NamedBy>(&operand.type))
    return has(named->attribute) ? parse_dtype(choice(named->attribute)) : dtype;
  if (operand.has_role(Role::index)) return index_dtype;
  return operand.has_role(Role::source) ? source_dtype : dtype;
}

std::vector<const Operand*> Case::outputs() const {
  std::vector<const Operand*> present;
  for (const Operand& output : op->outputs) {
    if (!op->updates_in_place(output.name) || has(output.name)) present.push_back(&output);
  }
  return present;
}

TensorType Case::type_of(const Operand& operand) const {
  TensorType type{dtype_of(operand), {}};
  for (const std::string& extent : operand.shape) {
    const std::string folded = folded_name(extent);
    if (const auto leading = unfolded.find(folded); leading != unfolded.end()) {
      type.shape = leading->second;
    } else if (!extent.ends_with('?') || integer(folded) != 1) {
      const Value size = evaluate(folded.empty() ? extent : folded);
      if (!is_null(size)) type.shape.push_back(to_integer(size));
    }
  }
  return type;
}

double Case::byte_count() const {
  double bytes = 0;
  for (const Operand* output : outputs()) {
    if (!output->optional) bytes += static_cast<double>(type_of(*output).byte_count());
  }
  for (const Operand& input : op->inputs) {
    if (has(input.name)) bytes += static_cast<double>(type_of(input).byte_count());
  }
  return bytes;
}

const Tensor& Problem::input(std::string_view name) const { return inputs.at(std::string(name)); }

std::string folded_name(const std::string& extent) {
  if (extent.starts_with('*')) return extent.substr(1);
  return extent.ends_with('?') ? extent.substr(0, extent.size() - 1) : "";
}

std::vector<std::pair<std::string, std::string>> parse_settings(std::string_view text) {
  std::vector<std::pair<std::string, std::string>> settings;
  for (const std::string& setting : split(text, ',')) {
    const std::vector<std::string> sides = split(setting, '=');
    if (sides.size() != 2) throw InputError(fmt::format("expected name=value, got '{}'", setting));
    settings.emplace_back(lowercase(sides[0]), sides[1]);
  }
  return settings;
}

}  // namespace halfcheck
