#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace halfcheck {

// The PTX in a fat binary that a GPU of this architecture would take. Throws CannotRun if the bytes
// are damaged.
std::optional<std::string> ptx_in_fatbin(std::string_view fatbin, int arch);

// Of what a driver loads: PTX, a cubin, a fat binary, or nvcc's wrapper around one.
std::optional<std::string> ptx_in_image(const void* image, int arch);

// One module from those that were compiled with -rdc=true.
std::string link_ptx(const std::vector<std::string>& modules);

}  // namespace halfcheck
