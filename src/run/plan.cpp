#include "run/plan.hpp"

#include <algorithm>
#include <set>

#include "ops/periodic.hpp"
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
  if (recipe.padded && !subject.takes_strides(*recipe.op))
    return {recipe, fmt::format("the {} takes no strides", subject.name())};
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

// An id also spells what fit() may change unasked, such as offset pointers or the indices' dtype.
PlannedCase as_named(const Case& recipe, const Subject& subject) {
  PlannedCase planned = fitted({recipe, recipe.values}, subject);
  if (planned.recipe.id() == recipe.id()) return planned;
  return {recipe, fmt::format("the {} does not take this case; the nearest that it takes is {}",
                              subject.name(), planned.recipe.id())};
}

std::string describe(const Check& check, const Values& pinned) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : pinned) settings.push_back(name + "=" + to_text(value));
  return check.place + (settings.empty() ? "" : " at " + join(settings, ","));
}

// A padded twin of the first few cases of each kind, for a subject that takes strides. A stride
// matters only where a tensor has several rows, so cases with an extent of 1 do not count.
std::vector<WantedCase> with_padded_twins(std::vector<WantedCase> cases) {
  constexpr int twins_of_a_kind = 3;
  constexpr double most_bytes = 1 << 20;
  std::map<std::pair<std::string, Values>, int> twins;
  std::vector<WantedCase> added;
  for (const WantedCase& wanted : cases) {
    const Case& recipe = wanted.recipe;
    if (recipe.must_be_refused() || is_periodic(recipe)) continue;
    Case kind = recipe;
    bool is_thin = false;
    for (const Dimension& dimension : recipe.op->dimensions) {
      is_thin |= recipe.integer(dimension.name) < 2 && dimension.typical > 1;
      kind.values.at(dimension.name) = dimension.typical;
    }
    if (wanted.pinned.empty() && is_thin) continue;
    int& count = twins[{kind.id(), wanted.pinned}];
    // At a user's shape, all cases may be large.
    const bool is_due = recipe.byte_count() <= most_bytes ? count < twins_of_a_kind
                                                          : count == 0 && !wanted.pinned.empty();
    if (!is_due) continue;
    ++count;
    added.emplace_back(wanted).recipe.padded = true;
  }
  return joined(std::move(cases), added);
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

    Demand in_any_dtype{check.op->name};
    for (const DType dtype : dtypes) {
      const std::string missing = why_missing(check, dtype);
      if (!missing.empty() && !op_was_named) continue;
      const std::int64_t group = group_for(check, dtype);
      in_any_dtype.rows.push_back(group);
      if (pairs_were_named) plan_.demands.push_back({check.op->name, name_of(dtype), {group}});
      plan_.groups[group].why_no_cases = missing;
      if (missing.empty()) add_expanded(check, group);
    }
    if (op_was_named && !pairs_were_named) plan_.demands.push_back(in_any_dtype);
  }

  void add_named_case(const Case& recipe, const Check& check) {
    const std::int64_t group = group_for(check, recipe.dtype);
    plan_.demands.push_back({check.op->name, name_of(recipe.dtype), {group}});
    plan_.groups[group].why_no_cases = why_missing(check, recipe.dtype);
    if (!plan_.groups[group].why_no_cases.empty()) return;
    add_case(as_named(recipe, *plan_.groups[group].subject), /*is_pinned=*/true, group);
    parts_.push_back({.rows = {group}, .part = "the case " + recipe.id(), .cases = {recipe.id()}});
  }

  Plan finish() && {
    plan_.demands = joined(plan_.demands, named_by_flags(selection_));
    if (plan_.demands.empty()) plan_.demands.emplace_back();
    for (Demand& part : parts_) {
      if (part.cases.size() < plan_.groups[part.rows.front()].cases.size())
        plan_.demands.push_back(std::move(part));
    }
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

  std::int64_t group_for(const Check& check, DType dtype) {
    Subject& subject = open_subject_(check.subject);
    Contract contract = subject.contract(*check.op, dtype);
    contract.include(check.contract);
    const auto found = std::ranges::find_if(plan_.groups, [&](const Group& group) {
      return group.op == check.op && group.dtype == dtype && group.choice == check.subject &&
             group.contract == contract && group.seed == check.seed && group.policy == check.policy;
    });
    if (found != plan_.groups.end()) return found - plan_.groups.begin();
    const auto earlier = std::ranges::count_if(plan_.groups, [&](const Group& group) {
      return group.op == check.op && group.dtype == dtype && group.seed == check.seed;
    });
    plan_.groups.push_back(
        {check.op, dtype, check.subject, &subject, contract, check.seed, check.policy});
    plan_.groups.back().ordinal += earlier;
    return std::ssize(plan_.groups) - 1;
  }

  void add_expanded(Check check, std::int64_t group) try {
    Group& row = plan_.groups[group];
    check.contract = row.contract;  // With what the subject declares.
    std::map<Values, std::set<std::string>> ids_by_shape;
    std::vector<WantedCase> cases = expand(check, row.dtype);
    if (row.subject->takes_strides(*check.op)) cases = with_padded_twins(std::move(cases));
    for (const WantedCase& wanted : cases) {
      PlannedCase planned = fitted(wanted, *row.subject);
      row.replaced += planned.recipe.values != wanted.recipe.values ? 1 : 0;
      ids_by_shape[wanted.pinned].insert(planned.recipe.id());
      add_case(std::move(planned), !wanted.pinned.empty(), group);
    }
    for (const auto& [pinned, ids] : ids_by_shape) {
      parts_.push_back(
          {.rows = {group}, .part = describe(check, pinned), .cases = {ids.begin(), ids.end()}});
    }
  } catch (const InputError& error) {
    throw InputError(check.place + ": " + error.what());
  }

  void add_case(PlannedCase planned, bool is_pinned, std::int64_t group) {
    if (const std::optional<std::string> excess =
            too_big_for_memory(planned.recipe, *plan_.groups[group].subject)) {
      if (is_pinned) throw InputError(*excess);
      planned.skip_reason = *excess;
    }
    if (planned_ids_.emplace(group, planned.recipe.id()).second) {
      plan_.groups[group].cases.push_back(std::move(planned));
    }
  }

  const Selection& selection_;
  const OpenSubject& open_subject_;
  Plan plan_;
  std::vector<Demand> parts_;  // Each check, shape and named case, in each of its rows.
  std::set<std::pair<std::int64_t, std::string>> planned_ids_;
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
