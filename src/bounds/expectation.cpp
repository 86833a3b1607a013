#include "bounds/expectation.hpp"

#include "support/parallel.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {

namespace {

HALFCHECK_VECTORISED
void push_values(Results& results, std::span<const double> values) {
  results.push_each(std::ssize(values),
                    [data = values.data()](std::int64_t i) { return exact(data[i]); });
}

}  // namespace

void Results::push_exact(std::span<const double> values) { push_values(*this, values); }

void Results::flush() {
  if (batch_.size > 0) owner_.take(part_, batch_);
  batch_.first += batch_.size;
  batch_.size = 0;
}

void Expectation::ranges(std::int64_t count, std::int64_t width, std::int64_t work,
                         const Range& describe) {
  if (count == 0 || width == 0) return;
  constexpr std::int64_t work_per_part = 1 << 15;
  constexpr std::int64_t most_parts = 1024;
  const std::int64_t wanted = std::max(work, count * width) / work_per_part;
  const std::int64_t cuts = std::clamp<std::int64_t>(wanted, 1, std::min(count, most_parts));
  parts(cuts, [&](std::int64_t part, Results& results) {
    const std::int64_t first = count * part / cuts;
    results.seek(first * width);
    describe(first, count * (part + 1) / cuts, results);
  });
}

void Expectation::parts(std::int64_t count, const Row& describe) {
  begin(count);
  parallel_for(count, [&](std::int64_t part) {
    Results results(*this, part);
    describe(part, results);
    results.flush();
  });
}

void Expectation::rows(std::int64_t count, std::int64_t width, std::int64_t work,
                       const Row& describe) {
  ranges(count, width, work, [&](std::int64_t first, std::int64_t end, Results& results) {
    for (std::int64_t row = first; row < end; ++row) describe(row, results);
  });
}

}  // namespace halfcheck
