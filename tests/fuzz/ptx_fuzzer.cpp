#include <cstdint>
#include <string>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/ptx/parser.hpp"
#include "support/errors.hpp"

// Any text either decodes or is refused.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace halfcheck;
  try {
    const ptx::Index index("fuzz.ptx", std::string(data, data + size));
    for (const std::string& entry : index.entries()) {
      const auto program = emulator::decode_kernel(index, entry, {});
      for (const emulator::Constant& constant : program->constants)
        ptx::parse_variable(index, constant.variable);
    }
  } catch (const CannotRun&) {
    return 0;
  }
  return 0;
}
