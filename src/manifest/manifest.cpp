#include "manifest/manifest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "manifest/launcher_call.hpp"
#include "manifest/manifest_tensors.hpp"
#include "manifest/manifest_terms.hpp"
#include "ops/case.hpp"
#include "support/text.hpp"
#include "toolchain/compile_commands.hpp"
#include "toolchain/host_variables.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using Keys = std::vector<std::string>;

Keys operator+(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

const Keys kernel_keys = {"entry", "grid", "block", "shared", "args"};
const Keys call_keys = kernel_keys + Keys{"call"};
const Keys step_keys = call_keys + Keys{"if", "repeat", "launches"};
const Keys importable_keys =
    step_keys +
    Keys{"$schema", "import", "let", "scratch", "zeroed", "scratch_starts_as", "structs"};
const Keys op_keys = {
    "op", "index_dtypes", "source_dtypes", "tensor_dtypes", "offset_pointers", "out_starts_as"};
const Keys manifest_keys = importable_keys + op_keys +
                           Keys{"outputs", "packed",  "dtypes",  "requires",  "source",
                                "flags",   "include", "defines", "variables", "compile_commands"};

// A single value stands for a list of one.
std::vector<JsonInput> listed(const std::optional<JsonInput>& input) {
  if (!input) return {};
  return input->is_array() ? input->items() : std::vector{*input};
}

std::vector<std::pair<std::string, JsonInput>> members(const JsonInput& part,
                                                       const std::string& key) {
  const std::optional<JsonInput> object = part.find(key);
  if (!object) return {};
  return object->members();
}

std::vector<DType> read_dtypes(const JsonInput& list, const std::function<void(DType)>& check) {
  std::vector<DType> dtypes;
  for (const JsonInput& item : listed(list)) {
    const DType dtype = item.locate([&] { return parse_dtype(item.text()); });
    item.locate([&] { check(dtype); });
    if (std::ranges::count(dtypes, dtype) == 0) dtypes.push_back(dtype);
  }
  if (dtypes.empty()) list.fail("expected at least one dtype");
  return dtypes;
}

Source read_source(const JsonInput& root, const fs::path& folder) {
  const std::vector<JsonInput> files = listed(root.at("source"));
  if (files.empty()) root.at("source").fail("expected at least one file");
  Source source{folder / files.front().text()};
  for (const JsonInput& file : files | std::views::drop(1)) {
    source.further_files.push_back(folder / file.text());
    if (source.is_ptx() || Source{file.text()}.is_ptx()) file.fail("PTX must be the only source");
  }
  for (const JsonInput& path : listed(root.find("include"))) {
    source.include_paths.push_back(folder / path.text());
  }
  for (const auto& [name, value] : members(root, "defines")) {
    source.defines[name] = to_text(value.scalar());
  }
  for (const JsonInput& flag : listed(root.find("flags"))) source.flags.push_back(flag.text());
  if (const auto commands = root.find("compile_commands")) {
    if (source.is_ptx()) commands->fail("PTX is not compiled, so it takes no flags");
    commands->locate([&] { take_build_flags(folder / commands->text(), source); });
  }
  return source;
}

class ManifestReader {
 public:
  ManifestReader(const Op& op, std::vector<JsonInput> parts) : parts_(std::move(parts)) {
    manifest_.op = &op;
  }

  Manifest read(const fs::path& folder) {
    const JsonInput& root = parts_.front();
    read_names();
    read_launches(folder);
    read_accepted_cases(root);
    if (const auto starts = root.find("out_starts_as")) read_output_starts(*starts);
    manifest_.strides_asked = terms_.strides();
    terms_.check_expressions();
    return std::move(manifest_);
  }

  Manifest read(const fs::path& folder, const GivenTensors& given) {
    const JsonInput& root = parts_.front();
    for (const std::string& key : op_keys) {
      if (const auto stray = root.find(key)) stray->fail("does not go with 'outputs'");
    }
    const std::optional<JsonInput> list = root.find("dtypes");
    const std::vector<DType> possible = root.locate([&] {
      return possible_dtypes(given, list ? read_dtypes(*list, [](DType) {}) : std::vector<DType>());
    });
    manifest_.dtypes = {possible.empty() ? DType::f32 : possible.front()};
    read_tensors(root.at("outputs"), given.tensors, terms_, manifest_);
    read_names();
    define_extents(given.settings, manifest_);
    read_launches(folder);
    if (possible.size() != 1 && terms_.depends_on_dtype()) {
      root.fail("the tensors do not show which dtype T is; give --dtype");
    }
    manifest_.strides_asked = terms_.strides();
    terms_.check_expressions();
    return std::move(manifest_);
  }

 private:
  void read_launches(const fs::path& folder) {
    const JsonInput& root = parts_.front();
    manifest_.source = read_source(root, folder);
    for (const auto& [name, flag] : members(root, "packed")) {
      const Keys known = terms_.buffer_names();
      if (std::ranges::count(known, name) == 0) flag.fail(unknown_name("tensor", name, known));
      manifest_.packed[name] = flag.flag();
    }
    for (const auto& [name, value] : members(root, "variables")) read_variable(name, value);
    const std::size_t setting_steps = manifest_.steps.size();
    for (const JsonInput& part : parts_) {
      if (std::ranges::any_of(step_keys,
                              [&](const auto& key) { return part.find(key).has_value(); })) {
        manifest_.steps.push_back(read_step(part));
      }
    }
    if (manifest_.steps.size() == setting_steps) root.fail("the key 'call' or 'entry' is missing");
    if (const auto text = root.find("requires")) manifest_.requirement = terms_.number(*text);
  }
  void read_names() {
    for (const JsonInput& part : parts_) {
      for (const auto& [name, value] : members(part, "let")) {
        terms_.declare(name, value);
        manifest_.definitions.emplace(name, terms_.expression(value));
      }
      for (const auto& [name, value] : members(part, "scratch")) {
        terms_.declare(name, value);
        const Operand* output = manifest_.op->find_output(name);
        if (manifest_.tensors.contains(name) || (output != nullptr && !output->optional))
          value.fail("a tensor has this name");
        manifest_.scratch.emplace(name, Scratch{terms_.typed_expression(value)});
      }
    }
    for (const JsonInput& part : parts_) {
      for (const JsonInput& name : listed(part.find("zeroed"))) {
        if (manifest_.scratch.contains(name.text()) ||
            manifest_.op->find_output(name.text()) == nullptr) {
          scratch_named(name.text(), name).starts_as = Expression("0");
        } else {
          set_output_start(name.text(), "zeros", name);
        }
      }
      for (const auto& [name, start] : members(part, "scratch_starts_as")) read_start(name, start);
      for (const auto& [name, fields] : members(part, "structs"))
        terms_.define_struct(name, fields);
    }
  }

  Scratch& scratch_named(const std::string& name, const JsonInput& place) {
    const auto found = manifest_.scratch.find(name);
    if (found != manifest_.scratch.end()) return found->second;
    Keys known;
    for (const auto& [other, scratch] : manifest_.scratch) known.push_back(other);
    place.fail(unknown_name("scratch buffer", name, known));
  }

  void read_start(const std::string& name, const JsonInput& start) {
    Scratch& scratch = scratch_named(name, start);
    const std::string text = to_text(start.scalar());
    const auto given = manifest_.tensors.find(text);
    if (manifest_.op->find_input(text) != nullptr ||
        (given != manifest_.tensors.end() && !given->second.is_output)) {
      scratch.starts_as = text;
    } else {
      scratch.starts_as = terms_.number(start);
    }
  }

  // A variable is set by one more launch, which works alike on every device.
  void read_variable(const std::string& name, const JsonInput& value) {
    if (manifest_.source.is_ptx()) value.fail("in PTX, give the variable an initialiser");
    manifest_.source.variables.insert(name);
    if (!value.is_object() && value.scalar() == Value(false)) return;
    KernelCall call{value.place(),
                    {variable_setter(name, value.is_object())},
                    {Expression("1")},
                    {Expression("1")}};
    if (value.is_object()) {
      value.allow_keys({"copy", "elements"});
      const JsonInput elements = value.at("elements");
      const TypedExpression count{DType::u64, terms_.number(elements)};
      call.arguments = {terms_.argument(value.at("copy")), {count.expression.text(), {count}}};
    } else {
      call.arguments = {terms_.argument(value)};
    }
    manifest_.steps.push_back({.call = std::move(call)});
  }

  void read_tensor_dtype(const std::string& name, const JsonInput& dtype) {
    const Keys known = names_of(manifest_.op->inputs) + names_of(manifest_.op->outputs);
    if (std::ranges::count(known, name) == 0) dtype.fail(unknown_name("tensor", name, known));
    if (manifest_.scratch.contains(name))
      dtype.fail("this is scratch here, which has its own type");
    manifest_.tensor_dtypes[name] = dtype.locate([&] { return parse_dtype(dtype.text()); });
  }

  Step read_step(const JsonInput& input) {
    Step step;
    if (const auto condition = input.find("if")) step.condition = terms_.number(*condition);
    if (const auto repeat = input.find("repeat")) step.repeat = terms_.number(*repeat);
    const std::optional<JsonInput> group = input.find("launches");
    if (!group) {
      step.call = read_call(input);
      return step;
    }
    for (const std::string& key : call_keys) {
      if (const auto stray = input.find(key)) stray->fail("belongs in an item of 'launches'");
    }
    for (const JsonInput& item : group->items()) {
      item.allow_keys(step_keys);
      step.steps.push_back(read_step(item));
    }
    if (step.steps.empty()) group->fail("expected at least one launch");
    return step;
  }

  KernelCall read_launcher(const JsonInput& input, const JsonInput& code) {
    for (const std::string& key : kernel_keys) {
      if (const auto stray = input.find(key)) stray->fail("does not go with 'call'");
    }
    if (manifest_.source.is_ptx()) code.fail("PTX has no host code; use 'entry'");
    if (const auto variables = parts_.front().find("variables"))
      variables->fail("does not go with 'call', which can fill them with cudaMemcpyToSymbol");
    return read_launcher_call(code, manifest_, terms_);
  }

  KernelCall read_call(const JsonInput& input) {
    if (const auto code = input.find("call")) return read_launcher(input, *code);
    KernelCall call{input.place(), terms_.entry_name(input.at("entry")),
                    read_extents(input.at("grid")), read_extents(input.at("block"))};
    if (const auto shared = input.find("shared")) call.shared = terms_.number(*shared);
    for (const JsonInput& item : input.at("args").items()) {
      call.arguments.push_back(terms_.argument(item));
    }
    return call;
  }

  std::vector<Expression> read_extents(const JsonInput& input) {
    std::vector<Expression> extents;
    for (const JsonInput& item : listed(input)) extents.push_back(terms_.number(item));
    if (extents.empty() || extents.size() > 3) input.fail("expected one, two or three extents");
    return extents;
  }

  void read_accepted_cases(const JsonInput& root) {
    using enum DType;
    const Op& op = *manifest_.op;
    if (const auto flag = root.find("offset_pointers")) manifest_.offset_pointers = flag->flag();
    for (const auto& [name, dtype] : members(root, "tensor_dtypes")) read_tensor_dtype(name, dtype);

    // The op itself says which dtypes it takes in each role.
    const auto read_role = [&](const JsonInput& list, DType Case::* role) {
      return read_dtypes(list, [&](DType dtype) {
        Case trial(op, op.dtypes.front(), "");
        trial.*role = dtype;
        trial.validate();
      });
    };
    manifest_.dtypes = read_role(root.at("dtypes"), &Case::dtype);
    if (terms_.mentions("I")) manifest_.index_dtypes = {i64, i32};
    if (terms_.mentions("S")) manifest_.source_dtypes = {f32, f64, f16, bf16, e4m3, e5m2};
    if (const auto list = root.find("index_dtypes")) {
      manifest_.index_dtypes = read_role(*list, &Case::index_dtype);
    }
    if (const auto list = root.find("source_dtypes")) {
      manifest_.source_dtypes = read_role(*list, &Case::source_dtype);
    }
    for (const DType dtype : manifest_.dtypes) {
      if (terms_.mentions("T") && info(dtype).cuda_type.empty()) {
        root.at("dtypes").fail(
            fmt::format("CUDA has no type for {}, so {{T}} cannot name it", name_of(dtype)));
      }
    }
  }

  void read_output_starts(const JsonInput& starts) {
    if (!starts.is_object()) return read_output_start(manifest_.op->main_output().name, starts);
    for (const auto& [name, start] : starts.members()) read_output_start(name, start);
  }

  void read_output_start(const std::string& name, const JsonInput& start) {
    const Operand* output = start.locate([&] { return &manifest_.op->output(name); });
    const Case typical(*manifest_.op, manifest_.dtypes.front(), "");
    Keys known = {"poison", "zeros"};
    for (const Operand& input : manifest_.op->inputs) {
      if (!input.optional && typical.type_of(input) == typical.type_of(*output)) {
        known.push_back(input.name);
      }
    }
    if (std::ranges::count(known, start.text()) == 0) {
      start.fail(fmt::format("expected one of {}; an input must have the type and shape of '{}'",
                             join(known), name));
    }
    set_output_start(name, start.text(), start);
  }

  void set_output_start(const std::string& name, const std::string& start, const JsonInput& place) {
    if (manifest_.op->updates_in_place(name) && start != name)
      place.fail(fmt::format("'{}' is updated in place, so it starts as that input", name));
    if (manifest_.scratch.contains(name))
      place.fail(fmt::format("'{}' is scratch here; use 'scratch_starts_as'", name));
    if (start != name) manifest_.output_starts[name] = start;
  }

  std::vector<JsonInput> parts_;
  Manifest manifest_;
  TermReader terms_{manifest_};
};

// The file, and then all that it imports, each once.
std::vector<JsonInput> read_parts(const fs::path& file, const ReadJson& read_json) {
  constexpr std::size_t most = 64;
  std::vector<fs::path> paths = {file};
  if (file.extension() == ".cu")
    throw InputError(file.string() +
                     " is a source, not a manifest; draft one with: halfcheck init " +
                     shell_word(file.string()) + " --op OP");
  std::vector<JsonInput> parts = {read_json(file)};
  if (parts.front().find("checks"))
    parts.front().fail("this is a spec, not a manifest; give it without --kernel");
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i].allow_keys(i == 0 ? manifest_keys : importable_keys);
    for (const JsonInput& item : listed(parts[i].find("import"))) {
      const fs::path path = paths[i].parent_path() / item.text();
      const auto is_same = [&](const fs::path& seen) {
        return seen.lexically_normal() == path.lexically_normal();
      };
      if (std::ranges::any_of(paths, is_same)) continue;
      if (paths.size() > most) item.fail(fmt::format("more than {} imports", most));
      paths.push_back(path);
      parts.push_back(item.locate([&] { return read_json(path); }));
    }
  }
  return parts;
}

