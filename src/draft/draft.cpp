#include "draft/draft.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "draft/names.hpp"
#include "draft/questions.hpp"
#include "draft/search.hpp"
#include "emulator/emulator.hpp"
#include "support/text.hpp"
#include "toolchain/compile_commands.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using namespace draft;

class Drafter {
 public:
  Drafter(const DraftRequest& request, const Function& function, bool is_overloaded)
      : request_(request), op_(*request.op), function_(function), is_overloaded_(is_overloaded) {}

  Draft draft() {
    name_files();
    fill_pointers();
    name_callee();
    read_types();
    const std::vector<Question> questions = open_questions(sketch_);
    keep_dtypes_that_compile(questions);
    const Settled settled = settle(sketch_, questions, trials_);
    Texts meanings;
    for (std::size_t i = 0; i < function_.parameters.size(); ++i) {
      const Parameter& p = function_.parameters[i];
      meanings.push_back((p.name.empty() ? p.type : p.name) + " = " + settled.sketch.values[i]);
    }
    guesses_.push_back("the arguments are " + join(meanings));
    if (!settled.sketch.conditions.empty())
      guesses_.push_back("it takes only cases with " + join(settled.sketch.conditions, " && "));
    return {settled.sketch.text(/*is_for_trial=*/false), joined(guesses_, settled.guesses),
            settled.outcome};
  }

 private:
  void name_files() {
    const auto path = [&](const fs::path& file) {
      return json_text(fs::proximate(file, request_.folder));
    };
    const Source& source = request_.source;
    sketch_.json["source"] = path(source.file);
    Texts folders;
    for (const fs::path& folder : source.include_paths) folders.push_back(path(folder));
    if (!folders.empty()) sketch_.json["include"] = "[" + join(folders) + "]";
    if (!source.defines.empty()) sketch_.json["defines"] = json_object(source.defines);
    if (!request_.compile_commands.empty())
      sketch_.json["compile_commands"] = path(request_.compile_commands);
  }

  void fill_pointers() {
    for (const Operand& tensor : joined(op_.inputs, op_.outputs)) {
      const bool is_input = op_.find_input(tensor.name) != nullptr;
      if (sketch_.passes(tensor.name) && tensor.optional && is_input)
        sketch_.conditions.push_back("has(" + tensor.name + ")");
      if (sketch_.passes(tensor.name) || tensor.optional) continue;
      const bool is_in_place = is_input && tensor.shape == op_.main_output().shape &&
                               !op_.updates_in_place(op_.main_output().name) &&
                               sketch_.json.emplace("out_starts_as", json_text(tensor.name)).second;
      guesses_.push_back(fmt::format("no parameter is left for {}{}", tensor.name,
                                     is_in_place ? ", so it works in place" : ""));
    }
    std::map<std::string, std::string> scratch;
    for (std::size_t i = 0; i < sketch_.values.size(); ++i) {
      const Parameter& p = function_.parameters[i];
      if (!p.is_pointer || !sketch_.values[i].empty()) continue;
      sketch_.values[i] = p.is_const ? "null" : fmt::format("{}_buffer", p.name);
      const Operand& largest = op_.inputs.empty() ? op_.main_output() : op_.inputs.front();
      if (!p.is_const)
        scratch[sketch_.values[i]] =
            (p.dtype ? name_of(*p.dtype) : "T") + ':' + product(plain_shape(op_, largest));
    }
    if (!scratch.empty()) sketch_.json["scratch"] = json_object(scratch);
  }

  // Empty where its default serves.
  std::string template_argument(const Parameter& parameter) {
    for (const Operand& tensor : joined(op_.inputs, op_.outputs)) {
      const std::size_t i = std::ranges::find(sketch_.values, tensor.name) - sketch_.values.begin();
      if (i == sketch_.values.size() || function_.parameters[i].element != parameter.name) continue;
      if (tensor.has_role(Role::index)) return "{I}";
      if (tensor.has_role(Role::source)) return "{S}";
      return tensor.has_role(Role::value) ? "{T}" : "{" + tensor.name + "_type}";
    }
    if (!parameter.fallback.empty()) return "";
    std::string value = suggests(parameter.name, "thread block") ? "256" : "16";
    if (parameter.dtype == DType::boolean) value = "false";
    if (parameter.type == "class" || parameter.type == "typename") value = "float";
    guesses_.push_back(fmt::format("{} is {}, untried; --entry can give template arguments",
                                   parameter.name, value));
    return value;
  }

