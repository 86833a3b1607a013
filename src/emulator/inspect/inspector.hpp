#pragma once

#include <algorithm>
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

  void note_unwritten_read(const Event& event) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(unwritten_reads_, event.origin, &Event::origin) == 0)
      unwritten_reads_.push_back(event);
  }
  const std::vector<Event>& unwritten_reads() const { return unwritten_reads_; }

 private:
  std::mutex mutex_;
  std::vector<Event> unwritten_reads_;
};

}  // namespace halfcheck::emulator
