#include "ops/common/row_cases.hpp"

#include <array>

#include "ops/common/large_cases.hpp"
#include "ops/common/lengths.hpp"

namespace halfcheck {
namespace {

struct RowShape {
  std::int64_t rows;
  std::int64_t cols;
};

// Kernels change course with the width, and again with whether vectors divide it.
constexpr auto bands = std::to_array<RowShape>(
    {{67, 5}, {33, 33}, {17, 64}, {9, 259}, {8, 768}, {5, 1031}, {5, 2048}, {3, 4099}, {3, 8200}});

class Ladder {
 public:
  Ladder(CaseList& list, const RowCases& cases) : list_(list), options_(cases.options) {}

  void start_at(std::size_t turn) { turn_ = turn; }
  void add(Size size, std::string_view pattern, RowShape shape, std::string_view more = "") {
    list_.add(size, pattern,
              fmt::format("rows={},cols={},{},{}", shape.rows, shape.cols,
                          options_[turn_++ % options_.size()], more));
  }

 private:
  CaseList& list_;
  std::span<const std::string_view> options_;
  std::size_t turn_ = 0;
};

}  // namespace

bool is_chosen_col(const Cell& cell) {
  if (cell.row < 2) return cell.col == (cell.row == 0 ? cell.cols - 1 : 0);
  return cell.col == cell.row_draw().below(cell.cols);
}

bool is_sparse_term(const Cell& cell, std::int64_t pairs) {
  const std::int64_t pair = cell.col / 2;
  if (pair == 0 || pair >= cell.cols / 2 - 1) return true;
  return cell.random.at(cell.index - cell.col % 2, 2).below(std::max(cell.cols / 2, 2 * pairs)) <
         pairs;
}

double normal_or_special(const Cell& cell) {
  if (cell.row % 2 == 1 || !is_chosen_col(cell)) return normal_cell(cell);
  return by_row(cell, {NAN, 0, INFINITY, 0, -INFINITY, 0});
}

bool is_special_end(const Cell& cell) {
  return cell.row % 2 == 0 && cell.col == (cell.row % 4 == 0 ? cell.cols - 1 : 0);
}

double special_ends(const Cell& cell) {
  constexpr std::array<double, 3> specials = {INFINITY, -INFINITY, NAN};
  return is_special_end(cell) ? specials.at(cell.row / 4 % specials.size()) : normal_cell(cell);
}

double midpoint_root(const FloatFormat& format) {
  // (1 + k step)^2 is k^2 step steps past a value of the format.
  const double step = std::max(format.epsilon(), formats::f16.epsilon());
  return 1 + std::floor(std::sqrt(0.5 / step)) * step;
}

void add_row_cases(CaseList& list, const RowCases& cases) {
  using enum Size;
  Ladder ladder(list, cases);
  for (std::size_t i = 0; i < cases.patterns.size(); ++i) {
    const std::string_view pattern = cases.patterns[i];
    ladder.start_at(i);
    for (const RowShape& band : bands)
      ladder.add(band.cols == 33 ? smoke : standard, pattern, band);
    ladder.add(standard, pattern, {3, 264}, "offset=1");
    ladder.add(full, pattern, {8, 131072});
  }
  for (const std::string_view pattern : cases.longest) ladder.add(standard, pattern, {2, 66001});
  for (const int cols : {1, 2, 3, 4, 7, 8, 16, 31, 32, 63, 65, 127, 128, 129, 255, 256, 257}) {
    ladder.add(standard, "normal", {7, cols});
  }
  for (const int cols : {511, 512, 513, 769, 1023, 1024, 1025, 2047, 2049, 4095, 4096, 4097}) {
    ladder.add(standard, "sparse", {3, cols});
  }
  for (const std::int64_t cols : swept_lengths()) {
    ladder.add(standard, "faint", {std::max<std::int64_t>(256 / cols, 2), cols});
  }
  ladder.add(standard, "sparse", {2, 16384});
  ladder.add(standard, "sparse", {1, 65544});
  ladder.add(standard, "sparse", {2, 4104}, "offset=1");
  ladder.add(standard, "normal", {0, 8});
  ladder.add(standard, "normal", {1, 40});
  ladder.add(standard, "normal", {65539, 3});
  ladder.add(full, "normal", {4096, 4096});
  ladder.add(full, "normal", {256, 50257});
  ladder.add(full, "sparse", {3, 1048579});
  for (const int cols : {17, 200, 1031, 4104}) ladder.add(standard, "special_ends", {17, cols});

  std::vector<std::string> options(cases.options.begin(), cases.options.end());
  options.push_back(options.front() + ",offset=1");
  add_large_row_cases(list, cases.large, joined(options, cases.large_options));
}

}  // namespace halfcheck
