#pragma once

#include "draft/sketch.hpp"
#include "draft/trials.hpp"

namespace halfcheck::draft {

struct Settled {
  Sketch sketch;
  Texts guesses;
  std::string outcome;  // Of its trials, as a sentence.
};

// The guesses that fit best. Where none fits, the likeliest ones.
Settled settle(const Sketch& sketch, const std::vector<Question>& questions, Trials& trials);

}  // namespace halfcheck::draft
