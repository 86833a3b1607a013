#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "formats/dtype.hpp"
#include "formula/formula.hpp"
#include "support/value.hpp"

namespace halfcheck {

class CaseList;
class Expectation;
class InputBuilder;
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
enum class Role : std::uint8_t { value, index, source };

// The dtype that an attribute names, or the case's own where that attribute is null.
struct NamedBy {
  std::string attribute;

  friend bool operator==(const NamedBy&, const NamedBy&) = default;
};

using ElementType = std::variant<Role, DType, NamedBy>;

struct Operand {
  std::string name;
  // An expression for each extent. A first extent "*rows" folds any leading dimensions, and
  // "batch?" does too but is left out when it is 1. An extent that is null is left out.
  std::vector<std::string> shape;
  ElementType type = Role::value;
  // A case may leave such an input out. Such an output is judged if the subject gives it.
  bool optional = false;

  bool has_role(Role role) const { return type == ElementType(role); }
};

// A way to fill an op's inputs. Its name says which fault it hunts.
struct Pattern {
  std::string name;
  std::function<void(InputBuilder&)> fill;
};

// Gives the exact value and the error allowed, for each element of one of a problem's outputs.
// Returns how many elements have two right answers.
using DescribeOutput = std::function<std::int64_t(std::string_view output, Expectation&)>;

// All that halfcheck knows of an op. Each states only what differs from these defaults.
struct Op {
  std::string name;
  std::string meaning;
  std::string baseline;  // The formula that the bound is derived from, and the roundings allowed.
  std::vector<DType> dtypes = {DType::f32, DType::f16, DType::bf16};
  std::vector<Dimension> dimensions;
  std::vector<Operand> inputs;
  std::vector<Attribute> attributes;
  // The first is the main one. One with an input's name updates that input in place.
  std::vector<Operand> outputs;

  std::vector<Pattern> patterns;
  std::function<void(CaseList&)> cases;
  bool has_derived_cases = false;  // Then nothing may be read from the names of its dimensions.
  std::function<Op(Op)> finish;    // Of a built-in op, when it is first asked for.

  // Each throws InputError for what the op does not define.
  std::function<void(const Case&)> check_case;
  std::function<void(const Problem&)> check_inputs;

  // The exact result and the error allowed, for each element of the main output.
  std::function<void(const Problem&, Expectation&)> reference;
  // It gives every output that `reference` does not.
  std::optional<formula::Formula> formula;
  // In place of both, for an op that only a user's command defines. Its bounds are estimates.
  std::function<DescribeOutput(const Problem&)> estimated_reference;

  // For an op with no one right answer, in place of a reference.
  std::function<Judgement(const Problem&, const Tensor& out)> judge;
  // Why the only right answer to a case is an error, if it is.
  std::function<std::optional<std::string>(const Case&)> must_refuse;
  // Further cases, each of which must give another output.
  std::function<std::vector<Case>(const Case&)> must_differ_from;

  // The file, for an op that a user declared.
  std::string declared_in;

  const Attribute* find_attribute(std::string_view attribute_name) const;
  const Operand* find_input(std::string_view input_name) const;
  const Operand* find_output(std::string_view output_name) const;
  const Operand& output(std::string_view output_name) const;  // Throws InputError.
  const Operand& main_output() const { return outputs.front(); }
  bool updates_in_place(std::string_view tensor) const;
  const Pattern& pattern(std::string_view pattern_name) const;  // Throws InputError.
  bool has_dimension(std::string_view dimension_name) const;
  bool has_role(Role role) const;  // In any input or output.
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
// One of those, in any letter case. Throws InputError, naming the nearest op.
const Op& find_op(std::string_view name);

// The built-in ops, and those that a user has declared. A declared op hides a built-in one of its
// name, so that a new built-in op breaks no spec. Copies share the ops, which live as long as they.
class KnownOps {
 public:
  // Throws InputError if a declared op has the name.
  void declare(Op op);

  std::vector<const Op*> all() const;
  const std::vector<std::shared_ptr<const Op>>& declared() const { return declared_; }
  const Op& find(std::string_view name) const;  // As find_op().

 private:
  std::vector<std::shared_ptr<const Op>> declared_;
};

}  // namespace halfcheck
