#include "judge/difference.hpp"

#include <fmt/format.h>

#include "judge/comparison.hpp"
#include "support/text.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

Judgement judge_equality(const Tensor& got, const Tensor& want) {
  Judgement judgement{.errors = Errors{}, .counts = {.elements = got.size()}};
  std::int64_t first = 0;
  for (std::int64_t i = got.size(); i-- > 0;) {
    // f64 alone cannot tell large integers apart.
    const bool same_bits = got.dtype() == want.dtype() && got.bits(i) == want.bits(i);
    if (same_bits || (got.at(i) == want.at(i) &&
                      (!is_integer(want.dtype()) || got.integer(i) == want.integer(i)))) {
      continue;
    }
    ++judgement.counts.wrong;
    first = i;
  }
  if (judgement.counts.wrong == 0) return judgement;
  return Judgement::failure(
      Cause::unequal,
      fmt::format("{} of {} unequal, the first at {}{}", grouped(judgement.counts.wrong),
                  counted(got.size(), "element"), to_text(coordinates(first, got.shape())),
                  is_float(want.dtype()) ? "; if GOT holds a float's bits, give --dtype" : ""));
}

HALFCHECK_VECTORISED
void push_exact(std::span<const double> wants, Results& results) {
  results.push_each(std::ssize(wants), [&](std::int64_t i) { return exact(wants[i]); });
}

// Allows each element the error that it has, unless one side is not finite in the format.
HALFCHECK_VECTORISED
void push_as_found(std::span<const double> wants, const BatchValues& gots, double overflow,
                   Results& results) {
  results.push_each(std::ssize(wants), [&](std::int64_t i) {
    const double distance = std::abs(gots[i] - wants[i]);
    const double finite = distance < infinity ? distance : 0;
    return Estimate{wants[i], std::abs(wants[i]) < overflow ? finite : 0};
  });
}

Judgement judge_floats(const Tensor& got, const Tensor& want, const Tolerance& tolerance) {
  const FloatFormat& format = format_of(got.dtype());
  const double overflow = format.max() + format.ulp(format.max()) / 2;
  const auto describe = [&](std::int64_t first, std::int64_t end, Results& results) {
    BatchValues wants;
    BatchValues gots;
    for (; first < end; first += Batch::capacity) {
      const auto some = std::span(wants).first(std::min<std::int64_t>(end - first, wants.size()));
      want.read(first, some);
      if (tolerance.is_given()) {
        push_exact(some, results);
      } else {
        got.read(first, std::span(gots).first(some.size()));
        push_as_found(some, gots, overflow, results);
      }
    }
  };
  return compare(got, {.tolerance = tolerance},
                 [&](Expectation& expect) { expect.ranges(got.size(), 1, 0, describe); });
}

Judgement inconclusive(Judgement judgement, std::string reason) {
  judgement.verdict = Verdict::inconclusive;
  judgement.reason = std::move(reason);
  return judgement;
}

}  // namespace

Judgement judge_difference(const Tensor& got, const Tensor& want, const Tolerance& tolerance) {
  if (got.shape() != want.shape()) {
    return Judgement::failure(Cause::wrong_shape,
                              fmt::format("the shape is {}, but {} is wanted", to_text(got.shape()),
                                          to_text(want.shape())));
  }
  if (got.size() == 0) return inconclusive({}, "the tensors are empty");
  if (!is_float(got.dtype())) return judge_equality(got, want);
  Judgement judgement = judge_floats(got, want, tolerance);
  if (judgement.verdict == Verdict::fail) {
    if (tolerance.is_given()) return judgement;
    judgement.cause = Cause::non_finite;
    judgement.reason = fmt::format("NaN or infinity differs in {} of {}",
                                   grouped(judgement.counts.wrong), counted(got.size(), "element"));
    return judgement;
  }
  const Counts& counts = judgement.counts;
  if (counts.nan + counts.inf + counts.unjudged >= counts.elements) {
    return inconclusive(judgement, "no element is finite");
  }
  if (tolerance.is_given()) return judgement;
  Errors errors = judgement.errors.value_or(Errors{});
  errors.over_bound = 0;  // There is no bound.
  return {.errors = errors, .counts = counts, .histogram = judgement.histogram};
}

}  // namespace halfcheck
