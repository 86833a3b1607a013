#include <atomic>
#include <cstring>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/inspect/hooks.hpp"
#include "emulator/instructions/access.hpp"

namespace halfcheck::emulator {
namespace {

// One lane is quicker to check by itself.
bool is_single(Mask lanes) { return (lanes & (lanes - 1)) == 0; }

template <class T>
T read_as(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof(T));
  return value;
}

template <class Lane, unsigned count>
void run_load(const Instruction& instruction, Warp& warp) {
  using T = typename Lane::Value;
  using Bits = typename Lane::Bits;
  const Access access = access_of(instruction, count * sizeof(T), Intent::read);
  if (is_observed(warp)) [[unlikely]]
    note_access(instruction, warp, access);
  const Operand* const targets = instruction.operands;
  std::array<Bits*, count> rows;
  for (unsigned i = 0; i < count; ++i) rows[i] = warp.row<Bits>(targets[i]);
  const auto load_lane = [&rows](std::size_t lane, const std::byte* place) {
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; ++i)
      rows[i][lane] = Lane::store(read_as<T>(place + i * sizeof(T)));
  };
  // A compare-and-swap loop starts with a plain load of a word that other blocks are changing.
  const auto load_word = [&](std::size_t lane, std::byte* place) {
    if constexpr (count == 1 && sizeof(T) >= 2) {
      rows[0][lane] = Lane::store(
          std::atomic_ref(*reinterpret_cast<T*>(place)).load(std::memory_order_relaxed));
    } else {
      load_lane(lane, place);
    }
  };
  if (const std::byte* start = locate_coalesced(instruction, warp, access)) {
    for_all_lanes([&](std::size_t lane) { load_lane(lane, start + lane * count * sizeof(T)); });
  } else if (const std::byte* origin = locate_shared(warp, access)) {
    const auto* base = warp.row<std::uint32_t>(access.base);
    for_all_lanes([&](std::size_t lane) { load_lane(lane, origin + base[lane]); });
  } else if (is_single(warp.active)) {
    load_word(first_lane(warp.active), locate(instruction, warp, access, first_lane(warp.active)));
  } else {
    Row<std::byte*> places;
    locate_lanes(instruction, warp, access, places);
    if (warp.active == warp.live) {
      for_all_lanes([&](std::size_t lane) { load_word(lane, places[lane]); });
    } else {
      for (const unsigned lane : Lanes{warp.active}) load_word(lane, places[lane]);
    }
  }
}

template <class Lane, unsigned count>
void run_store(const Instruction& instruction, Warp& warp) {
  using T = typename Lane::Value;
  const Access access = access_of(instruction, count * sizeof(T), Intent::write);
  if (is_observed(warp)) [[unlikely]]
    note_access(instruction, warp, access);
  std::array<const typename Lane::Bits*, count> rows;
  for (unsigned i = 0; i < count; ++i)
    rows[i] = warp.row<typename Lane::Bits>(instruction.operands[i]);
  const auto store_lane = [&rows](std::size_t lane, std::byte* place) {
#pragma GCC unroll 8
    for (unsigned i = 0; i < count; ++i) {
      const T value = Lane::load(rows[i][lane]);
      std::memcpy(place + i * sizeof(T), &value, sizeof(T));
    }
  };
  if (std::byte* start = locate_coalesced(instruction, warp, access)) {
    for_all_lanes([&](std::size_t lane) { store_lane(lane, start + lane * count * sizeof(T)); });
  } else if (std::byte* origin = locate_shared(warp, access)) {
    const auto* base = warp.row<std::uint32_t>(access.base);
    for (unsigned lane = 0; lane < warp_size; ++lane) store_lane(lane, origin + base[lane]);
  } else if (is_single(warp.active)) {
    store_lane(first_lane(warp.active), locate(instruction, warp, access, first_lane(warp.active)));
  } else {
    Row<std::byte*> places;
    locate_lanes(instruction, warp, access, places);
    for (const unsigned lane : Lanes{warp.active}) store_lane(lane, places[lane]);
  }
}

// Blocks on other host threads may use the same word meanwhile, and order their data by it.
template <class Lane, Intent intent>
void run_ordered(const Instruction& instruction, Warp& warp) {
  using T = typename Lane::Value;
  const Access access = access_of(instruction, sizeof(T), intent);
  if (is_observed(warp)) [[unlikely]]
    note_access(instruction, warp, access);
  auto* row = warp.row<typename Lane::Bits>(instruction.operands[0]);
  for (const unsigned lane : Lanes{warp.active}) {
    const std::atomic_ref cell(*reinterpret_cast<T*>(locate(instruction, warp, access, lane)));
    if constexpr (intent == Intent::read) {
      row[lane] = Lane::store(cell.load(std::memory_order_acquire));
    } else {
      cell.store(Lane::load(row[lane]), std::memory_order_release);
    }
  }
}

void run_polling_load(const Instruction& instruction, Warp& warp) {
  const Access access = access_of(instruction, 1, Intent::read);
  warp.note_poll(address_in(warp, access, first_lane(warp.active)));
  instruction.wrapped(instruction, warp);
}

struct Shape {
  Type type;
  unsigned count;
  Space space;

  // Memory holds bits: only a narrow signed load differs from an unsigned one.
  Type unsigned_type() const {
    return as_number(
        static_cast<Type>(static_cast<int>(Type::b8) + std::countr_zero(ptx::size_of(type))));
  }
};

Shape take_shape(Decoder& d) {
  const Shape shape{d.take_type(), d.take_vector_size(), d.take_space()};
  if (shape.type == Type::pred || shape.count * ptx::size_of(shape.type) > 32)
    d.refuse("memory holds no such type");
  take_cache_hints(d, 2);
  return shape;
}

