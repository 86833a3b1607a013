#include "support/expression.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/expression_tree.hpp"

namespace halfcheck {
namespace {

using expression_tree::Node;
using expression_tree::NodePointer;
using expression_tree::Operation;
using enum Operation;

std::int64_t fitting(__int128 exact) {
  const auto narrow = static_cast<std::int64_t>(exact);
  if (narrow != exact) throw ArithmeticError("a result does not fit 64 bits");
  return narrow;
}

__int128 divisor(std::int64_t value) {
  if (value == 0) throw ArithmeticError("division by zero");
  return value;
}

int shift_count(std::int64_t count) {
  if (count < 0 || count > 63) throw ArithmeticError("a shift count is outside 0 to 63");
  return static_cast<int>(count);
}

std::uint64_t natural(std::int64_t value) { return std::max<std::int64_t>(value, 0); }

std::int64_t apply_to_integers(Operation operation, std::int64_t a, std::int64_t b) {
  const __int128 wide = a;
  switch (operation) {
    case bit_or: return a | b;
    case bit_xor: return a ^ b;
    case bit_and: return a & b;
    case bit_not: return ~a;
    case bit_width: return static_cast<std::int64_t>(std::bit_width(natural(a)));
    case bit_ceil: return fitting(std::bit_ceil(natural(a)));
    case shift_left: return fitting(wide << shift_count(b));
    case shift_right: return a >> shift_count(b);
    case add: return fitting(wide + b);
    case subtract: return fitting(wide - b);
    case multiply: return fitting(wide * b);
    case divide: return fitting(wide / divisor(b));
    case remainder: return fitting(wide % divisor(b));
    default: return fitting(wide / divisor(b) + (wide % b != 0 && (a < 0) == (b < 0) ? 1 : 0));
  }
}

template <class Number>
Value apply_to_numbers(Operation operation, Number a, Number b) {
  switch (operation) {
    case equal: return a == b;
    case unequal: return a != b;
    case less: return a < b;
    case less_equal: return a <= b;
    case greater: return a > b;
    case greater_equal: return a >= b;
    case min: return std::min(a, b);
    case max: return std::max(a, b);
    default: break;
  }
  if constexpr (std::is_same_v<Number, double>) {
    if (operation == add) return a + b;
    if (operation == subtract) return a - b;
    if (operation == multiply) return a * b;
    if (operation == divide) return a / b;
  }
  return apply_to_integers(operation, to_integer(a), to_integer(b));
}

Value apply_to_values(Operation operation, const Value& a, const Value& b) {
  const bool are_texts =
      std::holds_alternative<std::string>(a) && std::holds_alternative<std::string>(b);
  if ((operation == equal || operation == unequal) && (are_texts || is_null(a) || is_null(b))) {
    return (a == b) == (operation == equal);
  }
  if (is_null(a) || is_null(b)) throw ArithmeticError("null is used as a number");
  if (operation == square_root) {
    if (to_real(a) < 0) throw ArithmeticError("a negative number has no square root");
    return std::sqrt(to_real(a));
  }
  if (std::holds_alternative<double>(a) || std::holds_alternative<double>(b)) {
    return apply_to_numbers(operation, to_real(a), to_real(b));
  }
  return apply_to_numbers(operation, to_integer(a), to_integer(b));
}

bool is_true(const Value& value) { return !is_null(value) && to_real(value) != 0; }

const std::string& name_in(const Node& node) { return std::get<std::string>(node.constant); }

std::string question_in(const Node& has_call) {
  return "has(" + name_in(*has_call.operands[0]) + ")";
}

Value value_of(const Node& node, const Lookup& lookup) {
  const auto operand = [&](std::size_t i) { return value_of(*node.operands[i], lookup); };
  switch (node.operation) {
    case literal: return node.constant;
    case name: {
      std::optional<Value> found = lookup(name_in(node));
      if (!found) throw InputError(fmt::format("unknown name '{}'", name_in(node)));
      return *std::move(found);
    }
    case has: {
      std::optional<Value> answer = lookup(question_in(node));
      return answer ? *std::move(answer) : !is_null(operand(0));
    }
    case choose: return operand(is_true(operand(0)) ? 1 : 2);
    case logical_or: return is_true(operand(0)) || is_true(operand(1));
    case logical_and: return is_true(operand(0)) && is_true(operand(1));
    case logical_not: return !is_true(operand(0));
    default: break;
  }
  const Value first = operand(0);
  return apply_to_values(node.operation, first, node.operands.size() > 1 ? operand(1) : first);
}

Outcomes either(Outcomes a, const Outcomes& b) {
  constexpr std::size_t most = 64;
  if (!a || !b) return std::nullopt;
  a->insert(b->begin(), b->end());
  return a->size() > most ? std::nullopt : a;
}

// One of two sets of outcomes, or both, by what a condition can be.
Outcomes branch(const Outcomes& condition, const std::function<Outcomes()>& if_true,
                const std::function<Outcomes()>& if_false) {
  if (condition && std::ranges::all_of(*condition, is_true)) return if_true();
  if (condition && std::ranges::none_of(*condition, is_true)) return if_false();
  return either(if_true(), if_false());
}

Outcomes combine(Operation operation, const Outcomes& left, const Outcomes& right) {
  const bool is_comparison = operation >= equal && operation <= greater_equal;
  if (!left || !right) return is_comparison ? Outcomes(std::set<Value>{false, true}) : std::nullopt;
  std::set<Value> results;
  for (const Value& a : *left) {
    for (const Value& b : *right) {
      try {
        results.insert(apply_to_values(operation, a, b));
      } catch (const ArithmeticError&) {
        continue;  // This pair has no outcome.
      }
    }
  }
  return either(results, std::set<Value>());
}

Outcomes outcomes_of(const Node& node, const OutcomeLookup& lookup) {
  const auto operand = [&](std::size_t i) { return outcomes_of(*node.operands[i], lookup); };
  const auto yes = [] { return Outcomes(std::set<Value>{true}); };
  const auto no = [] { return Outcomes(std::set<Value>{false}); };
  const auto second_as_bool = [&] { return branch(operand(1), yes, no); };
  switch (node.operation) {
    case literal: return std::set<Value>{node.constant};
    case name: return lookup(name_in(node));
    case has: return branch(lookup(question_in(node)), yes, no);
    case choose: return branch(operand(0), [&] { return operand(1); }, [&] { return operand(2); });
    case logical_or: return branch(operand(0), yes, second_as_bool);
    case logical_and: return branch(operand(0), second_as_bool, no);
    case logical_not: return branch(operand(0), no, yes);
    default: break;
  }
  const Outcomes first = operand(0);
  return combine(node.operation, first, node.operands.size() > 1 ? operand(1) : first);
}

void visit(const Node& node, const std::function<void(const Node&)>& visitor) {
  visitor(node);
  for (const NodePointer& operand : node.operands) visit(*operand, visitor);
}

}  // namespace

Expression::Expression(std::string text)
    : text_(std::move(text)), root_(expression_tree::parse(text_)) {}

Value Expression::evaluate(const Lookup& lookup) const {
  try {
    return value_of(*root_, lookup);
  } catch (const ArithmeticError& error) {
    throw ArithmeticError(fmt::format("{} in '{:.200}'", error.what(), text_));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} in '{:.200}'", error.what(), text_));
  }
}

