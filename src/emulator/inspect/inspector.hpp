#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "emulator/inspect/tracer.hpp"
#include "emulator/inspection.hpp"

namespace halfcheck::emulator {

// What a session looks for, and what its launches have found.
class Inspector {
 public:
  Inspection wanted;
  std::unique_ptr<Tracer> tracer;
  std::atomic<std::uint64_t> steps = 0;

  void note_unwritten_read(const Event& event, Space space) {
    const std::scoped_lock lock(mutex_);
    std::vector<Event>& reads = unwritten_reads_[space == Space::global ? 1 : 0];
    if (std::ranges::count(reads, event.origin, &Event::origin) == 0) reads.push_back(event);
  }
  const std::vector<Event>& unwritten_reads(Space space) const {
    return unwritten_reads_[space == Space::global ? 1 : 0];
  }

  // It keeps the last step in the code, which is the likeliest to lead to a store.
  void note_special(const SpecialResult& found) {
    if (found.step <= last_special_step_.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(mutex_);
    if (found.step <= last_special_step_) return;
    last_special_step_ = found.step;
    special_ = found;
  }
  const std::optional<SpecialResult>& special() const { return special_; }

 private:
  std::mutex mutex_;
  std::array<std::vector<Event>, 2> unwritten_reads_;
  std::atomic<std::size_t> last_special_step_ = 0;
  std::optional<SpecialResult> special_;
};

}  // namespace halfcheck::emulator
