#include "cli/reporter.hpp"

#include <list>

#include "report/json_report.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

struct Destination {
  Destination(const std::string& path, std::string (*format)(const Report&))
      : file(path), writer(format) {}

  OutputFile file;
  std::string (*writer)(const Report&);
};

}  // namespace

Exit with_reports(const ReportOptions& options,
                  const std::function<void(Report&, Console&)>& work) {
  std::list<Destination> destinations;
  if (!options.json.empty()) destinations.emplace_back(options.json, json_report);
  Console console(options.json == "-" ? stderr : stdout, options.verbose);

  Report report{.backend = {"none", "no device", ""}, .command = options.command};
  try {
    work(report, console);
    console.end(report);
  } catch (const CannotRun& error) {
    complain(error.what());
    report.obstacles.emplace(error.what(), Exit::cannot_run);
  }
  const Exit code = report.exit_code();
  try {
    for (Destination& destination : destinations) {
      destination.file.write(destination.writer(report));
      destination.file.commit();
    }
  } catch (const CannotRun& error) {
    complain(error.what());
    return code == Exit::passed ? Exit::cannot_run : std::min(code, Exit::cannot_run);
  }
  return code;
}

void complain(const std::string& message) {
  std::fprintf(stderr, "halfcheck: %s\n", printable(message).c_str());
}

}  // namespace halfcheck