void add_names(const Expression& expression, const Manifest& manifest,
               std::set<std::string>& names) {
  for (const Expression* reached : manifest.expand(expression)) {
    for (const std::string& name : reached->names()) names.insert(manifest.setting_behind(name));
  }
}

void add_names(const Step& step, const Manifest& manifest, std::set<std::string>& names) {
  for (const Step& inner : step.steps) add_names(inner, manifest, names);
  std::vector<Expression> used = {step.condition, step.repeat.value_or(step.condition)};
  if (const std::optional<KernelCall>& call = step.call) {
    used = joined(joined(used, call->grid), call->block);
    for (const auto& piece : call->entry) {
      if (const auto* placeholder = std::get_if<Expression>(&piece)) used.push_back(*placeholder);
    }
    for (const Argument& argument : call->arguments) {
      for (const Field& field : argument.fields) {
        if (const auto* pointer = std::get_if<Pointer>(&field)) names.insert(pointer->buffer);
        if (const auto* number = std::get_if<TypedExpression>(&field))
          used.push_back(number->expression);
      }
    }
  }
  for (const Expression& expression : used) add_names(expression, manifest, names);
}

// A kernel that requires per_sample_weights has said that it sums, as no other mode takes them.
bool required_inputs_settle_a_choice(const Manifest& manifest) {
  Case trial(*manifest.op, manifest.dtypes.front(), "");
  for (const Expression& part : manifest.requirement.conjuncts()) {
    for (const Operand& input : manifest.op->inputs) {
      if (input.optional && part.text() == "has(" + input.name + ")")
        trial.optional_inputs.insert(input.name);
    }
  }
  try {
    trial.validate();
    return false;
  } catch (const InputError&) {
    return true;
  }
}

