#include "emulator/grid.hpp"

#include <fmt/core.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <utility>

#include "emulator/block.hpp"
#include "emulator/inspect/inspector.hpp"
#include "emulator/launch_limits.hpp"
#include "support/errors.hpp"
#include "support/parallel.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

// Blocks are shuffled only among neighbours that every GPU would hold at once, so a block may
// wait for an earlier one.
constexpr std::uint64_t shuffle_window = 32;
constexpr std::uint64_t base_budget = 200'000'000;
constexpr std::uint64_t budget_per_byte = 16;
// A kernel that has hung once gets less patience, or a run of many cases would take minutes.
constexpr std::uint64_t base_budget_after_hang = 2'000'000;
constexpr std::uint64_t longest_wait_after_hang = 10'000'000;
constexpr std::uint64_t never = std::numeric_limits<std::uint64_t>::max();

std::uint64_t budget_of(const Grid& grid) {
  if (grid.options.step_budget != 0) return grid.options.step_budget;
  return (grid.has_hung ? base_budget_after_hang : base_budget * grid.inspector.wanted.patience) +
         budget_per_byte * grid.memory.total_bytes();
}

// What the host threads of a launch agree on.
class Schedule {
 public:
  Schedule(std::uint64_t blocks, std::uint64_t workers)
      : blocks_(blocks),
        batch_(std::clamp<std::uint64_t>(blocks / (16 * workers), 1, shuffle_window)) {}

  // The next positions to run: none once all are taken.
  std::pair<std::uint64_t, std::uint64_t> claim() {
    const std::uint64_t first = std::min(next_.fetch_add(batch_), blocks_);
    return {first, std::min(first + batch_, blocks_)};
  }

  std::uint64_t block_at(std::uint64_t position, std::uint64_t seed) const {
    const std::uint64_t first = position - position % shuffle_window;
    return first +
           shuffled(position - first, std::min(shuffle_window, blocks_ - first), seed + first);
  }

  bool is_wanted(std::uint64_t position) const { return position < stop_at_; }

