#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "ops/case.hpp"

namespace halfcheck {

// A JSON object of every attribute, and of the dimensions that no input's shape shows.
std::string attrs_json(const Case& recipe);

// Safe on any file system, and different for each case and seed.
std::string case_file_name(const Case& recipe, std::uint64_t seed);

// One safetensors file: the inputs, `out` if there is one, and the metadata op, dtype and attrs
// beside any `notes`. Throws CannotRun.
void write_case_file(const std::filesystem::path& path, const Problem& problem,
                     const std::optional<Tensor>& out = std::nullopt,
                     std::map<std::string, std::string> notes = {});

struct StoredCase {
  Problem problem;
  std::optional<Tensor> out;  // Of whatever dtype and shape was stored.
  std::string opaque_out;     // Instead, the dtype of an `out` that halfcheck cannot read.
  std::map<std::string, std::string> metadata;

  bool has_out() const { return out || !opaque_out.empty(); }
};

// Throws InputError, with the file's name, unless the op defines a result for these inputs.
StoredCase read_case_file(const std::filesystem::path& path);

}  // namespace halfcheck
