#include "formula/term.hpp"

namespace halfcheck::formula {
namespace {

InputError wanted(const std::string& what, const Term& term) {
  std::string found = "a slice";
  if (const auto* value = term.as<Value>()) found = is_null(*value) ? "None" : to_text(*value);
  if (term.as<Term::Array>() != nullptr) found = "a tensor";
  if (term.as<Term::List>() != nullptr) found = "a list, such as topk's values and indices";
  if (const auto* dtype = term.as<DType>()) found = "the type " + name_of(*dtype);
  return InputError("expected " + what + ", but found " + found);
}

}  // namespace

NodeId Term::node(Builder& builder) const {
  if (const auto* array = as<Array>()) return array->id;
  const auto* value = as<Value>();
  if (value == nullptr || is_null(*value) || std::holds_alternative<std::string>(*value))
    throw wanted("a tensor or a number", *this);
  if (std::holds_alternative<double>(*value)) return builder.constant(to_real(*value));
  return builder.constant(to_real(*value),
                          std::holds_alternative<bool>(*value) ? Domain::boolean : Domain::integer);
}

std::int64_t Term::integer() const {
  const auto* value = as<Value>();
  if (value == nullptr ||
      !(std::holds_alternative<std::int64_t>(*value) || std::holds_alternative<bool>(*value))) {
    throw wanted("an integer made of dimensions and attributes (divide with //)", *this);
  }
  return to_integer(*value);
}

bool Term::truth() const {
  const auto* value = as<Value>();
  if (value == nullptr || std::holds_alternative<std::string>(*value))
    throw wanted("a test of dimensions and attributes (tensors take where, &, | and ~)", *this);
  return !is_null(*value) && to_real(*value) != 0;
}

DType Term::type() const {
  if (const auto* dtype = as<DType>()) return *dtype;
  const auto* value = as<Value>();
  if (value == nullptr || !std::holds_alternative<std::string>(*value))
    throw wanted("a type", *this);
  return parse_dtype(std::get<std::string>(*value));
}

}  // namespace halfcheck::formula
