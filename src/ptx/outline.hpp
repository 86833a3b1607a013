#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/index.hpp"

// What tools other than the emulator ask of PTX. None of it parses a function's body, so it holds
// for code that only a GPU can run.
namespace halfcheck::ptx {

struct Parameter {
  std::string type;  // ".u64", ".b8[16]".
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;  // Among all of its kernel's.
};

struct Resources {
  std::uint64_t shared_bytes = 0;  // Static, and less any padding between arrays.
  std::uint64_t most_threads = 1024;
};

std::vector<Parameter> parameters_of(const Index::Item& entry);

Resources resources_of(const Index& index, const Index::Item& entry);

// The variables in global or constant memory that the entries name, or the functions that they
// call.
std::set<std::string> variables_used(const Index& index, const std::vector<std::string>& entries);

// Whether an instruction's name starts so.
bool has_instruction(std::string_view text, std::string_view start);

}  // namespace halfcheck::ptx
