#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace halfcheck {

// Which of a user's source lines ran on the emulator. A line stands for all its copies: in each
// instantiation of a template, wherever it was inlined, and in each pass of an unrolled loop.
struct Coverage {
  struct Line {
    std::string file;  // As the PTX names it. For a .cu source, relative to its folder.
    std::int64_t number = 0;

    friend auto operator<=>(const Line&, const Line&) = default;
  };
  using Marks = std::map<Line, bool>;

  Marks lines;  // Each line that has code, and whether a thread ran any of it.
  Marks loops;  // Each loop, and whether a thread began a second pass of it.

  // Adds what another run of the same code saw, such as another shard.
  void include(const Coverage& other) {
    for (const auto& [line, ran] : other.lines) lines[line] |= ran;
    for (const auto& [line, repeated] : other.loops) loops[line] |= repeated;
  }

  std::vector<Line> unreached_lines() const { return unmarked(lines); }

  // Without those that were never reached.
  std::vector<Line> unrepeated_loops() const {
    std::vector<Line> found = unmarked(loops);
    std::erase_if(found, [&](const Line& line) { return lines.contains(line) && !lines.at(line); });
    return found;
  }

  friend bool operator==(const Coverage&, const Coverage&) = default;

 private:
  static std::vector<Line> unmarked(const Marks& marks) {
    std::vector<Line> found;
    for (const auto& [line, mark] : marks) {
      if (!mark) found.push_back(line);
    }
    return found;
  }
};

}  // namespace halfcheck
