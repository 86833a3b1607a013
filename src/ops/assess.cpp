#include "ops/assess.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/case_graph.hpp"
#include "ops/references.hpp"

namespace halfcheck {
namespace {

// The problem with its subnormal inputs as zeros, if it has any.
std::optional<Problem> with_inputs_flushed(const Problem& problem) {
  std::optional<Problem> flushed;
  for (const auto& [name, input] : problem.inputs) {
    const FloatFormat* format = info(input.dtype()).format;
    if (format == nullptr) continue;
    std::vector<double> values = input.values();
    const auto is_subnormal = [&](double x) {
      return x != 0 && std::abs(x) < format->min_normal();
    };
    if (std::ranges::none_of(values, is_subnormal)) continue;
    for (double& x : values) x = is_subnormal(x) ? std::copysign(0.0, x) : x;
    if (!flushed) flushed = problem;
    flushed->inputs[name] = Tensor(input.type(), values);
  }
  return flushed;
}

bool fits(const Tensor& input, const FloatFormat& operands) {
  const FloatFormat* format = info(input.dtype()).format;
  if (format == nullptr || format->fraction_bits <= operands.fraction_bits) return true;
  for (std::int64_t i = 0; i < input.size(); ++i) {
    if (const double x = input.at(i); round_to(x, operands) != x && !std::isnan(x)) return false;
  }
  return true;
}

// Narrowed operands cost nothing where every input, and every attribute that may multiply one, is a
// value of their format.
Contract for_problem(Contract contract, const Problem& problem) {
  const FloatFormat operands = contract.operand_format();
  const auto attribute_fits = [&](const auto& named) {
    const double* real = std::get_if<double>(&named.second);
    return real == nullptr || round_to(*real, operands) == *real;
  };
  contract.inputs_fit_operands =
      operands != formats::f32 && std::ranges::all_of(problem.values, attribute_fits) &&
      std::ranges::all_of(problem.inputs,
                          [&](const auto& named) { return fits(named.second, operands); });
  return contract;
}

Reference reference_of(References& references, std::string_view output) {
  return [&references, output](Expectation& expect) { references.describe(output, expect); };
}

// As collect(), for a reference that picks among the answers at a step by the output.
class CollectorFor : public Expectation {
 public:
  CollectorFor(const Tensor& out, const Contract& contract)
      : Expectation(contract), out_(out), estimates_(out.size()) {}

  const Tensor* output() const override { return &out_; }

  Collected collect(const Reference& reference) && {
    reference(*this);
    return {std::move(estimates_), exact_rule(), addends()};
  }

 private:
  void begin(std::int64_t /*part_count*/) override {}
  void take(std::int64_t /*part*/, const Batch& batch) override {
    for (int i = 0; i < batch.size; ++i) estimates_[batch.first + i] = batch[i];
  }

  const Tensor& out_;
  std::vector<Estimate> estimates_;
};

// A kernel that flushes may or may not flush its inputs, so each element is held to whichever of
// the two references it is nearer to.
Judgement compare_either(const Reference& kept, const Reference& flushed, const Tensor& out,
                         const Contract& contract, ZerosFail zeros, const std::string& name) {
  const Collected first = CollectorFor(out, contract).collect(kept);
  const Collected second = CollectorFor(out, contract).collect(flushed);
  return compare(
      out, contract,
      [&](Expectation& expect) {
        if (first.exact_rule) expect.require_exact_bits(*first.exact_rule);
        expect.offer_addends(first.addends);
        expect.rows(out.size(), 1, 0, [&](std::int64_t i, Results& results) {
          const auto excess = [got = out.at(i)](const Estimate& x) {
            if (x.is_unjudged() || x.value == got || (std::isnan(x.value) && std::isnan(got)))
              return -infinity;
            return std::fmin(std::abs(got - x.value) - x.error, infinity);
          };
          const Estimate& a = first.estimates[i];
          const Estimate& b = second.estimates[i];
          results.push(excess(b) < excess(a) ? b : a);
        });
      },
      zeros, name);
}

// Indices may come in either width, whichever the inputs have.
TensorType wanted_type(const Problem& problem, const std::string& output, const Tensor& got) {
  TensorType wanted = problem.output_type(output);
  const bool holds_indices = got.dtype() == DType::i32 || got.dtype() == DType::i64;
  if (holds_indices && problem.op->output(output).has_role(Role::index)) wanted.dtype = got.dtype();
  return wanted;
}

// An output of another type than was asked for says nothing of the others.
Tensors well_formed(Tensors results, const Problem& problem) {
  std::erase_if(results, [&](const auto& named) {
    return named.second.type() != wanted_type(problem, named.first, named.second);
  });
  return results;
}

// Judges the outputs of one problem, which share their references.
class Assessor {
 public:
  Assessor(const Problem& problem, const Tensors& results, const Contract& contract,
           ZerosFail zeros)
      : problem_(problem),
        results_(results),
        contract_(for_problem(contract, problem)),
        zeros_(zeros),
        references_(problem, well_formed(results, problem)),
        flushed_(contract.flush_to_zero ? with_inputs_flushed(problem) : std::nullopt) {
    if (flushed_) flushed_references_.emplace(*flushed_, well_formed(results, problem));
  }

