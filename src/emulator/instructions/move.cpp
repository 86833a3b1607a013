#include "emulator/block.hpp"
#include "emulator/decode/kernel_builder.hpp"
#include "emulator/instructions/lanes.hpp"

namespace halfcheck::emulator {
namespace {

// Halves of `width` bits, joined and split.
template <unsigned width>
constexpr auto join = [](auto low, auto high) {
  using Whole = std::conditional_t<width == 32, std::uint64_t, std::uint32_t>;
  return (low & ((Whole{1} << width) - 1)) | Whole{high} << width;
};

template <class Whole>
void run_split(const Instruction& instruction, Warp& warp) {
  const Whole* whole = warp.row<Whole>(instruction.operands[2]);
  const Whole width = instruction.mode;
  Row<Whole> copy;  // A half may go to the register that it comes from.
  for_all_lanes([&](std::size_t lane) { copy[lane] = whole[lane]; });
  write_lanes<std::uint32_t>(warp, instruction.operands[0],
                             [&](std::size_t lane) { return copy[lane]; });
  write_lanes<std::uint32_t>(warp, instruction.operands[1],
                             [&](std::size_t lane) { return copy[lane] >> width; });
}

Type half_type(Type type) { return static_cast<Type>(static_cast<int>(type) - 1); }

Type part_type(Decoder& d, Type whole, std::size_t count) {
  const bool splits = (count == 2 && whole >= Type::b16) || (count == 4 && whole >= Type::b32);
  if (!splits || whole > Type::b64) d.refuse("this type does not split into so many parts");
  return count == 2 ? half_type(whole) : half_type(half_type(whole));
}

void decode_mov(Decoder& d) {
  const unsigned count = d.take_vector_size();
  const Type type = d.take_type();
  if (count > 1) {
    std::vector<Operand> values = d.sources(1, type, count);
    for (Operand& value : values)
      value = d.compute(integer_cast(word_of(type), type), type, {value});
    const std::vector<Operand> targets = d.destinations(0, type, count);
    for (unsigned i = 0; i < count; ++i) d.emit_copy(targets[i], values[i]);
  } else if (const std::size_t joined = d.term(1).parts.size(); joined > 1) {
    emit_pack(d, d.destination(0, type), type, d.sources(1, part_type(d, type, joined), joined));
  } else if (const std::size_t split = d.term(0).parts.size(); split > 1) {
    emit_unpack(d, d.destinations(0, part_type(d, type, split), split), d.source(1, type), type);
  } else {
    d.emit_copy(d.destination(0, type), d.source(1, type));
  }
}

Space take_named_space(Decoder& d) {
  const Space space = d.take_space();
  if (space == Space::generic) d.refuse("its state space is missing or not emulated");
  return space;
}

void decode_cvta(Decoder& d) {
  const DeviceAddress window = window_of(take_named_space(d));
  const DeviceAddress shift = d.take("to") ? -window : window;
  const Type type = d.take_type({Type::u64});
  if (shift == 0) {
    d.emit_copy(d.destination(0, type), d.source(1, type));
  } else {
    d.emit(lanewise<add, U64, U64, U64>,
           {d.destination(0, type), d.source(1, type), d.constant(shift, type)});
  }
}

// As on a GPU, whatever is in no other space counts as global.
void run_isspacep(const Instruction& instruction, Warp& warp) {
  Mask holds = 0;
  for (const unsigned lane : Lanes{warp.active}) {
    const DeviceAddress address = warp.get(instruction.operands[1], lane);
    Space space = warp.block().grid.memory.region_near(address).space;
    if (space == Space::generic) space = Space::global;
    if (same_slot(address, shared_window)) space = Space::shared;
    if (same_slot(address, local_window)) space = Space::local;
    if (space == instruction.space || (space == Space::param && instruction.space == Space::global))
      holds |= lane_bit(lane);
  }
  warp.set_predicate(instruction.operands[0], holds);
}

void decode_isspacep(Decoder& d) {
  const Space space = take_named_space(d);
  d.emit_simple({run_isspacep}, Type::pred, {Type::u64}).space = space;
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"mov", decode_mov},
    {"cvta", decode_cvta},
    {"isspacep", decode_isspacep},
});

}  // namespace

void emit_pack(Decoder& d, Operand to, Type type, std::span<const Operand> parts) {
  std::array halves{parts[0], parts[1]};
  if (parts.size() == 4) {
    halves = {d.temporary(Type::b32), d.temporary(Type::b32)};
    emit_pack(d, halves[0], half_type(type), parts.first(2));
    emit_pack(d, halves[1], half_type(type), parts.last(2));
  }
  constexpr std::array codes{lanewise<join<4>, U32, U32, U32>, lanewise<join<8>, U32, U32, U32>,
                             lanewise<join<16>, U32, U32, U32>, lanewise<join<32>, U64, U32, U32>};
  d.emit(codes[std::countr_zero(ptx::size_of(type))], {written(to), halves[0], halves[1]});
}

void emit_unpack(Decoder& d, std::span<const Operand> parts, Operand from, Type type) {
  const std::array halves = parts.size() == 4
                                ? std::array{d.temporary(Type::b32), d.temporary(Type::b32)}
                                : std::array{parts[0], parts[1]};
  const Code code =
      Words::pick(word_of(type), []<class T> { return vectorised<run_split<typename T::Bits>>; });
  d.emit(code, {written(halves[0]), written(halves[1]), from}).mode = 4 * ptx::size_of(type);
  if (parts.size() != 4) return;
  emit_unpack(d, parts.first(2), halves[0], half_type(type));
  emit_unpack(d, parts.last(2), halves[1], half_type(type));
}

Opcodes move_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
