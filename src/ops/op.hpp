#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/dtype.hpp"
#include "support/value.hpp"

namespace halfcheck {

class CaseList;
class Expectation;
class InputBuilder;
class Tensor;
struct Case;
struct Judgement;
struct Problem;

struct Dimension {
  std::string name;
  std::int64_t typical;  // Its extent where a case or a user's shape does not give one.
};

struct Attribute {
  enum class Kind : std::uint8_t { flag, integer, real, choice };

  std::string name;
  Kind kind;
  Value fallback;                    // Null also means that null is allowed.
  std::vector<std::string> choices;  // In PyTorch's order, where it numbers them.
  std::string for_kernels;           // An expression for what a kernel is given instead, if any.
  // Varied even for a manifest that never names it, as a kernel need not know it, or must.
  bool always_varied = false;
};

// Which of a case's dtypes a tensor has.
enum class Role : std::uint8_t { value, index, source, boolean, f32 };

struct Operand {
  std::string name;
  // An expression for each extent. A first extent "*rows" folds any leading dimensions, and
  // "batch?" does too but is left out when it is 1. An extent that is null is left out.
  std::vector<std::string> shape;
  Role role = Role::value;
  bool optional = false;
};

// A way to fill an op's inputs. Its name says which fault it hunts.
struct Pattern {
  std::string name;
  std::function<void(InputBuilder&)> fill;
};

// All that halfcheck knows of an op. Each states only what differs from these defaults.
struct Op {
  std::string name;
  std::string meaning;
  std::string baseline;  // The formula that the bound is derived from, and the roundings allowed.
  std::vector<DType> dtypes = {DType::f32, DType::f16, DType::bf16};
  std::vector<Dimension> dimensions;
  std::vector<Operand> inputs;
  std::vector<Attribute> attributes;
  Operand output;

  std::vector<Pattern> patterns;
  std::function<void(CaseList&)> cases;

  // Each throws InputError for what the op does not define.
  std::function<void(const Case&)> check_case;
  std::function<void(const Problem&)> check_inputs;

  // The exact result and the error allowed, for each element.
  std::function<void(const Problem&, Expectation&)> reference;

  // For an op with no one right answer, in place of a reference.
  std::function<Judgement(const Problem&, const Tensor& out)> judge;
  // Why the only right answer to a case is an error, if it is.
  std::function<std::optional<std::string>(const Case&)> must_refuse;
  // Further cases, each of which must give another output.
  std::function<std::vector<Case>(const Case&)> must_differ_from;

  // The file, for an op that a user declared. Its bound is an estimate.
  std::string declared_in;

  const Attribute* find_attribute(std::string_view attribute_name) const;
  const Operand* find_input(std::string_view input_name) const;
  const Pattern& pattern(std::string_view pattern_name) const;  // Throws InputError.
  bool has_dimension(std::string_view dimension_name) const;
  bool has_role(Role role) const;
  bool supports(DType dtype) const;
};

template <class Item>
std::vector<std::string> names_of(const std::vector<Item>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Item& item : items) names.push_back(item.name);
  return names;
}

template <class Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Those that halfcheck comes with.
const std::vector<Op>& all_ops();
// Those, and then the declared ones.
std::vector<const Op*> known_ops();
// Call it before any thread starts. Throws InputError if the name is taken.
void declare_op(Op op);

// In any letter case. Throws InputError, naming the nearest op.
const Op& find_op(std::string_view name);

}  // namespace halfcheck
