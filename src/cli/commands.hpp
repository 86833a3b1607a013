#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "report/formats.hpp"
#include "spec/selection.hpp"

namespace halfcheck {

struct DeviceOptions {
  std::optional<std::string> backend;
  std::optional<int> arch;
  bool unfused = false;
  bool worst_approximations = false;
  std::optional<double> timeout;  // Seconds for a command's answer.
};

struct ReportOptions {
  std::vector<std::string> command;  // As it was typed.
  std::vector<std::pair<const ReportFormat*, std::string>> files;
  std::string baseline;
  bool verbose = false;
};

struct CheckOptions {
  std::vector<Spec> specs;
  Selection selection;
  DeviceOptions device;
  ReportOptions report;
  std::filesystem::path failure_folder;
  std::optional<Shard> shard;  // Its index and count.
  bool traces_all = false;
  bool is_timed = false;

  std::vector<Check> checks() const;
};

struct SelftestOptions {
  Selection selection;  // Its ops, dtypes and seed.
  std::uint64_t seeds = 1;
  std::vector<std::string> variants;
};

struct CompareOptions {
  std::filesystem::path got;
  std::filesystem::path want;
  std::vector<std::string> tensors;
  std::vector<DType> dtypes;  // Of arrays that hold raw bits: one for both files, or one each.
};

Exit check_command(CheckOptions options);
Exit export_command(const CheckOptions& options, const std::filesystem::path& folder);
Exit verify_command(const std::vector<std::filesystem::path>& paths, const Selection& selection,
                    const ReportOptions& reports);
Exit compare_command(const CompareOptions& options, const Tolerance& tolerance,
                     const ReportOptions& reports);
Exit merge_command(const std::vector<std::filesystem::path>& paths, const ReportOptions& reports);
Exit list_command(const CheckOptions& options, bool lists_cases);
Exit explain_command(const Op& op);
Exit run_command(const std::vector<std::string>& command, std::optional<int> arch,
                 const ReportOptions& reports);
Exit doctor_command();
Exit selftest_command(const SelftestOptions& options, const ReportOptions& reports);

// Parses the arguments and runs the command that they name.
Exit run_command_line(int argc, char** argv);

}  // namespace halfcheck
