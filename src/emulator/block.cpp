#include "emulator/block.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "emulator/inspect/inspector.hpp"
#include "emulator/inspect/shared_watch.hpp"

namespace halfcheck::emulator {
namespace {

// How long a block runs before its worker looks for hangs and at other blocks.
constexpr std::uint64_t steps_per_run = 4096;
// Watching an access costs as much as a whole warp instruction, so it is rationed.
constexpr std::uint64_t watched_touches = 1 << 18;

// The first block, the last, which has the ragged edges, and one that the seed picks.
bool is_watched(const Grid& grid, std::uint64_t number) {
  const Dim3 size = grid.launch.grid;
  const std::uint64_t blocks = std::uint64_t{size.x} * size.y * size.z;
  return grid.inspector.wanted.watches_all || number == 0 || number == blocks - 1 ||
         number == shuffled(0, blocks, grid.seed);
}

}  // namespace

Dim3 coordinates(std::uint64_t number, Dim3 size) {
  if (number < size.x) return {static_cast<std::uint32_t>(number), 0, 0};
  const std::uint64_t row = number / size.x;
  return {static_cast<std::uint32_t>(number % size.x), static_cast<std::uint32_t>(row % size.y),
          static_cast<std::uint32_t>(row / size.y)};
}

Block::Block(const Grid& launch_grid)
    : grid(launch_grid),
      tracer(grid.inspector.tracer.get()),
      shared_bytes_(grid.shared_bytes),
      new_ways_(grid.program.code.size(), jumps | goes_on) {
  shared = {shared_window, grid.shared_bytes, shared_bytes_.data(), Space::shared};
  warps_.reserve(grid.warps_per_block);
  for (unsigned i = 0; i < grid.warps_per_block; ++i) warps_.emplace_back(*this, i);
}

Block::~Block() = default;

void Block::start(std::uint64_t block_number) {
  number = block_number;
  index = coordinates(number, grid.launch.grid);
  std::memset(shared.host, grid.inspector.wanted.shared_fill, shared.bytes);
  is_observed = false;
  if (tracer != nullptr || (shared.bytes != 0 && is_watched(grid, number)))
    observe(/*joins_late=*/false);
  for (const unsigned id : Lanes{std::exchange(used_barriers_, 0)}) barriers_[id] = {};
  live_warps_ = grid.warps_per_block;
  for (Warp& warp : warps_) warp.start();
}

// Lanes that go a new way may miss a barrier there, so they are watched.
void Block::note_new_ways(std::size_t step, unsigned ways) {
  new_ways_[step] &= ~ways;
  grid.ways.note(step, ways);
  if (shared.bytes != 0) observe(/*joins_late=*/true);
}

void Block::observe(bool joins_late) {
  if (!std::exchange(is_observed, true)) watch = std::make_unique<SharedWatch>(*this, joins_late);
  watch->allow(grid.inspector.wanted.watches_all ? ~0ULL : watched_touches);
}

bool Block::run() {
  steps = 0;
  polled_global_memory = changed_atomically = false;
  while (live_warps_ > 0 && steps < steps_per_run) {
    bool any_ran = false;
    for (std::size_t i = 0; i < warps_.size(); ++i) {
      Warp& warp = warps_[shuffled(i, warps_.size(), grid.seed + number)];
      if (!warp.can_run()) continue;
      any_ran = true;
      warp.run();
      if (warp.live != 0) continue;
      --live_warps_;
      if (is_observed) watch->exit(warp.index());
      for (const unsigned id : Lanes{used_barriers_}) release_if_complete(id);
    }
    if (!any_ran) fault_where_running(Cause::deadlock, "waits for threads that can never arrive");
  }
  return live_warps_ == 0;
}

void Block::arrive(const Warp& warp, const Arrival& arrival) {
  Barrier& barrier = barriers_[arrival.barrier];
  used_barriers_ |= lane_bit(arrival.barrier);
  barrier.threads = arrival.threads;
  ++barrier.arrived_warps;
  if (is_observed) watch->arrive(warp.index(), arrival.barrier);
  if (arrival.waits) barrier.waiting_warps |= lane_bit(warp.index());
  barrier.voters += std::popcount(arrival.voters);
  barrier.votes += std::popcount(arrival.votes);
  release_if_complete(arrival.barrier);
}

void Block::release_if_complete(unsigned id) {
  Barrier& barrier = barriers_[id];
  const unsigned needed = barrier.threads == 0 ? live_warps_ * warp_size : barrier.threads;
  if (barrier.arrived_warps * warp_size < needed) return;
  released = std::exchange(barrier, {});
  if (is_observed) watch->release(id, released.waiting_warps, released.threads == 0);
  for (const unsigned waiting : Lanes{released.waiting_warps}) warps_[waiting].leave_barrier();
}

void Block::fault_where_running(Cause cause, std::string_view what) const {
  auto found = std::ranges::find_if(warps_, &Warp::can_run);
  if (found == warps_.end())
    found = std::ranges::find_if(warps_, [](const Warp& warp) { return warp.live != 0; });
  found->fault_here(cause, what);
}

}  // namespace halfcheck::emulator
