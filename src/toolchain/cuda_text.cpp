#include "toolchain/cuda_text.hpp"

#include <algorithm>
#include <cctype>

namespace halfcheck::cuda_text {
namespace {

constexpr auto none = std::string_view::npos;

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_opener(std::string_view token) { return token == "(" || token == "[" || token == "{"; }

std::size_t number_length(std::string_view text) {
  std::size_t end = 1;
  for (; end < text.size(); ++end) {
    const char c = text[end];
    const bool is_exponent_sign =
        (c == '-' || c == '+') && std::string_view("eEpP").find(text[end - 1]) != none;
    if (!is_word(c) && c != '.' && c != '\'' && !is_exponent_sign) break;
  }
  return end;
}

std::size_t token_length(std::string_view text) {
  if (text.starts_with("R\"")) {
    const std::string close = ')' + std::string(text.substr(2, text.find('(') - 2)) + '"';
    return std::min(text.find(close), text.size()) + close.size();
  }
  if (text[0] == '"' || text[0] == '\'') {
    std::size_t end = 1;
    while (end < text.size() && text[end] != text[0]) end += text[end] == '\\' ? 2 : 1;
    return end + 1;
  }
  if (is_digit(text[0])) return number_length(text);
  if (is_word(text[0])) return std::ranges::find_if_not(text, is_word) - text.begin();
  return text.starts_with("::") ? 2 : 1;
}

// Follows line markers, which read: # 12 "file" flags. The flag 3 marks a system header.
class Origin {
 public:
  void see(std::string_view directive) {
    if (directive.size() < 3 || !is_digit(directive[2])) return;
    const std::size_t open = directive.find('"') + 1;
    const std::size_t close = directive.rfind('"');
    const std::string_view file = directive.substr(open, close - open);
    if (toolkit_.empty() && file.ends_with("/cuda_runtime.h")) {
      toolkit_ = file.substr(0, file.rfind('/') + 1);
    }
    // The flag also comes and goes within a file, around a system header's macro.
    if (file == file_) return;
    file_ = file;
    is_own_ =
        directive.find('3', close) == none && (toolkit_.empty() || !file.starts_with(toolkit_));
  }

  bool is_own() const { return is_own_; }

 private:
  std::string_view toolkit_;
  std::string_view file_;
  bool is_own_ = true;
};

// One past the last token of the declaration that `tokens` begin with.
std::size_t declaration_end(Tokens tokens) {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] == ";") return i + 1;
    if (!is_opener(tokens[i])) continue;
    const Tokens head = tokens.first(i);
    const bool is_body = tokens[i] == "{" && Declaration{"", head}.parameters_at() < head.size();
    i = closer(tokens, i);
    if (is_body) return std::min(i + 1, tokens.size());
  }
  return tokens.size();
}

void add_declarations(Tokens tokens, const std::string& scope, int depth,
                      std::vector<Declaration>& found) {
  constexpr int deepest = 256;
  while (!tokens.empty()) {
    const std::size_t open = find(tokens, "{");
    const Tokens head = tokens.first(open);
    const std::size_t keyword = tokens[0] == "inline" && head.size() > 1 ? 1 : 0;
    const bool is_namespace = tokens[keyword] == "namespace" && !holds(head, ";");
    const bool is_linkage = tokens[0] == "extern" && open == 2;
    if ((is_namespace || is_linkage) && open < tokens.size() && depth < deepest) {
      const std::string name = is_namespace ? spelled(head.subspan(keyword + 1)) : "";
      add_declarations(inside(tokens, open), name.empty() ? scope : scope + name + "::", depth + 1,
                       found);
      tokens = tokens.subspan(std::min(closer(tokens, open) + 1, tokens.size()));
    } else {
      found.push_back({scope, tokens.first(declaration_end(tokens))});
      tokens = tokens.subspan(found.back().tokens.size());
    }
  }
}

}  // namespace

std::vector<std::string_view> own_tokens(std::string_view preprocessed) {
  std::vector<std::string_view> tokens;
  Origin origin;
  for (std::string_view rest = preprocessed; !rest.empty();) {
    std::size_t length = 1;
    if (rest[0] == '#' || (!origin.is_own() && rest[0] != '\n')) {
      length = rest.find('\n');
      if (rest[0] == '#') origin.see(rest.substr(0, length));
    } else if (rest.starts_with("//")) {
      length = rest.find('\n');
    } else if (rest.starts_with("/*")) {
      length = std::min(rest.find("*/", 2), rest.size()) + 2;
    } else if (std::isspace(static_cast<unsigned char>(rest[0])) == 0) {
      length = token_length(rest);
      tokens.push_back(rest.substr(0, length));
    }
    rest.remove_prefix(std::min(length, rest.size()));
  }
  return tokens;
}

bool Declaration::has_attribute(std::string_view name) const {
  for (std::size_t i = 0; i + 3 < tokens.size(); ++i) {
    if (tokens[i] == "__attribute__" && tokens[i + 3] == name) return true;
  }
  return false;
}

std::size_t Declaration::parameters_at() const {
  for (std::size_t i = 1; i < tokens.size() && tokens[i] != "{"; ++i) {
    const std::string_view before = tokens[i - 1];
    if (tokens[i] == "=" && find(tokens, "operator") > i) break;
    const bool is_decoration =
        before == "__attribute__" || before == "alignas" || before == "decltype";
    if (tokens[i] == "(" && !is_decoration) return i;
    if (tokens[i] == "(" || (tokens[i] == "<" && before == "template")) i = closer(tokens, i);
  }
  return tokens.size();
}

std::vector<Declaration> declarations(Tokens tokens) {
  std::vector<Declaration> found;
  add_declarations(tokens, "", 0, found);
  return found;
}

bool is_name(std::string_view token) {
  return is_word(token.front()) && !is_digit(token.front()) && is_word(token.back());
}

std::size_t find(Tokens tokens, std::string_view token, std::size_t from) {
  return std::ranges::find(tokens.subspan(std::min(from, tokens.size())), token) - tokens.begin();
}

std::size_t closer(Tokens tokens, std::size_t open) {
  const bool counts_angles = tokens[open] == "<";
  int brackets = 0;
  int angles = 0;
  for (std::size_t i = open; i < tokens.size(); ++i) {
    const std::string_view token = tokens[i];
    if (is_opener(token)) ++brackets;
    if (token == ")" || token == "]" || token == "}") --brackets;
    if (counts_angles && brackets == 0 && token == "<") ++angles;
    if (counts_angles && brackets == 0 && token == ">") --angles;
    if (brackets == 0 && angles == 0) return i;
  }
  return tokens.size();
}

Tokens inside(Tokens tokens, std::size_t open) {
  if (open >= tokens.size()) return {};
  return tokens.subspan(open + 1, std::max(closer(tokens, open), open + 1) - open - 1);
}

std::vector<Tokens> items(Tokens tokens) {
  std::vector<Tokens> found;
  std::size_t start = 0;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (is_opener(tokens[i]) || (tokens[i] == "<" && closer(tokens, i) < tokens.size())) {
      i = closer(tokens, i);
    } else if (tokens[i] == ",") {
      found.push_back(tokens.subspan(start, i - start));
      start = i + 1;
    }
  }
  if (start < tokens.size()) found.push_back(tokens.subspan(start));
  return found;
}

std::string spelled(Tokens tokens) {
  std::string text;
  for (const std::string_view token : tokens) {
    if (!text.empty() && (text.back() == ',' || (is_word(text.back()) && is_word(token[0])))) {
      text += ' ';
    }
    text += token;
  }
  return text;
}

}  // namespace halfcheck::cuda_text
