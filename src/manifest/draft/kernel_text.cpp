#include "manifest/draft/kernel_text.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace halfcheck::draft {
namespace {

using namespace cuda_text;

Tokens without_default(Tokens tokens) { return tokens.first(find(tokens, "=")); }

TemplateParameter read_template_parameter(Tokens tokens) {
  const Tokens declared = without_default(tokens);
  return {.name = declared.empty() ? "" : std::string(declared.back()),
          .is_type = holds(declared, "typename") || holds(declared, "class"),
          .is_flag = holds(declared, "bool"),
          .fallback = tokens.subspan(std::min(declared.size() + 1, tokens.size()))};
}

Parameter read_parameter(Tokens tokens) {
  Parameter parameter{.tokens = without_default(tokens)};
  Tokens type = parameter.tokens.first(find(parameter.tokens, "["));
  const bool is_array = type.size() < parameter.tokens.size();
  if (type.size() > 1 && is_name(type.back()) && !type.back().starts_with("__restrict")) {
    parameter.name = type.back();
    type = type.first(type.size() - 1);
  }
  parameter.read_type(spelled(type) + (is_array ? "*" : ""));
  return parameter;
}

bool is_spelling_of(const std::string& type, const DTypeInfo& row) {
  const std::string bits = std::to_string(8 * row.size);
  if (row.name == "i" + bits && type == "int" + bits + "_t") return true;
  if (row.name == "u" + bits && type == "uint" + bits + "_t") return true;
  if (row.dtype == DType::u64 && type == "size_t") return true;
  return type == row.cuda_type || "__" + type == row.cuda_type;
}

}  // namespace

void Parameter::read_type(const std::string& declared) {
  is_pointer = declared.find('*') != std::string::npos;
  std::vector<std::string> words = split(declared.substr(0, declared.find('*')), ' ');
  is_const = std::erase(words, "const") > 0;
  std::erase(words, "volatile");
  if (words.size() > 1) std::erase(words, "int");
  words.erase(std::ranges::unique(words).begin(), words.end());  // long long
  std::string type = join(words, " ");
  if (type.starts_with("std::")) type.erase(0, 5);
  for (const DTypeInfo& row : all_dtypes()) {
    if (type.empty()) return;
    const bool is_vector = (type.ends_with('2') || type.ends_with('4')) && is_float(row.dtype) &&
                           type.size() > 1 && is_spelling_of(type.substr(0, type.size() - 1), row);
    if (!is_vector && !is_spelling_of(type, row)) continue;
    dtype = row.dtype;
    lanes = is_vector ? type.back() - '0' : 1;
  }
}

bool KernelText::says(std::string_view phrase) const {
  return spelled(body).find(phrase) != std::string::npos;
}

bool KernelText::assigns_through(const std::string& pointer) const {
  for (std::size_t at = 0; (at = find(body, pointer, at + 1)) + 1 < body.size();) {
    if (body[at + 1] != "[") continue;
    const Tokens after = body.subspan(std::min(closer(body, at + 1) + 1, body.size()));
    const std::string next = spelled(after.first(std::min<std::size_t>(after.size(), 2)));
    if (next == "+=" || (next.starts_with('=') && next != "==")) return true;
  }
  return adds_atomically_to(pointer);
}

bool KernelText::tests_for_null(const std::string& pointer) const {
  for (std::size_t at = 0; (at = find(body, pointer, at + 1)) + 2 < body.size();) {
    const std::string next = spelled(body.subspan(at + 1, 2));
    const bool is_whole_condition =
        next.starts_with(')') && (body[at - 1] == "!" || (at > 1 && body[at - 2] == "if"));
    const bool is_compared = next.starts_with('?') || next == "!=" || next == "==" || next == "&&";
    if (body[at - 1] != "*" && (is_whole_condition || is_compared)) return true;
  }
  return false;
}

bool KernelText::adds_atomically_to(const std::string& pointer) const {
  for (std::size_t at = 0; (at = find(body, "atomicAdd", at)) < body.size(); ++at) {
    const std::vector<Tokens> arguments = items(inside(body, at + 1));
    if (!arguments.empty() && holds(arguments.front(), pointer)) return true;
  }
  return false;
}

std::vector<KernelText> find_kernels(const std::vector<Declaration>& declarations) {
  std::vector<KernelText> kernels;
  for (const Declaration& declaration : declarations) {
    const Tokens tokens = declaration.tokens;
    const std::size_t open = declaration.parameters_at();
    if (!declaration.has_attribute("global") || tokens.back() != "}" || open == tokens.size())
      continue;
    if (!is_name(tokens[open - 1])) continue;  // A specialisation.
    KernelText kernel{.scope = declaration.scope,
                      .name = std::string(tokens[open - 1]),
                      .head = tokens.first(open),
                      .body = inside(tokens, find(tokens, "{", closer(tokens, open)))};
    for (const Tokens item : items(tokens[0] == "template" ? inside(tokens, 1) : Tokens())) {
      kernel.template_parameters.push_back(read_template_parameter(item));
    }
    for (const Tokens item : items(inside(tokens, open))) {
      if (spelled(item) != "void") kernel.parameters.push_back(read_parameter(item));
    }
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

bool suggests(std::string_view name, std::string_view words) {
  return std::ranges::any_of(split(words, ' '), [&](const std::string& word) {
    return lowercase(name).find(word) != std::string::npos;
  });
}

}  // namespace halfcheck::draft
