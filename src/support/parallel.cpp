#include "support/parallel.hpp"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

namespace halfcheck {

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count == 1) return body(0);
  // An exception elsewhere must not cancel this loop, and leave its caller with half a result.
  tbb::task_group_context context(tbb::task_group_context::isolated);
  tbb::this_task_arena::isolate(
      [&] { tbb::parallel_for(std::int64_t{0}, count, body, tbb::simple_partitioner(), context); });
}

}  // namespace halfcheck
