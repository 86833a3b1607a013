#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

struct Switches {
  Arithmetic math;
  bool shares_incx = false;
  bool short_offsets = false;  // i * inc is held in 16 bits.
  bool skips_empty = false;
};

Tensor dot(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const std::int64_t n = problem.integer("n");
  if (n == 0 && switches.skips_empty) return Tensor::poisoned(problem.output_type());
  const auto gather = [&](std::string_view input, std::int64_t stride) {
    const Floats all = machine.load(input);
    const std::int64_t wrap = switches.short_offsets ? 65536 : std::ssize(all);
    Floats used(n);
    for (std::int64_t i = 0; i < n; ++i) {
      used[i] = all[i * stride < wrap ? i * stride : i * stride % wrap];
    }
    return used;
  };
  const Floats x = gather("x", problem.integer("incx"));
  const Floats y = gather("y", problem.integer(switches.shares_incx ? "incx" : "incy"));
  return machine.store(Floats{machine.dot(x, y)});
}

}  // namespace

std::vector<OpVariants> dot_variants() {
  VariantList<Switches> list("dot", dot);
  list.add(sound_sums());
  list.add(sum_faults());
  list.add(product_faults());
  list.add(store_faults());
  list.add(length_faults("n"));
  list.add(clamped_tail_faults());
  const std::vector<Tweak> products =
      only(product_faults(), {"narrow products", "overflowing products"});
  for (const std::string& band : length_bands("n")) {
    list.add(joined(any_length_sum_faults(), products), band);
  }
  for (const std::string layout : {"incx > 1", "incy > 1", "offset"}) {
    list.add(joined(essential_sum_faults(), products), layout);
  }
  list.faulty("incx used for y", Fault::tail, {.shares_incx = true});
  list.faulty("16-bit offset", Fault::index_limit, {.short_offsets = true}, {.when = "incx > 1"});
  list.faulty("empty sum unwritten", Fault::missing_case, {.skips_empty = true},
              {.cause = Cause::unwritten});
  return {list.take()};
}

}  // namespace halfcheck
