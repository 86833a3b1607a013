#include "cli/reporter.hpp"

#include <algorithm>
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

void refuse_to_overwrite_input(const std::string& path, const std::vector<std::string>& command) {
  const auto is_same_file = [&](const std::string& word) {
    std::error_code missing;
    return std::filesystem::is_regular_file(path, missing) &&
           std::filesystem::equivalent(
               path, word.starts_with("--") ? word.substr(word.find('=') + 1) : word, missing);
  };
  if (std::ranges::count_if(command, is_same_file) > 1) {
    throw InputError(path + " is named twice, and a report would overwrite it");
  }
}

}  // namespace

Exit with_reports(const ReportOptions& options,
                  const std::function<void(Report&, Console&)>& work) {
  refuse_to_overwrite_input(options.json, options.command);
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

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::int64_t few = 10;
  if (std::ssize(names) <= few) return join(names);
  return join({names.begin(), names.begin() + few}) + " and " + grouped(std::ssize(names) - few) +
         " more";
}

void complain(const std::string& message) {
  std::fprintf(stderr, "halfcheck: %s\n", printable(message).c_str());
}

}  // namespace halfcheck
