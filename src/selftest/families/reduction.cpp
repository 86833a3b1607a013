#include "selftest/families/families.hpp"
#include "selftest/families/welford.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

using enum DType;

const Traits wide = {{f32, f16, bf16}};

enum class Form : std::uint8_t {
  plain,
  reciprocal,  // mean
  scaled,      // norm
  rescaled,    // norm: by the largest so far, as BLAS does
  corrected,   // var: less the square of the deviations' own sum
  doubling,    // cumsum: Hillis and Steele
  pairing,     // cumsum: Brent and Kung
  // The rest are faulty.
  padded_count,    // mean: up to a multiple of 8
  zero_if_empty,   // mean
  padded_root,     // norm: 1e-12 is added under it
  raw_moments,     // var: E[x^2] - E[x]^2
  never_unbiased,  // var
  always_unbiased,
  zero_padded,
  exclusive,  // cumsum
  carry_lost,
  carries_one_block,
  carry_crosses_rows,
};

struct Switches {
  Arithmetic math;
  Form form = Form::plain;
  Welford welford;
  Narrow middle = Narrow::none;  // The sum before its last step.
  Narrow mean = Narrow::none;
  Narrow deviations = Narrow::none;
  bool short_row_index = false;
  bool overruns = false;  // Whole vectors of 8 are read, on into the next row.
};

struct Kernel {
  const Machine& m;
  const Switches& switches;
  float correction;
  float last_output;
};

using RowRoutine = Floats (*)(const Kernel&, FloatSpan row);

Floats sum(const Kernel& k, FloatSpan row) { return {k.m.sum(row)}; }

Floats mean(const Kernel& k, FloatSpan row) {
  const Form form = k.switches.form;
  if (form == Form::zero_if_empty && row.empty()) return {0};
  const float total = k.m.narrow(k.m.sum(row), k.switches.middle);
  const float count =
      k.m.count(form == Form::padded_count ? (std::ssize(row) + 7) / 8 * 8 : std::ssize(row));
  return {form == Form::reciprocal ? total * k.m.narrow(1 / count, k.switches.mean)
                                   : k.m.divide(total, count)};
}

float rescaled_norm(FloatSpan row) {
  float scale = 0;
  float squares = 1;
  for (const float x : row) {
    if (x == 0) continue;
    const float ratio = std::abs(x) > scale ? scale / x : x / scale;
    squares = std::abs(x) > scale ? 1 + squares * ratio * ratio : squares + ratio * ratio;
    scale = std::max(scale, std::abs(x));
  }
  return scale * std::sqrt(squares);
}

Floats norm(const Kernel& k, FloatSpan row) {
  const Form form = k.switches.form;
  float scale = 0;
  if (form == Form::scaled || form == Form::rescaled) {
    for (const float x : row) scale = std::fmax(scale, std::abs(x));
  }
  if (!std::isnormal(scale)) {
    const float squares = k.m.narrow(k.m.dot(row, row), k.switches.middle);
    return {k.m.sqrt(form == Form::padded_root ? squares + 1e-12F : squares)};
  }
  if (form == Form::rescaled) return {rescaled_norm(row)};
  Floats scaled(row.size());
  std::ranges::transform(row, scaled.begin(), [&](float x) { return k.m.divide(x, scale); });
  return {scale * k.m.sqrt(k.m.dot(scaled, scaled))};
}

float squares_about_mean(const Kernel& k, FloatSpan row) {
  const Switches& on = k.switches;
  if (on.welford.lanes > 0) return on.welford.of(row, k.m).squares;
  const float count = k.m.count(std::ssize(row));
  const float centre = k.m.narrow(k.m.divide(k.m.sum(row), count), on.mean);
  if (on.form == Form::raw_moments) {
    return std::max(k.m.dot(row, row) / count - centre * centre, 0.0F) * count;
  }
  Floats gaps(row.begin(), row.end());
  if (on.form == Form::zero_padded) gaps.resize((row.size() + 7) / 8 * 8);
  for (float& x : gaps) x = k.m.narrow(x - centre, on.deviations);
  const float left = on.form == Form::corrected ? k.m.sum(gaps) : 0;
  return k.m.dot(gaps, gaps) - left * left / count;
}

