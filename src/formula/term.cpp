#include "formula/term.hpp"

namespace halfcheck::formula {
namespace {

InputError wanted(const std::string& what, const Term& term) {
  std::string found = "a slice";
  if (const Value* value = term.as<Value>()) found = is_null(*value) ? "None" : to_text(*value);
  if (term.as<Term::Array>() != nullptr) found = "a tensor";
  if (term.as<Term::List>() != nullptr) found = "a list";
  if (const DType* dtype = term.as<DType>()) found = "the type " + name_of(*dtype);
  return InputError("expected " + what + ", but found " + found);
}

}  // namespace

NodeId Term::node(Builder& builder) const {
  if (const Array* array = as<Array>()) return array->id;
  const Value* value = as<Value>();
  if (value == nullptr || is_null(*value) || std::holds_alternative<std::string>(*value))
    throw wanted("a tensor or a number", *this);
  if (std::holds_alternative<double>(*value)) return builder.constant(to_real(*value));
  return builder.constant(to_real(*value),
                          std::holds_alternative<bool>(*value) ? Domain::boolean : Domain::integer);
}

std::int64_t Term::integer() const {
  const Value* value = as<Value>();
  if (value == nullptr ||
      !(std::holds_alternative<std::int64_t>(*value) || std::holds_alternative<bool>(*value))) {
    throw wanted("an integer made of dimensions and attributes (divide with //)", *this);
  }
  return to_integer(*value);
}

bool Term::truth() const {
  const Value* value = as<Value>();
  if (value == nullptr || std::holds_alternative<std::string>(*value))
    throw wanted("a test of dimensions and attributes (tensors take where, &, | and ~)", *this);
  return !is_null(*value) && to_real(*value) != 0;
}

DType Term::type() const {
  if (const DType* dtype = as<DType>()) return *dtype;
  const Value* value = as<Value>();
  if (value == nullptr || !std::holds_alternative<std::string>(*value))
    throw wanted("a type", *this);
  return parse_dtype(std::get<std::string>(*value));
}

}  // namespace halfcheck::formula
