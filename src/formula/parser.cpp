#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "formula/syntax.hpp"

namespace halfcheck::formula {
namespace {

using enum Syntax::Form;

constexpr int max_depth = 200;

struct Token {
  enum class Type : std::uint8_t { word, number, text, symbol, end };

  Type type;
  std::string_view text;
  Position position;
};

bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }
bool is_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

Token first_token(std::string_view rest, Position where) {
  const auto token = [&](Token::Type type, std::size_t size) {
    return Token{type, rest.substr(0, size), where};
  };
  if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]))) {
    double unused = 0;
    std::size_t size = std::from_chars(rest.begin(), rest.end(), unused).ptr - rest.begin();
    while (size < rest.size() && is_letter(rest[size])) ++size;
    return token(Token::Type::number, size);
  }
  if (is_letter(rest[0]))
    return token(Token::Type::word, std::ranges::find_if_not(rest, is_letter) - rest.begin());
  if (rest[0] == '\'' || rest[0] == '"') {
    const std::size_t close = rest.find(rest[0], 1);
    if (close == std::string_view::npos) throw Mistake(where, "this quote is never closed");
    return token(Token::Type::text, close + 1);
  }
  for (const std::string_view symbol : {"...", "**", "//", "<=", ">=", "==", "!=", "<<", ">>"}) {
    if (rest.starts_with(symbol)) return token(Token::Type::symbol, symbol.size());
  }
  if (rest[0] == '^') throw Mistake(where, "a power is written **");
  if (std::string_view("+-*/%@<>&|~()[],:=.").find(rest[0]) == std::string_view::npos)
    throw Mistake(where, "this character has no meaning in a formula");
  return token(Token::Type::symbol, 1);
}

std::vector<Token> tokens_of(std::string_view text, int line) {
  std::vector<Token> tokens;
  std::size_t at = 0;
  const auto here = [&] { return Position{line, static_cast<int>(at) + 1}; };
  while (at < text.size() && text[at] != '#') {
    if (std::isspace(static_cast<unsigned char>(text[at])) != 0) {
      ++at;
    } else {
      at += tokens.emplace_back(first_token(text.substr(at), here())).text.size();
    }
  }
  tokens.push_back({Token::Type::end, "", here()});
  return tokens;
}

Value number_of(const Token& token) {
  const auto read = [&](auto number) -> std::optional<Value> {
    const auto [end, error] = std::from_chars(token.text.begin(), token.text.end(), number);
    if (error != std::errc() || end != token.text.end()) return std::nullopt;
    return number;
  };
  const std::optional<Value> number =
      std::ranges::all_of(token.text, is_digit) ? read(std::int64_t{}) : read(double{});
  if (!number) throw Mistake(token.position, fmt::format("'{}' is not a number", token.text));
  return *number;
}

// Python's binary operators, from the loosest to the tightest. `not` stands after `and`.
const std::array<std::vector<std::string_view>, 8> levels = {
    {{"or"},
     {"and"},
     {"<", "<=", ">", ">=", "==", "!=", "is"},
     {"|"},
     {"&"},
     {"<<", ">>"},
     {"+", "-"},
     {"*", "/", "//", "%", "@"}}};
constexpr std::size_t comparisons = 2;

class Parser {
 public:
  Parser(std::string_view text, int number) : tokens_(tokens_of(text, number)) {}

  Line line() {
    Line line;
    if (peek().type == Token::Type::end) return line;
    do {
      if (peek().type != Token::Type::word) fail("a line is `name = expression`");
      line.targets.push_back(make(name, take(), {}));
    } while (accept(","));
    if (!accept("="))
      fail("a line is `name = expression`, and gives the whole of a name a new value");
    line.value = expression();
    if (peek().type != Token::Type::end) fail("expected an operator or the line's end");
    return line;
  }

 private:
  const Token& peek() const { return tokens_[next_]; }
  const Token& take() { return tokens_[next_++]; }
  bool at(std::string_view text) const { return peek().text == text; }
  bool accept(std::string_view text) {
    if (!at(text)) return false;
    ++next_;
    return true;
  }
  void expect(std::string_view text) {
    if (!accept(text)) fail(fmt::format("expected '{}'", text));
  }
  [[noreturn]] void fail(const std::string& message) const {
    throw Mistake(peek().position, message);
  }
  void check_depth(int depth) const {
    if (depth > max_depth) fail(fmt::format("the limit is {} nested operations", max_depth));
  }

