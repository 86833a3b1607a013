#pragma once

#include <optional>

namespace halfcheck {

// A Session on a GPU. The emulator's have no clock.
class TimedSession {
 public:
  virtual ~TimedSession() = default;

  // Call it before the first launch. The session then keeps its launches, and a copy of the memory
  // as the first one finds it.
  virtual void record() = 0;

  // Repeats them from that copy, and returns the median time of all together; nothing if there were
  // none. Throws as Session::launch() does.
  virtual std::optional<double> seconds() = 0;
};

}  // namespace halfcheck
