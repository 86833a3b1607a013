#include <fmt/format.h>

#include <map>
#include <mutex>

#include "subjects/builtin/bundle.hpp"
#include "subjects/kernel/kernel_library.hpp"
#include "subjects/subjects.hpp"
#include "toolchain/archive.hpp"

// clang-format off
asm(".pushsection .rodata\n"
    "halfcheck_kernels_begin: .incbin \"" HALFCHECK_KERNEL_ARCHIVE "\"\n"
    "halfcheck_kernels_end:\n"
    ".popsection");
// clang-format on
extern "C" __attribute__((visibility("hidden"))) const char halfcheck_kernels_begin;
extern "C" __attribute__((visibility("hidden"))) const char halfcheck_kernels_end;

namespace halfcheck {
namespace {

// A driver compiles older PTX for a newer GPU. For one that is older than all, this is the oldest.
int nearest_target(int device_arch) {
  int nearest = bundle::targets().front();
  for (const int arch : bundle::targets()) {
    if (arch <= device_arch) nearest = arch;
  }
  return nearest;
}

class BuiltinSubject : public Subject, public Replayable, public PartlyRunnable, public Timeable {
 public:
  BuiltinSubject(Device& device, std::vector<std::string> declared)
      : declared_(std::move(declared)),
        device_(&device),
        is_emulated_(device.info().kind == "emulator"),
        device_arch_(device.info().arch),
        arch_(nearest_target(device_arch_)) {}

  std::string name() const override { return "builtin"; }

  std::vector<DType> dtypes(const Op& op) const override {
    if (!op.declared_in.empty() || record(bundle::op_record(op.name)).empty()) return {};
    return library_for(op).dtypes(op);
  }

  Case fit(const Case& wanted) const override { return runnable_library(*wanted.op).fit(wanted); }

  bool takes_strides(const Op& op) const override {
    return !dtypes(op).empty() && library_for(op).takes_strides(op);
  }

  Tensors run(const Problem& problem, std::uint64_t schedule_seed) override {
    return runnable_library(*problem.op).run(problem, schedule_seed);
  }

  Replay replay(const Problem& problem, std::uint64_t schedule_seed, std::uint64_t steps) override {
    return runnable_library(*problem.op).replay(problem, schedule_seed, steps);
  }

  bool is_emulated() const override { return is_emulated_; }
  PartialOutput run_in_part(const PeriodicProblem& problem, std::uint64_t schedule_seed) override {
    return runnable_library(*problem.op).run_in_part(problem, schedule_seed);
  }

  std::optional<double> seconds(const Problem& problem) override {
    return runnable_library(*problem.op).seconds(problem);
  }

 private:
  std::string record(const std::string& name) const {
    const auto found = archive_.find(name);
    return found == archive_.end() ? "" : std::string(found->second);
  }

  std::string newest_ptx(const std::string& manifest) const {
    std::string_view newest;
    for (const int arch : bundle::targets()) {
      const auto found = archive_.find(bundle::code_record("ptx", manifest, arch));
      if (arch <= arch_ && found != archive_.end()) newest = found->second;
    }
    return std::string(newest);
  }

  KernelLibrary& runnable_library(const Op& op) const {
    if (device_arch_ >= arch_) return library_for(op);
    throw Unsupported(fmt::format("the built-in kernels need sm_{} or newer", arch_));
  }

  // Reads a manifest when one of its ops is first asked for.
  KernelLibrary& library_for(const Op& op) const {
    const std::string path = record(bundle::op_record(op.name));
    if (path.empty()) throw Unsupported("there is no built-in kernel for " + op.name);
    const std::scoped_lock lock(reading_);
    if (const auto found = libraries_.find(path); found != libraries_.end()) return found->second;

    const auto read_json = [this](const std::filesystem::path& file) {
      return JsonInput::parse(record(bundle::json_record(file.lexically_normal())), file);
    };
    std::vector<Manifest> manifests = read_manifests(path, read_json);
    for (Manifest& each : manifests) each.declared = declared_;
    const auto make_image = [this, path, source = manifests.front().source.file](const auto&) {
      // Machine code runs only within its own major version.
      const bool cubin_runs = arch_ / 10 == device_arch_ / 10;
      return KernelImage{source, newest_ptx(path),
                         cubin_runs ? record(bundle::code_record("cubin", path, arch_)) : ""};
    };
    return libraries_.try_emplace(path, std::move(manifests), make_image, *device_, arch_)
        .first->second;
  }

  Archive archive_ = read_archive({&halfcheck_kernels_begin, &halfcheck_kernels_end});
  std::vector<std::string> declared_;
  Device* device_;
  bool is_emulated_;
  int device_arch_;
  int arch_;
  mutable std::mutex reading_;
  mutable std::map<std::string, KernelLibrary> libraries_;
};

}  // namespace

std::unique_ptr<Subject> make_builtin_subject(Device& device,
                                              const std::vector<std::string>& declared) {
  return std::make_unique<BuiltinSubject>(device, declared);
}

}  // namespace halfcheck
