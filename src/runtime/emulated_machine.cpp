#include "runtime/emulated_machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "emulator/emulator.hpp"
#include "support/errors.hpp"
#include "support/memory_limit.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"
#include "toolchain/compile_cache.hpp"

namespace halfcheck {
namespace {

using emulator::HeapBuffer;
using Kind = LogEntry::Kind;

constexpr std::size_t bytes_always_available = 1 << 26;
constexpr std::size_t most_printed = 100;

// A real driver prints it on standard output.
void print_for_kernel(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

std::string current_test() {
  const std::string test = environment("PYTEST_CURRENT_TEST");
  return test.substr(0, test.rfind(" ("));
}

}  // namespace

std::string kernel_name(const std::string& symbol) {
  std::string name;
  int depth = 0;
  for (const char c : demangled(symbol).value_or(symbol)) {
    if (c == '<' || c == '(') ++depth;
    if (depth == 0) name += c;
    if (c == '>' || c == ')') depth = std::max(depth - 1, 0);
  }
  // A template's return type and the namespaces come first.
  return name.substr(name.find_last_of(" :") + 1);
}

EmulatedMachine::EmulatedMachine(int arch)
    : emulator_(make_emulator({.arch = arch, .screens_results = true, .print = print_for_kernel})),
      auditor_(*emulator_) {
  log_.write({.kind = Kind::started, .text = fmt::format("sm_{}", arch)});
}

DeviceInfo EmulatedMachine::info() const {
  return {"emulator", "halfcheck's PTX emulator, not a GPU", emulator_->info().arch};
}

DeviceAddress EmulatedMachine::allocate(std::size_t bytes, MemoryKind kind) {
  if (bytes > bytes_always_available &&
      memory_shortfall(static_cast<double>(bytes) +
                       static_cast<double>(auditor_.heap().live_bytes())))
    throw std::bad_alloc();
  HeapBuffer& buffer = auditor_.heap().allocate(bytes, ptx::Space::global,
                                                fmt::format("allocation {}", ++allocations_));
  if (kind != MemoryKind::pinned) fill_as_unwritten(buffer);
  buffer.is_shared_with_host = kind != MemoryKind::device;
  if (kind != MemoryKind::device) kinds_[buffer.region.begin] = kind;
  return buffer.region.begin;
}

void EmulatedMachine::release(DeviceAddress begin) {
  kinds_.erase(begin);
  auditor_.heap().release(*auditor_.heap().near(begin));
}

void EmulatedMachine::register_host_memory(DeviceAddress begin, std::size_t bytes) {
  auditor_.heap().adopt(begin, bytes, "registered host memory");
  kinds_[begin] = MemoryKind::registered;
}

std::optional<MemoryRange> EmulatedMachine::find(DeviceAddress address) {
  const HeapBuffer* const buffer = auditor_.heap().near(address);
  if (buffer == nullptr) return std::nullopt;
  const DeviceAddress begin = buffer->region.begin;
  if (buffer->is_freed)
    throw KernelFault(Cause::use_after_free, fmt::format("{} has been freed", buffer->name));
  if (address - begin > buffer->bytes) {
    throw KernelFault(Cause::out_of_bounds,
                      fmt::format("offset {} is outside {}, which has {}",
                                  grouped(static_cast<std::int64_t>(address - begin)), buffer->name,
                                  counted(static_cast<std::int64_t>(buffer->bytes), "byte")));
  }
  const auto kind = kinds_.find(begin);
  return MemoryRange{begin, buffer->bytes,
                     kind != kinds_.end() ? kind->second : MemoryKind::device};
}

void EmulatedMachine::write(DeviceAddress to, std::span<const std::byte> from) {
  HeapBuffer& buffer = *auditor_.heap().near(to);
  if ((to | from.size()) % 4 != 0) buffer.has_byte_stores = true;
  std::memmove(std::bit_cast<void*>(to), from.data(), from.size());
}

void EmulatedMachine::read(DeviceAddress from, std::span<std::byte> to, bool is_for_host) {
  const HeapBuffer& buffer = *auditor_.heap().near(from);
  const auto* const source = std::bit_cast<const std::byte*>(from);
  std::memmove(to.data(), source, to.size());
  if (!is_for_host || !buffer.may_be_unwritten || to.size() < 2) return;
  const auto words = static_cast<std::int64_t>(emulator::count_unwritten_words(source, to.size()));
  if (words == 0) return;
  if (!buffer.unwritten_copier.empty()) {
    throw KernelFault(Cause::unwritten_global,
                      fmt::format("{} reads global memory that nothing wrote, and stores it in {}, "
                                  "which is copied to the host",
                                  buffer.unwritten_copier, buffer.name),
                      true);
  }
  // The host may well ignore them, as it does padding.
  note("", "unwritten",
       fmt::format("a copy to the host took {} that nothing wrote from {}",
                   counted(std::min(4 * words, std::ssize(to)), "byte"), buffer.name));
}

Machine::ModuleId EmulatedMachine::load(const KernelImage& image) {
  modules_.push_back(emulator_->load(image));
  return modules_.size() - 1;
}

std::optional<MemoryRange> EmulatedMachine::variable(ModuleId module, const std::string& name) {
  const auto found = auditor_.session().variable(*modules_.at(module), name);
  if (!found) return std::nullopt;
  return MemoryRange{found->address, found->bytes};
}

void EmulatedMachine::launch(ModuleId module, const Launch& launch) {
  const auto& code = dynamic_cast<const InspectedModule&>(*modules_.at(module));
  Kernel& kernel = kernels_[{module, launch.entry}];
  if (kernel.name.empty()) kernel.name = kernel_name(launch.entry);
  log_.write({.kernel = kernel.name});
  const std::uint64_t steps = log_.steps_to_trace();
  try {
    const emulator::LaunchNotes notes = auditor_.launch(code, launch, steps);
    log_notes(kernel.name, notes);
    if (steps != 0) log_.write({.kind = Kind::provenance, .provenance = notes.stored});
  } catch (const Unsupported& why) {
    failed_kernel_ = kernel.name;
    throw KernelFault(Cause::hang, why.what());
  } catch (const KernelFault& fault) {
    failed_kernel_ = kernel.name;
    throw with_name(fault, launch.entry, spelled_name(launch.entry));
  } catch (...) {
    failed_kernel_ = kernel.name;
    throw;
  }
  log_coverage(code, launch.entry, kernel);
}

void EmulatedMachine::log_notes(const std::string& kernel, const emulator::LaunchNotes& notes) {
  for (const NarrowChain& chain : notes.chains) {
    note(kernel, "sum " + chain.site.line,
         fmt::format("{} adds {}{} in {} ({})", chain.site.line,
                     notes.are_chains_cut_short ? "at least " : "", counted(chain.terms, "term"),
                     chain.type, chain.site.detail));
  }
  if (const std::optional<Site>& special = notes.stored.special) {
    note(kernel, "special " + special->line,
         fmt::format("{} makes the first {} that reaches memory ({})", special->line,
                     notes.stored.special_is_nan ? "NaN" : "infinity", special->detail));
  }
}

void EmulatedMachine::log_coverage(const InspectedModule& module, const std::string& entry,
                                   Kernel& kernel) {
  const std::size_t ways = module.ways_taken(entry);
  if (std::exchange(kernel.ways_logged, ways) != ways)
    log_.write({.kind = Kind::coverage, .kernel = kernel.name, .coverage = module.coverage(entry)});
}

void EmulatedMachine::note(const std::string& kernel, const std::string& key,
                           const std::string& text) {
  log_.write(
      {.kind = Kind::note, .kernel = kernel, .text = text, .key = key, .test = current_test()});
}

void EmulatedMachine::report(std::string_view call, const std::exception& error) {
  const auto* const fault = dynamic_cast<const KernelFault*>(&error);
  const std::string kernel = std::exchange(failed_kernel_, {});
  const std::string text = kernel.empty() && fault != nullptr && !fault->names_line
                               ? fmt::format("{}: {}", call, error.what())
                               : error.what();
  log_.write({.kind = fault != nullptr ? Kind::fault : Kind::cannot_run,
              .kernel = kernel,
              .text = text,
              .key = fault != nullptr && fault->names_line ? text.substr(0, text.find(" ("))
                     : kernel.empty()                      ? std::string(call)
                                                           : "",
              .test = current_test(),
              .cause = fault != nullptr ? fault->cause : Cause::none,
              .names_line = fault != nullptr && fault->names_line});
  // Here it stands among the program's own output, and in the failed test's.
  if (printed_.size() < most_printed && printed_.insert(text + current_test()).second)
    std::fprintf(stderr, "halfcheck: %s\n", with_margin(text).c_str());
}

}  // namespace halfcheck
