#include "ops/declared/derived_cases.hpp"

#include "ops/case_list.hpp"
#include "ops/declared/own_cases.hpp"

namespace halfcheck {

Op with_derived_cases(Op op, const CaseHints& hints) {
  const std::vector<Pattern> own_patterns = std::exchange(op.patterns, {});
  const auto own_cases = op.cases;
  add_own_cases(op, hints.values, hints.patterns);
  for (const Pattern& own : own_patterns) {
    op.patterns.push_back({own.name, [own, ordinary = op.patterns.front().fill](InputBuilder& in) {
                             ordinary(in);
                             own.fill(in);
                           }});
  }
  op.cases = [own_cases, derived = op.cases](CaseList& list) {
    derived(list);
    if (own_cases) own_cases(list);
  };
  return op;
}

}  // namespace halfcheck
