#include <atomic>

#include "emulator/inspect/hooks.hpp"
#include "emulator/instructions/access.hpp"
#include "emulator/instructions/float_lanes.hpp"

namespace halfcheck::emulator {
namespace {

// The new value of memory, from the old one and the instruction's operands.
using Update = std::uint64_t (*)(std::uint64_t old, std::uint64_t b, std::uint64_t c);

template <auto op, class Lane>
std::uint64_t update_with(std::uint64_t old, std::uint64_t b, std::uint64_t /*c*/) {
  return apply<op, Lane, Lane, Lane>(old, b);
}

template <class Lane>
std::uint64_t compare_and_swap(std::uint64_t old, std::uint64_t b, std::uint64_t c) {
  return Lane::load(old) == Lane::load(b) ? c : old;
}

// Operands: a result for each element, then b and c for each, then the address.
// `mode` says whether a thread could wait on the result.
template <class Stored, Update update, Update update_in_shared>
void run_atomic(const Instruction& instruction, Warp& warp) {
  const unsigned count = instruction.operand_count / 3;
  const Operand* operands = instruction.operands;
  Access access = access_of(instruction, count * sizeof(Stored), Intent::write);
  Block& block = warp.block();
  access.uses_old_value = true;
  Row<std::byte*> places;
  locate_lanes(instruction, warp, access, places);
  if (instruction.mode != 0) {
    const DeviceAddress first = address_in(warp, access, first_lane(warp.active));
    warp.note_poll(first);
    // A counter that hands out tickets is read, as a sum of floats is not.
    block.grid.memory.region_near(first).note(LastUse::read);
  }
  for (const unsigned lane : Lanes{warp.active}) {
    const bool is_shared = same_slot(address_in(warp, access, lane), shared_window);
    for (unsigned i = 0; i < count; ++i) {
      const std::uint64_t b = warp.get(operands[count + i], lane);
      const std::uint64_t c = warp.get(operands[2 * count + i], lane);
      const std::atomic_ref cell(reinterpret_cast<Stored*>(places[lane])[i]);
      Stored old = cell.load();
      const auto updated = [&] {
        return static_cast<Stored>((is_shared ? update_in_shared : update)(old, b, c));
      };
      Stored fresh = updated();
      if (is_shared) cell.store(fresh, std::memory_order_relaxed);
      while (!is_shared && fresh != old && !cell.compare_exchange_weak(old, fresh))
        fresh = updated();
      block.changed_atomically |= fresh != old;
      if (block.is_observed) [[unlikely]] {
        note_atomic(instruction, warp,
                    {lane, i, places[lane] + i * sizeof(Stored), sizeof(Stored), old, fresh});
      }
      warp.set(operands[i], lane, old);
    }
  }
  // For the step budget, which stands for time.
  block.steps += std::popcount(warp.active);
}

template <class Lane>
using Stored =
    std::conditional_t<ptx::size_of(Lane::type) == 2, std::uint16_t, typename Lane::Bits>;

template <auto op, class... Lane>
Code atomic(Type type) {
  return Among<Lane...>::pick(type, []<class T> {
    return Code{run_atomic<Stored<T>, update_with<op, T>, update_with<op, T>>};
  });
}

constexpr auto exchange = [](auto /*old*/, auto b) { return b; };
constexpr auto increment = [](std::uint32_t old, std::uint32_t b) {
  return old >= b ? 0 : old + 1;
};
constexpr auto decrement = [](std::uint32_t old, std::uint32_t b) {
  return old == 0 || old > b ? b : old - 1;
};

enum class Operation : std::uint8_t {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exch,
  inc,
  dec,
  cas
};

Code float_code(Operation operation, Type type) {
  if (operation == Operation::min) return atomic<float_min, F16, F16x2, BF16, BF16x2>(type);
  if (operation == Operation::max) return atomic<float_max, F16, F16x2, BF16, BF16x2>(type);
  if (operation != Operation::add) return {};
  // Only in global memory does an f32 add flush subnormals.
  if (type == Type::f32)
    return {run_atomic<std::uint32_t, update_with<add, Flushed<F32>>, update_with<add, F32>>};
  return atomic<add, F64, F16, F16x2, BF16, BF16x2>(type);
}

Code integer_code(Operation operation, Type type) {
  const Type word = ptx::size_of(type) >= 4 ? word_of(type) : type;
  switch (operation) {
    case Operation::add: return atomic<add, U32, U64>(word);
    case Operation::min: return atomic<minimum, U32, U64, S32, S64>(type);
    case Operation::max: return atomic<maximum, U32, U64, S32, S64>(type);
    case Operation::bit_and: return atomic<bit_and, U32, U64>(word);
    case Operation::bit_or: return atomic<bit_or, U32, U64>(word);
    case Operation::bit_xor: return atomic<bit_xor, U32, U64>(word);
    case Operation::exch: return atomic<exchange, U32, U64>(word);
    case Operation::inc: return atomic<increment, U32>(type);
    case Operation::dec: return atomic<decrement, U32>(type);
    default:
      return Among<U16, U32, U64>::pick(as_number(type), []<class T> {
        return Code{run_atomic<Stored<T>, compare_and_swap<T>, compare_and_swap<T>>};
      });
  }
}

template <bool returns_old>
void decode_atomic(Decoder& d) {
  const auto operation = static_cast<Operation>(
      d.take_one({"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"}));
  const Type type = d.take_type();
  const unsigned count = d.take_vector_size();
  const std::size_t address = returns_old ? 1 : 0;
  if (type >= Type::f16 && type <= Type::bf16x2) d.take_one({"noftz"});
  take_memory_order(d);
  take_cache_hints(d, address + 2);

  std::vector<Operand> operands =
      returns_old ? d.destinations(0, type, count) : std::vector(count, written(d.temporary(type)));
  const std::vector<Operand> b = d.sources(address + 1, type, count);
  const std::vector<Operand> c =
      operation == Operation::cas ? d.sources(address + 2, type, count) : b;
  operands.insert(operands.end(), b.begin(), b.end());
  operands.insert(operands.end(), c.begin(), c.end());
  const Code code =
      ptx::is_float(type) ? float_code(operation, type) : integer_code(operation, type);
  d.emit_access(code, operands, d.address(address, d.take_space())).mode =
      returns_old && !ptx::is_float(type) ? 1 : 0;
}

void run_fence(const Instruction& /*instruction*/, Warp& /*warp*/) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

void decode_fence(Decoder& d) {
  take_memory_order(d);
  d.take("gl");
  if (d.take("proxy")) {
    d.take_one({"alias", "async"});
    d.take_space();
  }
  d.emit({run_fence}, {});
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"atom", decode_atomic<true>},
    {"red", decode_atomic<false>},
    {"fence", decode_fence},
    {"membar", decode_fence},
});

}  // namespace

Opcodes atomic_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
