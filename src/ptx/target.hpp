#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ptx/lexer.hpp"

namespace halfcheck::ptx {

struct Target {
  int arch = 0;        // 90 for sm_90a, and 0 if none is named.
  std::string suffix;  // "a" for sm_90a.
};

// The list after ".target".
Target read_target(Lexer& lexer);

// Nothing for text that does not begin as PTX does. The rest of it need not be sound.
std::optional<Target> target_of(std::string_view text);

}  // namespace halfcheck::ptx
