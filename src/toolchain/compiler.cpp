#include "toolchain/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "ptx/outline.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"
#include "toolchain/archive.hpp"
#include "toolchain/bindings.hpp"
#include "toolchain/header_search.hpp"
#include "toolchain/host_variables.hpp"
#include "toolchain/launcher_text.hpp"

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

fs::path project_of(const Source& source) { return fs::absolute(source.file).parent_path(); }

std::string target_for(const Source& source, int arch) {
  return std::to_string(arch) + (source.permissive && arch == 90 ? "a" : "");
}

// The manifest's flags, after those of ours that they do not replace. `kind` is compute or sm.
std::vector<std::string> flags_for(const Source& source, std::string_view kind, int arch) {
  std::vector<std::string> flags = {"-lineinfo"};
  if (!sets_arch(source)) {
    const std::string target = target_for(source, arch);
    flags.push_back(target.ends_with('a') && kind == "sm"
                        ? fmt::format("-gencode=arch=compute_{0},code=sm_{0}", target)
                        : fmt::format("-arch={}_{}", kind, target));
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

std::string type_headers(const std::set<std::string>& entries) {
  const std::string all = fmt::format("{}", fmt::join(entries, " "));
  std::string text;
  for (const auto& [type, header] : {std::pair{"__half", "fp16"},
                                     {"__nv_bfloat16", "bf16"},
                                     {"__nv_fp8", "fp8"},
                                     {"__nv_fp6", "fp6"},
                                     {"__nv_fp4", "fp4"}}) {
    if (all.find(type) != none) text += fmt::format("#include <cuda_{}.h>\n", header);
  }
  return text;
}

// Taking a kernel's address instantiates it, and leaves its mangled name in the PTX.
std::string instantiations(const std::set<std::string>& entries) {
  std::string text = type_headers(entries);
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

void write_wrapper(const fs::path& path, const Source& source, std::string_view before,
                   std::string_view after) {
  std::string includes;
  for (const fs::path& each : source.files()) {
    const std::string file = fs::absolute(each);
    if (file.find_first_of("\"\n") != none)
      throw InputError(file + ": nvcc cannot include a path with a quote or a line break");
    includes += fmt::format("#include \"{}\"\n", file);
  }
  write_file(path, fmt::format("{}{}{}{}{}", before, binding_switches, definitions(source),
                               includes, after));
}

template <class Item>
std::vector<Item> with(std::vector<Item> items,
                       const std::type_identity_t<std::vector<Item>>& more) {
  items.insert(items.end(), more.begin(), more.end());
  return items;
}

// The loader must look where the linker did: in the toolkit, and in each folder of the flags.
std::vector<std::string> library_folder_flags(const Source& source) {
  std::error_code absent;
  const fs::path toolkit = fs::canonical(find_nvcc(), absent).parent_path().parent_path();
  std::vector<fs::path> folders = {toolkit / "lib", toolkit / "lib64"};
  for (std::size_t i = 0; i < source.flags.size(); ++i) {
    const std::string& flag = source.flags[i];
    if (flag.starts_with("-L") && flag.size() > 2) folders.emplace_back(flag.substr(2));
    if (flag == "-L" && i + 1 < source.flags.size()) folders.emplace_back(source.flags[i + 1]);
  }
  std::vector<std::string> flags;
  for (const fs::path& folder : folders) {
    if (!fs::is_directory(folder, absent)) continue;
    const std::string path = fs::absolute(folder);
    flags.insert(flags.end(), {"-L" + path, "-Xlinker=-rpath,\"" + path + '"'});
  }
  return flags;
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
  std::map<std::string, std::string> symbols = mangled_names(ptx);
  if (symbols.empty()) {  // A launcher may use any of its library's kernels.
    for (const auto& [symbol, used] : assembled.kernels)
      symbols[demangled(symbol).value_or(symbol)] = symbol;
  }
  for (const auto& [entry, symbol] : symbols) {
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

std::vector<fs::path> Source::files() const { return with(std::vector{file}, further_files); }

bool Source::is_ptx() const { return lowercase(file.extension().string()) == ".ptx"; }

Compiler::Compiler(fs::path cache_folder) : nvcc_(find_nvcc(), std::move(cache_folder)) {}

// One run of nvcc.
struct Compiler::Job {
  const Source& source;
  int arch;
  std::vector<std::string> flags;
  std::vector<std::string> output_flags = {"-ptx"};
  std::string text_after;         // The source.
  std::set<std::string> entries;  // That this text instantiates, for PTX.

  bool is_library() const { return output_flags.front() != "-ptx"; }
  std::string text_before() const { return std::string(is_library() ? launcher_prelude() : ""); }
};

Compiled Compiler::to_ptx(const Source& source, const std::set<std::string>& entries,
                          int arch) const {
  return through_cache({.source = source,
                        .arch = arch,
                        .flags = flags_for(source, "compute", arch),
                        .text_after = instantiations(entries),
                        .entries = entries});
}

Compiled Compiler::to_library(const Source& source, const std::set<std::string>& entries, int arch,
                              bool with_machine_code) const {
  std::vector<std::string> flags = flags_for(source, "compute", arch);
  if (!sets_arch(source)) {
    const std::string target = target_for(source, arch);
    flags.push_back(with_machine_code ? fmt::format("-code=sm_{0},compute_{0}", target)
                                      : "-code=compute_" + target);
  }
  return through_cache({source, arch, flags,
                        with(launcher_link_flags(), library_folder_flags(source)),
                        type_headers(entries) + launcher_functions(entries)});
}

Compiled Compiler::through_cache(const Job& job) const {
  const Source& source = job.source;
  const fs::path project = project_of(source);
  std::string command =
      fmt::format("{}{}\n{}{}\n{}", nvcc_.identity(), fmt::join(job.flags, "\n"),
                  flags_text(source), source.file.filename().string(), job.text_after);
  for (const fs::path& path : with(source.include_paths, source.further_files)) {
    command += within(project, fs::absolute(path)).string() + '\n';
  }
  // A library names its files by their whole paths.
  if (job.is_library()) command += job.text_before() + join(job.output_flags) + project.string();
  // A flag may hold a path that is relative to the working folder.
  if (!source.flags.empty() || !flags_in_environment().empty()) command += fs::current_path();
  command += read_text_file(source.file, largest_output);

  const CacheSlot slot(nvcc_.cache_folder(), command, project);
  std::optional<std::string> result = slot.find();
  std::optional<CacheSlot> by_text;
  if (result == ask_preprocessor) {
    result = by_text
                 .emplace(nvcc_.cache_folder(),
                          command + without_line_markers(preprocess(source, job.arch)), project)
                 .find();
  }
  if (!result) result = compile(job, by_text.value_or(slot), by_text.has_value());
  Archive records = read_archive(*result);
  return {std::string(records["ptx"]), std::string(records["library"]),
          std::string(records["source"])};
}

std::string Compiler::compile(const Job& job, const CacheSlot& slot, bool is_keyed_by_text) const {
  const Source& source = job.source;
  const TemporaryFolder work;
  const fs::path project = project_of(source);
  const fs::path wrapper = work.path() / "entries.cu";
  const fs::path output = work.path() / "entries.out";
  const fs::path rule = work.path() / "entries.d";
  write_wrapper(wrapper, source, job.text_before(), job.text_after);
  const auto arguments = with(with(job.flags, include_flags(source)), {wrapper});
  const ProcessResult result =
      nvcc_.run(with(with(arguments, job.output_flags),
                     {std::string(HeaderSearch::flag), "-MD", "-MF", rule, "-o", output}));
  if (result.status != 0) {
    // Host code that never runs need not compile: it may want PyTorch, or another toolkit.
    if (!source.permissive) require_success(job, result);
    const ProcessResult retry = compile_without_host_code(job, arguments, output);
    if (retry.status != 0 && !missing_binding_header(result.output)) require_success(job, result);
    require_success(job, retry,
                    "\nPyTorch's headers were not found, so host code that uses them was left out. "
                    "If a kernel or a launcher needs them, list their folders in 'include'.");
    require_success(
        job, nvcc_.run(with(arguments, {"-isystem", work.path() / stand_ins, "-M", "-MF", rule})));
  }

  std::string archive;
  const std::string code = nvcc_.read_output(output);
  if (job.is_library()) {
    append_record(archive, "library", code);
  } else {
    append_record(archive, "ptx", tidy_ptx(code, job.entries, project));
  }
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

ProcessResult Compiler::compile_without_host_code(const Job& job,
                                                  const std::vector<std::string>& arguments,
                                                  const fs::path& output) const {
  const fs::path work = output.parent_path();
  const auto sparing = with(arguments, binding_folders_as_system(job.source.include_paths));
  const auto command = with(with(job.flags, job.output_flags), {"-o", output});
  write_file(work / "device.cup", without_host_code(preprocess(job, sparing, work)));
  if (!job.is_library()) return nvcc_.run(with(command, {work / "device.cup"}));

  // The host's compiler needs a text of its own. Both already hold cuda_runtime.h, which nvcc
  // would include again but for its guard.
  const auto for_host = with(sparing, {"-Xcompiler=-U__CUDA_ARCH__,-U__CUDA_ARCH_SPECIFIC__,"
                                       "-U__CUDA_ARCH_FAMILY_SPECIFIC__"});
  write_file(work / "host.cup", without_host_code(preprocess(job, for_host, work)));
  write_file(
      work / "both.cu",
      "#ifdef __CUDA_ARCH__\n#include \"device.cup\"\n#else\n#include \"host.cup\"\n#endif\n");
  return nvcc_.run(with(command, {"-D__CUDA_RUNTIME_H__", work / "both.cu"}));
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
  write_wrapper(wrapper, source, "", "");
  const Job job{source, arch, flags_for(source, "compute", arch)};
  return preprocess(job, with(with(job.flags, include_flags(source)), {wrapper}), work.path());
}

void Compiler::require_success(const Job& job, const ProcessResult& result,
                               std::string_view note) const {
  if (result.status == 0) return;
  nvcc_.require_working(with(job.output_flags, {fmt::format("-arch=compute_{}", job.arch)}),
                        "empty.cu", job.text_before() + "__global__ void k() {}\n");
  constexpr std::size_t longest = 1 << 16;
  const std::string said = HeaderSearch::without_folder_list(result.output).substr(0, longest);
  if (note.empty() && said.find("undefined reference") != none)
    note = "\nAdd the file that defines it to 'source', or its library to 'flags' with -L and -l.";
  throw InputError(fmt::format("{} does not compile:\n{}{}", job.source.file.string(),
                               said.substr(0, said.find_last_not_of('\n') + 1), note));
}

std::string Compiler::preprocess(const Job& job, const std::vector<std::string>& arguments,
                                 const fs::path& work) const {
  const fs::path headers = work / stand_ins;
  const fs::path output = work / "entries.ii";
  while (true) {
    const ProcessResult result =
        nvcc_.run(with(arguments, {"-isystem", headers, "-E", "-o", output}));
    const std::optional<std::string> header = missing_binding_header(result.output);
    if (!header || exists(headers / *header)) {
      require_success(job, result);
      return nvcc_.read_output(output);
    }
    create_directories((headers / *header).parent_path());
    write_file(headers / *header,
               fmt::format("{}{}", binding_header_stand_in, launcher_binding_stand_in));
  }
}

std::string with_portable_names(const std::string& ptx, const Source& source) {
  return tidy_ptx(ptx, {}, project_of(source));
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
