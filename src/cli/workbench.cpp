#include "cli/workbench.hpp"

#include "device/cuda/cuda_device.hpp"
#include "emulator/emulator.hpp"
#include "subjects/cublas/cublas_subject.hpp"
#include "subjects/subjects.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  const std::string backend = options.backend.value_or("auto");
  if (backend == "emulator" || (backend == "auto" && !nvidia_driver_installed())) {
    EmulatorOptions emulator{.fuse_mul_add = !options.unfused,
                             .worst_approximations = options.worst_approximations};
    emulator.arch = options.arch.value_or(emulator.arch);
    return make_emulator(emulator);
  }
  if (options.unfused || options.worst_approximations) {
    throw InputError("--unfused and --worst-approx need --backend emulator");
  }
  std::unique_ptr<Device> gpu = open_cuda_device();
  const DeviceInfo found = gpu->info();
  if (options.arch.value_or(found.arch) != found.arch) {
    throw CannotRun(
        fmt::format("sm_{} was asked for, but {} is sm_{}; --backend emulator can stand in",
                    *options.arch, found.name, found.arch));
  }
  return gpu;
}

}  // namespace

Workbench::Workbench(DeviceOptions options) : options_(std::move(options)) {
  if (options_.backend == "cuda") device();  // A gate that pins the GPU never passes without one.
}

Device& Workbench::device() {
  if (!device_) device_ = open_device(options_);
  return *device_;
}

Subject& Workbench::subject(const SubjectChoice& choice) {
  std::unique_ptr<Subject>& slot = subjects_[choice];
  if (!slot) slot = open(choice);
  return *slot;
}

std::unique_ptr<Subject> Workbench::open(const SubjectChoice& choice) {
  if (choice.kind == SubjectChoice::Kind::kernel) return make_kernel_subject(choice.text, device());
  if (choice.text == "cublas") return make_cublas_subject(device());
  return choice.text == "host" ? make_host_subject() : make_builtin_subject(device());
}

Backend Workbench::backend() const {
  const bool only_host = subjects_.size() == 1 && subjects_.begin()->second->name() == "host";
  if (!device_ || only_host) return {"host", "the host CPU", ""};
  const DeviceInfo found = device_->info();
  return {found.kind, found.name, fmt::format("sm_{}", found.arch)};
}

std::vector<std::string> Workbench::device_flags() const {
  const Backend used = backend();
  if (used.kind == "host") return {};
  std::vector<std::string> flags = {"--backend", used.kind};
  if (options_.arch) flags.insert(flags.end(), {"--arch", used.arch});
  if (options_.unfused) flags.emplace_back("--unfused");
  if (options_.worst_approximations) flags.emplace_back("--worst-approx");
  return flags;
}

}  // namespace halfcheck
