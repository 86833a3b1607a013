#include "subjects/kernel/kernel_library.hpp"

#include <fmt/format.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <utility>

#include "device/timed_session.hpp"
#include "emulator/emulator.hpp"
#include "manifest/entry_list.hpp"
#include "manifest/fit.hpp"
#include "manifest/launch_plan.hpp"
#include "manifest/tensor_plan.hpp"
#include "subjects/kernel/case_buffers.hpp"
#include "subjects/kernel/sparse_buffers.hpp"
#include "subjects/launcher/emulated_calls.hpp"
#include "support/memory_limit.hpp"
#include "toolchain/host_variables.hpp"
#include "toolchain/launcher_text.hpp"

namespace halfcheck {
namespace {

// PTX has one type for all pointers, but a kernel that reads f16 as float computes nonsense.
void check_tensor_widths(const Scope& scope, const KernelCall& call, const std::string& entry,
                         const KernelCode& code) {
  if (!scope.manifest().tensors.empty()) return;  // There no verdict depends on it.
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const Argument& argument = call.arguments[i];
    const auto* pointer = std::get_if<Pointer>(&argument.fields.front());
    const KernelCode::Parameter& parameter = code.parameters(entry)[i];
    const std::optional<DType> read_as = parameter.pointee();
    if (argument.is_struct || pointer == nullptr || !read_as || pointer->buffer == "null" ||
        scope.manifest().scratch.contains(pointer->buffer)) {
      continue;
    }
    const DType held = buffer_dtype(scope, pointer->buffer);
    if (is_integer(*read_as)) {
      // Narrower integers are often moved as words.
      if (!is_integer(held) || size_of(held) < 4 || size_of(held) == size_of(*read_as)) continue;
      throw InputError(fmt::format("{}: args[{}] is '{}', in {}, but {} takes {} there", call.place,
                                   i, argument.text, name_of(held), entry, parameter.declared));
    }
    if (size_of(held) >= size_of(*read_as)) continue;
    throw InputError(fmt::format(
        R"({}: args[{}] is '{}', in {}, but {} takes {} there; change 'dtypes', or add "tensor_dtypes": {{"{}": "{}"}})",
        call.place, i, argument.text, name_of(held), entry, parameter.declared, pointer->buffer,
        name_of(*read_as)));
  }
}

LauncherMemory memory_of(const Scope& scope, const AddressOf& address_of, InspectedSession& session,
                         emulator::PartialRun* partial_run) {
  LauncherMemory memory(session, partial_run);
  const auto add = [&](const std::string& name, const Layout& layout) {
    memory.add(
        {name, address_of(name), static_cast<std::size_t>(layout.stored_type().byte_count())});
  };
  for (const PlannedTensor& tensor : plan_tensors(scope)) add(tensor.name, tensor.layout);
  for (const auto& [name, scratch] : plan_scratch(scope)) add(name, scratch.layout);
  return memory;
}

bool has_empty_tensor(const Tensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& each) { return each.second.size() == 0; });
}

// In the op's own dtypes, where the kernel holds them in wider ones.
Tensors as_results(Tensors outputs, const Case& recipe) {
  for (auto& [name, tensor] : outputs)
    tensor = converted(tensor, recipe.dtype_of(recipe.op->output(name)));
  return outputs;
}

}  // namespace

KernelLibrary::KernelLibrary(std::vector<Manifest> manifests, MakeImage make_image, Device& device,
                             int arch, std::shared_ptr<Launchers> launchers)
    : manifests_(std::move(manifests)),
      make_image_(std::move(make_image)),
      device_(&device),
      arch_(arch),
      is_emulated_(device.info().kind == "emulator"),
      launchers_(std::move(launchers)) {}

void KernelLibrary::prepare() {
  if (manifests_.front().source.has_file_per_entry()) return;
  const EntryList list(manifests_, arch_);
  if (const std::set<std::string> entries = list.entries(); !entries.empty()) {
    list.check(load(entries).code);
  }
  if (!list.launchers().empty()) launchers_->library(list.launchers());
}

std::vector<DType> KernelLibrary::dtypes(const Op& op) const {
  const Manifest* manifest = find_manifest(op);
  return manifest != nullptr ? manifest->dtypes : std::vector<DType>();
}

Case KernelLibrary::fit(const Case& wanted) const {
  return nearest_case(manifest_for(*wanted.op), wanted, arch_);
}

bool KernelLibrary::takes_strides(const Op& op) const {
  const Manifest* manifest = find_manifest(op);
  return manifest != nullptr && !manifest->strides_asked.empty();
}

Tensors KernelLibrary::run(const Problem& problem, std::uint64_t schedule_seed) {
  const Finished finished = solve(problem, schedule_seed, std::nullopt);
  if (is_emulated_) {
    scratch_uses_.note(manifest_for(*problem.op), finished);
  } else {
    keep_if_best_sample(problem);
  }
  return as_results(finished.outputs, problem);
}

