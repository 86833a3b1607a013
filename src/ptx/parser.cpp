#include "ptx/parser.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <map>
#include <utility>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::ptx {
namespace {

using TokenKind = Token::Kind;

constexpr int deepest_nesting = 100;
constexpr std::uint64_t largest_variable = 1ULL << 32;

class Parser {
 public:
  Parser(const Index& index, const Excerpt& excerpt) : index_(index), lexer_(excerpt) {}

  Function function() {
    Function result;
    while (!lexer_.take(".entry") && !lexer_.take(".func")) lexer_.take();
    result.results = parameters();
    lexer_.expect(TokenKind::word, "a function's name");
    result.parameters = parameters();
    while (!lexer_.take("{")) function_directive(result);
    try {
      result.body = scope(0);
    } catch (const CannotRun& why) {
      if (source_.line == 0) throw;
      throw CannotRun(fmt::format("{} (from {}:{})", why.what(),
                                  printable(source_.file.substr(source_.file.rfind('/') + 1)),
                                  source_.line));
    }
    result.locations = std::move(locations_);
    return result;
  }

  // ".shared .align 4 .b8 a[16], b[4];"
  void declaration(std::vector<Variable>& variables) {
    const Variable element = attributes();
    for (bool more = true; more; more = lexer_.take(",")) variables.push_back(declarator(element));
    lexer_.expect(";");
  }

 private:
  std::vector<Variable> parameters() {
    std::vector<Variable> result;
    if (!lexer_.take("(")) return result;
    while (!lexer_.take(")")) {
      if (!result.empty()) lexer_.expect(",");
      result.push_back(declarator(attributes()));
    }
    return result;
  }

  void function_directive(Function& function) {
    if (lexer_.take(".reqntid")) {
      function.required_block = dimensions();
    } else if (lexer_.take(".maxntid")) {
      function.largest_block = dimensions();
    } else if (lexer_.take(".minnctapersm") || lexer_.take(".maxnreg") ||
               lexer_.take(".maxnctapersm")) {
      lexer_.integer();
    } else if (!lexer_.take(".noreturn") && !pragma()) {
      lexer_.fail("'{' or a directive that the emulator implements");
    }
  }

  bool pragma() {
    if (!lexer_.take(".pragma")) return false;
    while (!lexer_.take(";")) lexer_.take();
    return true;
  }

  std::uint32_t small_integer() { return static_cast<std::uint32_t>(lexer_.integer()); }

  Dim3 dimensions() {
    Dim3 result{.x = small_integer()};
    if (lexer_.take(",")) result.y = small_integer();
    if (lexer_.take(",")) result.z = small_integer();
    return result;
  }

  // What follows ".ptr" describes the memory pointed to, not the variable.
  Variable attributes() {
    Variable result;
    Variable pointee;
    Variable* described = &result;
    std::uint64_t count = 1;
    while (lexer_.at(TokenKind::directive)) {
      const std::string_view word = lexer_.peek().text.substr(1);
      if (lexer_.take(".align")) {
        described->alignment = lexer_.integer();
        if (!std::has_single_bit(described->alignment) || described->alignment > 1U << 20)
          lexer_.fail("a power of two before this");
        continue;
      }
      if (lexer_.take(".attribute")) {  // All of the emulator's memory is as good as managed.
        for (const char* next : {"(", ".managed", ")"}) lexer_.expect(next);
        continue;
      }
      if (const auto space = space_named(word)) {
        described->space = *space;
      } else if (const auto type = type_named(word)) {
        result.type = *type;
      } else if (word == "ptr") {
        described = &pointee;
      } else if ((word == "v2" || word == "v4") && result.space != Space::reg) {
        count = word == "v2" ? 2 : 4;
      } else if (word != "visible" && word != "extern" && word != "weak" && word != "common") {
        lexer_.fail("a type or attribute that the emulator implements");
      }
      lexer_.take();
    }
    result.bytes = count * size_of(result.type);
    result.alignment = std::max(result.alignment, result.bytes);
    return result;
  }

