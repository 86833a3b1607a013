#include "spec/declaration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ops/case_graph.hpp"
#include "ops/declared/derived_cases.hpp"
#include "ops/declared/estimated_reference.hpp"
#include "spec/reference_command.hpp"
#include "subjects/command_subject.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::size_t most_names = 64;

// Names go into case ids and expressions.
std::string checked_name(const std::string& name, const JsonInput& where) {
  const bool is_word =
      !name.empty() && name.size() <= 64 &&
      std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (!is_word)
    where.fail(fmt::format("'{:.80}' is not a name of lowercase letters, digits and _", name));
  return name;
}

using Members = std::vector<std::pair<std::string, JsonInput>>;

Members checked_members(const JsonInput& object, Members members) {
  if (members.size() > most_names) object.fail(fmt::format("the limit is {} names", most_names));
  for (const auto& member : members) checked_name(member.first, object);
  return members;
}

Members named_members(const JsonInput& op, const std::string& key) {
  const std::optional<JsonInput> object = op.find(key);
  return object ? checked_members(*object, object->members()) : Members();
}

bool lists_numbers(const JsonInput& json) {
  return json.is_array() && !json.items().empty() && !json.items().front().is_text();
}

Attribute read_attribute(const std::string& name, const JsonInput& fallback) {
  using enum Attribute::Kind;
  if (lists_numbers(fallback)) {
    const auto is_whole = [](const JsonInput& item) {
      return std::holds_alternative<std::int64_t>(item.scalar());
    };
    const std::vector<JsonInput> items = fallback.items();
    if (std::ranges::all_of(items, is_whole)) return {name, integer, items.front().scalar()};
    return {name, real, items.front().real()};
  }
  if (fallback.is_text())
    fallback.fail("give a number, true or false, or a list of choices or of numbers");
  if (fallback.is_array()) {
    Attribute attribute{name, choice};
    for (const JsonInput& item : fallback.items())
      attribute.choices.push_back(checked_name(item.text(), item));
    if (attribute.choices.empty()) fallback.fail("the list of choices is empty");
    attribute.fallback = attribute.choices.front();
    return attribute;
  }
  const Value value = fallback.scalar();
  if (std::holds_alternative<bool>(value)) return {name, flag, value};
  if (std::holds_alternative<std::int64_t>(value)) return {name, integer, value};
  return {name, real, fallback.real()};
}

DType stored_dtype(const std::string& text) {
  const DType dtype = parse_dtype(text);
  if (dtype == DType::f64)
    throw InputError("f64 is the references' own type; give f32 or narrower");
  return dtype;
}

ElementType read_type(const std::string& text, const Op& op) {
  const std::string name = lowercase(text);
  if (name == "dtype") return Role::value;
  if (name == "index") return Role::index;
  if (const Attribute* attribute = op.find_attribute(name)) {
    if (attribute->choices.empty()) throw InputError("the attribute must be a list of types");
    for (const std::string& choice : attribute->choices) stored_dtype(choice);
    return NamedBy{name};
  }
  std::vector<std::string> names = {"dtype", "index"};
  for (const DTypeInfo& each : all_dtypes()) names.emplace_back(each.name);
  try {
    parse_dtype(text);
  } catch (const InputError&) {
    throw InputError(unknown_name("type", text, names));
  }
  return stored_dtype(text);
}

Operand read_operand(const std::string& name, const JsonInput& json, const Op& op) {
  Operand operand{name};
  for (const JsonInput& extent : (json.is_array() ? json : json.at("shape")).items())
    operand.shape.push_back(read_expression(extent, op));
  if (const Operand* updated = op.find_input(name)) operand.type = updated->type;
  if (json.is_array()) return operand;
  if (const std::optional<JsonInput> type = json.find("type"))
    operand.type = type->locate([&] { return read_type(type->text(), op); });
  if (const std::optional<JsonInput> optional = json.find("optional"))
    operand.optional = optional->flag();
  return operand;
}

// The short form, in which an attribute `out_dtype` gives the type, as in the built-in ops.
void read_out(const JsonInput& out, Op& op) {
  if (out.is_object()) out.allow_keys({"shape", "type"});
  if (op.find_input("out") != nullptr) out.fail("the name 'out' is taken");
  Operand& output = op.outputs.emplace_back(read_operand("out", out, op));
  if (output.has_role(Role::value) && op.find_attribute("out_dtype") != nullptr)
    output.type = out.locate([&] { return read_type("out_dtype", op); });
}

