#include "selftest/families/families.hpp"
#include "selftest/families/online_softmax.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t lanes = std::tuple_size_v<Lanes>;

using Switches = AttentionSwitches;

class Kernel {
 public:
  Kernel(const Problem& problem, const Switches& switches)
      : problem_(problem),
        s_(switches),
        machine_(switches.math, problem),
        q_len_(problem.integer("q_len")),
        kv_len_(problem.integer("kv_len")),
        dim_(problem.integer("dim")),
        is_causal_(problem.flag("is_causal")),
        q_(machine_.load("q")) {
    const Floats k = machine_.load("k");
    const Floats v = machine_.load("v");
    const std::int64_t size = kv_len_ * dim_;
    Floats columns(size);
    for (std::int64_t start = 0; start < std::ssize(v); start += size) {
      for (std::int64_t i = 0; i < size; ++i) columns[i % dim_ * kv_len_ + i / dim_] = v[start + i];
      heads_.push_back(
          {interleaved(FloatSpan(k).subspan(start, size), dim_), interleaved(columns, kv_len_)});
    }
    scale_ = attention_scale(machine_, problem, s_);
    if (s_.folds_scale && scale_ > 0) std::swap(scale_, fold_);
    if (!s_.scales_q) return;
    for (float& x : q_) x = machine_.narrow(x * scale_, s_.scaled_q);
    scale_ = 1;
  }

  Tensors run() const {
    if (kv_len_ == 0) return {{"out", Tensor(problem_.output_type())}};
    const std::int64_t heads = problem_.integer("heads");
    const std::int64_t kv_heads = problem_.integer("kv_heads");
    Floats out;
    Floats lse(problem_.output_type("lse").element_count());
    for (std::int64_t row = 0; row * dim_ < std::ssize(q_); ++row) {
      const auto [batch, head] = std::div(row / q_len_, heads);
      const std::int64_t kv_head = s_.cycles_heads ? head % kv_heads : head * kv_heads / heads;
      const float log_sum =
          merge_splits(machine_, s_, attend(row, heads_[batch * kv_heads + kv_head]), dim_, out);
      const bool is_swapped = s_.lse == LseFault::queries_before_heads;
      lse[is_swapped ? (batch * q_len_ + row % q_len_) * heads + head : row] =
          s_.lse == LseFault::base_two ? log_sum * std::numbers::log2e_v<float>
          : s_.lse == LseFault::narrow ? machine_.narrow(log_sum, Narrow::half)
                                       : log_sum;
    }
    Tensors results = {{"out", machine_.store(out)}};
    if (s_.gives_lse || s_.lse != LseFault::none) results["lse"] = machine_.store("lse", lse);
    return results;
  }

 private:
  // Panels of keys, and of v's columns.
  struct Head {
    std::vector<Lanes> keys;
    std::vector<Lanes> columns;
  };

  std::vector<Query> attend(std::int64_t row, const Head& head) const {
    const std::int64_t edge = row % q_len_ + 1 + (row % q_len_ > 0 ? s_.mask_shift : 0) +
                              (s_.masks_bottom_right ? kv_len_ - q_len_ : 0);
    const std::int64_t tile = s_.tile > 0 ? s_.tile : kv_len_;
    std::int64_t keys = std::min(kv_len_, s_.most_keys);
    if (s_.loses_last_tile && keys > tile) keys -= keys % tile;
    if (is_causal_ && !s_.masks_softly) keys = std::min(keys, edge);
    const std::int64_t tiles = (keys + tile - 1) / tile;
    std::vector<Lanes> products;
    for (std::int64_t key = 0; key < keys; key += lanes) {
      products.push_back(machine_.dot(FloatSpan(q_).subspan(row * dim_, dim_),
                                      LaneSpan(head.keys).subspan(key / lanes * dim_, dim_)));
    }
    std::vector<Query> splits;
    Floats scores;
    for (std::int64_t step = 0; step < tiles; ++step) {
      if (step % ((tiles + s_.splits - 1) / s_.splits) == 0) {
        splits.emplace_back(machine_, s_, dim_, fold_);
      }
      const std::int64_t first = (s_.goes_backward ? tiles - 1 - step : step) * tile;
      scores.clear();
      for (std::int64_t key = first; key < std::min(first + tile, keys); ++key) {
        const float raw = products[key / lanes][key % lanes];
        scores.push_back(is_causal_ && key >= edge ? -50000
                                                   : machine_.narrow(raw, s_.scores) * scale_);
      }
      splits.back().add_tile(scores, LaneSpan(head.columns).subspan(first), kv_len_);
    }
    if (s_.pads_with_zero_scores && keys % tile != 0) {
      splits.back().add_zero_scores(tile - keys % tile);
    }
    return splits;
  }

