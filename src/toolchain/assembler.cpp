#include "toolchain/assembler.hpp"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "ptx/target.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "toolchain/archive.hpp"
#include "toolchain/compile_cache.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr auto none = std::string_view::npos;
constexpr std::string_view empty_kernel =
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n";

bool has(std::string_view text, std::string_view words) { return text.find(words) != none; }

// The 32 of "Used 32 registers".
std::size_t number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  std::size_t number = 0;
  if (end == none || end == 0) return 0;
  std::from_chars(line.data() + line.rfind(' ', end - 1) + 1, line.data() + end, number);
  return number;
}

// Its errors, without its statistics or the name of our copy of the PTX.
std::string complaints(std::string_view log, const std::string& input) {
  constexpr std::size_t most = 20;
  std::vector<std::string> lines;
  for (std::string line : split(log, '\n')) {
    if (!line.starts_with("ptxas") || line.starts_with("ptxas info") || lines.size() == most)
      continue;
    if (const std::size_t at = line.find(input + ","); at != none)
      line.replace(at, input.size() + 1, "at PTX");
    lines.push_back(std::move(line));
  }
  return join(lines, "\n");
}

// An archive with the cubin and the log, or with the errors.
std::string ask(const Tool& tool, std::vector<std::string> arguments, std::string_view ptx,
                const std::vector<std::string>& probe_arguments) {
  const TemporaryFolder work;
  const fs::path input = work.path() / "entries.ptx";
  const fs::path output = work.path() / "entries.cubin";
  write_file(input, ptx);
  arguments.insert(arguments.end(), {"-o", output, input});
  const ProcessResult result = tool.run(arguments);
  std::string answer;
  if (result.status == 0) {
    append_record(answer, "cubin", tool.read_output(output));
    append_record(answer, "log", result.output);
  } else {
    tool.require_working(probe_arguments, "empty.ptx", empty_kernel);
    append_record(answer, "errors", complaints(result.output, input));
  }
  return answer;
}

std::optional<Assembled> assemble(const Tool& tool, const std::vector<std::string>& arguments,
                                  const std::vector<std::string>& probe_arguments,
                                  const std::string& name, std::string_view ptx) {
  const CacheSlot slot(tool.cache_folder(),
                       fmt::format("{}{}{}", tool.identity(), with_named_files(arguments), ptx),
                       {});
  std::optional<std::string> answer = slot.find();
  if (!answer) slot.store(answer.emplace(ask(tool, arguments, ptx, probe_arguments)), {});

  Archive records = read_archive(*answer);
  if (records.contains("cubin"))
    return Assembled{std::string(records["cubin"]), parse_resources(records["log"])};
  const std::string_view errors = records["errors"];
  const bool is_too_old =
      has(errors, "Unsupported .version") || has(errors, "for option 'gpu-name'");
  if (errors.empty() || is_too_old) return std::nullopt;
  throw InputError(fmt::format("{} does not assemble, so no GPU would run it:\n{}", name, errors));
}

}  // namespace

std::optional<Assembled> assemble_ptx(const std::string& name, std::string_view ptx, int arch,
                                      const fs::path& cache_folder) {
  const std::optional<std::string> ptxas = find_cuda_tool("ptxas");
  const ptx::Target target = ptx::target_of(ptx).value_or(ptx::Target{});
  // Code for a later architecture is sound, and the device says that it cannot run it.
  if (!ptxas || target.arch > arch) return std::nullopt;
  const std::string gpu = std::to_string(arch) + (target.arch == arch ? target.suffix : "");
  return assemble(Tool(*ptxas, cache_folder), {"-v", "-arch=sm_" + gpu}, {"-arch=sm_75"}, name,
                  ptx);
}

std::optional<Assembled> assemble_with(const Tool& nvcc, std::vector<std::string> flags,
                                       const std::string& name, std::string_view ptx) {
  flags.insert(flags.end(), {"-cubin", "--resource-usage"});
  return assemble(nvcc, flags, {"-cubin", "-arch=sm_75"}, name, ptx);
}

std::map<std::string, Assembled::Resources> parse_resources(std::string_view log) {
  std::map<std::string, Assembled::Resources> kernels;
  std::string kernel;
  for (const std::string& line : split(log, '\n')) {
    const std::vector<std::string> quoted = split(line, '\'');
    if (has(line, "Compiling entry function") && quoted.size() > 1) kernel = quoted[1];
    if (kernel.empty() || !has(line, ": Used ")) continue;
    kernels[std::exchange(kernel, "")] = {static_cast<unsigned>(number_before(line, " registers")),
                                          number_before(line, " bytes smem")};
  }
  return kernels;
}

}  // namespace halfcheck
