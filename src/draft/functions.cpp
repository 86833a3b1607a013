#include "draft/functions.hpp"

#include <algorithm>
#include <map>

#include "support/text.hpp"
#include "toolchain/bindings.hpp"
#include "toolchain/cuda_text.hpp"

namespace halfcheck::draft {
namespace {

using namespace cuda_text;
using Typedefs = std::map<std::string, std::string>;

bool is_spelling_of(const std::string& type, const DTypeInfo& row) {
  const std::string bits = std::to_string(8 * row.size);
  if (row.name == "i" + bits && type == "int" + bits + "_t") return true;
  if (row.name == "u" + bits && type == "uint" + bits + "_t") return true;
  if (row.dtype == DType::u64 && type == "size_t") return true;
  return !type.empty() && (type == row.cuda_type || "__" + type == row.cuda_type);
}

std::optional<DType> dtype_spelled(const std::string& type) {
  for (const DTypeInfo& row : all_dtypes()) {
    const bool may_be_vector = (type.ends_with('2') || type.ends_with('4')) && is_float(row.dtype);
    if (is_spelling_of(type, row) ||
        (may_be_vector && is_spelling_of({type, 0, type.size() - 1}, row)))
      return row.dtype;
  }
  return std::nullopt;
}

std::string element_of(Tokens type, const Typedefs& typedefs) {
  std::vector<std::string> words(type.begin(), type.begin() + find(type, "*"));
  for (const char* needless : {"const", "volatile", "std", "::", "&"}) std::erase(words, needless);
  if (words.size() > 1) std::erase(words, "int");
  words.erase(std::ranges::unique(words).begin(), words.end());  // long long
  const std::string element = join(words, " ");
  return typedefs.contains(element) ? typedefs.at(element) : element;
}

Parameter read_parameter(Tokens tokens, const Typedefs& typedefs) {
  const std::size_t equals = find(tokens, "=");
  Parameter parameter{.fallback = spelled(tokens.subspan(std::min(equals + 1, tokens.size())))};
  Tokens type = tokens.first(std::min(equals, find(tokens, "[")));
  const bool is_array = type.size() < equals;
  if (type.size() > 1 && is_name(type.back()) && !type.back().starts_with("__restrict")) {
    parameter.name = type.back();
    type = type.first(type.size() - 1);
  }
  parameter.is_pointer = is_array || holds(type, "*");
  parameter.is_const = holds(type.first(find(type, "*")), "const");
  parameter.type = spelled(type.first(find(type, "*"))) + (parameter.is_pointer ? "*" : "");
  parameter.element = element_of(type, typedefs);
  parameter.dtype = dtype_spelled(parameter.element);
  return parameter;
}

void note_typedef(Tokens tokens, Typedefs& typedefs) {
  const std::size_t size = tokens.size();
  if (size < 4 || holds(tokens, "*") || holds(tokens, "{")) return;
  if (tokens[0] == "typedef")
    typedefs[std::string(tokens[size - 2])] = element_of(tokens.subspan(1, size - 3), typedefs);
  if (tokens[0] == "using" && tokens[2] == "=")
    typedefs[std::string(tokens[1])] = element_of(tokens.subspan(3, size - 4), typedefs);
}

}  // namespace

bool Function::is_generic(const Parameter& parameter) const {
  return !parameter.element.empty() &&
         std::ranges::count(template_parameters, parameter.element, &Parameter::name) > 0;
}

std::vector<Function> find_functions(std::string_view preprocessed) {
  const std::vector<std::string_view> all = own_tokens(preprocessed);
  Typedefs typedefs;
  std::vector<Function> found;
  for (const Declaration& declaration : declarations(all)) {
    const Tokens tokens = declaration.tokens;
    note_typedef(tokens, typedefs);
    const std::size_t open = declaration.parameters_at();
    if (tokens.back() != "}" || open == tokens.size() || !is_name(tokens[open - 1])) continue;
    const Tokens body = inside(tokens, find(tokens, "{", closer(tokens, open)));
    Function function{.scope = declaration.scope,
                      .name = std::string(tokens[open - 1]),
                      .is_kernel = declaration.has_attribute("global"),
                      .words = {body.begin(), body.end()}};
    for (const Tokens item : items(tokens[0] == "template" ? inside(tokens, 1) : Tokens()))
      function.template_parameters.push_back(read_parameter(item, typedefs));
    for (const Tokens item : items(inside(tokens, open))) {
      if (spelled(item) != "void") function.parameters.push_back(read_parameter(item, typedefs));
    }
    const auto is_used = [&](const Function& other) { return function.words.contains(other.name); };
    const bool is_launcher = function.name != "main" && !declaration.has_attribute("device") &&
                             std::ranges::any_of(function.parameters, &Parameter::is_pointer) &&
                             std::ranges::any_of(found, is_used) &&
                             !uses_pytorch(inside(tokens, open));
    if (function.is_kernel || is_launcher) found.push_back(std::move(function));
  }
  return found;
}

bool suggests(std::string_view name, std::string_view words) {
  const auto plain = [](std::string_view text) {
    std::string letters = lowercase(text);
    std::erase(letters, '_');
    return letters;
  };
  return std::ranges::any_of(split(words, ' '), [&](const std::string& word) {
    return plain(name).find(plain(word)) != std::string::npos;
  });
}

}  // namespace halfcheck::draft
