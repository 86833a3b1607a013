#include "manifest/manifest_tensors.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.hpp"

namespace halfcheck {
namespace {

// An output that is among the given tensors takes from there whatever it does not state.
void read_output(const std::string& name, const JsonInput& input, const Tensors& given,
                 TermReader& terms, Manifest& manifest) {
  input.allow_keys({"dtype", "shape", "starts_as"});
  if (name == "null" || name == "__metadata__") input.fail("the name is taken");
  const bool is_given = given.contains(name);
  NamedTensor& output = manifest.tensors[name];
  output.is_output = true;
  output.starts_as = is_given ? name : "poison";
  if (!is_given || input.find("dtype")) {
    const JsonInput dtype = input.at("dtype");
    output.dtype = terms.type(dtype.text(), dtype).value_or(manifest.dtypes.front());
  }
  if (!is_given || input.find("shape")) {
    const std::vector<JsonInput> extents = input.at("shape").items();
    if (extents.size() > 64) input.fail("more than 64 dimensions");
    output.shape.clear();
    for (const JsonInput& extent : extents) output.shape.push_back(terms.number(extent));
  }
  if (const auto start = input.find("starts_as")) {
    std::vector<std::string> known = {"poison", "zeros"};
    for (const auto& [other, tensor] : given) known.push_back(other);
    output.starts_as = start->text();
    if (std::ranges::count(known, output.starts_as) == 0) {
      start->fail(unknown_name("start", output.starts_as, known));
    }
  }
}

std::string product(const std::vector<Expression>& extents, std::size_t count) {
  std::string text = "1";
  for (std::size_t i = 0; i < count; ++i) text += " * (" + extents[i].text() + ")";
  return text;
}

}  // namespace

std::vector<DType> possible_dtypes(const GivenTensors& given, const std::vector<DType>& listed) {
  if (given.dtype) {
    if (listed.empty() || std::ranges::count(listed, *given.dtype) > 0) return {*given.dtype};
    throw InputError(fmt::format("'dtypes' does not list {}", name_of(*given.dtype)));
  }
  std::set<DType> found;
  for (const auto& [name, tensor] : given.tensors) {
    const DType dtype = tensor.dtype();
    if (listed.empty() ? is_float(dtype) : std::ranges::count(listed, dtype) > 0)
      found.insert(dtype);
  }
  return found.empty() ? listed : std::vector(found.begin(), found.end());
}

void read_tensors(const JsonInput& outputs, const Tensors& given, TermReader& terms,
                  Manifest& manifest) {
  for (const auto& [name, tensor] : given) {
    NamedTensor& named = manifest.tensors[name] = {.dtype = tensor.dtype()};
    for (const std::int64_t extent : tensor.shape())
      named.shape.emplace_back(std::to_string(extent));
  }
  if (outputs.members().empty()) outputs.fail("expected at least one output");
  for (const auto& [name, input] : outputs.members())
    read_output(name, input, given, terms, manifest);
}

void define_extents(const Values& settings, Manifest& manifest) {
  for (const auto& [name, value] : settings) {
    const bool is_text = std::holds_alternative<std::string>(value);
    std::string text = is_text ? "'" + to_text(value) + "'" : to_text(value);
    if (std::holds_alternative<double>(value)) text = fmt::format("{:#}", to_real(value));
    manifest.definitions.insert_or_assign(name, Expression(text));
  }
  for (const auto& [name, tensor] : manifest.tensors) {
    std::string prefix = name + '_';
    std::ranges::replace_if(prefix, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    const auto define = [&](const std::string& ending, const std::string& text) {
      manifest.definitions.emplace(prefix + ending, Expression(text));
    };
    const std::size_t rank = tensor.shape.size();
    for (std::size_t i = 0; i < rank; ++i) define(fmt::format("dim{}", i), tensor.shape[i].text());
    define("rows", product(tensor.shape, std::max<std::size_t>(rank, 1) - 1));
    define("cols", rank == 0 ? "1" : tensor.shape.back().text());
    define("numel", product(tensor.shape, rank));
    define("type", fmt::format("'{}'", info(tensor.dtype).cuda_type));
  }
}

}  // namespace halfcheck
