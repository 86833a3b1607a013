#include "report/documents.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "report/json_report.hpp"
#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

Standing standing_of(Verdict verdict, bool has_new_failure) {
  switch (verdict) {
    case Verdict::fail: return has_new_failure ? Standing::fail : Standing::known;
    case Verdict::pass: return Standing::pass;
    case Verdict::inconclusive: return Standing::inconclusive;
    default: return Standing::skip;
  }
}

// XML forbids the last two. The others reorder text, so a command would not read as it runs.
void spell_out_invisibles(std::string& text) {
  for (const int code :
       {0x202a, 0x202b, 0x202c, 0x202d, 0x202e, 0x2066, 0x2067, 0x2068, 0x2069, 0xfffe, 0xffff}) {
    const std::string bytes = {static_cast<char>(0xe0 | code >> 12),
                               static_cast<char>(0x80 | (code >> 6 & 0x3f)),
                               static_cast<char>(0x80 | (code & 0x3f))};
    for (auto at = text.find(bytes); at != std::string::npos; at = text.find(bytes, at))
      text.replace(at, bytes.size(), fmt::format("\\u{:04x}", code));
  }
}

}  // namespace

std::string legible(std::string_view text, std::size_t most) {
  const auto is_plain = [](char c) { return (c >= ' ' && c <= '~') || c == '\n'; };
  if (text.size() <= most && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string shown = printable(valid_utf8(text.substr(0, most)));
  spell_out_invisibles(shown);
  if (text.size() > most)
    shown += fmt::format("... ({} left out)", counted(std::ssize(text.substr(most)), "byte"));
  return shown;
}

Standing standing_of(const CaseResult& result) {
  return standing_of(result.judgement.verdict, result.is_new_failure());
}

Standing standing_of(const OpResult& result) {
  return standing_of(result.verdict(),
                     std::ranges::any_of(result.cases, &CaseResult::is_new_failure));
}

std::string name_of(Standing standing) {
  constexpr std::array names = {"fail", "known", "inconclusive", "skip", "pass"};
  return names.at(static_cast<std::size_t>(standing));
}

std::string standing_word(Standing standing, const Report& report) {
  return standing == Standing::pass ? verdict_word(Verdict::pass, report) : name_of(standing);
}

std::vector<std::string> obstacles_of(const Report& report) {
  std::vector<std::string> messages;
  messages.reserve(report.obstacles.size());
  for (const auto& obstacle : report.obstacles) messages.push_back(obstacle.first);
  if (messages.empty() && report.exit_code() > Exit::failed) messages.push_back(report.reason());
  return messages;
}

std::string command_of(const Report& report) {
  std::vector<std::string> words = report.command;
  for (std::string& word : words) word = shell_word(word);
  return join(words, " ");
}

std::int64_t failures_like(const CaseResult& failure, const OpResult& result) {
  return std::ranges::count_if(result.cases, [&](const CaseResult& each) {
    return standing_of(each) == standing_of(failure) &&
           each.kind_of_failure() == failure.kind_of_failure();
  });
}

std::string left_out(std::int64_t number, std::string_view noun) {
  return fmt::format("{} {} left out. The JSON report has them all.",
                     counted(number, fmt::format("more {}", noun)), number == 1 ? "is" : "are");
}

}  // namespace halfcheck
