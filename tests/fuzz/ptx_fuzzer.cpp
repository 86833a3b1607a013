#include <cstdint>
#include <string>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/inspect/ways.hpp"
#include "fuzz/mutation.hpp"
#include "ptx/outline.hpp"
#include "ptx/parser.hpp"
#include "support/errors.hpp"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.

// Takes the place of libFuzzer's own splicing, and leaves its other mutations alone.
extern "C" std::size_t LLVMFuzzerCustomCrossOver(const char* first, std::size_t first_size,
                                                 const char* second, std::size_t second_size,
                                                 char* out, std::size_t capacity, unsigned seed) {
  std::mt19937 random(seed);
  return halfcheck::testing::mutated({first, first_size}, {second, second_size}, random)
      .copy(out, capacity);
}

// Any text either decodes or is refused.

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace halfcheck;
  try {
    const ptx::Index index("fuzz.ptx", std::string(data, data + size));
    ptx::variables_used(index, index.entries());
    for (const std::string& entry : index.entries()) {
      ptx::parameters_of(*index.find(entry, ptx::Index::Kind::entry));
      const auto program = emulator::decode_kernel(index, entry, {});
      for (const emulator::Constant& constant : program->constants)
        ptx::parse_variable(index, constant.variable);
      emulator::Ways ways(*program);
      ways.note_launch();
      ways.coverage();
    }
  } catch (const CannotRun&) {
    return 0;
  }
  return 0;
}

// NOLINTEND(readability-identifier-naming)
