#include "emulator/emulator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/grid.hpp"
#include "emulator/inspect/inspector.hpp"
#include "emulator/launch_limits.hpp"
#include "emulator/memory.hpp"
#include "emulator/partial/partial_run.hpp"
#include "ptx/parser.hpp"
#include "support/errors.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace emulator {
namespace {

bool rounds_to_16_bits(const Origin& origin) {
  constexpr std::array types = {Type::f16, Type::f16x2, Type::bf16, Type::bf16x2};
  return origin.type && std::ranges::count(types, *origin.type) > 0;
}

struct Kernel {
  explicit Kernel(std::unique_ptr<const Program> decoded) : program(std::move(decoded)) {}

  std::unique_ptr<const Program> program;
  Ways ways{*program};
  bool has_narrow_results = std::ranges::any_of(program->origins, rounds_to_16_bits);
  std::atomic<bool> has_hung = false;
};

class EmulatedModule : public InspectedModule, public std::enable_shared_from_this<EmulatedModule> {
 public:
  EmulatedModule(const KernelImage& image, EmulatorOptions options)
      : index_(image.name, image.ptx), options_(std::move(options)) {
    if (index_.target() > options_.arch) {
      throw CannotRun(fmt::format("{} was compiled for sm_{}, which sm_{} cannot run", image.name,
                                  index_.target(), options_.arch));
    }
    for (const std::string& entry : index_.entries()) {
      const auto known = image.registers.find(entry);
      kernels_[entry].gpu_registers = known != image.registers.end() ? known->second : 0;
    }
  }

  const ptx::Index& index() const { return index_; }

  Kernel& kernel(const std::string& entry) const {
    const auto found = kernels_.find(entry);
    if (found == kernels_.end()) {
      throw InputError(
          fmt::format("{}: {}", index_.name(), unknown_name("kernel", entry, index_.entries())));
    }
    Slot& slot = found->second;
    const std::scoped_lock lock(slot.mutex);
    if (!slot.kernel) {
      std::unique_ptr<Program> program = decode_kernel(index_, entry, options_);
      program->gpu_registers = slot.gpu_registers;
      slot.kernel = std::make_unique<Kernel>(std::move(program));
    }
    return *slot.kernel;
  }

  Coverage coverage(const std::string& entry) const override try {
    return kernel(entry).ways.coverage();
  } catch (const CannotRun&) {
    return {};
  }

  std::size_t ways_taken(const std::string& entry) const override {
    return kernel(entry).ways.changes();
  }

 private:
  struct Slot {
    unsigned gpu_registers = 0;
    std::mutex mutex;
    std::unique_ptr<Kernel> kernel;  // Once it has been needed.
  };

  ptx::Index index_;
  EmulatorOptions options_;
  mutable std::map<std::string, Slot> kernels_;
};

std::vector<std::byte> pack_arguments(const Launch& launch, const Program& program) {
  if (launch.arguments.size() != program.parameters.size()) {
    throw InputError(fmt::format("{} takes {}, not {}", printable(launch.entry),
                                 counted(std::ssize(program.parameters), "argument"),
                                 launch.arguments.size()));
  }
  std::vector<std::byte> packed(program.parameter_bytes);
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const Parameter& parameter = program.parameters[i];
    if (launch.arguments[i].size() != parameter.bytes) {
      throw InputError(fmt::format("argument {} of {} takes {} bytes, not {}", i + 1,
                                   printable(launch.entry), parameter.bytes,
                                   launch.arguments[i].size()));
    }
    std::ranges::copy(launch.arguments[i], packed.data() + parameter.offset);
  }
  return packed;
}

std::uint64_t read_parameter(const std::vector<std::byte>& parameters, const Constant& constant) {
  const unsigned bytes = ptx::size_of(constant.type);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &parameters[constant.value], bytes);
  if (!ptx::is_signed(constant.type)) return bits;
  const std::uint64_t sign = 1ULL << (8 * bytes - 1);
  return (bits ^ sign) - sign;
}

