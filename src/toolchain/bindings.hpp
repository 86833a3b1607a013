#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/cuda_text.hpp"

// Many sources bind their kernels to PyTorch in the same file. The kernels seldom need its headers,
// so where those are missing, the bindings are left out.
namespace halfcheck {

// The header of PyTorch or Python that a compiler's log says is missing, if any.
std::optional<std::string> missing_binding_header(std::string_view log);

// PyTorch's CPU wheel has its CUDA headers, all but one that its build generates. This is PyTorch's
// own switch for doing without that one.
inline constexpr std::string_view binding_switches =
    "#ifndef C10_CUDA_NO_CMAKE_CONFIGURE_FILE\n#define C10_CUDA_NO_CMAKE_CONFIGURE_FILE\n#endif\n";

// Flags that mark the folders with PyTorch's real headers as the system's, so that
// without_host_code() leaves those whole.
std::vector<std::string> binding_folders_as_system(
    const std::vector<std::filesystem::path>& folders);

// Sources count on what those headers bring with them.
inline constexpr std::string_view binding_header_stand_in =
    "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n#include <algorithm>\n#include <cassert>\n"
    "#include <cfloat>\n#include <cmath>\n#include <cstdint>\n#include <cstdio>\n"
    "#include <iostream>\n#include <limits>\n#include <optional>\n#include <tuple>\n"
    "#include <vector>\n";

// A launcher that takes plain pointers often still uses these.
inline constexpr std::string_view launcher_binding_stand_in = R"(#ifndef TORCH_CHECK
#include <stdexcept>
#define TORCH_CHECK(holds, ...) \
  do { if (!(holds)) throw std::runtime_error("expected " #holds); } while (false)
#define C10_CUDA_CHECK(call) \
  do { if (const cudaError_t halfcheck_code = (call)) throw std::runtime_error(cudaGetErrorName(halfcheck_code)); } while (false)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
namespace c10 { namespace cuda { inline cudaStream_t getCurrentCUDAStream(int = -1) { return nullptr; } } }
namespace at { namespace cuda { using c10::cuda::getCurrentCUDAStream; } }
#endif
)";

// Whether a declaration needs more of PyTorch than the stand-ins have.
bool uses_pytorch(cuda_text::Tokens declaration);

// Blanks each host declaration that depends on PyTorch, and the bodies of the other host functions.
// If there is a launcher's generated code, what that reaches keeps its body. All else keeps its
// line and column.
std::string without_host_code(std::string_view preprocessed);

}  // namespace halfcheck
