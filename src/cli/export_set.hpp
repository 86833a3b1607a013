#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

// Each file that `export` writes names its neighbours, so that `verify` can tell when one is gone.
// The folder holds nothing but case files, and these may be renamed, or moved to folders below it.
namespace halfcheck {

// An exported file's name starts with these.
struct ExportedName {
  explicit ExportedName(const std::string& name);

  std::string op;
  std::string dtype;
};

// A case file's place among the files that were exported with it.
struct ExportLinks {
  std::string name;  // As it was written. Empty for a file from elsewhere.
  std::vector<std::string> neighbours;

  static ExportLinks read(const std::map<std::string, std::string>& metadata);
  void write(std::map<std::string, std::string>& metadata) const;
};

// For one of the sorted names of an export. It keeps the neighbours of a file that it replaces,
// whose own export may have been a larger one.
ExportLinks links_of(const std::vector<std::string>& names, std::size_t which,
                     const ExportLinks& replaced);

struct FoundFile {
  std::filesystem::path path;
  ExportLinks links;
};

// The paths of the neighbours that are not among `files`.
std::vector<std::filesystem::path> missing_neighbours(const std::vector<FoundFile>& files);

}  // namespace halfcheck
