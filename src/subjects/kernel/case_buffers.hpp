#pragma once

#include "manifest/scope.hpp"
#include "subjects/guarded_buffers.hpp"

namespace halfcheck {

// A case's tensors and scratch buffers in a session's memory, as its manifest has them.
GuardedBuffers lay_out(Session& session, const Scope& scope, const Tensors& given);

}  // namespace halfcheck
