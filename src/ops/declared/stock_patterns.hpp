#pragma once

#include "ops/declared/distribution.hpp"

// Patterns that need no formula. Each changes inputs that already hold their usual values, and
// takes a tensor's last axis for its rows.
namespace halfcheck {

// Whether the patterns may choose an input's values.
bool is_free(const Operand& input, const Distributions& declared);

std::vector<Pattern> stock_patterns(const Op& op, const Distributions& declared);

// For an input that may be a logit: very negative rows, and rows masked by minus infinity.
std::vector<Pattern> logit_stock_patterns(const std::string& input);
// All inputs from a few values, so that they equal each other, and often one of `thresholds`.
void fill_ties(InputBuilder& in, const Distributions& declared,
               const std::vector<double>& thresholds);

}  // namespace halfcheck
