#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "ops/case_file.hpp"
#include "run/plan.hpp"
#include "support/errors.hpp"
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
  Tensor run(const Problem&, std::uint64_t) override { throw Unsupported("nothing runs here"); }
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

// Says what it leaves out.
Files files_for(const Plan& plan, const fs::path& folder) {
  Files files;
  for (const Group& group : plan.groups) {
    for (const auto& [recipe, skip_reason, position] : group.cases) {
      if (!skip_reason.empty()) {
        complain("left out: " + skip_reason);
      } else if (recipe.must_be_refused()) {
        complain("left out, as the right answer is an error: " + recipe.id());
      } else {
        const Wanted wanted{recipe, group.seed};
        files.emplace(folder / file_name(wanted), wanted);
      }
    }
  }
  return files;
}

bool may_be_replaced(const fs::path& path) {
  std::error_code ignored;  // Writing reports a path that cannot be used.
  try {
    return !exists(path, ignored) || !read_case_file(path).out;
  } catch (const InputError&) {
    return false;
  }
}

void refuse_to_lose_results(const Files& files) {
  std::vector<std::string> taken;
  for (const auto& file : files) {
    if (!may_be_replaced(file.first)) taken.push_back(file.first.string());
  }
  if (taken.empty()) return;
  throw InputError(fmt::format(
      "nothing was written, as that would replace an 'out' or other data in {}: {}; export to "
      "another folder",
      counted(std::ssize(taken), "file"), first_few(taken)));
}

void write_all(const Files& files) {
  constexpr double most_bytes_in_company = 1 << 26;
  const auto write = [](const Files::value_type& file) {
    const auto& [recipe, seed] = file.second;
    write_case_file(file.first, generate(recipe, seed), std::nullopt,
                    {{"id", recipe.id()}, {"seed", std::to_string(seed)}});
  };
  std::vector<const Files::value_type*> small;
  for (const auto& file : files) {
    if (file.second.recipe.byte_count() > most_bytes_in_company) {
      write(file);
    } else {
      small.push_back(&file);
    }
  }
  parallel_for(std::ssize(small), [&](std::int64_t i) { write(*small[i]); });
}

// Files carry no contract, so a spec's has to be given to `verify`.
void print_next_steps(const std::string& program, const Plan& plan, const fs::path& folder) {
  const bool is_uniform = std::ranges::all_of(
      plan.groups, [&](const Group& group) { return group.contract == plan.groups[0].contract; });
  std::set<std::string> commands;
  for (const Group& group : plan.groups) {
    std::vector<std::string> words = {program, "verify", path_word(folder)};
    if (!is_uniform)
      words = joined(words, {"--op", group.op->name, "--dtype", name_of(group.dtype)});
    commands.insert(shell_command(joined(words, contract_flags(group.contract))));
  }
  fmt::print("Add each result to its file as the tensor 'out', then run:\n");
  for (const std::string& command : commands) fmt::print("  {}\n", printable(command));
}

}  // namespace

Exit export_command(const CheckOptions& options, const fs::path& folder) {
  AnySubject subject;
  const Plan plan = make_plan(options.checks(), options.selection,
                              [&](const SubjectChoice&) -> Subject& { return subject; });
  const Files files = files_for(plan, folder);
  refuse_to_lose_results(files);
  bool is_complete = !files.empty();
  for (const Group& group : plan.groups) {
    if (group.why_no_cases.empty()) continue;
    complain(group.why_no_cases);
    is_complete = false;
  }
  if (files.empty()) {
    complain("no case to export");
  } else {
    std::error_code error;
    create_directories(folder, error);
    if (error)
      throw CannotRun(fmt::format("cannot create {}: {}", folder.string(), error.message()));
    write_all(files);
    fmt::print("Wrote {} to {}\n", counted(std::ssize(files), "case file"),
               printable(folder.string()));
    print_next_steps(options.report.command.front(), plan, folder);
  }
  return is_complete ? Exit::passed : Exit::nothing_judged;
}

}  // namespace halfcheck
