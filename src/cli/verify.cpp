#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "cli/case_search.hpp"
#include "cli/commands.hpp"
#include "cli/export_set.hpp"
#include "cli/inconclusive.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "diagnose/error_curve.hpp"
#include "diagnose/hypotheses.hpp"
#include "ops/assess.hpp"
#include "ops/case_file.hpp"
#include "ops/workload.hpp"
#include "report/demands.hpp"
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
  bool has_results = false;
  std::vector<std::string> missing_results;
  double bytes = 0;
  bool is_from_folder = false;
  ExportLinks links;
};

std::vector<Entry> find_files(const std::vector<fs::path>& arguments, Report& report) {
  std::vector<Entry> entries;
  std::map<fs::path, std::size_t> places;
  const auto add = [&](const fs::path& path, bool is_from_folder) {
    const fs::path place = weakly_canonical(absolute(path).parent_path()) / path.filename();
    const auto [known, is_new] = places.emplace(place, entries.size());
    if (is_new) entries.push_back({path});
    entries[known->second].is_from_folder |= is_from_folder;
  };
  const auto note = [&](const std::string& message) {
    report.obstacles.emplace(message, Exit::nothing_judged);
  };
  for (const fs::path& argument : arguments) {
    try {
      if (!is_directory(argument)) {
        add(argument, false);
        continue;
      }
      const CaseSearch found = search_for_cases(argument);
      if (found.files.empty()) note(argument.string() + " holds no .safetensors file");
      for (const fs::path& link : found.broken_links) note(link.string() + " is a broken link");
      for (const fs::path& path : found.files) add(path, true);
    } catch (const fs::filesystem_error& error) {
      const fs::path& place = error.path1().empty() ? argument : error.path1();
      entries.push_back({argument, place.string() + ": " + error.code().message()});
    }
  }
  return entries;
}

void survey(Entry& entry, const KnownOps& known) {
  if (!entry.complaint.empty()) return;
  try {
    const StoredCase stored = read_case_file(entry.path, known);
    entry.op = stored.problem.op;
    entry.dtype = stored.problem.dtype;
    entry.has_results = stored.has_results();
    entry.missing_results = stored.missing_results();
    entry.bytes = stored.problem.byte_count();
    entry.links = ExportLinks::read(stored.metadata);
  } catch (const InputError& error) {
    entry.complaint = error.what();
  }
}

bool is_selected(const fs::path& exported, const Selection& selection) {
  const ExportedName name(exported.filename().string());
  const auto is_op = [&](const Op* op) { return op->name == name.op; };
  return (selection.ops.empty() || std::ranges::any_of(selection.ops, is_op)) &&
         (selection.dtypes.empty() ||
          std::ranges::count(names_of(selection.dtypes), name.dtype) > 0);
}

// A file that is named by itself asks for no other.
void note_missing_files(const std::vector<Entry>& entries, const Selection& selection,
                        Report& report) {
  std::vector<FoundFile> files;
  for (const Entry& entry : entries) {
    files.push_back({entry.path, entry.links});
    if (!entry.is_from_folder) files.back().links.neighbours.clear();
  }
  std::vector<std::string> missing;
  for (const fs::path& path : missing_neighbours(files)) {
    if (is_selected(path, selection)) missing.push_back(path.string());
  }
  if (missing.empty()) return;
  report.obstacles.emplace(
      fmt::format("missing at least {} that `export` wrote: {}; to check only some, name them",
                  counted(std::ssize(missing), "file"), first_few(missing)),
      Exit::nothing_judged);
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

// `export` and --save-failures record which standard case a file holds. Users have ids of their
// own.
bool is_designed(const Problem& problem, const std::map<std::string, std::string>& metadata) {
  const std::string start = fmt::format("{}/{}/", problem.op->name, name_of(problem.dtype));
  return metadata.contains("seed") && metadata.contains("id") &&
         metadata.at("id").starts_with(start);
}

CaseResult judge_file(const fs::path& path, const Selection& selection) {
  const Contract& contract = selection.contract;
  const StoredCase stored = read_case_file(path, selection.known_ops);
  const auto& [problem, results, opaque_results, metadata] = stored;
  if (!opaque_results.empty()) {
    const auto& [name, dtype] = *opaque_results.begin();
    Judgement judgement = Judgement::failure(
        Cause::wrong_dtype, fmt::format("{} is {}, but {} was asked for", name, dtype,
                                        to_text(problem.output_type(name))));
    judgement.output = name;
    return {.judgement = judgement};
  }
  if (!stored.has_results()) throw InputError(path.string() + ": changed while it was read");
  Judgement judgement =
      assess(problem, results, contract,
             is_designed(problem, metadata) ? ZerosFail::somewhere : ZerosFail::in_each_row);
  explain_failure(problem, results, contract, judgement);
  return {.judgement = judgement,
          .length = summed_length(problem),
          .error_by_input = error_by_input(problem, results, contract)};
}

// The entries are sorted, and each op and dtype gets a row.
std::vector<Job> add_rows(const std::vector<Entry>& entries, const Selection& selection,
                          Report& report) {
  const Contract& contract = selection.contract;
  std::vector<Job> jobs;
  std::map<std::string, std::vector<std::string>> files_without;
  for (const Entry& entry : entries) {
    if (report.results.empty() || report.results.back().op != entry.op->name ||
        report.results.back().dtype != name_of(entry.dtype)) {
      report.results.push_back({.op = entry.op->name,
                                .dtype = name_of(entry.dtype),
                                .subject = "file",
                                .contract = describe_contract(*entry.op, contract)});
    }
    std::vector<CaseResult>& cases = report.results.back().cases;
    if (entry.has_results) {
      jobs.push_back({report.results.size() - 1, cases.size(), entry.bytes,
                      [&] { return judge_file(entry.path, selection); }});
    }
    for (const std::string& name : entry.missing_results) files_without[name].push_back(entry.path);
    cases.push_back(
        {.id = entry.path.string(),
         .judgement = Judgement::skipped(entry.has_results
                                             ? not_run
                                             : fmt::format("the file has no tensor '{}'",
                                                           join(entry.missing_results, "' or '"))),
         .replay = shell_command(joined({report.command.front(), "verify", path_word(entry.path)},
                                        judging_flags(*entry.op, contract)))});
  }
  for (const auto& [name, files] : files_without) {
    report.obstacles.emplace(fmt::format("no '{}' to judge in {}: {}", name,
                                         counted(std::ssize(files), "file"), first_few(files)),
                             Exit::nothing_judged);
  }
  return jobs;
}

}  // namespace

Exit verify_command(const std::vector<fs::path>& paths, const Selection& selection,
                    const ReportOptions& reports) {
  return with_reports(reports, [&](Report& report, Console& console) {
    std::vector<Entry> entries = find_files(paths, report);
    parallel_for(std::ssize(entries),
                 [&](std::int64_t i) { survey(entries[i], selection.known_ops); });
    note_missing_files(entries, selection, report);
    set_aside_bad_files(entries, report);
    std::erase_if(entries, [&](const Entry& entry) {
      return !admits(selection.ops, entry.op) || !admits(selection.dtypes, entry.dtype);
    });
    std::ranges::stable_sort(entries, {},
                             [](const Entry& entry) { return std::pair(entry.op, entry.dtype); });
    run_jobs(add_rows(entries, selection, report), report, console);
    note_inconclusive_cases(report);
    note_unmet(named_by_flags(selection), report);
    if (report.obstacles.empty()) note_unmet({Demand{}}, report);
  });
}

}  // namespace halfcheck