std::vector<std::string> never_named(const Manifest& manifest) {
  std::set<std::string> names;
  const bool is_settled = required_inputs_settle_a_choice(manifest);
  for (const Attribute& attribute : manifest.op->attributes) {
    const bool is_choice = attribute.kind == Attribute::Kind::choice;
    if (attribute.always_varied || (is_choice && is_settled)) names.insert(attribute.name);
  }
  add_names(manifest.requirement, manifest, names);
  for (const auto& [name, scratch] : manifest.scratch) {
    if (const auto* input = std::get_if<std::string>(&scratch.starts_as)) names.insert(*input);
    if (const auto* number = std::get_if<Expression>(&scratch.starts_as))
      add_names(*number, manifest, names);
  }
  for (const Step& step : manifest.steps) add_names(step, manifest, names);
  std::vector<std::string> rest = names_of(manifest.op->attributes);
  for (const Operand& input : manifest.op->inputs) {
    if (input.optional) rest.push_back(input.name);
  }
  std::erase_if(rest, [&](const std::string& name) { return names.contains(name); });
  return rest;
}

}  // namespace

std::vector<const Expression*> Manifest::expand(const Expression& expression) const {
  std::vector<const Expression*> reached = {&expression};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (const std::string& name : reached[i]->names()) {
      const auto found = definitions.find(name);
      if (found != definitions.end() && std::ranges::count(reached, &found->second) == 0) {
        reached.push_back(&found->second);
      }
    }
  }
  return reached;
}