  const Problem& problem_;
  const Switches& s_;
  Machine machine_;
  std::int64_t q_len_;
  std::int64_t kv_len_;
  std::int64_t dim_;
  bool is_causal_;
  Floats q_;
  std::vector<Head> heads_;
  float scale_;
  float fold_ = 1;
};

void add_sound(VariantList<Switches>& list) {
  const auto sound = [&](std::string name, Switches switches, Traits traits = {}) {
    switches.gives_lse = true;
    list.sound(std::move(name), switches, std::move(traits));
  };
  sound("flash attention", {});
  sound("scale folded into exp2", {.math = {.skew = Skew::mixed}, .folds_scale = true});
  sound("split keys with a lazy maximum", {.tile = 32, .max_slack = 5.5, .splits = 4});
  sound("probabilities normalised at each tile", {.tile = 32, .normalises_first = true});
  sound("flash attention on tensor cores",
        {.math = {.order = Order::tensor_core, .skew = Skew::mixed},
         .tile = 128,
         .goes_backward = true},
        {half_dtypes});
  sound("sum of rounded probabilities",
        {.math = {.order = Order::tree}, .tile = 16, .sums_rounded = true});
  sound("one key at a time", {.math = {.skew = Skew::outward},
                              .tile = 1,
                              .scales_q = true,
                              .probabilities = Narrow::none});
  sound("normalised probabilities", {.tile = 0, .normalises_first = true});
  sound("truncating adds", {.math = {.order = Order::truncating, .skew = Skew::inward}, .tile = 0});
}

void add_lse_faults(VariantList<Switches>& list) {
  using enum LseFault;
  const auto add = [&](const std::string& name, Fault fault, const Switches& switches,
                       const std::string& when = "") {
    list.faulty(name, fault, switches, {.when = when, .output = "lse"});
  };
  add("lse in base 2", Fault::missing_case, {.lse = base_two});
  add("lse without its logarithm", Fault::missing_case, {.lse = max_alone});
  add("lse from the unscaled maximum", Fault::missing_case,
      {.folds_scale = true, .lse = max_unscaled});
  add("lse of the first split", Fault::missing_case, {.splits = 4, .lse = first_split});
  add("lse with queries before heads", Fault::missing_case, {.lse = queries_before_heads});
  add("lse from a narrow maximum", Fault::narrow_operand, {.lse = narrow_max});
  add("lse from a narrow logarithm", Fault::narrow_operand, {.lse = narrow_log});
  for (const std::string when : {"", "is_causal", "dim == 128 && q_len >= 256", "kv_len > 1024"}) {
    add("narrow lse", Fault::narrow_operand, {.lse = narrow}, when);
  }
}

// Faults that a kernel may have on one of its paths alone.
void add_path_faults(VariantList<Switches>& list, const std::string& when) {
  const Traits always{.when = when};
  list.faulty("narrow scores", Fault::narrow_operand, {.scores = Narrow::half}, always);
  list.faulty("narrow running output", Fault::narrow_sum,
              {.tile = 16, .running_output = Narrow::half}, always);
  list.faulty("narrow running sum", Fault::narrow_sum, {.tile = 1, .running_sum = Narrow::half},
              always);
  list.faulty("output not rescaled", Fault::missing_case, {.keeps_old_output = true}, always);
  list.faulty("last tile lost", Fault::tail, {.loses_last_tile = true}, always);
  list.add(only(store_faults(), {"truncating store"}), when);
}

}  // namespace

