#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halfcheck {

std::string lowercase(std::string_view text);

// Splits at each separator, trims spaces and drops empty pieces.
std::vector<std::string> split(std::string_view text, char separator);

std::string join(const std::vector<std::string>& pieces, std::string_view separator = ", ");

// "unknown op 'dto'; did you mean 'dot'?", with the known names where they are few.
std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& known);

// Where `name`, in any letter case, stands among lowercase names. Throws unknown_name's InputError.
std::size_t index_among(std::string_view kind, std::string_view name,
                        const std::vector<std::string>& known);

// 70000 as "70,000".
std::string grouped(std::int64_t number);

// "1 case", "2 cases".
std::string counted(std::int64_t number, std::string_view noun);

inline std::string_view first_line(std::string_view text) {
  return text.substr(0, text.find('\n'));
}

// Spells out control characters other than newline and tab, so text cannot steer a terminal.
std::string printable(std::string_view text);

// The same, and newlines too: for a name, which must not start a line of its own.
std::string single_line(std::string_view text);

// The same for a message that may hold a log. Each later line starts with a margin, so that none
// can pass for one of halfcheck's own.
std::string with_margin(std::string_view text);

// One word of a POSIX shell command.
std::string shell_word(std::string_view text);

// A shell command's words, unquoted but not expanded. Operators only separate them, where
// wordexp() would refuse the command.
std::vector<std::string> shell_words(std::string_view command);

}  // namespace halfcheck
