#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/export_set.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "ops/assess.hpp"
#include "ops/case_file.hpp"
#include "ops/case_list.hpp"
#include "ops/periodic.hpp"
#include "run/plan.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

// Whatever will run the files: it takes every case as it is.
class AnySubject : public Subject {
 public:
  std::string name() const override { return "halfcheck"; }
  std::vector<DType> dtypes(const Op& op) const override { return op.dtypes; }
  Tensors run(const Problem&, std::uint64_t) override { throw Unsupported("nothing runs here"); }
};

struct Wanted {
  Case recipe;
  std::uint64_t seed;
};

using Files = std::map<fs::path, Wanted>;

// An id holds only letters, digits and _=,+-. between its slashes.
std::string file_name(const Wanted& wanted) {
  constexpr std::size_t longest = 200;
  std::string name = fmt::format("{}-seed{}", wanted.recipe.id(), wanted.seed);
  std::ranges::replace(name, '/', '-');
  if (name.size() > longest) {
    name = fmt::format("{:.{}}-{:016x}", name, longest, std::hash<std::string>()(name));
  }
  return name + ".safetensors";
}

// Large cases take their turn alone, to bound the memory.
void for_each_case(const std::vector<Case>& recipes,
                   const std::function<void(std::size_t)>& visit) {
  constexpr double most_bytes_in_company = 1 << 26;
  std::vector<std::size_t> small;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    if (recipes[i].byte_count() > most_bytes_in_company) {
      visit(i);
    } else {
      small.push_back(i);
    }
  }
  parallel_for(std::ssize(small), [&](std::int64_t i) { visit(small[i]); });
}

// Flags the cases that `verify` would call inconclusive even with the right result. The standard
// cases are designed to decide under the default contract, so they need no trial.
std::vector<char> cases_that_zeros_pass(const Group& group) {
  std::vector<char> flags(group.cases.size());
  if (group.cases.empty() || group.op->judge) return flags;
  std::set<std::string> decisive;
  if (group.contract == Contract{}) {
    for (const Case& recipe : standard_cases(*group.op, group.dtype, Size::full, group.seed))
      decisive.insert(recipe.id());
  }
  std::vector<Case> recipes;
  recipes.reserve(group.cases.size());
  for (const PlannedCase& planned : group.cases) recipes.push_back(planned.recipe);
  for_each_case(recipes, [&](std::size_t i) {
    const Case& recipe = recipes[i];
    if (!group.cases[i].skip_reason.empty() || decisive.contains(recipe.id())) return;
    const Judgement on_zeros =
        assess(generate(recipe, group.seed), Tensor(recipe.output_type()), group.contract);
    flags[i] = on_zeros.verdict == Verdict::inconclusive ? 1 : 0;
  });
  return flags;
}

// At a user's shape they may be small.
void leave_out_periodic_cases(Plan& plan) {
  const auto is_huge = [](const PlannedCase& planned) {
    return is_periodic(planned.recipe) && planned.recipe.byte_count() > 1 << 30;
  };
  for (Group& group : plan.groups) {
    const auto count = static_cast<std::int64_t>(std::erase_if(group.cases, is_huge));
    if (count == 0) continue;
    complain(fmt::format("left out, as each takes gigabytes: {} of {} in {}; --case exports one",
                         counted(count, "periodic case"), group.op->name, name_of(group.dtype)));
  }
}

// Says what it leaves out.
Files files_for(const Plan& plan, const fs::path& folder, bool cases_were_named) {
  Files files;
  for (const Group& group : plan.groups) {
    const std::vector<char> is_moot =
        cases_were_named ? std::vector<char>(group.cases.size()) : cases_that_zeros_pass(group);
    for (std::size_t i = 0; i < group.cases.size(); ++i) {
      const auto& [recipe, skip_reason, position] = group.cases[i];
      if (!skip_reason.empty()) {
        complain("left out: " + skip_reason);
      } else if (recipe.must_be_refused()) {
        complain("left out, as the right answer is an error: " + recipe.id());
      } else if (is_moot[i] == 0) {
        const Wanted wanted{recipe, group.seed};
        files.emplace(folder / file_name(wanted), wanted);
      }
    }
    if (const auto count = std::ranges::count(is_moot, 1)) {
      complain(fmt::format("left out, as zeros would pass too: {} of {} in {}",
                           counted(count, "case"), group.op->name, name_of(group.dtype)));
    }
  }
  return files;
}