  Variable declarator(Variable variable) {
    variable.name = lexer_.expect(TokenKind::word, "a name");
    if (lexer_.take("<")) {
      variable.registers = lexer_.integer();
      lexer_.expect(">");
    }
    while (lexer_.take("[")) {
      const std::uint64_t count = lexer_.at("]") ? 0 : expression(0);
      if (count >= largest_variable || count * variable.bytes >= largest_variable)
        lexer_.fail("an array under 4 GiB");
      variable.bytes *= count;
      lexer_.expect("]");
    }
    if (lexer_.take("=")) initialiser(variable, 0);
    if (variable.bytes == 0) variable.bytes = variable.initial.size();
    if (variable.initial.size() > variable.bytes) lexer_.fail("fewer values before this");
    return variable;
  }

  void initialiser(Variable& variable, int depth) {
    check_depth(depth);
    if (lexer_.take("{")) {
      for (bool more = true; more; more = lexer_.take(",")) initialiser(variable, depth + 1);
      lexer_.expect("}");
      return;
    }
    const std::size_t position = variable.initial.size();
    const unsigned bytes = size_of(variable.type);
    if (bytes == 0) lexer_.fail("no initialiser for a predicate");
    variable.initial.resize(position + bytes);
    const Term value = simple_term();
    if (value.kind == Term::Kind::name) {
      variable.relocations.push_back(relocation(value, {.position = position, .bytes = bytes}));
    } else if (lexer_.take("(")) {  // 0xFF00(name) is one byte of an address.
      const auto shift = static_cast<unsigned>(std::countr_zero(value.bits)) % 64;
      variable.relocations.push_back(relocation(simple_term(), {position, bytes, shift}));
      lexer_.expect(")");
    } else if (const auto bits = literal_bits(value, variable.type)) {
      std::memcpy(&variable.initial[position], &*bits, bytes);
    } else {
      lexer_.fail("a value of the variable's type before this");
    }
  }

  Relocation relocation(const Term& target, Relocation result) {
    result.target = target.name;
    result.offset = target.bits;
    if (target.name == "generic" && lexer_.take("(")) {
      result.target = lexer_.expect(TokenKind::word, "a variable");
      lexer_.expect(")");
      result.offset = offset();
    }
    return result;
  }

  void check_depth(int depth) const {
    if (depth > deepest_nesting) lexer_.fail("shallower nesting");
  }

  Statement scope(int depth) {
    check_depth(depth);
    Statement result{.kind = Statement::Kind::scope};
    while (!lexer_.take("}")) {
      if (lexer_.take("{")) {
        result.body.push_back(scope(depth + 1));
      } else if (lexer_.at(".loc")) {
        location();
      } else if (!lexer_.at(TokenKind::directive)) {
        if (!lexer_.take(";")) result.body.push_back(statement());
      } else if (!pragma()) {
        declaration(result.variables);
      }
    }
    return result;
  }

  using Position = std::array<std::uint32_t, 3>;  // File, line, column.

  Position position() { return {small_integer(), small_integer(), small_integer()}; }

  void location() {
    lexer_.take();
    const Position here = position();
    std::uint32_t caller = 0;
    while (lexer_.take(",")) {
      if (lexer_.take("function_name")) {
        lexer_.take();
        offset();
        continue;
      }
      lexer_.expect("inlined_at");
      const Position call = position();
      const auto known = latest_.find(call);
      caller = known != latest_.end() ? known->second : number_of(call, 0);
    }
    location_ = latest_[here] = number_of(here, caller);
    source_ = users_lines_[location_];
  }

