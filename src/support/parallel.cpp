#include "support/parallel.hpp"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <future>

namespace halfcheck {

#ifdef HALFCHECK_PLAIN_THREADS
// ThreadSanitizer cannot see how TBB's library orders its tasks, but it knows these threads.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count == 1) return body(0);
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    // Relaxed, since an order between the bodies would hide their races.
    for (std::int64_t i = 0; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) body(i);
  };
  std::future<void> helper = std::async(std::launch::async, work);
  work();
  helper.get();
}
#else
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count == 1) return body(0);
  // An exception elsewhere must not cancel this loop, and leave its caller with half a result.
  tbb::task_group_context context(tbb::task_group_context::isolated);
  tbb::this_task_arena::isolate(
      [&] { tbb::parallel_for(std::int64_t{0}, count, body, tbb::simple_partitioner(), context); });
}
#endif

}  // namespace halfcheck