Floats variance(const Kernel& k, FloatSpan row) {
  float correction = k.correction;
  if (k.switches.form == Form::never_unbiased) correction = 0;
  if (k.switches.form == Form::always_unbiased) correction = std::min(correction, 1.0F);
  return {k.m.divide(k.m.narrow(squares_about_mean(k, row), k.switches.middle),
                     std::max(static_cast<float>(row.size()) - correction, 0.0F))};
}

void scan_block(const Kernel& k, std::span<float> block) {
  const auto add = [&](float a, float b) { return k.m.narrow(a + b, k.switches.math.accumulator); };
  if (k.switches.form == Form::pairing) {
    const auto join = [&](std::size_t first, std::size_t reach) {
      for (std::size_t i = first - 1; i < block.size(); i += 2 * reach)
        block[i] = add(block[i - reach], block[i]);
    };
    for (std::size_t reach = 1; reach < block.size(); reach *= 2) join(2 * reach, reach);
    for (std::size_t reach = std::bit_floor(block.size()); reach > 0; reach /= 2)
      join(3 * reach, reach);
    return;
  }
  if (k.switches.form != Form::doubling) {
    for (std::size_t i = 1; i < block.size(); ++i) block[i] = add(block[i - 1], block[i]);
    return;
  }
  for (std::size_t reach = 1; reach < block.size(); reach *= 2) {
    for (std::size_t i = block.size() - 1; i >= reach; --i)
      block[i] = add(block[i - reach], block[i]);
  }
}

Floats cumsum(const Kernel& k, FloatSpan row) {
  const Arithmetic& math = k.switches.math;
  Floats out(row.begin(), row.end());
  if (k.switches.form == Form::exclusive && !out.empty()) {
    out.insert(out.begin(), 0);
    out.pop_back();
  }
  const std::size_t width = math.block > 0 ? math.block : row.size();
  float carry = k.switches.form == Form::carry_crosses_rows ? k.last_output : 0;
  for (std::size_t first = 0; first < out.size(); first += width) {
    const std::span block = std::span(out).subspan(first, std::min(width, out.size() - first));
    scan_block(k, block);
    const float own = block.back();
    for (float& x : block) x = carry + k.m.narrow(x, math.partials);
    carry = k.m.narrow(block.back(), math.carry);
    if (k.switches.form == Form::carry_lost) carry = 0;
    if (k.switches.form == Form::carries_one_block) carry = own;
  }
  return out;
}

VariantList<Switches> over_rows(std::string_view op, RowRoutine routine) {
  VariantList<Switches> list(op, [=](const Problem& problem, const Switches& switches) {
    const Machine machine(switches.math, problem);
    const bool corrects = problem.op->find_attribute("correction") != nullptr;
    Kernel kernel{machine, switches,
                  corrects ? static_cast<float>(problem.integer("correction")) : 0, 0};
    const Floats x = machine.load("x");
    const std::int64_t cols = problem.integer("cols");
    Floats out;
    for (std::int64_t row = 0; row < problem.integer("rows"); ++row) {
      const std::int64_t from = switches.short_row_index ? row % 65536 : row;
      const std::int64_t width =
          switches.overruns ? std::min((cols + 7) / 8 * 8, std::ssize(x) - from * cols) : cols;
      const Floats results = routine(kernel, FloatSpan(x).subspan(from * cols, width));
      out.insert(out.end(), results.begin(), results.end());
      if (!out.empty()) kernel.last_output = out.back();
    }
    return machine.store(out);
  });
  list.add(unwritten_faults());
  list.add_on_each(
      large_rows(),
      {{"unwritten last output", Fault::tail, {.store = Store::last_column_unwritten}}});
  list.faulty("16-bit row index", Fault::index_limit, {.short_row_index = true});
  list.faulty("truncating fp8 store", Fault::rounding, {{.store = Store::truncating}},
              {{e4m3, e5m2}});
  return list;
}

