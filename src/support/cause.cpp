#include "support/cause.hpp"

#include <algorithm>
#include <array>

namespace halfcheck {
namespace {

enum class Group : std::uint8_t { numerical, other, of_selftest };

struct Row {
  Cause cause;
  std::string_view name;
  Group group;
};

constexpr auto rows = std::to_array<Row>({
    {Cause::unwritten, "unwritten", Group::other},
    {Cause::tight_tolerance, "tight_tolerance", Group::numerical},
    {Cause::truncation, "truncation", Group::numerical},
    {Cause::lost_terms, "lost_terms", Group::numerical},
    {Cause::special_value, "special_value", Group::numerical},
    {Cause::overflow, "overflow", Group::numerical},
    {Cause::narrow_accumulator, "narrow_accumulator", Group::numerical},
    {Cause::flush_to_zero, "flush_to_zero", Group::numerical},
    {Cause::narrow_operands, "narrow_operands", Group::numerical},
    {Cause::approximate_function, "approximate_function", Group::numerical},
    {Cause::wrong_rounding, "wrong_rounding", Group::numerical},
    {Cause::rounded_step, "rounded_step", Group::numerical},
    {Cause::misplaced_eps, "misplaced_eps", Group::numerical},
    {Cause::cancellation, "cancellation", Group::numerical},
    {Cause::unknown, "unknown", Group::numerical},
    {Cause::wrong_dtype, "wrong_dtype", Group::other},
    {Cause::wrong_shape, "wrong_shape", Group::other},
    {Cause::out_of_bounds, "out_of_bounds", Group::other},
    {Cause::misaligned, "misaligned", Group::other},
    {Cause::use_after_free, "use_after_free", Group::other},
    {Cause::input_modified, "input_modified", Group::other},
    {Cause::race, "race", Group::other},
    {Cause::unwritten_shared, "unwritten_shared", Group::other},
    {Cause::unwritten_global, "unwritten_global", Group::other},
    {Cause::hang, "hang", Group::other},
    {Cause::deadlock, "deadlock", Group::other},
    {Cause::trap, "trap", Group::other},
    {Cause::launch, "launch", Group::other},
    {Cause::crash, "crash", Group::other},
    {Cause::bad_answer, "bad_answer", Group::other},
    {Cause::error, "error", Group::other},
    {Cause::not_refused, "not_refused", Group::other},
    {Cause::not_deterministic, "not_deterministic", Group::other},
    {Cause::invalid_permutation, "invalid_permutation", Group::other},
    {Cause::biased_permutation, "biased_permutation", Group::other},
    {Cause::seed_ignored, "seed_ignored", Group::other},
    {Cause::accuracy_loss, "accuracy_loss", Group::other},
    {Cause::vanished, "vanished", Group::other},
    {Cause::non_finite, "non_finite", Group::other},
    {Cause::unequal, "unequal", Group::other},
    {Cause::false_alarm, "false_alarm", Group::of_selftest},
    {Cause::missed, "missed", Group::of_selftest},
    {Cause::unjudged, "unjudged", Group::of_selftest},
});

}  // namespace

std::string name_of(Cause cause) {
  const auto* row = std::ranges::find(rows, cause, &Row::cause);
  return row == rows.end() ? "" : std::string(row->name);
}

std::optional<Cause> find_cause(std::string_view name) {
  const auto* row = std::ranges::find(rows, name, &Row::name);
  return row == rows.end() ? std::nullopt : std::optional(row->cause);
}

const std::vector<std::string>& known_causes() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> found;
    for (const Row& row : rows) {
      if (row.group != Group::of_selftest) found.emplace_back(row.name);
    }
    return found;
  }();
  return names;
}

bool is_numerical(Cause cause) {
  const auto* row = std::ranges::find(rows, cause, &Row::cause);
  return row != rows.end() && row->group == Group::numerical;
}

bool may_be_listed_as_unknown(Cause cause) {
  using enum Cause;
  return cause == unknown || cause == rounded_step || cause == misplaced_eps ||
         cause == cancellation;
}

}  // namespace halfcheck
