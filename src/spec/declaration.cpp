#include "spec/declaration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "ops/declared/estimated_reference.hpp"
#include "ops/declared/own_cases.hpp"
#include "subjects/command_subject.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::size_t most_names = 64;

// A user's reference. Whatever goes wrong with it is no verdict on a kernel.
class ReferenceCommand {
 public:
  explicit ReferenceCommand(std::string command) : command_(std::move(command)) {}

  std::optional<Tensor> evaluate(const Problem& problem) {
    std::call_once(started_, [&] {
      subject_.emplace(command_, CommandSubject::Limits{.timeout = std::chrono::minutes(10)});
    });
    const std::string whose = "the reference of " + problem.op->name;
    try {
      Tensor out = subject_->run(problem, 0).at("out");
      if (out.type() == problem.output_type()) return out;
      throw Refusal(fmt::format("out is {}, but {} was asked for", to_text(out.type()),
                                to_text(problem.output_type())));
    } catch (const Unsupported& why) {
      if (problem.dtype == DType::f32) return std::nullopt;
      throw CannotRun(fmt::format("{} does not take a case: {}", whose, why.what()));
    } catch (const std::runtime_error& error) {
      throw CannotRun(fmt::format("{} failed: {}", whose, error.what()));
    }
  }

 private:
  std::string command_;
  std::once_flag started_;
  std::optional<CommandSubject> subject_;
};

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

std::vector<std::pair<std::string, JsonInput>> named_members(const JsonInput& op,
                                                             const std::string& key) {
  const std::optional<JsonInput> object = op.find(key);
  if (!object) return {};
  auto members = object->members();
  if (members.size() > most_names) object->fail(fmt::format("the limit is {} names", most_names));
  for (const auto& member : members) checked_name(member.first, *object);
  return members;
}

Attribute read_attribute(const std::string& name, const JsonInput& fallback) {
  using enum Attribute::Kind;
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

Operand read_operand(const std::string& name, const JsonInput& json, const Op& op) {
  Operand operand{name};
  for (const JsonInput& extent : (json.is_array() ? json : json.at("shape")).items())
    operand.shape.push_back(read_expression(extent, op));
  if (json.is_array()) return operand;
  if (const std::optional<JsonInput> type = json.find("type")) {
    const std::array<ElementType, 3> roles = {Role::value, DType::f32, Role::index};
    operand.type = type->locate(
        [&] { return roles.at(index_among("type", type->text(), {"dtype", "f32", "index"})); });
  }
  return operand;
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
    if (input.is_object()) input.allow_keys({"shape", "type", "values"});
    op.inputs.push_back(read_operand(name, input, op));
  }
  const JsonInput out = json.at("out");
  if (out.is_object()) out.allow_keys({"shape", "type"});
  op.outputs = {read_operand("out", out, op)};
  if (op.main_output().has_role(Role::value) && op.find_attribute("out_dtype") != nullptr)
    op.outputs.front().type = NamedBy{"out_dtype"};
  if (op.main_output().has_role(Role::index)) out.fail("the output must be of a float type");

  std::set<std::string> taken = {"out", "with", "index", "from", "offset", "op", "dtype", "arch"};
  for (const std::string& name :
       joined(joined(names_of(op.dimensions), names_of(op.attributes)), names_of(op.inputs))) {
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
  const bool is_whole =
      values.kind == Distribution::Kind::integers || values.kind == Distribution::Kind::constant;
  if (op.find_input(input)->has_role(Role::index) && !is_whole)
    json.fail("an index takes the kind 'integers' or 'constant'");
  return values;
}

void read_patterns(const JsonInput& json, Op& op) {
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
  add_own_cases(op, usual, declared);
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

  // To the reference, every float tensor has the case's dtype.
  auto plain = std::make_shared<Op>(op);
  plain->outputs.front().type = Role::value;
  const auto command = std::make_shared<ReferenceCommand>(
      text.locate([&] { return command_in(folder, text.text()); }));
  op.estimated_reference = [=](const Problem& problem) -> DescribeOutput {
    return [=, &problem](std::string_view /*output*/, Expectation& expect) {
      const auto evaluate = [&](Problem wide) {
        wide.op = plain.get();
        return command->evaluate(wide);
      };
      expect_by_experiment(problem, evaluate, static_cast<double>(roundings), expect);
    };
  };
}

Op read_op(const JsonInput& json, const std::filesystem::path& file) {
  json.allow_keys({"name", "dtypes", "dimensions", "attrs", "inputs", "out", "requires", "patterns",
                   "reference", "roundings"});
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
  read_patterns(json, op);
  read_reference(json, file.parent_path(), op);
  json.locate([&] { Case(op, op.dtypes.front(), "").validate(); });
  return op;
}

}  // namespace

void declare_ops(const JsonInput& root, const std::filesystem::path& file, KnownOps& known) {
  const auto is_from_here = [&](const Op* op) {
    std::error_code not_a_file;
    return std::filesystem::equivalent(op->declared_in, file, not_a_file);
  };
  if (std::ranges::any_of(known.all(), is_from_here)) return;
  for (const JsonInput& item : root.at("ops").items()) {
    item.locate([&] { known.declare(read_op(item, file)); });
  }
}

}  // namespace halfcheck