// f32 and f16 hold fp8's range, and so many more bits that short sums cannot tell them apart.
std::vector<Tweak> beyond_fp8(std::vector<Tweak> tweaks) {
  for (Tweak& tweak : tweaks) {
    const bool is_about_width =
        tweak.fault == Fault::narrow_sum || tweak.fault == Fault::overflow ||
        tweak.fault == Fault::narrow_operand || tweak.math.store == Store::saturating;
    if (is_about_width && tweak.traits.dtypes.empty()) tweak.traits.dtypes = wide.dtypes;
    // e4m3 has no infinity for that sum to lose.
    if (tweak.math.order == Order::naive_kahan) tweak.traits.dtypes = {f32, f16, bf16, e5m2};
  }
  return tweaks;
}

void add_banded(VariantList<Switches>& list, const std::vector<Tweak>& faults) {
  for (const std::string& band : joined(length_bands("cols"), {"offset"})) {
    list.add(beyond_fp8(faults), band);
  }
}

VariantList<Switches> plain_sum(std::string_view op, RowRoutine routine) {
  VariantList<Switches> list = over_rows(op, routine);
  list.add(sound_sums());
  list.faulty("reads into the next row", Fault::tail, {.overruns = true});
  list.add(beyond_fp8(joined(sum_faults(), store_faults())));
  list.add_on_each(large_rows(), beyond_fp8(large_sum_faults()));
  list.add(only(clamped_tail_faults(), {"terms' tail clamped"}));
  add_banded(list, any_length_sum_faults());
  list.add(length_faults("cols"));
  return list;
}

OpVariants mean_variants() {
  VariantList<Switches> list = plain_sum("mean", mean);
  list.sound("by the reciprocal", {.form = Form::reciprocal});
  list.faulty("sum narrowed before the divide", Fault::narrow_sum, {.middle = Narrow::half}, wide);
  list.faulty("narrow count", Fault::narrow_operand, {{.counts = Narrow::half}}, wide);
  list.faulty("narrow reciprocal", Fault::narrow_operand,
              {.form = Form::reciprocal, .mean = Narrow::half}, wide);
  list.faulty("padding counted", Fault::tail, {.form = Form::padded_count});
  list.faulty("0 for an empty row", Fault::missing_case, {.form = Form::zero_if_empty});
  return list.take();
}

VariantList<Switches> sum_of_squares(std::string_view op, RowRoutine routine) {
  VariantList<Switches> list = over_rows(op, routine);
  list.add(sound_sums());
  list.add(beyond_fp8(without(sum_faults(), {"naive Kahan sum", "flushed inputs"})));
  list.add(beyond_fp8(joined(product_faults(), store_faults())));
  list.add_on_each(large_rows(), beyond_fp8(large_sum_faults()));
  list.faulty("reads into the next row", Fault::tail, {.overruns = true});
  list.faulty("finished sum narrowed", Fault::narrow_sum, {.middle = Narrow::half}, wide);
  list.faulty("finished sum overflows", Fault::overflow, {.middle = Narrow::f16_range}, wide);
  add_banded(list, joined(only(any_length_sum_faults(),
                               {"narrow accumulator", "lost last term", "overflowing accumulator"}),
                          only(product_faults(), {"overflowing products"})));
  return list;
}

OpVariants norm_variants() {
  VariantList<Switches> list = sum_of_squares("norm", norm);
  add_banded(list, only(store_faults(), {"truncating store"}));
  list.add(length_faults("cols"));
  list.sound("scaled by the largest", {{.skew = Skew::outward}, Form::scaled});
  list.sound("scaled by the largest so far", {.form = Form::rescaled});
  list.faulty("eps under the root", Fault::missing_case, {.form = Form::padded_root}, wide);
  list.add(beyond_fp8(only(sum_faults(), {"naive Kahan sum", "flushed inputs"})));
  return list.take();
}

