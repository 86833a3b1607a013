#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace halfcheck::testing {

// Splits before each modifier and after each operand.
inline std::vector<std::string_view> pieces_of(std::string_view ptx) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  for (std::size_t i = 1; i <= ptx.size(); ++i) {
    if (i < ptx.size() && std::string_view(" .,;[]{}").find(ptx[i]) == std::string_view::npos)
      continue;
    pieces.push_back(ptx.substr(start, i - start));
    start = i;
  }
  return pieces;
}

// Drops, adds or replaces a modifier or an operand, taking a like one from `donor`. Random bytes
// rarely get past the parser, and this mostly does.
inline std::string mutated(std::string_view ptx, std::string_view donor, std::mt19937& random) {
  const std::vector<std::string_view> pieces = pieces_of(ptx);
  const std::vector<std::string_view> spares = pieces_of(donor);
  if (pieces.empty() || spares.empty()) return std::string(donor);
  const std::string_view old = pieces[random() % pieces.size()];
  std::string_view fresh;
  for (int tries = 0; tries < 20 && !fresh.starts_with(old[0]); ++tries)
    fresh = spares[random() % spares.size()];
  const auto kind = random() % 8;
  return std::string(ptx).replace(old.data() - ptx.data(), kind == 0 ? 0 : old.size(),
                                  kind == 1 ? "" : fresh);
}

}  // namespace halfcheck::testing
