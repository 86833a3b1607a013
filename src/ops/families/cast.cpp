#include "inputs/values.hpp"
#include "ops/common/elementwise.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

// Each midpoint of the target, and the source's nearest value on each side. From f64, those catch a
// cast that rounds twice by going through f32.
void fill_midpoints(InputBuilder& in) {
  const FloatFormat& target = format_of(in.problem().dtype);
  const bool from_f64 = in.problem().source_dtype == DType::f64;
  in.fill("x", [&](const Cell& cell) {
    const std::int64_t which = cell.index / 3;
    const double midpoint = midpoint_above(code_at(which, cell.random.at(which), target), target);
    const int steps = static_cast<int>(cell.index % 3) - 1;
    return from_f64 ? midpoint * (1 + steps * 0x1p-50) : neighbour(midpoint, steps, cell.format);
  });
}

// The special values of both formats, the target's threshold of overflow, and NaNs whose only set
// fraction bit is one that a shift would drop.
void fill_specials(InputBuilder& in) {
  const FloatFormat& target = format_of(in.problem().dtype);
  const FloatFormat* source = info(in.problem().source_dtype).format;
  const double threshold = midpoint_above(target.max_code(), target);
  const std::vector<double> values = joined(
      joined(special_values(target), special_values(source != nullptr ? *source : formats::f32)),
      {threshold, threshold * (1 + 0x1p-9), -threshold * (1 - 0x1p-9), -4 * threshold,
       target.min_subnormal() / 2, -target.min_subnormal() / 4, 0x1p-1000, -0x1p1000});
  in.fill("x", [&](const Cell& cell) { return values[cell.index % values.size()]; });

  Tensor& x = in.tensor("x");
  for (std::int64_t i = std::ssize(values); i < x.size(); ++i) {
    const bool has_payloads = source == nullptr || source->has_infinity();
    if (has_payloads && std::isinf(x.at(i))) x.set_bits(i, x.bits(i) + 1);
  }
}

// Seven values that a scalar tail often treats otherwise than the vector body does. Over the
// lengths 7, 15, ... 55, each is the last element once.
void fill_tail_probes(InputBuilder& in) {
  const FloatFormat& target = format_of(in.problem().dtype);
  const double step = target.epsilon();
  const std::array<double, 7> probes = {-infinity,       2 * target.max(),       NAN, 1 + step / 2,
                                        1 + step * 0.75, target.min_subnormal(), -0.0};
  const std::int64_t turn = in["n"] / 8;
  in.fill("x", [&](const Cell& cell) { return probes.at((cell.index + turn) % 7); });
}

void fill_normal(InputBuilder& in) { in.fill("x", normal_cell); }

void fill_every_source_value(InputBuilder& in) {
  if (in.problem().source_dtype != DType::f64) return fill_every_value(in, "x");
  in.fill("x", [](const Cell& cell) {
    const Draw draw = cell.draw();
    return decode(code_at(cell.index, draw, cell.format), cell.format) *
           (1 + draw.uniform() * 0x1p-23);
  });
}

void cases(CaseList& list) {
  add_length_cases(list, "normal");
  add_large_flat_cases(list, {"every_value"}, {"", "saturate=true", "from=f16", "from=bf16"});
  for (const bool saturate : {false, true}) {
    for (int n = 7; n <= 55; n += 8) list.standard("tail_probes", "n={},saturate={}", n, saturate);
    list.standard("tail_probes", "n=70007,saturate={}", saturate);
    list.standard("tail_probes", "n=64,saturate={},offset=1", saturate);
  }
  const FloatFormat& target = list.format();
  for (const DTypeInfo& source : all_dtypes()) {
    if (!is_float(source.dtype) || source.dtype == list.dtype()) continue;
    const FloatFormat& format = source.format != nullptr ? *source.format : formats::f32;
    const Size size =
        source.dtype == DType::f32 || source.dtype == DType::f16 ? Size::smoke : Size::standard;
    for (const bool saturate : {false, true}) {
      const auto add = [&](Size least, std::string_view pattern, std::int64_t n) {
        list.add(least, pattern, fmt::format("n={},saturate={},from={}", n, saturate, source.name));
      };
      add(size, "specials", 128);
      if (source.size > 1) add(Size::standard, "tail_probes", 1031);
      add(Size::standard, "every_value", code_count(format));
      const bool holds_midpoints =
          source.format == nullptr || format.bits() > std::max(target.bits(), 16);
      if (holds_midpoints)
        add(saturate ? Size::standard : size, "midpoints", 3 * code_count(target));
    }
  }
}

void reference(const Problem& problem, Expectation& expect) {
  const Tensor& x = problem.input("x");
  expect.require_exact_bits(
      {.overflow = problem.flag("saturate") ? Overflow::saturate : Overflow::standard});
  expect_each(x, x, expect, [](double value, double) { return exact(value); });
}

}  // namespace

std::vector<Op> cast_ops() {
  using enum DType;
  return {{
      .name = "cast",
      .meaning =
          "x, of any float type, in the dtype. Overflow gives infinity, or NaN in a format without "
          "one; with saturate, or in a format with neither, it gives the largest value.",
      .baseline = "One rounding to nearest, ties to even, bit for bit but for a NaN's payload.",
      .dtypes = {f32, f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m3, e3m2, e2m1},
      .dimensions = {{"n", 4096}},
      .inputs = {{"x", {"*n"}, Role::source}},
      .attributes = {{"saturate", Attribute::Kind::flag, false}},
      .outputs = {{"out", {"*n"}}},
      .patterns = {{"midpoints", fill_midpoints},
                   {"specials", fill_specials},
                   {"tail_probes", fill_tail_probes},
                   {"every_value", fill_every_source_value},
                   {"normal", fill_normal},
                   extremes_pattern("x")},
      .cases = cases,
      .reference = reference,
      .formula = formula::Formula(
          {"out = clamp(x, -finfo(dtype).max, finfo(dtype).max) if saturate else x"}),
  }};
}

}  // namespace halfcheck
