#include "emulator/instructions/lanes.hpp"

// Instructions through which a warp's lanes exchange values. The last operand is the member mask.
namespace halfcheck::emulator {
namespace {

using std::uint32_t;

const Mask* members_row(const Instruction& instruction, const Warp& warp) {
  return warp.row<Mask>(instruction.operands[instruction.operand_count - 1]);
}

// Calls f(lanes) for each set of active lanes that name the same members.
template <class F>
void for_each_team(const Instruction& instruction, const Warp& warp, F f) {
  const Mask* members = members_row(instruction, warp);
  for (Mask left = warp.active; left != 0;) {
    const Mask wanted = members[first_lane(left)];
    const Mask team = left & lanes_where([&](std::size_t lane) { return members[lane] == wanted; });
    left &= ~team;
    f(team);
  }
}

void set_lanes(const Warp& warp, Operand to, Mask lanes, uint32_t value) {
  auto* row = warp.row<uint32_t>(to);
  for_all_lanes([&](std::size_t lane) {
    row[lane] = blend((lanes & lane_bits[lane]) != 0, value, row[lane]);
  });
}

enum class Shuffle : std::uint8_t { up, down, butterfly, index };

// Operands: d, p, a, b, c. A lane that takes no part gives poison, since PTX leaves it undefined.
template <Shuffle kind>
void run_shuffle(const Instruction& instruction, Warp& warp) {
  const Operand* operands = instruction.operands;
  const auto* a = warp.row<uint32_t>(operands[2]);
  const auto* b = warp.row<std::int32_t>(operands[3]);
  const auto* c = warp.row<std::int32_t>(operands[4]);
  const Mask active = warp.active;
  Row<uint32_t> offered;
  Row<std::int32_t> from;
  Mask in_range = 0;
  for_all_lanes([&](std::size_t i) {
    const auto lane = static_cast<std::int32_t>(i);
    const std::int32_t step = b[i] & 31;
    const std::int32_t segment = c[i] >> 8 & 31;
    const std::int32_t edge = (lane & segment) | (c[i] & 31 & ~segment);
    std::int32_t other = (lane & segment) | (step & ~segment);
    if (kind == Shuffle::up) other = lane - step;
    if (kind == Shuffle::down) other = lane + step;
    if (kind == Shuffle::butterfly) other = lane ^ step;
    const bool is_valid = kind == Shuffle::up ? other >= edge : other <= edge;
    from[i] = blend(is_valid, other, lane);
    in_range |= blend<Mask>(is_valid, lane_bits[i], 0);
    offered[i] = blend((active & lane_bits[i]) != 0, a[i], ~0U);
  });
  write_lanes<uint32_t>(warp, operands[0], [&](std::size_t lane) { return offered[from[lane]]; });
  warp.set_predicate(operands[1], in_range);
}

void decode_shfl(Decoder& d) {
  constexpr std::array codes{
      vectorised<run_shuffle<Shuffle::up>>, vectorised<run_shuffle<Shuffle::down>>,
      vectorised<run_shuffle<Shuffle::butterfly>>, vectorised<run_shuffle<Shuffle::index>>};
  d.take_one({"sync"});
  const Type type = d.take_type({Type::b32});
  const auto [value, in_range] = d.destination_pair(0, type);
  d.emit_collective(codes[d.take_one({"up", "down", "bfly", "idx"})],
                    {value, in_range, d.source(1, type), d.source(2, type), d.source(3, type)},
                    d.source(4, type));
}

void run_ballot(const Instruction& instruction, Warp& warp) {
  const Mask votes = warp.predicate(instruction.operands[1]) & warp.active;
  const Mask* members = members_row(instruction, warp);
  write_lanes<uint32_t>(warp, instruction.operands[0],
                        [&](std::size_t lane) { return votes & members[lane]; });
}

enum class Vote : std::uint8_t { all, any, uniform, ballot };

void run_vote(const Instruction& instruction, Warp& warp) {
  const Mask votes = warp.predicate(instruction.operands[1]);
  const auto kind = static_cast<Vote>(instruction.mode);
  Mask holds = 0;
  for_each_team(instruction, warp, [&](Mask team) {
    const bool all = (votes & team) == team;
    const bool any = (votes & team) != 0;
    if (all || (kind == Vote::any && any) || (kind == Vote::uniform && !any)) holds |= team;
  });
  warp.set_predicate(instruction.operands[0], holds);
}

void decode_vote(Decoder& d) {
  d.take_one({"sync"});
  const unsigned kind = d.take_one({"all", "any", "uni", "ballot"});
  const bool is_ballot = static_cast<Vote>(kind) == Vote::ballot;
  const Type type = d.take_type({is_ballot ? Type::b32 : Type::pred});
  d.emit_collective(is_ballot ? vectorised<run_ballot> : vectorised<run_vote>,
                    {d.destination(0, type), d.source(1, Type::pred)}, d.source(2, Type::b32))
      .mode = kind;
}

// Operands: d, p, a.
template <bool needs_all>
void run_match(const Instruction& instruction, Warp& warp) {
  const Operand* operands = instruction.operands;
  Mask unanimous = 0;
  for_each_team(instruction, warp, [&](Mask team) {
    for (Mask left = team; left != 0;) {
      const std::uint64_t value = warp.get(operands[2], first_lane(left));
      Mask same = 0;
      for (const unsigned lane : Lanes{left})
        same |= warp.get(operands[2], lane) == value ? lane_bit(lane) : 0;
      if (same == team) unanimous |= team;
      set_lanes(warp, operands[0], same, needs_all && same != team ? 0 : same);
      left &= ~same;
    }
  });
  warp.set_predicate(operands[1], unanimous);
}

void decode_match(Decoder& d) {
  d.take_one({"sync"});
  const Type type = d.take_type({Type::b32, Type::b64});
  const auto [matches, unanimous] = d.destination_pair(0, Type::b32);
  d.emit_collective(
      d.take_one({"any", "all"}) == 0 ? vectorised<run_match<false>> : vectorised<run_match<true>>,
      {matches, unanimous, d.source(1, type)}, d.source(2, Type::b32));
}

template <auto op, class Lane>
void run_reduce(const Instruction& instruction, Warp& warp) {
  const auto* values = warp.row<typename Lane::Value>(instruction.operands[1]);
  for_each_team(instruction, warp, [&](Mask team) {
    auto total = values[first_lane(team)];
    for (const unsigned lane : Lanes{team & (team - 1)}) total = op(total, values[lane]);
    set_lanes(warp, instruction.operands[0], team, Lane::store(total));
  });
}

void decode_redux(Decoder& d) {
  constexpr std::array<Run, 8> runs{run_reduce<add, U32>,     run_reduce<bit_and, U32>,
                                    run_reduce<bit_or, U32>,  run_reduce<bit_xor, U32>,
                                    run_reduce<minimum, U32>, run_reduce<maximum, U32>,
                                    run_reduce<minimum, S32>, run_reduce<maximum, S32>};
  d.take_one({"sync"});
  const Type type = d.take_type({Type::u32, Type::s32, Type::b32});
  const unsigned operation = d.take_one({"add", "and", "or", "xor", "min", "max"});
  d.emit_collective({runs[operation + (operation >= 4 && type == Type::s32 ? 2 : 0)]},
                    {d.destination(0, type), d.source(1, type)}, d.source(2, Type::b32));
}

void run_elect(const Instruction& instruction, Warp& warp) {
  Mask elected = 0;
  for_each_team(instruction, warp, [&](Mask team) {
    elected |= lane_bit(first_lane(team));
    set_lanes(warp, instruction.operands[0], team, first_lane(team));
  });
  warp.set_predicate(instruction.operands[1], elected);
}

void decode_elect(Decoder& d) {
  d.take_one({"sync"});
  const auto [leader, is_leader] = d.destination_pair(0, Type::b32);
  d.emit_collective({run_elect}, {leader, is_leader}, d.source(1, Type::b32));
}

void run_activemask(const Instruction& instruction, Warp& warp) {
  set_lanes(warp, instruction.operands[0], warp.active, warp.active);
}

void decode_activemask(Decoder& d) {
  d.emit_simple(vectorised<run_activemask>, d.take_type({Type::b32}), {});
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"shfl", decode_shfl},
    {"vote", decode_vote},
    {"match", decode_match},
    {"redux", decode_redux},
    {"elect", decode_elect},
    {"activemask", decode_activemask},
});

}  // namespace

Opcodes collective_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
