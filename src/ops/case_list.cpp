#include "ops/case_list.hpp"

#include "ops/far_cases.hpp"

namespace halfcheck {

void CaseList::add(Size size, std::string_view pattern, std::string_view settings) {
  if (size > size_) return;
  Case& added = cases_.emplace_back(op_, dtype_, op_.pattern(pattern).name);
  added.apply(settings);
}

std::vector<Case> standard_cases(const Op& op, DType dtype, Size size, std::uint64_t seed) {
  CaseList list(op, dtype, size, seed);
  op.cases(list);
  add_far_cases(op, list);
  return std::move(list).take();
}

}  // namespace halfcheck
