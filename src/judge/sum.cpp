#include "judge/sum.hpp"

namespace halfcheck {

// Each add errs by under one ulp of a partial sum, and no partial sum exceeds M = sum|terms|. So
// n terms in any order err by at most (n - 1) * 2^-23 * M, and rounding products adds 2^-23 * M.
//
// If every term is a multiple of a normal power of two q and M < 2^23 * q, every partial sum is a
// multiple of q that f32 holds, even after a tensor core has aligned it, and there is no error.
//
// Otherwise terms or partial sums may lie below f32's normal range. Each product may be lost there,
// and so may each operand and result of an atomic add.
Estimate Sum::total(Adds adds) const {
  constexpr FloatFormat accumulator = formats::f32;
  if (inherited_ == infinity || (masked_ && !std::isnan(value_))) return unjudged(value_);
  if (!std::isfinite(value_)) return exact(value_);

  const double magnitude = magnitude_ + inherited_;
  const double largest_partial = (magnitude + std::abs(value_)) / 2;
  const bool cancels = magnitude_ > std::abs(value_);
  if (cancels && largest_partial > accumulator.max()) return unjudged(value_);

  const bool stays_normal = quantum_ >= accumulator.min_normal();
  if (inherited_ == 0 && stays_normal && magnitude * accumulator.epsilon() < quantum_) {
    return exact(value_);
  }
  const auto terms = static_cast<double>(count_);
  const double roundings = has_products_ ? terms : std::max(terms - 1, 0.0);
  const bool may_flush = !stays_normal && (has_products_ || adds == Adds::maybe_atomic);
  const double underflow = may_flush ? terms * accumulator.min_normal() : 0;
  return {value_, inherited_ + roundings * accumulator.epsilon() * magnitude + underflow};
}

}  // namespace halfcheck
