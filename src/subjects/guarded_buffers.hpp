#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.hpp"
#include "ops/case.hpp"
#include "support/errors.hpp"
#include "tensor/conversion.hpp"

namespace halfcheck {

// Repeated, this word is NaN in f32, f16 and bf16.
inline constexpr std::uint16_t scratch_fill = 0xFFA5;

struct InputModified : KernelFault {
  InputModified(const std::string& name, std::size_t element);

  std::string input;
};

// One case's tensors in a session's memory, each between guard bytes. A tensor starts on a 256-byte
// boundary, or one element past it if the case has offset pointers.
class GuardedBuffers {
 public:
  // The output, "out", starts poisoned.
  GuardedBuffers(Session& session, const Problem& problem);
  // For a kernel that updates its output in place: "out" starts as a copy of `initial_output`.
  GuardedBuffers(Session& session, const Problem& problem, const Tensor& initial_output);

  // With no tensors yet.
  explicit GuardedBuffers(Session& session, bool offset_pointers = false)
      : session_(&session), offset_pointers_(offset_pointers) {}

  void add_input(const std::string& name, const Tensor& input);
  void add_output(const std::string& name, const Tensor& initial);
  void add_poisoned_output(const std::string& name, const TensorType& type);
  // Always aligned. It holds NaN in every float type, unless `zeroed`.
  void add_scratch(const std::string& name, std::size_t bytes, bool zeroed = false);

  // Of an input, "out" or a scratch buffer. Null for any other name, such as an absent input's.
  DeviceAddress address(std::string_view name) const;

  // Throws KernelFault if a guard or an input has changed.
  Tensors outputs() const;
  Tensor finish() const { return outputs().at("out"); }

 private:
  struct Buffer {
    Allocation layout;
    DeviceAddress data;
    std::uint16_t guard_fill;
  };

  DeviceAddress add(const std::string& name, std::size_t bytes, std::size_t offset);
  DeviceAddress add_tensor(const std::string& name, const TensorType& type);
  void check_guards(const Buffer& buffer) const;
  void check_unchanged(const std::string& name, const Tensor& input) const;

  Session* session_;
  bool offset_pointers_;
  Tensors inputs_;
  std::map<std::string, TensorType> output_types_;
  std::vector<Buffer> buffers_;
};

}  // namespace halfcheck
