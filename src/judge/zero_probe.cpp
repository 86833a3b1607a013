#include "judge/zero_probe.hpp"

#include <algorithm>
#include <map>

#include "bounds/long_sum.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// A shorter row may be near zero by chance.
constexpr std::int64_t min_row_width = 8;
// A row this far below the tensor's typical value has cancelled, and zero is a fair answer there.
constexpr double negligible_share = 1.0 / 16;
// Rows get the tighter bound from the smallest margin up, until it has seen this many terms.
constexpr std::int64_t max_terms = 1 << 17;

HALFCHECK_VECTORISED
bool is_all_zero(const double* values, int size) {
  std::uint64_t bits = 0;
#pragma omp simd reduction(| : bits)
  for (int i = 0; i < size; ++i) bits |= std::bit_cast<std::uint64_t>(values[i]);
  return bits << 1 == 0;
}

std::int64_t exponent_of(double x) {
  return static_cast<std::int64_t>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7FF) - 1023;
}

}  // namespace

ZeroProbe::ZeroProbe(const Shape& shape, ZerosFail where)
    : is_by_row_(where == ZerosFail::in_each_row && shape.size() > 1 &&
                 shape.back() >= min_row_width),
      width_(is_by_row_ ? shape.back() : std::numeric_limits<std::int64_t>::max()),
      row_rejects_(is_by_row_ ? TensorType{.shape = shape}.element_count() / width_ : 1) {}

void ZeroProbe::take(std::int64_t part, const Batch& batch, const ElementRule& rule) {
  if (!is_by_row_ && has_rejected_.load(std::memory_order_relaxed)) return;
  auto [row, col] = std::div(batch.first, width_);
  for (int first = 0; first < batch.size; col = 0, ++row) {
    const int size = static_cast<int>(std::min<std::int64_t>(width_ - col, batch.size - first));
    if (rejects_zero(batch, first, first + size, rule, parts_[part])) {
      if (!has_rejected_.load(std::memory_order_relaxed)) has_rejected_ = true;
      row_rejects_[row].store(true, std::memory_order_relaxed);
    }
    first += size;
  }
}

bool ZeroProbe::rejects_zero(const Batch& batch, int first, int end, const ElementRule& rule,
                             Part& part) {
  if (batch.value[first] == 0 && is_all_zero(&batch.value[first], end - first)) return false;
  const auto note_size = [&](double size) {
    if (!(size > 0 && size < infinity)) return;
    part.exponent_sum += exponent_of(size);
    ++part.exponent_count;
  };
  const double min_normal = rule.format().min_normal();
  const double zero = rule.rounded(0);  // e8m0 has none: there it is the code 0.
  const bool is_plain = rule.is_plain_bound();
  Candidate best;
  for (int i = first; i < end; ++i) {
    const Estimate expected = batch[i];
    const double size = std::abs(expected.value);
    const bool may_be_zero = size < min_normal || rule.discrete();
    if (may_be_zero && (size == 0 || rule.rounded(expected.value) == zero)) continue;
    const bool plainly_rejects = is_plain && size - expected.error > min_normal;
    const bool plainly_accepts = is_plain && size < expected.error;
    if (plainly_rejects ||
        (!plainly_accepts && rule.judges(expected) && !rule.accepts(expected, zero))) {
      note_size(size);
      return true;
    }
    if (size < infinity) best.largest = std::max(best.largest, size);
    const double distance = size - rule.zero_reach();
    const bool has_margin = distance > 0 && size < infinity && !expected.is_unjudged();
    const double margin = has_margin ? distance / surely_allowed(expected) : 0;
    if (margin > best.margin) best = {batch.first + i, expected, distance, margin, best.largest};
  }
  note_size(best.largest);
  if (best.index >= 0) part.candidates.push_back(best);
  return false;
}

// The best candidate of each row that no worst case decides, from the smallest margin up.
std::vector<ZeroProbe::Candidate> ZeroProbe::open_rows() const {
  std::map<std::int64_t, Candidate> by_row;
  for (const Part& part : parts_) {
    for (const Candidate& candidate : part.candidates) {
      if (row_rejects_[candidate.index / width_]) continue;
      Candidate& best = by_row[candidate.index / width_];
      const double largest = std::max(best.largest, candidate.largest);
      if (candidate.margin > best.margin) best = candidate;
      best.largest = largest;
    }
  }
  std::vector<Candidate> rows;
  rows.reserve(by_row.size());
  for (const auto& entry : by_row) rows.push_back(entry.second);
  std::ranges::stable_sort(rows, {}, &Candidate::margin);
  return rows;
}

bool ZeroProbe::passes_everywhere(const AddendsOf& addends, const Contract& contract) const {
  if (has_rejected_) return false;
  const std::vector<Candidate> rows = open_rows();
  if (rows.empty()) return false;
  const Candidate& best = rows.back();
  return !addends || best.margin <= 1 ||
         LongSum(addends(best.index), contract).allows(best.expected, best.distance);
}

std::optional<std::int64_t> ZeroProbe::passing_row(const AddendsOf& addends,
                                                   const Contract& contract) const {
  if (!is_by_row_) return std::nullopt;
  double exponent_sum = 0;
  double exponent_count = 0;
  for (const Part& part : parts_) {
    exponent_sum += static_cast<double>(part.exponent_sum);
    exponent_count += static_cast<double>(part.exponent_count);
  }
  const double typical = std::exp2(exponent_sum / std::max(exponent_count, 1.0));
  std::int64_t terms = 0;
  for (const Candidate& row : open_rows()) {
    if (!(row.largest > negligible_share * typical)) continue;
    if (!addends || row.margin <= 1) return row.index;
    if (terms >= max_terms) break;
    const LongSum sum(addends(row.index), contract);
    if (sum.allows(row.expected, row.distance)) return row.index;
    terms += sum.size();
  }
  return std::nullopt;
}

}  // namespace halfcheck