  Judgement judge(const std::string& output) {
    Judgement judgement = verdict_on(output);
    judgement.output = output;
    return judgement;
  }

 private:
  Judgement verdict_on(const std::string& output) {
    const Op& op = *problem_.op;
    const auto given = results_.find(output);
    if (given == results_.end())
      return Judgement::skipped("the output '" + output + "' is missing");
    const Tensor& got = given->second;
    if (const TensorType wanted = wanted_type(problem_, output, got); got.type() != wanted) {
      return Judgement::failure(
          got.dtype() != wanted.dtype ? Cause::wrong_dtype : Cause::wrong_shape,
          fmt::format("{} is {}, but {} was asked for", output, to_text(got.type()),
                      to_text(wanted)));
    }
    if (op.judge) return op.judge(problem_, got);
    const Reference reference = reference_of(references_, output);
    Judgement judgement =
        flushed_ ? compare_either(reference, reference_of(*flushed_references_, output), got,
                                  contract_, zeros_, output)
                 : compare(got, contract_, reference, zeros_, output);
    judgement.counts.at_steps = references_.count_at_steps(output);
    if (judgement.verdict != Verdict::pass && (results_.size() > 1 || output != "out"))
      judgement.reason.insert(0, output + ": ");
    return judgement;
  }

  const Problem& problem_;
  const Tensors& results_;
  Contract contract_;
  ZerosFail zeros_;
  References references_;
  std::optional<Problem> flushed_;
  std::optional<References> flushed_references_;
};

Judgement not_refused(const Problem& problem) {
  return Judgement::failure(Cause::not_refused,
                            "gave an output, but must refuse (a manifest does so by `requires`): " +
                                *problem.op->must_refuse(problem));
}

// A wrong scale or residual makes the main output wrong too, so its failure is the one to tell.
// Optional outputs are passed over, so that a fault reads the same with and without them.
const Judgement* failed_source(const Problem& problem, const std::vector<Judgement>& each) {
  if (!problem.op->formula || each.front().verdict != Verdict::fail) return nullptr;
  for (const Judgement& one : std::span(each).subspan(1)) {
    if (one.verdict != Verdict::fail || problem.op->output(one.output).optional) continue;
    const formula::Graph graph = graph_of(problem);
    const std::vector<bool> feeds_main = graph.feeding(graph.outputs.front().node);
    if (feeds_main[graph.behind_views(graph.output(one.output).node)]) return &one;
  }
  return nullptr;
}

}  // namespace

Judgement assess(const Problem& problem, const Tensors& results, const Contract& contract,
                 ZerosFail zeros) {
  if (problem.must_be_refused()) return not_refused(problem);
  Assessor assessor(problem, results, contract, zeros);
  std::vector<Judgement> each;
  for (const Operand* output : problem.outputs()) {
    if (!output->optional || results.contains(output->name))
      each.push_back(assessor.judge(output->name));
  }
  Judgement judgement = combined(each);
  if (const Judgement* source = failed_source(problem, each)) {
    auto outputs = std::move(judgement.outputs);
    judgement = *source;
    judgement.outputs = std::move(outputs);
  }
  // A user's own inputs are the only case that there is.
  const auto undecided = std::ranges::find(each, Verdict::inconclusive, &Judgement::verdict);
  if (zeros == ZerosFail::in_each_row && judgement.verdict == Verdict::pass &&
      undecided != each.end()) {
    judgement.verdict = Verdict::inconclusive;
    judgement.reason = undecided->reason;
  }
  return judgement;
}

Judgement assess_output(const Problem& problem, const Tensors& results, std::string_view output,
                        const Contract& contract, ZerosFail zeros) {
  if (problem.must_be_refused()) return not_refused(problem);
  return Assessor(problem, results, contract, zeros).judge(std::string(output));
}

Judgement assess(const Problem& problem, const Tensor& out, const Contract& contract,
                 ZerosFail zeros) {
  const std::string& main = problem.op->main_output().name;
  return assess_output(problem, {{main, out}}, main, contract, zeros);
}

Judgement combined(const std::vector<Judgement>& each) {
  auto decisive = std::ranges::find(each, Verdict::fail, &Judgement::verdict);
  if (decisive == each.end())
    decisive = std::ranges::find(each, Verdict::skip, &Judgement::verdict);
  Judgement judgement = decisive == each.end() ? each.front() : *decisive;
  if (each.size() == 1 && judgement.output == "out") return judgement;
  for (const Judgement& one : each) {
    judgement.outputs.push_back({one.output, one.verdict, one.errors, one.counts, one.histogram});
  }
  return judgement;
}

std::string describe_contract(const Op& op, const Contract& contract) {
  const bool is_estimate = op.estimated_reference && !contract.tolerance.is_given();
  return contract.describe() + (is_estimate ? "; the bound of " + op.name + " is an estimate" : "");
}

std::vector<Estimate> estimates(const Problem& problem, const Contract& contract,
                                std::string_view output) {
  if (output.empty()) output = problem.op->main_output().name;
  References references(problem);
  return collect(problem.output_type(output).element_count(), for_problem(contract, problem),
                 reference_of(references, output))
      .estimates;
}

}  // namespace halfcheck
