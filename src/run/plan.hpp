#pragma once

#include <functional>

#include "run/demands.hpp"
#include "spec/selection.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

struct PlannedCase {
  Case recipe;
  std::string skip_reason;  // Empty for a case that runs.
};

// The cases behind one row of the report.
struct Group {
  const Op* op;
  DType dtype;
  SubjectChoice choice;
  Subject* subject;
  Contract contract;
  std::uint64_t seed;
  std::vector<PlannedCase> cases;
  std::string why_no_cases;
  std::int64_t replaced = 0;  // Standard cases that the subject takes only at another shape.
};

struct Plan {
  std::vector<Group> groups;
  std::vector<Demand> demands;
};

using OpenSubject = std::function<Subject&(const SubjectChoice&)>;

// Throws InputError for a check that cannot be run as it is written.
Plan make_plan(const std::vector<Check>& from_specs, const Selection& selection,
               const OpenSubject& open_subject);

}  // namespace halfcheck
