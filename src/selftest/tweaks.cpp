#include "selftest/tweaks.hpp"

#include <fmt/format.h>

namespace halfcheck {
namespace {

using enum Fault;

Traits caused_by(Cause cause, std::vector<DType> dtypes = {}) {
  return {.dtypes = std::move(dtypes), .cause = cause};
}

std::vector<Tweak>::const_iterator named(const std::vector<Tweak>& tweaks,
                                         const std::string& name) {
  const auto found = std::ranges::find(tweaks, name, &Tweak::name);
  if (found == tweaks.end()) throw std::invalid_argument("no tweak is named " + name);
  return found;
}

std::vector<Tweak> at_residues(Tweak tweak, const std::string& length) {
  std::vector<Tweak> tweaks;
  tweak.traits.dtypes = half_dtypes;
  for (const int unit : {2, 4, 8, 32}) {
    for (const std::string_view range : {"< 128", "> 1024"}) {
      tweak.traits.when =
          fmt::format("{0} % {1} == {2} && {0} > {2} && {0} {3}", length, 2 * unit, unit, range);
      tweaks.push_back(tweak);
    }
  }
  return tweaks;
}

}  // namespace

std::vector<Tweak> sound_sums() {
  return {{"serial sum", none, {}},
          {"tree sum", none, {.order = Order::tree}},
          {"strided sum", none, {.order = Order::strided, .skew = Skew::outward}},
          {"shuffled sum", none, {.order = Order::shuffled, .skew = Skew::mixed}},
          {"truncating adds", none, {.order = Order::truncating, .skew = Skew::inward}},
          {"tensor cores", none, {.order = Order::tensor_core}, {half_dtypes}},
          {"split Kahan sum", none, {.order = Order::kahan, .block = -4}}};
}

std::vector<Tweak> sound_intrinsics() {
  return {{"accurate functions", none, {}},
          {"intrinsics that err outward", none, {.skew = Skew::outward}},
          {"intrinsics that err inward", none, {.skew = Skew::inward}},
          {"intrinsics that err either way", none, {.skew = Skew::mixed}}};
}

std::vector<Tweak> sum_faults() {
  constexpr Narrow half = Narrow::half;
  const Traits narrow = caused_by(Cause::narrow_accumulator);
  const Traits lost = caused_by(Cause::lost_terms);
  return {
      {"narrow accumulator", narrow_sum, {.accumulator = half}, narrow},
      {"narrow tree", narrow_sum, {.order = Order::tree, .accumulator = half}, narrow},
      {"narrow lanes", narrow_sum, {.order = Order::strided, .accumulator = half}, narrow},
      {"narrow pairs", narrow_sum, {.block = 2, .accumulator = half}, narrow},
      {"narrow partial sums of 64", narrow_sum, {.block = 64, .partials = half}, narrow},
      {"narrow halves", narrow_sum, {.block = -2, .partials = half}, narrow},
      {"total narrowed every 1024 terms", narrow_sum, {.block = 1024, .carry = half}, narrow},
      {"overflowing accumulator",
       overflow,
       {.accumulator = Narrow::f16_range},
       caused_by(Cause::overflow)},
      {"lost tail", tail, {.terms = Terms::tail_lost}, lost},
      {"lost last term", tail, {.terms = Terms::last_lost}, lost},
      {"doubled first term", tail, {.terms = Terms::first_doubled}},
      {"doubled tail", tail, {.terms = Terms::tail_doubled}},
      {"terms lost past 65,535", index_limit, {.terms = Terms::lost_past_65535}, lost},
      {"16-bit position", index_limit, {.terms = Terms::wrapped_at_65536}},
      {"skipped NaN",
       special_value,
       {.terms = Terms::nan_skipped},
       caused_by(Cause::special_value)},
      {"naive Kahan sum",
       special_value,
       {.order = Order::naive_kahan},
       caused_by(Cause::special_value)},
      {"flushed inputs",
       special_value,
       {.flushes_inputs = true},
       caused_by(Cause::flush_to_zero, {DType::f16})},
  };
}

std::vector<Tweak> product_faults() {
  return {
      {"narrow products", narrow_operand, {.products = Narrow::half}},
      {"overflowing products",
       overflow,
       {.products = Narrow::f16_range},
       caused_by(Cause::overflow)},
      {"tf32 operands", narrow_operand, {.operands = Narrow::tf32}, {{DType::f32}}},
      {"bf16 operands", narrow_operand, {.operands = Narrow::bf16}, {{DType::f16}}},
      {"f16 operands", narrow_operand, {.operands = Narrow::f16}, {{DType::bf16}}},
  };
}

std::vector<Tweak> store_faults() {
  return {
      {"truncating store",
       rounding,
       {.store = Store::truncating},
       caused_by(Cause::truncation, half_dtypes)},
      {"store that rounds twice",
       rounding,
       {.store = Store::twice},
       caused_by(Cause::wrong_rounding, half_dtypes)},
      {"flushing store",
       special_value,
       {.store = Store::flushing},
       caused_by(Cause::flush_to_zero, {DType::f16})},
      {"saturating store", special_value, {.store = Store::saturating}},
  };
}

std::vector<Tweak> unwritten_faults() {
  return {{"unwritten tail", tail, {.store = Store::tail_unwritten}, caused_by(Cause::unwritten)},
          {"unwritten past 65,535",
           index_limit,
           {.store = Store::unwritten_past_65535},
           caused_by(Cause::unwritten)}};
}

std::vector<Tweak> unwritten_row_faults() {
  const Traits unwritten = caused_by(Cause::unwritten);
  return {
      {"unwritten row tails", tail, {.store = Store::row_tails_unwritten}, unwritten},
      {"65,535 rows at most", index_limit, {.store = Store::rows_unwritten_past_65535}, unwritten},
      {"1,024 columns at most",
       index_limit,
       {.store = Store::columns_unwritten_past_1024},
       unwritten},
      {"65,535 columns at most",
       index_limit,
       {.store = Store::columns_unwritten_past_65535},
       unwritten}};
}

std::vector<Tweak> essential_sum_faults() {
  return joined(any_length_sum_faults(),
                only(sum_faults(), {"narrow partial sums of 64", "16-bit position", "lost tail"}));
}

std::vector<Tweak> any_length_sum_faults() {
  return only(joined(sum_faults(), store_faults()),
              {"narrow accumulator", "narrow pairs", "overflowing accumulator", "lost last term",
               "naive Kahan sum", "truncating store"});
}

std::vector<Tweak> clamped_tail_faults() {
  // e4m3 has no infinity to lose.
  const Traits traits{{DType::f32, DType::f16, DType::bf16, DType::e5m2}};
  return {{"terms' tail clamped", special_value, {.terms = Terms::terms_clamped}, traits},
          {"factors' tail clamped", special_value, {.terms = Terms::factors_clamped}, traits}};
}

std::vector<std::string> aligned_and_ragged(const std::string& is_large,
                                            const std::string& length) {
  return {both(is_large, length + " % 8 == 0"), both(is_large, length + " % 8 != 0")};
}

std::vector<std::string> large_rows(const std::string& rows, const std::string& cols) {
  return aligned_and_ragged(fmt::format("{} > 264 && {} >= 4096", rows, cols), cols);
}

std::vector<Tweak> large_sum_faults() {
  return only(joined(sum_faults(), store_faults()),
              {"narrow accumulator", "narrow halves", "lost last term", "truncating store"});
}

std::vector<Tweak> two_wave_faults() {
  return {{"two waves of rows at most",
           index_limit,
           {.store = Store::rows_unwritten_past_264},
           caused_by(Cause::unwritten)}};
}

std::vector<std::string> length_bands(const std::string& length) {
  std::vector<std::string> bands;
  for (const std::string_view band :
       {"{0} <= 32", "{0} > 32 && {0} < 1024", "{0} >= 1024 && {0} < 4096",
        "{0} >= 4096 && {0} < 65536", "{0} >= 65536", "{0} % 8 == 0", "{0} % 2 == 1"}) {
    bands.push_back(fmt::format(fmt::runtime(band), length));
  }
  return bands;
}

std::vector<Tweak> length_faults(const std::string& length, int longest_in_f16) {
  std::vector<Tweak> tweaks =
      at_residues({"lost last term", tail, {.terms = Terms::last_lost}}, length);
  for (int low = 4; low < 65536; low *= 2) {
    tweaks.push_back({"narrow quarters",
                      narrow_sum,
                      {.block = -4, .partials = Narrow::half},
                      {low < longest_in_f16 ? half_dtypes : std::vector{DType::bf16},
                       fmt::format("{0} > {1} && {0} < {2}", length, low + low / 8, 2 * low)}});
  }
  return tweaks;
}

std::vector<Tweak> width_faults(const std::string& width) {
  return at_residues({"unwritten last column", tail, {.store = Store::last_column_unwritten}},
                     width);
}

std::vector<Tweak> only(const std::vector<Tweak>& tweaks, const std::vector<std::string>& names) {
  std::vector<Tweak> kept;
  kept.reserve(names.size());
  for (const std::string& name : names) kept.push_back(*named(tweaks, name));
  return kept;
}

std::vector<Tweak> without(std::vector<Tweak> tweaks, const std::vector<std::string>& names) {
  for (const std::string& name : names) tweaks.erase(named(tweaks, name));
  return tweaks;
}

}  // namespace halfcheck
