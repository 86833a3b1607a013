#include "support/expression.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>

#include "support/text.hpp"

namespace halfcheck {
namespace {

// clang-format off
enum class Operation : std::uint8_t {
  literal, name, has, choose, logical_or, logical_and, logical_not,
  bit_or, bit_xor, bit_and, bit_not, bit_width, bit_ceil, shift_left, shift_right,
  equal, unequal, less, less_equal, greater, greater_equal,
  add, subtract, multiply, divide, remainder, cdiv, min, max,
};
// clang-format on
using enum Operation;

}  // namespace

struct Expression::Node {
  Operation operation;
  Value constant;  // A literal's value, or a name.
  std::vector<std::shared_ptr<const Node>> operands;
  std::size_t begin = 0;  // Its place in the text that was parsed.
  std::size_t end = 0;
  int depth = 1;
};

namespace {

using Node = Expression::Node;
using NodePointer = std::shared_ptr<const Node>;

struct BinaryOperator {
  std::string_view token;
  Operation operation;
  int precedence;
};

// Longer tokens come first.
// clang-format off
constexpr auto binary_operators = std::to_array<BinaryOperator>({
  {"||", logical_or, 1}, {"&&", logical_and, 2}, {"==", equal, 6}, {"!=", unequal, 6},
  {"<=", less_equal, 7}, {">=", greater_equal, 7}, {"<<", shift_left, 8}, {">>", shift_right, 8},
  {"|", bit_or, 3}, {"^", bit_xor, 4}, {"&", bit_and, 5}, {"<", less, 7}, {">", greater, 7},
  {"+", add, 9}, {"-", subtract, 9}, {"*", multiply, 10}, {"/", divide, 10}, {"%", remainder, 10},
});
// clang-format on

struct Function {
  std::string_view spelling;
  Operation operation;
  std::size_t arity;
};

constexpr auto functions = std::to_array<Function>({{"cdiv", cdiv, 2},
                                                    {"min", min, 2},
                                                    {"max", max, 2},
                                                    {"bit_width", bit_width, 1},
                                                    {"bit_ceil", bit_ceil, 1},
                                                    {"has", has, 1}});

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  NodePointer parse() {
    NodePointer root = conditional();
    if (skip_spaces() != text_.size()) fail("expected an operator");
    return root;
  }

 private:
  static constexpr int deepest = 200;

  NodePointer conditional() {
    const std::size_t begin = enter();
    NodePointer node = binary(1);
    if (accept("?")) {
      const NodePointer if_true = conditional();
      expect(":");
      node = make(begin, choose, {node, if_true, conditional()});
    }
    --nesting_;
    return node;
  }

  NodePointer binary(int lowest_precedence) {
    const std::size_t begin = skip_spaces();
    NodePointer left = unary();
    while (true) {
      const std::string_view rest = text_.substr(skip_spaces());
      const auto* next = std::ranges::find_if(
          binary_operators, [&](const BinaryOperator& row) { return rest.starts_with(row.token); });
      if (next == binary_operators.end() || next->precedence < lowest_precedence) return left;
      at_ += next->token.size();
      left = make(begin, next->operation, {left, binary(next->precedence + 1)});
    }
  }

  NodePointer unary() {
    const std::size_t begin = enter();
    NodePointer node;
    if (accept("!")) {
      node = make(begin, logical_not, {unary()});
    } else if (accept("~")) {
      node = make(begin, bit_not, {unary()});
    } else if (accept("-") || accept("+")) {
      const std::int64_t sign = text_[begin] == '-' ? -1 : 1;
      node = make(begin, multiply, {make(begin, literal, {}, sign), unary()});
    } else {
      node = primary();
    }
    --nesting_;
    return node;
  }

  NodePointer primary() {
    const std::size_t begin = at_;
    if (accept("(")) {
      NodePointer inner = conditional();
      expect(")");
      return inner;
    }
    if (accept("\"") || accept("'")) {
      const std::size_t close = text_.find(text_[begin], at_);
      if (close == std::string_view::npos) fail("the closing quote is missing");
      at_ = close + 1;
      return make(begin, literal, {}, std::string(text_.substr(begin + 1, close - begin - 1)));
    }
    if (is_digit(peek()) || peek() == '.') return make(begin, literal, {}, number());

    while (is_word(peek())) ++at_;
    const std::string word(text_.substr(begin, at_ - begin));
    if (word.empty()) fail("expected a number, a name or '('");
    if (word == "true" || word == "false" || word == "null") {
      return make(begin, literal, {}, parse_value(word));
    }
    return accept("(") ? call(begin, word) : make(begin, name, {}, word);
  }

