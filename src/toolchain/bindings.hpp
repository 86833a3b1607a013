#pragma once

#include <optional>
#include <string>
#include <string_view>

// Many sources bind their kernels to PyTorch in the same file. The kernels seldom need its headers,
// so where those are missing, the bindings are left out.
namespace halfcheck {

// The header of PyTorch or Python that a compiler's log says is missing, if any.
std::optional<std::string> missing_binding_header(std::string_view log);

// Sources count on what those headers bring with them.
inline constexpr std::string_view binding_header_stand_in =
    "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <algorithm>\n#include <cassert>\n"
    "#include <cfloat>\n#include <cmath>\n#include <cstdint>\n#include <cstdio>\n"
    "#include <iostream>\n#include <limits>\n#include <optional>\n#include <tuple>\n"
    "#include <vector>\n";

// Blanks each host declaration that depends on PyTorch, and the bodies of the other host functions.
// All else keeps its line and column.
std::string without_host_code(std::string_view preprocessed);

}  // namespace halfcheck
