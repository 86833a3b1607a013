#include "subjects/compiler.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_output = 1 << 30;
constexpr std::chrono::minutes time_limit(30);
constexpr std::string_view marker = "halfcheck_entry_";
constexpr std::string_view name_note = "// kernel ";
// Where nvcc says that a mistake in an entry's name is.
constexpr std::string_view entry_origin = "entry in the manifest";
constexpr auto none = std::string::npos;

std::string find_nvcc() {
  if (std::string chosen = environment("HALFCHECK_NVCC"); !chosen.empty()) return chosen;
  std::vector<std::string> places = split(environment("PATH"), ':');
  places.push_back(fs::path(HALFCHECK_BUILD_NVCC).parent_path());
  for (const std::string& place : places) {
    if (access((place + "/nvcc").c_str(), X_OK) == 0) return place + "/nvcc";
  }
  throw CannotRun("a .cu source needs nvcc: put it on PATH, or set HALFCHECK_NVCC");
}

void write_file(const fs::path& path, std::string_view text) {
  OutputFile file(path);
  file.write(text);
  file.commit();
}

// The manifest's flags, after those of ours that they do not replace.
std::vector<std::string> flags_for(const Source& source, const std::string& arch_flag) {
  const bool sets_arch = std::ranges::any_of(source.flags, [](const std::string& flag) {
    return flag.starts_with("-arch") || flag.starts_with("--gpu-architecture") ||
           flag.starts_with("-gencode") || flag.starts_with("--generate-code");
  });
  std::vector<std::string> flags = {"-lineinfo"};
  if (!sets_arch) flags.push_back(arch_flag);
  flags.insert(flags.end(), source.flags.begin(), source.flags.end());
  return flags;
}

// Taking a kernel's address instantiates it, and leaves its mangled name in the PTX.
std::string instantiations(const std::set<std::string>& entries) {
  const std::string all = fmt::format("{}", fmt::join(entries, " "));
  std::string text;
  for (const auto& [type, header] : {std::pair{"__half", "fp16"},
                                     {"__nv_bfloat16", "bf16"},
                                     {"__nv_fp8", "fp8"},
                                     {"__nv_fp6", "fp6"},
                                     {"__nv_fp4", "fp4"}}) {
    if (all.find(type) != none) text += fmt::format("#include <cuda_{}.h>\n", header);
  }
  int number = 0;
  for (const std::string& entry : entries) {
    text += fmt::format("#line 1 \"{}\"\n__device__ void* {}{} = (void*)&{};\n", entry_origin,
                        marker, number++, entry);
  }
  return text;
}

// As #define lines, since nvcc would split a -D at its commas.
std::string definitions(const Source& source) {
  std::string text;
  for (const auto& [name, value] : source.defines)
    text += fmt::format("#define {} {}\n", name, value);
  return text;
}

// A file that was reached from the source's folder is spelled relative to that folder.
fs::path within(const fs::path& project, const std::string& file) {
  const std::string prefix = (project / "").string();
  return file.starts_with(prefix) ? file.substr(prefix.size()) : file;
}

std::string portable_name(const fs::path& project, const std::string& file) {
  const fs::path path = within(project, file);
  if (path.is_relative()) return path;
  const std::size_t include = file.rfind("/include/");
  return include != none ? file.substr(include + 1) : path.filename().string();
}

// Turns the addresses that instantiations() took into notes, and makes file names portable.
std::string tidy_ptx(const std::string& raw, const std::set<std::string>& entries,
                     const fs::path& project) {
  const std::vector<std::string> numbered(entries.begin(), entries.end());
  std::string ptx;
  std::istringstream lines(raw);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t at = line.find(marker);
    const std::size_t equals = line.find(" = ");
    if (at != none && equals != none) {
      line = fmt::format("{}{} is {}", name_note,
                         line.substr(equals + 3, line.rfind(';') - equals - 3),
                         numbered.at(std::stoul(line.substr(at + marker.size()))));
    } else if (line.starts_with("\t.file")) {
      const std::size_t start = line.find('"') + 1;
      const std::size_t size = line.rfind('"') - start;
      line.replace(start, size, portable_name(project, line.substr(start, size)));
    }
    ptx += line + '\n';
  }
  return ptx;
}

