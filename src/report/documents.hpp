#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "results/results.hpp"

// The reports that are markup, and what their writers share.
namespace halfcheck {

std::string junit_report(const Report& report);
std::string markdown_report(const Report& report);
std::string html_report(const Report& report);

bool is_junit_report(std::string_view text);
bool is_markdown_report(std::string_view text);
bool is_html_report(std::string_view text);

inline std::string_view without_final_newlines(std::string_view text) {
  return text.substr(0, text.find_last_not_of("\r\n") + 1);
}

// Text that any XML, HTML or Markdown parser takes: valid UTF-8, with control characters spelled
// out, and cut with a note after `most` bytes. The format's own escaping is still to do.
std::string legible(std::string_view text, std::size_t most = 16384);

// A verdict that tells known failures from new ones, with the most pressing first.
enum class Standing : std::uint8_t { fail, known, inconclusive, skip, pass };

Standing standing_of(const CaseResult& result);
Standing standing_of(const OpResult& result);
std::string name_of(Standing standing);
// As verdict_word().
std::string standing_word(Standing standing, const Report& report);

// Why the exit code is not 0, apart from failed cases.
std::vector<std::string> obstacles_of(const Report& report);

std::string command_of(const Report& report);

// How many of a result's cases failed with this one's cause.
std::int64_t failures_like(const CaseResult& failure, const OpResult& result);

// "12 more results are left out. The JSON report has them all."
std::string left_out(std::int64_t number, std::string_view noun);

// As much of a list as fits in a number of bytes.
struct Passage {
  std::string text;
  std::int64_t shown = 0;
  std::int64_t omitted = 0;

  template <class Items, class Write>
  Passage(const Items& items, std::size_t most, Write write) {
    for (const auto& item : items) {
      const std::string piece = write(item);
      if (text.size() + piece.size() > most) break;
      text += piece;
      ++shown;
    }
    omitted = std::ssize(items) - shown;
  }
};

}  // namespace halfcheck
