#include <limits>

#include "selftest/families/families.hpp"
#include "selftest/families/tables.hpp"

namespace halfcheck {
namespace {

using enum Fault;

enum class Mean : std::uint8_t {
  divided,
  finite_sum_rounded,  // Sound.
  sum_rounded,
  narrow_reciprocal,
  counts_padding,
  counts_in_steps,  // In a narrow type, which stops growing.
  empty_is_nan,
};

enum class Max : std::uint8_t { first_wins, last_wins, empty_is_lowest, by_magnitude };

struct Switches {
  Arithmetic math;
  Indexing indexing = Indexing::right;
  Mean mean = Mean::divided;
  Max max = Max::first_wins;
  std::optional<float> max_floor;
  bool ignores_weights = false;
  bool ignores_frequency = false;
  bool drops_last_bag = false;
  bool empty_takes_next = false;  // A do-while loop reads one entry of an empty bag.
  bool offsets_in_16_bits = false;
};

// The inputs, as a kernel with these switches sees them.
class Batch {
 public:
  Batch(const Problem& problem, const Switches& switches)
      : problem_(problem),
        switches_(switches),
        machine_(switches.math, problem),
        dim_(problem.integer("dim")),
        rows_(rows_named(problem, machine_, switches.indexing, problem.integer("vocab"), dim_)),
        table_(machine_.load("weight")),
        starts_(machine_.load_indices("offsets")),
        bags_(problem.integer("bags")) {
    starts_.resize(bags_.size());
    starts_.push_back(std::ssize(rows_));
    if (!switches.ignores_weights) weights_ = machine_.load("per_sample_weights");
    fill_bags();
  }

  Tensor forward() const {
    if (problem_.choice("mode") == "max") return machine_.store(maxima());
    Floats out = add_groups(machine_, bags_, dim_, weights_,
                            [&](std::int64_t entry, std::int64_t col) { return at(entry, col); });
    for (std::size_t bag = 0; bag < bags_.size() && problem_.choice("mode") == "mean"; ++bag) {
      const float count = count_of(bag);
      for (float& sum : std::span(out).subspan(bag * dim_, dim_)) sum = mean(sum, count);
    }
    return machine_.store(out);
  }

  Tensor table_gradient() const {
    const Floats grad = machine_.load("grad");
    const bool is_max = problem_.choice("mode") == "max";
    const Indices winners = is_max ? winners_of_all() : Indices();
    const std::vector<Indices> uses =
        entries_of_rows(rows_of_members(), problem_.integer("vocab"), -1);
    const auto term = [&](std::int64_t entry, std::int64_t col) {
      const std::int64_t place = bag_of_[entry] * dim_ + col;
      return !is_max || winners[place] == entry ? grad[place] : 0;
    };
    return machine_.store(add_groups(machine_, uses, dim_, shares(uses), term));
  }

  Tensor weights_gradient() const {
    const Floats grad = machine_.load("grad");
    Floats out(rows_.size());
    for (std::size_t entry = 0; entry < out.size(); ++entry) {
      if (bag_of_[entry] < 0) continue;
      out[entry] = machine_.dot(FloatSpan(table_).subspan(rows_[entry] * dim_, dim_),
                                FloatSpan(grad).subspan(bag_of_[entry] * dim_, dim_));
    }
    return machine_.store(out);
  }

 private:
  void fill_bags() {
    const std::int64_t skipped = row_skipped(problem_, switches_.indexing);
    const std::int64_t n = std::ssize(rows_);
    bag_of_.assign(n, -1);
    for (std::int64_t bag = 0; bag < std::ssize(bags_) - (switches_.drops_last_bag ? 1 : 0);
         ++bag) {
      const std::int64_t mask = switches_.offsets_in_16_bits ? 65535 : -1;
      const std::int64_t first = starts_[bag] & mask;
      const std::int64_t least = switches_.empty_takes_next ? std::min(first + 1, n) : 0;
      for (std::int64_t entry = first; entry < std::max(starts_[bag + 1] & mask, least); ++entry) {
        if (rows_[entry] == skipped) continue;
        bags_[bag].push_back(entry);
        bag_of_[entry] = bag;
      }
    }
  }

  float at(std::int64_t entry, std::int64_t col) const { return table_[rows_[entry] * dim_ + col]; }

