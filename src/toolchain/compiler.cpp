#include "toolchain/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "ptx/outline.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "toolchain/archive.hpp"
#include "toolchain/bindings.hpp"
#include "toolchain/header_search.hpp"
#include "toolchain/host_variables.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_output = 1 << 30;
constexpr std::string_view marker = "halfcheck_entry_";
constexpr std::string_view name_note = "// kernel ";
// Where nvcc says that a mistake in an entry's name is.
constexpr std::string_view entry_origin = "entry in the manifest";
constexpr std::string_view stand_ins = "stand-ins";  // A folder, for PyTorch's headers.
// Cached in place of a result where we cannot tell which headers the preprocessor looks for.
// Results are then known by the text that it gives.
constexpr std::string_view ask_preprocessor = "ask the preprocessor";
constexpr auto none = std::string::npos;

std::string find_nvcc() {
  if (std::optional<std::string> nvcc = find_cuda_tool("nvcc")) return *std::move(nvcc);
  throw CannotRun("a .cu source needs nvcc: put it on PATH, or set HALFCHECK_NVCC");
}

bool sets_arch(const Source& source) {
  return std::ranges::any_of(source.flags, [](const std::string& flag) {
    return flag.starts_with("-arch") || flag.starts_with("--gpu-architecture") ||
           flag.starts_with("-gencode") || flag.starts_with("--generate-code");
  });
}

