#pragma once

#include <string>
#include <vector>

#include "report/results.hpp"

// Results in words, for every report that people read.
namespace halfcheck {

// Three significant digits.
std::string brief(double number);

// "3 skipped", "not deterministic": what a verdict alone would hide.
std::vector<std::string> remarks(const OpResult& result);

// The cause, the worst element and the replay command, a line each.
std::vector<std::string> failure_lines(const CaseResult& result);

// A result's failures that are worth showing first: the first of each cause.
std::vector<const CaseResult*> telling_failures(const OpResult& result);

// "3 of 190 cases failed, 2 skipped, on NVIDIA H100 (sm_90)"
std::string summary(const Report& report);

}  // namespace halfcheck
