#pragma once

#include <functional>

#include "report/results.hpp"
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
};

// Something that the user named, so that leaving it unjudged is no success.
struct Demand {
  const Op* op = nullptr;  // Null for any.
  std::optional<DType> dtype;
  std::optional<std::size_t> group;  // Where only this one can meet it.
};

struct Plan {
  std::vector<Group> groups;
  std::vector<Demand> demands;
};

using OpenSubject = std::function<Subject&(const SubjectChoice&)>;

// Throws InputError for a check that cannot be run as it is written.
Plan make_plan(const std::vector<Check>& from_specs, const Selection& selection,
               const OpenSubject& open_subject);

// A sentence for each demand that no passed or failed case meets. `results` follows plan.groups.
std::vector<std::string> unmet_demands(const Plan& plan, const std::vector<OpResult>& results);

}  // namespace halfcheck
