#pragma once

#include <functional>

#include "results/results.hpp"
#include "spec/selection.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

struct PlannedCase {
  Case recipe;
  std::string skip_reason;               // Empty for a case that runs.
  std::optional<std::int64_t> position;  // Once the plan is sharded.
};

// The cases behind one row of the report.
struct Group {
  const Op* op;
  DType dtype;
  SubjectChoice choice;
  Subject* subject;
  Contract contract;
  std::uint64_t seed;
  Policy policy;
  std::vector<PlannedCase> cases;
  std::string why_no_cases;
  std::int64_t replaced = 0;  // Standard cases that the subject takes only at another shape.
  std::optional<std::int64_t> position;  // Once the plan is sharded.
  std::int64_t cases_elsewhere = 0;
  std::int64_t ordinal =
      1;  // Among the groups of its op, dtype and seed, which share their inputs.
};

struct Plan {
  std::vector<Group> groups;
  std::vector<Demand> demands;
};

// Each op and dtype that a flag names, and each pair of them.
std::vector<Demand> named_by_flags(const Selection& selection);

using OpenSubject = std::function<Subject&(const SubjectChoice&)>;

// Throws InputError for a check that cannot be run as it is written.
Plan make_plan(const std::vector<Check>& from_specs, const Selection& selection,
               const OpenSubject& open_subject);

}  // namespace halfcheck
