#include "judge/contract.hpp"

#include <fmt/format.h>

#include "support/text.hpp"

namespace halfcheck {

std::string Contract::describe() const {
  if (!tolerance.is_given()) return "f32 arithmetic in any order, rounded to nearest once";
  std::vector<std::string> limits;
  if (tolerance.max_ulp) limits.push_back(fmt::format("max_ulp {}", *tolerance.max_ulp));
  if (tolerance.rtol) limits.push_back(fmt::format("rtol {}", *tolerance.rtol));
  if (tolerance.atol) limits.push_back(fmt::format("atol {}", *tolerance.atol));
  return "tolerance: " + join(limits);
}

}  // namespace halfcheck
