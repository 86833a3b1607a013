#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace halfcheck {

// Why a case failed. Reports spell each as it is spelled here. A new one needs a row in cause.cpp.
enum class Cause : std::uint8_t {
  none,  // The case did not fail.

  // Of a wrong value.
  unwritten,
  tight_tolerance,
  truncation,
  lost_terms,
  special_value,
  overflow,
  narrow_accumulator,
  flush_to_zero,
  narrow_operands,
  approximate_function,
  wrong_rounding,
  rounded_step,
  misplaced_eps,
  cancellation,
  unknown,

  // Of a kernel's or a command's conduct.
  wrong_dtype,
  wrong_shape,
  out_of_bounds,
  misaligned,
  use_after_free,
  input_modified,
  race,
  unwritten_shared,
  unwritten_global,
  hang,
  deadlock,
  trap,
  launch,
  crash,
  bad_answer,
  error,
  not_refused,
  not_deterministic,
  invalid_permutation,
  biased_permutation,
  seed_ignored,

  // Against a baseline, or another tensor.
  accuracy_loss,
  vanished,
  non_finite,
  unequal,

  // Of halfcheck itself, in the selftest.
  false_alarm,
  missed,
  unjudged,
};

// Empty for Cause::none.
std::string name_of(Cause cause);
std::optional<Cause> find_cause(std::string_view name);

// The names of those that a check's cases may have.
const std::vector<std::string>& known_causes();

// Whether it is a loss of accuracy, as opposed to a memory fault, a race or a broken harness.
bool is_numerical(Cause cause);

// Whether a failure with this cause may stand as "unknown" in a spec or a baseline, since the first
// release had no name for it.
bool may_be_listed_as_unknown(Cause cause);

}  // namespace halfcheck
