#include "formula/nodes.hpp"

namespace halfcheck::formula {

void describe_attention(Engine&, NodeId, Expectation&) {
  throw CannotRun("a formula's attention has no bound yet");
}

}  // namespace halfcheck::formula
