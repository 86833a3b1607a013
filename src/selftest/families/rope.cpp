#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Power : std::uint8_t { direct, reciprocal, by_logarithm };

struct Switches {
  Arithmetic math;
  Power power = Power::direct;
  bool works_in_turns = false;  // As the hardware's sine does.
  Narrow positions = Narrow::none;
  Narrow frequencies = Narrow::none;
  Narrow angles = Narrow::none;
  Narrow table = Narrow::none;
  bool ignores_positions = false;
  bool wraps_positions = false;  // At 65,536.
  bool ignores_base = false;
  bool ignores_layout = false;
  bool turns_backward = false;
  std::int64_t most_pairs = INT64_MAX;  // That are rotated in a row, as by one block's threads.
};

float frequency(const Machine& machine, Power power, float base, float share) {
  if (power == Power::direct) return std::pow(base, -share);
  if (power == Power::reciprocal) return machine.divide(1, std::pow(base, share));
  return machine.exp(-share * machine.log(base));
}

Tensor rope(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const std::vector<std::int64_t> positions = machine.load_indices("positions");
  const std::int64_t half = problem.integer("dim") / 2;
  const auto base = static_cast<float>(switches.ignores_base ? 10000 : problem.real("base"));
  const bool interleaved = problem.flag("interleaved") && !switches.ignores_layout;
  Floats x = machine.load("x");
  for (std::int64_t pair = 0; 2 * pair < std::ssize(x); ++pair) {
    const auto [row, i] = std::div(pair, half);
    if (i >= switches.most_pairs) continue;
    std::int64_t position = row % std::ssize(positions);
    if (!switches.ignores_positions) position = positions[position];
    if (switches.wraps_positions) position %= 65536;
    if (switches.turns_backward) position = -position;
    const float rate = frequency(machine, switches.power, base,
                                 machine.divide(static_cast<float>(i), static_cast<float>(half)));
    const float angle =
        machine.narrow(machine.narrow(static_cast<float>(position), switches.positions) *
                           machine.narrow(rate, switches.frequencies),
                       switches.angles);
    const double reduced = switches.works_in_turns ? 2 * M_PI * (angle * 0.15915494F) : angle;
    const float cosine = machine.narrow(machine.off_by(std::cos(reduced), 2), switches.table);
    const float sine = machine.narrow(machine.off_by(std::sin(reduced), 2), switches.table);
    float& first = x[interleaved ? 2 * pair : 2 * row * half + i];
    float& second = (&first)[interleaved ? 1 : half];
    const float turned = machine.multiply(first, cosine) - machine.multiply(second, sine);
    second = machine.multiply(second, cosine) + machine.multiply(first, sine);
    first = turned;
  }
  return machine.store(x);
}

}  // namespace

std::vector<OpVariants> rope_variants() {
  using enum Fault;
  VariantList<Switches> list("rope", rope);
  list.sound("powf", {});
  list.sound("reciprocal of a power", {.math = {.skew = Skew::mixed}, .power = Power::reciprocal});
  list.add(sound_intrinsics(), "", {.power = Power::by_logarithm, .works_in_turns = true});
  list.add(unwritten_faults());
  list.add(only(store_faults(), {"flushing store"}));
  for (const std::string when : {"", "interleaved", "offset", "base != 10000"}) {
    const Traits always{.when = when};
    list.add(only(store_faults(), {"truncating store"}), when);
    list.faulty("narrow positions", narrow_operand, {.positions = Narrow::half}, always);
    list.faulty("narrow frequencies", narrow_operand, {.frequencies = Narrow::half}, always);
    list.faulty("narrow angles", narrow_operand, {.angles = Narrow::half}, always);
    list.faulty("narrow table", narrow_operand, {.table = Narrow::dtype},
                {{DType::f16, DType::bf16, DType::e4m3, DType::e5m2}, when});
    list.faulty("narrow products", narrow_operand, {.math = {.products = Narrow::half}},
                {{DType::f32, DType::f16, DType::bf16}, when});
  }
  list.add(unwritten_row_faults());
  for (const std::string& path :
       aligned_and_ragged("batch > 1 && heads > 8 && len > 256 && dim > 64", "dim"))
    list.add_on_each({both(path, "interleaved"), both(path, "!interleaved")}, two_wave_faults());
  list.faulty("saturating store", special_value, {.math = {.store = Store::saturating}},
              {{DType::f32, DType::f16, DType::bf16}});
  list.add(only(product_faults(), {"tf32 operands", "bf16 operands", "f16 operands"}));
  list.add(only(sum_faults(), {"flushed inputs"}));
  list.faulty("narrow positions", narrow_operand, {.positions = Narrow::half},
              {.when = "index == 'i32'"});
  list.faulty("1,024 pairs at most", index_limit, {.most_pairs = 1024});
  list.faulty("rotated backward", missing_case, {.turns_backward = true});
  list.faulty("row used as position", missing_case, {.ignores_positions = true});
  list.faulty("16-bit position", index_limit, {.wraps_positions = true});
  list.faulty("base ignored", missing_case, {.ignores_base = true});
  list.faulty("interleaved ignored", missing_case, {.ignores_layout = true});
  return {list.take()};
}

}  // namespace halfcheck
