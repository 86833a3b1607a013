#include "ops/signature.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Names = std::set<std::string, std::less<>>;

Expression extent_expression(const std::string& extent) {
  const std::string folded = folded_name(extent);
  return Expression(folded.empty() ? extent : folded);
}

std::string signature_of(const Operand& input) {
  return fmt::format("{}[{}]", input.name, join(input.shape));
}

// Finds the dimensions that were not stated from the inputs' extents, one unknown at a time.
class Solver {
 public:
  Solver(Problem& problem, Names unknown) : problem_(problem), unknown_(std::move(unknown)) {}

  void add(const Operand& input, const Tensor& tensor) {
    std::vector<std::string> extents = input.shape;
    std::erase_if(extents, [&](const std::string& extent) {
      return is_null(evaluate(extent_expression(extent)));
    });
    const std::string folded = extents.empty() ? "" : folded_name(extents.front());
    const auto fixed = std::ssize(extents) - (folded.empty() ? 0 : 1);
    const Shape& shape = tensor.shape();
    if (folded.empty() ? std::ssize(shape) != fixed : std::ssize(shape) < fixed) {
      throw InputError(fmt::format("{} is {}, but {} takes {}", input.name, to_text(tensor.type()),
                                   problem_.op->name, signature_of(input)));
    }
    if (!folded.empty()) fold(folded, input.name, {shape.begin(), shape.end() - fixed});
    for (std::int64_t back = fixed; back > 0; --back) {
      equations_.push_back({Expression(*(extents.end() - back)), *(shape.end() - back)});
    }
  }

  // Returns the dimensions that are still unknown.
  Names solve() && {
    // A plain name has one solution, where `cols / 2` has two.
    std::ranges::stable_partition(equations_, [&](const Equation& equation) {
      return problem_.op->has_dimension(equation.extent.text());
    });
    for (std::size_t before = 0; std::exchange(before, unknown_.size()) != unknown_.size();) {
      for (const Equation& equation : equations_) solve(equation);
    }
    return std::move(unknown_);
  }

 private:
  struct Equation {
    Expression extent;
    std::int64_t size;
  };

  void fold(const std::string& dimension, const std::string& input, const Shape& leading) {
    const auto [first, is_new] = problem_.unfolded.emplace(dimension, leading);
    folded_by_.emplace(dimension, input);
    if (first->second != leading) {
      throw InputError(fmt::format(
          "the dimensions that fold into '{}' are {} in {} but {} in {}; nothing is broadcast, so "
          "reshape or expand one of them",
          dimension, to_text(first->second), folded_by_.at(dimension), to_text(leading), input));
    }
    if (is_new) {
      equations_.push_back({Expression(dimension), TensorType{{}, leading}.element_count()});
    }
  }

  // Notes the unknown dimensions that it reads in `needed_`.
  Value evaluate(const Expression& expression) {
    needed_.clear();
    return expression.evaluate([&](std::string_view name) -> std::optional<Value> {
      if (unknown_.contains(name)) needed_.emplace(name);
      const auto found = problem_.values.find(name);
      return found != problem_.values.end() ? found->second : problem_.kernel_value(name);
    });
  }

  bool falls_short(const Equation& equation) {
    try {
      return to_integer(evaluate(equation.extent)) < equation.size;
    } catch (const ArithmeticError&) {
      return false;
    }
  }

  // Extents grow with each dimension, so bisection finds the least value that reaches the size.
  void solve(const Equation& equation) {
    falls_short(equation);
    if (needed_.size() != 1) return;
    const std::string name = *needed_.begin();
    Value& value = problem_.values.at(name);
    const auto is_too_small = [&](std::int64_t candidate) {
      value = candidate;
      return falls_short(equation);
    };
    if (equation.extent.text() == name) {
      value = equation.size;
    } else {
      const auto candidates = std::views::iota(std::int64_t{0}, std::int64_t{1} << 48);
      value = *std::ranges::partition_point(candidates, is_too_small);
    }
    unknown_.erase(name);
  }