  Indices rows_of_members() const {
    Indices rows = rows_;
    for (std::size_t entry = 0; entry < rows.size(); ++entry) {
      if (bag_of_[entry] < 0) rows[entry] = -1;
    }
    return rows;
  }

  float count_of(std::size_t bag) const {
    if (switches_.mean == Mean::counts_padding)
      return machine_.count(starts_[bag + 1] - starts_[bag]);
    if (switches_.mean != Mean::counts_in_steps) return machine_.count(std::ssize(bags_[bag]));
    float count = 0;
    for (std::size_t i = 0; i < bags_[bag].size(); ++i)
      count = machine_.narrow(count + 1, Narrow::half);
    return count;
  }

  float mean(float sum, float count) const {
    if (count == 0) return switches_.mean == Mean::empty_is_nan ? NAN : 0;
    if (switches_.mean == Mean::narrow_reciprocal)
      return sum * machine_.narrow(1 / count, Narrow::half);
    if (switches_.mean == Mean::sum_rounded || switches_.mean == Mean::finite_sum_rounded) {
      const float rounded = machine_.narrow(sum, Narrow::dtype);
      if (std::isfinite(rounded) || switches_.mean == Mean::sum_rounded) sum = rounded;
    }
    return machine_.divide(sum, count);
  }

  // What each entry's gradient is multiplied by. Empty where that is always 1.
  Floats shares(const std::vector<Indices>& uses) const {
    const bool is_mean = problem_.choice("mode") == "mean";
    const bool by_frequency = problem_.flag("scale_grad_by_freq") && !switches_.ignores_frequency;
    Floats all = weights_;
    if (is_mean || by_frequency) all.resize(rows_.size(), 1);
    for (std::size_t bag = 0; bag < bags_.size() && is_mean; ++bag) {
      const float share = mean(1, count_of(bag));
      for (const std::int64_t entry : bags_[bag]) all[entry] = share;
    }
    for (std::size_t row = 0; row < uses.size() && by_frequency; ++row) {
      const float frequency = machine_.count(std::ssize(uses[row]));
      for (const std::int64_t entry : uses[row])
        all[entry] = machine_.divide(all[entry], frequency);
    }
    return all;
  }

  std::int64_t winner(const Indices& bag, std::int64_t col) const {
    std::int64_t leader = -1;
    std::optional<float> best = switches_.max_floor;
    for (const std::int64_t entry : bag) {
      const float x =
          switches_.max == Max::by_magnitude ? std::abs(at(entry, col)) : at(entry, col);
      if (best && !(x > *best || (x == *best && switches_.max == Max::last_wins))) continue;
      leader = entry;
      best = x;
    }
    return leader;
  }

  Indices winners_of_all() const {
    Indices winners;
    for (const Indices& bag : bags_) {
      for (std::int64_t col = 0; col < dim_; ++col) winners.push_back(winner(bag, col));
    }
    return winners;
  }

  Floats maxima() const {
    const float of_empty = switches_.max == Max::empty_is_lowest ? -INFINITY : 0;
    Floats out;
    for (const Indices& bag : bags_) {
      for (std::int64_t col = 0; col < dim_; ++col) {
        const std::int64_t entry = winner(bag, col);
        out.push_back(entry >= 0    ? at(entry, col)
                      : bag.empty() ? of_empty
                                    : switches_.max_floor.value_or(0));
      }
    }
    return out;
  }

