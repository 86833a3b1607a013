#pragma once

#include <functional>
#include <vector>

#include "device/cuda/gpu.hpp"

namespace halfcheck {

// Times work by device events, each time from the memory as it was when this was made, and with a
// cold L2 cache. It must not outlive the GPU's allocations, which hold its copies.
class Stopwatch {
 public:
  Stopwatch(const Driver& driver, Gpu& gpu);

  // `enqueue` starts the work on the default stream.
  double seconds(const std::function<void()>& enqueue) const;

 private:
  using Event = std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>;
  struct Copy {
    Gpu::Block original;
    DeviceAddress address;
  };

  void check(CUresult result) const;
  Event make_event() const;
  void enqueue_between_events(const std::function<void()>& enqueue) const;

  const Driver& driver_;
  const Gpu& gpu_;
  std::vector<Copy> copies_;
  Gpu::Block cache_filler_{};
  Event start_ = make_event();
  Event end_ = make_event();
};

}  // namespace halfcheck
