#include "subjects/kernel_library.hpp"

#include <fmt/format.h>
#include <tbb/task_arena.h>

#include <algorithm>

#include "subjects/entry_list.hpp"
#include "subjects/fit.hpp"

#include "subjects/launch_plan.hpp"

namespace halfcheck {
namespace {

Tensor initial_output(const Manifest& manifest, const Problem& problem) {
  if (manifest.out_starts_as == "zeros") return Tensor(problem.output_type());
  const Tensor& input = problem.input(manifest.out_starts_as);
  if (input.type() != problem.output_type()) {
    throw Unsupported("'out' cannot start as '" + manifest.out_starts_as + "', whose type differs");
  }
  return input;
}

void add_output(GuardedBuffers& buffers, const std::string& name, const TensorType& type,
                const std::string& start, const Tensors& given) {
  if (start == "poison") {
    buffers.add_poisoned_output(name, type);
    return;
  }
  const Tensor initial = start == "zeros" ? Tensor(type) : given.at(start);
  if (initial.type() != type) {
    throw InputError(fmt::format("the output '{}' is {}, but it starts as '{}', which is {}", name,
                                 to_text(type), start, to_text(initial.type())));
  }
  buffers.add_output(name, initial);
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
  if (manifests_.front().source.has_file_per_entry()) return;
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
  const auto lay_out = [&](Session& session) {
    if (manifest.out_starts_as == "poison") return GuardedBuffers(session, problem);
    return GuardedBuffers(session, problem, initial_output(manifest, problem));
  };
  return launch(Scope(manifest, problem, arch_), schedule_seed, lay_out).at("out");
}

Tensors KernelLibrary::run(const Tensors& given, std::uint64_t schedule_seed) {
  const Manifest& manifest = manifests_.front();
  const Case recipe(*manifest.op, manifest.dtypes.front(), "");
  const Scope scope(manifest, recipe, arch_);
  if (!scope.holds(manifest.requirement)) {
    throw Unsupported("the kernel requires " + manifest.requirement.text());
  }
  std::set<std::string, std::less<>> passed;
  plan_launches(scope, [&](std::string_view name) {
    passed.emplace(name);
    return 0;
  });
  return launch(scope, schedule_seed, [&](Session& session) {
    GuardedBuffers buffers(session);
    for (const auto& [name, tensor] : manifest.tensors) {
      if (tensor.is_output) {
        add_output(buffers, name, plan_tensor(scope, tensor), tensor.starts_as, given);
      } else if (passed.contains(name)) {
        buffers.add_input(name, given.at(name));
      }
    }
    return buffers;
  });
}

Tensors KernelLibrary::launch(const Scope& scope, std::uint64_t schedule_seed,
                              const std::function<GuardedBuffers(Session&)>& lay_out) {
  const Manifest& manifest = scope.manifest();
  const std::set<std::string> entries = entries_of(scope);
  std::map<std::string, const Loaded*> code;
  for (const std::string& entry : entries) {
    code[entry] = &load(manifest.source.has_file_per_entry() ? std::set{entry} : entries);
  }

  const std::unique_ptr<Session> session = device_->open(schedule_seed);
  GuardedBuffers buffers = lay_out(*session);
  for (const auto& [name, bytes] : plan_scratch(scope)) {
    buffers.add_scratch(name, bytes, manifest.scratch.at(name).zeroed);
  }
  const auto address_of = [&](std::string_view name) { return buffers.address(name); };
  for (auto& [call, launch] : plan_launches(scope, address_of)) {
    const Loaded& loaded = *code.at(launch.entry);
    launch.entry = loaded.code.checked_name(launch.entry, *call, scope.recipe().dtype,
                                            scope.recipe().index_dtype);
    session->launch(*loaded.module, launch);
  }
  return buffers.outputs();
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
