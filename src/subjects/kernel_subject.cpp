#include <mutex>

#include "subjects/archive.hpp"
#include "subjects/host_variables.hpp"
#include "subjects/kernel_library.hpp"
#include "subjects/subjects.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_source = 256 << 20;

std::string read_ptx(const fs::path& file) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string ptx = read_text_file(file, largest_source);
  if (ptx.starts_with(byte_order_mark)) ptx.erase(0, byte_order_mark.size());
  if (ptx.find(".version") == std::string::npos)
    throw InputError(file.string() + " is not PTX: it has no .version directive");
  return ptx;
}

// A user's source, as one device needs it. Safe to share between threads.
class UserSource {
 public:
  UserSource(const fs::path& manifest, Source source, DeviceInfo device)
      : source_(std::move(source)), device_(std::move(device)) {
    source_.permissive = true;
    std::error_code unreadable;
    if (!source_.has_file_per_entry() && !is_regular_file(source_.file, unreadable)) {
      throw InputError(manifest.string() + ": source: there is no file " + source_.file.string());
    }
  }

  KernelImage image(const std::set<std::string>& entries) {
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
      image.ptx = compile(compiler, entries);
      require_variables_set(compiler, source_, image.ptx, entries, device_.arch);
      assembled = compiler.assemble(source_, image.ptx, device_.arch);
    }
    if (!assembled) return image;
    for (const auto& [name, used] : assembled->kernels) image.registers[name] = used.registers;
    // A driver that is older than the toolkit takes its machine code, but not its PTX.
    if (device_.kind == "cuda") image.cubin = std::move(assembled->cubin);
    return image;
  }

  // The same whichever entries a run has needed.
  std::string code_digest() {
    if (source_.has_file_per_entry()) return digest_of_ptx_folder();
    if (source_.is_ptx()) return digest_of_source();
    try {
      if (compiled_digest().empty()) compile(Compiler(), {});
      return compiled_digest();
    } catch (const InputError&) {
      return digest_of_source();  // No case has needed it, so it is no error that it does not
                                  // compile.
    }
  }

 private:
  std::string compile(const Compiler& compiler, const std::set<std::string>& entries) {
    Compiled compiled = compiler.to_ptx(source_, entries, device_.arch);
    const std::scoped_lock lock(mutex_);
    compiled_digest_ = compiled.source_digest;
    return std::move(compiled.ptx);
  }

  std::string compiled_digest() {
    const std::scoped_lock lock(mutex_);
    return compiled_digest_;
  }

  std::string digest_of_source() const {
    return digest(read_text_file(source_.file, largest_source));
  }

  std::string digest_of_ptx_folder() const {
    std::set<std::string> files;
    std::error_code unreadable;
    for (const fs::directory_entry& entry :
         fs::directory_iterator(fs::absolute(source_.file).parent_path(), unreadable)) {
      const fs::path& file = entry.path();
      if (file.extension() == ".ptx" && is_regular_file(file, unreadable))
        files.insert(file.filename().string() + digest(read_text_file(file, largest_source)));
    }
    return digest(join({files.begin(), files.end()}));
  }

  Source source_;
  DeviceInfo device_;
  std::mutex mutex_;
  std::string compiled_digest_;
};

std::unique_ptr<KernelLibrary> open_library(const std::shared_ptr<UserSource>& source,
                                            std::vector<Manifest> manifests, Device& device) {
  const auto make = [source](const auto& entries) { return source->image(entries); };
  return std::make_unique<KernelLibrary>(std::move(manifests), make, device, device.info().arch);
}

// Without the layout of its file.
std::string spelled_out(const JsonInput& json) {
  std::string text;
  if (json.is_object()) {
    for (const auto& [key, value] : json.members()) append_record(text, key, spelled_out(value));
  } else if (json.is_array()) {
    for (const JsonInput& item : json.items()) append_record(text, "", spelled_out(item));
  } else {
    text = to_text(json.scalar());
  }
  return text;
}

class KernelSubject : public Subject, public Replayable, public PartlyRunnable, public Timeable {
 public:
  KernelSubject(const fs::path& file, Device& device, const std::vector<std::string>& declared)
      : is_emulated_(device.info().kind == "emulator") {
    std::vector<JsonInput> parts;
    std::vector<Manifest> manifests = read_manifests(
        file, [&](const fs::path& path) { return parts.emplace_back(JsonInput::read_file(path)); });
    for (Manifest& each : manifests) each.declared = declared;
    const auto source = std::make_shared<UserSource>(file, manifests.front().source, device.info());
    library_ = open_library(source, std::move(manifests), device);
    library_->prepare();
    std::string code = source->code_digest();
    for (const JsonInput& part : parts) code += spelled_out(part);
    code_digest_ = digest(code);
  }

  std::optional<Coverage> coverage() const override { return library_->coverage(); }
  std::string code_digest() const override { return code_digest_; }

  std::string name() const override { return "kernel"; }
  std::vector<DType> dtypes(const Op& op) const override { return library_->dtypes(op); }
  Case fit(const Case& wanted) const override { return library_->fit(wanted); }
  Tensor run(const Problem& problem, std::uint64_t schedule_seed) override {
    return library_->run(problem, schedule_seed);
  }

  Replay replay(const Problem& problem, std::uint64_t schedule_seed, std::uint64_t steps) override {
    return library_->replay(problem, schedule_seed, steps);
  }

  bool is_emulated() const override { return is_emulated_; }
  PartialOutput run_in_part(const PeriodicProblem& problem, std::uint64_t schedule_seed) override {
    return library_->run_in_part(problem, schedule_seed);
  }

  std::optional<double> seconds(const Problem& problem) override {
    return library_->seconds(problem);
  }

 private:
  bool is_emulated_;
  std::unique_ptr<KernelLibrary> library_;
  std::string code_digest_;
};

}  // namespace

std::unique_ptr<KernelLibrary> open_kernels(const fs::path& file, std::vector<Manifest> manifests,
                                            Device& device) {
  const auto source = std::make_shared<UserSource>(file, manifests.front().source, device.info());
  return open_library(source, std::move(manifests), device);
}

std::unique_ptr<Subject> make_kernel_subject(const fs::path& manifest, Device& device,
                                             const std::vector<std::string>& declared) {
  return std::make_unique<KernelSubject>(manifest, device, declared);
}

}  // namespace halfcheck