std::vector<Expression> Manifest::conditions() const {
  std::vector<Expression> all = requirement.conjuncts();
  std::set<std::string> opened;
  for (std::size_t i = 0; i < all.size();) {
    const auto definition = definitions.find(all[i].text());
    if (definition == definitions.end()) {
      ++i;
      continue;
    }
    all.erase(all.begin() + i);
    if (!opened.insert(definition->first).second) continue;
    const std::vector<Expression> inner = definition->second.conjuncts();
    all.insert(all.begin() + i, inner.begin(), inner.end());
  }
  return all;
}

bool Manifest::is_circular(const std::string& name) const {
  const auto definition = definitions.find(name);
  return definition != definitions.end() &&
         std::ranges::any_of(expand(definition->second), [&](const Expression* reached) {
           return std::ranges::count(reached->names(), name) > 0;
         });
}

std::set<Axis> Manifest::strides_in(const Expression& expression) const {
  std::set<Axis> axes;
  for (const Expression* reached : expand(expression)) {
    for (const std::string& name : reached->names()) {
      if (strides_asked.contains(name)) axes.insert(strides_asked.at(name));
    }
  }
  return axes;
}

const Operand* Manifest::find_operand(std::string_view name) const {
  const Operand* input = op->find_input(name);
  return input != nullptr || scratch.contains(name) ? input : op->find_output(name);
}