// The manifest's flags, after those of ours that they do not replace. `kind` is compute or sm.
std::vector<std::string> flags_for(const Source& source, std::string_view kind, int arch) {
  std::vector<std::string> flags = {"-lineinfo"};
  if (!sets_arch(source)) {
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
  write_file(path, fmt::format("{}{}#include \"{}\"\n{}", binding_switches, definitions(source),
                               file, instantiations(entries)));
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

// nvcc writes a make rule with one file a line. The first line names only our own files, and a name
// from a #line directive need not be a file's.
std::vector<fs::path> files_read(const std::string& rule, const fs::path& work) {
  std::vector<fs::path> files;
  for (std::string line : split(rule.substr(rule.find('\n') + 1), '\n')) {
    if (line.ends_with(" \\")) line.resize(line.size() - 2);
    for (std::size_t at = 0; (at = line.find("\\ ", at)) != none;) line.erase(at, 1);
    std::error_code absent;
    if (fs::is_regular_file(line, absent) && !line.starts_with(work.string()))
      files.push_back(fs::absolute(line));
  }
  return files;
}

// All the flags, with the contents of the files that they name.
std::string flags_text(const Source& source) {
  return with_named_files(with(flags_in_environment(), source.flags)) + definitions(source);
}

std::string digest_of_users_code(const Source& source, const std::vector<fs::path>& files,
                                 const HeaderSearch& search) {
  std::string code = flags_text(source) + read_text_file(source.file, largest_output);
  for (const fs::path& file : files) {
    if (search.is_users(file)) code += digest(read_text_file(file, largest_output));
  }
  return digest(code);
}

// Line markers name the folders of this run.
std::string without_line_markers(std::string_view preprocessed) {
  std::vector<std::string> lines = split(preprocessed, '\n');
  std::erase_if(lines, [](const std::string& line) { return line.starts_with("# "); });
  return join(lines, "\n");
}

// Only targets such as sm_90a lift this limit. That is halfcheck's default, but not nvcc's, so a
// user's own build would fail unless it is for sm_90a too, as it must be with wgmma.
void check_static_shared(const Source& source, std::string_view ptx, const Assembled& assembled) {
  constexpr std::size_t most_bytes = 48 << 10;
  if (sets_arch(source)) return;
  for (const auto& [entry, symbol] : mangled_names(ptx)) {
    const auto used = assembled.kernels.find(symbol);
    if (used == assembled.kernels.end() || used->second.static_shared_bytes <= most_bytes) continue;
    if (ptx::has_instruction(ptx, "wgmma.")) return;
    throw InputError(fmt::format(
        R"({}: {} has {} bytes of static shared memory, and a kernel may have {}. Make it dynamic, )"
        R"(or add "flags": ["-arch=sm_90a"] if that is how you build it)",
        source.file.string(), entry,
        grouped(static_cast<std::int64_t>(used->second.static_shared_bytes)), grouped(most_bytes)));
  }
}

}  // namespace

bool Source::is_ptx() const { return lowercase(file.extension().string()) == ".ptx"; }

Compiler::Compiler(fs::path cache_folder) : nvcc_(find_nvcc(), std::move(cache_folder)) {}

Compiled Compiler::to_ptx(const Source& source, const std::set<std::string>& entries,
                          int arch) const {
  const fs::path file = fs::absolute(source.file);
  const fs::path project = file.parent_path();
  std::string command = fmt::format(
      "{}{}\n{}{}\n{}", nvcc_.identity(), fmt::join(flags_for(source, "compute", arch), "\n"),
      flags_text(source), file.filename().string(), instantiations(entries));
  for (const fs::path& path : source.include_paths) {
    command += within(project, fs::absolute(path)).string() + '\n';
  }
  // A flag may hold a path that is relative to the working folder.
  if (!source.flags.empty() || !flags_in_environment().empty()) command += fs::current_path();
  command += read_text_file(source.file, largest_output);

  const CacheSlot slot(nvcc_.cache_folder(), command, project);
  std::optional<std::string> result = slot.find();
  std::optional<CacheSlot> by_text;
  if (result == ask_preprocessor) {
    result = by_text
                 .emplace(nvcc_.cache_folder(),
                          command + without_line_markers(preprocess(source, arch)), project)
                 .find();
  }
  if (!result) result = compile(source, entries, arch, by_text.value_or(slot), by_text.has_value());
  Archive records = read_archive(*result);
  return {std::string(records["ptx"]), std::string(records["source"])};
}

std::string Compiler::compile(const Source& source, const std::set<std::string>& entries, int arch,
                              const CacheSlot& slot, bool is_keyed_by_text) const {
  const TemporaryFolder work;
  const fs::path project = fs::absolute(source.file).parent_path();
  const fs::path wrapper = work.path() / "entries.cu";
  const fs::path output = work.path() / "entries.ptx";
  const fs::path rule = work.path() / "entries.d";
  write_wrapper(wrapper, source, entries);
  const std::vector<std::string> flags = flags_for(source, "compute", arch);
  const auto arguments = with(with(flags, include_flags(source)), {wrapper});
  const ProcessResult result = nvcc_.run(
      with(arguments, {std::string(HeaderSearch::flag), "-MD", "-MF", rule, "-ptx", "-o", output}));
  if (result.status != 0) {
    // Host code never runs, so it need not compile: it may want PyTorch, or another toolkit.
    if (!source.permissive) require_success(source, arch, result);
    const fs::path device_code = work.path() / "entries.cup";
    const auto sparing = with(arguments, binding_folders_as_system(source.include_paths));
    write_file(device_code, without_host_code(preprocess(source, arch, sparing, work.path())));
    const ProcessResult retry = nvcc_.run(with(flags, {"-ptx", "-o", output, device_code}));
    if (retry.status != 0 && !missing_binding_header(result.output))
      require_success(source, arch, result);
    require_success(source, arch, retry,
                    "\nPyTorch's headers were not found, so host code that uses them was left out. "
                    "If a kernel needs them, list their folders in 'include'.");
    require_success(
        source, arch,
        nvcc_.run(with(arguments, {"-isystem", work.path() / stand_ins, "-M", "-MF", rule})));
  }

  std::string archive;
  append_record(archive, "ptx", tidy_ptx(nvcc_.read_output(output), entries, project));
  std::vector<fs::path> files = files_read(nvcc_.read_output(rule), work.path());
  const HeaderSearch search(result.output, files, flags_text(source));
  append_record(archive, "source", digest_of_users_code(source, files, search));

  for (fs::path& file : files) file = within(project, file);
  std::set<fs::path> places;
  for (const fs::path& place : search.places()) places.insert(within(project, place));
  const bool is_foreseeable = search.is_known() && !search.has_computed_name();
  slot.store(is_foreseeable || is_keyed_by_text ? archive : ask_preprocessor, files, places);
  return archive;
}

std::optional<Assembled> Compiler::assemble(const Source& source, std::string_view ptx,
                                            int arch) const {
  std::optional<Assembled> assembled =
      assemble_with(nvcc_, flags_for(source, "sm", arch), source.file, ptx);
  if (!assembled) assembled = assemble_ptx(source.file, ptx, arch, nvcc_.cache_folder());
  if (assembled) check_static_shared(source, ptx, *assembled);
  return assembled;
}

std::string Compiler::preprocess(const Source& source, int arch) const {
  const TemporaryFolder work;
  const fs::path wrapper = work.path() / "entries.cu";
  write_wrapper(wrapper, source, {});
  const auto flags = with(flags_for(source, "compute", arch), include_flags(source));
  return preprocess(source, arch, with(flags, {wrapper}), work.path());
}

void Compiler::require_success(const Source& source, int arch, const ProcessResult& result,
                               std::string_view note) const {
  if (result.status == 0) return;
  nvcc_.require_working({"-ptx", fmt::format("-arch=compute_{}", arch)}, "empty.cu",
                        "__global__ void k() {}\n");
  constexpr std::size_t longest = 1 << 16;
  const std::string said = HeaderSearch::without_folder_list(result.output).substr(0, longest);
  throw InputError(fmt::format("{} does not compile:\n{}{}", source.file.string(),
                               said.substr(0, said.find_last_not_of('\n') + 1), note));
}

std::string Compiler::preprocess(const Source& source, int arch,
                                 const std::vector<std::string>& arguments,
                                 const fs::path& work) const {
  const fs::path headers = work / stand_ins;
  const fs::path output = work / "entries.ii";
  while (true) {
    const ProcessResult result =
        nvcc_.run(with(arguments, {"-isystem", headers, "-E", "-o", output}));
    const std::optional<std::string> header = missing_binding_header(result.output);
    if (!header || exists(headers / *header)) {
      require_success(source, arch, result);
      return nvcc_.read_output(output);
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
