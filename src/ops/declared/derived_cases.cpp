#include "ops/declared/derived_cases.hpp"

#include "formula/reads.hpp"
#include "ops/case_graph.hpp"
#include "ops/declared/case_ladders.hpp"
#include "ops/declared/site_patterns.hpp"
#include "ops/declared/stock_patterns.hpp"
#include "ops/periodic.hpp"

namespace halfcheck {
namespace {

void fill_usual(InputBuilder& in, const Distributions& declared) {
  for (const Operand& input : in.problem().op->inputs) {
    const auto values = declared.find(input.name);
    values == declared.end() ? fill_ordinary(in, input.name) : values->second.fill(in, input.name);
  }
}

// A kernel that is given a bad index may crash, which would be no fault of its own.
void check_made_indices(const Problem& problem) {
  if (!problem.op->formula) return;
  try {
    check_indices(graph_of(problem), problem.inputs);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("the inputs' 'values' do not suit {}: {}", problem.id(), error.what()));
  }
}

// A later pattern replaces an earlier one of its name.
void put(std::vector<Pattern>& patterns, const Pattern& pattern) {
  const auto same = std::ranges::find(patterns, pattern.name, &Pattern::name);
  if (same == patterns.end()) return patterns.push_back(pattern);
  *same = pattern;
}

void add_checks(Op& op, const Distributions& declared) {
  // Stored inputs need no room: a real page table repeats pages where it is not read.
  op.check_case = [declared, own = op.check_case](const Case& recipe) {
    if (own) own(recipe);
    if (std::ranges::count(recipe.op->patterns, recipe.pattern, &Pattern::name) == 0) return;
    for (const auto& [name, values] : declared) {
      if (const auto lack = values.shortage(recipe, *recipe.op->find_input(name)))
        throw InputError(lack->message);
    }
  };
  op.check_inputs = [declared, own = op.check_inputs](const Problem& problem) {
    if (own) own(problem);
    // A formula knows which indices are read, and the others may hold anything.
    for (const auto& [name, values] : declared) {
      if (!problem.op->formula || values.kind != Distribution::Kind::distinct)
        values.check(problem, name);
    }
    if (problem.op->formula) check_indices(graph_of(problem), problem.inputs);
  };
}

bool is_general(const std::string& pattern) {
  return pattern == "ties" || pattern == unread_pattern || pattern.starts_with(all_values_prefix) ||
         pattern.starts_with("negative_") || pattern.starts_with("masked_");
}

}  // namespace

Op with_derived_cases(Op op, const CaseHints& hints) {
  const auto shared = std::make_shared<const CaseHints>(hints);
  const std::vector<Pattern> own_patterns = std::exchange(
      op.patterns, joined({{"normal", [](InputBuilder&) {}}}, stock_patterns(op, hints.values)));
  add_checks(op, hints.values);

  std::vector<std::string> general = names_of(op.patterns);
  const auto try_everywhere = [&](const std::string& name) {
    if (std::ranges::count(general, name) == 0) general.push_back(name);
  };
  for (const Case& recipe : variations(op, op.dtypes.front(), hints)) {
    if (!op.formula) break;
    for (const Pattern& pattern : site_patterns(recipe, hints.values)) {
      put(op.patterns, pattern);
      if (is_general(pattern.name)) try_everywhere(pattern.name);
    }
  }
  for (Pattern& pattern : op.patterns) {
    pattern.fill = [shared, special = pattern.fill](InputBuilder& in) {
      special(in);
      for (const auto& [name, values] : shared->values) values.confine(in, name);
    };
  }
  for (const NamedDistributions& each : hints.patterns) {
    if (op.formula && each.pattern == periodic_pattern().name)
      throw InputError("the pattern name '" + each.pattern + "' is taken");
    put(op.patterns, {each.pattern, [inputs = each.inputs](InputBuilder& in) {
                        for (const auto& [name, values] : inputs) values.fill(in, name);
                      }});
    try_everywhere(each.pattern);
  }
  for (const Pattern& pattern : own_patterns) put(op.patterns, pattern);
  for (Pattern& pattern : op.patterns) {
    pattern.fill = [shared, special = pattern.fill](InputBuilder& in) {
      fill_usual(in, shared->values);
      special(in);
      check_made_indices(in.problem());
    };
  }

  if (op.formula) put(op.patterns, periodic_pattern());

  op.has_derived_cases = true;
  op.cases = [shared, general, own = op.cases](CaseList& list) {
    list_derived_cases(list, *shared, general);
    if (own) own(list);
  };
  return op;
}

Op with_cases_on_demand(Op op, const CaseHints& hints) {
  op.finish = [hints](Op declared) { return with_derived_cases(std::move(declared), hints); };
  return op;
}

}  // namespace halfcheck