void read_outputs(const JsonInput& outputs, Op& op) {
  for (const auto& [name, output] : checked_members(outputs, outputs.members_as_written())) {
    if (output.is_object()) output.allow_keys({"shape", "type", "optional"});
    const Operand& added = op.outputs.emplace_back(read_operand(name, output, op));
    if (added.optional && (op.outputs.size() == 1 || op.updates_in_place(name)))
      output.fail("neither the first output nor an updated input can be optional");
  }
  if (op.outputs.empty()) outputs.fail("give at least one output");
}

// Whichever of two keys is there.
JsonInput one_of(const JsonInput& json, const std::string& first, const std::string& second) {
  if (json.find(first).has_value() == json.find(second).has_value())
    json.fail(fmt::format("give either '{}' or '{}'", first, second));
  return json.at(json.find(first) ? first : second);
}

void read_signature(const JsonInput& json, Op& op) {
  for (const auto& [name, typical] : named_members(json, "dimensions")) {
    if (typical.integer() < 1) typical.fail("a typical extent is at least 1");
    op.dimensions.push_back({name, typical.integer()});
  }
  if (op.dimensions.empty()) json.fail("give 'dimensions', each with a typical extent");
  for (const auto& [name, fallback] : named_members(json, "attrs"))
    op.attributes.push_back(read_attribute(name, fallback));
  for (const auto& [name, input] : named_members(json, "inputs")) {
    if (input.is_object()) input.allow_keys({"shape", "type", "values", "optional"});
    op.inputs.push_back(read_operand(name, input, op));
  }
  (json.find("out") ? read_out : read_outputs)(one_of(json, "outputs", "out"), op);

  std::vector<std::string> names =
      joined(joined(names_of(op.dimensions), names_of(op.attributes)), names_of(op.inputs));
  for (const Operand& output : op.outputs) {
    if (!op.updates_in_place(output.name)) names.push_back(output.name);
  }
  std::set<std::string> taken = {"with", "index", "from", "offset", "op", "dtype", "arch"};
  for (const std::string& name : names) {
    if (!taken.insert(name).second) json.fail("the name '" + name + "' is taken");
  }
  if (const std::optional<JsonInput> condition = json.find("requires")) {
    op.check_case = [holds = Expression(read_expression(*condition, op))](const Case& recipe) {
      if (!holds.holds([&](std::string_view name) { return recipe.kernel_value(name); }))
        throw InputError(recipe.op->name + " requires " + holds.text());
    };
  }
}

Distribution read_values(const std::string& input, const JsonInput& json, const Op& op) {
  if (op.find_input(input) == nullptr) json.fail(unknown_name("input", input, names_of(op.inputs)));
  const Distribution values = Distribution::read(json, op);
  if (op.find_input(input)->has_role(Role::index) && !values.gives_integers())
    json.fail(
        "an index takes the kind integers, distinct, sorted, lengths, prefix_sums or constant");
  return values;
}

CaseHints read_hints(const JsonInput& json, const Op& op) {
  Distributions usual;
  for (const auto& [name, input] : named_members(json, "inputs")) {
    if (input.is_object() && (input.find("values") || op.find_input(name)->has_role(Role::index)))
      usual[name] = read_values(name, input.at("values"), op);
  }
  std::vector<NamedDistributions> declared;
  for (const auto& [pattern, inputs] : named_members(json, "patterns")) {
    declared.push_back({pattern, {}});
    for (const auto& [name, values] : inputs.members())
      declared.back().inputs[name] = read_values(name, values, op);
  }
  std::vector<std::string> options;
  for (const auto& [name, values] : named_members(json, "attrs")) {
    if (!lists_numbers(values)) continue;
    const std::vector<JsonInput> items = values.items();
    if (items.size() > most_names) values.fail(fmt::format("the limit is {} values", most_names));
    for (const JsonInput& item : std::span(items).subspan(1)) {
      item.real();
      options.push_back(name + "=" + to_text(item.scalar()));
    }
  }
  return {.values = usual, .options = options, .patterns = declared};
}

