#include "run/plan.hpp"

#include <algorithm>
#include <set>

#include "run/memory.hpp"
#include "spec/expand.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// The subject's nearest case, unless that would change what the user set.
PlannedCase fitted(const WantedCase& wanted, const Subject& subject) {
  const Case& recipe = wanted.recipe;
  if (recipe.must_be_refused()) return {recipe, ""};
  subject.check_pinned(recipe, wanted.pinned);
  try {
    Case nearest = subject.fit(recipe);
    for (const auto& [name, value] : wanted.pinned) {
      if (nearest.values.at(name) == value) continue;
      return {recipe, fmt::format("the {} does not take {}={}; the nearest that it takes is {}={}",
                                  subject.name(), name, to_text(value), name,
                                  to_text(nearest.values.at(name)))};
    }
    for (const Dimension& dimension : recipe.op->dimensions) {
      if (nearest.integer(dimension.name) > 0 || recipe.integer(dimension.name) == 0) continue;
      return {recipe,
              fmt::format("the {} takes this case only with {}=0", subject.name(), dimension.name)};
    }
    return {std::move(nearest), ""};
  } catch (const Unsupported& why) {
    return {recipe, why.what()};
  }
}

class Planner {
 public:
  Planner(const Selection& selection, const OpenSubject& open_subject)
      : selection_(selection), open_subject_(open_subject) {}

  void add_check(const Check& check, bool op_was_named) {
    const std::vector<DType> offered = open_subject_(check.subject).dtypes(*check.op);
    std::vector<DType> dtypes = check.dtypes.empty() ? selection_.dtypes : check.dtypes;
    // A manifest names its op and dtypes as a flag would.
    op_was_named |= check.subject.kind == SubjectChoice::Kind::kernel;
    const bool pairs_were_named =
        op_was_named && (!dtypes.empty() || check.subject.kind == SubjectChoice::Kind::kernel);
    if (dtypes.empty()) dtypes = offered.empty() ? check.op->dtypes : offered;
    if (op_was_named && !pairs_were_named) plan_.demands.push_back({check.op->name});

    for (const DType dtype : dtypes) {
      const std::string missing = why_missing(check, dtype);
      if (!missing.empty() && !op_was_named) continue;
      const std::size_t group = group_for(check, dtype);
      if (pairs_were_named) plan_.demands.push_back({check.op->name, name_of(dtype), group});
      plan_.groups[group].why_no_cases = missing;
      if (missing.empty()) add_expanded(check, group);
    }
  }

  void add_named_case(const Case& recipe, const Check& check) {
    const std::size_t group = group_for(check, recipe.dtype);
    plan_.demands.push_back({check.op->name, name_of(recipe.dtype), group});
    plan_.groups[group].why_no_cases = why_missing(check, recipe.dtype);
    if (plan_.groups[group].why_no_cases.empty()) add_case({recipe, recipe.values}, group);
  }

  Plan finish() && {
    plan_.demands = joined(plan_.demands, named_by_flags(selection_));
    if (plan_.demands.empty()) plan_.demands.emplace_back();
    return std::move(plan_);
  }

 private:
  std::string why_missing(const Check& check, DType dtype) const {
    const Subject& subject = open_subject_(check.subject);
    const std::vector<DType> offered = subject.dtypes(*check.op);
    if (offered.empty()) return fmt::format("{} has no {}", subject.name(), check.op->name);
    if (std::ranges::count(offered, dtype) > 0) return "";
    return fmt::format("{} has {} only in {}", subject.name(), check.op->name,
                       join(names_of(offered)));
  }

  std::size_t group_for(const Check& check, DType dtype) {
    Subject& subject = open_subject_(check.subject);
    Contract contract = subject.contract(*check.op, dtype);
    contract.include(check.contract);
    const auto found = std::ranges::find_if(plan_.groups, [&](const Group& group) {
      return group.op == check.op && group.dtype == dtype && group.choice == check.subject &&
             group.contract == contract && group.seed == check.seed && group.policy == check.policy;
    });
    if (found != plan_.groups.end()) return found - plan_.groups.begin();
    plan_.groups.push_back(
        {check.op, dtype, check.subject, &subject, contract, check.seed, check.policy});
    return plan_.groups.size() - 1;
  }

  void add_expanded(const Check& check, std::size_t group) {
    try {
      for (const WantedCase& wanted : expand(check, plan_.groups[group].dtype))
        add_case(wanted, group);
    } catch (const InputError& error) {
      throw InputError(check.place + ": " + error.what());
    }
  }

  void add_case(const WantedCase& wanted, std::size_t group) {
    PlannedCase planned = fitted(wanted, *plan_.groups[group].subject);
    if (const std::optional<std::string> excess = too_big_for_memory(planned.recipe)) {
      if (!wanted.pinned.empty()) throw InputError(*excess);
      planned.skip_reason = *excess;
    }
    plan_.groups[group].replaced += planned.recipe.values != wanted.recipe.values ? 1 : 0;
    if (planned_ids_.emplace(group, planned.recipe.id()).second) {
      plan_.groups[group].cases.push_back(std::move(planned));
    }
  }

  const Selection& selection_;
  const OpenSubject& open_subject_;
  Plan plan_;
  std::set<std::pair<std::size_t, std::string>> planned_ids_;
};

// The check whose subject, seed and contract a named case runs under.
Check check_for(const Case& recipe, const std::vector<Check>& from_specs, Selection selection) {
  selection.ops = {recipe.op};
  selection.dtypes = {recipe.dtype};
  const std::vector<Check> checks = select_checks(from_specs, selection, {});
  if (checks.empty()) throw InputError("no check in the spec covers the case " + recipe.id());
  const auto owner = std::ranges::find_if(checks, [&](const Check& check) {
    return std::ranges::any_of(expand(check, recipe.dtype), [&](const WantedCase& each) {
      return each.recipe.id() == recipe.id();
    });
  });
  return owner != checks.end() ? *owner : checks.front();
}

}  // namespace

std::vector<Demand> named_by_flags(const Selection& selection) {
  std::vector<Demand> demands;
  demands.reserve(selection.ops.size());
  for (const Op* op : selection.ops) demands.push_back({op->name});
  for (const DType dtype : selection.dtypes) {
    demands.push_back({.dtype = name_of(dtype)});
    for (const Op* op : selection.ops) demands.push_back({op->name, name_of(dtype)});
  }
  return demands;
}

Plan make_plan(const std::vector<Check>& from_specs, const Selection& selection,
               const OpenSubject& open_subject) {
  Planner planner(selection, open_subject);
  for (const Case& recipe : selection.cases) {
    planner.add_named_case(recipe, check_for(recipe, from_specs, selection));
  }
  if (selection.cases.empty()) {
    const auto on_offer = [&](const Op& op) {
      return !open_subject(selection.subject.value_or(SubjectChoice{})).dtypes(op).empty();
    };
    for (const Check& check : select_checks(from_specs, selection, on_offer)) {
      planner.add_check(check, !from_specs.empty() || !selection.ops.empty());
    }
  }
  return std::move(planner).finish();
}

}  // namespace halfcheck
