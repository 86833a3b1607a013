#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ops/case.hpp"

namespace halfcheck {

// A JSON object of every attribute, and of the dimensions that no input's shape shows.
std::string attrs_json(const Case& recipe);

// Safe on any file system, and different for each case and seed.
std::string case_file_name(const Case& recipe, std::uint64_t seed);

// An output's name in a case file: its own, or NAME.after where the input has that.
std::string stored_name(const Op& op, const std::string& output);

// One safetensors file: the inputs, any results, and the metadata op, dtype and attrs
// beside any `notes`. Throws CannotRun.
void write_case_file(const std::filesystem::path& path, const Problem& problem,
                     const Tensors& results = {}, std::map<std::string, std::string> notes = {});

struct StoredCase {
  Problem problem;
  Tensors results;  // By the output's name, of whatever dtype and shape was stored.
  std::map<std::string, std::string> opaque_results;  // Each dtype that halfcheck cannot read.
  std::map<std::string, std::string> metadata;

  bool has_results() const { return !results.empty() || !opaque_results.empty(); }
  // The required outputs that it lacks, by their stored names.
  std::vector<std::string> missing_results() const;
};

// Throws InputError, with the file's name, unless the op defines a result for these inputs.
StoredCase read_case_file(const std::filesystem::path& path, const KnownOps& known = {});

}  // namespace halfcheck
