#include "ops/assess_periodic.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "ops/assess.hpp"
#include "ops/references.hpp"

namespace halfcheck {
namespace {

// How many elements were judged, and how they fared.
struct Tally {
  std::optional<Judgement> judgement;  // The worst.
  std::int64_t judged = 0;
  bool reaches_far = false;

  bool has_failed() const { return judgement && judgement->verdict == Verdict::fail; }

  void include(Judgement other) {
    if (judgement && judgement->errors && other.errors) other.errors->include(*judgement->errors);
    if (!judgement || judgement->verdict == Verdict::pass || other.verdict == Verdict::fail)
      judgement = std::move(other);
  }
};

std::int64_t flat_index(const Shape& index, const Shape& shape) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

// Makes the judgement of a sample name its worst element's place in the whole output.
Judgement placed(Judgement judgement, const Shape& sample, const std::vector<std::int64_t>& origins,
                 const Shape& whole) {
  judgement.wrong_map.reset();
  if (judgement.verdict == Verdict::fail) judgement.reason.insert(0, "in a sample of the output, ");
  if (judgement.worst)
    judgement.worst->index =
        coordinates(origins[flat_index(judgement.worst->index, sample)], whole);
  return judgement;
}

// Lays the repeats of a tile's output over each other, so that one that has the bits of the last
// needs no judging. What no repeat has supplied is the rounded reference.
class Overlay {
 public:
  Overlay(const Problem& tile, const std::string& output, Shape whole, const Contract& contract,
          Tally& tally)
      : tile_(&tile),
        output_(output),
        contract_(&contract),
        tally_(&tally),
        whole_(std::move(whole)),
        out_(tile.output_type(output)),
        origins_(out_.size()),
        states_(out_.size()),
        missing_(out_.size()) {}

  int times_judged() const { return times_judged_; }

  // Takes `count` of a part's elements, from the output's element `first` on.
  void add(const OutputPart& part, std::int64_t first, std::int64_t count, std::int64_t in_tile) {
    const std::size_t size = size_of(out_.dtype());
    const std::byte* bytes = &part.values.bytes()[(first - part.first) * size];
    if (missing_ == 0 && std::memcmp(bytes, &out_.bytes()[in_tile * size], count * size) == 0)
      return;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint64_t bits = part.values.bits(first - part.first + i);
      State& state = states_[in_tile + i];
      if (state != State::missing && bits == out_.bits(in_tile + i)) continue;
      if (state == State::waiting) judge();
      missing_ -= state == State::missing ? 1 : 0;
      state = State::waiting;
      out_.set_bits(in_tile + i, bits);
      origins_[in_tile + i] = first + i;
    }
  }

  void judge() {
    if (std::ranges::count(states_, State::waiting) == 0) return;
    std::ranges::replace(states_, State::waiting, State::judged);
    if (tally_->has_failed()) return;
    if (times_judged_++ == 0 && missing_ > 0) {
      const std::vector<Estimate> reference = estimates(*tile_, *contract_, output_);
      for (std::int64_t i = 0; i < out_.size(); ++i) {
        if (states_[i] == State::missing) out_.set(i, reference[i].value);
      }
    }
    const Judgement judgement = assess_output(*tile_, {{output_, out_}}, output_, *contract_);
    tally_->include(placed(judgement, out_.shape(), origins_, whole_));
  }

 private:
  enum class State : std::uint8_t { missing, waiting, judged };

  const Problem* tile_;
  std::string output_;
  const Contract* contract_;
  Tally* tally_;
  Shape whole_;
  Tensor out_;
  std::vector<std::int64_t> origins_;
  std::vector<State> states_;
  std::int64_t missing_;
  int times_judged_ = 0;
};

// Whether the output's element `index`, at `coordinate` of `extent`, needs an offset past the
// case's limit.
class FarTest {
 public:
  explicit FarTest(const PeriodicProblem& problem)
      : limit_(offset_limit_for(largest_tensor(problem))),
        output_is_far_(problem.output_type().element_count() > limit_) {
    const std::int64_t largest = largest_tensor(problem);
    if (largest > limit_ && problem.tile.output_type() != problem.output_type())
      near_share_ = static_cast<double>(limit_) / static_cast<double>(largest);
  }

  bool operator()(std::int64_t index, std::int64_t coordinate, std::int64_t extent) const {
    return output_is_far_
               ? index >= limit_
               : static_cast<double>(coordinate) >= near_share_ * static_cast<double>(extent);
  }

