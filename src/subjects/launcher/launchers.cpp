#include "subjects/launcher/launchers.hpp"

#include <tbb/task_arena.h>

#include <algorithm>

#include "emulator/inspection.hpp"

namespace halfcheck {

const LauncherLibrary& Launchers::library(const std::set<std::string>& entries) {
  const std::scoped_lock lock(mutex_);
  for (const Built& built : built_) {
    if (std::ranges::includes(built.entries, entries)) return built.library;
  }
  return built_.emplace_back(Built{entries, source_->library(entries)}).library;
}

Coverage Launchers::coverage() const {
  const std::scoped_lock lock(mutex_);
  Coverage all;
  for (const auto& [module, kernel] : launched_)
    all.include(dynamic_cast<const InspectedModule&>(*module).coverage(kernel));
  return all;
}

std::unique_ptr<Process> Launchers::take_helper(const LauncherLibrary& library) {
  const std::scoped_lock lock(mutex_);
  auto idle = idle_helpers_.extract(library.id);
  return idle ? std::move(idle.mapped()) : nullptr;
}

void Launchers::put_back(const LauncherLibrary& library, std::unique_ptr<Process> helper) {
  const std::scoped_lock lock(mutex_);
  idle_helpers_.emplace(library.id, std::move(helper));
}

const Module* Launchers::find_module(std::size_t hash) const {
  const std::scoped_lock lock(mutex_);
  const auto found = modules_.find(hash);
  return found != modules_.end() ? found->second.get() : nullptr;
}

const Module& Launchers::add_module(std::size_t hash, const std::string& ptx, Device& emulator) {
  const std::scoped_lock lock(mutex_);
  if (!modules_.contains(hash)) {
    const KernelImage image = source_->image_in_library(ptx);
    // Isolated, or a thread that waits inside could take up another case, and meet its own lock.
    modules_.emplace(hash, tbb::this_task_arena::isolate([&] { return emulator.load(image); }));
  }
  return *modules_.at(hash);
}

void Launchers::note_launch(const Module& module, const std::string& kernel) {
  const std::scoped_lock lock(mutex_);
  launched_.emplace(&module, kernel);
}

}  // namespace halfcheck
