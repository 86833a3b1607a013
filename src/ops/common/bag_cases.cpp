#include <algorithm>
#include <cmath>

#include "inputs/values.hpp"
#include "ops/common/bags.hpp"
#include "ops/common/large_cases.hpp"

namespace halfcheck {
namespace {

// Bags of any length. With four or more, the first, the last and one between are empty.
void fill_ragged_offsets(InputBuilder& in) {
  const std::int64_t bags = in["bags"];
  const Random random = in.random("offsets");
  std::vector<std::int64_t> cuts(bags + 1, in["n"]);
  for (std::int64_t bag = 0; bag < bags; ++bag) {
    cuts[bag] = bag == 0 ? 0 : random.at(bag).below(in["n"] + 1);
  }
  std::ranges::sort(cuts);
  if (bags >= 4) {
    cuts[bags / 2] = cuts[bags / 2 + 1];
    cuts[1] = 0;
    cuts[bags - 1] = cuts[bags];
  }
  in.fill_bits("offsets", [&](const Cell& cell) { return cuts[cell.index]; });
}

void fill_all_but_weight(InputBuilder& in) {
  fill_ragged_offsets(in);
  fill_random_indices(in, "vocab");
  in.fill("per_sample_weights", normal_cell);
  in.fill("grad", normal_cell);
}

Pattern ragged_bags(std::string name, const CellValue& weight) {
  return {std::move(name), [weight](InputBuilder& in) {
            fill_all_but_weight(in);
            in.fill("weight", weight);
          }};
}

// Beats a running maximum that starts at zero, at -65,504 or at the lowest finite value.
double all_negative(const Cell& cell) {
  if (cell.col % 4 == 3 && cell.format.has_infinity()) return -infinity;
  const double scale = cell.col % 4 == 2 ? std::min(cell.format.max(), 0x1p100) / 2 : 1;
  return -scale * (1 + cell.draw().uniform());
}

double tied(const Cell& cell) { return static_cast<double>(cell.draw().below(3) - 1); }

double any_magnitude(const Cell& cell) {
  const double scale = cell.col == 0 ? cell.format.min_subnormal() * 4
                                     : any_scale(cell.random.at(cell.col, 2), cell.format, 4);
  return scale * cell.draw().normal();
}

void fill_nan_padding(InputBuilder& in) {
  const std::int64_t padding = padding_row(in.problem());
  fill_all_but_weight(in);
  in.fill("weight",
          [&](const Cell& cell) { return cell.row == padding ? NAN : normal_cell(cell); });
}

// The padding row would win every max, and the first entry of each bag names it.
void fill_large_padding(InputBuilder& in) {
  const std::int64_t padding = padding_row(in.problem());
  fill_all_but_weight(in);
  fill_even_offsets(in);
  const std::int64_t size =
      std::max<std::int64_t>(in["n"] / std::max<std::int64_t>(in["bags"], 1), 1);
  for (std::int64_t entry = 0; padding != no_padding && entry < in["n"]; entry += size) {
    in.tensor("indices").set_bits(entry, padding);
  }
  in.fill("weight",
          [&](const Cell& cell) { return normal_cell(cell) + (cell.row == padding ? 16 : 0); });
}

void fill_far_rows(InputBuilder& in) {
  fill_all_but_weight(in);
  fill_indexed_rows(in, "weight");
}

// Tokens as in text: row r is drawn with a chance of about 1 / r.
void fill_zipf(InputBuilder& in) {
  const std::int64_t vocab = in["vocab"];
  fill_all_but_weight(in);
  in.fill("weight", normal_cell);
  in.fill_bits("indices", [&](const Cell& cell) {
    const double rank = std::pow(static_cast<double>(vocab + 1), cell.draw().uniform());
    return std::min(static_cast<std::int64_t>(rank), vocab) - 1;
  });
}

// Hundreds of bags of wide rows, some of them long.
void add_large_bag_cases(CaseList& list, std::string_view settings) {
  const auto with = [&](std::string_view more) { return fmt::format("{},{}", settings, more); };
  LargeCases cases = {
      .patterns = {"ragged", "zipf"},
      .shapes = {"vocab=512,dim=512,n=2176,bags=272", "vocab=301,dim=515,n=2111,bags=269"},
      .options = {with(""), with("padding_idx=7,include_last_offset=true,index=i32")},
      .other_shapes = {"vocab=272,dim=4096,n=544,bags=272", "vocab=2048,dim=128,n=17408,bags=272"}};
  const bool is_max = settings == "mode=max";
  if (list.op().find_attribute("scale_grad_by_freq") != nullptr && !is_max)
    cases.options.push_back(with("scale_grad_by_freq=true"));
  add_large_cases(list, cases);
  // In the designed sums each entry has a row of its own.
  for (const std::string_view pattern : {"cancelling", "near_midpoint", "tail_terms"}) {
    list.standard(is_max ? "all_negative" : pattern, "vocab=2176,dim=256,n=2176,bags=272,{}",
                  settings);
    if (is_max) break;
  }
}

}  // namespace

void fill_even_offsets(InputBuilder& in) {
  const std::int64_t bags = in["bags"];
  const std::int64_t n = in["n"];
  in.fill_bits("offsets",
               [&](const Cell& cell) { return cell.index == bags ? n : cell.index * (n / bags); });
}

std::vector<Pattern> bag_patterns() {
  return {ragged_bags("ragged", normal_cell), ragged_bags("all_negative", all_negative),
          ragged_bags("tied", tied),          ragged_bags("any_magnitude", any_magnitude),
          {"nan_padding", fill_nan_padding},  {"large_padding", fill_large_padding},
          {"far_rows", fill_far_rows},        {"zipf", fill_zipf}};
}

void add_bag_cases(CaseList& list, std::string_view settings) {
  const auto add = [&](Size size, std::string_view pattern, std::string_view shape) {
    list.add(size, pattern, fmt::format("{},{}", shape, settings));
  };
  using enum Size;
  add(smoke, "ragged", "vocab=50,dim=64,n=200,bags=9");
  add(standard, "ragged", "vocab=50,dim=33,n=200,bags=9,index=i32");
  add(standard, "ragged", "vocab=9,dim=1,n=70,bags=33");
  add(standard, "ragged", "vocab=20,dim=255,n=40,bags=5,include_last_offset=true");
  add(standard, "ragged", "vocab=12,dim=1032,n=20,bags=2,include_last_offset=true,index=i32");
  add(standard, "ragged", "vocab=20,dim=16,n=50,bags=6,offset=1");
  add(standard, "ragged", "vocab=20,dim=24,n=90,bags=8,padding_idx=0");
  add(standard, "ragged", "vocab=2,dim=7,n=60,bags=40,padding_idx=1");  // Whole bags of padding.
  add(smoke, "nan_padding", "vocab=11,dim=8,n=80,bags=12,padding_idx=-3");
  for (const int padding : {0, 4, -3}) {
    add(standard, "large_padding",
        fmt::format("vocab=11,dim=8,n=20,bags=4,padding_idx={}", padding));
  }
  for (const std::int64_t dim : swept_lengths(1048)) {
    add(standard, "ragged", fmt::format("vocab=4,dim={},n=9,bags=2", dim));
  }
  add(standard, "ragged", "vocab=5,dim=8,n=0,bags=3");
  add(standard, "ragged", "vocab=5,dim=8,n=0,bags=0");
  add(standard, "far_rows", "vocab=70001,dim=2,n=300,bags=7,index=i32");
  add(standard, "sparse", "vocab=2,dim=65543,n=3,bags=2");
  add(standard, "ragged", "vocab=300,dim=1,n=66000,bags=65540");
  add(full, "zipf", "vocab=30000,dim=64,n=65536,bags=2048");
  add(full, "ragged", "vocab=100000,dim=128,n=262144,bags=8192");
  add_large_bag_cases(list, settings);
}

void add_wide_bag_cases(CaseList& list) {
  for (const std::int64_t dim : swept_lengths(12288)) {
    if (dim > 1048) list.standard("ragged", "vocab=3,dim={},n=5,bags=1,mode=sum", dim);
  }
}

void add_max_cases(CaseList& list) {
  add_bag_cases(list, "mode=max");
  list.smoke("all_negative", "vocab=40,dim=16,n=60,bags=7,mode=max");
  list.standard("all_negative", "vocab=40,dim=7,n=60,bags=7,mode=max,padding_idx=0");
  list.standard("tied", "vocab=40,dim=24,n=100,bags=7,mode=max");
  list.standard("any_magnitude", "vocab=40,dim=40,n=30,bags=6,mode=max");
  list.standard("ragged", "vocab=5000,dim=8,n=4099,bags=1,mode=max");
}

}  // namespace halfcheck
