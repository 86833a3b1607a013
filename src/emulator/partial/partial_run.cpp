#include "emulator/partial/partial_run.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "emulator/inspect/event.hpp"
#include "emulator/instructions/access.hpp"
#include "emulator/partial/block_order.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

// Budgets of a launch, in warp instructions and lanes' accesses.
constexpr std::uint64_t sample_work = 4'000'000;
constexpr std::uint64_t whole_launch_work = 40'000'000;  // Spent only if every block then runs.
// For the grid's corners. It is enough for one of the 132 blocks of a persistent kernel.
constexpr std::uint64_t corner_work = 400'000'000;
// With more launches than this, those before the last share as many budgets.
constexpr std::uint64_t most_budgets = 4;
constexpr std::size_t most_pages = (384 << 20) / SparseBuffer::page_bytes;

// Ends a block that cannot go on, which is no fault of the kernel's.
struct Stop : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace

DeviceAddress PartialRun::map(SparseAllocation allocation) {
  const DeviceAddress begin = memory_->next_address() + allocation.misalignment;
  memory_->add_sparse(buffers_.emplace_back(std::move(allocation), begin));
  return begin;
}

void PartialRun::require_reach(DeviceAddress buffer, Intent intent, std::int64_t index,
                               std::size_t element_bytes) {
  const Reach* furthest = nullptr;
  for (const Reach& reach : reaches_) {
    if (reach.intent != intent) continue;
    if (reach.may_go_anywhere) return;
    if (reach.may_touch(buffer) && (furthest == nullptr || reach.end > furthest->end))
      furthest = &reach;
  }
  if (furthest == nullptr) return;
  const double reached = std::max(furthest->end - static_cast<double>(buffer), 0.0) /
                         static_cast<double>(element_bytes);
  if (reached > static_cast<double>(index)) return;
  const SparseAllocation& allocation = buffer_at(buffer).allocation();
  const bool stores = intent == Intent::write;
  throw KernelFault(
      stores ? Cause::unwritten : Cause::lost_terms,
      fmt::format("{}: no {} can reach past element {} of '{}', which has {}; is an offset held "
                  "in 32 bits?",
                  describe_place(furthest->ptx_file, furthest->origin), stores ? "store" : "load",
                  grouped(static_cast<std::int64_t>(reached)), allocation.name,
                  grouped(static_cast<std::int64_t>(allocation.bytes / element_bytes))),
      true);
}

void PartialRun::run(const Grid& grid, const Draft& draft,
                     std::span<const std::uint64_t> constants) {
  const bool synchronises = synchronises_blocks(draft);
  const std::uint64_t shares =
      --launches_left_ == 0 ? 1 : (launches_ + most_budgets - 1) / most_budgets;
  BlockOrder order(grid.launch.grid);
  Block block(grid);
  std::uint64_t started = 0;
  std::uint64_t finished = 0;
  for (work_ = 0; work_ < corner_work / shares; ++started) {
    const bool may_run_whole = started > 0 && finished == started &&
                               work_ / started < whole_launch_work / shares / order.size();
    if (!order.is_at_corners() && !may_run_whole && work_ >= sample_work / shares) break;
    const std::optional<std::uint64_t> number = order.next();
    if (!number) break;
    block.start(*number);
    const bool has_finished = run_block(block, corner_work / shares, synchronises);
    finished += has_finished ? 1 : 0;
    for (SparseBuffer& buffer : buffers_) buffer.end_block(has_finished);
  }
  blocks_ += order.size();
  blocks_run_ += finished;

  const bool is_whole = finished == order.size();
  if (!is_whole && synchronises)
    obstacle_ = "blocks that were left out may change what the others stored, by atomics or flags";
  const std::vector<AccessReach> reaches = access_reaches(draft, constants, *memory_);
  for (SparseBuffer& buffer : buffers_) {
    const bool may_store = std::ranges::any_of(reaches, [&](const AccessReach& reach) {
      return reach.intent == Intent::write && reach.may_touch(buffer.begin());
    });
    buffer.end_launch(!is_whole && may_store, synchronises);
  }
  for (const AccessReach& reach : reaches) reaches_.push_back({reach, grid.program.file});
}

bool PartialRun::run_block(Block& block, std::uint64_t most_work, bool synchronises) {
  constexpr std::uint64_t work_to_start = 200;
  work_ += work_to_start;
  try {
    while (!block.run()) {
      work_ += block.steps;
      if (block.spins()) throw Stop("a block waits for one that was left out");
      if (work_ > most_work || page_count() > most_pages)
        throw Stop("a block does too much of the work to be run");
    }
    work_ += block.steps;
    return true;
  } catch (const Stop& stop) {
    obstacle_ = stop.what();
  } catch (const KernelFault& fault) {
    if (!synchronises || fault.cause != Cause::trap) throw;
    obstacle_ = "a block traps, maybe as it waits for one that was left out";
  }
  return false;
}

std::size_t PartialRun::page_count() const {
  std::size_t pages = 0;
  for (const SparseBuffer& buffer : buffers_) pages += buffer.page_count();
  return pages;
}

std::byte* PartialRun::locate(const Instruction& instruction, const Warp& warp,
                              const Access& access, SparseBuffer& buffer, DeviceAddress address) {
  ++work_;
  const SparseAllocation& allocation = buffer.allocation();
  const bool stores = access.intent == Intent::write;
  if (allocation.is_input) {
    if (stores)
      throw Unsupported(fmt::format(
          "the kernel stores to its input '{}', so it cannot be run in part", allocation.name));
    return buffer.place(address);
  }
  const auto is_atomic = [&] {
    const std::string_view stem = stem_of(origin_of(instruction, warp));
    return stem == "atom" || stem == "red";
  };
  if (!buffer.is_known(address, access.bytes) && (!stores || is_atomic()))
    throw Stop(fmt::format("a block needs bytes of '{}' from blocks that were left out",
                           printable(allocation.name)));
  if (stores) buffer.note_store(address, access.bytes);
  return buffer.place(address);
}

}  // namespace halfcheck::emulator
