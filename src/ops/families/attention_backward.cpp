#include "ops/assess.hpp"
#include "ops/case_list.hpp"
#include "ops/common/contract_patterns.hpp"
#include "ops/declared/derived_cases.hpp"
#include "ops/families/attention.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

// `output` and `lse` are what a forward pass saves, so they follow from q, k and v.
void fill_from_forward_pass(InputBuilder& in) {
  Problem forward{Case(find_op("attention"), in.problem().dtype, "normal")};
  forward.values = in.problem().values;
  for (const std::string name : {"q", "k", "v"}) forward.inputs[name] = in.tensor(name);
  for (const auto& [saved, output] : {std::pair("output", "out"), std::pair("lse", "lse")}) {
    const std::vector<Estimate> exact = estimates(forward, {}, output);
    in.fill(saved, [&](const Cell& cell) { return exact[cell.index].value; });
  }
}

const std::vector<std::string> borrowed = {"mild", "diagonal", "peaked", "rising", "shifted"};

void fill_forward_inputs(InputBuilder& in, const Case& forward) {
  const Problem problem = generate(forward, in.seed());
  for (const auto& [name, tensor] : problem.inputs) in.tensor(name).write(0, tensor.values());
}

// Equal weights and equal gradients. With v all ones too, grad_q and grad_k would vanish.
void fill_ones(InputBuilder& in) {
  in.fill("q", [](const Cell&) { return 0; });
  in.fill("grad", [](const Cell&) { return 1; });
}

// Each of the sums behind grad_q has few terms: a query or its gradient has two nonzero columns,
// and few keys are not zero.
void fill_few_terms(InputBuilder& in, int inner) {
  const auto two_columns = [](const Cell& cell) {
    return cell.col == cell.row % cell.cols || cell.col == cell.cols - 1 ? normal_cell(cell) : 0;
  };
  in.fill("q", two_columns);
  in.fill("grad", two_columns);
  in.fill("k", [&, keys = in["kv_len"],
                few = few_deviations(inner, in.random("layout"))](const Cell& cell) {
    return few({cell.index, cell.col, cell.row % keys, keys, cell.format, cell.random}) / 4;
  });
}

// Several tiles on both sides, with grouped heads.
void cases(CaseList& list) {
  for (const std::string_view mask : {"", ",is_causal=true"}) {
    for (const std::string& name : borrowed)
      list.standard("attention_" + name, "heads=2,kv_heads=1,q_len=67,kv_len=75,dim=16{}", mask);
    for (const int dim : {64, 128})
      list.standard("normal", "batch=2,heads=2,kv_heads=1,q_len=131,kv_len=131,dim={}{}", dim,
                    mask);
  }
}

Op attention_backward() {
  const std::vector<std::string> queries = {"*batch", "heads", "q_len", "dim"};
  const std::vector<std::string> keys = {"*batch", "kv_heads", "kv_len", "dim"};
  return {
      .name = "attention_backward",
      .meaning =
          "The gradients of attention's q, k and v, from the gradient of its output, and "
          "the output and lse that it saved.",
      .baseline =
          "As in FlashAttention: the weights are computed again from lse, and they and the "
          "scores' gradients may be rounded to the dtype, those before or after they are scaled. "
          "So may each head's share of grad_k and grad_v, where heads are grouped.",
      .dimensions =
          {{"batch", 1}, {"heads", 2}, {"kv_heads", 2}, {"q_len", 64}, {"kv_len", 64}, {"dim", 32}},
      .inputs = {{"grad", queries},
                 {"q", queries},
                 {"k", keys},
                 {"v", keys},
                 {"output", queries},
                 {"lse", {"*batch", "heads", "q_len"}, DType::f32}},
      .attributes = {{"is_causal", Attribute::Kind::flag, false}, attention_scale()},
      .outputs = {{"grad_q", queries}, {"grad_k", keys}, {"grad_v", keys}},
      .patterns =
          joined(joined(borrowed_patterns(borrowed, fill_forward_inputs), {{"ones", fill_ones}}),
                 few_and_end_terms(fill_few_terms)),
      .cases = cases,
      .check_case = check_head_groups,
      .formula = attention_formula({
          "keys = repeat_interleave(k, group, 1)",
          // Of the places for the scale, this one errs most where a dot product cancels.
          "scores = (factor * q) @ transpose(keys)",
          "log2_e = 1.4426950408889634",
          "weights = exp2(scores * log2_e - lse[..., None] * log2_e)",
          "grad_weights = grad @ transpose(repeat_interleave(v, group, 1))",
          "deltas = sum(grad * output, -1)",
          "grad_scores = weights * (grad_weights - deltas)",
          "seen = arange(kv_len) <= arange(q_len)[:, None]",
          // A kernel may skip a masked key or multiply by its weight of zero, which keeps a NaN.
          "hidden = where(isnan(0 * (grad_weights - deltas)), unspecified, 0)",
          "weights = where(seen, weights, hidden) if is_causal else weights",
          "grad_scores = where(seen, grad_scores, hidden) if is_causal else grad_scores",
          "grad_scores = cast(grad_scores, dtype)",
          "grad_products = cast(factor * grad_scores, dtype)",
          "grad_q = grad_products @ keys",
          "k_shares = cast(transpose(grad_products) @ q, dtype)",
          "v_shares = cast(transpose(cast(weights, dtype)) @ grad, dtype)",
          "by_group = [batch, kv_heads, group, kv_len, dim]",
          "grad_k = k_shares if group == 1 else sum(reshape(k_shares, by_group), 2)",
          "grad_v = v_shares if group == 1 else sum(reshape(v_shares, by_group), 2)",
      })};
}

Op with_cases(Op op) {
  op = with_derived_cases(std::move(op),
                          {.values = {{"output", {}}, {"lse", {}}},
                           .options = {"scale=0.2511"},
                           .largest = {{"dim", 128}, {"heads", 128}, {"kv_heads", 128}}});
  // They make one sum exact, and under a loose contract the others then hide any fault.
  remove_exact_contract_patterns(op.patterns);
  for (Pattern& pattern : op.patterns) {
    pattern.fill = [fill = pattern.fill](InputBuilder& in) {
      fill(in);
      fill_from_forward_pass(in);
    };
  }
  return op;
}

}  // namespace

std::vector<Op> attention_backward_ops() {
  Op op = attention_backward();
  op.finish = with_cases;
  return {op};
}

}  // namespace halfcheck
