#include "manifest/manifest_terms.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "manifest/scope.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::string_view name_characters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

std::string trimmed(std::string_view text) { return join(split(text, '\0')); }

std::optional<DType> parse_argument_type(const std::string& text) {
  if (text == "T") return std::nullopt;
  try {
    return parse_dtype(text);
  } catch (const InputError&) {
    throw InputError(unknown_name(
        "type", text, {"i32", "i64", "u32", "u64", "bool", "f32", "f64", "f16", "bf16", "T"}));
  }
}

void check_choice(const Op& op, const std::string& name, const std::string& text) {
  if (name.ends_with("dtype") && name_of(parse_dtype(text)) != text) {
    throw InputError(
        fmt::format("in an expression, spell '{}' as '{}'", text, name_of(parse_dtype(text))));
  }
  const Attribute* attribute = op.find_attribute(name);
  if (name == "pattern" && attribute == nullptr &&
      std::ranges::count(names_of(op.patterns), text) == 0) {
    throw InputError(unknown_name(name, text, names_of(op.patterns)));
  }
  if (attribute != nullptr && std::ranges::count(attribute->choices, text) == 0) {
    throw InputError(unknown_name(name, text, attribute->choices));
  }
}

}  // namespace

void TermReader::declare(const std::string& name, const JsonInput& place) {
  if (name.empty() || name.find_first_not_of(name_characters) != std::string::npos ||
      std::isdigit(name[0]) != 0) {
    place.fail("a name is made of letters, digits and _, and does not start with a digit");
  }
  std::vector<std::string> taken = Scope::given_names(*manifest_->op);
  taken.insert(taken.end(), {"null", "true", "false"});
  if (std::ranges::count(taken, name) > 0 || !declared_.insert(name).second) {
    place.fail(fmt::format("the name '{}' is taken", name));
  }
  constexpr std::size_t most = 200;
  if (declared_.size() > most) place.fail(fmt::format("more than {} names", most));
}

void TermReader::define_struct(const std::string& name, const JsonInput& fields) {
  declare(name, fields);
  for (const JsonInput& item : fields.items()) structs_[name].push_back(field(item));
  if (!structs_.contains(name)) fields.fail("a struct needs at least one field");
}

Expression TermReader::expression(const JsonInput& input) {
  return parse(to_text(input.scalar()), input);
}

Expression TermReader::number(const JsonInput& input) {
  if (is_null(input.scalar())) input.fail("expected a number or an expression, not null");
  return parse(to_text(input.scalar()), input, true);
}

TypedExpression TermReader::typed_expression(const JsonInput& input) {
  const std::string text = input.text();
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos) input.fail("expected TYPE:expression, such as 'f32:rows'");
  return {type(trimmed(text.substr(0, colon)), input), parse(text.substr(colon + 1), input)};
}

std::optional<DType> TermReader::type(const std::string& text, const JsonInput& place) {
  const std::optional<DType> dtype = place.locate([&] { return parse_argument_type(text); });
  has_type_t_ |= !dtype;
  return dtype;
}

EntryName TermReader::entry_name(const JsonInput& input) {
  const std::string text = input.text();
  if (trimmed(text).empty()) input.fail("expected the name of a kernel");
  if (text.find_first_of("\r\n") != std::string::npos) input.fail("expected a single line");
  EntryName pieces;
  std::size_t done = 0;
  for (std::size_t open = 0; (open = text.find('{', done)) != std::string::npos;) {
    const std::size_t close = text.find('}', open);
    if (close == std::string::npos) input.fail("a '{' has no '}'");
    pieces.emplace_back(text.substr(done, open - done));
    pieces.emplace_back(parse(text.substr(open + 1, close - open - 1), input));
    done = close + 1;
  }
  pieces.emplace_back(text.substr(done));
  return pieces;
}

Argument TermReader::argument(const JsonInput& input) {
  const std::string text = to_text(input.scalar());
  if (structs_.contains(text)) return {text, structs_.at(text), true};
  return {text, {field(input)}};
}

Pointer TermReader::pointer_to(const std::string& buffer) {
  pointed_to_.insert(buffer);
  const Operand* tensor = manifest_->find_operand(buffer);
  return {.buffer = buffer, .holds_indices = tensor != nullptr && tensor->has_role(Role::index)};
}

bool TermReader::mentions(std::string_view name) const {
  return std::ranges::any_of(
      uses_, [&](const Use& use) { return std::ranges::count(use.expression.names(), name) > 0; });
}

bool TermReader::depends_on_dtype() const {
  return has_type_t_ || mentions("T") || mentions("O") || mentions("dtype") ||
         mentions("dtype_size") || mentions("max_exact_integer");
}