std::vector<std::string> KernelLibrary::unjudged_scratch(const Op& op) {
  std::unique_lock lock(loading_);
  const auto sample = samples_.extract(&op);
  lock.unlock();
  try {
    if (sample) scratch_uses_.note(manifest_for(op), solve(sample.mapped(), 0, Inspection{}));
  } catch (const CannotRun&) {
    return {};
  } catch (const KernelFault&) {
    return {};  // The GPU's verdicts stand.
  }
  return scratch_uses_.unjudged(op);
}

void KernelLibrary::keep_if_best_sample(const Problem& problem) {
  constexpr double most_bytes = 1 << 18;
  if (manifest_for(*problem.op).scratch.empty() || problem.byte_count() > most_bytes) return;
  const auto rank = [](const Case& recipe) { return std::pair(recipe.byte_count(), recipe.id()); };
  const std::scoped_lock lock(loading_);
  Problem& kept = samples_.try_emplace(problem.op, problem).first->second;
  if (rank(problem) > rank(kept)) kept = problem;
}

std::optional<Coverage> KernelLibrary::coverage() const {
  if (!is_emulated_) return std::nullopt;
  const std::scoped_lock lock(loading_);
  // In a dtype that was left out, lines such as conversions have code that they have in no other.
  std::set<std::string> entries;
  for (const auto& [kind, launched] : launched_) {
    Manifest in_one_dtype = *kind.first;
    in_one_dtype.dtypes = {kind.second};
    entries.merge(EntryList({in_one_dtype}, arch_).entries());
    entries.insert(launched.begin(), launched.end());
  }
  Coverage all = launchers_ ? launchers_->coverage() : Coverage();
  for (const Loaded& loaded : loaded_) {
    for (const std::string& entry : entries) {
      if (!loaded.code.has(entry) || is_variable_setter(entry)) continue;
      all.include(
          dynamic_cast<const InspectedModule&>(*loaded.module).coverage(loaded.code.symbol(entry)));
    }
  }
  return all;
}

Replay KernelLibrary::replay(const Problem& problem, std::uint64_t schedule_seed,
                             std::uint64_t steps) {
  const auto finished = std::make_shared<Finished>(
      solve(problem, schedule_seed, Inspection{.watches_all = true, .traced_steps = steps}));
  return {as_results(finished->outputs, problem),
          [finished](std::string_view output, auto element) {
            return finished->provenance(output, element);
          }};
}

PartialOutput KernelLibrary::run_in_part(const PeriodicProblem& problem,
                                         std::uint64_t schedule_seed) try {
  const Manifest& manifest = manifest_for(*problem.op);
  if (const std::optional<std::string> reason = obstacle(manifest, problem, arch_))
    throw Unsupported(*reason);
  const Scope scope(manifest, problem, arch_);
  const auto code = code_for(scope);
  const std::unique_ptr<Session> session = emulator().open(schedule_seed);
  const std::size_t launches = plan_launches(scope, [](std::string_view) { return 0; }).size();
  emulator::PartialRun& run = dynamic_cast<InspectedSession&>(*session).run_in_part(launches);
  const SparseBuffers buffers(run, scope, problem);
  launch_all(
      scope, code, *session, [&](std::string_view name) { return buffers.address(name); },
      /*is_inspected=*/true, &run);
  return buffers.output();
} catch (const Refusal& refusal) {
  throw Unsupported(refusal.what());
}

std::optional<double> KernelLibrary::seconds(const Problem& problem) {
  if (is_emulated_) return std::nullopt;
  const Finished finished = solve(problem, 0, std::nullopt, /*is_recorded=*/true);
  return dynamic_cast<TimedSession&>(*finished.session).seconds();
}

Finished KernelLibrary::solve(const Problem& problem, std::uint64_t schedule_seed,
                              const std::optional<Inspection>& inspection, bool is_recorded) {
  const Op& op = *problem.op;
  const Manifest& manifest = manifest_for(op);
  if (const std::optional<std::string> reason = obstacle(manifest, problem, arch_)) {
    if (op.must_refuse && op.must_refuse(problem)) throw Refusal(*reason);
    throw Unsupported(*reason);
  }
  return launch_checked({manifest, problem, arch_}, problem.inputs, schedule_seed, inspection,
                        is_recorded);
}

Tensors KernelLibrary::run(const Tensors& given, std::uint64_t schedule_seed) {
  const Manifest& manifest = manifests_.front();
  const Case recipe(*manifest.op, manifest.dtypes.front(), "");
  const Scope scope(manifest, recipe, arch_);
  if (!scope.holds(manifest.requirement)) {
    throw Unsupported("the kernel requires " + manifest.requirement.text());
  }
  double bytes = 0;
  for (const PlannedTensor& tensor : plan_tensors(scope))
    bytes += static_cast<double>(tensor.layout.type.byte_count());
  if (const auto shortfall = memory_shortfall(copies_of_a_tensor * bytes))
    throw Unsupported("the launch " + *shortfall);
  return launch_checked(scope, given, schedule_seed).outputs;
}

