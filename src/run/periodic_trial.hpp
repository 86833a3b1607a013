#pragma once

#include <cstdint>

#include "judge/judgement.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// Whether the subject would run only some blocks of this case, and so needs little memory.
bool runs_in_part(const Case& recipe, const Subject& subject);

// Runs a case of the periodic pattern once, and judges it. Throws as Subject::run() does.
Judgement try_periodic(const Case& recipe, Subject& subject, const Contract& contract,
                       std::uint64_t seed);

}  // namespace halfcheck
