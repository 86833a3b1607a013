#include "ops/common/sum_cases.hpp"

#include <array>

#include "ops/common/contract_patterns.hpp"

namespace halfcheck {

void SumInputs::terms(const std::string& name, const PlaceOf& place) const {
  fill(name, place, pattern_.term);
}

void SumInputs::factors(const std::string& name, const PlaceOf& place) const {
  fill(name, place, pattern_.factor);
}

void SumInputs::fill(const std::string& name, const PlaceOf& place,
                     double (*value)(const SumSite&)) const {
  const Random layout = in_.random("layout");
  in_.fill(name, [&](const Cell& cell) {
    const auto [position, length, lane] = place(cell);
    if (position >= length) return normal_cell(cell);
    return value({position, length, lane, cell.format, cell.random, layout});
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

void add_sum_cases(CaseList& list, const std::function<std::string(const SumCase&)>& settings,
                   std::int64_t longest_swept) {
  struct Rung {
    Size size;
    std::string_view pattern;
    SumCase shape;
  };
  using enum Size;
  // Lengths pass 256, 2,048 and 65,520, where bf16 and f16 stop counting. Each range has a ragged
  // shape and a round one, since kernels often take another path for each.
  static constexpr auto ladder = std::to_array<Rung>({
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
  });
  for (const Rung& rung : ladder) list.add(rung.size, rung.pattern, settings(rung.shape));
  for (const std::int64_t length : swept_lengths(longest_swept)) {
    const std::string shape = settings({length, length < 4096 ? 2 : 1, 1});
    list.add(standard, "cancelling", shape);
    if (std::ranges::count(octave_lengths, length) > 0) list.add(standard, "faint", shape);
  }
  if (list.format().min_normal() > formats::f32.min_normal()) add_subnormal_cases(list, settings);
}

void add_essential_sum_cases(CaseList& list,
                             const std::function<std::string(const SumCase&)>& settings,
                             std::string_view but_not) {
  static constexpr auto ladder = std::to_array<std::pair<std::string_view, SumCase>>({
      {"ones", {264, 3, 1}},
      {"ones", {2059, 2, 1}},
      {"huge_partials", {16, 8, 1}},
      {"huge_total", {3, 8, 1}},
      {"sparse", {1031, 4, 1}},
      {"last_bits", {520, 2, 1}},
      {"cancelling", {257, 2, 1}},
      {"cancelling", {2049, 1, 1}},
      {"near_midpoint", {9, 8, 2}},
      {"infinity", {24, 6, 1}},
      {"tail_terms", {41, 4, 4}},
      {"tail_factors", {41, 4, 4}},
      {"cancelling", {65539, 1, 1}},
  });
  for (const auto& [pattern, shape] : ladder) {
    if (pattern != but_not) list.add(Size::standard, pattern, settings(shape));
  }
}

void add_subnormal_cases(CaseList& list,
                         const std::function<std::string(const SumCase&)>& settings) {
  for (const SumCase& shape : {SumCase{9, 8, 2}, SumCase{520, 3, 1}}) {
    list.add(Size::standard, "subnormal", settings(shape));
  }
}

}  // namespace halfcheck
