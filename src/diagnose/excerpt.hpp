#pragma once

#include "diagnose/anatomy.hpp"

namespace halfcheck {

// A smaller problem, cut from one whose results are at hand.
struct Excerpt {
  Problem problem;
  Tensors results;
  std::int64_t near;  // Where the element that it was cut around now is.
};

// A few thousand elements of the anatomy's output around `near`, with the inputs that they depend
// on. It is the whole problem if that is small, or cannot be cut.
Excerpt excerpt(const Problem& problem, const Tensors& results, const Anatomy& anatomy,
                std::int64_t near);

}  // namespace halfcheck
