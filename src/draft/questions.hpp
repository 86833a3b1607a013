#pragma once

#include "draft/sketch.hpp"

namespace halfcheck::draft {

// Numbers that matched no name, a kernel's launch, the attributes that the code is not given, and
// which outputs it adds to.
std::vector<Question> open_questions(const Sketch& sketch);

// The dimensions of a tensor in the op's typical case, without those that are 1 there.
Texts plain_shape(const Op& op, const Operand& tensor);
std::string product(const Texts& factors);

}  // namespace halfcheck::draft
