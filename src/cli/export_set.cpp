#include "cli/export_set.hpp"

#include <algorithm>
#include <set>

#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr const char* name_key = "exported_as";
constexpr const char* neighbours_key = "exported_with";
constexpr std::size_t neighbours_on_each_side = 5;

}  // namespace

ExportedName::ExportedName(const std::string& name) {
  std::vector<std::string> words = split(name, '-');
  words.resize(2);
  op = words[0];
  dtype = words[1];
}

ExportLinks ExportLinks::read(const std::map<std::string, std::string>& metadata) {
  if (!metadata.contains(name_key) || !metadata.contains(neighbours_key)) return {};
  return {metadata.at(name_key), split(metadata.at(neighbours_key), ' ')};
}

void ExportLinks::write(std::map<std::string, std::string>& metadata) const {
  metadata[name_key] = name;
  metadata[neighbours_key] = join(neighbours, " ");
}

ExportLinks links_of(const std::vector<std::string>& names, std::size_t which,
                     const ExportLinks& replaced) {
  std::set<std::string> neighbours(replaced.neighbours.begin(), replaced.neighbours.end());
  const std::size_t count = names.size();
  for (std::size_t step = 1; step <= neighbours_on_each_side && step < count; ++step) {
    neighbours.insert(names[(which + step) % count]);
    neighbours.insert(names[(which + count - step) % count]);
  }
  // `verify --dtype` asks for no file of another dtype, so each dtype's files form a ring too.
  const std::string dtype = ExportedName(names[which]).dtype;
  for (std::size_t step = 1; step < count; ++step) {
    const std::string& next = names[(which + step) % count];
    if (ExportedName(next).dtype != dtype) continue;
    neighbours.insert(next);
    break;
  }
  return {names[which], {neighbours.begin(), neighbours.end()}};
}

std::vector<fs::path> missing_neighbours(const std::vector<FoundFile>& files) {
  std::map<std::string, std::set<fs::path>> folders_of;
  for (const auto& [path, links] : files) {
    folders_of[path.filename().string()].insert(path.parent_path());
    folders_of[links.name].insert(path.parent_path());
  }
  std::set<fs::path> missing;
  for (const auto& [path, links] : files) {
    const fs::path folder = path.parent_path();
    // A folder that has this file too holds another copy of the export, which fills no gap here.
    const auto serves = [&, &own = folders_of[links.name]](const fs::path& other) {
      return other == folder || !own.contains(other);
    };
    for (const std::string& neighbour : links.neighbours) {
      if (std::ranges::none_of(folders_of[neighbour], serves)) missing.insert(folder / neighbour);
    }
  }
  return {missing.begin(), missing.end()};
}

}  // namespace halfcheck