  // Code from a library's header takes the place of the user's line that called it.
  std::uint32_t number_of(const Position& where, std::uint32_t caller) {
    const auto [found, is_new] = numbers_.try_emplace({where, caller}, locations_.size());
    if (!is_new) return found->second;
    const SourceLine source = index_.source_line(where[0], where[1]);
    locations_.push_back({source, caller});
    users_lines_.push_back(source.in_library && caller != 0 ? users_lines_[caller] : source);
    return found->second;
  }

  Statement statement() {
    Statement result{.ptx_line = lexer_.peek().line, .source = source_, .location = location_};
    if (lexer_.take("@")) result.guard = simple_term();
    result.name = lexer_.expect(TokenKind::word, "an instruction");
    if (!result.guard && lexer_.take(":")) {
      result.kind = Statement::Kind::label;
      if (lexer_.take(".callprototype") || lexer_.take(".calltargets")) {
        while (!lexer_.take(";")) lexer_.take();  // Only an indirect call uses it, and is refused.
      }
      if (!lexer_.take(".branchtargets")) return result;
      result.kind = Statement::Kind::branch_targets;
    }
    while (lexer_.at(TokenKind::directive)) {
      result.name = {result.name.begin(), lexer_.take().text.end()};
    }
    is_in_call_ = result.name.starts_with("call");
    result.operands = terms(";", 0);
    return result;
  }

  std::vector<Term> terms(std::string_view closer, int depth) {
    check_depth(depth);
    std::vector<Term> result;
    while (!lexer_.take(closer)) {
      if (!result.empty() && !lexer_.take(",")) lexer_.fail("',' or the end of the operands");
      result.push_back(term(depth));
    }
    return result;
  }

  Term term(int depth) {
    if (is_in_call_ && depth == 0 && lexer_.take("("))
      return {.kind = Term::Kind::list, .parts = terms(")", depth + 1)};
    if (lexer_.take("[")) {
      std::vector<Term> parts = terms("]", depth + 1);
      if (parts.size() != 1) return {.kind = Term::Kind::list, .parts = std::move(parts)};
      return {.kind = Term::Kind::address, .name = parts[0].name, .bits = parts[0].bits};
    }
    Term first = lexer_.take("{") ? Term{.kind = Term::Kind::vector, .parts = terms("}", depth + 1)}
                                  : simple_term();
    if (!lexer_.take("|")) return first;
    return {.kind = Term::Kind::pair, .parts = {std::move(first), simple_term()}};
  }

  Term simple_term() {
    const bool negated = lexer_.take("!");
    if (negated || lexer_.at(TokenKind::word)) {
      return {
          .negated = negated, .name = lexer_.expect(TokenKind::word, "a name"), .bits = offset()};
    }
    const bool negative = lexer_.take("-");
    Term result = lexer_.at(TokenKind::number)
                      ? number()
                      : Term{.kind = Term::Kind::integer, .bits = factor(0)};
    if (result.kind == Term::Kind::integer) {
      result.bits = operations(negative ? -result.bits : result.bits, 0, 0);
    } else if (negative) {
      result.bits ^= 1ULL << (result.kind == Term::Kind::f32 ? 31 : 63);
    }
    return result;
  }

  std::uint64_t offset() { return lexer_.take("+") || lexer_.at("-") ? expression(0) : 0; }

  // Of integers, as macros in inline PTX leave them: "4 * (16 + 8)".
  std::uint64_t expression(int depth) { return operations(factor(depth), 0, depth); }

  std::uint64_t factor(int depth) {
    check_depth(depth);
    if (lexer_.take("-")) return -factor(depth + 1);
    if (lexer_.take("~")) return ~factor(depth + 1);
    if (lexer_.at(TokenKind::number)) return lexer_.integer();
    if (!lexer_.take("(")) lexer_.fail("an operand");
    const std::uint64_t value = expression(depth + 1);
    lexer_.expect(")");
    return value;
  }

