#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "bounds/expectation.hpp"
#include "judge/element_rule.hpp"

namespace halfcheck {

// Where zeros must fail for a pass to count. Designed cases hold rows that cancel on purpose, and
// other cases cover those, but a user's tensor has to stand alone.
enum class ZerosFail : std::uint8_t { somewhere, in_each_row };

// Finds out whether the bounds would let zeros pass in place of the output, or of a row of it.
class ZeroProbe {
 public:
  ZeroProbe(const Shape& shape, ZerosFail where);

  void begin(std::int64_t part_count) { parts_.resize(part_count); }
  void take(std::int64_t part, const Batch& batch, const ElementRule& rule);

  // `addends` may be empty. An answer that is all zeros leaves nothing to find out.
  bool passes_everywhere(const AddendsOf& addends, const Contract& contract) const;
  // The index of an element of such a row.
  std::optional<std::int64_t> passing_row(const AddendsOf& addends, const Contract& contract) const;

 private:
  // In a piece of a row whose worst cases all allow zero, the element that is nearest to not.
  struct Candidate {
    std::int64_t index = -1;
    Estimate expected;
    double distance = 0;  // From the values that round to zero.
    double margin = -1;   // That, over what the tighter bound surely allows.
    double largest = 0;   // Among the piece's finite values.
  };

  struct Part {
    std::vector<Candidate> candidates;
    std::int64_t exponent_sum = 0;  // Of one value from each piece.
    std::int64_t exponent_count = 0;
  };

  bool rejects_zero(const Batch& batch, int first, int end, const ElementRule& rule, Part& part);
  std::vector<Candidate> open_rows() const;

  bool is_by_row_;
  std::int64_t width_;
  std::vector<Part> parts_;
  std::vector<std::atomic<bool>> row_rejects_;
  std::atomic<bool> has_rejected_ = false;
};

}  // namespace halfcheck
