#include <algorithm>
#include <array>
#include <limits>
#include <queue>
#include <utility>

#include "emulator/decode/draft.hpp"

namespace halfcheck::emulator {
namespace {

constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

void drop_removed_steps(Draft& draft) {
  std::vector<std::size_t> kept_before{0};
  for (const Step& step : draft.steps)
    kept_before.push_back(kept_before.back() + (step.removed ? 0 : 1));
  std::erase_if(draft.steps, [](const Step& step) { return step.removed; });
  for (Step& step : draft.steps) {
    if (step.flow == Flow::branch) step.offset = kept_before[draft.labels[step.offset]];
  }
}

struct BasicBlock {
  std::size_t first = 0;
  std::size_t last = 0;
  std::vector<std::size_t> predecessors;
};

std::vector<BasicBlock> basic_blocks(const std::vector<Step>& steps) {
  std::vector<bool> starts(steps.size() + 1);
  starts[0] = true;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].flow == Flow::branch) starts[steps[i].offset] = true;
    if (steps[i].flow == Flow::branch || steps[i].flow == Flow::exit) starts[i + 1] = true;
  }
  std::vector<BasicBlock> blocks;
  std::vector<std::size_t> block_of;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (starts[i]) blocks.push_back({.first = i});
    blocks.back().last = i;
    block_of.push_back(blocks.size() - 1);
  }
  for (std::size_t b = 0; b < blocks.size(); ++b) {
    const Step& last = steps[blocks[b].last];
    if (last.flow == Flow::branch) blocks[block_of[last.offset]].predecessors.push_back(b);
    const bool leaves = !last.condition && (last.flow == Flow::branch || last.flow == Flow::exit);
    if (!leaves && b + 1 < blocks.size()) blocks[b + 1].predecessors.push_back(b);
  }
  return blocks;
}

// The steps between which a register may hold a value that is still needed.
struct Life {
  std::size_t first = none;
  std::size_t last = 0;
  bool from_entry = false;
  std::vector<std::size_t> defining_blocks;
  std::vector<std::size_t> needing_blocks;  // Those that read it before they define it.

  void cover(std::size_t step) {
    first = std::min(first, step);
    last = std::max(last, step);
  }
  void read(std::size_t step, std::size_t block) {
    cover(step);
    if (defining_blocks.empty() || defining_blocks.back() != block) needing_blocks.push_back(block);
  }
};

void note_mentions(const Draft& draft, std::size_t i, std::size_t block, std::vector<Life>& lives) {
  const Step& step = draft.steps[i];
  if (step.condition) lives[step.condition->offset].read(i, block);
  for (const Operand operand : step.arguments) {
    if (operand.bank == Bank::registers && !operand.written) lives[operand.offset].read(i, block);
  }
  for (const Operand operand : step.arguments) {
    if (!operand.written) continue;
    lives[operand.offset].cover(i);
    if (!step.condition || draft.registers[operand.offset].is_temporary) {
      lives[operand.offset].defining_blocks.push_back(block);
    }
  }
}

// Walks back from each read to the writes that reach it.
std::vector<Life> find_lives(const Draft& draft) {
  const std::vector<BasicBlock> blocks = basic_blocks(draft.steps);
  std::vector<Life> lives(draft.registers.size());
  for (std::size_t b = 0; b < blocks.size(); ++b) {
    for (std::size_t i = blocks[b].first; i <= blocks[b].last; ++i)
      note_mentions(draft, i, b, lives);
  }
  std::vector<const Life*> visited(blocks.size());
  for (Life& life : lives) {
    while (!life.needing_blocks.empty()) {
      const std::size_t b = life.needing_blocks.back();
      life.needing_blocks.pop_back();
      if (std::exchange(visited[b], &life) == &life) continue;
      life.cover(blocks[b].first);
      life.from_entry |= b == 0;
      for (const std::size_t before : blocks[b].predecessors) {
        life.cover(blocks[before].last);
        if (!std::ranges::binary_search(life.defining_blocks, before))
          life.needing_blocks.push_back(before);
      }
    }
  }
  return lives;
}

// Linear scan. A row is only reused at the same width, so lanes that lag never lose a value.
std::vector<std::uint32_t> place_registers(const Draft& draft, Program& program) {
  const std::vector<Life> lives = find_lives(draft);
  std::vector<std::pair<std::size_t, std::size_t>> starts;
  for (std::size_t r = 0; r < lives.size(); ++r) {
    if (lives[r].first != none) starts.emplace_back(lives[r].first, r);
  }
  std::ranges::sort(starts);

  using Ending = std::pair<std::size_t, std::size_t>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings;
  std::array<std::vector<std::uint32_t>, 3> unused;
  const auto pool = [&](std::size_t r) -> auto& {
    return unused[draft.registers[r].lane_bytes / 4];
  };
  std::vector<std::uint32_t> offsets(lives.size());
  constexpr std::uint32_t line = 64;
  program.register_bytes = line;
  for (const auto& [first, r] : starts) {
    for (; !endings.empty() && endings.top().first < first; endings.pop()) {
      pool(endings.top().second).push_back(offsets[endings.top().second]);
    }
    Operand operand{.lane_bytes = draft.registers[r].lane_bytes};
    if (pool(r).empty()) {  // Predicates come a cache line at a time, to keep rows aligned.
      for (std::uint32_t taken = 0; taken < line; taken += operand.row_bytes()) {
        pool(r).push_back(static_cast<std::uint32_t>(program.register_bytes));
        program.register_bytes += operand.row_bytes();
      }
    }
    operand.offset = offsets[r] = pool(r).back();
    pool(r).pop_back();
    endings.emplace(lives[r].last, r);
    if (lives[r].from_entry) program.read_before_written.push_back(operand);
  }
  return offsets;
}

}  // namespace

void assemble(Draft draft, Program& program) {
  drop_removed_steps(draft);
  const std::vector<std::uint32_t> register_offsets = place_registers(draft, program);
  program.constants = std::move(draft.constants);
  for (Constant& constant : program.constants) {
    constant.offset = static_cast<std::uint32_t>(program.constant_bytes);
    program.constant_bytes += std::size_t{std::max(ptx::size_of(constant.type), 4U)} * warp_size;
  }
  for (const Step& step : draft.steps) {
    for (Operand operand : step.arguments) {
      operand.offset = operand.bank == Bank::registers ? register_offsets[operand.offset]
                                                       : program.constants[operand.offset].offset;
      program.operands.push_back(operand);
    }
  }
  const Operand* operands = program.operands.data();
  for (const Step& step : draft.steps) {
    Instruction& instruction = program.code.emplace_back(step);
    instruction.operands = operands;
    instruction.operand_count = static_cast<std::uint16_t>(step.arguments.size());
    instruction.guard = step.condition ? register_offsets[step.condition->offset] : 0;
    operands += step.arguments.size();
    program.origins.push_back(step.origin);
  }
}

}  // namespace halfcheck::emulator
