#include "emulator/partial/access_reach.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "emulator/inspect/event.hpp"

namespace halfcheck::emulator {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

struct GlobalAddress {
  Operand base;
  double span;  // From the base to the end of what one thread or warp touches.
};

// Where a step loads from global memory, or stores to it.
std::optional<GlobalAddress> global_address(const Step& step, Intent intent,
                                            std::span<const std::uint64_t> constants) {
  constexpr double widest_access = 32;
  const auto span_from = [](std::uint64_t offset) {
    return static_cast<double>(static_cast<std::int64_t>(offset)) + widest_access;
  };
  const std::vector<Operand>& operands = step.arguments;
  if (step.removed || step.role == Role::copy || operands.empty()) return std::nullopt;
  const std::string_view stem = stem_of(step.origin);
  const bool loads = intent == Intent::read;
  if (loads && stem == "cp" && step.space == Space::shared)
    return GlobalAddress{operands[0], span_from(constants[operands[1].offset])};
  if ((step.space != Space::global && step.space != Space::generic) ||
      mentions(step.origin, ".param"))
    return std::nullopt;
  if (is_among(stem, {"atom", "red"}) || (loads ? is_among(stem, {"ld", "ldu"}) : stem == "st"))
    return GlobalAddress{operands.back(), span_from(step.offset)};
  if (step.origin.opcode.starts_with(loads ? "wmma.load" : "wmma.store") &&
      step.flow == Flow::collective)
    return GlobalAddress{operands[operands.size() - 3], unbounded};
  return std::nullopt;
}

// Follows 64-bit values from a launch's constants, whatever the order of the steps.
class Pointers {
 public:
  // Which buffers a value may point into.
  struct Targets {
    std::set<std::uint64_t> slots;
    bool may_be_none = false;  // It may be a plain number, or an address that was loaded.
    // It may hold an address that `slots` does not show, unlike a null pointer plus an index.
    bool may_be_opaque = false;

    friend bool operator==(const Targets&, const Targets&) = default;
  };

  Pointers(const Draft& draft, std::span<const std::uint64_t> constants, const Memory& memory)
      : constants_(constants),
        memory_(&memory),
        writers_(draft.registers.size()),
        targets_(writers_.size()),
        highest_(writers_.size()) {
    for (const Step& step : draft.steps) {
      for (const Operand operand : step.arguments) {
        if (!step.removed && operand.written && operand.lane_bytes == 8)
          writers_[operand.offset].push_back(&step);
      }
    }
    while (spread_targets()) {
    }
  }

  Targets targets(Operand operand) const {
    if (operand.lane_bytes != 8) return {.may_be_none = true};
    if (operand.bank == Bank::registers) return targets_[operand.offset];
    const DeviceAddress address = constants_[operand.offset];
    const bool is_pointer = memory_->sparse_near(address) != nullptr ||
                            same_slot(address, shared_window) || same_slot(address, local_window);
    if (is_pointer) return {.slots = {address >> slot_bits}};
    return {.may_be_none = true, .may_be_opaque = address >> slot_bits != 0};
  }

  // An upper bound on it as a signed number. A value that is carried round a loop has none.
  double highest(Operand operand, int depth = 0) {
    constexpr int deepest = 1000;
    if (operand.lane_bytes != 8 || depth > deepest) return unbounded;
    if (operand.bank != Bank::registers)
      return static_cast<double>(static_cast<std::int64_t>(constants_[operand.offset]));
    if (const std::optional<double> known = highest_[operand.offset]) return *known;
    highest_[operand.offset] = unbounded;
    double bound = writers_[operand.offset].empty() ? unbounded : -unbounded;
    for (const Step* step : writers_[operand.offset])
      bound = std::max(bound, highest_result(*step, depth + 1));
    highest_[operand.offset] = bound;
    return bound;
  }

 private:
  // Returns whether anything changed.
  bool spread_targets() {
    bool has_changed = false;
    for (std::size_t number = 0; number < writers_.size(); ++number) {
      Targets all = targets_[number];
      for (const Step* step : writers_[number]) {
        Targets result = result_targets(*step);
        all.slots.merge(result.slots);
        all.may_be_none |= result.may_be_none;
        all.may_be_opaque |= result.may_be_opaque;
      }
      has_changed |= std::exchange(targets_[number], all) != all;
    }
    return has_changed;
  }

