#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/commands.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "ops/assess.hpp"
#include "ops/case_file.hpp"
#include "ops/hypotheses.hpp"
#include "ops/workload.hpp"
#include "report/demands.hpp"
#include "run/error_curve.hpp"
#include "run/plan.hpp"
#include "run/runner.hpp"
#include "support/errors.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

// What planning needs of a file. Its tensors are mapped again when it is judged, as a process may
// hold only so many mappings.
struct Entry {
  fs::path path;
  std::string complaint;  // Empty for a sound file.
  const Op* op = nullptr;
  DType dtype = DType::f32;
  bool has_out = false;
  double bytes = 0;
};

std::vector<fs::path> case_files_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::path& path : fs::recursive_directory_iterator(folder)) {
    const bool is_macos_sidecar = path.filename().string().starts_with("._");
    if (lowercase(path.extension().string()) == ".safetensors" && !is_macos_sidecar) {
      paths.push_back(path);
    }
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<Entry> find_files(const std::vector<fs::path>& arguments, Report& report) {
  std::vector<Entry> entries;
  std::set<fs::path> seen;
  for (const fs::path& argument : arguments) {
    try {
      const auto paths = is_directory(argument) ? case_files_in(argument) : std::vector{argument};
      if (paths.empty()) {
        report.obstacles.emplace(argument.string() + " holds no .safetensors file",
                                 Exit::nothing_judged);
      }
      for (const fs::path& path : paths) {
        if (seen.insert(absolute(path).lexically_normal()).second) entries.push_back({path});
      }
    } catch (const fs::filesystem_error& error) {
      entries.push_back({argument, argument.string() + ": " + error.code().message()});
    }
  }
  return entries;
}

void survey(Entry& entry) {
  if (!entry.complaint.empty()) return;
  try {
    const auto [problem, out] = read_case_file(entry.path);
    entry = {entry.path, "", problem.op, problem.dtype, out.has_value(), problem.byte_count()};
  } catch (const InputError& error) {
    entry.complaint = error.what();
  }
}

// Bad files are reported beside the others' verdicts; with no others, there is no report.
void set_aside_bad_files(std::vector<Entry>& entries, Report& report) {
  std::vector<std::string> complaints;
  for (const Entry& entry : entries) {
    if (!entry.complaint.empty()) complaints.push_back(entry.complaint);
  }
  std::erase_if(entries, [](const Entry& entry) { return !entry.complaint.empty(); });
  if (entries.empty() && !complaints.empty()) throw InputError(join(complaints, "\n"));
  for (const std::string& complaint : complaints) {
    report.obstacles.emplace(complaint, Exit::bad_input);
  }
}

CaseResult judge_file(const fs::path& path, const Contract& contract) {
  const auto [problem, out] = read_case_file(path);
  if (!out) throw InputError(path.string() + ": changed while it was read");
  Judgement judgement = assess(problem, *out, contract);
  explain_failure(problem, *out, contract, judgement);
  return {.judgement = judgement,
          .length = summed_length(problem),
          .error_by_input = error_by_input(problem, *out, contract)};
}

// The entries are sorted, and each op and dtype gets a row.
std::vector<Job> add_rows(const std::vector<Entry>& entries, const Contract& contract,
                          Report& report) {
  std::vector<Job> jobs;
  std::vector<std::string> without_out;
  for (const Entry& entry : entries) {
    if (report.results.empty() || report.results.back().op != entry.op->name ||
        report.results.back().dtype != name_of(entry.dtype)) {
      report.results.push_back({.op = entry.op->name,
                                .dtype = name_of(entry.dtype),
                                .subject = "file",
                                .contract = describe_contract(*entry.op, contract)});
    }
    std::vector<CaseResult>& cases = report.results.back().cases;
    if (entry.has_out) {
      jobs.push_back({report.results.size() - 1, cases.size(), entry.bytes,
                      [&] { return judge_file(entry.path, contract); }});
    } else {
      without_out.push_back(entry.path.string());
    }
    cases.push_back(
        {.id = entry.path.string(),
         .judgement = Judgement::skipped(entry.has_out ? not_run : "the file has no tensor 'out'"),
         .replay = shell_command(joined({report.command.front(), "verify", path_word(entry.path)},
                                        judging_flags(*entry.op, contract)))});
  }
  if (!without_out.empty()) {
    report.obstacles.emplace(
        fmt::format("no 'out' to judge in {}: {}", counted(std::ssize(without_out), "file"),
                    first_few(without_out)),
        Exit::nothing_judged);
  }
  return jobs;
}

// Beside files that pass, they would be only a count.
void name_inconclusive_files(const Report& report, Console& console) {
  std::vector<std::string> names;
  for (const OpResult& row : report.results) {
    for (const CaseResult& each : row.cases) {
      if (each.judgement.verdict == Verdict::inconclusive) names.push_back(each.id);
    }
  }
  if (!names.empty()) console.print(printable("inconclusive: " + first_few(names)) + "\n");
}

}  // namespace

Exit verify_command(const std::vector<fs::path>& paths, const Selection& selection,
                    const ReportOptions& reports) {
  return with_reports(reports, [&](Report& report, Console& console) {
    std::vector<Entry> entries = find_files(paths, report);
    parallel_for(std::ssize(entries), [&](std::int64_t i) { survey(entries[i]); });
    set_aside_bad_files(entries, report);
    std::erase_if(entries, [&](const Entry& entry) {
      return !admits(selection.ops, entry.op) || !admits(selection.dtypes, entry.dtype);
    });
    std::ranges::stable_sort(entries, {},
                             [](const Entry& entry) { return std::pair(entry.op, entry.dtype); });
    run_jobs(add_rows(entries, selection.contract, report), report, console);
    name_inconclusive_files(report, console);
    note_unmet(named_by_flags(selection), report);
    if (report.obstacles.empty()) note_unmet({Demand{}}, report);
  });
}

}  // namespace halfcheck
