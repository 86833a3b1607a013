#include "draft/questions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ops/case_list.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck::draft {
namespace {

bool is_size(const Parameter& p) {
  return !p.is_pointer && p.dtype && is_integer(*p.dtype) && p.fallback.empty() &&
         !suggests(p.name, "thread block stride offset");
}

// Sizes are likely in the op's order. Where they are too few, the first dimensions are left to the
// grid; where they are too many, the first multiply a dimension, and may be 1.
Texts likely_sizes(const Sketch& sketch) {
  Texts dimensions;
  for (const Dimension& dimension : sketch.op->dimensions) {
    if (dimension.typical > 1 && !sketch.passes(dimension.name))
      dimensions.push_back(dimension.name);
  }
  Texts likely(sketch.values.size());
  for (std::size_t i = likely.size(); i-- > 0 && !dimensions.empty();) {
    if (!sketch.values[i].empty() || !is_size(sketch.function->parameters[i])) continue;
    likely[i] = dimensions.back();
    dimensions.pop_back();
  }
  return likely;
}

Question number_question(const Sketch& sketch, std::size_t i, const std::string& likely) {
  const Parameter& p = sketch.function->parameters[i];
  const std::string first = suggests(p.name, "thread block") ? "256" : "1";
  Texts values = joined(Texts{likely, first, "0"}, joined(names_of(sketch.op->dimensions), {"32"}));
  if (sketch.function->is_generic(p) || (p.dtype && is_float(*p.dtype))) values = {"1.0", "0.0"};
  if (p.dtype == DType::boolean) values = {"false", "true"};
  if (!p.dtype && !sketch.function->is_generic(p))
    values = {sketch.function->is_kernel ? "0" : "{}"};
  if (!p.fallback.empty() && !sketch.function->is_kernel) values = {p.fallback};
  Question question;
  std::set<std::string> seen = {""};
  for (const std::string& value : values) {
    if (seen.insert(value).second)
      question.push_back({"", [=](Sketch& s) { s.values[i] = value; }});
  }
  return question;
}

// Smaller grids come first, since a kernel that checks its bounds passes on one that is too large.
void add_launches(const Texts& shape, bool has_dynamic_shared, Question& question) {
  const std::string all = product(shape);
  const std::string rows = product({shape.begin(), shape.end() - 1});
  const std::string& width = shape.back();
  const auto add = [&](const std::string& words, const Texts& grid, const Texts& block,
                       const std::string& condition = "") {
    const auto apply = [=](Sketch& s) {
      s.grid = grid;
      s.block = block;
      if (has_dynamic_shared) s.json["shared"] = json_text(fmt::format("8 * {}", product(block)));
      if (!condition.empty()) s.conditions.push_back(condition);
    };
    question.push_back({"the launch has " + words +
                            (has_dynamic_shared ? ", and 8 bytes of shared memory a thread" : ""),
                        apply, !condition.empty()});
  };
  const auto cdiv = [](const std::string& a, int b) { return fmt::format("cdiv({}, {})", a, b); };
  if (shape.size() > 1) {
    add("a thread for each row", {cdiv(rows, 256)}, {"256"});
    add("a warp for each row", {cdiv(rows, 8)}, {"256"});
    for (const char* threads : {"256", "32", "128", "1024"})
      add("a block for each row", {rows}, {threads});
  }
  for (const int each : {8, 4, 2, 1}) {
    add("a thread for each " + (each > 1 ? counted(each, "element") : "element"),
        {cdiv(all, 256 * each)}, {"256"});
  }
  if (shape.size() == 1) return;
  for (const int side : {16, 32}) {
    const Texts square(2, std::to_string(side));
    add("a thread for each element", {cdiv(width, side), cdiv(rows, side)}, square);
    add("a thread for each element", {cdiv(rows, side), cdiv(width, side)}, square);
  }
  add("a block as wide as a row", {rows}, {width}, width + " <= 1024");
  for (const int each : {1, 2, 4, 8}) {
    add("a block for each row of one width", {rows}, {std::to_string(256 / each)},
        width + " == 256");
  }
}

Question launch_question(const Sketch& sketch) {
  const Op& op = *sketch.op;
  const auto& words = sketch.function->words;
  std::vector<Texts> shapes = {plain_shape(op, op.main_output())};
  if (!op.inputs.empty() && plain_shape(op, op.inputs.front()) != shapes.front())
    shapes.push_back(plain_shape(op, op.inputs.front()));
  std::ranges::stable_sort(shapes, std::greater(), &Texts::size);
  Question question;
  for (const Texts& shape : shapes) {
    if (!shape.empty() || question.empty())
      add_launches(shape.empty() ? Texts{"1"} : shape, words.contains("extern"), question);
  }
  return question;
}

// Its default, and then each other value that the op's own cases give it.
Question attribute_question(const Op& op, const Attribute& attribute,
                            const std::vector<Case>& cases) {
  constexpr std::size_t most = 8;
  std::set<Value> seen = {attribute.fallback, Value()};
  const auto spelled = [&](const Value& value) {
    const bool is_text = std::holds_alternative<std::string>(value);
    return fmt::format("{0} == {2}{1}{2}", attribute.name, to_text(value), is_text ? "'" : "");
  };
  Question question = {{"", [](Sketch&) {}}};
  const auto types_output = [&](const Operand& output) {
    return output.type == ElementType(NamedBy{attribute.name});
  };
  if (attribute.always_varied || std::ranges::any_of(op.outputs, types_output)) return question;
  for (const Case& recipe : cases) {
    const Value& value = recipe.values.at(attribute.name);
    if (question.size() == most || !seen.insert(value).second) continue;
    question.push_back(
        {"it computes the op with " + spelled(value),
         [condition = spelled(value)](Sketch& s) { s.conditions.push_back(condition); }});
  }
  return question;
}

}  // namespace

