#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.hpp"
#include "ops/case.hpp"
#include "support/errors.hpp"
#include "tensor/conversion.hpp"
#include "tensor/layout.hpp"

namespace halfcheck {

// Repeated, this word is NaN in f32, f16 and bf16.
inline constexpr std::uint16_t scratch_fill = 0xFFA5;

struct InputModified : KernelFault {
  InputModified(const std::string& name, std::size_t element);

  std::string input;
};

// One case's tensors in a session's memory, each between guard bytes. A tensor starts on a 256-byte
// boundary, or one element past it if the case has offset pointers. The gaps of a padded input hold
// NaN, and those of an output poison.
class GuardedBuffers {
 public:
  // `count` values of `bytes` each.
  struct Place {
    DeviceAddress first;
    std::size_t bytes;
    std::size_t count;
  };

  // Dense, for an op whose one output is "out". That starts poisoned, or as `initial_output`.
  GuardedBuffers(Session& session, const Problem& problem);
  GuardedBuffers(Session& session, const Problem& problem, const Tensor& initial_output);

  // With no tensors yet.
  explicit GuardedBuffers(Session& session, bool offset_pointers = false)
      : session_(&session), offset_pointers_(offset_pointers) {}

  void add_input(const std::string& name, const Tensor& input, const Layout& layout);
  void add_output(const std::string& name, const Tensor& initial, const Layout& layout);
  void add_poisoned_output(const std::string& name, const Layout& layout);
  // Always aligned. After the bytes of `start`, it holds NaN in every float type, unless `zeroed`.
  void add_scratch(const std::string& name, std::size_t bytes, bool zeroed = false,
                   const Tensor& start = {});
  // A scratch buffer is then among the outputs, if a kernel has changed it.
  void read_as_output(const std::string& scratch, const Layout& layout);

  // Null for a name that has no buffer, such as an absent input's.
  DeviceAddress address(std::string_view name) const;
  // Of one element of an output, or of them all.
  Place place_of(std::string_view output, std::optional<std::int64_t> element) const;
  bool has_changed(std::string_view scratch) const;

  // Throws KernelFault if a guard, a gap or an input has changed.
  Tensors outputs() const;
  Tensor finish() const { return outputs().at("out"); }

 private:
  enum class Kind : std::uint8_t { input, output, scratch };

  struct Buffer {
    Kind kind;
    Allocation allocation;
    DeviceAddress data;
    std::uint16_t guard_fill;
    std::optional<Layout> layout;  // Of an input or an output.
    Tensor start;                  // The first bytes of an input or of scratch.
    std::uint16_t fill = 0;        // The rest of scratch.
  };

  Buffer& add(Kind kind, const std::string& name, std::size_t bytes, std::size_t offset);
  Buffer& add_tensor(Kind kind, const std::string& name, const Layout& layout);
  const Buffer* find(std::string_view name) const;
  Tensor read(const Buffer& buffer) const;
  void check_guards(const Buffer& buffer) const;
  void check_unchanged(const Buffer& input) const;

  Session* session_;
  bool offset_pointers_;
  std::vector<Buffer> buffers_;
};

}  // namespace halfcheck
