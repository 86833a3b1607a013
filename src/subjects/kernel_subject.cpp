#include "subjects/host_variables.hpp"
#include "subjects/kernel_library.hpp"
#include "subjects/subjects.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace halfcheck {
namespace {

KernelImage make_image(Source source, const std::set<std::string>& entries,
                       const DeviceInfo& device) {
  source.permissive = true;
  if (source.has_file_per_entry()) source.file.replace_filename(*entries.begin() + ".ptx");
  KernelImage image{source.file.string()};
  if (source.is_ptx()) {
    constexpr std::size_t largest = 256 << 20;
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    image.ptx = read_text_file(source.file, largest);
    if (image.ptx.starts_with(byte_order_mark)) image.ptx.erase(0, byte_order_mark.size());
    if (image.ptx.find(".version") == std::string::npos)
      throw InputError(image.name + " is not PTX: it has no .version directive");
    return image;
  }
  const Compiler compiler;
  image.ptx = compiler.to_ptx(source, entries, device.arch);
  require_variables_set(compiler, source, image.ptx, entries, device.arch);
  // A driver that is older than the toolkit takes its machine code, but not its PTX.
  if (device.kind == "cuda") image.cubin = compiler.to_cubin(source, image.ptx, device.arch);
  return image;
}

class KernelSubject : public Subject, public Replayable, public Timeable {
 public:
  explicit KernelSubject(std::unique_ptr<KernelLibrary> library) : library_(std::move(library)) {
    library_->prepare();
  }

  std::string name() const override { return "kernel"; }
  std::vector<DType> dtypes(const Op& op) const override { return library_->dtypes(op); }
  Case fit(const Case& wanted) const override { return library_->fit(wanted); }
  Tensor run(const Problem& problem, std::uint64_t schedule_seed) override {
    return library_->run(problem, schedule_seed);
  }

  Replay replay(const Problem& problem, std::uint64_t schedule_seed, std::uint64_t steps) override {
    return library_->replay(problem, schedule_seed, steps);
  }

  std::optional<double> seconds(const Problem& problem) override {
    return library_->seconds(problem);
  }

 private:
  std::unique_ptr<KernelLibrary> library_;
};

}  // namespace

std::unique_ptr<KernelLibrary> open_kernels(const std::filesystem::path& file,
                                            std::vector<Manifest> manifests, Device& device) {
  const Source source = manifests.front().source;
  std::error_code unreadable;
  if (!source.has_file_per_entry() && !is_regular_file(source.file, unreadable)) {
    throw InputError(file.string() + ": source: there is no file " + source.file.string());
  }
  const auto make = [source, info = device.info()](const auto& entries) {
    return make_image(source, entries, info);
  };
  return std::make_unique<KernelLibrary>(std::move(manifests), make, device, device.info().arch);
}

std::unique_ptr<Subject> make_kernel_subject(const std::filesystem::path& manifest, Device& device,
                                             const std::vector<std::string>& declared) {
  std::vector<Manifest> manifests = read_manifests(manifest);
  for (Manifest& each : manifests) each.declared = declared;
  return std::make_unique<KernelSubject>(open_kernels(manifest, std::move(manifests), device));
}

}  // namespace halfcheck
