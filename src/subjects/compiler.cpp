#include "subjects/compiler.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "subjects/bindings.hpp"
#include "subjects/host_variables.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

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
constexpr std::string_view stand_ins = "stand-ins";  // A folder, for PyTorch's headers.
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

// The manifest's flags, after those of ours that they do not replace. `kind` is compute or sm.
std::vector<std::string> flags_for(const Source& source, std::string_view kind, int arch) {
  const bool sets_arch = std::ranges::any_of(source.flags, [](const std::string& flag) {
    return flag.starts_with("-arch") || flag.starts_with("--gpu-architecture") ||
           flag.starts_with("-gencode") || flag.starts_with("--generate-code");
  });
  std::vector<std::string> flags = {"-lineinfo"};
  if (!sets_arch) {
    const bool is_specific = source.permissive && arch == 90;
    flags.push_back(is_specific && kind == "sm"
                        ? "-gencode=arch=compute_90a,code=sm_90a"
                        : fmt::format("-arch={}_{}{}", kind, arch, is_specific ? "a" : ""));
  }
  if (source.permissive)
    flags.insert(flags.end(), {"--expt-relaxed-constexpr", "--extended-lambda"});
  flags.insert(flags.end(), source.flags.begin(), source.flags.end());
  return flags;
}

// An entry that ends with its parameter types, as "scale(float*, int)" does, picks an overload.
std::string address_of(const std::string& entry) {
  int depth = 0;
  for (std::size_t i = entry.size(); entry.ends_with(')') && i-- > 0;) {
    depth += static_cast<int>(entry[i] == ')') - static_cast<int>(entry[i] == '(');
    if (depth > 0) continue;
    return fmt::format("static_cast<void (*){}>(&{})", entry.substr(i), entry.substr(0, i));
  }
  return '&' + entry;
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
    text += fmt::format("#line 1 \"{}\"\n__device__ void* {}{} = (void*){};\n", entry_origin,
                        marker, number++, address_of(entry));
  }
  return text;
}

// As #define lines, since nvcc would split a -D at its commas.
std::string definitions(const Source& source) {
  std::string text(source.variables.empty() ? "" : variable_setters);
  for (const auto& [name, value] : source.defines)
    text += fmt::format("#define {} {}\n", name, value);
  return text;
}

void write_wrapper(const fs::path& path, const Source& source,
                   const std::set<std::string>& entries) {
  const std::string file = fs::absolute(source.file);
  if (file.find_first_of("\"\n") != none) {
    throw InputError(file + ": nvcc cannot include a path with a quote or a line break");
  }
  write_file(path, fmt::format("{}#include \"{}\"\n{}", definitions(source), file,
                               instantiations(entries)));
}

std::vector<std::string> with(std::vector<std::string> arguments,
                              const std::vector<std::string>& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
  return arguments;
}

std::vector<std::string> include_flags(const Source& source) {
  std::vector<std::string> flags;
  flags.reserve(source.include_paths.size());
  for (const fs::path& path : source.include_paths)
    flags.push_back("-I" + fs::absolute(path).string());
  return flags;
}

void require_success(const Source& source, const ProcessResult& result,
                     std::string_view note = "") {
  if (result.status == 0) return;
  const std::string said = result.log + result.output;
  const std::string message = said.substr(0, said.find_last_not_of('\n') + 1);
  if (result.status > 128) throw CannotRun("nvcc was ended by a signal\n" + message);
  throw InputError(fmt::format("{} does not compile:\n{}{}", source.file.string(), message, note));
}

// Asking nvcc takes longer than a small launch, so its answer is kept while its file is the same.
std::string version_of(const std::string& nvcc, const fs::path& cache_folder) {
  const std::string stamp = file_stamp(nvcc);
  const CacheSlot slot(
      stamp.empty() || cache_folder.empty() ? fs::path() : cache_folder / "versions",
      stamp + environment("CUDA_HOME") + environment("PATH"), {});
  if (std::optional<std::string> cached = slot.find()) return *std::move(cached);
  const ProcessResult version = run_process({nvcc, "--version"}, time_limit);
  if (version.status != 0) throw CannotRun(nvcc + " does not run: " + version.log);
  slot.store(version.output, {});
  return version.output;
}

// A file that was reached from the source's folder is spelled relative to that folder.
fs::path within(const fs::path& project, const std::string& file) {
  const std::string prefix = (project / "").string();
  return file.starts_with(prefix) ? file.substr(prefix.size()) : file;
}

