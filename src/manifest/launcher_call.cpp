#include "manifest/launcher_call.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "manifest/tensor_plan.hpp"
#include "support/text.hpp"
#include "toolchain/cuda_text.hpp"

namespace halfcheck {
namespace {

using cuda_text::is_name;
using cuda_text::Tokens;

std::string code_in(const JsonInput& input) {
  std::vector<std::string> lines;
  for (const JsonInput& line : input.is_array() ? input.items() : std::vector{input})
    lines.push_back(line.text());
  return join(lines, "\n");
}

class CallReader {
 public:
  CallReader(const JsonInput& input, const Manifest& manifest, TermReader& terms)
      : input_(input), manifest_(manifest), terms_(terms) {}

  KernelCall read() {
    if (tokens_.empty()) input_.fail("expected C++ that calls a launcher");
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      if (const std::optional<std::size_t> last = placeholder_at(i)) {
        replace(i, *last, terms_.parse(between(i, *last), input_));
        i = *last;
      } else if (const std::optional<std::size_t> close = stride_at(i)) {
        const std::string name = fmt::format("halfcheck_stride_{}", call_.arguments.size());
        add_number(name, "stride(" + between(i + 1, *close) + ")");
        replace(i, *close, name);
        i = *close;
      } else if (may_be_variable(i)) {
        add_variable(std::string(tokens_[i]));
      } else {
        follow_brackets(tokens_[i]);
      }
    }
    if (!open_brackets_.empty())
      input_.fail(fmt::format("a '{}' is not closed", open_brackets_[0]));
    call_.entry.emplace_back(code_.substr(copied_));
    return std::move(call_);
  }

 private:
  std::string_view token(std::size_t i) const { return i < tokens_.size() ? tokens_[i] : ";"; }
  std::size_t start_of(std::size_t i) const { return tokens_[i].data() - code_.data(); }
  std::string between(std::size_t open, std::size_t close) const {
    return code_.substr(start_of(open) + 1, start_of(close) - start_of(open) - 1);
  }

  void replace(std::size_t first, std::size_t last, EntryName::value_type piece) {
    call_.entry.emplace_back(code_.substr(copied_, start_of(first) - copied_));
    call_.entry.push_back(std::move(piece));
    copied_ = start_of(last) + 1;
  }

  // A stray bracket would end the generated function, and nvcc would blame code that nobody wrote.
  void follow_brackets(std::string_view bracket) {
    constexpr std::string_view openers = "([{";
    if (bracket.size() != 1) return;
    if (openers.find(bracket) != std::string_view::npos) open_brackets_ += bracket;
    const std::size_t kind = std::string_view(")]}").find(bracket);
    if (kind == std::string_view::npos) return;
    if (!open_brackets_.ends_with(openers[kind]))
      input_.fail(fmt::format("a '{}' closes no '{}'", bracket, openers[kind]));
    open_brackets_.pop_back();
  }

  // In the op's typical case. Nothing if it has none there, or is a mistake, which is found later.
  std::optional<Value> typical_value(const std::string& text) const try {
    const Expression expression(text);
    for (const Expression* reached : manifest_.expand(expression)) {
      for (const std::string& name : reached->names()) {
        if (manifest_.is_circular(name)) return std::nullopt;
      }
    }
    const Case typical(*manifest_.op, manifest_.op->dtypes.front(), "");
    return Scope(manifest_, typical, 0).evaluate(expression);
  } catch (const InputError&) {
    return std::nullopt;
  }

  // Whether the token follows a `<`, or a comma in the list that one opens.
  bool starts_template_argument(std::size_t i) const {
    if (token(i - 1) != "<" && token(i - 1) != ",") return false;
    for (int depth = 0; i-- > 0 && token(i) != ";" && depth >= 0;) {
      const std::string_view each = token(i);
      if (each == "<" && depth == 0) return token(i - 1) != "<";
      if (each == ")" || each == "]" || each == "}" || (each == ">" && token(i - 1) != "-"))
        ++depth;
      if (each == "(" || each == "[" || each == "{" || each == "<") --depth;
    }
    return false;
  }

  // Where it closes. C++ has no braces in these two places, but for a rare `S s{choice}`.
  std::optional<std::size_t> placeholder_at(std::size_t i) const {
    if (token(i) != "{") return std::nullopt;
    std::size_t close = i + 1;
    while (close < tokens_.size() && token(close) != "{" && token(close) != "}") ++close;
    if (token(close) != "}") return std::nullopt;
    const bool is_text =
        std::holds_alternative<std::string>(typical_value(between(i, close)).value_or(Value()));
    const bool is_literal = close == i + 2 && !is_name(token(i + 1));
    if (is_text && !is_literal) return close;
    const bool ends_argument = token(close + 1) == "," || token(close + 1) == ">";
    return ends_argument && starts_template_argument(i) ? std::optional(close) : std::nullopt;
  }

