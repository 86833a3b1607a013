#include "emulator/inspect/shared_watch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "emulator/inspect/event.hpp"
#include "emulator/instructions/access.hpp"

namespace halfcheck::emulator {
namespace {

template <class Clock>
void join_into(Clock& to, const Clock& from) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] = std::max(to[i], from[i]);
}

// An atomic that keeps or replaces a value, and checks for itself what is there.
bool is_conditional_atomic(const Origin& origin) {
  return (stem_of(origin) == "atom" || stem_of(origin) == "red") && !mentions(origin, ".global") &&
         (mentions(origin, ".cas") || mentions(origin, ".min") || mentions(origin, ".max") ||
          mentions(origin, ".or"));
}

}  // namespace

SharedWatch::SharedWatch(Block& block, bool joins_late)
    : block_(block),
      cells_((block.shared.bytes >> grain_bits_) + 1),
      clocks_(block.grid.warps_per_block) {
  constexpr std::uint32_t past = 1;
  for (std::size_t warp = 0; warp < clocks_.size(); ++warp) {
    clocks_[warp].fill(past);
    ++clocks_[warp][warp];
  }
  if (!joins_late) return;
  for (const SharedArray& array : block.grid.program.shared_arrays) {
    const std::size_t bytes = block.grid.size_of(array);
    refine_to_fit(array.offset, bytes);
    std::fill_n(cells_.data() + (array.offset >> grain_bits_), bytes >> grain_bits_,
                Cell{.write = {past}});
  }
}

void SharedWatch::publish(unsigned warp, Clock& to) {
  join_into(to, clocks_[warp]);
  ++clocks_[warp][warp];
}

void SharedWatch::release(unsigned barrier, Mask waiting_warps, bool counts_exits) {
  if (counts_exits) join_into(barriers_[barrier], exits_);
  for (const unsigned warp : Lanes{waiting_warps}) join_into(clocks_[warp], barriers_[barrier]);
  barriers_[barrier] = {};
}

void SharedWatch::read_flag(unsigned warp) { join_into(clocks_[warp], flags_); }

bool SharedWatch::is_in_array(std::size_t offset, std::size_t bytes) const {
  const std::vector<SharedArray>& arrays = block_.grid.program.shared_arrays;
  return arrays.size() < 2 ||
         std::ranges::any_of(
             arrays,
             [&](const SharedArray& array) {
               return offset >= array.offset &&
                      offset + bytes <= array.offset + block_.grid.size_of(array);
             });
}

void SharedWatch::refine_to_fit(std::size_t offset, std::size_t bytes) {
  const unsigned grain_bits = std::countr_zero(offset | bytes);
  if (grain_bits >= grain_bits_) return;
  const unsigned shift = grain_bits_ - grain_bits;
  std::vector<Cell> finer(cells_.size() << shift);
  for (std::size_t i = 0; i < finer.size(); ++i) finer[i] = cells_[i >> shift];
  cells_ = std::move(finer);
  grain_bits_ = grain_bits;
}

bool SharedWatch::is_written(const void* place) const {
  const auto offset = static_cast<const std::byte*>(place) - block_.shared.host;
  return cells_[offset >> grain_bits_].write.time != 0;
}

bool SharedWatch::races(const Record& earlier, const Record& now) const {
  return earlier.time > clocks_[now.warp()][earlier.warp()] &&
         !(earlier.is_ordered && now.is_ordered);
}

// A plain read that only feeds such an atomic, as a compare-and-swap loop's first guess does.
bool SharedWatch::is_peek(const Record& read, const Record& write) const {
  constexpr std::size_t reach = 48;
  const Program& program = block_.grid.program;
  if (!is_conditional_atomic(program.origins[write.step])) return false;
  const std::size_t end = std::min(program.code.size(), read.step + reach);
  for (std::size_t i = read.step; i < end && program.code[i].flow != Flow::barrier; ++i) {
    if (is_conditional_atomic(program.origins[i])) return true;
  }
  return false;
}

void SharedWatch::read(Cell& cell, const Record& now, const Warp& warp) {
  if (races(cell.write, now) && (cell.writers & lane_bit(now.warp())) == 0 &&
      !is_peek(now, cell.write))
    fault(cell, cell.write, now, warp, false);
  if (cell.reads[0].warp() != now.warp()) cell.reads[1] = cell.reads[0];
  cell.reads[0] = now;
}

void SharedWatch::write(Cell& cell, const Record& now, const Warp& warp, bool is_recorded) {
  if (races(cell.write, now)) fault(cell, cell.write, now, warp, true);
  for (const Record& earlier : cell.reads) {
    if (races(earlier, now) && !is_peek(earlier, now)) fault(cell, earlier, now, warp, true);
  }
  if (!is_recorded) return;
  cell.write = now;
  cell.writers = now.is_ordered ? 0 : lane_bit(now.warp());
}

bool SharedWatch::touch(const Instruction& instruction, Warp& warp, unsigned lane, Touch kind,
                        const void* place, unsigned bytes, const void* fresh) {
  if (--touches_left_ == 0) block_.is_observed = false;
  const auto offset =
      static_cast<unsigned>(static_cast<const std::byte*>(place) - block_.shared.host);
  if (((offset | bytes) & ((1U << grain_bits_) - 1)) != 0) refine_to_fit(offset, bytes);
  const bool reads = kind == Touch::read || kind == Touch::ordered_read;
  const unsigned grain = 1U << grain_bits_;
  const Record now{clocks_[warp.index()][warp.index()],
                   static_cast<std::uint32_t>(&instruction - block_.grid.program.code.data()),
                   static_cast<std::uint16_t>(warp.index() * warp_size + lane),
                   kind == Touch::ordered_read || kind == Touch::ordered_write};
  bool was_unwritten = false;
  for (unsigned at = 0; at < bytes; at += grain) {
    Cell& cell = cells_[(offset + at) >> grain_bits_];
    // Only unwritten bytes can lie between arrays. A compiler may widen a read past an array's end.
    if (cell.write.time == 0 && !std::exchange(was_unwritten, true) &&
        !is_in_array(offset, reads ? 1 : bytes)) {
      fault_access(instruction, warp,
                   {.bytes = bytes, .intent = reads ? Intent::read : Intent::write},
                   shared_window + offset, lane, false);
    }
    if (reads) {
      read(cell, now, warp);
    } else if (fresh == nullptr || cell.write.time == 0 ||
               std::memcmp(block_.shared.host + offset + at,
                           static_cast<const std::byte*>(fresh) + at, grain) != 0) {
      write(cell, now, warp, kind != Touch::issued_write);
    } else if (kind != Touch::issued_write) {  // Storing what is there harms nobody.
      cell.writers |= lane_bit(now.warp());
    }
  }
  return was_unwritten;
}

void SharedWatch::fault(const Cell& cell, const Record& earlier, const Record& now,
                        const Warp& warp, bool writes) const {
  const std::vector<Instruction>& code = block_.grid.program.code;
  Event other = Event::of(code[earlier.step], warp, 0);
  other.thread = earlier.thread;
  const Site site = other.site();
  warp.fault(code[now.step], now.thread % warp_size, Cause::race,
             fmt::format("{} {}, which another warp {} at {} ({}), with no "
                         "barrier between",
                         writes ? "writes" : "reads",
                         block_.grid.place_in_shared((&cell - cells_.data()) << grain_bits_).text(),
                         &earlier == &cell.write ? "writes" : "reads", site.line, site.detail));
}

}  // namespace halfcheck::emulator
