#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "emulator/host/auditor.hpp"
#include "runtime/machine.hpp"
#include "runtime/run_log.hpp"

namespace halfcheck {

// The emulator within a user's process, with its memory at host addresses.
class EmulatedMachine : public Machine {
 public:
  explicit EmulatedMachine(int arch);

  DeviceInfo info() const override;
  DeviceAddress allocate(std::size_t bytes, MemoryKind kind) override;
  void release(DeviceAddress begin) override;
  void register_host_memory(DeviceAddress begin, std::size_t bytes) override;
  std::optional<MemoryRange> find(DeviceAddress address) override;
  void write(DeviceAddress to, std::span<const std::byte> from) override;
  void read(DeviceAddress from, std::span<std::byte> to, bool is_for_host) override;
  ModuleId load(const KernelImage& image) override;
  std::optional<MemoryRange> variable(ModuleId module, const std::string& name) override;
  void launch(ModuleId module, const Launch& launch) override;
  void report(std::string_view call, const std::exception& error) override;

  LogWriter& log() { return log_; }

 private:
  struct Kernel {
    std::string name;
    std::size_t ways_logged = 0;
  };

  void log_notes(const std::string& kernel, const emulator::LaunchNotes& notes);
  void log_coverage(const InspectedModule& module, const std::string& entry, Kernel& kernel);
  void note(const std::string& kernel, const std::string& key, const std::string& text);

  std::unique_ptr<Device> emulator_;
  emulator::Auditor auditor_;
  LogWriter log_;
  std::vector<std::shared_ptr<const Module>> modules_;
  std::map<std::pair<ModuleId, std::string>, Kernel> kernels_;
  std::map<DeviceAddress, MemoryKind> kinds_;  // Where it is not `device`.
  std::uint64_t allocations_ = 0;
  std::string failed_kernel_;  // Until it is reported.
  std::set<std::string> printed_;
};

// As a table shows it: without its template arguments, parameters and anonymous namespaces.
std::string kernel_name(const std::string& symbol);

}  // namespace halfcheck
