#pragma once

#include <vector>

#include "bounds/contract.hpp"
#include "ops/common/sum_cases.hpp"

// Inputs that decide under a loose contract, where the bound on a long sum exceeds the sum. Each
// sum is either exact in the declared formats, or has so few nonzero terms that its bound is tight.
namespace halfcheck {

std::vector<Pattern> contract_sum_patterns(
    const std::function<void(InputBuilder&, const SumInputs&)>& fill);
// For an op that squares its terms, so that no exact sum of them stays one.
void remove_exact_contract_patterns(std::vector<Pattern>& patterns);
// `fill_rest`, if given, runs once x is filled.
std::vector<Pattern> contract_logit_patterns(const std::function<void(InputBuilder&)>& fill_rest);
std::vector<Pattern> contract_norm_patterns();
std::vector<Pattern> contract_attention_patterns();

// `few_terms` and `end_terms`, which have so many inner terms beside a sum's two ends.
using FillFew = std::function<void(InputBuilder&, int inner)>;
std::vector<Pattern> few_and_end_terms(const FillFew& fill);
// Rows with so few terms in their variance, or in their softmax's sum.
CellValue few_deviations(int inner, const Random& layout);
CellValue few_logits(int inner);

// The names of those that suit a contract, the most telling first. An op has only some of them.
std::vector<std::string_view> contract_pattern_names(const Contract& contract);

}  // namespace halfcheck
