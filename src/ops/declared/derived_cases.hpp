#pragma once

#include <vector>

#include "ops/declared/distribution.hpp"

namespace halfcheck {

struct NamedDistributions {
  std::string pattern;
  Distributions inputs;
};

// What an op's formula does not tell about its cases.
struct CaseHints {
  // By input. An index needs an entry. An input with none may hold anything, even NaN.
  Distributions values;
  // Further settings to try, as in a case's id: "group=128". Flags, choices and optional inputs are
  // varied anyway.
  std::vector<std::string> options;
  // By dimension, the largest extent that is worth trying. The default is 70,001.
  std::map<std::string, std::int64_t> largest;
  std::vector<NamedDistributions> patterns;
};

// Gives an op the patterns and cases that fit its formula, or stock ones if it has no formula, and
// a check of stored indices. Call it when all else is set. Shapes move to the nearest that
// check_case and the formula take.
//
// The op keeps its own patterns, which start from ordinary inputs and replace any of their name,
// and its own cases, which come last.
Op with_derived_cases(Op op, const CaseHints& hints = {});
// The same, put off until a built-in op is first asked for.
Op with_cases_on_demand(Op op, const CaseHints& hints = {});

}  // namespace halfcheck