std::vector<OpVariants> attention_variants() {
  using enum Fault;
  VariantList<Switches> list("attention", [](const Problem& problem, const Switches& switches) {
    return Kernel(problem, switches).run();
  });
  add_sound(list);
  add_lse_faults(list);
  for (const std::string when :
       {"", "is_causal", "heads > kv_heads", "has(scale)", "offset", "kv_len > 1024"}) {
    add_path_faults(list, when);
  }
  for (const int dim : {64, 128, 256}) {
    const std::string size = "dim == " + std::to_string(dim);
    const std::string prefill = both(size, "q_len >= 256 && kv_len >= 256");
    add_path_faults(list, prefill);
    for (const std::string& path :
         {both(prefill, "is_causal && batch > 1"), both(prefill, "heads > kv_heads && batch > 1"),
          both(prefill, "kv_len % 8 != 0"),
          both(size, "q_len == 1 && kv_len >= 4096 && heads > kv_heads")}) {
      list.faulty("output not rescaled", missing_case, {.keeps_old_output = true}, {.when = path});
    }
  }
  list.add(only(clamped_tail_faults(), {"factors' tail clamped"}));
  list.add(unwritten_faults());
  list.add(only(product_faults(), {"tf32 operands", "bf16 operands", "f16 operands"}));
  list.faulty("output narrowed every 64 keys", narrow_sum, {.running_output = Narrow::half});
  list.faulty("sum narrowed every 64 keys", narrow_sum, {.running_sum = Narrow::half});
  list.faulty("overflowing scores", overflow, {.scores = Narrow::f16_range});
  list.faulty("overflowing output", overflow, {.running_output = Narrow::f16_range});
  list.faulty("overflowing sum", overflow, {.running_sum = Narrow::f16_range});
  list.faulty("unshifted softmax", overflow, {.is_unshifted = true});
  list.faulty("narrow scale", narrow_operand, {.scale = Narrow::half});
  list.faulty("scaled q narrowed", narrow_operand, {.scales_q = true, .scaled_q = Narrow::half});
  list.faulty("output narrowed before dividing", rounding, {.dividend = Narrow::half});
  list.faulty("narrow exponents", narrow_operand, {.exponents = Narrow::half});
  for (const int tile : {16, 64, 128}) {
    list.faulty("narrow rescaling factor every " + std::to_string(tile) + " keys", narrow_operand,
                {.tile = tile, .rescale = Narrow::half});
  }
  for (const std::string when : {"!is_causal", "is_causal"}) {
    list.faulty("narrow reciprocal", narrow_operand, {.reciprocal = Narrow::half}, {.when = when});
  }
  for (const std::string when :
       {"kv_len % 4 == 2 && kv_len > 1024", "kv_len % 8 == 4", "dim % 4 == 2 && dim > 2",
        "dim % 8 == 4", "kv_len > 8192 && kv_len < 65536"}) {
    list.faulty("lost last term", tail, {.math = {.terms = Terms::last_lost}}, {.when = when});
  }
  list.faulty("narrow outputs of splits", narrow_sum, {.splits = 4, .split_outputs = Narrow::half});
  list.faulty("narrow log-sum-exp of splits", narrow_sum,
              {.splits = 4, .split_logs = Narrow::half});
  list.faulty("narrow accumulator", narrow_sum, {.math = {.block = 16, .carry = Narrow::half}});
  list.faulty("small weights dropped", special_value, {.least_weight = 0x1p-14});
  list.add(only(sum_faults(), {"flushed inputs", "skipped NaN"}));
  list.add(only(sum_faults(), {"skipped NaN"}), "kv_len < 16");
  list.faulty("lost tail", tail, {.math = {.terms = Terms::tail_lost}});
  list.add(only(store_faults(), {"flushing store", "saturating store"}));
  list.faulty("bf16 probabilities", narrow_operand, {.probabilities = Narrow::bf16},
              {{DType::f32, DType::f16}});
  list.faulty("maximum starts at 0", special_value, {.first_max = 0});
  list.faulty("maximum starts at -50,000", special_value, {.first_max = -50000});
  list.faulty("maximum starts at -10^6", special_value, {.first_max = -1e6F});
  list.faulty("maximum starts at -10^30", special_value, {.first_max = -1e30F});
  list.faulty("mask of -50,000", special_value, {.masks_softly = true});
  list.faulty("sum not rescaled", missing_case, {.keeps_old_sum = true});
  for (const std::string when : {"", "q_len > 2048"}) {
    list.faulty("mask one key late", tail, {.mask_shift = 1}, {.when = when});
    list.faulty("mask one key early", tail, {.mask_shift = -1}, {.when = when});
  }
  list.faulty("bottom-right mask", missing_case, {.masks_bottom_right = true},
              {.when = "kv_len > q_len"});
  list.faulty("padding scores 0", tail, {.pads_with_zero_scores = true});
  list.faulty("keys lost past 65,535", index_limit, {.most_keys = 65536});
  list.faulty("heads mapped in turn", missing_case, {.cycles_heads = true});
  list.faulty("scale ignored", missing_case, {.ignores_scale = true});
  return {list.take()};
}

}  // namespace halfcheck
