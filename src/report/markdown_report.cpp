#include <fmt/format.h>

#include <algorithm>

#include "report/documents.hpp"
#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// GitHub drops a job summary of over 1 MiB. The parts' limits add up to well under that.
constexpr std::size_t short_list_bytes = 64 << 10;  // Each list of bullets.
constexpr std::size_t long_list_bytes = 200 << 10;  // Failures; each of two tables.
constexpr std::size_t longest_phrase = 2000;
constexpr std::size_t longest_block = 12000;

// Spells out the third backtick in a row, so that three always fence the text. Longer fences are no
// answer, since parsers stop counting.
std::string without_fences(std::string text) {
  for (auto at = text.find("```"); at != std::string::npos; at = text.find("```", at))
    text.replace(at + 2, 1, "\\x60");
  return text;
}

// Whether no dialect can read markup, a link, a mention or an emoji into it.
bool is_inert(const std::string& text) {
  const auto is_alnum = [](unsigned char c) { return std::isalnum(c) != 0; };
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char before = i > 0 ? text[i - 1] : ' ';
    const char c = text[i];
    const char after = text[i + 1];
    const bool is_safe = is_alnum(c) || std::string_view(" ,;()").find(c) != std::string::npos ||
                         (c == '_' && is_alnum(before) && is_alnum(after)) ||
                         (c == '.' && is_digit(before) && is_digit(after)) ||
                         (c == ':' && after == ' ');
    if (!is_safe) return false;
  }
  return true;
}

// For the middle of a line. Backslashes would not do: links and mentions are found after them.
std::string phrase(std::string_view raw) {
  std::string text = legible(raw, longest_phrase);
  std::ranges::replace(text, '\n', ' ');
  if (is_inert(text)) return text;
  if (text.find('`') == std::string::npos) return "` " + text + " `";
  return "``` " + without_fences(text) + " ```";
}

std::string cell(std::string_view raw) {
  std::string text;
  for (const char c : phrase(raw)) text += c == '|' ? std::string("\\|") : std::string(1, c);
  return text;
}

std::string block(const char* language, const std::string& text) {
  return fmt::format("```{}\n{}\n```\n\n", language, without_fences(text));
}

std::string folded(const std::string& title, const std::string& body) {
  return fmt::format("<details><summary>{}</summary>\n\n{}</details>\n\n", title, body);
}

std::string with_note(const Passage& list, std::string_view noun) {
  return list.text + (list.omitted > 0 ? "\n*" + left_out(list.omitted, noun) + "*\n\n" : "\n");
}

const char* icon(Standing standing) {
  return standing == Standing::fail ? "❌" : standing == Standing::pass ? "✅" : "⚠️";
}

struct Failure {
  const OpResult* row;
  const CaseResult* first;
};

std::string describe(const Failure& failure) {
  const auto& [row, first] = failure;
  CaseResult shown = *first;
  shown.replay.clear();  // It follows apart, so that no long log can push it out.
  std::vector<std::string> lines = failure_lines(shown);
  lines.insert(lines.begin(), "case: " + first->id);
  const std::string text = legible(join(lines, "\n"), longest_block);
  const std::int64_t alike = failures_like(*first, *row);
  return fmt::format(
      "#### {} {}: {} in {}\n\n{}{}", phrase(row->op), phrase(row->dtype),
      phrase(first->failure_label()), counted(alike, "case"), block("text", text),
      first->replay.empty() ? "" : block("sh", legible(first->replay, longest_block)));
}

std::string failures(const Report& report) {
  constexpr std::size_t most_unfolded = 5;
  std::vector<Failure> first;
  std::vector<Failure> rest;
  for (const OpResult& row : report.results) {
    for (const CaseResult* each : telling_failures(row))
      (first.size() < most_unfolded ? first : rest).push_back({&row, each});
  }
  if (first.empty()) return "";
  const Passage unfolded(first, long_list_bytes, describe);
  rest.insert(rest.begin(), first.begin() + unfolded.shown, first.end());
  const Passage others(rest, long_list_bytes - unfolded.text.size(), describe);
  std::string text =
      "### Failures\n\nThe first case of each cause, and the command that replays it.\n\n" +
      unfolded.text;
  if (rest.empty()) return text;
  return text + folded(counted(std::ssize(rest), "more cause"), with_note(others, "cause"));
}

std::string table(const std::vector<const OpResult*>& rows, const Report& report) {
  const Passage lines(rows, long_list_bytes, [&](const OpResult* row) {
    const std::optional<Errors> errors = row->errors();
    const Standing standing = standing_of(*row);
    std::vector<std::string> notes = remarks(*row);
    std::ranges::move(output_lines(*row), std::back_inserter(notes));
    return fmt::format("| {} {} | {} | {} | {} | {} | {} | {} | {} |\n", icon(standing),
                       standing_word(standing, report), cell(row->op), cell(row->dtype),
                       cell(row->subject), grouped(std::ssize(row->cases)),
                       errors ? brief(errors->max_ulp) : "",
                       errors ? brief(errors->over_bound) : "", cell(join(notes, "; ")));
  });
  return "| Verdict | Op | Dtype | Subject | Cases | Max ULP | Error / bound | Remarks |\n"
         "|---|---|---|---|--:|--:|--:|---|\n" +
         with_note(lines, "result");
}

std::string results(const Report& report) {
  constexpr std::size_t most_unfolded = 12;
  std::vector<const OpResult*> notable;
  std::vector<const OpResult*> passed;
  for (const OpResult& row : report.results) {
    const bool is_plain = standing_of(row) == Standing::pass && !row.passed_unexpectedly();
    (is_plain && report.results.size() > most_unfolded ? passed : notable).push_back(&row);
  }
  std::ranges::stable_sort(notable, {}, [](const OpResult* row) { return standing_of(*row); });
  std::string text = report.results.empty() ? "" : "### Results\n\n";
  if (!notable.empty()) text += table(notable, report);
  if (!passed.empty())
    text += folded(counted(std::ssize(passed), "result") + " passed", table(passed, report));
  return text;
}

}  // namespace

bool is_markdown_report(std::string_view text) {
  text = without_final_newlines(text);
  return (text.starts_with("## ✅ halfcheck: ") || text.starts_with("## ❌ halfcheck: ")) &&
         text.substr(text.rfind('\n') + 1).starts_with("Run by halfcheck ");
}

std::string markdown_report(const Report& report) {
  const Exit code = report.exit_code();
  std::string text = fmt::format(
      "## {} halfcheck: {}\n\nExit code {}: {}\n\n", code == Exit::passed ? "✅" : "❌",
      verdict_word(report.verdict(), report), static_cast<int>(code), phrase(summary(report)));
  const auto bullets = [](const auto& items, std::string_view label, std::string_view noun) {
    const auto bullet = [&](const std::string& item) {
      return fmt::format("- {}: {}\n", label, phrase(item));
    };
    return items.empty() ? "" : with_note(Passage(items, short_list_bytes, bullet), noun);
  };
  text += bullets(obstacles_of(report), "**Not checked**", "obstacle");
  text += failures(report) + results(report);
  text += bullets(why_not_judged(report), "Not judged", "reason");
  text += bullets(never_ran(report), "Never ran", "file");
  std::set<std::string> contracts;
  for (const OpResult& row : report.results) {
    if (!row.cases.empty() && !row.launches) contracts.insert(row.contract);
  }
  text += bullets(contracts, "Contract", "contract");
  return text + fmt::format("Run by halfcheck {} as {}\n", phrase(report.version),
                            phrase(command_of(report)));
}

}  // namespace halfcheck
