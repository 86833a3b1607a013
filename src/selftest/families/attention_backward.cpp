#include <numbers>

#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t lanes = std::tuple_size_v<Lanes>;

struct Switches {
  Arithmetic math;
  bool folds_scale = false;   // Into one multiply-add before exp2.
  bool scales_early = false;  // q, and the scores' gradients before they are rounded.
  bool masks_scores = false;  // With -inf, so that a masked weight is multiplied like any other.
  Narrow factors = Narrow::dtype;
  Narrow shares = Narrow::none;  // Each head's, of grad_k and grad_v.

  Narrow scores = Narrow::none;
  Narrow lse = Narrow::none;
  Narrow deltas = Narrow::none;
  Narrow grad_weights = Narrow::none;
  bool ignores_deltas = false;
  bool leaves_grad_q_unscaled = false;
  bool leaves_grad_k_unscaled = false;
  bool scales_grad_v = false;
  bool negates_grad_k = false;
  bool keeps_last_head = false;  // Of a group, in place of their sum.
  bool cycles_heads = false;
  bool ignores_scale = false;
  int mask_shift = 0;
  bool masks_bottom_right = false;
  bool leaves_grad_v_unmasked = false;
  std::string faulty_output;  // If given, `math` acts on its last sums and its store alone.
};

// A row-major matrix.
struct Matrix {
  Floats values;
  std::int64_t rows;
  std::int64_t cols;

  Matrix times(float factor) const {
    Matrix other = *this;
    for (float& value : other.values) value *= factor;
    return other;
  }

  Matrix transposed() const {
    Matrix other{Floats(values.size()), cols, rows};
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t col = 0; col < cols; ++col) {
        other.values[col * rows + row] = values[row * cols + col];
      }
    }
    return other;
  }
};

// a times the transpose of b.
Matrix dot_rows(const Machine& machine, const Matrix& a, const Matrix& b) {
  Matrix out{Floats(a.rows * b.rows), a.rows, b.rows};
  if (a.cols == 0) return out;
  const std::vector<Lanes> panels = interleaved(b.values, b.cols);
  for (std::int64_t row = 0; row < a.rows; ++row) {
    for (std::int64_t col = 0; col < b.rows; col += lanes) {
      const Lanes sums = machine.dot(FloatSpan(a.values).subspan(row * a.cols, a.cols),
                                     LaneSpan(panels).subspan(col / lanes * a.cols, a.cols));
      std::copy_n(sums.begin(), std::min(lanes, b.rows - col), &out.values[row * b.rows + col]);
    }
  }
  return out;
}

class Kernel {
 public:
  Kernel(const Problem& problem, const Switches& switches)
      : problem_(problem),
        s_(switches),
        machine_(machine_for("")),
        q_len_(problem.integer("q_len")),
        kv_len_(problem.integer("kv_len")),
        dim_(problem.integer("dim")),
        scale_(problem.has("scale") && !s_.ignores_scale
                   ? static_cast<float>(problem.real("scale"))
                   : machine_.rsqrt(static_cast<float>(dim_))),
        lse_(machine_.load("lse")) {
    for (const std::string name : {"grad", "q", "k", "v", "output"}) {
      inputs_[name] = machine_.load(name);
    }
  }

  Tensors run() {
    const std::int64_t heads = problem_.integer("heads");
    const std::int64_t kv_heads = problem_.integer("kv_heads");
    for (const std::string name : {"q", "k", "v"}) {
      gradients_["grad_" + name].resize(inputs_[name].size());
    }
    for (std::int64_t i = 0; i < problem_.integer("batch") * heads; ++i) {
      const auto [batch, head] = std::div(i, heads);
      add_head(i, batch * kv_heads + (s_.cycles_heads ? head % kv_heads : head * kv_heads / heads));
    }
    Tensors results;
    for (const auto& [name, values] : gradients_) {
      results[name] = machine_for(name).store(name, values);
    }
    return results;
  }

 private:
  Machine machine_for(const std::string& output) const {
    const bool acts = s_.faulty_output.empty() || s_.faulty_output == output;
    return {acts ? s_.math : Arithmetic(), problem_};
  }

  Matrix head_of(const std::string& input, std::int64_t head, std::int64_t rows) const {
    const auto first = inputs_.at(input).begin() + head * rows * dim_;
    return {Floats(first, first + rows * dim_), rows, dim_};
  }

  std::int64_t keys_seen_by(std::int64_t query) const {
    if (!problem_.flag("is_causal")) return kv_len_;
    return query + 1 + s_.mask_shift + (s_.masks_bottom_right ? kv_len_ - q_len_ : 0);
  }

  float weight(float product, float lse) const {
    constexpr float log2e = std::numbers::log2e_v<float>;
    const float scale = s_.scales_early ? 1 : scale_;
    return s_.folds_scale ? machine_.exp2(std::fma(product, scale * log2e, -lse * log2e))
                          : machine_.exp(product * scale - lse);
  }

