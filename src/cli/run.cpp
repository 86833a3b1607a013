#include <fmt/core.h>

#include <mutex>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "emulator/emulator.hpp"
#include "run/program_record.hpp"
#include "runtime/environment.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace halfcheck {

Exit run_command(const std::vector<std::string>& command, std::optional<int> wanted_arch,
                 const ReportOptions& reports) {
  if (command.empty()) throw InputError("give a command: halfcheck run -- COMMAND ...");
  const int arch = wanted_arch.value_or(EmulatorOptions().arch);
  return with_reports(reports, [&](Report& report, Console& console) {
    const TemporaryFolder folder;
    LogReader log(folder.path() / "log");
    Variables variables = emulator_variables(arch, folder.path());
    variables[run_log_variable] = log.path();
    report.backend = {"emulator", "PTX emulator", fmt::format("sm_{}", arch)};
    report.is_of_program = true;

    std::mutex mutex;
    ProgramRecord record;
    const auto gathered = [&, blank = report](const std::string& failure) {
      const std::scoped_lock lock(mutex);
      while (const std::optional<LogEntry> entry = log.next()) record.add(*entry);
      Report filled = blank;
      record.write_to(filled, failure);
      return filled;
    };
    const OnInterrupt cut_short([&] { console.interrupt(gathered("")); });
    report = gathered(run_in_foreground(command, variables, console.is_on_standard_error()));
    console.begin(report);
  });
}

}  // namespace halfcheck
