#include "support/expression_tree.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "support/text.hpp"

namespace halfcheck::expression_tree {
namespace {

using enum Operation;

struct BinaryOperator {
  std::string_view token;
  Operation operation;
  int precedence;
};

// Longer tokens come first.
// clang-format off
constexpr auto binary_operators = std::to_array<BinaryOperator>({
  {"||", logical_or, 1}, {"&&", logical_and, 2}, {"==", equal, 6}, {"!=", unequal, 6},
  {"or ", logical_or, 1}, {"and ", logical_and, 2}, {"//", divide, 10},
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
                                                    {"sqrt", square_root, 1},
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
    if (!accept("(")) return make(begin, name, {}, word);
    return word == "stride" ? stride(begin) : call(begin, word);
  }

  // It becomes one name, in one spelling, for the lookup to answer.
  NodePointer stride(std::size_t begin) {
    const NodePointer tensor = unary();
    if (tensor->operation != name) fail("stride() takes a tensor's name");
    expect(",");
    const std::string_view sign = accept("-") ? "-" : "";
    const NodePointer axis = unary();
    if (axis->operation != literal || !std::holds_alternative<std::int64_t>(axis->constant))
      fail("stride() takes an axis as a plain integer");
    expect(")");
    return make(
        begin, name, {},
        fmt::format("stride({}, {}{})", to_text(tensor->constant), sign, to_text(axis->constant)));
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
      known.reserve(functions.size());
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

}  // namespace

NodePointer parse(std::string_view text) { return Parser(text).parse(); }

}  // namespace halfcheck::expression_tree
