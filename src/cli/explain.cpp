#include <utility>

#include "cli/commands.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::size_t margin = 12;

void print_entry(std::string_view label, const std::string& text) {
  constexpr std::size_t width = 100;
  if (text.empty()) return;
  std::string line = fmt::format("{:<{}}", label, margin);
  for (const std::string& word : split(text, ' ')) {
    if (line.size() + word.size() >= width) {
      fmt::print("{}\n", line);
      line.assign(margin, ' ');
    }
    line += " " + word;
  }
  fmt::print("{}\n", line);
}

// Its lines are never wrapped, so that they can be copied into a spec.
void print_formula(const Op& op) {
  if (!op.formula) {
    return print_entry("formula", op.judge ? "None, as there is no one right answer."
                                           : "None: a reference command defines the op.");
  }
  std::string_view label = "formula";
  for (const std::string& line : op.formula->text())
    fmt::print("{:<{}} {}\n", std::exchange(label, ""), margin, single_line(line));
}

std::string describe(const ElementType& type) {
  if (const auto* fixed = std::get_if<DType>(&type)) return " (" + name_of(*fixed) + ")";
  if (const auto* named = std::get_if<NamedBy>(&type)) return " (" + named->attribute + ")";
  constexpr std::array by_role = {"", " (i64 or i32)", " (any float type)"};
  return by_role.at(static_cast<std::size_t>(std::get<Role>(type)));
}

std::string describe(const Operand& operand) {
  return fmt::format("{}[{}]{}{}", operand.name, join(operand.shape), describe(operand.type),
                     operand.optional ? " (optional)" : "");
}

std::string describe(const Attribute& attribute) {
  const std::string choices =
      attribute.choices.empty() ? "" : " (" + join(attribute.choices, "|") + ")";
  return attribute.name + "=" + to_text(attribute.fallback) + choices;
}

template <class Item>
std::string describe_all(const std::vector<Item>& items) {
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const Item& item : items) parts.push_back(describe(item));
  return join(parts);
}

}  // namespace

Exit explain_command(const Op& op) {
  const DType dtype = op.supports(DType::f16) ? DType::f16 : op.dtypes.front();
  const auto case_count = [&](Size size) { return standard_cases(op, dtype, size, 1).size(); };
  print_entry("op", op.name);
  print_entry("meaning", op.meaning);
  print_entry("dtypes", join(names_of(op.dtypes)));
  print_entry("dimensions", join(names_of(op.dimensions)));
  print_entry("inputs", describe_all(op.inputs));
  print_entry("attributes", describe_all(op.attributes));
  print_entry(op.outputs.size() > 1 ? "outputs" : "output", describe_all(op.outputs));
  print_formula(op);
  print_entry("baseline", op.baseline);
  print_entry("contract", Contract{}.describe());
  print_entry("patterns", join(names_of(op.patterns)));
  print_entry(
      "cases",
      fmt::format(
          "{} smoke, {} standard and {} full in {}; `halfcheck list --cases --op {}` prints them",
          case_count(Size::smoke), case_count(Size::standard), case_count(Size::full),
          name_of(dtype), op.name));
  return Exit::passed;
}

}  // namespace halfcheck
