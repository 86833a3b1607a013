#include "subjects/kernel_library.hpp"

#include <tbb/task_arena.h>

#include <algorithm>

#include "subjects/entry_list.hpp"
#include "subjects/fit.hpp"
#include "subjects/guarded_buffers.hpp"
#include "subjects/launch_plan.hpp"

namespace halfcheck {
namespace {

Tensor initial_output(const Manifest& manifest, const Problem& problem) {
  if (manifest.out_starts_as == "poison") return Tensor::poisoned(problem.output_type());
  if (manifest.out_starts_as == "zeros") return Tensor(problem.output_type());
  const Tensor& input = problem.input(manifest.out_starts_as);
  if (input.type() != problem.output_type()) {
    throw Unsupported("'out' cannot start as '" + manifest.out_starts_as + "', whose type differs");
  }
  return input;
}

std::set<std::string> entries_of(const Scope& scope) {
  std::set<std::string> entries;
  for (const PlannedLaunch& planned : plan_launches(scope, [](std::string_view) { return 0; })) {
    entries.insert(planned.launch.entry);
  }
  return entries;
}

}  // namespace

KernelLibrary::KernelLibrary(std::vector<Manifest> manifests, MakeImage make_image, Device& device,
                             int arch)
    : manifests_(std::move(manifests)),
      make_image_(std::move(make_image)),
      device_(&device),
      arch_(arch) {}

void KernelLibrary::prepare() {
  const EntryList list(manifests_, arch_);
  if (const std::set<std::string> entries = list.entries(); !entries.empty()) {
    list.check(load(entries).code);
  }
}

std::vector<DType> KernelLibrary::dtypes(const Op& op) const {
  const Manifest* manifest = find_manifest(op);
  return manifest != nullptr ? manifest->dtypes : std::vector<DType>();
}

Case KernelLibrary::fit(const Case& wanted) const {
  return nearest_case(manifest_for(*wanted.op), wanted, arch_);
}

Tensor KernelLibrary::run(const Problem& problem, std::uint64_t schedule_seed) {
  const Op& op = *problem.op;
  const Manifest& manifest = manifest_for(op);
  if (const std::optional<std::string> reason = obstacle(manifest, problem, arch_)) {
    if (op.must_refuse && op.must_refuse(problem)) throw Refusal(*reason);
    throw Unsupported(*reason);
  }
  const Scope scope(manifest, problem, arch_);
  const std::set<std::string> entries = entries_of(scope);
  const Loaded* loaded = entries.empty() ? nullptr : &load(entries);

  const std::unique_ptr<Session> session = device_->open(schedule_seed);
  GuardedBuffers buffers(*session, problem, initial_output(manifest, problem));
  for (const auto& [name, bytes] : plan_scratch(scope)) {
    buffers.add_scratch(name, bytes, manifest.scratch.at(name).zeroed);
  }
  const auto address_of = [&](std::string_view name) { return buffers.address(name); };
  for (auto& [call, launch] : plan_launches(scope, address_of)) {
    launch.entry =
        loaded->code.checked_name(launch.entry, *call, problem.dtype, problem.index_dtype);
    session->launch(*loaded->module, launch);
  }
  return buffers.finish();
}

const Manifest* KernelLibrary::find_manifest(const Op& op) const {
  const auto found = std::ranges::find(manifests_, &op, &Manifest::op);
  return found == manifests_.end() ? nullptr : &*found;
}

const Manifest& KernelLibrary::manifest_for(const Op& op) const {
  const Manifest* manifest = find_manifest(op);
  if (manifest == nullptr) throw Unsupported("the manifest does not name " + op.name);
  return *manifest;
}

// A case's launches all use one module, since they may share its global variables.
const KernelLibrary::Loaded& KernelLibrary::load(const std::set<std::string>& entries) {
  const std::scoped_lock lock(loading_);
  for (const Loaded& loaded : loaded_) {
    if (std::ranges::all_of(entries, [&](const auto& entry) { return loaded.code.has(entry); })) {
      return loaded;
    }
  }
  const KernelImage image = make_image_(entries);
  // Isolated, or a thread that waits inside could take up another case, and meet its own lock.
  auto module = tbb::this_task_arena::isolate([&] { return device_->load(image); });
  return loaded_.emplace_back(Loaded{KernelCode(image.ptx), std::move(module)});
}

}  // namespace halfcheck
