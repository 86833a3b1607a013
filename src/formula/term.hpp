#pragma once

#include <string>
#include <variant>
#include <vector>

#include "formula/builder.hpp"
#include "support/value.hpp"

// What an expression stands for while its graph is built. Everything here throws InputError.
namespace halfcheck::formula {

struct Term {
  struct Array {
    NodeId id;
  };
  struct Slice {
    Value start;
    Value stop;
    Value step;
  };
  struct Ellipsis {};
  using List = std::vector<Term>;

  // A Value is known without the inputs: a dimension, an attribute, a literal.
  std::variant<Value, Array, DType, List, Slice, Ellipsis> held;

  static Term of(NodeId id) { return {Array{id}}; }
  template <class Held>
  const Held* as() const {
    return std::get_if<Held>(&held);
  }
  bool is_none() const { return as<Value>() != nullptr && is_null(*as<Value>()); }

  NodeId node(Builder& builder) const;
  std::int64_t integer() const;
  bool truth() const;
  DType type() const;
};

// operators.cpp
Term unary_operation(Builder& builder, std::string_view symbol, const Term& x);
Term binary_operation(Builder& builder, std::string_view symbol, const Term& a, const Term& b);

// subscripts.cpp
Term subscript(Builder& builder, const Term& object, const Term::List& indices);

// library.cpp
struct Argument {
  std::string keyword;  // Empty for one given by position.
  Term term;
};
Term call(Builder& builder, const std::string& function, const std::vector<Argument>& arguments);
Term attribute(Builder& builder, const Term& object, const std::string& name);
// Throws for a function that does not exist, naming the nearest.
void check_function(const std::string& function);

}  // namespace halfcheck::formula
