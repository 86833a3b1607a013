#pragma once

#include <memory>
#include <string_view>

#include "ops/case.hpp"

namespace halfcheck {

namespace formula {
class Evaluation;
}

// The right answers to one problem, wherever its op has them from. The outputs share what is
// costly, so use one of these for all of them. An output costs nothing until it is described.
class References {
 public:
  // `results` are the subject's, if known: an output may be made from another as the subject gave
  // it. The problem must outlive this.
  explicit References(const Problem& problem, Tensors results = {});
  ~References();

  void describe(std::string_view output, Expectation& expect);
  // How many elements of the output had two right answers, when it was first described.
  std::int64_t count_at_steps(std::string_view output) const;

 private:
  formula::Evaluation& evaluation();

  const Problem& problem_;
  Tensors results_;
  std::unique_ptr<formula::Evaluation> evaluation_;
  DescribeOutput estimated_;
  std::map<std::string, std::int64_t, std::less<>> at_steps_;
};

}  // namespace halfcheck