void TermReader::check_expressions() const {
  for (const Use& use : uses_) use.place.locate([&] { check_names(use.expression); });
  for (const Use& use : uses_) {
    // A stride follows from a shape, so no shape may follow from a stride.
    for (const auto& [name, tensor] : manifest_->tensors) {
      const auto is_this = [&](const Expression& extent) {
        return extent.text() == use.expression.text();
      };
      if (std::ranges::any_of(tensor.shape, is_this) &&
          !manifest_->strides_in(use.expression).empty())
        use.place.fail("a shape cannot use stride()");
    }
  }

  const Case typical(*manifest_->op, manifest_->dtypes.front(), "");
  const Scope scope(*manifest_, typical, 0);
  for (const Use& use : uses_) {
    use.place.locate([&] {
      try {
        const Value value = scope.evaluate(use.expression);
        if (use.is_number && !is_null(value)) to_real(value);
      } catch (const ArithmeticError&) {
        return;  // That only puts the typical case outside the manifest's reach.
      }
    });
  }
}

Expression TermReader::parse(const std::string& text, const JsonInput& place, bool is_number) {
  Expression parsed = place.locate([&] { return Expression(text); });
  uses_.push_back({parsed, place, is_number});
  return parsed;
}

Field TermReader::field(const JsonInput& input) {
  const std::string text = trimmed(to_text(input.scalar()));
  const std::size_t mark = text.find_first_of(":+");
  if (mark != std::string::npos && text[mark] == ':') return typed_expression(input);

  Pointer pointer = pointer_to(trimmed(text.substr(0, mark)));
  if (mark != std::string::npos) pointer.offset = parse(text.substr(mark + 1), input, true);
  std::vector<std::string> known = buffer_names();
  if (std::ranges::count(known, pointer.buffer) > 0) return pointer;

  if (!std::holds_alternative<std::string>(parse_value(text)) ||
      std::ranges::count(Scope::given_names(*manifest_->op), text) > 0 ||
      manifest_->definitions.contains(text) || text.starts_with("stride(")) {
    input.fail(fmt::format("a number needs its type, as in 'i32:{0}' or 'f32:{0}'", text));
  }
  for (const auto& [name, fields] : structs_) known.push_back(name);
  input.fail(unknown_name("tensor", pointer.buffer, known));
}

std::vector<std::string> TermReader::buffer_names() const {
  const auto declared = std::views::keys(manifest_->tensors);
  std::vector<std::string> names(declared.begin(), declared.end());
  for (const Operand& output : manifest_->op->outputs) names.push_back(output.name);
  for (const Operand& input : manifest_->op->inputs) names.push_back(input.name);
  for (const auto& [name, scratch] : manifest_->scratch) names.push_back(name);
  names.emplace_back("null");
  return names;
}

std::map<std::string, Axis, std::less<>> TermReader::strides() const {
  std::map<std::string, Axis, std::less<>> all;
  for (const Use& use : uses_) {
    for (const std::string& name : use.expression.names()) {
      if (name.starts_with("stride(")) all[name] = use.place.locate([&] { return axis_in(name); });
    }
  }
  return all;
}

Axis TermReader::axis_in(const std::string& stride) const {
  const std::size_t open = stride.find('(') + 1;
  const std::vector<std::string> parts = split(stride.substr(open, stride.size() - open - 1), ',');
  const std::string& tensor = parts.at(0);
  const Operand* operand = manifest_->find_operand(tensor);
  const auto given = manifest_->tensors.find(tensor);
  if (manifest_->scratch.contains(tensor)) throw InputError(stride + ": scratch has no strides");
  if (operand == nullptr && given == manifest_->tensors.end())
    throw InputError(unknown_name("tensor", tensor, buffer_names()));
  if (operand != nullptr && !pointed_to_.contains(tensor)) {
    throw InputError(fmt::format(
        "{}: no launch is given '{}', so ask for the stride of the tensor that is given", stride,
        tensor));
  }
  const auto rank = static_cast<std::int64_t>(operand != nullptr ? operand->shape.size()
                                                                 : given->second.shape.size());
  const std::int64_t number = to_integer(parse_value(parts.at(1)));
  if (number < -rank || number >= rank)
    throw InputError(fmt::format("{}: '{}' has {}", stride, tensor, counted(rank, "dimension")));
  return {tensor, static_cast<std::size_t>((number + rank) % rank)};
}

void TermReader::check_names(const Expression& expression) const {
  std::vector<std::string> known = Scope::given_names(*manifest_->op);
  for (const auto& [name, definition] : manifest_->definitions) known.push_back(name);
  for (const std::string& name : expression.names()) {
    if (manifest_->strides_asked.contains(name) || manifest_->typed_by(name) != nullptr) continue;
    if (std::ranges::count(known, name) == 0) throw InputError(unknown_name("name", name, known));
    if (manifest_->is_circular(name))
      throw InputError(fmt::format("'{}' is defined in terms of itself", name));
  }
  for (const auto& [name, text] : expression.text_comparisons()) {
    check_choice(*manifest_->op, name, text);
  }
}

}  // namespace halfcheck
