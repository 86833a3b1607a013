#include "ops/common/large_cases.hpp"

namespace halfcheck {

void add_large_cases(CaseList& list, const LargeCases& cases) {
  const std::string_view ordinary = cases.patterns.front();
  const std::string& usual = cases.options.front();
  for (const std::string& shape : cases.shapes) {
    for (const std::string& option : cases.options) list.standard(ordinary, "{},{}", shape, option);
    for (const std::string_view pattern : std::span(cases.patterns).subspan(1))
      list.standard(pattern, "{},{}", shape, usual);
  }
  for (const std::string& shape : cases.other_shapes)
    list.standard(ordinary, "{},{}", shape, usual);
}

void add_large_row_cases(CaseList& list, std::vector<std::string_view> patterns,
                         std::vector<std::string> options) {
  const auto shape = [](std::int64_t rows, std::int64_t cols) {
    return fmt::format("rows={},cols={}", rows, cols);
  };
  // Narrower rows get a warp each, or less, so a wave holds more of them.
  add_large_cases(list, {std::move(patterns),
                         {shape(aligned_rows, aligned_cols), shape(ragged_rows, ragged_cols)},
                         std::move(options),
                         {shape(8461, 128), shape(2120, 768), shape(531, 2048), shape(265, 8192)}});
}

void add_large_flat_cases(CaseList& list, std::vector<std::string_view> patterns,
                          std::vector<std::string> options) {
  add_large_cases(list, {std::move(patterns),
                         {fmt::format("n={}", aligned_rows * aligned_cols),
                          fmt::format("n={}", ragged_rows * ragged_cols)},
                         std::move(options)});
}

}  // namespace halfcheck
