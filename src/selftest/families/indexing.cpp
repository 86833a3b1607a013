#include <numeric>

#include "selftest/families/families.hpp"
#include "selftest/families/tables.hpp"

namespace halfcheck {
namespace {

using enum Fault;

struct Switches {
  Arithmetic math;
  Indexing indexing = Indexing::right;
  bool last_write_wins = false;  // As a race between repeated indices leaves it.
  bool drops_x = false;
  bool scales_x = false;
  bool ignores_alpha = false;
  Narrow alpha = Narrow::none;
};

Tensor gather(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const std::string& source = problem.op->inputs.front().name;
  const Floats table = machine.load(source);
  const Shape& shape = problem.input(source).shape();
  Floats out;
  for (const std::int64_t row :
       rows_named(problem, machine, switches.indexing, shape[0], shape[1])) {
    const FloatSpan values = FloatSpan(table).subspan(row * shape[1], shape[1]);
    out.insert(out.end(), values.begin(), values.end());
  }
  return machine.store(out);
}

// The rows of x, if there is one, count as further entries after the source's.
Tensor scatter(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const Shape shape = problem.output_type().shape;
  const std::int64_t n = problem.integer("n");
  std::vector<Indices> groups =
      entries_of_rows(rows_named(problem, machine, switches.indexing, shape[0], shape[1]), shape[0],
                      row_skipped(problem, switches.indexing));
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    Indices& group = groups[row];
    if (switches.last_write_wins && !group.empty()) group = {group.back()};
    if (problem.has("x") && !switches.drops_x) group.insert(group.begin(), n + row);
  }
  const Floats terms =
      joined(machine.load(problem.has("x") ? "source" : "grad"), machine.load("x"));
  Floats weights;
  if (problem.has("alpha") && !switches.ignores_alpha) {
    const float alpha = machine.narrow(static_cast<float>(problem.real("alpha")), switches.alpha);
    weights.assign(n, alpha);
    weights.resize(n + shape[0], switches.scales_x ? alpha : 1);
  }
  return machine.store(add_groups(
      machine, groups, shape[1], weights,
      [&](std::int64_t entry, std::int64_t col) { return terms[entry * shape[1] + col]; }));
}

OpVariants gather_variants(std::string_view op) {
  VariantList<Switches> list(op, gather);
  list.sound("copy", {});
  list.add(joined(unwritten_faults(), unwritten_row_faults()));
  list.add(width_faults(find_op(op).dimensions[1].name));
  list.add(only(product_faults(), {"tf32 operands", "bf16 operands", "f16 operands"}));
  for (const std::string when : {"", "index == 'i32'", "offset"}) {
    list.faulty("flushed copy", special_value, {.math = {.store = Store::flushing}},
                {.when = when, .cause = Cause::flush_to_zero});
    list.faulty("saturated copy", special_value, {.math = {.store = Store::saturating}},
                {.when = when});
    list.faulty("copy that adds zero", special_value, {.math = {.store = Store::unsigned_zero}},
                {.when = when, .cause = Cause::special_value});
  }
  add_indexing_faults(list);
  add_indexing_faults(list, "index == 'i32'");
  return list.take();
}

VariantList<Switches> scatter_variants(std::string_view op, const std::string& attribute) {
  VariantList<Switches> list(op, scatter);
  add_sum_variants(list, "n", {attribute, "index == 'i32'", "offset"});
  list.add(unwritten_row_faults());
  add_indexing_faults(list);
  list.faulty("repeated indices race", missing_case, {.last_write_wins = true});
  return list;
}

}  // namespace

std::vector<OpVariants> indexing_variants() {
  VariantList<Switches> backward = scatter_variants("embedding_backward", "has(padding_idx)");
  add_padding_faults(backward);

  VariantList<Switches> add = scatter_variants("index_add", "alpha != 1");
  add.add(only(product_faults(), {"narrow products", "overflowing products"}), "alpha != 1");
  add.faulty("x dropped", missing_case, {.drops_x = true});
  add.faulty("alpha scales x", missing_case, {.scales_x = true});
  add.faulty("alpha ignored", missing_case, {.ignores_alpha = true});
  add.faulty("narrow alpha", narrow_operand, {.alpha = Narrow::half});
  return {gather_variants("embedding"), gather_variants("index_select"), backward.take(),
          add.take()};
}

}  // namespace halfcheck