// Returns the links of the files that will be replaced.
std::map<fs::path, ExportLinks> refuse_to_lose_results(const Files& files, const KnownOps& known) {
  std::map<fs::path, ExportLinks> replaced;
  std::vector<std::string> taken;
  for (const auto& [path, wanted] : files) {
    ExportLinks& links = replaced[path];
    // Writing reports a path that cannot be used.
    if (std::error_code ignored; !exists(path, ignored)) continue;
    try {
      const StoredCase stored = read_case_file(path, known);
      links = ExportLinks::read(stored.metadata);
      if (stored.has_results()) taken.push_back(path.string());
    } catch (const InputError&) {
      taken.push_back(path.string());
    }
  }
  if (taken.empty()) return replaced;
  throw InputError(fmt::format(
      "nothing was written, as that would replace a result or other data in {}: {}; export to "
      "another folder",
      counted(std::ssize(taken), "file"), first_few(taken)));
}

void write_all(const Files& files, const std::map<fs::path, ExportLinks>& replaced) {
  std::vector<fs::path> paths;
  std::vector<std::string> names;
  std::vector<Case> recipes;
  for (const auto& [path, wanted] : files) {
    paths.push_back(path);
    names.push_back(path.filename().string());
    recipes.push_back(wanted.recipe);
  }
  for_each_case(recipes, [&](std::size_t i) {
    const auto& [recipe, seed] = files.at(paths[i]);
    std::map<std::string, std::string> notes = {{"id", recipe.id()},
                                                {"seed", std::to_string(seed)}};
    links_of(names, i, replaced.at(paths[i])).write(notes);
    write_case_file(paths[i], generate(recipe, seed), {}, notes);
  });
}

std::string what_to_add(const Plan& plan) {
  std::set<std::string> lists;
  bool has_plain = false;
  for (const Group& group : plan.groups) {
    if (names_of(group.op->outputs) == std::vector<std::string>{"out"}) {
      has_plain = true;
      continue;
    }
    std::vector<std::string> names;
    names.reserve(group.op->outputs.size());
    for (const Operand& output : group.op->outputs) {
      names.push_back(fmt::format("'{}'{}", stored_name(*group.op, output.name),
                                  output.optional ? " if you have it" : ""));
    }
    lists.insert(fmt::format("for {}: {}", group.op->name, join(names)));
  }
  return fmt::format("Add each result to its file{}{}", has_plain ? " as the tensor 'out'" : "",
                     lists.empty() ? "" : fmt::format(" ({})", fmt::join(lists, "; ")));
}

// Files carry no contract, so a spec's has to be given to `verify`.
void print_next_steps(const std::string& program, const Plan& plan, const fs::path& folder) {
  const bool is_uniform = std::ranges::all_of(
      plan.groups, [&](const Group& group) { return group.contract == plan.groups[0].contract; });
  std::vector<std::string> declarations;
  for (const Group& group : plan.groups) {
    const std::string& file = group.op->declared_in;
    if (!file.empty() && std::ranges::count(declarations, path_word(file)) == 0)
      declarations.insert(declarations.end(), {"--ops", path_word(file)});
  }
  std::set<std::string> commands;
  for (const Group& group : plan.groups) {
    std::vector<std::string> words = {program, "verify", path_word(folder)};
    if (!is_uniform)
      words = joined(words, {"--op", group.op->name, "--dtype", name_of(group.dtype)});
    commands.insert(
        shell_command(joined(joined(words, declarations), contract_flags(group.contract))));
  }
  fmt::print("{}, then run:\n", what_to_add(plan));
  for (const std::string& command : commands) fmt::print("  {}\n", single_line(command));
}

}  // namespace

Exit export_command(const CheckOptions& options, const fs::path& folder) {
  AnySubject subject;
  Plan plan = make_plan(options.checks(), options.selection,
                        [&](const SubjectChoice&) -> Subject& { return subject; });
  const bool cases_were_named = !options.selection.cases.empty();
  if (!cases_were_named) leave_out_periodic_cases(plan);
  const Files files = files_for(plan, folder, cases_were_named);
  const auto replaced = refuse_to_lose_results(files, options.selection.known_ops);
  bool is_complete = !files.empty();
  for (const Group& group : plan.groups) {
    if (group.why_no_cases.empty()) continue;
    complain(group.why_no_cases);
    is_complete = false;
  }
  if (files.empty()) {
    complain("no case to export");
  } else {
    create_folder(folder);
    write_all(files, replaced);
    fmt::print("Wrote {} to {}\n", counted(std::ssize(files), "case file"),
               single_line(folder.string()));
    print_next_steps(options.report.command.front(), plan, folder);
  }
  return is_complete ? Exit::passed : Exit::nothing_judged;
}

}  // namespace halfcheck