  Syntax make(Syntax::Form form, const Token& token, std::vector<Syntax> parts) const {
    Syntax made{form, token.position, std::string(token.text), std::move(parts)};
    for (const Syntax& part : made.parts) made.depth = std::max(made.depth, part.depth + 1);
    check_depth(made.depth);
    return made;
  }

  // An initializer list would copy whole subtrees.
  template <class... Parts>
  static std::vector<Syntax> parts(Parts... each) {
    std::vector<Syntax> all;
    (all.push_back(std::move(each)), ...);
    return all;
  }

  Syntax nested(Syntax (Parser::*rule)()) {
    check_depth(++nesting_);
    Syntax result = (this->*rule)();
    --nesting_;
    return result;
  }

  Syntax expression() {
    Syntax first = operation(0);
    if (!at("if")) return first;
    const Token& token = take();
    Syntax test = operation(0);
    expect("else");
    return make(conditional, token,
                parts(std::move(first), std::move(test), nested(&Parser::expression)));
  }

  Syntax negation() {
    const Token& token = take();
    return make(unary, token, parts(operation(comparisons)));
  }

  Syntax operation(std::size_t level) {
    if (level == levels.size()) return factor();
    if (level == comparisons && at("not")) return nested(&Parser::negation);
    Syntax left = operation(level + 1);
    for (bool is_first = true; std::ranges::count(levels[level], peek().text) > 0;
         is_first = false) {
      if (level == comparisons && !is_first)
        fail("comparisons do not chain: write (a < b) & (b < c)");
      Token token = take();
      if (token.text == "is") token.text = accept("not") ? "is not" : "is";
      left = make(binary, token, parts(std::move(left), operation(level + 1)));
    }
    return left;
  }

  Syntax factor() {
    if (at("-") || at("+") || at("~")) {
      const Token& token = take();
      return make(unary, token, parts(nested(&Parser::factor)));
    }
    Syntax base = postfix();
    if (!at("**")) return base;
    const Token& token = take();
    return make(binary, token, parts(std::move(base), nested(&Parser::factor)));
  }

  Syntax postfix() {
    Syntax object = atom();
    while (at("[") || at(".")) {
      const Token& token = take();
      if (token.text == "[") {
        object = make(subscript, token, items(parts(std::move(object)), &Parser::index, "]"));
        continue;
      }
      if (peek().type != Token::Type::word) fail("expected a name");
      const Token& member = take();
      object = accept("(")
                   ? make(call, member, items(parts(std::move(object)), &Parser::argument, ")"))
                   : make(attribute, member, parts(std::move(object)));
    }
    return object;
  }

  std::vector<Syntax> items(std::vector<Syntax> found, Syntax (Parser::*item)(),
                            std::string_view close) {
    while (!at(close)) {
      found.push_back(nested(item));
      if (!accept(",")) break;
    }
    expect(close);
    return found;
  }

  Syntax argument() {
    if (peek().type != Token::Type::word || tokens_[next_ + 1].text != "=") return expression();
    const Token& token = take();
    take();
    return make(keyword, token, parts(expression()));
  }

  Syntax index() {
    const Token& token = peek();
    if (accept("...")) return make(ellipsis, token, {});
    const auto bound = [&] {
      return at(":") || at(",") || at("]") ? make(literal, token, {}) : expression();
    };
    Syntax start = at(":") ? bound() : expression();
    if (!accept(":")) return start;
    Syntax stop = bound();
    Syntax step = accept(":") ? bound() : make(literal, token, {});
    return make(slice, token, parts(std::move(start), std::move(stop), std::move(step)));
  }

  Syntax atom() {
    if (peek().type == Token::Type::end) fail("the line ends where a value should stand");
    if (peek().type == Token::Type::symbol && !at("(") && !at("[")) fail("expected a value");
    const Token& token = take();
    if (token.text == "[") return make(list, token, items({}, &Parser::expression, "]"));
    if (token.text == "(") {
      Syntax first = nested(&Parser::expression);
      if (accept(","))
        return make(list, token, items(parts(std::move(first)), &Parser::expression, ")"));
      expect(")");
      return first;
    }
    Syntax made = make(literal, token, {});
    if (token.type == Token::Type::number) {
      made.value = number_of(token);
    } else if (token.type == Token::Type::text) {
      made.value = std::string(token.text.substr(1, token.text.size() - 2));
    } else if (token.text == "True" || token.text == "False") {
      made.value = token.text == "True";
    } else if (accept("(")) {
      made = make(call, token, items({}, &Parser::argument, ")"));
    } else if (token.text != "None") {
      made.form = name;
    }
    return made;
  }

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace

Line parse_line(std::string_view text, int number) { return Parser(text, number).line(); }

}  // namespace halfcheck::formula
