#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "ops/assess.hpp"

namespace halfcheck {

using Numbers = std::vector<double>;
using Inputs = std::map<std::string, Numbers>;

// A problem with these inputs. A short list is repeated to fill its tensor.
inline Problem example(const std::string& op, DType dtype, const std::string& settings,
                       const Inputs& inputs) {
  Problem problem{Case(find_op(op), dtype, "example"), {}};
  problem.apply(settings);
  problem.validate();
  for (const auto& [name, values] : inputs) {
    Tensor& tensor = problem.inputs[name] = Tensor(problem.type_of(*problem.op->find_input(name)));
    for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, values[i % values.size()]);
  }
  return problem;
}

inline Numbers reference_values(const Problem& problem) {
  Numbers values;
  for (const Estimate& estimate : estimates(problem)) values.push_back(estimate.value);
  return values;
}

inline Verdict verdict_on(const Problem& problem, const Numbers& values) {
  Tensor out(problem.output_type());
  for (std::int64_t i = 0; i < out.size(); ++i) out.set(i, values[i % values.size()]);
  return assess(problem, out, {}).verdict;
}

inline void expect_caught(const Problem& problem, const Numbers& wrong, const Numbers& right) {
  EXPECT_EQ(verdict_on(problem, wrong), Verdict::fail) << problem.id();
  EXPECT_EQ(verdict_on(problem, right), Verdict::pass) << problem.id();
}

}  // namespace halfcheck