  // Applies the operators that follow `left`, down to those of level `loosest`.
  std::uint64_t operations(std::uint64_t left, std::size_t loosest, int depth) {
    constexpr std::array<std::string_view, 6> levels{"|", "^", "&", "<>", "+-", "*/"};
    for (std::size_t level = levels.size(); level-- > loosest;) {
      while (lexer_.at(TokenKind::punctuation) &&
             levels[level].find(lexer_.peek().text) != std::string_view::npos) {
        const std::string_view sign = lexer_.take().text;
        if (sign == "<" || sign == ">") lexer_.expect(sign);
        left = apply(sign[0], left, operations(factor(depth), level + 1, depth));
      }
    }
    return left;
  }

  std::uint64_t apply(char sign, std::uint64_t a, std::uint64_t b) const {
    const bool is_shift = sign == '<' || sign == '>';
    // Whether an operand is signed is not kept, and only these two depend on it.
    const bool needs_sign = (sign == '/' || sign == '>') && (a | b) >> 63 != 0;
    if (needs_sign || (sign == '/' && b == 0) || (is_shift && b > 63))
      lexer_.fail("small positive operands before this");
    switch (sign) {
      case '|': return a | b;
      case '^': return a ^ b;
      case '&': return a & b;
      case '<': return a << b;
      case '>': return a >> b;
      case '+': return a + b;
      case '-': return a - b;
      case '*': return a * b;
      default: return a / b;
    }
  }

  Term number() {
    const std::string_view text = lexer_.peek().text;
    const int letter = text.size() > 2 && text[0] == '0' ? text[1] | ' ' : 0;
    Term result{.kind = letter == 'f' ? Term::Kind::f32 : Term::Kind::f64};
    std::from_chars_result read{};
    if (letter == 'f' || letter == 'd') {
      read = std::from_chars(text.begin() + 2, text.end(), result.bits, 16);
    } else if (letter != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
      double value = 0;
      read = std::from_chars(text.begin(), text.end(), value);
      result.bits = std::bit_cast<std::uint64_t>(value);
    } else {
      return {.kind = Term::Kind::integer, .bits = lexer_.integer()};
    }
    if (read.ec != std::errc{} || read.ptr != text.end()) lexer_.fail("a number");
    lexer_.take();
    return result;
  }

  const Index& index_;
  Lexer lexer_;
  SourceLine source_;
  bool is_in_call_ = false;  // Where parentheses hold a list, and not an expression.
  std::uint32_t location_ = 0;
  std::vector<Location> locations_ = {Location{}};
  std::vector<SourceLine> users_lines_ = {SourceLine{}};  // One for each location.
  std::map<std::pair<Position, std::uint32_t>, std::uint32_t> numbers_;
  std::map<Position, std::uint32_t> latest_;
};

}  // namespace

std::optional<std::uint64_t> literal_bits(const Term& term, Type type) {
  if (term.kind == Term::Kind::integer) {
    if (type == Type::pred) return term.bits != 0 ? ~0ULL : 0;
    if (!is_float(type) || term.bits == 0) return term.bits;
  } else if (term.kind == Term::Kind::f32) {
    const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(term.bits));
    if (type == Type::f64) return std::bit_cast<std::uint64_t>(static_cast<double>(value));
    if (size_of(type) == 4) return term.bits;
  } else if (term.kind == Term::Kind::f64) {
    const auto value = std::bit_cast<double>(term.bits);
    if (type == Type::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
    if (size_of(type) == 8) return term.bits;
  }
  return std::nullopt;
}

Function parse_function(const Index& index, const Index::Item& item) {
  return Parser(index, item.excerpt).function();
}

std::optional<Variable> parse_variable(const Index& index, std::string_view name) {
  const Index::Item* item = index.find(name, Index::Kind::variable);
  if (item == nullptr) return std::nullopt;
  std::vector<Variable> variables;
  Parser(index, item->excerpt).declaration(variables);
  const auto found = std::ranges::find(variables, name, &Variable::name);
  if (found == variables.end()) return std::nullopt;
  return std::move(*found);
}

}  // namespace halfcheck::ptx
