#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/inspection.hpp"
#include "manifest/scope.hpp"
#include "subjects/partly_runnable.hpp"
#include "tensor/layout.hpp"

namespace halfcheck {

// As GuardedBuffers, for a run in part: a case's tensors and scratch buffers, none of them stored.
class SparseBuffers {
 public:
  SparseBuffers(emulator::PartialRun& run, const Scope& scope, const PeriodicProblem& problem);

  // Null for an absent input.
  DeviceAddress address(std::string_view name) const;

  // After the launches. Throws KernelFault if their code cannot reach the far end of a tensor.
  PartialOutput output() const;

 private:
  // An element that a sound kernel must load or store, or else one after it.
  struct FarEnd {
    std::string tensor;
    bool is_output;
    std::int64_t index;
    std::size_t element_bytes;
  };

  struct Output {
    std::string name;
    Layout layout;  // As the kernel holds it.
    DType dtype;    // As the op has it.
  };

  // Fills bytes with whole elements, as a Tensor holds them, from element `first` on.
  using ReadElements = std::function<void(std::int64_t first, std::span<std::byte>)>;

  void add_scratch(const Scope& scope, const PeriodicProblem& problem);
  void add(const std::string& name, const Layout& layout, const ReadElements& read, bool is_offset,
           bool is_input);

  emulator::PartialRun* run_;
  std::vector<Output> outputs_;
  std::vector<FarEnd> far_ends_;
  std::map<std::string, DeviceAddress, std::less<>> addresses_;
};

}  // namespace halfcheck
