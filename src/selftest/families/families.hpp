#pragma once

#include <array>

#include "selftest/variant.hpp"

namespace halfcheck {

std::vector<OpVariants> embedding_bag_variants();
std::vector<OpVariants> indexing_variants();
std::vector<OpVariants> dot_variants();
std::vector<OpVariants> matmul_variants();
std::vector<OpVariants> attention_variants();
std::vector<OpVariants> attention_backward_variants();
std::vector<OpVariants> paged_attention_variants();
std::vector<OpVariants> rope_variants();
std::vector<OpVariants> randperm_variants();
std::vector<OpVariants> range_variants();
std::vector<OpVariants> cast_variants();
std::vector<OpVariants> unary_variants();
std::vector<OpVariants> binary_variants();
std::vector<OpVariants> reduction_variants();
std::vector<OpVariants> softmax_variants();
std::vector<OpVariants> normalization_variants();
std::vector<OpVariants> quantize_variants();
std::vector<OpVariants> block_matmul_variants();
std::vector<OpVariants> routing_variants();

inline constexpr std::array variant_families = {
    embedding_bag_variants,   indexing_variants,      dot_variants,
    matmul_variants,          attention_variants,     rope_variants,
    randperm_variants,        range_variants,         cast_variants,
    unary_variants,           binary_variants,        reduction_variants,
    softmax_variants,         normalization_variants, quantize_variants,
    block_matmul_variants,    routing_variants,       attention_backward_variants,
    paged_attention_variants,
};

}  // namespace halfcheck
