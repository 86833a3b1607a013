#include "selftest/families/families.hpp"
#include "selftest/families/scale_layout.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Slip : std::uint8_t {
  none,
  first_block_scale,  // Of each four, as if a block were four times as long.
  first_row_scale,
  nan_scale_skipped,
  swizzle_ignored,
  last_block_lost,
  stays_at_first_tile,  // Along k, in steps of 128.
  pairs_swapped,        // In a.
  alpha_ignored,
};

struct Switches {
  Arithmetic math;
  bool scales_dots = false;  // Each block's dot product, as tensor cores do; else the factors.
  Slip slip = Slip::none;
  Narrow factors = Narrow::none;
  Narrow alpha = Narrow::none;
  Narrow total = Narrow::none;
};

// One operand, with a scale for each block in row-major order.
struct Scaled {
  Floats codes;
  Floats scales;
};

Scaled load(const Problem& problem, const Switches& on, const std::string& name, std::int64_t rows,
            std::int64_t length) {
  const Machine machine({}, problem);
  const std::int64_t k = problem.integer("k");
  const std::int64_t blocks = k / length;
  const bool is_swizzled = problem.flag("swizzled") && on.slip != Slip::swizzle_ignored;
  const Floats stored = machine.load("scale_" + name);
  Scaled operand{machine.load(name), {}};
  for (std::int64_t i = 0; i < rows * blocks; ++i) {
    const std::int64_t row = on.slip == Slip::first_row_scale ? 0 : i / blocks;
    const std::int64_t block = i % blocks / (on.slip == Slip::first_block_scale ? 4 : 1) *
                               (on.slip == Slip::first_block_scale ? 4 : 1);
    const float scale = stored[scale_place(row, block, blocks, is_swizzled)];
    const bool is_lost = (on.slip == Slip::last_block_lost && block == blocks - 1) ||
                         (on.slip == Slip::nan_scale_skipped && std::isnan(scale));
    operand.scales.push_back(is_lost ? 0 : scale);
  }
  Floats& codes = operand.codes;
  for (std::int64_t i = 0; i < std::ssize(codes) && name == "a"; ++i) {
    if (on.slip == Slip::stays_at_first_tile) codes[i] = codes[i - i % k + i % k % 128];
    if (on.slip == Slip::pairs_swapped && i % 2 == 1) std::swap(codes[i - 1], codes[i]);
  }
  for (std::int64_t i = 0; i < std::ssize(codes) && !on.scales_dots; ++i)
    codes[i] = machine.narrow(codes[i] * operand.scales[i / length], on.factors);
  return operand;
}

Tensor block_product(const Problem& problem, const Switches& on) {
  const Machine machine(on.math, problem);
  const std::int64_t m = problem.integer("m");
  const std::int64_t k = problem.integer("k");
  const std::int64_t n = problem.integer("n");
  const std::int64_t length = problem.dtype == DType::e2m1 ? 16 : 32;
  const std::int64_t blocks = k / length;
  const Scaled a = load(problem, on, "a", m, length);
  const Scaled b = load(problem, on, "b", n, length);
  const std::vector<Lanes> panels = interleaved(b.codes, k);
  const std::vector<Lanes> panel_scales = interleaved(b.scales, blocks);
  const bool has_alpha = problem.has("alpha") && on.slip != Slip::alpha_ignored;
  const float alpha = has_alpha ? machine.narrow(machine.load("alpha")[0], on.alpha) : 1;

  const auto totals_of = [&](std::int64_t row, std::int64_t panel) {
    const FloatSpan left = FloatSpan(a.codes).subspan(row * k, k);
    const LaneSpan right = LaneSpan(panels).subspan(panel * k, k);
    if (!on.scales_dots) return machine.dot(left, right);
    Lanes totals{};
    for (std::int64_t block = 0; block < blocks; ++block) {
      const Lanes dots =
          machine.dot(left.subspan(block * length, length), right.subspan(block * length, length));
      const Lanes& of_b = panel_scales[panel * blocks + block];
      for (std::size_t lane = 0; lane < totals.size(); ++lane)
        totals[lane] += dots[lane] * (a.scales[row * blocks + block] * of_b[lane]);
    }
    return totals;
  };
  constexpr std::int64_t width = std::tuple_size_v<Lanes>;
  Floats out;
  for (std::int64_t row = 0; row < m; ++row) {
    Lanes totals{};
    for (std::int64_t col = 0; col < n; ++col) {
      if (col % width == 0) totals = totals_of(row, col / width);
      out.push_back(machine.narrow(totals[col % width], on.total) * alpha);
    }
  }
  return machine.store(out);
}

using enum Fault;

VariantList<Switches> shared_variants(std::string_view op) {
  VariantList<Switches> list(op, block_product);
  list.sound("factors scaled first", {});
  list.sound("dot products scaled", {.scales_dots = true});
  list.sound("split-K with truncating adds", {.math = {.order = Order::truncating, .block = -3}});
  list.add(only(sum_faults(),
                {"narrow accumulator", "narrow tree", "narrow halves", "narrow partial sums of 64",
                 "total narrowed every 1024 terms", "overflowing accumulator", "lost last term",
                 "doubled first term", "skipped NaN"}));
  list.add(
      joined(only(store_faults(), {"truncating store", "saturating store"}), unwritten_faults()));
  for (const std::string when : {"", "swizzled", "offset", "m >= 256 && n >= 256 && k >= 1024"}) {
    const Traits path{.when = when};
    list.faulty("last block lost", tail, {.slip = Slip::last_block_lost}, path);
    list.faulty("one scale for four blocks", missing_case, {.slip = Slip::first_block_scale}, path);
    list.faulty("tiles never advance along k", tail, {.slip = Slip::stays_at_first_tile}, path);
  }
  list.faulty("first row's scales for all", missing_case, {.slip = Slip::first_row_scale});
  list.faulty("NaN scale read as zero", special_value, {.slip = Slip::nan_scale_skipped});
  list.faulty("swizzle ignored", missing_case, {.slip = Slip::swizzle_ignored});
  list.faulty("f32 output narrowed on its way", rounding, {.total = Narrow::bf16},
              {.when = "out_dtype == 'f32'"});
  return list;
}

}  // namespace

std::vector<OpVariants> block_matmul_variants() {
  auto mx = shared_variants("mxfp8_matmul");
  mx.faulty("factors scaled in f16", overflow, {.factors = Narrow::f16});

  auto nvfp4 = shared_variants("nvfp4_matmul");
  nvfp4.sound("factors scaled in f16", {.factors = Narrow::f16});
  nvfp4.faulty("halves of a's bytes swapped", missing_case, {.slip = Slip::pairs_swapped});
  nvfp4.faulty("alpha ignored", missing_case, {.slip = Slip::alpha_ignored});
  nvfp4.faulty("narrow alpha", narrow_operand, {.alpha = Narrow::f16});
  nvfp4.faulty("total narrowed before alpha", rounding, {.total = Narrow::bf16});
  return {mx.take(), nvfp4.take()};
}

}  // namespace halfcheck
