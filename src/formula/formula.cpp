#include "formula/formula.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numbers>
#include <ranges>

#include "formula/idioms.hpp"
#include "formula/syntax.hpp"
#include "formula/term.hpp"
#include "support/text.hpp"

namespace halfcheck::formula {
namespace {

using Form = Syntax::Form;

constexpr std::size_t max_lines = 256;
constexpr std::size_t max_line_length = 4096;

// Gives an InputError that has no place this one.
template <class Action>
auto at(Position position, Action action) {
  try {
    return action();
  } catch (const Mistake&) {
    throw;
  } catch (const InputError& error) {
    throw Mistake(position, error.what());
  }
}

template <class Action>
auto quoting(const std::vector<std::string>& text, Action action) {
  try {
    return action();
  } catch (const Mistake& mistake) {
    const auto [line, column] = mistake.position;
    throw InputError(fmt::format("formula line {}, column {}: {}\n  {}\n  {:>{}}", line, column,
                                 mistake.what(), single_line(text[line - 1]), '^', column));
  }
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

class Interpreter {
 public:
  explicit Interpreter(const Bindings& bindings) : bindings_(bindings), builder_(bindings.dtype) {
    names_ = {{"inf", {Value(infinity)}},
              {"nan", {Value(std::nan(""))}},
              {"pi", {Value(std::numbers::pi)}},
              {"dtype", {bindings.dtype}}};
    names_["unspecified"] = Term::of(builder_.unspecified());
    for (const DTypeInfo& type : all_dtypes()) names_[std::string(type.name)] = {type.dtype};
    for (const auto& [name, dtype] : bindings.types) names_[name] = {dtype};
    for (const auto& [name, value] : bindings.values) names_[name] = {value};
    for (const auto& [name, type] : bindings.inputs)
      names_[name] = Term::of(builder_.input(name, type));
  }

  void run(const Line& line) {
    if (line.targets.empty()) return;
    check_names(line.value);
    const Term value = evaluate(line.value);
    const auto* list = value.as<Term::List>();
    if (line.targets.size() > 1 && (list == nullptr || list->size() != line.targets.size())) {
      throw Mistake(line.value.position,
                    fmt::format("this does not give {} values", line.targets.size()));
    }
    for (std::size_t i = 0; i < line.targets.size(); ++i) {
      const Syntax& target = line.targets[i];
      const Term& term = names_[target.text] = line.targets.size() > 1 ? (*list)[i] : value;
      assigned_[target.text] = target.position;
      if (const auto* array = term.as<Term::Array>()) lines_.push_back({target.text, array->id});
    }
  }

  Graph finish() && {
    std::vector<GraphOutput> outputs;
    for (const auto& wanted : bindings_.outputs) {
      const auto found = assigned_.find(wanted.first);
      if (found == assigned_.end())
        throw InputError(fmt::format("no line of the formula gives the output '{}'", wanted.first));
      outputs.push_back(at(found->second, [&] { return output(wanted.first, wanted.second); }));
    }
    return std::move(builder_).finish(std::move(lines_), std::move(outputs));
  }

 private:
  GraphOutput output(const std::string& name, const TensorType& type) {
    const NodeId id = names_.at(name).node(builder_);
    if (without_ones(builder_.shape(id)) != without_ones(type.shape)) {
      throw InputError(fmt::format("{} has shape {}, but is declared as {}", name,
                                   to_text(builder_.shape(id)), to_text(type.shape)));
    }
    if (type.dtype == DType::boolean && builder_[id].domain != Domain::boolean)
      throw InputError(name + " is declared as bool, so it must be a comparison");
    return {name, as_stored(builder_, id, type.dtype), type};
  }

  // In a branch that this case does not take, too.
  void check_names(const Syntax& syntax) const {
    for (const Syntax& part : syntax.parts) check_names(part);
    if (syntax.form == Form::call) at(syntax.position, [&] { check_function(syntax.text); });
    if (syntax.form != Form::name || names_.contains(syntax.text)) return;
    if (syntax.text == "torch" || syntax.text == "F" || syntax.text == "np")
      throw Mistake(syntax.position, "write the function's name with no prefix");
    const auto names = std::views::keys(names_);
    const std::vector<std::string> known(names.begin(), names.end());
    throw Mistake(syntax.position, unknown_name("name", syntax.text, known));
  }

  Term evaluate(const Syntax& syntax) {
    return at(syntax.position, [&] {
      if (syntax.form == Form::conditional)
        return evaluate(syntax.parts[evaluate(syntax.parts[1]).truth() ? 0 : 2]);
      if (syntax.form == Form::binary && (syntax.text == "and" || syntax.text == "or")) {
        const Term first = evaluate(syntax.parts[0]);
        return first.truth() == (syntax.text == "or") ? first : evaluate(syntax.parts[1]);
      }
      Term::List parts;
      for (const Syntax& part : syntax.parts) parts.push_back(evaluate(part));
      builder_.set_position(syntax.position);
      return combine(syntax, parts);
    });
  }

  Term combine(const Syntax& syntax, const Term::List& parts) {
    switch (syntax.form) {
      case Form::literal: return {syntax.value};
      case Form::name: return names_.at(syntax.text);
      case Form::unary: return unary_operation(builder_, syntax.text, parts[0]);
      case Form::binary: return binary_operation(builder_, syntax.text, parts[0], parts[1]);
      case Form::attribute: return attribute(builder_, parts[0], syntax.text);
      case Form::subscript: return subscript(builder_, parts[0], {parts.begin() + 1, parts.end()});
      case Form::ellipsis: return {Term::Ellipsis{}};
      case Form::slice: {
        const auto bound = [&](int i) { return parts[i].is_none() ? Value() : parts[i].integer(); };
        return {Term::Slice{bound(0), bound(1), bound(2)}};
      }
      case Form::list:
        if (std::ranges::any_of(parts, &Term::as<Term::List>))
          throw InputError("lists do not nest");
        return {parts};
      case Form::call: {
        std::vector<Argument> arguments;
        for (std::size_t i = 0; i < parts.size(); ++i) {
          const Syntax& part = syntax.parts[i];
          arguments.push_back({part.form == Form::keyword ? part.text : "", parts[i]});
        }
        return call(builder_, syntax.text, arguments);
      }
      default: return parts[0];
    }
  }

  const Bindings& bindings_;
  Builder builder_;
  std::map<std::string, Term, std::less<>> names_;
  std::map<std::string, Position> assigned_;
  std::vector<NamedNode> lines_;
};

}  // namespace

Formula::Formula(std::vector<std::string> lines) : text_(std::move(lines)) {
  if (text_.size() > max_lines)
    throw InputError(fmt::format("a formula's limit is {} lines", max_lines));
  std::vector<Line> parsed;
  for (const std::string& line : text_) {
    const int number = static_cast<int>(parsed.size()) + 1;
    if (line.size() > max_line_length) {
      throw InputError(
          fmt::format("formula line {}: the limit is {} characters", number, max_line_length));
    }
    parsed.push_back(quoting(text_, [&] { return parse_line(line, number); }));
  }
  lines_ = std::make_shared<const std::vector<Line>>(std::move(parsed));
}

Graph Formula::graph(const Bindings& bindings) const {
  return quoting(text_, [&] {
    Interpreter interpreter(bindings);
    for (const Line& line : *lines_) interpreter.run(line);
    return std::move(interpreter).finish();
  });
}

}  // namespace halfcheck::formula
