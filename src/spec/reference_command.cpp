#include "spec/reference_command.hpp"

#include <fmt/format.h>

#include <mutex>

#include "subjects/command_subject.hpp"

namespace halfcheck {
namespace {

class ReferenceCommand {
 public:
  ReferenceCommand(Op op, std::string command) : op_(std::move(op)), command_(std::move(command)) {}

  std::optional<Tensors> evaluate(Problem problem) {
    std::call_once(started_, [&] {
      subject_.emplace(command_, CommandSubject::Limits{.timeout = std::chrono::minutes(10)});
    });
    const std::string whose = "the reference of " + op_.name;
    const Case declared = problem;
    problem.op = &as_asked(declared);
    try {
      Tensors results = subject_->run(problem, 0);
      for (const auto& [name, result] : results) check_type(name, result, problem, declared);
      return results;
    } catch (const Unsupported& why) {
      if (problem.dtype == DType::f32) return std::nullopt;
      throw CannotRun(fmt::format("{} does not take a case: {}", whose, why.what()));
    } catch (const std::runtime_error& error) {
      throw CannotRun(fmt::format("{} failed: {}", whose, error.what()));
    }
  }

 private:
  // The op as the reference sees it. It gives every output, and every real one in the case's dtype.
  const Op& as_asked(const Case& recipe) {
    std::vector<DType> types;
    for (const Operand& output : op_.outputs) {
      const DType own = recipe.dtype_of(output);
      types.push_back(is_real(own) ? recipe.dtype : width_of(own) < 8 ? DType::i8 : own);
    }
    const std::scoped_lock lock(mutex_);
    const auto [slot, is_new] = asked_.try_emplace(types, op_);
    for (std::size_t i = 0; is_new && i < types.size(); ++i) {
      slot->second.outputs[i].type = types[i];
      slot->second.outputs[i].optional = false;
    }
    return slot->second;
  }

  // A float result in a narrower dtype than was asked for would widen the bound unseen. Where
  // rounding to the output's own type is part of the answer, it does no harm.
  void check_type(const std::string& name, const Tensor& result, const Case& asked,
                  const Case& declared) const {
    const Operand& output = op_.output(name);
    const DType own = declared.dtype_of(output);
    const TensorType wanted = asked.output_type(name);
    const bool may_be_own = size_of(own) == 1 || std::holds_alternative<NamedBy>(output.type);
    if (result.shape() == wanted.shape &&
        (result.dtype() == wanted.dtype || !is_float(own) || (result.dtype() == own && may_be_own)))
      return;
    throw Refusal(fmt::format("{} is {}, but {} was asked for", name, to_text(result.type()),
                              to_text(wanted)));
  }

  const Op op_;
  const std::string command_;
  std::mutex mutex_;
  std::map<std::vector<DType>, Op> asked_;
  std::once_flag started_;
  std::optional<CommandSubject> subject_;
};

}  // namespace

Evaluate reference_command(const Op& op, const std::string& command) {
  return [reference = std::make_shared<ReferenceCommand>(op, command)](const Problem& problem) {
    return reference->evaluate(problem);
  };
}

}  // namespace halfcheck
