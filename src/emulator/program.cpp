#include "emulator/program.hpp"

#include <fmt/core.h>

#include "support/text.hpp"

namespace halfcheck::emulator {

std::string describe_place(std::string_view ptx_file, const Origin& origin) {
  const ptx::SourceLine& source = origin.source;
  if (source.file.empty()) return fmt::format("{} (PTX line {})", ptx_file, origin.ptx_line);
  const std::string file = printable(source.file.substr(source.file.rfind('/') + 1));
  // Line 0 marks code that the compiler merged from several lines.
  if (source.line == 0) return fmt::format("{} (PTX line {})", file, origin.ptx_line);
  return fmt::format("{}:{} (PTX line {})", file, source.line, origin.ptx_line);
}

}  // namespace halfcheck::emulator