  // A sum points somewhere if any operand does, and a choice only if all do.
  Targets result_targets(const Step& step) const {
    const std::string_view stem = stem_of(step.origin);
    const bool chooses = step.role == Role::copy || stem == "selp";
    if (!chooses && !is_among(stem, {"add", "sub", "mad", "and", "or", "cvta"}))
      return {.may_be_none = true, .may_be_opaque = !computes_index(step)};
    Targets result{.may_be_none = !chooses};
    for (const Operand source : step.arguments) {
      if (source.written || source.lane_bytes == 0) continue;
      Targets from = targets(source);
      result.slots.merge(from.slots);
      result.may_be_opaque |= from.may_be_opaque;
      result.may_be_none =
          chooses ? result.may_be_none || from.may_be_none : result.may_be_none && from.may_be_none;
    }
    return result;
  }

  bool computes_index(const Step& step) const {
    const std::string_view stem = stem_of(step.origin);
    const bool scales = stem == "shl" && factor(step.arguments.back()) <= 20;
    return (scales || is_among(stem, {"mul", "cvt"})) &&
           std::ranges::all_of(step.arguments, [&](Operand source) {
             const Targets from = source.written ? Targets() : targets(source);
             return from.slots.empty() && !from.may_be_opaque;
           });
  }

  // A small constant that is not negative, or else no bound.
  double factor(Operand operand) const {
    constexpr std::uint64_t largest = 1 << 20;
    return operand.bank == Bank::constants && constants_[operand.offset] - 1 < largest
               ? static_cast<double>(constants_[operand.offset])
               : unbounded;
  }

  double highest_result(const Step& step, int depth) {
    const std::string_view opcode = step.origin.opcode;
    const std::vector<Operand>& operands = step.arguments;
    const auto source = [&](std::size_t i) { return highest(operands[i], depth); };
    const auto scaled = [](double bound, double by) {
      return std::isinf(by) ? unbounded : bound * by;
    };
    const double widened = opcode.ends_with(".s32") ? 0x1p31 - 1 : 0x1p32 - 1;
    if (operands.size() == 2) {
      if (step.role == Role::copy) return source(1);
      if (is_among(opcode, {"cvt.s64.s32", "cvt.u64.u32"})) return widened;
    } else if (operands.size() == 3) {
      if (is_among(opcode, {"add.s64", "add.u64"})) return source(1) + source(2);
      if (is_among(opcode, {"mul.wide.s32", "mul.wide.u32"})) return widened * factor(operands[2]);
      // Compilers also cut a value to 32 bits with a mask, or by shifting it up and down again.
      if (opcode == "and.b64" && operands[2].bank == Bank::constants && source(2) >= 0)
        return source(2);
      if (opcode == "shr.s64" && factor(operands[2]) < 64)
        return std::exp2(63 - factor(operands[2]));
      if (opcode == "mul.lo.s64") return scaled(source(1), factor(operands[2]));
      if (opcode == "shl.b64" && factor(operands[2]) <= 20)
        return source(1) * std::exp2(factor(operands[2]));
    } else if (operands.size() == 4 && is_among(opcode, {"mad.wide.s32", "mad.wide.u32"})) {
      return widened * factor(operands[2]) + source(3);
    }
    return unbounded;
  }

  std::span<const std::uint64_t> constants_;
  const Memory* memory_;
  std::vector<std::vector<const Step*>> writers_;
  std::vector<Targets> targets_;
  std::vector<std::optional<double>> highest_;
};

}  // namespace

std::vector<AccessReach> access_reaches(const Draft& draft,
                                        std::span<const std::uint64_t> constants,
                                        const Memory& memory) {
  Pointers pointers(draft, constants, memory);
  std::vector<AccessReach> reaches;
  for (const Step& step : draft.steps) {
    for (const Intent intent : {Intent::read, Intent::write}) {
      const std::optional<GlobalAddress> address = global_address(step, intent, constants);
      if (!address) continue;
      Pointers::Targets targets = pointers.targets(address->base);
      reaches.push_back({step.origin, intent, targets.may_be_none && targets.may_be_opaque,
                         std::move(targets.slots),
                         pointers.highest(address->base) + address->span});
    }
  }
  return reaches;
}

bool synchronises_blocks(const Draft& draft) {
  return std::ranges::any_of(draft.steps, [](const Step& step) {
    const Origin& origin = step.origin;
    const auto has = [&](std::string_view modifier) { return mentions(origin, modifier); };
    const std::string_view stem = stem_of(origin);
    if (stem == "membar" || stem == "fence") return !has(".cta") && !has(".proxy");
    if (!is_among(stem, {"ld", "st", "atom", "red"}) || has(".shared") || has(".local"))
      return false;
    return stem == "atom" || stem == "red" ||
           std::ranges::any_of(std::array{".volatile", ".relaxed", ".acquire", ".release", ".cv"},
                               has);
  });
}

}  // namespace halfcheck::emulator
