#include "ops/declared/distribution.hpp"

#include "ops/common/elementwise.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck {

std::string read_expression(const JsonInput& json, const Op& op) {
  std::string text = to_text(json.scalar());
  json.locate([&] {
    const auto known = joined(names_of(op.dimensions), names_of(op.attributes));
    for (const std::string& name : Expression(text).names()) {
      if (std::ranges::count(known, name) == 0)
        throw InputError(unknown_name("dimension or attribute", name, known));
    }
  });
  return text;
}

Distribution Distribution::read(const JsonInput& json, const Op& op) {
  const JsonInput name = json.is_text() ? json : json.at("kind");
  Distribution found{name.locate([&] {
    return static_cast<Kind>(index_among(
        "kind", name.text(), {"normal", "uniform", "integers", "constant", "every_value"}));
  })};
  std::vector<std::string> keys = {"low", "high"};
  if (found.kind == Kind::normal) keys = {"mean", "std"};
  if (found.kind == Kind::constant) keys = {"value"};
  if (found.kind == Kind::every_value) keys = {};
  if (found.kind == Kind::integers || found.kind == Kind::constant) json.at(keys.back());
  if (json.is_text()) return found;
  json.allow_keys(joined({"kind"}, keys));
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (const auto given = json.find(keys[i]))
      (i == 0 ? found.first : found.second) = read_expression(*given, op);
  }
  return found;
}

void Distribution::fill(InputBuilder& in, const std::string& input) const {
  if (kind == Kind::every_value) return fill_every_value(in, input);
  const auto value_of = [&](const std::string& text) {
    return to_real(Expression(text).evaluate(
        [&](std::string_view name) { return in.problem().kernel_value(name); }));
  };
  const double a = value_of(first);
  const double b = value_of(second);
  in.fill(input, [&](const Cell& cell) {
    if (only_at_ends && cell.col > 0 && cell.col < cell.cols - 1) return 0.0;
    switch (kind) {
      case Kind::normal: return a + b * cell.draw().normal();
      case Kind::uniform: return a + (b - a) * cell.draw().uniform();
      case Kind::integers: return a + static_cast<double>(cell.draw().below(std::llround(b - a)));
      default: return a;
    }
  });
}

}  // namespace halfcheck
