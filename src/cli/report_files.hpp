#pragma once

#include <list>
#include <mutex>

#include "cli/commands.hpp"
#include "support/files.hpp"

namespace halfcheck {

// Without the command that `run` is given, whose flags may look like ours.
std::vector<std::string> own_words(const std::vector<std::string>& command);

// Moves each older report that the command would replace to a hidden name beside it, so that none
// can pass for this run's after a bad flag or a kill. It goes by the command's words, since they
// may not parse. Returns where each went, which holds it until its successor is written.
std::vector<std::filesystem::path> set_aside_older_reports(const std::vector<std::string>& command);

// A run's reports. They are written once: at its end, or from another thread when a signal cuts it
// short.
class ReportFiles {
 public:
  // Throws InputError if one would replace anything but an empty file or an older report.
  explicit ReportFiles(const ReportOptions& options);

  bool takes_standard_output() const;

  // One that cannot be written becomes an obstacle, which the others then show.
  // Returns false if they had been written already.
  bool write(Report& report);
  void write_incomplete(Report so_far);

 private:
  struct Destination {
    Destination(std::string its_name, const ReportFormat* its_format);

    std::string name;
    const ReportFormat* format;
    WriteTarget target;
    OutputFile file;
  };

  bool write(Destination& destination, Report& report) const;

  std::vector<std::string> command_;
  std::list<Destination> files_;
  std::mutex mutex_;
  bool is_written_ = false;
};

}  // namespace halfcheck
