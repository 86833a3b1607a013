#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "draft/functions.hpp"
#include "formula/evaluation.hpp"
#include "formula/formula.hpp"
#include "judge/comparison.hpp"
#include "manifest/manifest.hpp"
#include "ops/case_file.hpp"
#include "report/formats.hpp"
#include "report/read_report.hpp"
#include "runtime/fatbin.hpp"
#include "spec/spec.hpp"
#include "support/expression.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "tensor/npy.hpp"
#include "toolchain/assembler.hpp"
#include "toolchain/bindings.hpp"
#include "toolchain/compile_commands.hpp"
#include "toolchain/header_search.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

// Under a new name each time, since a spec's ops are declared once for each file.
class InputFile {
 public:
  explicit InputFile(const std::string& bytes) { std::ofstream(path_, std::ios::binary) << bytes; }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile() { fs::remove(path_); }

  const fs::path& path() const { return path_; }

 private:
  static inline std::uint64_t count = 0;

  static const fs::path& folder() {
    static const TemporaryFolder shared;
    return shared.path();
  }

  fs::path path_ = folder() / std::to_string(++count);
};

// A reference command is never started.
void try_spec(const std::string& text) {
  KnownOps known;
  read_spec(InputFile(text).path(), known);
}

// NULs part a manifest from its imports, which are handed out in turn.
void try_manifest(std::string_view text) {
  read_manifests("k.json", [&](const fs::path& path) {
    const std::string_view part = text.substr(0, text.find('\0'));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    return JsonInput::parse(part, path);
  });
}

