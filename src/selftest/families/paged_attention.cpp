#include "selftest/families/families.hpp"
#include "selftest/families/online_softmax.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

// What becomes of the slots past the length in a sequence's last block.
enum class Tail : std::uint8_t { skipped, weighed_by_zero, masked_by_adding, attended };

struct Switches {
  Arithmetic math;
  AttentionSwitches softmax;
  Tail tail = Tail::skipped;
  int length_shift = 0;
  bool loses_partial_block = false;
  bool shares_first_length = false;
  bool shares_first_table = false;
  bool assumes_consecutive_blocks = false;
  bool has_heads_before_slots = false;
};

class Kernel {
 public:
  Kernel(const Problem& problem, const Switches& switches)
      : problem_(problem),
        s_(switches),
        machine_(switches.math, problem),
        kv_heads_(problem.integer("kv_heads")),
        dim_(problem.integer("dim")),
        block_size_(problem.integer("block_size")),
        max_blocks_(problem.integer("max_blocks")),
        q_(machine_.load("q")),
        k_(machine_.load("k_cache")),
        v_(machine_.load("v_cache")),
        tables_(machine_.load_indices("block_tables")),
        lengths_(machine_.load_indices("lengths")),
        scale_(attention_scale(machine_, problem, s_.softmax)) {
    if (s_.softmax.folds_scale) std::swap(scale_, fold_);
  }

  Tensor run() const {
    const std::int64_t heads = problem_.integer("heads");
    Floats out;
    for (std::int64_t row = 0; row * dim_ < std::ssize(q_); ++row) {
      const auto [seq, head] = std::div(row, heads);
      const std::int64_t kv_head =
          s_.softmax.cycles_heads ? head % kv_heads_ : head * kv_heads_ / heads;
      merge_splits(machine_, s_.softmax, attend(row, seq, kv_head), dim_, out);
    }
    return machine_.store(out);
  }

 private:
  // A faulty length stays inside the table, and keeps a key.
  std::int64_t length_of(std::int64_t seq) const {
    std::int64_t length = lengths_[s_.shares_first_length ? 0 : seq] + s_.length_shift;
    if (s_.loses_partial_block && length > block_size_) length -= length % block_size_;
    return std::min(std::max<std::int64_t>(length, 1), max_blocks_ * block_size_);
  }

  std::int64_t start_of(std::int64_t seq, std::int64_t key, std::int64_t kv_head) const {
    const auto [entry, slot] = std::div(key, block_size_);
    const std::int64_t* table = &tables_[s_.shares_first_table ? 0 : seq * max_blocks_];
    const std::int64_t block = s_.assumes_consecutive_blocks
                                   ? (table[0] + entry) % problem_.integer("blocks")
                                   : table[entry];
    const std::int64_t within =
        s_.has_heads_before_slots ? kv_head * block_size_ + slot : slot * kv_heads_ + kv_head;
    return (block * block_size_ * kv_heads_ + within) * dim_;
  }

  std::vector<Query> attend(std::int64_t row, std::int64_t seq, std::int64_t kv_head) const {
    const std::int64_t length = length_of(seq);
    const std::int64_t keys =
        s_.tail == Tail::skipped ? length : (length + block_size_ - 1) / block_size_ * block_size_;
    Floats scores(keys);
    Floats columns(keys * dim_);
    for (std::int64_t key = 0; key < keys; ++key) {
      const std::int64_t start = start_of(seq, key, kv_head);
      const float product =
          machine_.dot(FloatSpan(q_).subspan(row * dim_, dim_), FloatSpan(k_).subspan(start, dim_));
      scores[key] = machine_.narrow(product, s_.softmax.scores) * scale_;
      const bool is_masked = key >= length && s_.tail != Tail::attended;
      if (is_masked)
        scores[key] = s_.tail == Tail::weighed_by_zero ? -INFINITY : scores[key] - INFINITY;
      if (is_masked && s_.tail == Tail::masked_by_adding) continue;
      for (std::int64_t col = 0; col < dim_; ++col) columns[col * keys + key] = v_[start + col];
    }
    const std::vector<Lanes> panels = interleaved(columns, keys);
    const std::int64_t tile = s_.softmax.tile > 0 ? s_.softmax.tile : keys;
    const std::int64_t tiles = (keys + tile - 1) / tile;
    std::vector<Query> splits;
    for (std::int64_t step = 0; step < tiles; ++step) {
      if (step % ((tiles + s_.softmax.splits - 1) / s_.softmax.splits) == 0) {
        splits.emplace_back(machine_, s_.softmax, dim_, fold_);
      }
      Floats part(scores.begin() + step * tile, scores.begin() + std::min((step + 1) * tile, keys));
      splits.back().add_tile(part, LaneSpan(panels).subspan(step * tile), keys);
    }
    return splits;
  }

