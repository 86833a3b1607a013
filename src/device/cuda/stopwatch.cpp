#include "device/cuda/stopwatch.hpp"

#include <future>

namespace halfcheck {
namespace {

constexpr std::string_view culprit = "a timed repeat";

// The limit frees work that itself waits for the stream, or that overfills the driver's queue.
void hold_stream(void* gate) {
  const std::unique_ptr<std::future<void>> opened(static_cast<std::future<void>*>(gate));
  opened->wait_for(std::chrono::milliseconds(250));
}

}  // namespace

Stopwatch::Stopwatch(const Driver& driver, Gpu& gpu) : driver_(driver), gpu_(gpu) {
  for (const Gpu::Block& block : gpu.allocations()) {
    copies_.push_back({block, gpu.allocate(block.bytes, "the copy that --time starts from")});
    check(driver_.copy_on_device(copies_.back().address, block.address, block.bytes, nullptr));
  }
  cache_filler_.bytes = std::size_t{4} * gpu.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  cache_filler_.address = gpu.allocate(cache_filler_.bytes, "emptying the cache");
}

double Stopwatch::seconds(const std::function<void()>& enqueue) const {
  // A second run on its own counters and in-place outputs would be other work, and might fault.
  for (const auto& [original, address] : copies_)
    check(driver_.copy_on_device(original.address, address, original.bytes, nullptr));
  enqueue_between_events(enqueue);
  gpu_.await(culprit);
  float milliseconds = 0;
  check(driver_.time_between(&milliseconds, start_.get(), end_.get()));
  return milliseconds / 1e3;
}

// The stream is held until all is queued, so a host that is busy with references leaves no gaps.
void Stopwatch::enqueue_between_events(const std::function<void()>& enqueue) const {
  std::promise<void> gate;  // It opens as it is destroyed.
  check(driver_.enqueue_on_host(nullptr, hold_stream, new std::future<void>(gate.get_future())));
  check(driver_.fill(cache_filler_.address, 0, cache_filler_.bytes, nullptr));
  check(driver_.record_event(start_.get(), nullptr));
  enqueue();
  check(driver_.record_event(end_.get(), nullptr));
}

void Stopwatch::check(CUresult result) const { gpu_.check_run(result, culprit); }

Stopwatch::Event Stopwatch::make_event() const {
  CUevent event = nullptr;
  check(driver_.create_event(&event, CU_EVENT_DEFAULT));
  return {event, driver_.destroy_event};
}

}  // namespace halfcheck
