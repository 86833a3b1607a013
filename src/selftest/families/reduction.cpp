#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

using enum DType;

const Traits wide = {{f32, f16, bf16}};

enum class Form : std::uint8_t {
  plain,
  reciprocal,   // mean
  scaled,       // norm
  welford,      // var
  raw_moments,  // var, faulty: E[x^2] - E[x]^2
  doubling,     // cumsum: Hillis and Steele
  exclusive,    // cumsum, faulty
  carry_lost,   // cumsum, faulty
  unmerged,     // var, faulty: parts' means are taken to be equal
  never_unbiased,
};

struct Switches {
  Arithmetic math;
  Form form = Form::plain;
  std::size_t parts = 1;         // Of Welford's state, merged in turn.
  Narrow middle = Narrow::none;  // The sum before its last step, or var's mean.
  bool short_row_index = false;
};

struct Kernel {
  const Machine& m;
  const Switches& switches;
  float correction;
};

using RowRoutine = Floats (*)(const Kernel&, FloatSpan row);

Floats sum(const Kernel& k, FloatSpan row) { return {k.m.sum(row)}; }

Floats mean(const Kernel& k, FloatSpan row) {
  const float total = k.m.narrow(k.m.sum(row), k.switches.middle);
  const float count = k.m.count(std::ssize(row));
  return {k.switches.form == Form::reciprocal ? total * (1 / count) : k.m.divide(total, count)};
}

Floats norm(const Kernel& k, FloatSpan row) {
  float scale = 0;
  if (k.switches.form == Form::scaled) {
    for (const float x : row) scale = std::fmax(scale, std::abs(x));
  }
  if (!std::isnormal(scale)) return {k.m.sqrt(k.m.narrow(k.m.dot(row, row), k.switches.middle))};
  Floats scaled(row.size());
  std::ranges::transform(row, scaled.begin(), [&](float x) { return k.m.divide(x, scale); });
  return {scale * k.m.sqrt(k.m.dot(scaled, scaled))};
}

struct Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;
};

float welford(const Kernel& k, FloatSpan row) {
  Moments all;
  for (std::size_t part = 0; part < k.switches.parts; ++part) {
    const std::size_t first = row.size() * part / k.switches.parts;
    Moments own;
    for (const float x : row.subspan(first, row.size() * (part + 1) / k.switches.parts - first)) {
      own.count = k.m.narrow(own.count + 1, k.switches.math.counts);
      const float step = x - own.mean;
      own.mean = k.m.narrow(own.mean + k.m.divide(step, own.count), k.switches.middle);
      own.squares += step * (x - own.mean);
    }
    if (own.count == 0) continue;
    const float gap = own.mean - all.mean;
    const float share = own.count / (all.count + own.count);
    const float between = k.switches.form == Form::unmerged ? 0 : gap * all.count * share * gap;
    all = {all.count + own.count, all.mean + gap * share, all.squares + own.squares + between};
  }
  return all.squares;
}

float squares_about_mean(const Kernel& k, FloatSpan row) {
  const Form form = k.switches.form;
  if (form == Form::welford || form == Form::unmerged) return welford(k, row);
  const float count = k.m.count(std::ssize(row));
  const float centre = k.m.narrow(k.m.divide(k.m.sum(row), count), k.switches.middle);
  if (form == Form::raw_moments) {
    return std::max(k.m.dot(row, row) / count - centre * centre, 0.0F) * count;
  }
  Floats gaps(row.size());
  std::ranges::transform(row, gaps.begin(), [&](float x) { return x - centre; });
  return k.m.dot(gaps, gaps);
}

Floats variance(const Kernel& k, FloatSpan row) {
  const float correction = k.switches.form == Form::never_unbiased ? 0 : k.correction;
  return {k.m.divide(squares_about_mean(k, row),
                     std::max(static_cast<float>(row.size()) - correction, 0.0F))};
}

void scan_block(const Kernel& k, std::span<float> block) {
  const auto add = [&](float a, float b) { return k.m.narrow(a + b, k.switches.math.accumulator); };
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
    std::shift_right(out.begin(), out.end(), 1);
    out.front() = 0;
  }
  const std::size_t width = math.block > 0 ? math.block : row.size();
  float carry = 0;
  for (std::size_t first = 0; first < out.size(); first += width) {
    const std::span block = std::span(out).subspan(first, std::min(width, out.size() - first));
    scan_block(k, block);
    for (float& x : block) x = carry + k.m.narrow(x, math.partials);
    carry = k.switches.form == Form::carry_lost ? 0 : k.m.narrow(block.back(), math.carry);
  }
  return out;
}