class EmulatedSession : public InspectedSession {
 public:
  EmulatedSession(EmulatorOptions options, std::uint64_t seed)
      : options_(std::move(options)), seed_(seed) {}

  DeviceAddress allocate(const Allocation& allocation) override {
    const bool is_read_only =
        !allocation.name.empty() && allocation.name == inspector_->wanted.read_only;
    return memory_.allocate(allocation, is_read_only ? Space::constant : Space::global);
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    if (SparseBuffer* const sparse = memory_.sparse_near(to)) {
      for (const std::byte byte : from) *sparse->place(to++) = byte;
    } else if (!from.empty()) {
      std::copy_n(from.data(), from.size(), memory_.host_bytes(to, from.size()));
    }
  }

  void read(DeviceAddress from, std::span<std::byte> to) override {
    if (!to.empty()) std::copy_n(memory_.host_bytes(from, to.size()), to.size(), to.begin());
  }

  void launch(const Module& module, const Launch& launch) override {
    const auto& emulated = dynamic_cast<const EmulatedModule&>(module);
    Kernel& kernel = emulated.kernel(launch.entry);
    const Program& program = *kernel.program;
    const Architecture& architecture = architecture_numbered(options_.arch);
    check_limits(architecture, launch, program);
    std::vector<std::byte> parameters = pack_arguments(launch, program);
    memory_.set_parameters(parameters);
    AlignedBytes constants(program.constant_bytes);
    std::vector<std::uint64_t> values;
    values.reserve(program.constants.size());
    for (const Constant& constant : program.constants) {
      std::uint64_t bits = constant.value;
      if (constant.kind == Constant::Kind::parameter) bits = read_parameter(parameters, constant);
      if (constant.kind == Constant::Kind::variable)
        bits += address_of(emulated, constant.variable);
      values.push_back(bits);
      std::byte* row = constants.data() + constant.offset;
      if (ptx::size_of(constant.type) == 8) {
        std::fill_n(reinterpret_cast<std::uint64_t*>(row), warp_size, bits);
      } else {
        std::fill_n(reinterpret_cast<std::uint32_t*>(row), warp_size,
                    static_cast<std::uint32_t>(bits));
      }
    }
    kernel.ways.note_launch();
    last_kernel_ = &kernel;
    const Grid grid{options_,
                    architecture,
                    program,
                    launch,
                    memory_,
                    constants.data(),
                    seed_,
                    *inspector_,
                    kernel.ways,
                    kernel.has_hung && options_.step_budget == 0,
                    partial_run_ ? &*partial_run_ : nullptr,
                    inspector_->wanted.journal};
    if (partial_run_) {
      if (!drafts_.contains(&kernel))
        drafts_[&kernel] = draft_kernel(emulated.index(), launch.entry, options_);
      return partial_run_->run(grid, drafts_[&kernel], values);
    }
    try {
      run_grid(grid);
    } catch (const KernelFault& fault) {
      if (fault.cause == Cause::hang) kernel.has_hung = true;
      throw;
    }
  }

  PartialRun& run_in_part(std::size_t launches) override {
    return partial_run_.emplace(memory_, launches);
  }

  void inspect(const Inspection& inspection) override {
    inspector_ = std::make_unique<Inspector>();
    inspector_->wanted = inspection;
    if (inspection.traced_steps == 0) return;
    inspector_->wanted.is_serial = inspector_->wanted.watches_all = true;
    inspector_->tracer = std::make_unique<Tracer>(inspection.traced_steps);
  }

  void use_heap(Heap& heap) override { memory_.use_heap(heap); }

  std::optional<DeviceVariable> variable(const Module& module, const std::string& name) override {
    const auto& emulated = dynamic_cast<const EmulatedModule&>(module);
    const std::optional<ptx::Variable> found = ptx::parse_variable(emulated.index(), name);
    if (!found || (found->space != Space::global && found->space != Space::constant))
      return std::nullopt;
    return DeviceVariable{address_of(emulated, found->name), found->bytes};
  }

  LaunchFacts last_launch() const override {
    return {inspector_->steps, last_kernel_ != nullptr && last_kernel_->has_narrow_results,
            inspector_->special()};
  }

