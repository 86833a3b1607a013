#include <algorithm>
#include <numeric>

#include "bounds/functions.hpp"
#include "bounds/vector_exp.hpp"
#include "formula/line_reader.hpp"
#include "formula/nodes.hpp"
#include "support/vectorised.hpp"

// The nodes that turn each line along the last axis into another.
namespace halfcheck::formula {
namespace {

template <class EstimateAt>
HALFCHECK_VECTORISED void set_each(const EstimateSpan out, std::int64_t count,
                                   EstimateAt estimate_at) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out.set(i, estimate_at(i));
}

// It is read in order, so it keeps one line.
class LineStream : public Stream {
 public:
  LineStream(Engine& engine, const Node& node, Windows* windows)
      : rules_(engine.contract()),
        size_(node.shape.back()),
        reader_(engine, node.operands[0], node.axis, windows) {}

  void read(Run run, EstimateSpan out) final {
    for (std::int64_t done = 0; done < run.count;) {
      const auto [line, first] = std::div(run[done], size_);
      if (line != line_) start(reader_.read(line_ = line, 1, 0, size_));
      const std::int64_t count = std::min(run.count - done, size_ - first);
      write(first, count, out + done);
      done += count;
    }
  }

 protected:
  virtual void start(EstimateSpan x) = 0;
  virtual void write(std::int64_t first, std::int64_t count, EstimateSpan out) = 0;

  SumRules rules_;
  std::int64_t size_;

 private:
  LineReader reader_;
  std::int64_t line_ = -1;
};

class SoftmaxStream : public LineStream {
 public:
  SoftmaxStream(Engine& engine, const Node& node, Windows* windows)
      : LineStream(engine, node, windows),
        is_log_(node.kind == Kind::log_softmax),
        powers_(is_log_ ? 0 : size_) {}

 private:
  void start(EstimateSpan x) override {
    x_ = x;
    row_ = sum_exponentials(RowChunks::of(x.value, size_), rules_, powers_);
    log_sum_ = log(row_.sum);
    inherited_.reset();
    if (!is_exact(x, size_)) inherited_.emplace(x, size_, row_);
  }

  void write(std::int64_t first, std::int64_t count, EstimateSpan out) override {
    const EstimateSpan x = x_ + first;
    if (is_log_) {
      set_each(out, count, [x, row = row_, log_sum = log_sum_](std::int64_t i) {
        return log_probability(x.value[i], row, log_sum);
      });
    } else {
      set_each(out, count,
               [x, powers = &powers_[first], probability = Probabilities(row_)](std::int64_t i) {
                 return probability(x.value[i], powers[i]);
               });
    }
    if (!inherited_) return;
    if (inherited_->error == infinity) return fill(out, count, unjudged(NAN));
    if (std::isnan(row_.sum.value)) return;
    // A logarithm of a probability moves by its own logit's error, and by that of the total.
    const double shift = row_.max + log_sum_.value;
    set_each(out, count, [=, total = *inherited_, is_log = one_if(is_log_)](std::int64_t i) {
      const auto moved = [&](double by) {
        const double raised = vector_exp(x.value[i] - shift + by) - out.value[i];
        const double capped = raised < 1 ? std::abs(raised) : 1;
        const double if_finite = x.value[i] > -infinity ? by : 0;
        return is_log > 0 ? if_finite : capped;
      };
      return Estimate{out.value[i], out.error[i] + moved(x.error[i] + total.error),
                      out.drift[i] + moved(shared_by_row(x[i]).drift + total.drift)};
    });
  }

  bool is_log_;
  AlignedValues powers_;
  EstimateSpan x_{};
  LogitRow row_{};
  Estimate log_sum_;
  std::optional<LogitErrors> inherited_;
};

class ScanStream : public LineStream {
 public:
  ScanStream(Engine& engine, const Node& node, Windows* windows)
      : LineStream(engine, node, windows),
        is_whole_(node.domain != Domain::real),
        storage_(4 * size_),
        x_(span_over(storage_.data(), size_)) {}

 private:
  // The bound of a sum only grows with more terms, so that at a run's end serves all of the run. A
  // run is at most a quarter of what came before it, which keeps that bound near each element's
  // own.
  void start(EstimateSpan x) override {
    copy(x, size_, x_);
    Sum sum;
    for (std::int64_t done = 0; done < size_;) {
      const std::int64_t run =
          std::clamp<std::int64_t>(done / 4, 1, std::min(size_ - done, RowChunks::chunk_size));
      scan(x_ + done, run, sum);
      done += run;
    }
  }

  // Later outputs inherit the errors of earlier ones, so even the noise is shared.
  Estimate total(const Sum& sum) const {
    return is_whole_ ? Estimate{sum.value, sum.inherited.error} : shared_by_row(sum.total(rules_));
  }

  void scan(EstimateSpan terms, std::int64_t count, Sum& sum) const {
    const Sum before = sum;
    add_estimates(sum, terms, count);
    const Estimate last = total(sum);
    if (std::isfinite(last.value + last.error) && sum.magnitude <= rules_.largest) {
      std::inclusive_scan(terms.value, terms.value + count, terms.value, std::plus(), before.value);
      return set_each(terms, count, [=](std::int64_t i) {
        return Estimate{terms.value[i], last.error, last.drift};
      });
    }
    sum = before;
    for (std::int64_t i = 0; i < count; ++i) {
      sum.add(terms[i]);
      terms.set(i, total(sum));
    }
  }