void read_reference(const JsonInput& json, const std::filesystem::path& folder, Op& op) {
  const std::optional<JsonInput> stated = json.find("roundings");
  const std::int64_t roundings = stated ? stated->integer() : 0;
  if (roundings < 0 || roundings > 16) stated->fail("give 0 to 16");
  const JsonInput text = json.at("reference");
  op.meaning = fmt::format("What `{}` computes in f64.", text.text());
  op.baseline = fmt::format(
      "The reference's own formula in f32, with {} to the dtype before the last. The bound is an "
      "estimate, from the reference's errors in f32 and its response to perturbed inputs.",
      counted(roundings, "rounding"));
  const Evaluate evaluate =
      reference_command(op, text.locate([&] { return command_in(folder, text.text()); }));
  op.estimated_reference = [=](const Problem& problem) {
    return describe_by_experiment(problem, evaluate, static_cast<double>(roundings));
  };
}

// The typical case, and the same with each flag, choice or optional input changed, as a formula may
// branch on them.
std::vector<Case> typical_cases(const Op& op) {
  std::vector<Case> cases;
  cases.reserve(op.dtypes.size());
  for (const DType dtype : op.dtypes) cases.emplace_back(op, dtype, "");
  const Case typical = cases.front();
  for (const Attribute& attribute : op.attributes) {
    if (attribute.kind == Attribute::Kind::flag)
      cases.emplace_back(typical).set(attribute.name, !typical.flag(attribute.name));
    for (const std::string& choice : attribute.choices)
      cases.emplace_back(typical).set(attribute.name, choice);
  }
  for (const Operand& input : op.inputs) {
    if (input.optional) cases.emplace_back(typical).optional_inputs.insert(input.name);
  }
  return cases;
}

bool is_valid(const Case& recipe) try {
  recipe.validate();
  return true;
} catch (const InputError&) {
  return false;
}

// A slip in broadcasting would otherwise run for hours.
void check_size(const formula::Graph& graph) {
  for (const formula::Node& node : graph.nodes) {
    if (node.size() <= std::int64_t{1} << 34) continue;
    throw InputError(
        fmt::format("formula line {}, column {}: at the typical shape this is {}, but the limit is "
                    "2^34 elements",
                    node.position.line, node.position.column, to_text(node.shape)));
  }
}

// Later, a case that the formula refuses would only be left out.
void read_formula(const JsonInput& json, Op& op) {
  if (const std::optional<JsonInput> roundings = json.find("roundings"))
    roundings->fail("a formula states its roundings, with cast(x, dtype)");
  std::vector<Case> cases = typical_cases(op);
  std::erase_if(cases, [](const Case& recipe) { return !is_valid(recipe); });
  const JsonInput text = json.at("formula");
  std::vector<std::string> lines;
  for (const JsonInput& item : text.is_text() ? std::vector{text} : text.items())
    lines = joined(std::move(lines), item.text().find('\n') == std::string::npos
                                         ? std::vector{item.text()}
                                         : split(item.text(), '\n'));
  text.locate([&] {
    op.formula.emplace(lines);
    for (const Case& recipe : cases) check_size(graph_of(recipe));
  });
  op.baseline = "The formula, in f32.";
}

Op read_op(const JsonInput& json, const std::filesystem::path& file) {
  json.allow_keys({"name", "dtypes", "dimensions", "attrs", "inputs", "outputs", "out", "requires",
                   "patterns", "formula", "reference", "roundings"});
  Op op{.name = checked_name(lowercase(json.at("name").text()), json.at("name"))};
  op.declared_in = file;
  if (const std::optional<JsonInput> dtypes = json.find("dtypes")) {
    op.dtypes.clear();
    for (const JsonInput& item : dtypes->items()) {
      item.locate([&] { format_of(op.dtypes.emplace_back(parse_dtype(item.text()))); });
    }
    if (op.dtypes.empty()) dtypes->fail("the list is empty");
  }
  read_signature(json, op);
  const CaseHints hints = read_hints(json, op);
  json.at("dimensions").locate([&] { Case(op, op.dtypes.front(), "").validate(); });
  one_of(json, "formula", "reference");
  if (json.find("formula")) {
    read_formula(json, op);
  } else {
    read_reference(json, file.parent_path(), op);
  }
  return json.locate([&] { return with_derived_cases(std::move(op), hints); });
}

}  // namespace

void declare_ops(const JsonInput& root, const std::filesystem::path& file, KnownOps& known) {
  const auto is_from_here = [&](const auto& op) {
    std::error_code not_a_file;
    return std::filesystem::equivalent(op->declared_in, file, not_a_file);
  };
  if (std::ranges::any_of(known.declared(), is_from_here)) return;
  for (const JsonInput& item : root.at("ops").items()) {
    item.locate([&] { known.declare(read_op(item, file)); });
  }
}

}  // namespace halfcheck
