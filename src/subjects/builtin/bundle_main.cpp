// A build step: compiles one built-in manifest into its part of the embedded archive.
// Run in kernels/, as: halfcheck_bundle MANIFEST OUTPUT ptx|cubin DEFAULT_CACHE_FOLDER
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "manifest/entry_list.hpp"
#include "subjects/builtin/bundle.hpp"
#include "support/files.hpp"
#include "toolchain/archive.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_file = 1 << 30;

// PTX serves later architectures too, and nvcc is slow. So a source is compiled again only for
// other entries, or where fp8 conversions become instructions.
bool needs_own_ptx(int arch, const std::set<std::string>& entries,
                   const std::set<std::string>& entries_before) {
  constexpr int first_with_fp8 = 89;
  const auto has_fp8 = [](const std::string& entry) {
    return entry.find("__nv_fp8") != std::string::npos;
  };
  return entries != entries_before ||
         (arch == first_with_fp8 && std::ranges::any_of(entries, has_fp8));
}

std::string make_bundle(const std::string& path, bool with_cubins) {
  std::string archive;
  const auto read_and_keep = [&](const fs::path& file) {
    const std::string text = read_text_file(file, largest_file);
    append_record(archive, bundle::json_record(file.lexically_normal()), text);
    return JsonInput::parse(text, file);
  };
  const std::vector<Manifest> manifests = read_manifests(path, read_and_keep);
  for (const Manifest& manifest : manifests) {
    append_record(archive, bundle::op_record(manifest.op->name), path);
  }

  const Compiler compiler;
  const Source& source = manifests.front().source;
  std::set<std::string> entries_before;
  std::string ptx;
  for (const int arch : bundle::targets()) {
    const EntryList list(manifests, arch);
    if (!list.is_complete())
      throw InputError(path + ": a placeholder has too many values to embed");
    const std::set<std::string> entries = list.entries();
    if (entries.empty()) continue;
    if (needs_own_ptx(arch, entries, entries_before)) {
      ptx = compiler.to_ptx(source, entries, arch).ptx;
      append_record(archive, bundle::code_record("ptx", path, arch), ptx);
    }
    entries_before = entries;
    list.check(KernelCode(ptx));
    if (!with_cubins) continue;
    if (const std::optional<Assembled> assembled = compiler.assemble(source, ptx, arch))
      append_record(archive, bundle::code_record("cubin", path, arch), assembled->cubin);
  }
  return archive;
}

// An untouched file spares the build from linking the program again.
void write_if_changed(const fs::path& path, const std::string& contents) {
  if (fs::exists(path) && read_text_file(path, largest_file) == contents) return;
  write_file(path, contents);
}

}  // namespace
}  // namespace halfcheck

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  setenv("HALFCHECK_CACHE_DIR", arguments.at(4).c_str(), /*replace=*/0);
  halfcheck::write_if_changed(arguments.at(2),
                              halfcheck::make_bundle(arguments.at(1), arguments.at(3) == "cubin"));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
