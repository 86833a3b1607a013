#include "subjects/kernel/kernel_library.hpp"
#include "subjects/subjects.hpp"
#include "support/text.hpp"
#include "toolchain/archive.hpp"
#include "toolchain/user_source.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<KernelLibrary> open_library(const std::shared_ptr<UserSource>& source,
                                            std::vector<Manifest> manifests, Device& device,
                                            std::chrono::milliseconds launcher_limit) {
  const auto make = [source](const auto& entries) { return source->image(entries); };
  return std::make_unique<KernelLibrary>(std::move(manifests), make, device, device.info().arch,
                                         std::make_shared<Launchers>(source, launcher_limit));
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
  KernelSubject(const fs::path& file, Device& device, const std::vector<std::string>& declared,
                const KnownOps& known, std::chrono::milliseconds launcher_limit)
      : is_emulated_(device.info().kind == "emulator") {
    std::vector<JsonInput> parts;
    std::vector<Manifest> manifests = read_manifests(
        file, [&](const fs::path& path) { return parts.emplace_back(JsonInput::read_file(path)); },
        known);
    for (Manifest& each : manifests) each.declared = declared;
    const auto source = std::make_shared<UserSource>(file, manifests.front().source, device.info());
    library_ = open_library(source, std::move(manifests), device, launcher_limit);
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
  bool takes_strides(const Op& op) const override { return library_->takes_strides(op); }
  std::vector<std::string> unjudged_scratch(const Op& op) const override {
    return library_->unjudged_scratch(op);
  }
  Tensors run(const Problem& problem, std::uint64_t schedule_seed) override {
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
                                            Device& device,
                                            std::chrono::milliseconds launcher_limit) {
  const auto source = std::make_shared<UserSource>(file, manifests.front().source, device.info());
  return open_library(source, std::move(manifests), device, launcher_limit);
}

std::unique_ptr<Subject> make_kernel_subject(const fs::path& manifest, Device& device,
                                             const std::vector<std::string>& declared,
                                             const KnownOps& known,
                                             std::chrono::milliseconds launcher_limit) {
  return std::make_unique<KernelSubject>(manifest, device, declared, known, launcher_limit);
}

}  // namespace halfcheck
