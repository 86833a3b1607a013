#pragma once

#include <string>
#include <vector>

#include "results/results.hpp"

// Results in words, for every report that people read.
namespace halfcheck {

// Three significant digits.
std::string brief(double number);

// A pass reads "measured" where there was no limit to pass.
std::string verdict_word(Verdict verdict, const Report& report);

// "179 cases skipped in softmax f16: the reason", for the commonest reasons. Then a line for the
// passes that were judged only in part.
std::vector<std::string> why_not_judged(const Report& report);

// "k.cu (k.json): no case reached lines 12-14, 20", and the like for loops. Nothing for a shard,
// as another may have run them.
std::vector<std::string> never_ran(const Report& report);

// "3 skipped", "not deterministic": what a verdict alone would hide.
std::vector<std::string> remarks(const OpResult& result);

// The output that a judgement's figures are of. Reports from before outputs had names mean "out".
std::string output_named_by(const Judgement& judgement);

// "rstd: pass, 0.5 ULP, 0.02 of its bound", for each of several outputs.
std::vector<std::string> output_lines(const OpResult& result);

// The cause, the worst element and the replay command, a line each.
std::vector<std::string> failure_lines(const CaseResult& result);

// A result's failures that are worth showing first: the first of each cause in each output.
std::vector<const CaseResult*> telling_failures(const OpResult& result);

// "3 of 190 cases failed, 2 skipped, on NVIDIA H100 (sm_90)"
std::string summary(const Report& report);

}  // namespace halfcheck
