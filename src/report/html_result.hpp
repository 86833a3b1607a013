#pragma once

#include "report/html.hpp"
#include "results/results.hpp"

namespace halfcheck {

struct ResultView {
  std::size_t anchor;
  std::size_t most_failures;  // Beyond the first of each cause.
  bool is_open;
  std::string tag;  // The verdict's word.
};

// One op and dtype: a line that unfolds into its charts and its most telling cases.
Html result_section(const OpResult& result, const ResultView& view);

}  // namespace halfcheck