std::string portable_name(const fs::path& project, const std::string& file) {
  const fs::path path = within(project, file);
  if (path.is_relative() || file.starts_with("/usr/include/")) return path;
  const std::size_t include = file.rfind("/include/");
  if (include == none) return path.filename();
  // The emulator knows the toolkit's headers by this detour, and looks past them for a user's line.
  std::error_code unreadable;
  const bool is_toolkit =
      fs::exists(file.substr(0, include) + "/include/cuda_runtime.h", unreadable);
  return (is_toolkit ? "cuda/bin/.." : "") + file.substr(is_toolkit ? include : include + 1);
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
  identity_ = "format 1\n" + version_of(nvcc_, cache_folder_);
  for (const char* variable :
       {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"}) {
    identity_ += environment(variable) + '\n';
  }
}

std::string Compiler::to_ptx(const Source& source, const std::set<std::string>& entries,
                             int arch) const {
  const fs::path file = fs::absolute(source.file);
  const fs::path project = file.parent_path();
  const std::vector<std::string> flags = flags_for(source, "compute", arch);
  std::string command =
      fmt::format("{}{}\n{}{}\n{}", identity_, fmt::join(flags, "\n"), definitions(source),
                  file.filename().string(), instantiations(entries));
  for (const fs::path& path : source.include_paths) {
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
  write_wrapper(wrapper, source, entries);
  const auto arguments = with(with(flags, include_flags(source)), {wrapper});
  const ProcessResult result = attempt(with(arguments, {"-MD", "-MF", rule, "-ptx", "-o", output}));
  if (result.status != 0) {
    // Host code never runs, so it need not compile: it may want PyTorch, or another toolkit.
    if (result.status > 128 || !source.permissive) require_success(source, result);
    const fs::path device_code = work.path() / "entries.cup";
    write_file(device_code, without_host_code(preprocess(source, arguments, work.path())));
    const ProcessResult retry = attempt(with(flags, {"-ptx", "-o", output, device_code}));
    if (retry.status != 0 && !missing_binding_header(result.log)) require_success(source, result);
    require_success(source, retry,
                    "\nPyTorch's headers were not found, so host code that uses them was left out. "
                    "If a kernel needs them, list their folders in 'include'.");
    require_success(
        source, attempt(with(arguments, {"-isystem", work.path() / stand_ins, "-M", "-MF", rule})));
  }

  std::string ptx = tidy_ptx(read_text_file(output, largest_output), entries, project);
  std::vector<fs::path> files = files_read(read_text_file(rule, largest_output), project);
  std::erase_if(files, [&](const fs::path& path) {
    return (project / path).string().starts_with(work.path().string());
  });
  slot.store(ptx, files);
  return ptx;
}

std::string Compiler::to_cubin(const Source& source, std::string_view ptx, int arch) const {
  const std::vector<std::string> arguments = flags_for(source, "sm", arch);
  const CacheSlot slot(cache_folder_,
                       fmt::format("{}{}\n{}", identity_, fmt::join(arguments, "\n"), ptx), {});
  if (std::optional<std::string> cached = slot.find()) return *std::move(cached);

  const TemporaryFolder work;
  const fs::path input = work.path() / "entries.ptx";
  const fs::path output = work.path() / "entries.cubin";
  write_file(input, ptx);
  require_success(source, attempt(with(arguments, {"-cubin", "-o", output, input})));

  std::string cubin = read_text_file(output, largest_output);
  slot.store(cubin, {});
  return cubin;
}

std::string Compiler::preprocess(const Source& source, int arch) const {
  const TemporaryFolder work;
  const fs::path wrapper = work.path() / "entries.cu";
  write_wrapper(wrapper, source, {});
  const auto flags = with(flags_for(source, "compute", arch), include_flags(source));
  return preprocess(source, with(flags, {wrapper}), work.path());
}

ProcessResult Compiler::attempt(const std::vector<std::string>& arguments) const {
  return run_process(with({nvcc_}, arguments), time_limit);
}

std::string Compiler::preprocess(const Source& source, const std::vector<std::string>& arguments,
                                 const fs::path& work) const {
  const fs::path headers = work / stand_ins;
  const fs::path output = work / "entries.ii";
  while (true) {
    const ProcessResult result =
        attempt(with(arguments, {"-isystem", headers, "-E", "-o", output}));
    const std::optional<std::string> header = missing_binding_header(result.log);
    if (!header || exists(headers / *header)) {
      require_success(source, result);
      return read_text_file(output, largest_output);
    }
    create_directories((headers / *header).parent_path());
    write_file(headers / *header, binding_header_stand_in);
  }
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