// As a manifest's `call`, and as a preprocessed source.
void try_cpp(const std::string& text) {
  draft::find_functions(text);
  if (without_host_code(text).size() != text.size()) std::abort();
  const nlohmann::json manifest = {
      {"op", "matmul"}, {"dtypes", "f16"}, {"source", "k.cu"}, {"call", text}};
  try_manifest(manifest.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void try_compile_commands(const std::string& text) {
  Source source{"k.cu"};
  take_build_flags(JsonInput::parse(text, "compile_commands.json"), ".", source);
}

void try_expression(const std::string& text) {
  const Expression expression(text);
  const Values values = {{"n", INT64_MAX}, {"m", INT64_MIN}, {"x", 0.5}, {"s", "sum"}, {"z", {}}};
  const auto lookup = [&](std::string_view name) {
    const auto found = values.find(name);
    return found == values.end() ? Value(std::int64_t{3}) : found->second;
  };
  expression.conjuncts();
  expression.outcomes([&](std::string_view name) { return std::set{lookup(name)}; });
  expression.evaluate(lookup);
}

// Whatever its shape, `y` is judged through its sum.
void try_formula(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  lines.insert(lines.end(), {"out = sum(reshape(y, -1), 0)"});
  const std::vector<double> values = {1, -0.5, 0, 3e38, NAN, -infinity};
  const Tensors inputs = {{"x", Tensor({DType::bf16, {2, 3}}, values)},
                          {"i", Tensor({DType::i32, {3}}, std::vector<double>{1, -1, 7})}};
  const Tensor out({DType::f32, {}});
  formula::Bindings bindings{DType::bf16, {{"n", std::int64_t{3}}, {"eps", 1e-5}, {"z", {}}}};
  for (const auto& [name, input] : inputs) bindings.inputs[name] = input.type();
  bindings.outputs = {{"out", out.type()}};
  const formula::Graph graph = formula::Formula(lines).graph(bindings);
  const auto is_large = [](const formula::Node& node) {
    return node.size() > 4096 || std::ranges::any_of(node.shape, [](auto n) { return n > 4096; });
  };
  if (std::ranges::any_of(graph.nodes, is_large)) return;
  formula::Evaluation evaluation(graph, inputs, {{"out", out}});
  compare(out, {}, [&](Expectation& expect) { evaluation.describe("out", expect); });
}

void try_case_id(const std::string& text) {
  const Case recipe = Case::parse(text);
  recipe.byte_count();
  Case::parse(recipe.id());
}

// A command's words, quoted again, are the same words.
void try_command(const std::string& text) {
  const std::vector<std::string> words = shell_words(text);
  std::string quoted;
  for (const std::string& word : words) quoted += shell_word(word) + " ";
  if (shell_words(quoted) != words) std::abort();
}

void try_report(const std::string& text) {
  const Report report = read_report(InputFile(text).path());
  for (const ReportFormat& format : report_formats()) format.write(report);
}

// As what nvcc and ptxas say, and as a source.
void try_toolchain(const std::string& text) {
  parse_resources(text);
  HeaderSearch::without_folder_list(text);
  HeaderSearch(text, {InputFile(text).path()}, text).places();
}

// On the heap, where ASan sees a read past the end.
void try_npy(const std::string& text) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(text.size());
  text.copy(reinterpret_cast<char*>(bytes->data()), text.size());
  read_npy({"a.npy", {bytes, bytes->data()}, text.size()}, DType::bf16);
}

// So that a header can change its length: the input has none, and a NUL ends its header.
std::string with_length(std::string text, std::size_t width) {
  const std::uint64_t length = std::min(text.find('\0'), text.size());
  return text.erase(length, 1).insert(0, reinterpret_cast<const char*>(&length), width);
}

// The first byte names the reader.
void try_reader(char reader, const std::string& text) {
  if (reader == 's') try_spec(text);
  if (reader == 'm') try_manifest(text);
  if (reader == 'p') try_cpp(text);
  if (reader == 'b') try_compile_commands(text);
  if (reader == 'F') ptx_in_fatbin(text, 90);
  if (reader == 'L') link_ptx(split(text, '\0'));
  if (reader == 'e') try_expression(text);
  if (reader == 'f') try_formula(text);
  if (reader == 'i') try_case_id(text);
  if (reader == 'w') try_command(text);
  if (reader == 'r') try_report(text);
  if (reader == 't') try_toolchain(text);
  if (reader == 'n') try_npy(std::string("\x93NUMPY\2\0", 8) + with_length(text, 4));
  if (reader == 'N') try_npy(text);
  if (reader == 'c') read_case_file(InputFile(with_length(text, 8)).path());
  if (reader == 'C') read_case_file(InputFile(text).path());
}

// The word or number at or after this place. It is empty if there is none.
std::string_view word_at(std::string_view text, std::size_t place) {
  const auto is_inside = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const auto* end = std::find_if_not(std::find_if(text.begin() + place, text.end(), is_inside),
                                     text.end(), is_inside);
  const auto* start = end;
  while (start != text.begin() && is_inside(start[-1])) --start;
  return {start, end};
}

// Random bytes rarely leave JSON whole. This swaps a word for another, or a number for an extreme.
std::string with_another_word(std::string_view text, std::minstd_rand& random) {
  constexpr std::array numbers = {"0",
                                  "1",
                                  "-1",
                                  "0.5",
                                  "1e308",
                                  "2147483648",
                                  "281474976710656",
                                  "9223372036854775807",
                                  "-9223372036854775808",
                                  "null",
                                  "[]"};
  const std::string_view old = word_at(text, random() % text.size());
  const bool is_number = old.find_first_not_of("0123456789") == std::string_view::npos;
  const std::string_view fresh =
      is_number ? numbers.at(random() % numbers.size()) : word_at(text, random() % text.size());
  return std::string(text).replace(old.data() - text.data(), old.size(), fresh);
}

}  // namespace
}  // namespace halfcheck

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  if (size < 2 || random() % 3 == 0) return LLVMFuzzerMutate(data, size, capacity);
  return 1 +
         halfcheck::with_another_word({data + 1, size - 1}, random).copy(data + 1, capacity - 1);
}

// Any bytes are either read, or refused with the error that gives exit 2.

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) try {
  if (size > 0) halfcheck::try_reader(data[0], {data + 1, size - 1});
  return 0;
} catch (const halfcheck::InputError&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
