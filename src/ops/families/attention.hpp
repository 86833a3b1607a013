#pragma once

#include "bounds/expectation.hpp"
#include "ops/case.hpp"

namespace halfcheck {

void expect_attention(const Problem& problem, Expectation& expect);

}  // namespace halfcheck
