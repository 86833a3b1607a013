#include "cli/report_files.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>
#include <variant>

#include "cli/reporter.hpp"
#include "report/read_report.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

fs::path aside(const fs::path& report) {
  return report.parent_path() / ("." + report.filename().string() + ".superseded");
}

// After `--markdown log > log`, a new file of that name would take the place of the shell's.
fs::path stream_or_file(const std::string& name) {
  for (const char* stream : {"/dev/stdout", "/dev/stderr"}) {
    std::error_code absent;
    if (fs::is_regular_file(name, absent) && fs::equivalent(name, stream, absent) &&
        !WriteTarget(name).is_stream)
      return stream;
  }
  return name;
}

Words values_of(const std::string& flag, const Words& command) {
  Words values;
  for (std::size_t i = 1; i < command.size(); ++i) {
    if (command[i - 1] == flag) values.push_back(command[i]);
    if (command[i].starts_with(flag + "=")) values.push_back(command[i].substr(flag.size() + 1));
  }
  return values;
}

// Whether the command names it as anything but a report to write, such as a baseline or a shard.
bool is_input(const fs::path& path, const Words& command) {
  const auto names_it = [&](const std::string& word) {
    std::error_code absent;
    return fs::equivalent(path, word.starts_with("--") ? word.substr(word.find('=') + 1) : word,
                          absent);
  };
  auto mentions = std::ranges::count_if(command, names_it);
  for (const ReportFormat& format : report_formats())
    mentions -= std::ranges::count_if(values_of(format.flag, command), names_it);
  return mentions > 0;
}

bool is_report(const fs::path& path, const ReportFormat& format) try {
  return format.recognises(read_text_file(path, largest_report));
} catch (const InputError&) {
  return false;
}

bool is_shard(const fs::path& path) try {
  return read_report(path).shard.has_value();
} catch (const InputError&) {
  return false;
}

// Why a report may not replace what is at this place, if it may not.
std::optional<std::string> objection(const WriteTarget& target, const ReportFormat& format,
                                     const Words& command) {
  const fs::path& path = target.path;
  std::error_code absent;
  if (!target.descriptor && fs::is_block_file(path, absent)) return "it is a disk";
  if (target.is_stream || !fs::exists(path, absent)) return std::nullopt;
  if (is_input(path, command)) return "the command names it twice";
  if (fs::is_empty(path, absent)) return std::nullopt;
  if (!is_report(path, format)) {
    const bool can_be_appended = std::string_view(format.flag) == "--markdown";
    return fmt::format("it is not a report that {} wrote; name a new file{}", format.flag,
                       can_be_appended ? ", or add to a summary with --markdown - >> FILE" : "");
  }
  // As in `merge --json shard-*.json`.
  if (command.size() > 1 && command[1] == "merge" && is_shard(path))
    return "it is a shard's report";
  return std::nullopt;
}

void refuse_to_lose(const std::string& name, const WriteTarget& target, const ReportFormat& format,
                    const Words& command) {
  if (const std::optional<std::string> why = objection(target, format, command))
    throw InputError(fmt::format("{} will not replace {}, as {}", format.flag, name, *why));
}

}  // namespace

Words own_words(const Words& command) {
  if (command.size() < 2 || command[1] != "run") return command;
  return {command.begin(), std::ranges::find(command, "--")};
}

std::vector<fs::path> set_aside_older_reports(const Words& command) {
  std::vector<fs::path> moved;
  for (const ReportFormat& format : report_formats()) {
    for (const std::string& name : values_of(format.flag, command)) {
      const WriteTarget target(stream_or_file(name));
      std::error_code error;
      if (target.is_stream || fs::is_empty(target.path, error) || error ||
          objection(target, format, command))
        continue;
      fs::rename(target.path, aside(target.path), error);
      if (error) throw CannotRun(fmt::format("cannot write {}: {}", name, error.message()));
      moved.push_back(aside(target.path));
    }
  }
  return moved;
}

ReportFiles::Destination::Destination(std::string its_name, const ReportFormat* its_format)
    : name(std::move(its_name)),
      format(its_format),
      target(stream_or_file(name)),
      file(stream_or_file(name)) {
  file.take_permissions_of(aside(target.path));
}

ReportFiles::ReportFiles(const ReportOptions& options) : command_(own_words(options.command)) {
  using Place = std::variant<int, fs::path>;
  std::set<Place> places;
  for (const auto& [format, name] : options.files) {
    const WriteTarget target(stream_or_file(name));
    const Place place = target.descriptor ? Place(*target.descriptor) : target.path;
    if (!places.insert(place).second && target.path != "/dev/null")
      throw InputError("two reports cannot both go to " + name);
    refuse_to_lose(name, target, *format, command_);
  }
  for (const auto& [format, name] : options.files) files_.emplace_back(name, format);
}

bool ReportFiles::takes_standard_output() const {
  return std::ranges::any_of(
      files_, [](const Destination& each) { return each.target.descriptor == STDOUT_FILENO; });
}

bool ReportFiles::write(Destination& destination, Report& report) const try {
  // Something else may have taken the name during the run.
  refuse_to_lose(destination.name, destination.target, *destination.format, command_);
  destination.file.write(destination.format->write(report));
  destination.file.commit();
  std::error_code absent;
  if (!destination.target.is_stream) fs::remove(aside(destination.target.path), absent);
  return true;
} catch (const std::runtime_error& error) {
  complain(error.what());
  report.obstacles.emplace(error.what(), Exit::cannot_run);
  return false;
}

bool ReportFiles::write(Report& report) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_written_, true)) return false;
  const std::size_t obstacles = report.obstacles.size();
  std::vector<Destination*> replaceable;
  for (Destination& each : files_) {
    if (write(each, report) && !each.target.is_stream) replaceable.push_back(&each);
  }
  if (report.obstacles.size() == obstacles) return true;
  for (Destination* each : replaceable) {
    std::error_code ignored;
    fs::remove(each->target.path, ignored);  // It may say pass, and there may be no room for two.
    write(*each, report);
  }
  return true;
}

void ReportFiles::write_incomplete(Report so_far) {
  so_far.is_incomplete = true;
  so_far.obstacles.emplace("the run was interrupted", Exit::cannot_run);
  if (write(so_far)) complain("interrupted, so the run is incomplete");
}

}  // namespace halfcheck
