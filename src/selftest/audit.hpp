#pragma once

#include <optional>

#include "judge/judgement.hpp"
#include "selftest/variant.hpp"

namespace halfcheck {

// What the standard cases made of one variant, in one dtype and with one seed.
struct Outcome {
  const Variant* variant;
  bool scores_cause = false;
  std::optional<Case> failed_case;  // The smallest.
  Judgement failure;
  std::int64_t cases_passed = 0;
  std::optional<bool> fails_assert_close;  // Unknown for an op without a reference.

  bool is_right() const {
    return variant->is_sound() ? !failed_case && cases_passed > 0 : failed_case.has_value();
  }
};

// Tries each variant on the op's standard cases, smallest first, until one fails it.
std::vector<Outcome> audit(const Op& op, DType dtype, const std::vector<const Variant*>& variants,
                           std::uint64_t seed, bool scores_causes);

}  // namespace halfcheck