template <template <class, unsigned> class Routine, class Types>
Code shaped(Type type, unsigned count) {
  return Types::pick(type, [count]<class T> {
    if constexpr (sizeof(typename T::Value) == 4) {
      if (count == 8) return Routine<T, 8>::code;
    }
    if (count == 1) return Routine<T, 1>::code;
    if (count == 2) return Routine<T, 2>::code;
    return count == 4 ? Routine<T, 4>::code : Code{};
  });
}

template <class Lane, unsigned count>
struct Load {
  static constexpr Code code = vectorised<run_load<Lane, count>>;
};
template <class Lane, unsigned count>
struct Store {
  static constexpr Code code = vectorised<run_store<Lane, count>>;
};
using Unsigned = Among<U8, U16, U32, U64>;

// A block has its shared memory to itself, and a vector is never one access.
bool may_cross_blocks(const Shape& shape) {
  return shape.count == 1 && (shape.space == Space::global || shape.space == Space::generic);
}

template <class Types, Intent intent>
Code ordered(Type type) {
  return Types::pick(type, []<class T> { return Code{run_ordered<T, intent>}; });
}

template <class Types>
Code load_code(Type type, const Shape& shape, bool polls) {
  return polls && may_cross_blocks(shape) ? ordered<Types, Intent::read>(type)
                                          : shaped<Load, Types>(type, shape.count);
}

// A kernel's parameters are constants of the launch.
bool emit_parameter_load(Decoder& d, const Shape& shape, std::span<const Operand> targets) {
  const ptx::Term& where = d.term(1);
  if (shape.space != Space::param || where.kind != ptx::Term::Kind::address) return false;
  const Symbol symbol = d.symbol(where);
  const std::uint64_t offset = symbol.value + where.bits;
  const std::uint64_t bytes = ptx::size_of(shape.type);
  const std::uint64_t total = d.kernel().parameter_bytes();
  if (symbol.space != Space::param || offset > total || offset + shape.count * bytes > total)
    return false;
  for (unsigned i = 0; i < shape.count; ++i) {
    d.emit_copy(targets[i],
                d.kernel().constant({Constant::Kind::parameter, shape.type, offset + i * bytes}));
  }
  return true;
}

// Volatile floats are data, as in a reduction, and still need their barriers.
bool may_be_flag(const Shape& shape) { return !ptx::is_float(shape.type); }

// __threadfence_block(); flag = 1;
bool follows_fence(Decoder& d) {
  const std::span<const Step> steps = d.kernel().draft.steps;
  return std::ranges::any_of(steps.last(std::min<std::size_t>(steps.size(), 4)),
                             [](const Step& step) {
                               return step.origin.opcode.starts_with("membar") ||
                                      step.origin.opcode.starts_with("fence.sc") ||
                                      step.origin.opcode.starts_with("fence.acq_rel");
                             });
}

void decode_ld(Decoder& d) {
  const Shape shape = take_shape(d);
  const bool polls = take_memory_order(d) || d.take("cv");
  d.take("nc");
  const std::vector<Operand> targets = d.destinations(0, shape.type, shape.count);
  if (emit_parameter_load(d, shape, targets)) return;
  const bool extends_sign = shape.type == Type::s8 || shape.type == Type::s16;
  const Code code = extends_sign ? load_code<Among<S8, S16>>(shape.type, shape, polls)
                                 : load_code<Unsigned>(shape.unsigned_type(), shape, polls);
  Step& step = d.emit_access(code, targets, d.address(1, shape.space));
  step.mode = polls && may_be_flag(shape) ? 1 : 0;
  if (polls) step.wrapped = std::exchange(step.run, run_polling_load);
}

void decode_st(Decoder& d) {
  const Shape shape = take_shape(d);
  const bool is_ordered = take_memory_order(d) || follows_fence(d);
  const Code code = is_ordered && may_cross_blocks(shape)
                        ? ordered<Unsigned, Intent::write>(shape.unsigned_type())
                        : shaped<Store, Unsigned>(shape.unsigned_type(), shape.count);
  d.emit_access(code, d.sources(1, shape.type, shape.count), d.address(0, shape.space)).mode =
      is_ordered && may_be_flag(shape) ? 1 : 0;
}

// A prefetch never faults.
void decode_prefetch(Decoder& d) {
  d.take_one({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  d.address(0, d.take_space());
}

void decode_createpolicy(Decoder& d) {
  d.take_one({"fractional"});
  take_cache_hints(d, 0);
  const Type type = d.take_type({Type::b64});
  if (d.operand_count() > 1) d.source(1, Type::f32);
  d.emit_copy(d.destination(0, type), d.constant(0, type));
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"ld", decode_ld},
    {"ldu", decode_ld},
    {"st", decode_st},
    {"prefetch", decode_prefetch},
    {"prefetchu", decode_prefetch},
    {"createpolicy", decode_createpolicy},
});

}  // namespace

void take_cache_hints(Decoder& d, std::size_t policy_position) {
  while (d.take_any({"ca", "cg", "cs", "lu", "wb", "wt", "L1::evict_normal", "L1::evict_unchanged",
                     "L1::evict_first", "L1::evict_last", "L1::no_allocate", "L2::evict_normal",
                     "L2::evict_unchanged", "L2::evict_first", "L2::evict_last", "L2::64B",
                     "L2::128B", "L2::256B"})) {
  }
  if (d.take("L2::cache_hint")) d.source(policy_position, Type::b64);
}

bool take_memory_order(Decoder& d) {
  d.take("weak");
  d.take_any({"cta", "cluster", "gpu", "sys"});
  return d.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"}).has_value();
}

Opcodes load_store_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