  void write(std::int64_t first, std::int64_t count, EstimateSpan out) override {
    copy(x_ + first, count, out);
  }

  bool is_whole_;
  AlignedValues storage_;
  EstimateSpan x_;
};

// One line's k largest. NaN is above all else, as in PyTorch, so it stands here as infinity, and
// infinity as the largest number.
class Ranking {
 public:
  Ranking(EstimateSpan x, std::int64_t size, std::int64_t k) : x_(x), k_(k), order_(size) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::partial_sort(order_, order_.begin() + k, {},
                              [&](std::int64_t i) { return std::pair(-key(i, 0), i); });
    is_unjudged_ =
        std::any_of(x.error, x.error + size, [](double error) { return error == infinity; });
  }

  // The r-th largest value lies between the r-th largest of the intervals' two ends.
  void push_values(Results& results) const {
    const std::vector<double> highs = largest_ends(1);
    const std::vector<double> lows = largest_ends(-1);
    for (std::int64_t rank = 0; rank < k_; ++rank) {
      const double nominal = key(order_[rank], 0);
      const double error =
          nominal == infinity ? 0 : std::max(highs[rank] - nominal, nominal - lows[rank]);
      results.push({x_.value[order_[rank]], is_unjudged_ ? infinity : error});
    }
  }

  // The subject's own indices are right if they are one of the legal answers.
  void push_indices(std::span<const double> own, bool is_sorted, Results& results) const {
    const bool takes_own = !own.empty() && !is_unjudged_ && is_legal(own, is_sorted);
    const bool is_open = own.empty() && !is_only_answer();
    for (std::int64_t rank = 0; rank < k_; ++rank) {
      const double index = takes_own ? own[rank] : static_cast<double>(order_[rank]);
      results.push(is_open || is_unjudged_ ? unjudged(index) : exact(index));
    }
  }

 private:
  double key(std::int64_t i, double side) const {
    constexpr double largest = std::numeric_limits<double>::max();
    const double value = x_.value[i];
    if (!std::isfinite(value)) return std::isnan(value) ? infinity : std::copysign(largest, value);
    return side == 0 ? value : value + side * x_.error[i];
  }

  std::vector<double> largest_ends(double side) const {
    std::vector<double> ends(order_.size());
    for (std::int64_t i = 0; i < std::ssize(ends); ++i) ends[i] = key(i, side);
    std::ranges::partial_sort(ends, ends.begin() + k_, std::greater());
    return ends;
  }

  // Each must be able to reach the least of every element that comes later, or not at all.
  bool is_legal(std::span<const double> own, bool is_sorted) const {
    std::vector<bool> is_taken(order_.size());
    for (const double index : own) {
      if (!(index >= 0 && index < static_cast<double>(order_.size()) && index == std::floor(index)))
        return false;
      if (is_taken[static_cast<std::size_t>(index)]) return false;
      is_taken[static_cast<std::size_t>(index)] = true;
    }
    double later = -infinity;
    for (std::int64_t i = 0; i < std::ssize(order_); ++i)
      later = is_taken[i] ? later : std::max(later, key(i, -1));
    for (std::int64_t rank = k_ - 1; rank >= 0; --rank) {
      const auto index = static_cast<std::int64_t>(own[rank]);
      if (key(index, 1) < later) return false;
      if (is_sorted) later = std::max(later, key(index, -1));
    }
    return true;
  }

  bool is_only_answer() const {
    double later = -infinity;
    for (std::int64_t rank = std::ssize(order_) - 1; rank >= 0; --rank) {
      if (rank < k_ && key(order_[rank], -1) <= later) return false;
      later = std::max(later, key(order_[rank], 1));
    }
    return true;
  }

  EstimateSpan x_;
  std::int64_t k_;
  std::vector<std::int64_t> order_;
  bool is_unjudged_;
};

}  // namespace

StreamPointer open_lines(Engine& engine, NodeId id, Windows* windows) {
  const Node& node = engine.graph()[id];
  if (node.kind == Kind::cumsum) return std::make_unique<ScanStream>(engine, node, windows);
  return std::make_unique<SoftmaxStream>(engine, node, windows);
}

void describe_topk(Engine& engine, NodeId id, Expectation& expect) {
  const Node& node = engine.graph()[id];
  const Node& operand = engine.graph().operand(node, 0);
  const std::int64_t k = node.shape.back();
  const std::int64_t size = operand.shape.back();
  const Tensor* const own = engine.own(id);
  const LineReader first_reader(engine, node.operands[0], node.axis);
  expect.ranges(node.size() / k, k, operand.size(),
                [&](std::int64_t first, std::int64_t end, Results& results) {
                  LineReader reader(engine, node.operands[0], node.axis);
                  std::vector<double> given(own != nullptr ? k : 0);
                  for (std::int64_t line = first; line < end; ++line) {
                    const Ranking ranking(reader.read(line, 1, 0, size), size, k);
                    if (own != nullptr) own->read(line * k, given);
                    node.kind == Kind::topk_values
                        ? ranking.push_values(results)
                        : ranking.push_indices(given, node.value == 0, results);
                  }
                });
}

}  // namespace halfcheck::formula