  Value number() {
    const char* first = text_.data() + at_;
    const char* last = text_.data() + text_.size();
    const bool is_hex = accept("0x") || accept("0X");
    std::int64_t integer = 0;
    double real = 0;
    const auto as_integer = std::from_chars(text_.data() + at_, last, integer, is_hex ? 16 : 10);
    const auto as_real = std::from_chars(first, last, real);
    const bool is_real = !is_hex && as_real.ptr > as_integer.ptr;
    const auto [end, error] = is_real ? as_real : as_integer;
    if (error != std::errc()) fail("expected a number that fits 64 bits");
    at_ = end - text_.data();
    return is_real ? Value(real) : Value(integer);
  }

  NodePointer call(std::size_t begin, const std::string& word) {
    const auto* function = std::ranges::find(functions, word, &Function::spelling);
    if (function == functions.end()) {
      std::vector<std::string> known;
      for (const Function& row : functions) known.emplace_back(row.spelling);
      throw InputError(unknown_name("function", word, known));
    }
    std::vector<NodePointer> arguments = {conditional()};
    while (arguments.size() < function->arity) {
      expect(",");
      arguments.push_back(conditional());
    }
    if (function->operation == has && arguments[0]->operation != name) fail("has() takes a name");
    expect(")");
    return make(begin, function->operation, std::move(arguments));
  }

  NodePointer make(std::size_t begin, Operation operation, std::vector<NodePointer> operands,
                   Value constant = {}) const {
    int depth = 1;
    for (const NodePointer& operand : operands) depth = std::max(depth, operand->depth + 1);
    check_depth(depth);
    const std::size_t end = text_.find_last_not_of(spaces, at_ - 1) + 1;
    return std::make_shared<Node>(
        Node{operation, std::move(constant), std::move(operands), begin, end, depth});
  }

  std::size_t enter() {
    check_depth(++nesting_);
    return skip_spaces();
  }

  void check_depth(int depth) const {
    if (depth > deepest) fail(fmt::format("nested more than {} levels deep", deepest));
  }

  char peek() const { return at_ < text_.size() ? text_[at_] : '\0'; }

  std::size_t skip_spaces() {
    return at_ = std::min(text_.find_first_not_of(spaces, at_), text_.size());
  }

  bool accept(std::string_view token) {
    if (!text_.substr(skip_spaces()).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("expected '{}'", token));
  }

  [[noreturn]] void fail(std::string_view problem) const {
    throw InputError(fmt::format("{} at column {} of '{:.200}'", problem, at_ + 1, text_));
  }

  static constexpr std::string_view spaces = " \t\r\n";
  std::string_view text_;
  std::size_t at_ = 0;
  int nesting_ = 0;
};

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
  if (std::holds_alternative<double>(a) || std::holds_alternative<double>(b)) {
    return apply_to_numbers(operation, to_real(a), to_real(b));
  }
  return apply_to_numbers(operation, to_integer(a), to_integer(b));
}

bool is_true(const Value& value) { return !is_null(value) && to_real(value) != 0; }

const std::string& name_in(const Node& node) { return std::get<std::string>(node.constant); }

Value value_of(const Node& node, const Lookup& lookup) {
  const auto operand = [&](std::size_t i) { return value_of(*node.operands[i], lookup); };
  switch (node.operation) {
    case literal: return node.constant;
    case name: {
      std::optional<Value> found = lookup(name_in(node));
      if (!found) throw InputError(fmt::format("unknown name '{}'", name_in(node)));
      return *std::move(found);
    }
    case has: return !is_null(operand(0));
    case choose: return operand(is_true(operand(0)) ? 1 : 2);
    case logical_or: return is_true(operand(0)) || is_true(operand(1));
    case logical_and: return is_true(operand(0)) && is_true(operand(1));
    case logical_not: return !is_true(operand(0));
    default: break;
  }
  const Value first = operand(0);
  return apply_to_values(node.operation, first, node.operands.size() > 1 ? operand(1) : first);
}

void visit(const Node& node, const std::function<void(const Node&)>& visitor) {
  visitor(node);
  for (const NodePointer& operand : node.operands) visit(*operand, visitor);
}

}  // namespace

Expression::Expression(std::string text) : text_(std::move(text)), root_(Parser(text_).parse()) {}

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
