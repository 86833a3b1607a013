#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/tool.hpp"

// ptxas knows what a GPU takes: which instructions, how much static shared memory, and how many
// registers a kernel needs. Both functions cache its answer, and throw InputError if it refuses.
namespace halfcheck {

struct Assembled {
  struct Resources {
    unsigned registers = 0;  // For each thread.
    std::size_t static_shared_bytes = 0;
  };

  std::string cubin;
  std::map<std::string, Resources> kernels;  // By their names in the PTX.
};

// As a driver would assemble it. Nothing without a ptxas that knows this PTX and this architecture.
std::optional<Assembled> assemble_ptx(const std::string& name, std::string_view ptx, int arch,
                                      const std::filesystem::path& cache_folder);

// Through nvcc, which hands ptxas its share of the flags. Nothing if they ask for no one cubin.
std::optional<Assembled> assemble_with(const Tool& nvcc, std::vector<std::string> flags,
                                       const std::string& name, std::string_view ptx);

// From what `ptxas -v` says.
std::map<std::string, Assembled::Resources> parse_resources(std::string_view log);

}  // namespace halfcheck
