#include "selftest/families/elementwise.hpp"

#include <fmt/format.h>

namespace halfcheck {
namespace {

Tensor each_element(const Problem& problem, const ElementSwitches& switches, LaneFormula plain) {
  const Machine machine(switches.math, problem);
  const Floats x = machine.load(problem.op->inputs.front().name);
  const Floats y = machine.load(problem.op->inputs.back().name);
  const bool has_alpha = problem.op->find_attribute("alpha") != nullptr;
  const float alpha = has_alpha ? static_cast<float>(problem.real("alpha")) : 1;
  const LaneFormula formula = switches.formula != nullptr ? switches.formula : plain;
  const std::int64_t n = std::ssize(x);
  const std::int64_t first_switched = switches.tail_of > 0 ? n - n % switches.tail_of : 0;
  Floats out(n);
  for (std::int64_t i = 0; i < n; ++i) {
    const std::int64_t from = switches.short_index ? i % 65536 : i;
    out[i] = (i < first_switched ? plain : formula)({machine, x[from], y[from], alpha});
  }
  return machine.store(out);
}

}  // namespace

ElementVariants::ElementVariants(std::string_view op, LaneFormula plain,
                                 LaneFormula (*plain_for)(const Problem&))
    : VariantList(op, [=](const Problem& problem, const ElementSwitches& switches) {
        return each_element(problem, switches, plain_for != nullptr ? plain_for(problem) : plain);
      }) {
  sound_form("usual formula", nullptr);
  add(unwritten_faults());
  add(width_faults("n"));
  add_on_each(aligned_and_ragged("n > 1 << 20", "n"),
              {{"unwritten last element", Fault::tail, {.store = Store::last_column_unwritten}}});
  faulty("16-bit index", Fault::index_limit, {.short_index = true});
}

void ElementVariants::sound_form(const std::string& name, LaneFormula formula,
                                 const std::string& when) {
  for (const Tweak& tweak : sound_intrinsics()) {
    sound(name + ", " + tweak.name, {tweak.math, formula}, {.when = when});
  }
}

void ElementVariants::faulty_form(const std::string& name, Fault fault, LaneFormula formula,
                                  const Traits& traits) {
  faulty(name, fault, {.formula = formula}, traits);
  faulty(fmt::format("{}, in the tail alone", name), fault, {.formula = formula, .tail_of = 8},
         traits);
}

void ElementVariants::add_precision_faults(const std::string& when) {
  add(only(store_faults(), {"truncating store", "store that rounds twice"}), when);
  add(only(product_faults(), {"tf32 operands", "bf16 operands"}), when);
  faulty("truncating fp8 store", Fault::rounding, {{.store = Store::truncating}},
         {{DType::e4m3, DType::e5m2}, when});
  for (const std::string layout : {"offset", "n > 65536", "n > 1 << 20"}) {
    add(only(store_faults(), {"truncating store"}), both(when, layout));
  }
}

}  // namespace halfcheck
