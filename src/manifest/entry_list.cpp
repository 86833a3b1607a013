#include "manifest/entry_list.hpp"

#include <algorithm>

#include "manifest/launcher_call.hpp"

namespace halfcheck {
namespace {

// Replaces each case by one copy for each option.
template <class Options, class Apply>
void multiply(std::vector<Case>& cases, const Options& options, Apply apply) {
  std::vector<Case> product;
  for (const Case& before : cases) {
    for (const auto& option : options) apply(product.emplace_back(before), option);
  }
  cases = std::move(product);
}

// A case for each combination of what Scope::outcomes holds fixed.
std::vector<Case> kinds_of_case(const Manifest& manifest) {
  std::vector<Case> cases = {Case(*manifest.op, manifest.dtypes.front(), "")};
  multiply(cases, manifest.dtypes, [](Case& c, DType dtype) { c.dtype = dtype; });
  multiply(cases, manifest.index_dtypes, [](Case& c, DType dtype) { c.index_dtype = dtype; });
  multiply(cases, manifest.source_dtypes, [](Case& c, DType dtype) { c.source_dtype = dtype; });
  multiply(cases, std::set{false, manifest.offset_pointers},
           [](Case& c, bool offset) { c.offset_pointers = offset; });
  for (const Attribute& attribute : manifest.op->attributes) {
    if (std::ranges::count(manifest.unheard_of, attribute.name) > 0) continue;
    std::set<Value> choices(attribute.choices.begin(), attribute.choices.end());
    choices.insert(attribute.fallback);
    multiply(cases, choices,
             [&](Case& c, const Value& choice) { c.values[attribute.name] = choice; });
  }
  return cases;
}

bool can_hold(const Expression& condition, const Scope& scope) {
  const Outcomes outcomes = scope.outcomes(condition);
  return !outcomes || std::ranges::any_of(*outcomes, [](const Value& value) {
    return !is_null(value) && to_real(value) != 0;
  });
}

}  // namespace

EntryList::EntryList(const std::vector<Manifest>& manifests, int arch) {
  for (const Manifest& manifest : manifests) {
    for (const Case& kind : kinds_of_case(manifest)) {
      const Scope scope(manifest, kind, arch);
      if (can_hold(manifest.requirement, scope)) add_steps(manifest.steps, scope);
    }
  }
}

std::set<std::string> EntryList::entries() const {
  std::set<std::string> all;
  for (const Use& use : uses_) all.insert(use.entry);
  return all;
}

void EntryList::check(const KernelCode& code) const {
  for (const Use& use : uses_) code.checked_name(use.entry, *use.call, use.dtype, use.index_dtype);
}

void EntryList::add_steps(const std::vector<Step>& steps, const Scope& scope) {
  for (const Step& step : steps) {
    if (!can_hold(step.condition, scope)) continue;
    if (step.call) add_call(*step.call, scope);
    add_steps(step.steps, scope);
  }
}

void EntryList::add_call(const KernelCall& call, const Scope& scope) {
  constexpr std::size_t most = 64;
  // A launcher need not compile for pointers of types that the op rules out.
  if (call.is_launcher && !is_valid(scope.recipe())) return;
  std::vector<std::string> spellings = {call.is_launcher ? launcher_parameters(call, scope) : ""};
  for (const auto& piece : call.entry) {
    const auto* placeholder = std::get_if<Expression>(&piece);
    const Outcomes endings = placeholder != nullptr ? scope.outcomes(*placeholder)
                                                    : std::set<Value>{std::get<std::string>(piece)};
    if (!endings || spellings.size() * endings->size() > most) {
      is_complete_ = false;
      return;
    }
    std::vector<std::string> longer;
    for (const std::string& start : spellings) {
      for (const Value& ending : *endings) longer.push_back(start + to_text(ending));
    }
    spellings = std::move(longer);
  }
  if (call.is_launcher) return launchers_.insert(spellings.begin(), spellings.end());
  const Case& kind = scope.recipe();
  for (const std::string& entry : spellings)
    uses_.insert({entry, kind.dtype, kind.index_dtype, &call});
}

}  // namespace halfcheck
