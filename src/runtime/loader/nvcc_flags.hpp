#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace halfcheck {

inline constexpr const char* nvcc_flags_variable = "NVCC_APPEND_FLAGS";

// What an nvcc command lacks to run on the emulator as sm_`arch`: the shared runtime, line numbers,
// and the PTX of the code that such a GPU would run. Each flag has a space before it.
std::string nvcc_flags_for_emulator(std::vector<std::string> arguments, std::string_view appended,
                                    std::string_view arch);

}  // namespace halfcheck
