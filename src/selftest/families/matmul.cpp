#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Scaling : std::uint8_t {
  total,
  factors,
  narrow_total,
  narrow_scales,
  first_only,
  swapped,
  b_lost
};

struct Switches {
  Arithmetic math;
  Scaling scaling = Scaling::total;
  bool ignores_trans_a = false;
  bool ignores_trans_b = false;
  bool shares_b = false;          // Between batches.
  bool repeats_last_row = false;  // In a ragged tile of 16.
  bool stores_through_half = false;
  bool skips_empty = false;
  bool stays_at_first_tile = false;  // Along k, in steps of 64.
  bool keeps_14_bits = false;        // As fp8 tensor cores do, which a contract must declare.
  bool narrows_edge_tiles = false;   // The ragged ones of 32 by 32 have a narrow accumulator.
};

bool is_set(const Problem& problem, std::string_view flag) {
  return problem.has(flag) && problem.flag(flag);
}

std::int64_t extent(const Problem& problem, std::string_view name) {
  return problem.has(name) ? problem.integer(name) : 1;
}

// Each matrix of a batch, from [rows, cols] to [cols, rows].
Floats transposed(const Floats& x, std::int64_t rows, std::int64_t cols) {
  Floats out(x.size());
  for (std::int64_t start = 0; start < std::ssize(x); start += rows * cols) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t col = 0; col < cols; ++col)
        out[start + col * rows + row] = x[start + row * cols + col];
    }
  }
  return out;
}

class Scales {
 public:
  Scales(const Problem& problem, const Machine& machine, Scaling how)
      : machine_(machine), how_(how) {
    if (!problem.has("scale_a")) return;
    a_ = machine.load("scale_a");
    b_ = machine.load("scale_b");
    if (how == Scaling::swapped) std::swap(a_, b_);
    if (how == Scaling::b_lost) b_ = {1};
    if (how == Scaling::first_only) b_.resize(1);
  }

  void apply_to_factors(Floats& a, Floats& b, std::int64_t k) const {
    if (how_ != Scaling::factors) return;
    for (std::int64_t i = 0; i < std::ssize(a); ++i) a[i] *= at(a_, i / k);
    for (std::int64_t i = 0; i < std::ssize(b); ++i) b[i] *= at(b_, i / k);
  }

  float applied(float total, std::int64_t row, std::int64_t col) const {
    if (a_.empty() || how_ == Scaling::factors) return total;
    if (how_ == Scaling::narrow_total) total = machine_.narrow(total, Narrow::bf16);
    return total * at(a_, row) * at(b_, col);
  }

 private:
  float at(const Floats& scales, std::int64_t i) const {
    return machine_.narrow(scales[i % scales.size()],
                           how_ == Scaling::narrow_scales ? Narrow::f16 : Narrow::none);
  }

  const Machine& machine_;
  Scaling how_;
  Floats a_;
  Floats b_;
};

float dot_in_14_bits(FloatSpan a, FloatSpan b) {
  float total = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    total += a[i] * b[i];
    if (i % 16 == 15) total = std::bit_cast<float>(std::bit_cast<std::uint32_t>(total) >> 10 << 10);
  }
  return total;
}

Tensor product(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const std::int64_t m = problem.integer("m");
  const std::int64_t k = problem.integer("k");
  const std::int64_t n = extent(problem, "n");
  if (k == 0 && switches.skips_empty) return Tensor::poisoned(problem.output_type());
  Floats a = machine.load("a");
  Floats b = machine.load(problem.has("x") ? "x" : "b");
  if (is_set(problem, "trans_a") && !switches.ignores_trans_a) a = transposed(a, k, m);
  if (problem.has("trans_b") && (!problem.flag("trans_b") || switches.ignores_trans_b)) {
    b = transposed(b, k, n);
  }
  const Machine edge({.accumulator = Narrow::half}, problem);
  const Scales scales(problem, machine, switches.scaling);
  scales.apply_to_factors(a, b, k);
  if (switches.stays_at_first_tile) {
    for (std::int64_t i = 0; i < std::ssize(b); ++i) b[i] = b[i - i % k + i % k % 64];
  }
  // Few columns would leave most lanes idle.
  const std::int64_t width = n < 8 || switches.keeps_14_bits ? 1 : std::tuple_size_v<Lanes>;
  Floats out;
  for (std::int64_t batch = 0; batch < extent(problem, "batch"); ++batch) {
    const std::int64_t first_col = switches.shares_b ? 0 : batch * n;
    const FloatSpan columns = FloatSpan(b).subspan(first_col * k, n * k);
    const std::vector<Lanes> panels = interleaved(width > 1 ? columns : FloatSpan(), k);
    for (std::int64_t i = 0; i < m; ++i) {
      const bool repeats = switches.repeats_last_row && m > 16 && m % 16 != 0 && i == m - 1;
      const std::int64_t row = batch * m + i - (repeats ? 1 : 0);
      const FloatSpan left = FloatSpan(a).subspan(row * k, k);
      const Machine& adder =
          switches.narrows_edge_tiles && m > 32 && i >= m - m % 32 ? edge : machine;
      Lanes totals{};
      for (std::int64_t col = 0; col < n; ++col) {
        if (width == 1) {
          const FloatSpan right = columns.subspan(col * k, k);
          totals[0] = switches.keeps_14_bits ? dot_in_14_bits(left, right) : adder.dot(left, right);
        } else if (col % width == 0) {
          totals = adder.dot(left, LaneSpan(panels).subspan(col / width * k, k));
        }
        out.push_back(machine.narrow(scales.applied(totals[col % width], row, first_col + col),
                                     switches.stores_through_half ? Narrow::half : Narrow::none));
      }
    }
  }
  return machine.store(out);
}