VariantList<Switches> over_rows(std::string_view op, RowRoutine routine) {
  VariantList<Switches> list(op, [=](const Problem& problem, const Switches& switches) {
    const Machine machine(switches.math, problem);
    const bool corrects = problem.op->find_attribute("correction") != nullptr;
    const Kernel kernel{machine, switches,
                        corrects ? static_cast<float>(problem.integer("correction")) : 0};
    const Floats x = machine.load("x");
    const std::int64_t cols = problem.integer("cols");
    Floats out;
    for (std::int64_t row = 0; row < problem.integer("rows"); ++row) {
      const std::int64_t from = switches.short_row_index ? row % 65536 : row;
      const Floats results = routine(kernel, FloatSpan(x).subspan(from * cols, cols));
      out.insert(out.end(), results.begin(), results.end());
    }
    return machine.store(out);
  });
  list.add(unwritten_faults());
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
  list.add(beyond_fp8(joined(sum_faults(), store_faults())));
  add_banded(list, any_length_sum_faults());
  return list;
}

OpVariants mean_variants() {
  VariantList<Switches> list = plain_sum("mean", mean);
  list.sound("by the reciprocal", {.form = Form::reciprocal});
  list.faulty("sum narrowed before the divide", Fault::narrow_sum, {.middle = Narrow::half}, wide);
  list.faulty("narrow count", Fault::narrow_operand, {{.counts = Narrow::half}}, wide);
  return list.take();
}

VariantList<Switches> sum_of_squares(std::string_view op, RowRoutine routine) {
  VariantList<Switches> list = over_rows(op, routine);
  list.add(sound_sums());
  list.add(beyond_fp8(without(sum_faults(), {"naive Kahan sum", "flushed inputs"})));
  list.add(beyond_fp8(joined(product_faults(), store_faults())));
  add_banded(list,
             joined(only(any_length_sum_faults(), {"narrow accumulator", "lost last term",
                                                   "overflowing accumulator", "truncating store"}),
                    only(product_faults(), {"overflowing products"})));
  return list;
}

OpVariants norm_variants() {
  VariantList<Switches> list = sum_of_squares("norm", norm);
  list.sound("scaled by the largest", {{.skew = Skew::outward}, Form::scaled});
  list.faulty("sum narrowed before the root", Fault::narrow_sum, {.middle = Narrow::half}, wide);
  list.add(only(sum_faults(), {"naive Kahan sum", "flushed inputs"}));
  return list.take();
}

OpVariants variance_variants() {
  VariantList<Switches> list = sum_of_squares("var", variance);
  for (const std::size_t parts : {1, 4, 256}) {
    list.sound("Welford in " + std::to_string(parts),
               {{.skew = Skew::mixed}, Form::welford, parts});
  }
  for (const std::string& band : joined(length_bands("cols"), {"correction == 0"})) {
    list.faulty("E[x^2] - E[x]^2", Fault::cancellation, {.form = Form::raw_moments},
                {wide.dtypes, band});
    list.faulty("E[x^2] - E[x]^2 by trees", Fault::cancellation,
                {{.order = Order::tree}, Form::raw_moments}, {wide.dtypes, band});
  }
  list.faulty("narrow mean", Fault::narrow_operand, {.middle = Narrow::half}, wide);
  list.faulty("Welford's mean narrow", Fault::narrow_sum, {{}, Form::welford, 4, Narrow::half},
              wide);
  list.faulty("Welford's count narrow", Fault::narrow_sum,
              {{.counts = Narrow::half}, Form::welford}, wide);
  list.faulty("means not merged", Fault::missing_case, {{}, Form::unmerged, 4},
              {.when = "cols > 4096"});
  list.faulty("correction ignored", Fault::missing_case, {.form = Form::never_unbiased});
  return list.take();
}

OpVariants cumsum_variants() {
  VariantList<Switches> list = over_rows("cumsum", cumsum);
  list.sound("serial scan", {});
  list.sound("blocks of 8", {{.block = 8}});
  list.sound("doubling in warps", {{.block = 32}, Form::doubling});
  list.sound("doubling in blocks", {{.block = 1024}, Form::doubling});
  list.add(beyond_fp8(store_faults()));
  list.add(beyond_fp8(only(sum_faults(), {"narrow partial sums of 64", "flushed inputs",
                                          "total narrowed every 1024 terms"})));
  add_banded(list, without(any_length_sum_faults(), {"lost last term", "naive Kahan sum"}));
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
