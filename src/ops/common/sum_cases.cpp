#include "ops/common/sum_cases.hpp"

#include <array>

#include "ops/common/contract_patterns.hpp"
#include "ops/common/sum_ladder.hpp"

namespace halfcheck {
namespace {

constexpr std::array<SumCase, 2> subnormal_shapes = {{{9, 8, 2}, {520, 3, 1}}};

// For an integer type, a float format whose normal values start at 1 and fit the type.
FloatFormat format_for_terms(DType dtype, const FloatFormat& own) {
  if (!is_integer(dtype)) return own;
  return width_of(dtype) < 8 ? FloatFormat{2, 2, 1, Specials::none}
                             : FloatFormat{3, 6, 1, Specials::none};
}

// Two products just past f16's range open the sum and two more undo them, around one small term.
// Even fp8 holds their factors, and every legal order is exact.
bool is_huge(const SumSite& site) {
  const std::int64_t from_end = std::min(site.position, site.length - 1 - site.position);
  return site.length > 5 && (from_end == 0 || from_end == 2);
}

}  // namespace

const SumPattern& huge_products_pattern() {
  static constexpr SumPattern pattern = {
      "huge_products",
      [](const SumSite& site) -> double {
        if (is_huge(site)) return 2 * site.position < site.length ? 256 : -256;
        return site.position == 1 ? static_cast<double>(1 + site.lane % 3) : 0;
      },
      [](const SumSite& site) -> double { return is_huge(site) ? 256 : 1; }};
  return pattern;
}

void SumInputs::terms(const std::string& name, const PlaceOf& place) const {
  fill(name, place, pattern_.term);
}

void SumInputs::factors(const std::string& name, const PlaceOf& place) const {
  fill(name, place, pattern_.factor);
}

void SumInputs::fill(const std::string& name, const PlaceOf& place,
                     double (*value)(const SumSite&)) const {
  if (!in_.problem().has(name)) return;
  const Random layout = in_.random("layout");
  const DType dtype = in_.tensor(name).dtype();
  in_.fill(name, [&](const Cell& cell) {
    const auto [position, length, lane] = place(cell);
    if (position >= length) return normal_cell(cell);
    return value({position, length, lane, format_for_terms(dtype, cell.format), cell.random, layout,
                  cell.buffered});
  });
}

std::vector<Pattern> summing_patterns(
    const std::function<void(InputBuilder&, const SumInputs&)>& fill) {
  std::vector<Pattern> patterns;
  for (const SumPattern& pattern : sum_patterns()) {
    patterns.push_back({std::string(pattern.name),
                        [fill, &pattern](InputBuilder& in) { fill(in, SumInputs(in, pattern)); }});
  }
  return joined(std::move(patterns), contract_sum_patterns(fill));
}

std::vector<SumRung> sum_ladder(const FloatFormat& format, std::int64_t longest_swept) {
  using enum Size;
  // Lengths pass 256, 2,048 and 65,520, where bf16 and f16 stop counting. Each range has a ragged
  // shape and a round one, since kernels often take another path for each.
  std::vector<SumRung> ladder = {
      {smoke, "normal", {31, 16, 3}},
      {standard, "normal", {1, 7, 2}},
      {standard, "normal", {8, 64, 4}},
      {standard, "normal", {129, 33, 2}},
      {standard, "normal", {1024, 8, 2}},
      {smoke, "ones", {258, 3, 2}},
      {standard, "ones", {2056, 8, 1}},
      {standard, "ones", {66000, 1, 1}},
      {standard, "cancelling", {2, 9, 3}},
      {standard, "cancelling", {7, 129, 2}},
      {smoke, "cancelling", {33, 65, 3}},
      {standard, "cancelling", {64, 128, 2}},
      {standard, "cancelling", {255, 17, 2}},
      {standard, "cancelling", {257, 32, 2}},
      {standard, "cancelling", {1025, 5, 2}},
      {standard, "cancelling", {4352, 8, 1}},
      {standard, "cancelling", {4099, 3, 2}},
      {standard, "cancelling", {70001, 2, 1}},
      {full, "cancelling", {65536, 8, 2}},
      {full, "cancelling", {1048579, 3, 2}},
      {standard, "sparse", {4, 16, 2}},
      {smoke, "sparse", {67, 7, 2}},
      {standard, "sparse", {1032, 8, 2}},
      {standard, "sparse", {9001, 3, 1}},
      {full, "sparse", {1048576, 8, 1}},
      {standard, "last_bits", {19, 8, 1}},
      {standard, "last_bits", {520, 3, 1}},
      {standard, "last_bits", {3001, 2, 1}},
      {standard, "last_bits", {8200, 1, 1}},
      {standard, "last_bits", {66560, 1, 1}},
      {smoke, "near_midpoint", {2, 24, 2}},
      {standard, "near_midpoint", {301, 15, 2}},
      {standard, "near_midpoint", {2048, 4, 1}},
      {standard, "near_midpoint", {5000, 8, 1}},
      {standard, "near_midpoint", {65541, 1, 1}},
      {standard, "huge_partials", {8, 8, 2}},
      {standard, "huge_partials", {131, 4, 1}},
      {standard, "huge_partials", {2101, 3, 1}},
      {standard, "huge_partials", {4104, 1, 1}},
      {standard, "huge_partials", {65544, 1, 1}},
      {smoke, "huge_total", {2, 8, 2}},
      {standard, "huge_total", {300, 5, 1}},
      {standard, "tiny", {1000, 4, 1}},
      {standard, "wide_range", {5, 64, 2}},
      {standard, "nan", {40, 9, 2}},
      {standard, "nan", {4101, 1, 1}},
      {standard, "infinity", {5, 6, 1}},
      {standard, "infinity", {40, 9, 2}},
      {standard, "infinity", {1027, 3, 1}},
      {standard, "infinity", {4112, 1, 1}},
      {standard, "infinity", {65537, 1, 1}},
      {standard, "tail_terms", {17, 5, 4}},
      {standard, "tail_terms", {200, 8, 8}},
      {standard, "tail_terms", {4099, 3, 1}},
      {standard, "tail_factors", {17, 5, 4}},
      {standard, "tail_factors", {200, 8, 8}},
      {standard, "tail_factors", {4099, 1, 3}},
  };
  for (const std::int64_t length : swept_lengths(longest_swept)) {
    const SumCase shape = {length, length < 4096 ? 2 : 1, 1};
    ladder.push_back({standard, "cancelling", shape});
    if (std::ranges::count(octave_lengths, length) > 0)
      ladder.push_back({standard, "faint", shape});
  }
  for (const SumCase& shape : subnormal_shapes) {
    if (format.min_normal() > formats::f32.min_normal())
      ladder.push_back({standard, "subnormal", shape});
  }
  return ladder;
}

std::vector<SumRung> essential_sum_ladder() {
  using enum Size;
  return {
      {standard, "ones", {264, 3, 1}},         {standard, "ones", {2059, 2, 1}},
      {standard, "huge_partials", {16, 8, 1}}, {standard, "huge_total", {3, 8, 1}},
      {standard, "sparse", {1031, 4, 1}},      {standard, "last_bits", {520, 2, 1}},
      {standard, "cancelling", {257, 2, 1}},   {standard, "cancelling", {2049, 1, 1}},
      {standard, "near_midpoint", {9, 8, 2}},  {standard, "infinity", {24, 6, 1}},
      {standard, "tail_terms", {41, 4, 4}},    {standard, "tail_factors", {41, 4, 4}},
      {standard, "cancelling", {65539, 1, 1}},
  };
}

void add_sum_cases(CaseList& list, const std::function<std::string(const SumCase&)>& settings,
                   std::int64_t longest_swept) {
  for (const SumRung& rung : sum_ladder(list.format(), longest_swept))
    list.add(rung.size, rung.pattern, settings(rung.shape));
}

void add_essential_sum_cases(CaseList& list,
                             const std::function<std::string(const SumCase&)>& settings,
                             std::string_view but_not) {
  for (const SumRung& rung : essential_sum_ladder()) {
    if (rung.pattern != but_not) list.add(rung.size, rung.pattern, settings(rung.shape));
  }
}

void add_subnormal_cases(CaseList& list,
                         const std::function<std::string(const SumCase&)>& settings) {
  for (const SumCase& shape : subnormal_shapes) {
    list.add(Size::standard, "subnormal", settings(shape));
  }
}

}  // namespace halfcheck
