#include "emulator/warp.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "emulator/block.hpp"
#include "emulator/inspect/tracer.hpp"
#include "support/errors.hpp"

namespace halfcheck::emulator {
namespace {

// A turn lasts this many backward branches, and fewer in what may be a spin loop.
constexpr int turn_length = 4096;
constexpr int polling_cost = turn_length / 4;

Operand members_of(const Instruction& instruction) {
  return instruction.operands[instruction.operand_count - 1];
}

void execute(const Instruction& instruction, Warp& warp, Tracer* tracer) {
  if (tracer != nullptr) [[unlikely]] {
    tracer->run(instruction, warp);
  } else {
    instruction.run(instruction, warp);
  }
}

void copy_lanes(const Warp& warp, Operand to, Operand from, Mask lanes) {
  if (to.lane_bytes == 0) {
    *warp.row<Mask>(to) = (warp.predicate(to) & ~lanes) | (warp.predicate(from) & lanes);
    return;
  }
  for (const unsigned lane : Lanes{lanes}) warp.set(to, lane, warp.get(from, lane));
}

}  // namespace

Warp::Warp(Block& block, unsigned index)
    : block_(&block),
      code_(block.grid.program.code.data()),
      index_(index),
      registers_(block.grid.program.register_bytes),
      local_(block.grid.program.local_bytes * warp_size) {
  banks_ = {registers_.data(), block.grid.constants, nullptr};
  *row<Mask>({}) = all_lanes;
}

void Warp::start() {
  const Grid& grid = block_->grid;
  const unsigned threads = grid.threads_per_block - index_ * warp_size;
  live = threads >= warp_size ? all_lanes : lane_bit(threads) - 1;
  polled = false;
  clock = 0;
  groups_.clear();
  groups_.push_back({code_, live, State::ready});
  for (PendingCopies& pending : pending_copies) pending.copies.clear();
  pending_reads.reads.clear();
  for (const Operand operand : grid.program.read_before_written) {
    std::memset(row<std::byte>(operand), poison_byte, operand.row_bytes());
  }
  if (grid.program.local_bytes != 0) {
    std::memset(local_.data(), poison_byte, grid.program.local_bytes * warp_size);
  }
}

bool Warp::can_run() const {
  return std::ranges::any_of(groups_,
                             [](const Group& group) { return group.state <= State::yielded; });
}

void Warp::run() {
  for (Group& group : groups_) {
    if (group.state == State::yielded) group.state = State::ready;
  }
  turn_left_ = turn_length;
  while (live != 0 && (run_lowest_group() || release_collective() || arrive_at_barrier())) {
  }
}

void Warp::add(const Instruction* at, Mask lanes, State state) {
  if (lanes == 0) return;
  for (Group& group : groups_) {
    if (group.at != at || group.state != state) continue;
    group.lanes |= lanes;
    return;
  }
  groups_.push_back({at, lanes, state});
}

bool Warp::run_lowest_group() {
  const Instruction* const end = code_ + block_->grid.program.code.size();
  const Instruction* lowest = end;
  const Instruction* second = end;
  Group* chosen = nullptr;
  for (Group& group : groups_) {
    if (group.state != State::ready) continue;
    second = std::min(second, std::max(lowest, group.at));
    if (group.at >= lowest) continue;
    lowest = group.at;
    chosen = &group;
  }
  if (chosen == nullptr) return false;
  const Mask lanes = chosen->lanes;
  *chosen = groups_.back();
  groups_.pop_back();
  run_group(lowest, lanes, second);
  return true;
}

// The interpreter's inner loop. It stops where lanes part, wait, or reach others at `rejoin`.
void Warp::run_group(const Instruction* at, Mask lanes, const Instruction* rejoin) {
  const std::byte* const registers = banks_[0];
  Tracer* const tracer = block_->tracer;
  std::uint64_t steps = 0;
  while (at < rejoin && lanes != 0) {
    const Instruction& instruction = *at++;
    ++steps;
    const Mask taken = lanes & (*reinterpret_cast<const Mask*>(registers + instruction.guard) ^
                                instruction.guard_flip);
    if (taken == 0) {
      if (instruction.flow != Flow::next) block_->note_ways(&instruction - code_, goes_on);
      continue;
    }
    active = taken;
    if (instruction.flow == Flow::next ||
        (instruction.flow == Flow::collective && members_are_active(instruction))) [[likely]] {
      execute(instruction, *this, tracer);
    } else if (instruction.flow == Flow::branch) {
      block_->note_ways(&instruction - code_, taken == lanes ? jumps : jumps | goes_on);
      const Instruction* const target = code_ + instruction.offset;
      const bool yields = target < at && turn_is_over();
      if (taken == lanes && !yields) {
        at = target;
        continue;
      }
      add(target, taken, yields ? State::yielded : State::ready);
      lanes &= ~taken;
      break;
    } else if (instruction.flow == Flow::exit) {
      live &= ~taken;
      lanes &= ~taken;
      if (lanes != 0) block_->note_ways(&instruction - code_, goes_on);
    } else {
      add(&instruction, taken,
          instruction.flow == Flow::collective ? State::at_collective : State::at_barrier);
      lanes &= ~taken;
    }
  }
  add(at, lanes, State::ready);
  block_->steps += steps;
}

bool Warp::members_are_active(const Instruction& instruction) const {
  if (active == live) return true;
  const Mask* members = row<Mask>(members_of(instruction));
  Mask needed = 0;
  for (const unsigned lane : Lanes{active}) needed |= members[lane];
  return (needed & live & ~active) == 0;
}

// A loop that waits for another block reads the same few addresses again and again.
void Warp::note_poll(DeviceAddress address) {
  polled = true;
  if (same_slot(address, shared_window)) return;
  if (std::ranges::find(recent_polls_, address) != recent_polls_.end()) {
    block_->polled_global_memory = true;
  } else {
    recent_polls_[polls_++ % recent_polls_.size()] = address;
  }
}

bool Warp::turn_is_over() {
  turn_left_ -= std::exchange(polled, false) ? polling_cost : 1;
  if (turn_left_ > 0) return false;
  turn_left_ = turn_length;
  return true;
}

// Lanes meet by operation and member mask, even at different instructions.
bool Warp::release_collective() {
  for (const Group& leader : groups_) {
    if (leader.state != State::at_collective) continue;
    for (const unsigned leading_lane : Lanes{leader.lanes}) {
      const Mask members = row<Mask>(members_of(*leader.at))[leading_lane];
      std::vector<Group> parts;
      Mask present = 0;
      for (const Group& group : groups_) {
        if (group.state != State::at_collective || group.at->run != leader.at->run ||
            group.at->mode != leader.at->mode ||
            group.at->operand_count != leader.at->operand_count) {
          continue;
        }
        Group& part = parts.emplace_back(Group{group.at, 0, group.state});
        for (const unsigned lane : Lanes{group.lanes}) {
          if (row<Mask>(members_of(*group.at))[lane] == members) part.lanes |= lane_bit(lane);
        }
        present |= part.lanes;
      }
      if ((members & live & ~present) != 0) continue;
      active = present;
      std::erase_if(parts, [](const Group& part) { return part.lanes == 0; });
      run_staged(parts);
      for (Group& group : groups_) group.lanes &= ~present;
      std::erase_if(groups_, [](const Group& group) { return group.lanes == 0; });
      for (const Group& part : parts) add(part.at + 1, part.lanes, State::ready);
      return true;
    }
  }
  return false;
}

// Gathers the operands of several instructions into one, runs it, and hands the results back.
void Warp::run_staged(const std::vector<Group>& parts) {
  Instruction merged = *parts[0].at;
  if (parts.size() == 1) {
    execute(*parts[0].at, *this, block_->tracer);
    return;
  }
  constexpr std::size_t stride = sizeof(Row<std::uint64_t>);
  AlignedBytes staging(merged.operand_count * stride);
  banks_[static_cast<std::size_t>(Bank::staging)] = staging.data();
  std::vector<Operand> staged(merged.operands, merged.operands + merged.operand_count);
  for (std::size_t i = 0; i < staged.size(); ++i) {
    staged[i].bank = Bank::staging;
    staged[i].offset = static_cast<std::uint32_t>(i * stride);
    for (const Group& part : parts) copy_lanes(*this, staged[i], part.at->operands[i], part.lanes);
  }
  merged.operands = staged.data();
  // A copy has no place in the program to report.
  const bool was_observed = std::exchange(block_->is_observed, false);
  merged.run(merged, *this);
  block_->is_observed = was_observed;
  for (std::size_t i = 0; i < staged.size() && staged[i].written; ++i) {
    for (const Group& part : parts) copy_lanes(*this, part.at->operands[i], staged[i], part.lanes);
  }
}

// A warp arrives once all its live lanes are at one barrier.
bool Warp::arrive_at_barrier() {
  const auto value = [&](const Group& group, int operand) {
    return row<std::uint32_t>(group.at->operands[operand])[first_lane(group.lanes)];
  };
  const Group first = groups_.front();
  Mask votes = 0;
  for (const Group& group : groups_) {
    if (group.state != State::at_barrier || value(group, 0) != value(first, 0)) return false;
    votes |= predicate(group.at->operands[2]) & group.lanes;
  }
  Arrival arrival{.barrier = value(first, 0),
                  .threads = value(first, 1),
                  .waits = first.at->flow != Flow::arrival,
                  .voters = live,
                  .votes = votes};
  if (arrival.barrier >= barrier_count) fault_here(Cause::trap, "names a barrier above 15");
  if (first.at->flow == Flow::warpgroup_barrier)
    arrival.barrier = barrier_count + index_ / warpgroup_warps;
  for (Group& group : groups_) group.state = State::arrived;
  if (!arrival.waits) leave_barrier();
  block_->arrive(*this, arrival);
  return true;
}

void Warp::leave_barrier() {
  for (Group& group : groups_) {
    active = group.lanes;
    group.at->run(*group.at, *this);
    ++group.at;
    group.state = State::ready;
  }
}

void Warp::fault(const Instruction& instruction, unsigned lane, Cause cause,
                 std::string_view what) const {
  const Grid& grid = block_->grid;
  const std::vector<Instruction>& code = grid.program.code;
  // A staged instruction is a copy, which stands for those that the lanes wait at.
  const bool is_copy = &instruction < code.data() || &instruction > &code.back();
  const Origin& origin =
      grid.program.origins[(is_copy ? groups_.front().at : &instruction) - code_];
  const auto coordinate = [&](int axis) { return grid.thread_index[axis][index_][lane]; };
  const Dim3 at = block_->index;
  throw KernelFault(
      cause,
      fmt::format("{}: {} in thread ({},{},{}) of block ({},{},{}) {}",
                  describe_place(grid.program.file, origin), origin.opcode, coordinate(0),
                  coordinate(1), coordinate(2), at.x, at.y, at.z, what),
      true);
}

void Warp::fault_here(Cause cause, std::string_view what) const {
  const Group& group = *std::ranges::min_element(groups_, {}, &Group::state);
  fault(*group.at, first_lane(group.lanes), cause, what);
}

}  // namespace halfcheck::emulator
