#pragma once

#include "ops/case.hpp"

// Smaller problems, cut from one whose output is at hand.
namespace halfcheck {

struct Excerpt {
  Problem problem;
  Tensor out;
};

// A few thousand outputs around the element `near`, with the inputs that they depend on. It is the
// whole problem if that is small, or cannot be cut.
Excerpt excerpt(const Problem& problem, const Tensor& out, std::int64_t near);

// With zeros for the last `lost` places along a dimension. Nothing unless the output sums over it.
std::optional<Problem> without_last(const Problem& problem, const std::string& dimension,
                                    std::int64_t lost);

}  // namespace halfcheck
