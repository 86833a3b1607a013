#include <map>

#include "formula/term.hpp"

namespace halfcheck::formula {
namespace {

constexpr double max_integer = 0x1p53;

bool is_number(const Value& value) {
  return !is_null(value) && !std::holds_alternative<std::string>(value);
}

bool is_equal(const Term& a, const Term& b) {
  if (a.is_none() || b.is_none()) return a.is_none() && b.is_none();
  if (a.as<DType>() != nullptr || b.as<DType>() != nullptr) return a.type() == b.type();
  const auto* x = a.as<Value>();
  const auto* y = b.as<Value>();
  if (x == nullptr || y == nullptr || is_number(*x) != is_number(*y))
    throw InputError("these cannot be compared");
  return is_number(*x) ? to_real(*x) == to_real(*y) : *x == *y;
}

// As 15 is, in `word & 15`.
bool is_low_bits_mask(const Term& term) {
  const auto* mask = std::get_if<std::int64_t>(term.as<Value>());
  return mask != nullptr && *mask > 0 && *mask < std::int64_t{1} << 52 &&
         (*mask & (*mask + 1)) == 0;
}

// Integers give integers, as in Python. Real arithmetic that would round is left to the graph,
// since a kernel may do it in f32.
std::optional<Value> folded(std::string_view symbol, const Value& a, const Value& b) {
  if (!is_number(a) || !is_number(b)) return std::nullopt;
  const double x = to_real(a);
  const double y = to_real(b);
  if (symbol == "<") return x < y;
  if (symbol == "<=") return x <= y;
  if (symbol == ">") return x > y;
  if (symbol == ">=") return x >= y;
  if (std::holds_alternative<bool>(a) && std::holds_alternative<bool>(b)) {
    if (symbol == "&") return x * y != 0;
    if (symbol == "|") return x + y != 0;
  }
  if ((symbol == "//" || symbol == "%") && y == 0) throw InputError("this divides by zero");
  const double quotient = std::floor(x / y);
  const std::map<std::string_view, double> results = {
      {"+", x + y},          {"-", x - y},     {"*", x * y},
      {"/", x / y},          {"//", quotient}, {"%", x - y * quotient},
      {"**", std::pow(x, y)}};
  const auto result = results.find(symbol);
  if (result == results.end()) return std::nullopt;
  const double value = result->second;
  const bool is_whole = !std::holds_alternative<double>(a) && !std::holds_alternative<double>(b) &&
                        symbol != "/" && !(symbol == "**" && y < 0);
  if (is_whole && std::abs(value) <= max_integer) return static_cast<std::int64_t>(value);
  const bool is_exact = fits_f32(x) && fits_f32(y) && fits_f32(value);
  return is_exact ? std::optional<Value>(value) : std::nullopt;
}

}  // namespace

Term unary_operation(Builder& builder, std::string_view symbol, const Term& x) {
  if (symbol == "not") return {Value(!x.truth())};
  if (symbol == "~") return Term::of(builder.elementwise(Kind::logical_not, {x.node(builder)}));
  const auto* value = x.as<Value>();
  if (value == nullptr || !is_number(*value)) {
    const NodeId id = x.node(builder);
    return Term::of(symbol == "+" ? id : builder.elementwise(Kind::negate, {id}));
  }
  if (symbol == "+") return x;
  if (const double* real = std::get_if<double>(value)) return {Value(-*real)};
  return binary_operation(builder, "-", {Value(std::int64_t{0})}, x);
}

Term binary_operation(Builder& builder, std::string_view symbol, const Term& a, const Term& b) {
  if (symbol == "is" || symbol == "is not") {
    if (!b.is_none()) throw InputError("`is` compares only with None");
    return {Value(a.is_none() == (symbol == "is"))};
  }
  const bool has_array = a.as<Term::Array>() != nullptr || b.as<Term::Array>() != nullptr;
  if ((symbol == "==" || symbol == "!=") && !has_array)
    return {Value(is_equal(a, b) == (symbol == "=="))};
  if (symbol == "<<" || symbol == ">>") {
    const Term scale = binary_operation(builder, "**", {Value(std::int64_t{2})}, b);
    return binary_operation(builder, symbol == "<<" ? "*" : "//", a, scale);
  }
  if (symbol == "&" && is_low_bits_mask(b))
    return binary_operation(builder, "%", a, {Value(b.integer() + 1)});
  if (a.as<Value>() != nullptr && b.as<Value>() != nullptr) {
    if (const auto value = folded(symbol, *a.as<Value>(), *b.as<Value>())) return {*value};
  }

  using enum Kind;
  static const std::map<std::string_view, Kind> kinds = {
      {"+", add},           {"-", subtract},  {"*", multiply}, {"/", divide},
      {"//", floor_divide}, {"%", remainder}, {"**", power},   {"&", logical_and},
      {"|", logical_or},    {"<", less},      {">", less},     {"<=", less_equal},
      {">=", less_equal},   {"==", equal},    {"!=", equal}};
  std::vector<NodeId> operands = {a.node(builder), b.node(builder)};
  if (symbol == "@") return Term::of(builder.matmul(operands[0], operands[1]));
  if (symbol.starts_with('>')) std::swap(operands[0], operands[1]);
  const NodeId result = builder.elementwise(kinds.at(symbol), std::move(operands));
  return Term::of(symbol == "!=" ? builder.elementwise(logical_not, {result}) : result);
}

}  // namespace halfcheck::formula
