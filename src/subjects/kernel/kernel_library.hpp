#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "manifest/kernel_code.hpp"
#include "manifest/launch_plan.hpp"
#include "manifest/scope.hpp"
#include "ops/case.hpp"
#include "subjects/guarded_buffers.hpp"
#include "subjects/kernel/scratch_uses.hpp"
#include "subjects/kernel/unwritten_reads.hpp"
#include "subjects/launcher/launchers.hpp"
#include "subjects/partly_runnable.hpp"
#include "subjects/replay.hpp"
#include "subjects/subjects.hpp"
#include "subjects/timeable.hpp"

namespace halfcheck {

// The kernels of one manifest file, on one device. Safe to share between threads.
class KernelLibrary {
 public:
  // Gives code that holds the entries, if the source has them.
  using MakeImage = std::function<KernelImage(const std::set<std::string>& entries)>;

  // `launchers` may be null if no manifest has a `call`.
  KernelLibrary(std::vector<Manifest> manifests, MakeImage make_image, Device& device, int arch,
                std::shared_ptr<Launchers> launchers = nullptr);

  // Compiles and checks every entry that can be foreseen. Without it, each is loaded on first use.
  void prepare();

  // As in Subject.
  std::vector<DType> dtypes(const Op& op) const;
  Case fit(const Case& wanted) const;
  bool takes_strides(const Op& op) const;
  Tensors run(const Problem& problem, std::uint64_t schedule_seed);
  std::vector<std::string> unjudged_scratch(const Op& op);
  std::optional<Coverage> coverage() const;

  // As in Replayable.
  Replay replay(const Problem& problem, std::uint64_t schedule_seed, std::uint64_t steps);

  // As in PartlyRunnable.
  PartialOutput run_in_part(const PeriodicProblem& problem, std::uint64_t schedule_seed);

  // As in Timeable.
  std::optional<double> seconds(const Problem& problem);

  // For a manifest from read_manifest_for(): its outputs. Throws as run() does.
  Tensors run(const Tensors& given, std::uint64_t schedule_seed);

 private:
  struct Loaded {
    KernelCode code;
    std::shared_ptr<const Module> module;
    KernelImage for_replay;  // On a GPU.
    mutable std::shared_ptr<const Module> emulated;
  };

  // All that one case needs.
  struct Code {
    std::map<std::string, const Loaded*> kernels;  // By entry.
    const LauncherLibrary* launchers = nullptr;
  };

  const Manifest* find_manifest(const Op& op) const;
  const Manifest& manifest_for(const Op& op) const;
  // Lays out the tensors, once the code is ready, and runs the manifest's launches on them.
  // With an inspection, it does so on the emulator.
  Finished launch(const Scope& scope, const Tensors& inputs, std::uint64_t schedule_seed,
                  const std::optional<Inspection>& inspection, bool is_recorded);
  Code code_for(const Scope& scope);
  // Returns false if launchers ran on the emulator, and no kernel did.
  bool launch_all(const Scope& scope, const Code& code, Session& session,
                  const AddressOf& address_of, bool is_inspected,
                  emulator::PartialRun* partial_run = nullptr);
  Finished launch_checked(const Scope& scope, const Tensors& inputs, std::uint64_t schedule_seed,
                          const std::optional<Inspection>& inspection = std::nullopt,
                          bool is_recorded = false);
  Finished solve(const Problem& problem, std::uint64_t schedule_seed,
                 const std::optional<Inspection>& inspection, bool is_recorded = false);
  void keep_if_best_sample(const Problem& problem);
  Device& emulator();
  const Module& emulated(const Loaded& loaded);
  const Loaded& load(const std::set<std::string>& entries);

  std::vector<Manifest> manifests_;
  MakeImage make_image_;
  Device* device_;
  int arch_;
  bool is_emulated_;
  std::unique_ptr<Device> emulator_;  // Stands in for a GPU.
  std::shared_ptr<Launchers> launchers_;
  mutable std::mutex loading_;
  std::list<Loaded> loaded_;
  std::map<std::pair<const Manifest*, DType>, std::set<std::string>> launched_;  // Entries.
  ScratchUses scratch_uses_;
  // A GPU does not tell what was read, so there the largest small case is emulated too.
  std::map<const Op*, Problem> samples_;
};

// The library of a user's source. Throws InputError if `file`'s manifests name none that exists.
std::unique_ptr<KernelLibrary> open_kernels(
    const std::filesystem::path& file, std::vector<Manifest> manifests, Device& device,
    std::chrono::milliseconds launcher_limit = default_launcher_limit);

}  // namespace halfcheck
