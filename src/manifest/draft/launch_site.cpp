#include "manifest/draft/launch_site.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck::draft {
namespace {

using namespace cuda_text;

std::size_t find_three(Tokens tokens, std::string_view mark, std::size_t from) {
  const Tokens rest = tokens.subspan(std::min(from, tokens.size()));
  return std::ranges::search_n(rest, 3, mark).begin() - tokens.begin();
}

void note_switch(Tokens function, std::size_t at, LaunchSite& site) {
  for (std::size_t start = 0; (start = find(function, "switch", start + 1)) < at;) {
    const std::size_t open = closer(function, start + 1) + 1;
    if (open >= at || closer(function, open) < at) continue;
    for (std::size_t label = open; (label = find(function, "case", label + 1)) < at;) {
      site.subject = inside(function, start + 1);
      site.label = function.subspan(label + 1, find(function, ":", label) - label - 1);
    }
  }
}

std::optional<LaunchSite> launch_at(Tokens function, std::size_t name) {
  const std::size_t open = find_three(function, "<", name);
  const std::size_t close = find_three(function, ">", open);
  if (close + 3 >= function.size()) return std::nullopt;
  const bool is_template = open != name + 1;
  if (is_template && (function[name + 1] != "<" || closer(function, name + 1) + 1 != open))
    return std::nullopt;
  LaunchSite site{.before = function.first(name),
                  .template_arguments = items(is_template ? inside(function, name + 1) : Tokens()),
                  .configuration = items(function.subspan(open + 3, close - open - 3)),
                  .arguments = items(inside(function, close + 3))};
  note_switch(function, name, site);
  return site.configuration.size() >= 2 ? std::optional(site) : std::nullopt;
}

// The last `name = value;` or `dim3 name(values)`.
std::optional<Tokens> last_definition(Tokens tokens, std::string_view name) {
  std::optional<Tokens> found;
  for (std::size_t at = 0; (at = find(tokens, name, at + 1)) + 2 < tokens.size();) {
    const std::string_view next = tokens[at + 1];
    if (tokens[at - 1] == ".") continue;
    if ((next == "(" || next == "{") && (tokens[at - 1] == "dim3" || tokens[at - 1] == ",")) {
      found = inside(tokens, at + 1);
    } else if (next == "=" && tokens[at + 2] != "=") {
      const auto values = items(tokens.subspan(at + 2, find(tokens, ";", at) - at - 2));
      if (!values.empty()) found = values.front();
    }
  }
  return found;
}

std::optional<DType> dtype_spelled(Tokens tokens) {
  Parameter typed;
  typed.read_type(spelled(tokens));
  return typed.dtype;
}

std::string grouped_if_compound(const std::string& text) {
  const bool is_call = text.starts_with("cdiv(") && text.find(')') == text.size() - 1;
  return is_call || text.find(' ') == std::string::npos ? text : "(" + text + ")";
}

std::optional<std::string> simplified(const std::string& text) try {
  const Expression expression(text);
  if (!expression.names().empty()) return text;
  return to_text(expression.evaluate([](std::string_view) { return std::nullopt; }));
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

Tokens without_parentheses(Tokens tokens) {
  while (!tokens.empty() && tokens[0] == "(" && closer(tokens, 0) + 1 == tokens.size())
    tokens = inside(tokens, 0);
  return tokens;
}

std::string product(const std::vector<std::string>& factors) {
  return factors.empty() ? "1" : join(factors, " * ");
}

std::vector<LaunchSite> find_launches(const std::vector<Declaration>& declarations,
                                      const std::string& kernel) {
  std::vector<LaunchSite> sites;
  for (const Declaration& declaration : declarations) {
    const Tokens tokens = declaration.tokens;
    for (std::size_t at = 0; (at = find(tokens, kernel, at + 1)) < tokens.size();) {
      const std::optional<LaunchSite> site = launch_at(tokens, at);
      if (!site) continue;
      const bool is_another_label = !sites.empty() &&
                                    site->subject.data() == sites.back().subject.data() &&
                                    site->label.data() != sites.back().label.data();
      if (sites.empty() || is_another_label) sites.push_back(*site);
    }
  }
  return sites;
}

std::optional<std::string> HostScope::number(Tokens tokens) {
  tokens = without_parentheses(tokens);
  if (--steps_left_ < 0) return std::nullopt;
  std::vector<std::string> pieces;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view token = tokens[at];
    if (token == "std" || token == "::") continue;
    if (token == "(" && dtype_spelled(inside(tokens, at))) {
      at = closer(tokens, at);  // A cast.
    } else if (token == "(" || is_name(token) || std::isdigit(token[0]) != 0) {
      std::optional<std::string> piece = operand(tokens, at);
      if (!piece) return std::nullopt;
      if (pieces.empty() && at + 1 == tokens.size()) return piece;
      pieces.push_back(grouped_if_compound(*piece));
    } else if (!pieces.empty() && tokens[at - 1].end() == token.begin() &&
               pieces.back() == tokens[at - 1] && std::ispunct(pieces.back()[0]) != 0) {
      pieces.back() += token;  // The second half of an operator.
    } else {
      pieces.emplace_back(token);
    }
  }
  return simplified(join(pieces, " "));
}

std::optional<std::vector<std::string>> HostScope::extents(Tokens tokens) {
  tokens = without_parentheses(tokens);
  if (tokens.empty() || --steps_left_ < 0) return std::nullopt;
  if (tokens[0] == "dim3") return extents(inside(tokens, 1));
  if (tokens[0] == "{") return extents(inside(tokens, 0));
  if (tokens.size() == 1 && !numbers.contains(tokens[0])) {
    if (const std::optional<Tokens> value = definition(tokens[0])) return extents(*value);
  }
  std::vector<std::string> axes;
  for (const Tokens item : items(tokens)) {
    const std::optional<std::string> axis = number(item);
    if (!axis) return std::nullopt;
    axes.push_back(*axis);
  }
  return axes;
}

// Leaves `at` on the operand's last token.
std::optional<std::string> HostScope::operand(Tokens tokens, std::size_t& at) {
  const std::string_view token = tokens[at];
  if (std::isdigit(token[0]) != 0) {
    const bool is_hex = token.starts_with("0x");
    return std::string(token.substr(0, token.find_first_of(is_hex ? "uUlL" : "uUlLfF")));
  }
  if (token == "(") return number(inside(tokens, std::exchange(at, closer(tokens, at))));
  if (token == "true" || token == "false") return std::string(token);
  std::size_t next = at + 1;
  if (next < tokens.size() && tokens[next] == ".") return member(tokens, at);
  const bool takes_types =
      token == "static_cast" || token == "min" || token == "max" || suggests(token, "div");
  if (takes_types && next < tokens.size() && tokens[next] == "<") next = closer(tokens, next) + 1;
  if (next >= tokens.size() || tokens[next] != "(") return variable(token);
  at = closer(tokens, next);
  return call(token, inside(tokens, next));
}

std::optional<std::string> HostScope::call(std::string_view function, Tokens arguments) {
  if (function == "sizeof") {
    const std::optional<DType> dtype = dtype_spelled(arguments);
    return dtype ? std::to_string(size_of(*dtype)) : "dtype_size";
  }
  if (function == "static_cast" || dtype_spelled({&function, 1})) return number(arguments);
  const auto values = extents(arguments);
  if (!values) return std::nullopt;
  const bool rounds_up = suggests(function, "div") && suggests(function, "ceil up cdiv");
  return simplified(fmt::format("{}({})", rounds_up ? "cdiv" : function, join(*values)));
}

// block.x, or a PyTorch tensor's size(1) or numel().
std::optional<std::string> HostScope::member(Tokens tokens, std::size_t& at) {
  const Tokens object = tokens.subspan(at, 1);
  at += 2;
  if (at >= tokens.size()) return std::nullopt;
  const std::string_view name = tokens[at];
  std::optional<std::vector<std::string>> axes;
  std::int64_t axis = name[0] - 'x';
  if (name.size() == 1) {
    axes = extents(object);
  } else if (const auto shape = shapes.find(object[0]);
             shape != shapes.end() && ++at < tokens.size()) {
    const Value index = parse_value(spelled(inside(tokens, std::exchange(at, closer(tokens, at)))));
    if (name == "numel") return product(shape->second);
    if (name != "size" || !std::holds_alternative<std::int64_t>(index)) return std::nullopt;
    axes = shape->second;
    axis = to_integer(index) + (to_integer(index) < 0 ? std::ssize(*axes) : 0);
  }
  if (!axes || axis < 0) return std::nullopt;
  return axis < std::ssize(*axes) ? (*axes)[axis] : "1";
}

std::optional<std::string> HostScope::variable(std::string_view name) {
  if (const auto known = numbers.find(name); known != numbers.end()) return known->second;
  if (const std::optional<Tokens> value = definition(name)) return number(*value);
  if (const auto meaning = likely.find(lowercase(name)); meaning != likely.end()) {
    return guessed[std::string(name)] = meaning->second;
  }
  if (!suggests(name, "block_size blocksize block_dim blockdim thread")) return std::nullopt;
  return guessed[std::string(name)] = suggests(name, "sqrt") ? "16" : "256";
}

std::optional<Tokens> HostScope::definition(std::string_view name) const {
  if (const std::optional<Tokens> local = last_definition(before_, name)) return local;
  for (const Declaration& declaration : *declarations_) {
    if (declaration.tokens.back() != ";") continue;
    if (const auto global = last_definition(declaration.tokens, name)) return global;
  }
  return std::nullopt;
}

}  // namespace halfcheck::draft
