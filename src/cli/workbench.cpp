#include "cli/workbench.hpp"

#include "device/cuda/assigned_gpu.hpp"
#include "device/cuda/cuda_device.hpp"
#include "emulator/emulator.hpp"
#include "runtime/run_log.hpp"
#include "subjects/command_subject.hpp"
#include "subjects/cublas/cublas_subject.hpp"
#include "subjects/subjects.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"
#include "toolchain/compile_cache.hpp"

namespace halfcheck {
namespace {

constexpr std::string_view offer_emulator = "; --backend emulator runs kernels without a GPU";

// A GPU job that has lost its driver must not pass on the emulator.
bool lacks_gpu() {
  if (nvidia_driver_installed()) return false;
  const std::optional<std::string> sign = sign_of_assigned_gpu();
  if (!sign) return true;
  throw CannotRun(fmt::format("this job was given a GPU ({}), but no NVIDIA driver is installed{}",
                              *sign, offer_emulator));
}

std::unique_ptr<Device> open_gpu() try {
  return open_cuda_device();
} catch (const CannotRun& error) {
  throw CannotRun(fmt::format("{}{}", error.what(), offer_emulator));
}

std::unique_ptr<Device> open_device(const DeviceOptions& options) {
  const std::string backend = options.backend.value_or("auto");
  if (backend == "emulator" || (backend == "auto" && lacks_gpu())) {
    EmulatorOptions emulator{.fuse_mul_add = !options.unfused,
                             .worst_approximations = options.worst_approximations};
    emulator.arch = options.arch.value_or(emulator.arch);
    return make_emulator(emulator);
  }
  if (options.unfused || options.worst_approximations) {
    throw InputError("--unfused and --worst-approx need --backend emulator");
  }
  std::unique_ptr<Device> gpu = open_gpu();
  const DeviceInfo found = gpu->info();
  if (options.arch.value_or(found.arch) != found.arch) {
    throw CannotRun(fmt::format("sm_{} was asked for, but {} is sm_{}{}", *options.arch, found.name,
                                found.arch, offer_emulator));
  }
  return gpu;
}

}  // namespace

Workbench::Workbench(DeviceOptions options, KnownOps known_ops)
    : options_(std::move(options)), known_ops_(std::move(known_ops)) {
  // Under `halfcheck run`, what looks like a GPU is none.
  if (const std::string arch = environment(arch_variable); !arch.empty()) {
    if (options_.backend == "cuda") throw CannotRun("there is no GPU under `halfcheck run`");
    options_.backend = "emulator";
    options_.arch = options_.arch.value_or(std::stoi(arch));
  }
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
  if (choice.kind == SubjectChoice::Kind::exec) {
    CommandSubject::Limits limits;
    std::optional<int> arch;
    if (options_.backend == "emulator") {
      arch = device().info().arch;
      limits.timeout *= 10;  // It is slow, and finds a kernel's hang by itself.
    }
    if (options_.timeout) limits.timeout = CommandSubject::Seconds(*options_.timeout);
    return std::make_unique<CommandSubject>(choice.text, limits, arch);
  }
  if (choice.kind == SubjectChoice::Kind::kernel) {
    const CommandSubject::Seconds limit(options_.timeout.value_or(default_launcher_limit.count()));
    return make_kernel_subject(choice.text, device(), choice.declared, known_ops_,
                               std::chrono::ceil<std::chrono::milliseconds>(limit));
  }
  if (choice.text == "cublas") return make_cublas_subject(device(), choice.cublas);
  return choice.text == "host" ? make_host_subject()
                               : make_builtin_subject(device(), choice.declared);
}

Backend Workbench::backend() const {
  Backend used{"host", "the host CPU", ""};
  std::vector<std::string> names;
  std::string emulated_arch;
  std::set<std::string> frameworks;
  for (const auto& [choice, subject] : subjects_) {
    if (const auto* command = dynamic_cast<const CommandSubject*>(subject.get())) {
      const CommandSubject::Identity said = command->identity();
      used.commands.push_back(
          {choice.text, said.framework, said.version, said.device, said.code_digest});
      names.push_back(used.commands.back().describe());
      if (!said.emulated.arch.empty()) emulated_arch = said.emulated.arch;
      frameworks.insert(said.emulated.frameworks_on_host.begin(),
                        said.emulated.frameworks_on_host.end());
    }
  }
  used.frameworks_on_host = {frameworks.begin(), frameworks.end()};
  if (!emulated_arch.empty()) {
    used.kind = "emulator";
    used.name = "PTX emulator";
    used.arch = emulated_arch;
  } else if (!names.empty() && names.size() == subjects_.size()) {
    used.kind = "exec";
    used.name = join(names, " and ");
  } else if (uses_device()) {
    const DeviceInfo found = device_->info();
    used.kind = found.kind;
    used.name = found.name;
    used.arch = fmt::format("sm_{}", found.arch);
  }
  return used;
}

void Workbench::record_digests(Report& report) const {
  for (const auto& [choice, subject] : subjects_) {
    if (std::string digest = subject->code_digest(); !digest.empty())
      report.code[choice.text].digest = std::move(digest);
  }
}

// One manifest is several subjects where checks declare different contracts.
void Workbench::record_coverage(Report& report) const {
  for (const auto& [choice, subject] : subjects_) {
    if (const std::optional<Coverage> seen = subject->coverage())
      report.code[choice.text].include(*seen);
  }
}

bool Workbench::uses_device() const {
  return device_ && std::ranges::any_of(subjects_, [](const auto& entry) {
           return entry.first.kind != SubjectChoice::Kind::exec && !entry.first.is_impl("host");
         });
}

std::vector<std::string> Workbench::device_flags() const {
  std::vector<std::string> flags;
  if (options_.timeout) flags = {"--timeout", fmt::format("{}", *options_.timeout)};
  const bool lends_emulator = device_ && options_.backend == "emulator";
  if (!uses_device() && !lends_emulator) return flags;
  flags.insert(flags.end(), {"--backend", device_->info().kind});
  if (options_.arch) flags.insert(flags.end(), {"--arch", fmt::format("sm_{}", *options_.arch)});
  if (options_.unfused) flags.emplace_back("--unfused");
  if (options_.worst_approximations) flags.emplace_back("--worst-approx");
  return flags;
}

}  // namespace halfcheck