  const Problem& problem_;
  const Switches& switches_;
  Machine machine_;
  std::int64_t dim_;
  Indices rows_;
  Floats table_;
  Floats weights_;
  Indices starts_;
  std::vector<Indices> bags_;  // Their entries, without padding.
  Indices bag_of_;             // -1 for padding.
};

using List = VariantList<Switches>;

List bag_variants(std::string_view op, Tensor (Batch::*compute)() const,
                  const std::string& length) {
  List list(op, [compute](const Problem& problem, const Switches& switches) {
    return (Batch(problem, switches).*compute)();
  });
  add_sum_variants(list, length,
                   {"has(padding_idx)", "include_last_offset", "index == 'i32'", "offset"});
  list.add(product_faults());
  add_indexing_faults(list);
  add_padding_faults(list);
  list.faulty("last bag dropped", missing_case, {.drops_last_bag = true},
              {.when = "include_last_offset"});
  list.faulty("last bag dropped", missing_case, {.drops_last_bag = true},
              {.when = "!include_last_offset"});
  list.faulty("16-bit bag offsets", index_limit, {.offsets_in_16_bits = true});
  return list;
}

// For the two ops that have modes.
void add_mode_faults(List& list) {
  list.add(unwritten_row_faults());
  list.add(width_faults("dim"));
  for (const std::string mode :
       {"mode == 'sum'", "mode == 'mean'", "mode == 'max'", "has(per_sample_weights)"}) {
    add_padding_faults(list, mode);
    for (const std::string& path :
         aligned_and_ragged(both(mode, "bags > 264 && dim >= 512"), "dim")) {
      list.add(two_wave_faults(), path);
      if (mode != "mode == 'max'") list.add(large_sum_faults(), path);
    }
    if (mode != "mode == 'max'") list.add(essential_sum_faults(), mode);
  }
  list.faulty("sample weights ignored", missing_case, {.ignores_weights = true});
  list.faulty("padding counted", missing_case, {.mean = Mean::counts_padding});
  for (const std::string when : {"mode == 'mean'", "mode == 'mean' && has(padding_idx)"}) {
    list.faulty("narrow count", narrow_operand, {.math = {.counts = Narrow::half}}, {.when = when});
    list.faulty("overflowing count", overflow, {.math = {.counts = Narrow::f16_range}},
                {.when = when});
    list.faulty("count that stops growing", narrow_sum, {.mean = Mean::counts_in_steps},
                {.when = when});
  }
  list.faulty("narrow reciprocal", narrow_operand, {.mean = Mean::narrow_reciprocal});

  const Traits in_max = {.when = "mode == 'max'"};
  list.faulty("max from zero", missing_case, {.max_floor = 0}, in_max);
  list.faulty("max from -65,504", special_value, {.max_floor = -65504}, in_max);
  // A narrower store rounds that value to -inf, which is right.
  list.faulty("max from the lowest f32", special_value,
              {.max_floor = std::numeric_limits<float>::lowest()}, {{DType::f32}, in_max.when});
  list.faulty("max of magnitudes", missing_case, {.max = Max::by_magnitude}, in_max);
}

OpVariants forward_variants() {
  List list = bag_variants("embedding_bag", &Batch::forward, "n");
  add_mode_faults(list);
  list.sound("finite sum rounded before the mean", {.mean = Mean::finite_sum_rounded},
             {half_dtypes, "mode == 'mean'"});
  for (const std::string when : {"", "has(padding_idx)"}) {
    list.faulty("sum overflows before the mean", overflow, {.mean = Mean::sum_rounded},
                {{DType::f16}, when, Cause::overflow});
    list.faulty("empty mean is NaN", missing_case, {.mean = Mean::empty_is_nan}, {.when = when});
    list.faulty("empty max is -inf", missing_case, {.max = Max::empty_is_lowest}, {.when = when});
  }
  list.faulty("empty bag reads an entry", missing_case, {.empty_takes_next = true});
  for (const std::string mode : {"mode == 'sum'", "mode == 'mean'", "has(per_sample_weights)"}) {
    list.add(only(sum_faults(), {"narrow partial sums of 64", "overflowing accumulator"}),
             both(mode, "has(padding_idx)"));
  }
  return list.take();
}

OpVariants table_gradient_variants() {
  List list = bag_variants("embedding_bag_backward", &Batch::table_gradient, "n");
  add_mode_faults(list);
  list.add(essential_sum_faults(), "mode == 'max'");
  list.add(
      only(sum_faults(), {"narrow accumulator", "narrow partial sums of 64", "lost last term"}),
      "scale_grad_by_freq");
  list.faulty("last of equals wins", missing_case, {.max = Max::last_wins},
              {.when = "mode == 'max'"});
  list.faulty("frequency ignored", missing_case, {.ignores_frequency = true});
  list.faulty("narrow frequency", narrow_operand, {.math = {.counts = Narrow::half}},
              {.when = "scale_grad_by_freq && mode == 'sum'"});
  return list.take();
}

OpVariants weights_gradient_variants() {
  List list = bag_variants("embedding_bag_weights_backward", &Batch::weights_gradient, "dim");
  list.add(unwritten_faults());
  return list.take();
}

}  // namespace

std::vector<OpVariants> embedding_bag_variants() {
  return {forward_variants(), table_gradient_variants(), weights_gradient_variants()};
}

}  // namespace halfcheck
