#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "emulator/last_use.hpp"
#include "ptx/types.hpp"
#include "results/coverage.hpp"

// What the emulator can tell about a run, and a GPU cannot.
namespace halfcheck {

namespace emulator {
class Heap;
class Journal;
class PartialRun;
}  // namespace emulator

// In f32, f16 and bf16: a huge number, zero, and a huge negative one. They stand in turn for the
// NaN that unwritten memory holds, to learn whether a result depends on it.
inline constexpr std::array<std::uint8_t, 3> other_fills{0x7B, 0x00, 0xFB};

struct Inspection {
  std::uint8_t shared_fill = 0xFF;  // What shared memory holds until it is written.
  bool is_serial = false;           // One host thread, so that float atomics keep their order.
  bool watches_all = false;         // Every access to shared memory, and not only a sample.
  std::string read_only;            // The name of an allocation that a kernel may not store to.
  // If not 0, values are traced, and a launch throws Unsupported after so many warp instructions.
  std::uint64_t traced_steps = 0;
  std::optional<std::uint64_t> only_block;
  bool is_silent = false;                // Drops what kernels print.
  std::uint64_t patience = 1;            // Multiplies the steps after which a block has hung.
  emulator::Journal* journal = nullptr;  // A session with a heap needs one.
};

// An infinite or NaN result, of an emulator that screens for them.
struct SpecialResult {
  std::size_t step;
  std::uint64_t block;
};

struct LaunchFacts {
  std::uint64_t steps = 0;
  bool rounds_to_16_bits = false;  // Whether the kernel has such an instruction.
  std::optional<SpecialResult> special;
};

struct DeviceVariable {
  DeviceAddress address;
  std::size_t bytes;
};

// An instruction, as one thread ran it.
struct Site {
  std::string line;    // "softmax.cu:41".
  std::string detail;  // "add.f16 at PTX line 207, thread (0,0,0) of block (3,0,0)".
};

// Additions whose running sum is rounded to a 16-bit type again and again.
struct NarrowChain {
  Site site;
  std::string type;
  std::int64_t terms = 0;
  std::int64_t roundings = 0;  // One after the other.
  bool is_inexact = false;     // Whether any of them changed the sum.
};

// A value that lost bits to f16 or bf16, and then went into more arithmetic.
struct EarlyRounding {
  Site site;
  std::string type;
};

// What went into some values.
struct Provenance {
  std::optional<NarrowChain> chain;  // The one with the most roundings.
  std::optional<Site> special;       // Where the first infinity or NaN arose.
  bool special_is_nan = false;
  std::optional<Site> unwritten;                // A read of shared memory that nothing wrote.
  std::optional<EarlyRounding> early_rounding;  // The first.
};

// Every module of the emulator is one of these.
class InspectedModule : public Module {
 public:
  // Over all its launches so far. Empty for a kernel that the emulator cannot run.
  virtual Coverage coverage(const std::string& entry) const = 0;
  // Grows whenever that changes, and is far cheaper.
  virtual std::size_t ways_taken(const std::string& entry) const = 0;
};

// Every session of the emulator is one of these.
class InspectedSession : public Session {
 public:
  // For the launches from now on. It forgets what earlier ones have shown.
  virtual void inspect(const Inspection& inspection) = 0;
  // Before any allocation.
  virtual void use_heap(emulator::Heap& heap) = 0;
  // This session's copy of a module's variable in global or constant memory, if it has one so
  // named.
  virtual std::optional<DeviceVariable> variable(const Module& module, const std::string& name) = 0;
  virtual LaunchFacts last_launch() const = 0;
  // Before any allocation. Each of so many launches will run only some of its blocks.
  virtual emulator::PartialRun& run_in_part(std::size_t launches) = 0;
  // Before the launches that last_use() is to tell of.
  virtual void follow(DeviceAddress buffer) = 0;
  virtual LastUse last_use(DeviceAddress buffer) const = 0;
  // One for each instruction that read unwritten memory: shared in a watched block, or a heap's.
  virtual std::vector<Site> unwritten_reads(ptx::Space space = ptx::Space::shared) const = 0;
  // Of `count` values of `bytes` each, after traced launches.
  virtual Provenance provenance(DeviceAddress first, std::size_t bytes, std::size_t count) = 0;
  // Of all values in these parts of a heap, or only of those that may be infinite or NaN.
  virtual Provenance provenance(std::span<const std::span<const std::byte>> parts,
                                bool only_special) = 0;
  // The longest of each source line in traced launches, whatever became of it.
  virtual std::vector<NarrowChain> long_chains() const = 0;
};

}  // namespace halfcheck