  void name_callee() {
    sketch_.callee = request_.entry;
    if (request_.entry.find_first_of("<(") != std::string::npos) return;
    Texts arguments;
    for (const Parameter& p : function_.template_parameters)
      arguments.push_back(template_argument(p));
    while (!arguments.empty() && arguments.back().empty()) arguments.pop_back();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].empty()) arguments[i] = function_.template_parameters[i].fallback;
    }
    sketch_.callee = function_.scope + function_.name;
    // One of the op's names would hide it.
    if (find_tensor(op_, sketch_.callee) && !function_.is_kernel) sketch_.callee.insert(0, "::");
    if (!function_.template_parameters.empty()) {
      sketch_.callee += "<" + join(arguments) + ">";
    } else if (is_overloaded_ && function_.is_kernel) {
      for (const Parameter& p : function_.parameters) arguments.push_back(p.type);
      sketch_.callee += "(" + join(arguments) + ")";
    }
  }

  // From the pointers whose type is not the template's.
  void read_types() {
    std::vector<std::pair<const Operand*, DType>> fixed;
    for (const Operand& each : joined(op_.inputs, op_.outputs)) {
      const std::size_t i = std::ranges::find(sketch_.values, each.name) - sketch_.values.begin();
      if (i < sketch_.values.size() && function_.parameters[i].dtype)
        fixed.emplace_back(find_tensor(op_, each.name), *function_.parameters[i].dtype);
    }
    std::vector<DType>& dtypes = sketch_.dtypes = request_.dtypes;
    if (dtypes.empty() && sketch_.callee.find("{T}") != std::string::npos)
      dtypes.assign(op_.dtypes.begin(), op_.dtypes.begin() + std::min<int>(3, op_.dtypes.size()));
    for (const auto& [tensor, dtype] : fixed) {
      if (dtypes.empty() && tensor->has_role(Role::value) && op_.supports(dtype)) dtypes = {dtype};
    }
    if (dtypes.empty()) {
      dtypes = {op_.dtypes.front()};
      guesses_.push_back("the pointers do not show a dtype of " + op_.name + "; --dtype gives it");
    }
    std::map<std::string, std::string> wider;
    for (const auto& [tensor, dtype] : fixed) {
      const auto* named = std::get_if<NamedBy>(&tensor->type);
      if (named != nullptr && dtypes != std::vector{dtype} && dtype != DType::u8)
        sketch_.conditions.push_back(fmt::format("{} == '{}'", named->attribute, name_of(dtype)));
      if (tensor->has_role(Role::index) && dtype == DType::i32)
        sketch_.json["index_dtypes"] = R"(["i32"])";
      if (tensor->has_role(Role::source))
        sketch_.json["source_dtypes"] = json_list({name_of(dtype)});
      if (tensor->has_role(Role::value) && is_float(dtype) &&
          size_of(dtype) > size_of(dtypes.back()))
        wider[tensor->name] = name_of(dtype);
    }
    const auto start = sketch_.json.find("out_starts_as");
    if (start != sketch_.json.end() && wider.contains(op_.main_output().name))
      wider[start->second.substr(1, start->second.size() - 2)] = wider[op_.main_output().name];
    if (!wider.empty()) sketch_.json["tensor_dtypes"] = json_object(wider);
  }

  void keep_dtypes_that_compile(const std::vector<Question>& questions) {
    const auto compile = [&](const std::vector<DType>& dtypes) {
      Sketch likeliest = sketch_;
      likeliest.dtypes = dtypes;
      for (const Question& question : questions) question.front().apply(likeliest);
      trials_.open(likeliest);
    };
    try {
      compile(sketch_.dtypes);
    } catch (const InputError&) {
      if (sketch_.dtypes.size() == 1) throw;
      std::vector<DType> kept;
      for (const DType dtype : sketch_.dtypes) {
        try {
          compile({dtype});
          kept.push_back(dtype);
        } catch (const InputError&) {
          guesses_.push_back(name_of(dtype) +
                             " is left out, since the code does not compile for it");
        }
      }
      if (kept.empty()) throw;
      sketch_.dtypes = kept;
    }
  }

  const DraftRequest& request_;
  const Op& op_;
  const Function& function_;
  bool is_overloaded_;
  Sketch sketch_{.op = &op_, .function = &function_, .values = match_names(op_, function_)};
  Trials trials_{request_.folder / "draft.json", request_.known_ops};
  Texts guesses_;
};

// The function that is named, or whose name is like the op's. A kernel comes after its launcher,
// which the caller tries first.
std::vector<const Function*> choose(const std::vector<Function>& all, const DraftRequest& request) {
  const std::string wanted = request.entry.substr(0, request.entry.find_first_of("<("));
  auto found = std::ranges::find_if(all, [&](const Function& each) {
    return wanted.empty() ? suggests(each.name, request.op->name)
                          : wanted == each.name || wanted == each.scope + each.name;
  });
  if (found == all.end() && !wanted.empty())
    throw InputError("--entry: " + unknown_name("kernel or launcher", wanted, names_of(all)));
  if (found == all.end()) found = all.begin();
  const auto launcher = std::ranges::find_if(all, [&](const Function& each) {
    return !each.is_kernel && each.words.contains(found->name);
  });
  if (!found->is_kernel || launcher == all.end() || wanted != request.entry) return {&*found};
  return {&*launcher, &*found};
}

}  // namespace

Draft draft_manifest(const DraftRequest& request) {
  Source source = request.source;
  if (!request.compile_commands.empty()) take_build_flags(request.compile_commands, source);
  const std::vector<Function> all =
      find_functions(Compiler().preprocess(source, EmulatorOptions().arch));
  if (all.empty()) throw InputError(source.file.string() + " defines no __global__ function");
  const std::vector<const Function*> chosen = choose(all, request);
  Texts guesses;
  for (const Function* function : chosen) {
    Texts others = names_of(all);
    const bool is_overloaded = std::ranges::count(others, function->name) > 1;
    for (const Function* each : chosen) std::erase(others, each->name);
    try {
      Draft draft = Drafter(request, *function, is_overloaded).draft();
      if (is_overloaded)
        guesses.push_back("of the overloads of " + function->name + ", the first is meant");
      if (request.entry.empty() && !others.empty())
        guesses.push_back(fmt::format("{} is meant; --entry chooses among the others: {}",
                                      function->name, join(others)));
      draft.guesses = joined(guesses, draft.guesses);
      return draft;
    } catch (const InputError&) {
      if (function == chosen.back()) throw;
      guesses.push_back(fmt::format("no call of {} compiled, so the kernel is launched without it",
                                    function->name));
    }
  }
  return {};
}

}  // namespace halfcheck
