#include <Random123/philox.h>
#include <fmt/format.h>

#include <vector>

#include "subjects/subjects.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// Exactly uniform, by Lemire's multiply and reject. The counter is laid out as in the CUDA kernel,
// so both give the same permutations.
std::uint32_t random_below(std::uint32_t limit, std::uint64_t seed, std::uint64_t stream,
                           std::uint32_t draw) {
  const auto low = [](std::uint64_t word) { return static_cast<std::uint32_t>(word); };
  for (std::uint32_t attempt = 0;; ++attempt) {
    const std::uint64_t random = r123::Philox4x32()(
        {{draw, attempt, low(stream), low(stream >> 32)}}, {{low(seed), low(seed >> 32)}})[0];
    if (low(random * limit) >= -limit % limit) return random * limit >> 32;
  }
}

class HostSubject : public Subject {
 public:
  std::string name() const override { return "host"; }

  std::vector<DType> dtypes(const Op& op) const override {
    return op.name == "randperm" ? op.dtypes : std::vector<DType>();
  }

  Tensors run(const Problem& problem, std::uint64_t /*schedule_seed*/) override {
    if (dtypes(*problem.op).empty()) throw Unsupported("the host has no " + problem.op->name);
    const std::int64_t n = problem.integer("n");
    const auto longest =
        static_cast<std::int64_t>(format_of(problem.dtype).max_exact_integer()) + 1;
    if (n > longest) {
      throw Refusal(fmt::format("{} holds a permutation of at most {} numbers, not {}",
                                name_of(problem.dtype), grouped(longest), grouped(n)));
    }
    Tensor out(problem.output_type());
    const std::int64_t seed = problem.integer("seed");
    for (std::int64_t row = 0; row * n < out.size(); ++row) {
      // Fisher-Yates, inside out.
      for (std::int64_t step = 0; step < n; ++step) {
        const std::int64_t place = row * n + random_below(step + 1, seed, row, step);
        out.set_bits(row * n + step, out.bits(place));
        out.set(place, static_cast<double>(step));
      }
    }
    return {{"out", out}};
  }
};

}  // namespace

std::unique_ptr<Subject> make_host_subject() { return std::make_unique<HostSubject>(); }

}  // namespace halfcheck