const Operand* Manifest::typed_by(std::string_view name) const {
  constexpr std::string_view ending = "_type";
  if (!name.ends_with(ending) || definitions.contains(name)) return nullptr;
  if (op->has_dimension(name) || op->find_attribute(name) != nullptr) return nullptr;
  return find_operand(name.substr(0, name.size() - ending.size()));
}

std::string Manifest::setting_behind(const std::string& name) const {
  const Operand* tensor = name == "O" && !op->outputs.empty() ? &op->main_output() : typed_by(name);
  const auto* named = tensor != nullptr ? std::get_if<NamedBy>(&tensor->type) : nullptr;
  return named != nullptr ? named->attribute : name;
}

std::vector<Manifest> read_manifests(const fs::path& file, const ReadJson& read_json,
                                     const KnownOps& known) {
  const std::vector<JsonInput> parts = read_parts(file, read_json);
  if (const auto outputs = parts.front().find("outputs")) {
    outputs->fail("serves only halfcheck launch; a check needs 'op' in its place");
  }
  const JsonInput ops = parts.front().at("op");
  std::vector<Manifest> manifests;
  for (const JsonInput& name : listed(ops)) {
    const Op* op = name.locate([&] { return &known.find(name.text()); });
    manifests.push_back(ManifestReader(*op, parts).read(file.parent_path()));
    manifests.back().unheard_of = never_named(manifests.back());
  }
  if (manifests.empty()) ops.fail("expected at least one op");
  return manifests;
}

Manifest read_manifest_for(const fs::path& file, const GivenTensors& given) {
  static const Op no_op{.name = "launch"};
  return ManifestReader(no_op, read_parts(file, JsonInput::read_file))
      .read(file.parent_path(), given);
}

}  // namespace halfcheck
