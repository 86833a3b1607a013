#pragma once

#include <functional>

#include "cli/commands.hpp"
#include "report/console.hpp"

namespace halfcheck {

// Runs a command that gives a verdict: opens its report files before `work`, and writes them after.
// A machine that cannot run the work is reported too. Bad input is thrown, and writes no report.
Exit with_reports(const ReportOptions& options, const std::function<void(Report&, Console&)>& work);

// The first ten names, and how many more there are.
std::string first_few(const std::vector<std::string>& names);

// Prints a message on standard error.
void complain(const std::string& message);

}  // namespace halfcheck
