#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Form : std::uint8_t { forward, fused, from_both_ends, blended, repeated_adds };

struct Switches {
  Arithmetic math;
  Form form = Form::forward;
  Narrow step = Narrow::none;
  bool short_index = false;
  bool omits_end = false;
  bool divides_by_zero = false;
};

struct Line {
  float start;
  float end;
  float step;
  float last;
};

Line line_of(const Problem& problem, const Switches& switches, const Machine& machine) {
  const auto attribute = [&](std::string_view name) {
    return static_cast<float>(problem.real(name));
  };
  const float start = attribute("start");
  if (problem.op->name == "arange") return {start, 0, attribute("step"), 0};
  const std::int64_t gaps = problem.integer("n") - (switches.omits_end ? 0 : 1);
  const auto last = static_cast<float>(gaps == 0 && !switches.divides_by_zero ? 1 : gaps);
  return {start, attribute("end"), machine.divide(attribute("end") - start, last), last};
}

Tensor range(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const auto [start, end, wide_step, last] = line_of(problem, switches, machine);
  const float step = machine.narrow(wide_step, switches.step);
  Floats out(problem.integer("n"));
  for (std::int64_t place = 0; place < std::ssize(out); ++place) {
    const float i = machine.count(switches.short_index ? place % 65536 : place);
    out[place] = start + machine.multiply(i, step);
    if (switches.form == Form::fused) out[place] = std::fma(i, step, start);
    if (switches.form == Form::from_both_ends && 2 * i >= last)
      out[place] = end - (last - i) * step;
    if (switches.form == Form::repeated_adds && place > 0) out[place] = out[place - 1] + step;
    if (switches.form == Form::blended) {
      const float share = machine.divide(i, last);
      out[place] = start * (1 - share) + end * share;
    }
  }
  return machine.store(out);
}

VariantList<Switches> shared_variants(std::string_view op) {
  VariantList<Switches> list(op, range);
  list.add(sound_intrinsics());
  list.sound("fused", {.form = Form::fused});
  list.add(only(store_faults(), {"truncating store", "flushing store"}));
  list.add(unwritten_faults());
  list.faulty("store that saturates in f16", Fault::special_value,
              {.math = {.store = Store::saturating}}, {{DType::f16}});
  const Traits wide = {{DType::f32, DType::f16, DType::bf16}};
  list.faulty("narrow index", Fault::narrow_operand, {{.counts = Narrow::half}});
  list.faulty("narrow step", Fault::narrow_operand, {.step = Narrow::half}, wide);
  list.faulty("narrow product", Fault::narrow_operand, {{.products = Narrow::half}}, wide);
  list.faulty("overflowing product", Fault::overflow, {{.products = Narrow::f16_range}}, wide);
  list.faulty("repeated adds", Fault::narrow_sum, {.form = Form::repeated_adds}, wide);
  list.faulty("16-bit index", Fault::index_limit, {.short_index = true});
  return list;
}

}  // namespace

std::vector<OpVariants> range_variants() {
  VariantList<Switches> linspace = shared_variants("linspace");
  for (const Tweak& tweak : sound_intrinsics()) {
    linspace.sound("from both ends, " + tweak.name, {tweak.math, Form::from_both_ends});
    linspace.sound("blended, " + tweak.name, {tweak.math, Form::blended});
  }
  linspace.faulty("end left out", Fault::missing_case, {.omits_end = true});
  linspace.faulty("one value divides by zero", Fault::missing_case, {.divides_by_zero = true});
  return {shared_variants("arange").take(), linspace.take()};
}

}  // namespace halfcheck