  Problem& problem_;
  Names unknown_;
  Names needed_;
  std::vector<Equation> equations_;
  std::map<std::string, std::string> folded_by_;
};

// Returns the dimensions that were not stated.
Names take_stated(const Values& stated, Case& recipe) {
  Names given;
  for (const auto& [name, value] : stated) {
    recipe.set(name, value);
    if (!given.insert(lowercase(name)).second) throw InputError(name + " is given twice");
  }
  Names unknown;
  for (const Dimension& dimension : recipe.op->dimensions) {
    if (!given.contains(dimension.name)) unknown.insert(dimension.name);
  }
  return unknown;
}

void take_inputs(Problem& problem) {
  const Op& op = *problem.op;
  for (const auto& [name, tensor] : problem.inputs) {
    const Operand* input = op.find_input(name);
    if (input == nullptr) {
      throw InputError(unknown_name(op.name + " tensor", name,
                                    joined(names_of(op.inputs), names_of(op.outputs))));
    }
    if (input->optional) problem.optional_inputs.insert(name);
    if (input->has_role(Role::source)) problem.source_dtype = tensor.dtype();
    if (input->has_role(Role::index) && tensor.dtype() == DType::i32)
      problem.index_dtype = DType::i32;
  }
  for (const Operand& input : op.inputs) {
    if (!input.optional && !problem.inputs.contains(input.name)) {
      throw InputError(fmt::format("{} needs the tensor {}", op.name, signature_of(input)));
    }
  }
}

void check_type(const Problem& problem, const Operand& input, const Tensor& tensor) {
  TensorType wanted = problem.type_of(input);
  if (input.has_role(Role::index) && tensor.dtype() == DType::i64) wanted.dtype = DType::i64;
  if (tensor.type() == wanted) return;
  throw InputError(fmt::format("{} is {}, but in this {} {} case {} must be {}", input.name,
                               to_text(tensor.type()), name_of(problem.dtype), problem.op->name,
                               signature_of(input), to_text(wanted)));
}

}  // namespace

void check_if_empty(const std::string& name, TensorType type) {
  const std::string text = to_text(type);
  if (std::erase(type.shape, 0) > 0 && type.element_count() > 1 << 24) {
    throw InputError(fmt::format(
        "{} is {}: an empty tensor's other extents may multiply to at most 2^24", name, text));
  }
}

Problem infer_problem(const Op& op, DType dtype, const Values& stated, Tensors inputs) {
  Problem problem{Case(op, dtype, "stored"), std::move(inputs)};
  Solver solver(problem, take_stated(stated, problem));
  take_inputs(problem);
  for (const Operand& input : op.inputs) {
    if (!problem.has(input.name)) continue;
    check_if_empty(input.name, problem.input(input.name).type());
    solver.add(input, problem.input(input.name));
  }
  const Names unknown = std::move(solver).solve();
  for (const Dimension& dimension : op.dimensions) {
    // One that is typically 1 repeats the op, and once is its default.
    if (unknown.contains(dimension.name) && dimension.typical != 1) {
      throw InputError(fmt::format("{} needs '{}' in attrs", op.name, dimension.name));
    }
  }
  for (const auto& [name, leading] : problem.unfolded) {
    if (TensorType{{}, leading}.element_count() != problem.integer(name)) {
      throw InputError(fmt::format("attrs say {}={}, but the inputs say {}", name,
                                   problem.integer(name), to_text(leading)));
    }
  }
  problem.validate();
  for (const auto& [name, tensor] : problem.inputs)
    check_type(problem, *op.find_input(name), tensor);
  for (const Operand* output : problem.outputs())
    check_if_empty(output->name, problem.type_of(*output));
  if (op.check_inputs) op.check_inputs(problem);
  return problem;
}

bool is_shown_by_inputs(const Op& op, const std::string& dimension) {
  const auto shows = [&](const std::string& extent) {
    return std::ranges::count(extent_expression(extent).names(), dimension) > 0;
  };
  return std::ranges::any_of(op.inputs, [&](const Operand& input) {
    return !input.optional && std::ranges::any_of(input.shape, shows);
  });
}

}  // namespace halfcheck