// nvcc writes a make rule with one file a line. The first line names only our own files.
std::vector<fs::path> files_read(const std::string& rule, const fs::path& project) {
  std::vector<fs::path> files;
  for (std::string line : split(rule.substr(rule.find('\n') + 1), '\n')) {
    if (line.ends_with(" \\")) line.resize(line.size() - 2);
    for (std::size_t at = 0; (at = line.find("\\ ", at)) != none;) line.erase(at, 1);
    if (line != entry_origin) files.push_back(within(project, fs::absolute(line)));
  }
  return files;
}

}  // namespace

bool Source::is_ptx() const { return lowercase(file.extension().string()) == ".ptx"; }

Compiler::Compiler(fs::path cache_folder)
    : cache_folder_(std::move(cache_folder)), nvcc_(find_nvcc()) {
  const ProcessResult version = run_process({nvcc_, "--version"}, time_limit);
  if (version.status != 0) throw CannotRun(nvcc_ + " does not run: " + version.log);
  identity_ = "format 1\n" + version.output;
  for (const char* variable :
       {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"}) {
    identity_ += environment(variable) + '\n';
  }
}

std::string Compiler::to_ptx(const Source& source, const std::set<std::string>& entries,
                             int arch) const {
  const fs::path file = fs::absolute(source.file);
  const fs::path project = file.parent_path();
  if (file.string().find_first_of("\"\n") != none) {
    throw InputError(file.string() + ": nvcc cannot include a path with a quote or a line break");
  }
  std::vector<std::string> arguments = flags_for(source, fmt::format("-arch=compute_{}", arch));
  std::string command =
      fmt::format("{}{}\n{}{}\n{}", identity_, fmt::join(arguments, "\n"), definitions(source),
                  file.filename().string(), instantiations(entries));
  for (const fs::path& path : source.include_paths) {
    arguments.push_back("-I" + fs::absolute(path).string());
    command += within(project, fs::absolute(path)).string() + '\n';
  }
  // A flag may hold a path that is relative to the working folder.
  if (!source.flags.empty()) command += fs::current_path();

  const CacheSlot slot(cache_folder_, command + read_text_file(source.file, largest_output),
                       project);
  if (std::optional<std::string> cached = slot.find()) return *std::move(cached);

  const TemporaryFolder work;
  const fs::path wrapper = work.path() / "entries.cu";
  const fs::path output = work.path() / "entries.ptx";
  const fs::path rule = work.path() / "entries.d";
  write_file(wrapper, fmt::format("{}#include \"{}\"\n{}", definitions(source), file.string(),
                                  instantiations(entries)));
  arguments.insert(arguments.end(), {"-ptx", "-MD", "-MF", rule, "-o", output, wrapper});
  run(source, std::move(arguments));

  std::string ptx = tidy_ptx(read_text_file(output, largest_output), entries, project);
  slot.store(ptx, files_read(read_text_file(rule, largest_output), project));
  return ptx;
}

std::string Compiler::to_cubin(const Source& source, std::string_view ptx, int arch) const {
  std::vector<std::string> arguments = flags_for(source, fmt::format("-arch=sm_{}", arch));
  const CacheSlot slot(cache_folder_,
                       fmt::format("{}{}\n{}", identity_, fmt::join(arguments, "\n"), ptx), {});
  if (std::optional<std::string> cached = slot.find()) return *std::move(cached);

  const TemporaryFolder work;
  const fs::path input = work.path() / "entries.ptx";
  const fs::path output = work.path() / "entries.cubin";
  write_file(input, ptx);
  arguments.insert(arguments.end(), {"-cubin", "-o", output, input});
  run(source, std::move(arguments));

  std::string cubin = read_text_file(output, largest_output);
  slot.store(cubin, {});
  return cubin;
}

void Compiler::run(const Source& source, std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), nvcc_);
  const ProcessResult result = run_process(arguments, time_limit);
  if (result.status == 0) return;
  const std::string said = result.log + result.output;
  const std::string message = said.substr(0, said.find_last_not_of('\n') + 1);
  if (result.status > 128) throw CannotRun("nvcc was ended by a signal\n" + message);
  throw InputError(fmt::format("{} does not compile:\n{}", source.file.string(), message));
}

std::map<std::string, std::string> mangled_names(std::string_view ptx) {
  std::map<std::string, std::string> names;
  for (std::size_t at = 0; (at = ptx.find(name_note, at)) != none;) {
    at += name_note.size();
    const std::string_view note = ptx.substr(at, ptx.find('\n', at) - at);
    const std::size_t is = note.find(" is ");
    if (is != none) names[std::string(note.substr(is + 4))] = note.substr(0, is);
  }
  return names;
}

}  // namespace halfcheck
