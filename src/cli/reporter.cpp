#include "cli/reporter.hpp"

#include "cli/report_files.hpp"
#include "report/baseline.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {

Exit with_reports(const ReportOptions& options,
                  const std::function<void(Report&, Console&)>& work) {
  std::optional<Baseline> baseline;
  if (!options.baseline.empty()) baseline.emplace(options.baseline);
  ReportFiles files(options);
  const Report blank{.backend = {"none", "no device", ""}, .command = options.command};
  const OnInterrupt before_any_case([&] { files.write_incomplete(blank); });

  Console console(files.takes_standard_output() ? stderr : stdout,
                  {.lists_cases = options.verbose,
                   .holds_rows = baseline.has_value(),
                   .on_begin =
                       [&](const Report& planned) {
                         // Refusing early saves a run's time, but `merge` has its verdicts already.
                         const bool is_to_run =
                             planned.count(Verdict::pass) + planned.count(Verdict::fail) == 0;
                         if (baseline && is_to_run) baseline->admit(planned);
                       },
                   .on_interrupt = [&](const Report& so_far) { files.write_incomplete(so_far); }});
  Report report = blank;
  bool has_ended = false;
  try {
    work(report, console);
    if (baseline && !report.is_incomplete) baseline->judge(report);
    const OnInterrupt after_all_cases([&] { files.write_incomplete(report); });
    console.end(report);
    if (const std::error_code error = console.write_error())
      throw CannotRun("cannot write the table of results: " + error.message());
    has_ended = true;
  } catch (const CannotRun& error) {
    complain(error.what());
    report.obstacles.emplace(error.what(), Exit::cannot_run);
  }
  files.write(report);
  // Last, since a report that cannot be written takes a pass away.
  if (has_ended) console.print_closing_line(report);
  return report.exit_code();
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::int64_t few = 10;
  if (std::ssize(names) <= few) return join(names);
  return join({names.begin(), names.begin() + few}) + " and " + grouped(std::ssize(names) - few) +
         " more";
}

void complain(const std::string& message) {
  std::fprintf(stderr, "halfcheck: %s\n", with_margin(message).c_str());
}

}  // namespace halfcheck
