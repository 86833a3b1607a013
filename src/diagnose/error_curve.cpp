#include "diagnose/error_curve.hpp"

#include "judge/element_rule.hpp"
#include "ops/assess.hpp"

namespace halfcheck {

std::vector<CurvePoint> error_by_input(const Problem& problem, const Tensors& results,
                                       const Contract& contract) {
  const auto main = results.find(problem.op->main_output().name);
  if (main == results.end()) return {};
  const Tensor& out = main->second;
  if (problem.pattern != "every_value" || problem.inputs.size() != 1 || problem.offset_pointers ||
      out.size() > 1 << 16 || !problem.op->declared_in.empty()) {
    return {};
  }
  const Tensor& x = problem.inputs.begin()->second;
  if (x.type() != out.type() || problem.op->has_role(Role::source)) return {};
  const std::vector<Estimate> expected = estimates(problem, contract);
  const ElementRule rule(format_of(out.dtype()), contract, std::nullopt);
  std::map<double, double> largest;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const double input = x.at(i);
    if (input == 0 || !std::isfinite(input) || !rule.judges(expected[i])) continue;
    double& slot = largest[std::copysign(power_of_two(std::ilogb(input)), input)];
    slot = std::max(slot, rule.errors(expected[i], out.at(i)).max_ulp);
  }
  std::vector<CurvePoint> curve;
  curve.reserve(largest.size());
  for (const auto& [input, ulp] : largest) curve.push_back({input, std::round(ulp * 1000) / 1000});
  return curve;
}

}  // namespace halfcheck