bool Expression::holds(const Lookup& lookup) const { return is_true(evaluate(lookup)); }

Outcomes Expression::outcomes(const OutcomeLookup& lookup) const {
  return outcomes_of(*root_, lookup);
}

std::vector<std::string> Expression::names() const {
  std::vector<std::string> found;
  visit(*root_, [&](const Node& node) {
    if (node.operation == name && std::ranges::count(found, name_in(node)) == 0) {
      found.push_back(name_in(node));
    }
  });
  return found;
}

std::vector<Value> Expression::literals() const {
  std::vector<Value> found;
  visit(*root_, [&](const Node& node) {
    if (node.operation == literal) found.push_back(node.constant);
  });
  return found;
}

std::vector<std::pair<std::string, std::string>> Expression::text_comparisons() const {
  std::vector<std::pair<std::string, std::string>> found;
  visit(*root_, [&](const Node& node) {
    if (node.operation != equal && node.operation != unequal) return;
    for (const std::size_t side : {0, 1}) {
      const Node& named = *node.operands[side];
      const Node& other = *node.operands[1 - side];
      const auto* text = std::get_if<std::string>(&other.constant);
      if (named.operation == name && other.operation == literal && text != nullptr) {
        found.emplace_back(name_in(named), *text);
      }
    }
  });
  return found;
}

std::vector<Expression> Expression::conjuncts() const {
  if (root_->operation != logical_and) return {*this};
  std::vector<Expression> all;
  for (const NodePointer& operand : root_->operands) {
    const std::string part = text_.substr(operand->begin, operand->end - operand->begin);
    std::ranges::copy(Expression(part).conjuncts(), std::back_inserter(all));
  }
  return all;
}

}  // namespace halfcheck