  // A hang gives way to any other fault, which may be its cause.
  void fail(std::uint64_t position, bool is_hang) {
    const std::scoped_lock lock(mutex_);
    if (!failure_ || (!is_hang && position < stop_at_)) failure_ = std::current_exception();
    stop_at_ = is_hang ? 0 : std::min(stop_at_.load(), position);
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  // A worker that is over its budget may be waiting for one that is not.
  std::atomic<int> workers_within_budget = 0;
  std::atomic<int> retired_workers = 0;

 private:
  std::uint64_t blocks_;
  std::uint64_t batch_;
  std::atomic<std::uint64_t> next_ = 0;
  alignas(64) std::atomic<std::uint64_t> stop_at_ = never;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

// One host thread. It runs a block to its end, and starts more only while those it has spin.
class Worker {
 public:
  Worker(const Grid& grid, Schedule& schedule)
      : grid_(grid),
        schedule_(schedule),
        budget_(std::min(budget_of(grid), grid.has_hung ? longest_wait_after_hang : never)),
        most_resident_(
            resident_blocks(grid.architecture, grid.warps_per_block, grid.shared_bytes_on_gpu)) {}

  void run() {
    if (!admit()) return;
    set_within_budget(true);
    while (!resident_.empty()) {
      bool all_spin = true;
      for (Resident& resident : resident_) all_spin &= advance(resident);
      std::erase_if(resident_, [](const Resident& resident) { return !resident.block; });
      if (resident_.empty()) admit();
      if (!all_spin) continue;
      const std::size_t wanted = std::min(2 * resident_.size(), most_resident_);
      while (resident_.size() < wanted && admit()) {
      }
    }
    grid_.inspector.steps += all_steps_;
    ++schedule_.retired_workers;
    set_within_budget(false);
  }

 private:
  struct Resident {
    std::uint64_t position;
    std::unique_ptr<Block> block;
  };

  bool admit() {
    if (next_ == end_) std::tie(next_, end_) = schedule_.claim();
    if (next_ == end_ || !schedule_.is_wanted(next_)) return false;
    std::unique_ptr<Block> block = spare_ ? std::move(spare_) : std::make_unique<Block>(grid_);
    block->start(grid_.inspector.wanted.only_block.value_or(schedule_.block_at(next_, grid_.seed)));
    resident_.push_back({next_++, std::move(block)});
    return true;
  }

  // Returns whether the block only spun.
  bool advance(Resident& resident) {
    Block& block = *resident.block;
    try {
      const bool has_ended = !schedule_.is_wanted(resident.position) || block.run();
      all_steps_ += block.steps;
      if (!has_ended) {
        check_budget(block);
        return block.spins();
      }
    } catch (const KernelFault& fault) {
      schedule_.fail(resident.position, fault.cause == Cause::hang);
    }
    steps_ = 0;
    set_within_budget(true);
    spare_ = std::move(resident.block);
    return false;
  }

  void check_budget(const Block& block) {
    steps_ += block.steps;
    if (steps_ <= budget_ / 2) retired_seen_ = schedule_.retired_workers;
    if (steps_ <= budget_) return;
    set_within_budget(false);
    if (schedule_.workers_within_budget > 0) return;
    // What it waited for may have happened only now.
    if (schedule_.retired_workers != retired_seen_) {
      retired_seen_ = schedule_.retired_workers;
      steps_ = 0;
      set_within_budget(true);
      return;
    }
    if (budget_ < budget_of(grid_))
      throw Unsupported("the kernel hung in another case, so this long one was not waited for");
    block.fault_where_running(
        Cause::hang,
        fmt::format("is still running after {} warp instructions in which no block finished",
                    grouped(static_cast<std::int64_t>(budget_))));
  }

  void set_within_budget(bool within) {
    if (std::exchange(within_budget_, within) != within)
      schedule_.workers_within_budget += within ? 1 : -1;
  }

  const Grid& grid_;
  Schedule& schedule_;
  std::uint64_t budget_;
  std::size_t most_resident_;
  std::vector<Resident> resident_;
  std::unique_ptr<Block> spare_;
  std::uint64_t next_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t steps_ = 0;  // Since a block last finished.
  std::uint64_t all_steps_ = 0;
  int retired_seen_ = 0;
  bool within_budget_ = false;
};

}  // namespace

std::array<std::vector<Row<std::uint32_t>>, 3> Grid::number_threads() const {
  std::array<std::vector<Row<std::uint32_t>>, 3> index;
  for (auto& axis : index) axis.resize(warps_per_block);
  for (unsigned thread = 0; thread < threads_per_block; ++thread) {
    const Dim3 at = coordinates(thread, launch.block);
    index[0][thread / warp_size][thread % warp_size] = at.x;
    index[1][thread / warp_size][thread % warp_size] = at.y;
    index[2][thread / warp_size][thread % warp_size] = at.z;
  }
  return index;
}

std::string Place::text() const {
  return fmt::format("offset {} of {}", grouped(offset), printable(buffer));
}

Place Grid::place_in_shared(std::int64_t offset) const {
  if (program.shared_arrays.size() < 2)
    return {"shared memory", offset, static_cast<std::int64_t>(shared_bytes)};
  const auto from = [&](const SharedArray& array) {
    return Place{{},
                 offset - static_cast<std::int64_t>(array.offset),
                 static_cast<std::int64_t>(size_of(array))};
  };
  const SharedArray nearest = std::ranges::min(program.shared_arrays, {}, [&](const auto& array) {
    const Place place = from(array);
    return std::max(-place.offset, place.offset + 1 - place.buffer_bytes);
  });
  Place place = from(nearest);
  place.buffer = fmt::format("'{}' (shared memory)", source_name(std::string(nearest.symbol)));
  return place;
}

// A rotation, forwards or backwards.
std::uint64_t shuffled(std::uint64_t position, std::uint64_t count, std::uint64_t seed) {
  const std::uint64_t hash = (seed + 1) * 0x9E3779B97F4A7C15 >> 32;
  std::uint64_t rotated = position + ((hash & 0xFFFF) * count >> 16);
  if (rotated >= count) rotated -= count;
  return hash >> 31 != 0 ? count - 1 - rotated : rotated;
}

void run_grid(const Grid& grid) {
  const Dim3 size = grid.launch.grid;
  const std::uint64_t blocks =
      grid.inspector.wanted.only_block ? 1 : std::uint64_t{size.x} * size.y * size.z;
  const auto workers = std::min<std::uint64_t>(
      blocks, grid.inspector.wanted.is_serial ? 1 : tbb::this_task_arena::max_concurrency());
  Schedule schedule(blocks, workers);
  const auto work = [&](std::int64_t /*worker*/) {
    try {
      Worker(grid, schedule).run();
    } catch (...) {
      schedule.fail(0, false);  // Others may be waiting for this worker's blocks.
    }
  };
  parallel_for(static_cast<std::int64_t>(workers), work);
  schedule.rethrow();
}

}  // namespace halfcheck::emulator
