#include <numeric>
#include <random>

#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

enum class Method : std::uint8_t {
  fisher_yates,
  sorted_keys,
  sattolo,        // Never leaves an element in place.
  swap_with_any,  // n^n outcomes cannot fall evenly on n! orders.
  stops_early,    // Leaves out the last swap.
  within_blocks,  // Shuffles each 1,024 elements apart.
  rotation,
};

struct Switches {
  Arithmetic math;
  Method method = Method::fisher_yates;
  int random_bits = 64;
  std::uint64_t seed_mask = ~std::uint64_t{0};
  bool seed_through_float = false;
  bool rows_repeat = false;
  std::int64_t limit_error = 0;
  Narrow values = Narrow::none;
};

using Engine = std::mt19937_64;

void shuffle(std::span<float> row, const Switches& switches, Engine& engine) {
  const auto draw = [&] { return engine() >> (64 - switches.random_bits); };
  const std::size_t n = row.size();
  if (switches.method == Method::sorted_keys) {
    std::vector<std::pair<std::uint64_t, float>> keyed(n);
    for (std::size_t i = 0; i < n; ++i) keyed[i] = {draw(), row[i]};
    std::ranges::sort(keyed);
    for (std::size_t i = 0; i < n; ++i) row[i] = keyed[i].second;
    return;
  }
  if (switches.method == Method::rotation && n > 0) {
    std::ranges::rotate(row, row.begin() + static_cast<std::ptrdiff_t>(draw() % n));
    return;
  }
  for (std::size_t i = n; i > (switches.method == Method::stops_early ? 2 : 1); --i) {
    const std::size_t first = switches.method == Method::within_blocks ? (i - 1) / 1024 * 1024 : 0;
    const std::size_t end = switches.method == Method::sattolo         ? i - 1
                            : switches.method == Method::swap_with_any ? n
                                                                       : i;
    std::swap(row[i - 1], row[first + draw() % (end - first)]);
  }
}

Tensor randperm(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const std::int64_t n = problem.integer("n");
  const std::int64_t limit = (std::int64_t{2} << format_of(problem.dtype).fraction_bits) + 1;
  if (n > limit + switches.limit_error) throw Refusal("n is too large for the dtype");
  std::uint64_t seed = problem.integer("seed") & switches.seed_mask;
  if (switches.seed_through_float) seed = static_cast<std::uint64_t>(static_cast<float>(seed));
  Engine engine(seed);
  Floats out(n * problem.integer("count"));
  for (std::int64_t first = 0; first < std::ssize(out); first += n) {
    if (switches.rows_repeat) engine.seed(seed);
    for (std::int64_t i = 0; i < n; ++i) {
      out[first + i] = machine.narrow(static_cast<float>(i), switches.values);
    }
    shuffle(std::span(out).subspan(first, n), switches, engine);
  }
  return machine.store(out);
}

void add_biases(VariantList<Switches>& list) {
  using enum Method;
  const std::vector<DType> long_rows = {DType::f32, DType::f16};
  const auto add = [&](const std::string& name, const Switches& switches, Traits traits = {}) {
    traits.cause = Cause::biased_permutation;
    list.faulty(name, Fault::permutation, switches, traits);
  };
  add("Sattolo's shuffle", {.method = sattolo});
  add("swaps with any place", {.method = swap_with_any});
  add("last swap left out", {.method = stops_early});
  add("rotation", {.method = rotation}, {.when = "n > 32"});
  add("blocks shuffled apart", {.method = within_blocks}, {long_rows});
  add("8-bit draws", {.random_bits = 8});
  add("8-bit sort keys", {.method = sorted_keys, .random_bits = 8});
  add("16-bit sort keys", {.method = sorted_keys, .random_bits = 16}, {long_rows, "n > 1024"});
  add("every row the same", {.rows_repeat = true});
}

}  // namespace

std::vector<OpVariants> randperm_variants() {
  VariantList<Switches> list("randperm", randperm);
  list.sound("Fisher-Yates", {});
  list.sound("64-bit sort keys", {.method = Method::sorted_keys});
  add_biases(list);
  for (const auto& [name, mask] : {std::pair<std::string, std::uint64_t>{"seed ignored", 0},
                                   {"1-bit seed", 1},
                                   {"16-bit seed", 0xFFFF},

                                   {"seed's lowest bit ignored", ~std::uint64_t{1}}}) {
    list.faulty(name, Fault::permutation, {.seed_mask = mask}, {.cause = Cause::seed_ignored});
  }
  list.faulty("seed held in a float", Fault::narrow_operand, {.seed_through_float = true},
              {.cause = Cause::seed_ignored});
  list.faulty("limit one too high", Fault::permutation, {.limit_error = 1},
              {half_dtypes, "", Cause::not_refused});
  list.faulty("limit one too low", Fault::permutation, {.limit_error = -1},
              {half_dtypes, "", Cause::error});
  list.faulty("values through bf16", Fault::narrow_operand, {.values = Narrow::bf16},
              {{DType::f32, DType::f16}, "", Cause::invalid_permutation});
  list.faulty("values through f16", Fault::narrow_operand, {.values = Narrow::f16},
              {{DType::f32}, "", Cause::invalid_permutation});
  list.add(only(unwritten_row_faults(), {"unwritten row tails", "65,535 rows at most"}));
  return {list.take()};
}

}  // namespace halfcheck