  void follow(DeviceAddress buffer) override { memory_.follow(buffer); }

  LastUse last_use(DeviceAddress buffer) const override {
    const std::atomic<LastUse>* use = memory_.region_near(buffer).last_use;
    return use != nullptr ? use->load() : LastUse::none;
  }

  std::vector<Site> unwritten_reads(Space space) const override {
    std::vector<Site> sites;
    for (const Event& event : inspector_->unwritten_reads(space)) sites.push_back(event.site());
    return sites;
  }

  Provenance provenance(DeviceAddress first, std::size_t bytes, std::size_t count) override {
    if (count == 0 || !inspector_->tracer) return {};
    return inspector_->tracer->provenance(memory_.host_bytes(first, bytes * count), bytes, count);
  }

  Provenance provenance(std::span<const std::span<const std::byte>> parts,
                        bool only_special) override {
    return inspector_->tracer ? inspector_->tracer->provenance(parts, only_special) : Provenance();
  }

  std::vector<NarrowChain> long_chains() const override {
    return inspector_->tracer ? inspector_->tracer->long_chains() : std::vector<NarrowChain>();
  }

 private:
  // A module's variable gets its own copy in this session when a kernel first names it.
  DeviceAddress address_of(const EmulatedModule& module, std::string_view name) {
    auto& addresses = variables_[module.shared_from_this()];
    std::vector<ptx::Variable> fresh;
    const auto place = [&](std::string_view wanted) {
      if (const auto found = addresses.find(wanted); found != addresses.end()) return found->second;
      std::optional<ptx::Variable> variable = ptx::parse_variable(module.index(), wanted);
      if (!variable || (variable->space != Space::global && variable->space != Space::constant)) {
        throw CannotRun(fmt::format("{}: the emulator cannot take the address of '{}'",
                                    module.index().name(), printable(wanted)));
      }
      const DeviceAddress address =
          partial_run_ && variable->space == Space::global
              ? partial_run_->map({.name = std::string(wanted), .bytes = variable->bytes})
              : memory_.allocate(
                    {.name = source_name(std::string(wanted)), .bytes = variable->bytes},
                    variable->space);
      write(address, variable->initial);
      fresh.push_back(std::move(*variable));
      return addresses[wanted] = address;
    };
    const DeviceAddress address = place(name);
    while (!fresh.empty()) {
      const ptx::Variable variable = std::move(fresh.back());
      fresh.pop_back();
      for (const ptx::Relocation& relocation : variable.relocations) {
        const DeviceAddress value =
            (place(relocation.target) + relocation.offset) >> relocation.shift;
        write(addresses[variable.name] + relocation.position,
              std::as_bytes(std::span(&value, 1)).first(relocation.bytes));
      }
    }
    return address;
  }

  EmulatorOptions options_;
  std::uint64_t seed_;
  Memory memory_;
  std::unique_ptr<Inspector> inspector_ = std::make_unique<Inspector>();
  const Kernel* last_kernel_ = nullptr;
  std::optional<PartialRun> partial_run_;
  std::map<const Kernel*, Draft> drafts_;  // For a partial run.
  std::map<std::shared_ptr<const EmulatedModule>, std::map<std::string_view, DeviceAddress>>
      variables_;
};

class Emulator : public Device {
 public:
  explicit Emulator(EmulatorOptions options) : options_(std::move(options)) {
    architecture_numbered(options_.arch);
  }

  DeviceInfo info() const override { return {"emulator", "PTX emulator", options_.arch}; }

  std::shared_ptr<const Module> load(const KernelImage& image) override {
    return std::make_shared<EmulatedModule>(image, options_);
  }

  std::unique_ptr<Session> open(std::uint64_t schedule_seed) override {
    return std::make_unique<EmulatedSession>(options_, schedule_seed);
  }

 private:
  EmulatorOptions options_;
};

}  // namespace
}  // namespace emulator

std::unique_ptr<Device> make_emulator(const EmulatorOptions& options) {
  return std::make_unique<emulator::Emulator>(options);
}

}  // namespace halfcheck
