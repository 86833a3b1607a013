#include "draft/names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "support/text.hpp"

namespace halfcheck::draft {
namespace {

// The field's usual words for the ops' tensors, dimensions and attributes.
constexpr auto other_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"out", "output result res dst dest o dx grad_input grad_in loss losses"},
    {"rstd", "inv_std inv_rms rsigma"},
    {"mean", "mu"},
    {"lse", "softmax_lse logsumexp"},
    {"grad_weight", "dweight dw dgamma grad_gamma"},
    {"grad_bias", "dbias db dbeta grad_beta"},
    {"source", "src updates"},
    {"x", "input inp in src logits"},
    {"grad", "dout dy grad_out grad_output"},
    {"weight", "w weights gamma table"},
    {"bias", "beta"},
    {"q", "query"},
    {"k", "key"},
    {"v", "value"},
    {"rows", "n_rows num_rows nrows num_tokens height"},
    {"cols", "n_cols num_cols ncols hidden hidden_size hidden_dim width"},
    {"dim", "head_dim head_size embed_dim embedding_dim hidden_size"},
    {"n", "numel size count length len n_elements num_elements"},
    {"batch", "batch_size"},
    {"heads", "num_heads n_heads"},
    {"q_len", "seq_len seqlen"},
    {"vocab", "vocab_size num_embeddings"},
    {"eps", "epsilon"},
    {"scale", "softmax_scale sm_scale"},
    {"is_causal", "causal"},
    {"base", "theta"},
});

std::string plain_name(const Parameter& parameter) {
  std::string name = lowercase(parameter.name);
  if (name.starts_with("d_")) name.erase(0, 2);
  if (name.ends_with("_ptr")) name.resize(name.size() - 4);
  return name;
}

bool is_also_called(const Parameter& parameter, std::string_view name) {
  return std::ranges::any_of(other_names, [&](const auto& row) {
    return row.first == name &&
           std::ranges::count(split(row.second, ' '), plain_name(parameter)) > 0;
  });
}

// A type that we do not know may be anything, and kernels hold the narrowest types as plain bytes.
bool can_point_to(const Parameter& parameter, const Operand& tensor) {
  if (!parameter.is_pointer || !parameter.dtype) return parameter.is_pointer;
  const auto* fixed = std::get_if<DType>(&tensor.type);
  if (size_of(*parameter.dtype) == 1) return !tensor.has_role(Role::index);
  return is_integer(*parameter.dtype) ==
         (fixed != nullptr ? is_integer(*fixed) : tensor.has_role(Role::index));
}

class Matcher {
 public:
  Matcher(const Op& op, const Function& function)
      : op_(op), parameters_(function.parameters), values_(parameters_.size()) {}

  std::vector<std::string> match() {
    assign("stream", [](const Parameter& p) { return p.element == "cudaStream_t"; });
    for (const bool is_exact : {true, false}) {
      const auto is_called = [=](const Parameter& p, const std::string& name) {
        return is_exact ? plain_name(p) == name : is_also_called(p, name);
      };
      // Backwards, so that `src` is the source of an op that has one, and not its x.
      for (const Operand& tensor : tensors_ | std::views::reverse)
        assign(tensor.name, [&](auto& p) { return suits(p, tensor) && is_called(p, tensor.name); });
      for (const std::string& name : joined(names_of(op_.dimensions), names_of(op_.attributes)))
        assign(name, [&](auto& p) { return suits(p, name) && is_called(p, name); });
    }
    match_pointers_in_order();
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].empty() && !parameters_[i].is_pointer)
        values_[i] = stride_named(parameters_[i]);
    }
    return values_;
  }

 private:
  // Gives the value to the first free parameter that suits it, unless another has it.
  void assign(const std::string& value, const std::function<bool(const Parameter&)>& suits) {
    for (std::size_t i = 0; i < values_.size() && std::ranges::count(values_, value) == 0; ++i) {
      if (values_[i].empty() && suits(parameters_[i])) values_[i] = value;
    }
  }

  bool suits(const Parameter& p, const Operand& tensor) const {
    const Operand* output = op_.find_output(tensor.name);
    // A statistic that the kernel holds in a narrower type can only be scratch.
    if (output != nullptr && output->optional && output->type == ElementType(DType::f32) &&
        p.dtype != DType::f32)
      return false;
    return can_point_to(p, tensor) && (output == nullptr || !p.is_const);
  }

  bool suits(const Parameter& p, const std::string& number) const {
    const Attribute* attribute = op_.find_attribute(number);
    const bool is_real = attribute != nullptr && attribute->kind == Attribute::Kind::real;
    return !p.is_pointer && (!p.dtype || is_float(*p.dtype) == is_real);
  }

  // Inputs take the const pointers first. An output takes the last pointer that is left, as it
  // comes either alone or after inputs that are not const.
  void match_pointers_in_order() {
    for (const Operand& input : op_.inputs)
      assign(input.name, [&](const Parameter& p) { return suits(p, input) && p.is_const; });
    for (const Operand& output : op_.outputs | std::views::reverse) {
      for (std::size_t i = values_.size(); !output.optional && i-- > 0;)
        assign(output.name, [&](auto& p) { return &p == &parameters_[i] && suits(p, output); });
    }
    for (const Operand& input : op_.inputs)
      assign(input.name, [&](const Parameter& p) { return suits(p, input) && !input.optional; });
  }

  // "x_stride", "stride_x", "x_row_stride" and "ldx" are the stride of the rows of the pointer x.
  std::string stride_named(const Parameter& parameter) const {
    const std::string name = plain_name(parameter);
    std::vector<std::string> words =
        split(name.starts_with("ld") ? "stride_" + name.substr(2) : name, '_');
    if (std::erase(words, "stride") == 0) return "";
    std::erase(words, "row");
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Operand* tensor = find_tensor(op_, values_[i]);
      if (tensor != nullptr && tensor->shape.size() > 1 &&
          plain_name(parameters_[i]) == join(words, "_"))
        return fmt::format("stride({}, {})", tensor->name, tensor->shape.size() - 2);
    }
    return "";
  }

  const Op& op_;
  std::vector<Operand> tensors_ = joined(op_.inputs, op_.outputs);
  const std::vector<Parameter>& parameters_;
  std::vector<std::string> values_;
};

}  // namespace

std::vector<std::string> match_names(const Op& op, const Function& function) {
  return Matcher(op, function).match();
}

const Operand* find_tensor(const Op& op, std::string_view name) {
  const Operand* input = op.find_input(name);
  return input != nullptr ? input : op.find_output(name);
}

}  // namespace halfcheck::draft
