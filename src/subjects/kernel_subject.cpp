#include "subjects/kernel_library.hpp"
#include "subjects/subjects.hpp"
#include "support/files.hpp"

namespace halfcheck {
namespace {

KernelImage make_image(const Source& source, const std::set<std::string>& entries,
                       const DeviceInfo& device) {
  KernelImage image{source.file.string()};
  if (source.is_ptx()) {
    constexpr std::size_t largest = 256 << 20;
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    image.ptx = read_text_file(source.file, largest);
    if (image.ptx.starts_with(byte_order_mark)) image.ptx.erase(0, byte_order_mark.size());
    return image;
  }
  const Compiler compiler;
  image.ptx = compiler.to_ptx(source, entries, device.arch);
  // A driver that is older than the toolkit takes its machine code, but not its PTX.
  if (device.kind == "cuda") image.cubin = compiler.to_cubin(source, image.ptx, device.arch);
  return image;
}

class KernelSubject : public Subject {
 public:
  KernelSubject(const std::vector<Manifest>& manifests, Device& device)
      : library_(
            manifests,
            [source = manifests.front().source, info = device.info()](const auto& entries) {
              return make_image(source, entries, info);
            },
            device, device.info().arch) {
    library_.prepare();
  }

  std::string name() const override { return "kernel"; }
  std::vector<DType> dtypes(const Op& op) const override { return library_.dtypes(op); }
  Case fit(const Case& wanted) const override { return library_.fit(wanted); }
  Tensor run(const Problem& problem, std::uint64_t schedule_seed) override {
    return library_.run(problem, schedule_seed);
  }

 private:
  KernelLibrary library_;
};

}  // namespace

std::unique_ptr<Subject> make_kernel_subject(const std::filesystem::path& manifest,
                                             Device& device) {
  const std::vector<Manifest> manifests = read_manifests(manifest);
  const std::filesystem::path& source = manifests.front().source.file;
  if (std::error_code unreadable; !is_regular_file(source, unreadable)) {
    throw InputError(manifest.string() + ": source: there is no file " + source.string());
  }
  return std::make_unique<KernelSubject>(manifests, device);
}

}  // namespace halfcheck