std::vector<Question> open_questions(const Sketch& sketch) {
  const Op& op = *sketch.op;
  std::vector<Question> questions;
  if (sketch.function->is_kernel) questions.push_back(launch_question(sketch));
  const Texts likely = likely_sizes(sketch);
  for (std::size_t i = 0; i < likely.size(); ++i) {
    if (sketch.values[i].empty()) questions.push_back(number_question(sketch, i, likely[i]));
  }
  const std::vector<Case> cases = standard_cases(op, op.dtypes.front(), Size::standard, 1);
  for (const Attribute& attribute : op.attributes) {
    if (!sketch.passes(attribute.name))
      questions.push_back(attribute_question(op, attribute, cases));
  }
  for (const Operand& output : op.outputs) {
    const bool starts_as_input =
        op.updates_in_place(output.name) ||
        (&output == &op.main_output() && sketch.json.contains("out_starts_as"));
    if (starts_as_input || !sketch.passes(output.name)) continue;
    questions.push_back({{"", [](Sketch&) {}},
                         {"it adds to " + output.name + ", which starts as zeros",
                          [name = output.name](Sketch& s) { s.zeroed.push_back(name); }}});
  }
  return questions;
}

Texts plain_shape(const Op& op, const Operand& tensor) {
  const Case typical(op, op.dtypes.front(), "");
  Texts shape;
  for (const std::string& extent : tensor.shape) {
    const std::string folded = folded_name(extent);
    const Expression expression(folded.empty() ? extent : folded);
    const Value size = expression.evaluate([&](auto name) { return typical.kernel_value(name); });
    const Texts names = expression.names();
    const auto name = std::ranges::find_if(names, [&](const std::string& each) {
      return op.has_dimension(each) && typical.values.at(each) == size && size != Value(1);
    });
    if (name != names.end()) shape.push_back(*name);
  }
  return shape;
}

std::string product(const Texts& factors) { return factors.empty() ? "1" : join(factors, " * "); }

}  // namespace halfcheck::draft