  bool is_qualified(std::size_t i) const {
    return token(i - 1) == "." || token(i - 1) == "::" ||
           (token(i - 1) == ">" && token(i - 2) == "-");
  }

  bool is_buffer(std::string_view name) const {
    return name != "null" && std::ranges::count(buffers_, name) > 0;
  }

  std::optional<std::size_t> stride_at(std::size_t i) const {
    if (token(i) != "stride" || is_qualified(i) || token(i + 1) != "(" || !is_buffer(token(i + 2)))
      return std::nullopt;
    const std::size_t close = cuda_text::closer(tokens_, i + 1);
    return close < tokens_.size() ? std::optional(close) : std::nullopt;
  }

  bool may_be_variable(std::size_t i) const {
    return is_name(token(i)) && !is_qualified(i) && token(i + 1) != "::" && token(i + 1) != "(";
  }

  void add_variable(const std::string& name) {
    if (std::ranges::count(call_.arguments, name, &Argument::text) > 0) return;
    if (is_buffer(name)) return call_.arguments.push_back({name, {terms_.pointer_to(name)}});
    if (manifest_.definitions.contains(name) || std::ranges::count(given_, name) > 0)
      add_number(name, name);
  }

  void add_number(const std::string& name, const std::string& text) {
    if (const std::optional<DType> dtype = type_of(text))
      call_.arguments.push_back({name, {TypedExpression{dtype, terms_.parse(text, input_)}}});
  }

  // Nothing for text, which can only be a placeholder.
  std::optional<DType> type_of(const std::string& text) const {
    const std::optional<Value> typical = typical_value(text);
    const auto holds = [&]<class Kind>(const Kind&) {
      return typical && std::holds_alternative<Kind>(*typical);
    };
    if (const Attribute* attribute = manifest_.op->find_attribute(text)) {
      if (attribute->kind == Attribute::Kind::flag) return DType::boolean;
      return attribute->kind == Attribute::Kind::real ? DType::f64 : DType::i64;
    }
    if (holds(std::string())) return std::nullopt;
    if (holds(bool())) return DType::boolean;
    return holds(double()) || reaches_a_real(text) ? DType::f64 : DType::i64;
  }

  // Such a definition may be whole in the typical case, and not in another.
  bool reaches_a_real(const std::string& name) const {
    const auto definition = manifest_.definitions.find(name);
    if (definition == manifest_.definitions.end()) return false;
    return std::ranges::any_of(manifest_.expand(definition->second), [](const Expression* each) {
      return std::ranges::any_of(each->literals(), [](const Value& literal) {
        return std::holds_alternative<double>(literal);
      });
    });
  }

  const JsonInput& input_;
  const Manifest& manifest_;
  TermReader& terms_;
  std::vector<std::string> buffers_ = terms_.buffer_names();
  std::vector<std::string> given_ = Scope::given_names(*manifest_.op);
  std::string code_ = code_in(input_);
  std::vector<std::string_view> tokens_ = cuda_text::own_tokens(code_);
  std::size_t copied_ = 0;
  std::string open_brackets_;
  KernelCall call_{.place = input_.place(),
                   .grid = {Expression("1")},
                   .block = {Expression("1")},
                   .is_launcher = true};
};

std::string cpp_type(const Field& field, const Scope& scope) {
  const auto* pointer = std::get_if<Pointer>(&field);
  if (pointer == nullptr)
    return std::string(info(*std::get<TypedExpression>(field).dtype).cuda_type);
  const std::string_view element = info(buffer_dtype(scope, pointer->buffer)).cuda_type;
  const bool is_bytes = element.empty() || is_packed(scope, pointer->buffer);
  return std::string(is_bytes ? "unsigned char" : element) + '*';
}

}  // namespace

KernelCall read_launcher_call(const JsonInput& code, const Manifest& manifest, TermReader& terms) {
  return CallReader(code, manifest, terms).read();
}

std::string launcher_parameters(const KernelCall& call, const Scope& scope) {
  std::vector<std::string> parameters;
  parameters.reserve(call.arguments.size());
  for (const Argument& argument : call.arguments)
    parameters.push_back(cpp_type(argument.fields.front(), scope) + ' ' + argument.text);
  return '(' + join(parameters) + ")\n";
}

}  // namespace halfcheck
