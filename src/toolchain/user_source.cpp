#include "toolchain/user_source.hpp"

#include <atomic>

#include "ptx/target.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "toolchain/archive.hpp"
#include "toolchain/host_variables.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_source = 256 << 20;

std::string read_ptx(const fs::path& file) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string ptx = read_text_file(file, largest_source);
  if (ptx.starts_with(byte_order_mark)) ptx.erase(0, byte_order_mark.size());
  if (!ptx::target_of(ptx))
    throw InputError(file.string() + " is not PTX: it does not begin with .version");
  return ptx;
}

std::string digest_of_file(const fs::path& file) {
  return digest(read_text_file(file, largest_source));
}

std::string digest_of_ptx_files(const fs::path& folder) {
  std::set<std::string> files;
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".ptx" && is_regular_file(file, unreadable))
      files.insert(file.filename().string() + digest_of_file(file));
  }
  return digest(join({files.begin(), files.end()}));
}

}  // namespace

UserSource::UserSource(const fs::path& manifest, Source source, DeviceInfo device)
    : source_(std::move(source)), device_(std::move(device)) {
  source_.permissive = true;
  std::error_code unreadable;
  for (const fs::path& file : source_.files()) {
    if (!source_.has_file_per_entry() && !is_regular_file(file, unreadable))
      throw InputError(manifest.string() + ": source: there is no file " + file.string());
  }
}

KernelImage UserSource::image(const std::set<std::string>& entries) {
  fs::path file = source_.file;
  if (source_.has_file_per_entry()) file.replace_filename(*entries.begin() + ".ptx");
  KernelImage image{file.string()};
  std::optional<Assembled> assembled;
  if (source_.is_ptx()) {
    image.ptx = read_ptx(file);
    if (device_.kind != "cuda")
      assembled = assemble_ptx(image.name, image.ptx, device_.arch, default_cache_folder());
  } else {
    const Compiler compiler;
    image.ptx = noted(compiler.to_ptx(source_, entries, device_.arch)).ptx;
    assembled = compiler.assemble(source_, image.ptx, device_.arch);
    require_variables_set(compiler, source_, image.ptx, entries, device_.arch);
  }
  if (!assembled) return image;
  for (const auto& [name, used] : assembled->kernels) image.registers[name] = used.registers;
  // A driver that is older than the toolkit takes its machine code, but not its PTX.
  if (device_.kind == "cuda") image.cubin = std::move(assembled->cubin);
  return image;
}

LauncherLibrary UserSource::library(const std::set<std::string>& entries) {
  static std::atomic<std::uint64_t> libraries = 0;
  return {
      libraries++, source_.file,
      noted(Compiler().to_library(source_, entries, device_.arch, device_.kind == "cuda")).library};
}

KernelImage UserSource::image_in_library(const std::string& ptx) const {
  KernelImage image{source_.file, with_portable_names(ptx, source_)};
  if (const auto assembled = Compiler().assemble(source_, image.ptx, device_.arch)) {
    for (const auto& [name, used] : assembled->kernels) image.registers[name] = used.registers;
  }
  return image;
}

std::string UserSource::code_digest() {
  if (source_.has_file_per_entry())
    return digest_of_ptx_files(fs::absolute(source_.file).parent_path());
  if (source_.is_ptx()) return digest_of_file(source_.file);
  try {
    if (compiled_digest().empty()) noted(Compiler().to_ptx(source_, {}, device_.arch));
    return compiled_digest();
  } catch (const InputError&) {
    // No case has needed it, so it is no error that it does not compile.
    return digest_of_file(source_.file);
  }
}

Compiled UserSource::noted(Compiled compiled) {
  const std::scoped_lock lock(mutex_);
  compiled_digest_ = compiled.source_digest;
  return compiled;
}

std::string UserSource::compiled_digest() {
  const std::scoped_lock lock(mutex_);
  return compiled_digest_;
}

}  // namespace halfcheck