OpVariants variance_variants() {
  VariantList<Switches> list = sum_of_squares("var", variance);
  for (const std::string& band : joined(length_bands("cols"), {"offset"})) {
    // Over 65,536 terms, Welford's own worst case is as large as that fault in f16.
    const std::vector dtypes = band == "cols >= 65536" ? std::vector{bf16} : half_dtypes;
    list.faulty("truncating store", Fault::rounding, {{.store = Store::truncating}},
                {dtypes, band});
  }
  // Past this length, Welford's own worst case is more than one rounding to f16.
  list.add(length_faults("cols", 8192));
  list.sound("corrected two passes", {.form = Form::corrected});
  for (const auto& [name, welford] : sound_welfords)
    list.sound(name, {.math = {.skew = Skew::mixed}, .welford = welford});
  for (const auto& [name, welford] : narrow_welfords)
    list.faulty(name, Fault::narrow_sum, {.welford = welford}, wide);
  for (const std::string& band : joined(length_bands("cols"), {"correction == 0"})) {
    list.faulty("E[x^2] - E[x]^2", Fault::cancellation, {.form = Form::raw_moments},
                {wide.dtypes, band});
    list.faulty("E[x^2] - E[x]^2 by trees", Fault::cancellation,
                {{.order = Order::tree}, Form::raw_moments}, {wide.dtypes, band});
  }
  list.faulty("narrow mean", Fault::narrow_operand, {.mean = Narrow::half}, wide);
  list.faulty("narrow x - mean", Fault::narrow_operand, {.deviations = Narrow::half}, wide);
  list.faulty("narrow count", Fault::narrow_operand, {{.counts = Narrow::half}}, wide);
  list.faulty("means not merged", Fault::missing_case,
              {.welford = {.lanes = 4, .in_runs = true, .ignores_gaps = true}},
              {.when = "cols > 4096"});
  list.faulty("padding counted", Fault::tail, {.form = Form::zero_padded});
  list.faulty("correction as a flag", Fault::missing_case, {.form = Form::always_unbiased});
  list.faulty("correction ignored", Fault::missing_case, {.form = Form::never_unbiased});
  return list.take();
}

OpVariants cumsum_variants() {
  VariantList<Switches> list = over_rows("cumsum", cumsum);
  list.sound("serial scan", {});
  list.sound("blocks of 8", {{.block = 8}});
  list.sound("doubling in warps", {{.block = 32}, Form::doubling});
  list.sound("doubling in blocks", {{.block = 1024}, Form::doubling});
  list.sound("pairs, up and down", {.form = Form::pairing});
  list.add(beyond_fp8(joined(store_faults(), unwritten_row_faults())));
  list.add(beyond_fp8(without(product_faults(), {"narrow products", "overflowing products"})));
  list.faulty("narrow doubling", Fault::narrow_sum,
              {{.block = 32, .accumulator = Narrow::half}, Form::doubling}, wide);
  list.faulty("narrow carry", Fault::narrow_sum, {{.block = 8192, .carry = Narrow::half}}, wide);
  list.faulty("only the last block carried", Fault::tail,
              {{.block = 16384}, Form::carries_one_block});
  list.faulty("carry kept between rows", Fault::tail, {.form = Form::carry_crosses_rows},
              {.when = "cols > 4096"});
  list.add(beyond_fp8(only(sum_faults(), {"narrow partial sums of 64", "flushed inputs",
                                          "total narrowed every 1024 terms"})));
  add_banded(list, without(any_length_sum_faults(), {"lost last term", "naive Kahan sum"}));
  for (const Tweak& tweak : length_faults("cols")) {
    if (tweak.fault == Fault::narrow_sum)
      list.faulty("narrow carry of pairs", tweak.fault, {{.block = 2, .carry = Narrow::half}},
                  tweak.traits);
  }
  list.faulty("exclusive scan", Fault::missing_case, {.form = Form::exclusive});
  list.faulty("carry lost at 1,024", Fault::tail, {{.block = 1024}, Form::carry_lost});
  list.faulty("carry lost at 65,536", Fault::index_limit, {{.block = 65536}, Form::carry_lost});
  return list.take();
}

}  // namespace

std::vector<OpVariants> reduction_variants() {
  return {plain_sum("sum", sum).take(), mean_variants(), norm_variants(), variance_variants(),
          cumsum_variants()};
}

}  // namespace halfcheck
