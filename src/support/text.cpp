#include "support/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string with_newlines_as(std::string_view replacement, std::string_view text) {
  std::string shown;
  for (const char c : text) shown += c == '\n' ? replacement : std::string_view(&c, 1);
  return shown;
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
    const std::size_t first = piece.find_first_not_of(' ');
    if (first != std::string_view::npos) {
      pieces.emplace_back(piece.substr(first, piece.find_last_not_of(' ') - first + 1));
    }
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  return fmt::format("{}", fmt::join(pieces, separator));
}

std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& known) {
  constexpr std::size_t longest_shown = 80;
  constexpr std::size_t most_listed = 16;
  name = name.substr(0, longest_shown);
  if (known.empty()) return fmt::format("unknown {} '{}'; there are none", kind, name);
  const std::string lower = lowercase(name);
  // Among equally distant names, one with the same letters is the likelier typo.
  const auto nearest = std::ranges::min_element(known, {}, [&](const std::string& candidate) {
    return std::pair(edit_distance(lower, lowercase(candidate)),
                     !std::ranges::is_permutation(lower, candidate));
  });
  const bool is_near = std::ranges::is_permutation(lower, *nearest) ||
                       edit_distance(lower, lowercase(*nearest)) <=
                           std::max<std::size_t>(std::max(name.size(), nearest->size()) / 2, 1);
  std::string message = fmt::format("unknown {} '{}'", kind, name);
  if (is_near) message += fmt::format("; did you mean '{}'?", *nearest);
  if ((known.size() > 1 || !is_near) && known.size() <= most_listed)
    message += " (known: " + join(known) + ")";
  return message;
}

std::size_t index_among(std::string_view kind, std::string_view name,
                        const std::vector<std::string>& known) {
  const auto found = std::ranges::find(known, lowercase(name));
  if (found == known.end()) throw InputError(unknown_name(kind, name, known));
  return found - known.begin();
}

std::string grouped(std::int64_t number) {
  // fmt::group_digits reads a negative number as unsigned.
  const auto bits = static_cast<std::uint64_t>(number);
  return fmt::format("{}{}", number < 0 ? "-" : "", fmt::group_digits(number < 0 ? -bits : bits));
}

std::string counted(std::int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const bool is_c1_control =
        byte == 0xC2 && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;  // U+0080 to U+009F
    const std::string_view three = text.substr(i, 3);
    if (three == "\u2028" || three == "\u2029") {  // Some log viewers break lines at these.
      shown += three == "\u2028" ? "\\u2028" : "\\u2029";
      i += 2;
    } else if (is_c1_control) {
      shown += fmt::format("\\u{:04x}", static_cast<unsigned char>(text[++i]));
    } else if (std::iscntrl(byte) != 0 && byte != '\n' && byte != '\t') {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string single_line(std::string_view text) {
  return with_newlines_as("\\x0a", printable(text));
}

std::string with_margin(std::string_view text) {
  return with_newlines_as("\n  | ", printable(text));
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=,./:@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::vector<std::string> shell_words(std::string_view command) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    if (c == '\\' && quote != '\'' && i + 1 < command.size()) {
      words.back() += command[++i];
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && std::string_view(" \t\n;&|<>()").find(c) != std::string_view::npos) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

}  // namespace halfcheck
