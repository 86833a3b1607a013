#include "spec/selection.hpp"

#include <algorithm>
#include <set>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

bool has_setting(const Op& op, const std::string& name) {
  return op.has_dimension(name) || op.find_attribute(name) != nullptr;
}

std::set<std::string> setting_names(const Selection& selection) {
  std::set<std::string> names;
  for (const Values& values : joined(selection.shapes, {selection.attributes})) {
    for (const auto& entry : values) names.insert(entry.first);
  }
  return names;
}

void refuse_unknown_settings(const std::vector<Check>& checks, const Selection& selection) {
  std::set<std::string> known;
  for (const Check& check : checks) {
    for (const auto& entry : Case(*check.op, DType::f32, "").values) known.insert(entry.first);
  }
  for (const std::string& name : setting_names(selection)) {
    if (checks.empty() || known.contains(name)) continue;
    throw InputError(unknown_name("dimension or attribute", name, {known.begin(), known.end()}));
  }
}

void refuse_settings_given_twice(const Selection& selection) {
  for (const Values& shape : selection.shapes) {
    for (const auto& entry : shape) {
      if (selection.attributes.contains(entry.first))
        throw InputError(entry.first + " is given by both --shape and --attr");
    }
  }
}

Values that_apply(Values values, const Op& op) {
  std::erase_if(values, [&](const auto& entry) { return !has_setting(op, entry.first); });
  return values;
}

template <class Item>
bool lists(const std::vector<Item>& items, const Item& item) {
  return std::ranges::find(items, item) != items.end();
}

// Returns false if the flags leave nothing of the check.
bool apply(const Selection& selection, Check& check) {
  if (!selection.ops.empty() && !lists(selection.ops, check.op)) return false;
  if (!selection.dtypes.empty() && !check.dtypes.empty()) {
    std::erase_if(check.dtypes, [&](DType dtype) { return !lists(selection.dtypes, dtype); });
    if (check.dtypes.empty()) return false;
  }
  std::vector<Values> shapes = selection.shapes;
  for (Values& shape : shapes) shape = that_apply(shape, *check.op);
  if (!std::ranges::all_of(shapes, &Values::empty)) check.shapes = shapes;
  for (const auto& [name, value] : that_apply(selection.attributes, *check.op)) {
    check.attributes[name] = value;
    for (Values& shape : check.shapes) shape.erase(name);
  }
  check.subject = selection.subject.value_or(check.subject);
  check.size = selection.size.value_or(check.size);
  check.seed = selection.seed.value_or(check.seed);
  check.contract.include(selection.contract);
  check.policy.min_judged = selection.min_judged.value_or(check.policy.min_judged);
  check.policy.deterministic |= selection.deterministic;
  for (const auto& [name, value] : selection.cublas) check.cublas.set(name, value);
  if (check.subject.is_impl("cublas")) {
    check.subject.cublas = check.cublas;
  } else if (check.subject.kind != SubjectChoice::Kind::exec) {
    check.subject.declared = check.contract.declarations();
  }
  return true;
}

}  // namespace

std::vector<Check> select_checks(std::vector<Check> from_specs, const Selection& selection,
                                 const std::function<bool(const Op&)>& on_offer) {
  refuse_settings_given_twice(selection);
  const bool takes_whatever_fits = from_specs.empty() && selection.ops.empty();
  if (from_specs.empty()) {
    for (const Op* op : selection.ops) from_specs.push_back({.op = op, .place = op->name});
  }
  for (const Op* op : takes_whatever_fits ? selection.known_ops.all() : std::vector<const Op*>()) {
    if (on_offer(*op)) from_specs.push_back({.op = op, .place = op->name});
  }
  std::vector<Check> checks;
  for (Check& check : from_specs) {
    if (apply(selection, check)) checks.push_back(std::move(check));
  }
  refuse_unknown_settings(checks, selection);
  if (!selection.cublas.empty() && !checks.empty() && !uses_cublas(checks))
    throw InputError("--cublas needs --impl cublas");
  if (takes_whatever_fits) {
    for (const std::string& name : setting_names(selection)) {
      std::erase_if(checks, [&](const Check& check) { return !has_setting(*check.op, name); });
    }
  }
  return checks;
}

}  // namespace halfcheck