Finished KernelLibrary::launch_checked(const Scope& scope, const Tensors& inputs,
                                       std::uint64_t schedule_seed,
                                       const std::optional<Inspection>& inspection,
                                       bool is_recorded) {
  const auto run_with = [&](const std::optional<Inspection>& wanted) {
    return launch(scope, inputs, schedule_seed, wanted, is_recorded);
  };
  try {
    Finished finished = run_with(inspection);
    check_unwritten_reads(finished, run_with);
    return finished;
  } catch (const InputModified& modified) {
    if (!is_emulated_ && !inspection) throw;
    try {
      run_with(Inspection{.read_only = modified.input});
    } catch (const KernelFault& store) {
      throw KernelFault(
          modified.cause,
          fmt::format("{}. With that input locked, {}", modified.what(), store.what()),
          store.names_line);
    }
    throw;
  }
}

Finished KernelLibrary::launch(const Scope& scope, const Tensors& inputs,
                               std::uint64_t schedule_seed,
                               const std::optional<Inspection>& inspection, bool is_recorded) {
  const auto code = code_for(scope);
  std::unique_ptr<Session> session = (inspection ? emulator() : *device_).open(schedule_seed);
  if (inspection) dynamic_cast<InspectedSession&>(*session).inspect(*inspection);
  if (is_recorded) dynamic_cast<TimedSession&>(*session).record();
  GuardedBuffers buffers = lay_out(*session, scope, inputs);
  if (auto* inspected = dynamic_cast<InspectedSession*>(session.get())) {
    for (const auto& [name, scratch] : scope.manifest().scratch)
      inspected->follow(buffers.address(name));
  }
  bool has_launched = false;
  try {
    has_launched = launch_all(
        scope, code, *session, [&](std::string_view name) { return buffers.address(name); },
        inspection.has_value());
  } catch (const Refusal& refusal) {
    buffers.outputs();  // A stray store before it is still a fault.
    // As with `requires`, it is the right answer to some cases, and a skip of any other.
    if (scope.recipe().must_be_refused()) throw;
    throw Unsupported(refusal.what());
  }
  Tensors outputs = buffers.outputs();
  const bool is_judged = scope.manifest().tensors.empty();
  if (!has_launched && is_judged && !has_empty_tensor(inputs) && !has_empty_tensor(outputs))
    throw NothingLaunched(as_results(outputs, scope.recipe()));
  return {std::move(session), std::move(buffers), std::move(outputs)};
}

KernelLibrary::Code KernelLibrary::code_for(const Scope& scope) {
  std::set<std::string> entries;
  std::set<std::string> launchers;
  for (const auto& [call, launch] : plan_launches(scope, [](std::string_view) { return 0; }))
    (call->is_launcher ? launchers : entries).insert(launch.entry);
  Code code;
  for (const std::string& entry : entries) {
    code.kernels[entry] =
        &load(scope.manifest().source.has_file_per_entry() ? std::set{entry} : entries);
  }
  if (!launchers.empty()) code.launchers = &launchers_->library(launchers);
  const std::scoped_lock lock(loading_);
  launched_[{&scope.manifest(), scope.recipe().dtype}].insert(entries.begin(), entries.end());
  return code;
}

bool KernelLibrary::launch_all(const Scope& scope, const Code& code, Session& session,
                               const AddressOf& address_of, bool is_inspected,
                               emulator::PartialRun* partial_run) {
  std::optional<EmulatedCalls> calls;
  if (auto* inspected = dynamic_cast<InspectedSession*>(&session); inspected && code.launchers) {
    calls.emplace(*launchers_, emulator(), *inspected,
                  memory_of(scope, address_of, *inspected, partial_run));
  }
  for (auto& [call, launch] : plan_launches(scope, address_of)) {
    if (call->is_launcher) {
      launch.entry = launcher_symbol(launch.entry);
      (calls ? *calls : dynamic_cast<LauncherSession&>(session)).call(*code.launchers, launch);
      continue;
    }
    const std::string entry = launch.entry;
    const Loaded& loaded = *code.kernels.at(entry);
    launch.entry =
        loaded.code.checked_name(entry, *call, scope.recipe().dtype, scope.recipe().index_dtype);
    check_tensor_widths(scope, *call, entry, loaded.code);
    launch_as(entry, session, is_inspected ? emulated(loaded) : *loaded.module, launch);
  }
  return !calls || calls->has_launched() || !code.kernels.empty();
}

Device& KernelLibrary::emulator() {
  if (is_emulated_) return *device_;
  const std::scoped_lock lock(loading_);
  try {
    if (!emulator_) emulator_ = make_emulator({.arch = device_->info().arch});
  } catch (const InputError& unknown_architecture) {
    throw CannotRun(unknown_architecture.what());
  }
  return *emulator_;
}

const Module& KernelLibrary::emulated(const Loaded& loaded) {
  if (is_emulated_) return *loaded.module;
  const std::scoped_lock lock(loading_);
  if (!loaded.emulated) loaded.emulated = emulator_->load(loaded.for_replay);
  return *loaded.emulated;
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
  return loaded_.emplace_back(Loaded{
      KernelCode(image.ptx), std::move(module), {image.name, is_emulated_ ? "" : image.ptx}});
}

}  // namespace halfcheck
