#include "report/merge.hpp"

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "report/read_report.hpp"

namespace halfcheck {

Exit merge_command(const std::vector<std::filesystem::path>& paths, const ReportOptions& reports) {
  std::vector<NamedReport> shards;
  shards.reserve(paths.size());
  for (const std::filesystem::path& path : paths) shards.push_back({path, read_report(path)});
  // A shard's own command says what was checked.
  const std::vector<std::string> command = shards.front().report.command;
  return with_reports(reports, [&](Report& report, Console& console) {
    report = merge(std::move(shards));
    report.command = command;
    console.begin(report);
    for (const OpResult& result : report.results) console.show_row(result);
  });
}

}  // namespace halfcheck