 private:
  std::int64_t limit_;
  bool output_is_far_;
  double near_share_ = 0;
};

Tally judge_by_tile(const PeriodicProblem& problem, const std::string& output,
                    const std::vector<OutputPart>& parts, const Contract& contract) {
  // Few kernels round each repeat differently. Of such a kernel's parts, the last will do.
  constexpr int most_judgements = 64;
  const TensorType type = problem.output_type(output);
  const RepeatedTensor layout(Tensor(problem.tile.output_type(output)), type.shape);
  const FarTest is_far(problem);
  Tally tally;
  Overlay active(problem.tile, output, type.shape, contract, tally);
  std::optional<Overlay> idle;
  if (problem.idle) idle.emplace(*problem.idle, output, type.shape, contract, tally);
  const std::int64_t first_active = idle ? type.element_count() - layout.tile().size() : 0;

  for (const OutputPart& part : std::views::reverse(parts)) {
    if (active.times_judged() >= most_judgements) break;
    const std::int64_t end = part.first + part.values.size();
    for (std::int64_t first = part.first; first < end && !tally.has_failed();) {
      const RepeatedTensor::Piece piece = layout.piece_at(first);
      const bool is_idle = idle && first < first_active;
      const std::int64_t count =
          std::min(piece.count, (is_idle ? std::min(end, first_active) : end) - first);
      (is_idle ? *idle : active).add(part, first, count, piece.in_tile);
      first += count;
      tally.judged += count;
      tally.reaches_far |=
          !is_idle &&
          is_far(first - 1, piece.coordinate + (count - 1) / layout.slice_size(), layout.extent());
    }
  }
  active.judge();
  if (idle) idle->judge();
  return tally;
}

// Keeps a reference's estimates at some indices.
class Sampler : public Expectation {
 public:
  Sampler(const Contract& contract, const std::vector<std::int64_t>& indices)
      : Expectation(contract), estimates(indices.size()), indices_(&indices) {}

  std::vector<Estimate> estimates;

 private:
  void begin(std::int64_t /*part_count*/) override {}
  void take(std::int64_t /*part*/, const Batch& batch) override {
    for (auto at = std::ranges::lower_bound(*indices_, batch.first);
         at != indices_->end() && *at < batch.first + batch.size; ++at)
      estimates[at - indices_->begin()] = batch[static_cast<int>(*at - batch.first)];
  }

  const std::vector<std::int64_t>* indices_;
};

// The last million or so elements of the parts that fill whole rows, with their indices.
std::pair<Tensor, std::vector<std::int64_t>> last_rows(const std::vector<OutputPart>& parts,
                                                       DType dtype, std::int64_t width) {
  constexpr std::int64_t most = 1 << 20;
  std::vector<std::pair<std::int64_t, std::uint64_t>> elements;
  for (const OutputPart& part : std::views::reverse(parts)) {
    for (std::int64_t end = (part.first + part.values.size()) / width * width;
         end - width >= part.first && std::ssize(elements) < most; end -= width) {
      for (std::int64_t index = end; index-- > end - width;)
        elements.emplace_back(index, part.values.bits(index - part.first));
    }
  }
  Tensor rows({dtype, {std::ssize(elements) / width, width}});
  std::vector<std::int64_t> indices;
  for (const auto& [index, bits] : std::views::reverse(elements)) {
    rows.set_bits(std::ssize(indices), bits);
    indices.push_back(index);
  }
  return {rows, indices};
}

// An op with no inputs needs no tile: the whole case costs no memory.
Tally judge_without_inputs(const PeriodicProblem& periodic, const std::vector<OutputPart>& parts,
                           const Contract& contract) {
  const Problem problem{periodic, {}};
  const TensorType type = problem.output_type();
  const Op& op = *problem.op;
  const auto [rows, indices] =
      last_rows(parts, type.dtype, op.judge ? std::max<std::int64_t>(type.shape.back(), 1) : 1);
  if (indices.empty()) return {};
  Tally tally{.judged = rows.size(), .reaches_far = FarTest(periodic)(indices.back(), 1, 1)};
  if (op.judge) {
    tally.include(op.judge(problem, rows));
    return tally;
  }
  Sampler sampler(contract, indices);
  References(problem).describe(op.main_output().name, sampler);
  const Judgement judgement = compare(rows, contract, [&](Expectation& expect) {
    expect.rows(std::ssize(sampler.estimates), 1, 0,
                [&](std::int64_t i, Results& results) { results.push(sampler.estimates[i]); });
  });
  tally.include(placed(judgement, rows.shape(), indices, type.shape));
  return tally;
}

}  // namespace

PartJudgement assess_parts(const PeriodicProblem& problem, const std::string& output,
                           const std::vector<OutputPart>& parts, const Contract& contract) {
  Tally tally;
  if (problem.op->inputs.empty()) {
    tally = judge_without_inputs(problem, parts, contract);
  } else if (problem.follows_tile(output)) {
    tally = judge_by_tile(problem, output, parts, contract);
  }
  Judgement judgement = tally.judgement.value_or(Judgement::skipped("no element could be judged"));
  judgement.output = output;
  if (judgement.verdict != Verdict::fail) {
    const std::int64_t elements = problem.output_type(output).element_count();
    judgement.counts = {
        .elements = elements,
        .unjudged = std::min(elements, elements - tally.judged + judgement.counts.unjudged)};
    judgement.histogram = {};  // It counted elements that were filled in.
  }
  return {std::move(judgement), tally.reaches_far};
}

}  // namespace halfcheck