  const Problem& problem_;
  const Switches& s_;
  Machine machine_;
  std::int64_t kv_heads_;
  std::int64_t dim_;
  std::int64_t block_size_;
  std::int64_t max_blocks_;
  Floats q_;
  Floats k_;
  Floats v_;
  std::vector<std::int64_t> tables_;
  std::vector<std::int64_t> lengths_;
  float scale_;
  float fold_ = 1;
};

}  // namespace

std::vector<OpVariants> paged_attention_variants() {
  using enum Fault;
  VariantList<Switches> list("paged_attention", [](const Problem& problem, const Switches& on) {
    return Kernel(problem, on).run();
  });
  list.sound("tiles of keys", {});
  list.sound("scale folded into exp2",
             {.math = {.order = Order::tree, .skew = Skew::mixed},
              .softmax = {.tile = 16, .folds_scale = true, .sums_rounded = true}});
  list.sound("split keys", {.math = {.skew = Skew::outward}, .softmax = {.tile = 16, .splits = 4}});
  list.sound("normalised probabilities with truncating adds",
             {.math = {.order = Order::truncating, .skew = Skew::inward},
              .softmax = {.tile = 0, .normalises_first = true}});

  list.faulty("unused values weighed by zero", special_value, {.tail = Tail::weighed_by_zero});
  list.faulty("unused keys masked by adding", special_value, {.tail = Tail::masked_by_adding});
  list.faulty("unused slots attended", tail, {.tail = Tail::attended});
  list.faulty("one key too many", tail, {.length_shift = 1});
  list.faulty("one key too few", tail, {.length_shift = -1});
  list.faulty("partial block lost", tail, {.loses_partial_block = true});
  list.faulty("first length for all", missing_case, {.shares_first_length = true});
  list.faulty("first table for all", missing_case, {.shares_first_table = true});
  list.faulty("blocks taken as consecutive", missing_case, {.assumes_consecutive_blocks = true});
  list.faulty("heads before slots", missing_case, {.has_heads_before_slots = true});
  list.faulty("heads mapped in turn", missing_case, {.softmax = {.cycles_heads = true}});
  list.faulty("scale ignored", missing_case, {.softmax = {.ignores_scale = true}});
  for (const std::string when : {"", "dim == 128", "max_blocks * block_size > 1024"}) {
    list.faulty("output not rescaled", missing_case, {.softmax = {.keeps_old_output = true}},
                {.when = when});
  }
  list.faulty("narrow scores", narrow_operand, {.softmax = {.scores = Narrow::half}});
  list.faulty("narrow running output", narrow_sum,
              {.softmax = {.tile = 16, .running_output = Narrow::half}});
  list.faulty("narrow running sum", narrow_sum,
              {.softmax = {.tile = 1, .running_sum = Narrow::half}});
  list.faulty("narrow outputs of splits", narrow_sum,
              {.softmax = {.tile = 16, .splits = 4, .split_outputs = Narrow::half}});
  list.faulty("unshifted softmax", overflow, {.softmax = {.is_unshifted = true}});
  list.faulty("maximum starts at 0", special_value, {.softmax = {.first_max = 0}});
  list.add(only(store_faults(), {"truncating store"}));
  list.add(only(unwritten_faults(), {"unwritten tail"}));
  return {list.take()};
}

}  // namespace halfcheck