  void add_head(std::int64_t head, std::int64_t kv_head) {
    const Matrix q = head_of("q", head, q_len_);
    const Matrix grad = head_of("grad", head, q_len_);
    const Matrix output = head_of("output", head, q_len_);
    const Matrix k = head_of("k", kv_head, kv_len_);
    // These two start as the products that they are made from.
    Matrix weights = dot_rows(machine_, s_.scales_early ? q.times(scale_) : q, k);
    Matrix grad_scores = dot_rows(machine_, grad, head_of("v", kv_head, kv_len_));
    for (std::int64_t query = 0; query < q_len_; ++query) {
      const float delta = machine_.dot(FloatSpan(grad.values).subspan(query * dim_, dim_),
                                       FloatSpan(output.values).subspan(query * dim_, dim_));
      const float centre = s_.ignores_deltas ? 0 : machine_.narrow(delta, s_.deltas);
      const float lse = machine_.narrow(lse_[head * q_len_ + query], s_.lse);
      const std::int64_t seen = keys_seen_by(query);
      for (std::int64_t key = 0; key < kv_len_; ++key) {
        float& p = weights.values[query * kv_len_ + key];
        float& slope = grad_scores.values[query * kv_len_ + key];
        const bool is_computed = key < seen || s_.masks_scores;
        const bool is_masked = key >= seen && !s_.leaves_grad_v_unmasked;
        p = is_masked ? (is_computed ? weight(-INFINITY, lse) : 0)
                      : weight(machine_.narrow(p, s_.scores), lse);
        slope = is_computed ? p * (machine_.narrow(slope, s_.grad_weights) - centre) : 0;
        p = machine_.narrow(p, s_.factors);
        slope = machine_.narrow(s_.scales_early ? slope * scale_ : slope, s_.factors);
      }
    }
    const float scale = s_.scales_early ? 1 : scale_;
    const float k_scale = s_.leaves_grad_k_unscaled ? 1 : s_.negates_grad_k ? -scale : scale;
    add_share("grad_q", head, grad_scores, k, s_.leaves_grad_q_unscaled ? 1 : scale);
    add_share("grad_k", kv_head, grad_scores.transposed(), q, k_scale);
    add_share("grad_v", kv_head, weights.transposed(), grad, s_.scales_grad_v ? scale_ : 1);
  }

  void add_share(const std::string& name, std::int64_t head, const Matrix& a, const Matrix& b,
                 float scale) {
    const Floats share = dot_rows(machine_for(name), a, b.transposed()).values;
    float* total = gradients_[name].data() + head * share.size();
    const Narrow narrow = name == "grad_q" ? Narrow::none : s_.shares;
    for (std::size_t i = 0; i < share.size(); ++i) {
      total[i] = (s_.keeps_last_head ? 0 : total[i]) + machine_.narrow(share[i] * scale, narrow);
    }
  }

  const Problem& problem_;
  const Switches& s_;
  Machine machine_;
  std::int64_t q_len_;
  std::int64_t kv_len_;
  std::int64_t dim_;
  float scale_;
  Floats lse_;
  std::map<std::string, Floats> inputs_;
  std::map<std::string, Floats> gradients_;
};

void add_faults_in(VariantList<Switches>& list, const std::string& output) {
  const auto add = [&](const std::string& name, Fault fault, const Arithmetic& math,
                       std::vector<DType> dtypes = {}) {
    list.faulty(name + " in " + output, fault, {.math = math, .faulty_output = output},
                {.dtypes = std::move(dtypes), .output = output});
  };
  add("narrow accumulator", Fault::narrow_sum, {.block = 16, .carry = Narrow::half});
  add("lost last term", Fault::tail, {.terms = Terms::last_lost});
  add("truncating store", Fault::rounding, {.store = Store::truncating}, half_dtypes);
  add("unwritten tail", Fault::tail, {.store = Store::tail_unwritten});
}

}  // namespace

std::vector<OpVariants> attention_backward_variants() {
  using enum Fault;
  VariantList<Switches> list("attention_backward", [](const Problem& problem, const Switches& on) {
    return Kernel(problem, on).run();
  });
  list.sound("all in f32", {.math = {.skew = Skew::outward}, .factors = Narrow::none});
  list.sound("FlashAttention's roundings", {.math = {.skew = Skew::mixed},
                                            .folds_scale = true,
                                            .masks_scores = true,
                                            .shares = Narrow::dtype});
  list.sound("scale applied early", {.scales_early = true});
  list.sound("truncating adds", {.math = {.order = Order::truncating, .skew = Skew::inward}});

  for (const std::string output : {"grad_q", "grad_k", "grad_v"}) add_faults_in(list, output);
  list.faulty("grad_q not scaled", missing_case, {.leaves_grad_q_unscaled = true},
              {.output = "grad_q"});
  list.faulty("grad_k not scaled", missing_case, {.leaves_grad_k_unscaled = true},
              {.output = "grad_k"});
  list.faulty("grad_k negated", missing_case, {.negates_grad_k = true}, {.output = "grad_k"});
  list.faulty("grad_v scaled", missing_case, {.scales_grad_v = true}, {.output = "grad_v"});
  list.faulty("grad_v not masked", missing_case, {.leaves_grad_v_unmasked = true},
              {.output = "grad_v"});
  list.faulty("deltas left out", missing_case, {.ignores_deltas = true});
  list.faulty("one head of each group", missing_case, {.keeps_last_head = true});
  list.faulty("heads mapped in turn", missing_case, {.cycles_heads = true});
  list.faulty("scale ignored", missing_case, {.ignores_scale = true});
  list.faulty("mask one key late", tail, {.mask_shift = 1});
  list.faulty("mask one key early", tail, {.mask_shift = -1});
  list.faulty("bottom-right mask", missing_case, {.masks_bottom_right = true});
  list.faulty("narrow scores", narrow_operand, {.scores = Narrow::half});
  list.faulty("narrow lse", narrow_operand, {.lse = Narrow::half});
  list.faulty("narrow deltas", narrow_operand, {.deltas = Narrow::half});
  list.faulty("narrow gradients of weights", narrow_operand, {.grad_weights = Narrow::half});
  list.faulty("bf16 factors", narrow_operand, {.factors = Narrow::bf16},
              {{DType::f32, DType::f16}});
  return {list.take()};
}

}  // namespace halfcheck
