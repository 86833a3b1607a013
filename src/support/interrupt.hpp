#pragma once

#include <functional>
#include <list>

namespace halfcheck {

// From now on SIGINT, SIGTERM, SIGHUP and SIGPIPE run every OnInterrupt's action, newest first,
// before they end the program. Call it before any thread starts.
void clean_up_on_interrupt();

// Stands in for a destructor, which a signal would skip. The action runs on another thread.
class OnInterrupt {
 public:
  explicit OnInterrupt(std::function<void()> action);
  OnInterrupt(const OnInterrupt&) = delete;
  OnInterrupt& operator=(const OnInterrupt&) = delete;
  ~OnInterrupt();

 private:
  std::list<std::function<void()>>::iterator entry_;
};

}  // namespace halfcheck