const std::vector<DType> fp8_dtypes = {DType::e4m3, DType::e5m2};

// e4m3 has no infinity for a Kahan sum to trip over.
std::vector<Tweak> possible(std::vector<Tweak> tweaks) {
  for (Tweak& tweak : tweaks) {
    if (tweak.math.order != Order::naive_kahan) continue;
    tweak.traits.dtypes = {DType::f32, DType::f16, DType::bf16, DType::e5m2};
  }
  return tweaks;
}

VariantList<Switches> common_variants(std::string_view op,
                                      const std::vector<std::string>& layouts) {
  VariantList<Switches> list(op, product);
  list.add(sound_sums());
  list.sound("split-K on tensor cores", {.math = {.order = Order::tensor_core, .block = -3}},
             {joined(half_dtypes, fp8_dtypes)});
  list.add(possible(sum_faults()));
  list.add(product_faults());
  list.add(store_faults());
  list.add(unwritten_faults());
  if (op != "scaled_matmul")
    list.add(joined(length_faults("k"), width_faults(op == "gemv" ? "m" : "n")));
  for (const std::string& band : length_bands("k"))
    list.add(possible(any_length_sum_faults()), band);
  for (const std::string& layout : layouts) list.add(possible(essential_sum_faults()), layout);
  list.add(only(sum_faults(), {"narrow accumulator", "narrow halves", "lost last term"}),
           "has(out_dtype)");
  list.add(clamped_tail_faults());
  const std::string is_large =
      op == "gemv" ? "m > 264 && k >= 4096" : "m >= 256 && n >= 256 && k >= 1024";
  list.add(clamped_tail_faults(), is_large);
  for (const std::string& path : aligned_and_ragged(is_large, "k")) {
    list.add(possible(large_sum_faults()), path);
    const auto add_stuck = [&](const Traits& traits) {
      list.faulty("tiles never advance along k", Fault::tail, {.stays_at_first_tile = true},
                  traits);
    };
    for (const std::string& layout : layouts) add_stuck({.when = both(path, layout)});
    add_stuck({joined(half_dtypes, fp8_dtypes), both(path, "out_dtype == 'f32'")});
  }
  list.faulty("14-bit accumulator", Fault::narrow_sum, {.keeps_14_bits = true}, {fp8_dtypes});
  list.faulty("narrow edge tiles", Fault::narrow_sum, {.narrows_edge_tiles = true});
  list.faulty("last row of a ragged tile repeated", Fault::tail, {.repeats_last_row = true});
  list.faulty("f32 output narrowed on its way", Fault::rounding, {.stores_through_half = true},
              {joined(half_dtypes, fp8_dtypes), "out_dtype == 'f32'"});
  list.faulty("empty sum unwritten", Fault::missing_case, {.skips_empty = true},
              {.cause = Cause::unwritten});
  return list;
}

}  // namespace

std::vector<OpVariants> matmul_variants() {
  auto matmul = common_variants("matmul", {"trans_a", "trans_b", "batch > 1", "offset"});
  matmul.add(only(sum_faults(), {"narrow accumulator", "narrow halves"}), "m >= 64 && n >= 64");
  matmul.add(unwritten_row_faults());
  matmul.faulty("trans_a ignored", Fault::missing_case, {.ignores_trans_a = true});
  matmul.faulty("trans_b ignored", Fault::missing_case, {.ignores_trans_b = true});
  matmul.faulty("first b used for each batch", Fault::tail, {.shares_b = true});

  auto gemv = common_variants("gemv", {"trans_a", "offset"});
  gemv.faulty("trans_a ignored", Fault::missing_case, {.ignores_trans_a = true});

  auto scaled = common_variants("scaled_matmul", {"rowwise", "offset"});
  scaled.add(unwritten_row_faults());
  scaled.sound("factors scaled first", {.scaling = Scaling::factors});
  scaled.faulty("total narrowed before scaling", Fault::rounding,
                {.scaling = Scaling::narrow_total});
  scaled.faulty("narrow scales", Fault::narrow_operand, {.scaling = Scaling::narrow_scales});
  scaled.faulty("one scale for all of b", Fault::missing_case, {.scaling = Scaling::first_only});
  scaled.faulty("scales swapped", Fault::tail, {.scaling = Scaling::swapped});
  scaled.faulty("scale_b ignored", Fault::missing_case, {.scaling = Scaling::b_lost});
  return {matmul.take(), gemv.take(), scaled.take()};
}

}  // namespace halfcheck
