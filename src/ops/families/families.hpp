#pragma once

#include <vector>

#include "ops/op.hpp"

namespace halfcheck {

std::vector<Op> embedding_bag_ops();
std::vector<Op> embedding_bag_backward_ops();
std::vector<Op> indexing_ops();
std::vector<Op> dot_ops();
std::vector<Op> matmul_ops();
std::vector<Op> attention_ops();
std::vector<Op> attention_backward_ops();
std::vector<Op> paged_attention_ops();
std::vector<Op> rope_ops();
std::vector<Op> randperm_ops();
std::vector<Op> range_ops();
std::vector<Op> cast_ops();
std::vector<Op> unary_ops();
std::vector<Op> binary_ops();
std::vector<Op> reduction_ops();
std::vector<Op> softmax_ops();
std::vector<Op> cross_entropy_ops();
std::vector<Op> normalization_ops();
std::vector<Op> fused_norm_ops();
std::vector<Op> quantize_ops();
std::vector<Op> block_matmul_ops();
std::vector<Op> routing_ops();

}  // namespace halfcheck
