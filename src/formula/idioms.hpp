#pragma once

#include <optional>

#include "formula/builder.hpp"

// Kernels compute a softmax, a variance or attention in ways that the spelled-out formula does not
// show: online, by Welford's updates, in tiles. So each is one node, whose bound covers those ways.
namespace halfcheck::formula {

// The node that stands for `node`, if that completes something which has a node of its own.
std::optional<NodeId> recognise(Builder& builder, const Node& node);

// A kernel that wants only some log-probabilities, as a loss does, takes each as x - logsumexp(x).
NodeId as_gathered(Builder& builder, NodeId id);

// A value that is cast and then stored in the same format must still be the nearest. So this leaves
// out the casts to `dtype` that nothing but moves and choices follow.
NodeId as_stored(Builder& builder, NodeId id, DType dtype);

}  // namespace halfcheck::formula
