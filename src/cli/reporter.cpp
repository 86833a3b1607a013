#include "cli/reporter.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <set>
#include <utility>

#include "report/baseline.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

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

struct Destination {
  Destination(std::string its_path, const ReportFormat* its_format)
      : path(std::move(its_path)), file(path), format(its_format) {}

  bool write(Report& report) try {
    file.write(format->write(report));
    file.commit();
    return true;
  } catch (const CannotRun& error) {
    complain(error.what());
    report.obstacles.emplace(error.what(), Exit::cannot_run);
    return false;
  }

  std::string path;
  OutputFile file;
  const ReportFormat* format;
};

// They are written once: at the end of the run, or from another thread when a signal cuts it short.
class ReportFiles {
 public:
  explicit ReportFiles(const ReportOptions& options) {
    std::set<std::filesystem::path> paths;
    for (const auto& [format, path] : options.files) {
      refuse_to_overwrite_input(path, options.command);
      const auto place = std::filesystem::absolute(path).lexically_normal();
      if (!paths.insert(place).second && path != "/dev/null")
        throw InputError("two reports cannot both go to " + path);
    }
    for (const auto& [format, path] : options.files) files_.emplace_back(path, format);
  }

  // One that cannot be written becomes an obstacle, which the others then show.
  // Returns false if they had been written already.
  bool write(Report& report) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(is_written_, true)) return false;
    const std::size_t obstacles = report.obstacles.size();
    std::vector<Destination*> replaceable;
    for (Destination& each : files_) {
      if (each.write(report) && each.path != "-" && std::filesystem::is_regular_file(each.path))
        replaceable.push_back(&each);
    }
    if (report.obstacles.size() == obstacles) return true;
    for (Destination* each : replaceable) each->write(report);
    return true;
  }

  void write_incomplete(Report so_far) {
    so_far.is_incomplete = true;
    so_far.obstacles.emplace("the run was interrupted", Exit::cannot_run);
    if (write(so_far)) complain("interrupted, so the run is incomplete");
  }

 private:
  std::list<Destination> files_;
  std::mutex mutex_;
  bool is_written_ = false;
};

}  // namespace

Exit with_reports(const ReportOptions& options,
                  const std::function<void(Report&, Console&)>& work) {
  std::optional<Baseline> baseline;
  if (!options.baseline.empty()) baseline.emplace(options.baseline);
  ReportFiles files(options);
  const Report blank{.backend = {"none", "no device", ""}, .command = options.command};
  const OnInterrupt before_any_case([&] { files.write_incomplete(blank); });

  const bool takes_output =
      std::ranges::any_of(options.files, [](const auto& entry) { return entry.second == "-"; });
  Console console(takes_output ? stderr : stdout,
                  {.lists_cases = options.verbose,
                   .holds_rows = baseline.has_value(),
                   .on_begin =
                       [&](const Report& planned) {
                         if (baseline) baseline->admit(planned);
                       },
                   .on_interrupt = [&](const Report& so_far) { files.write_incomplete(so_far); }});
  Report report = blank;
  try {
    work(report, console);
    if (baseline && !report.is_incomplete) baseline->judge(report);
    const OnInterrupt after_all_cases([&] { files.write_incomplete(report); });
    console.end(report);
  } catch (const CannotRun& error) {
    complain(error.what());
    report.obstacles.emplace(error.what(), Exit::cannot_run);
  }
  files.write(report);
  return report.exit_code();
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
