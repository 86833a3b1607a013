#include "manifest/draft/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "ops/case.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck::draft {
namespace {

// What kernels call the ops' tensors, dimensions and attributes.
constexpr auto other_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"out", "output result res dst dest o dx dinp grad_input grad_in losses loss"},
    {"statistic", "mean rstd inv_std inv_rms rms lse"},
    {"rstd", "inv_std inv_rms invvar rsigma"},
    {"mean", "mu"},
    {"lse", "softmax_lse logsumexp"},
    {"grad_weight", "dweight dw dgamma grad_gamma"},
    {"grad_bias", "dbias db dbeta grad_beta"},
    {"x", "inp input in src logits inp1"},
    {"a", "inp input lhs mat matrix"},
    {"source", "src updates"},
    {"grad", "dout dy grad_out grad_output"},
    {"weight", "w weights gamma g gain scale table wte"},
    {"bias", "b beta"},
    {"q", "query"},
    {"k", "key"},
    {"v", "value"},
    {"rows", "n_rows num_rows nrows m batch batch_size num_tokens height"},
    {"cols", "n_cols num_cols ncols hidden hidden_size hidden_dim c d dim k v width"},
    {"dim", "d c head_dim head_size emb_size embed_dim embedding_dim hidden_size cols"},
    {"n", "numel size count length len n_elements num_elements oc"},
    {"k", "c"},
    {"heads", "h nh num_heads n_heads"},
    {"q_len", "n t seq_len seqlen"},
    {"len", "n t seq_len seqlen"},
    {"vocab", "v vocab_size num_embeddings"},
    {"eps", "epsilon"},
    {"alpha", "a"},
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

bool holds_integers(const Parameter& parameter) {
  return parameter.dtype && !is_float(*parameter.dtype);
}

// Whether a parameter could point to the tensor. Kernels hold the narrowest types as plain bytes.
bool can_hold(const Parameter& parameter, const Operand& tensor) {
  const auto* fixed = std::get_if<DType>(&tensor.type);
  if (!parameter.is_pointer) return false;
  if (fixed != nullptr && size_of(*fixed) == 1)
    return !parameter.dtype || size_of(*parameter.dtype) == 1;
  return holds_integers(parameter) ==
         (fixed != nullptr ? is_integer(*fixed) : tensor.has_role(Role::index));
}

class Matcher {
 public:
  Matcher(const Op& op, const KernelText& kernel) : op_(op), kernel_(kernel) {
    result_.values.resize(kernel.parameters.size());
  }

  void match_pointers() {
    match_named_outputs();
    if (!op_.updates_in_place(op_.main_output().name)) match_main_output();
    for (const int pass : {0, 1, 2}) {
      for (const Operand& input : op_.inputs) {
        assign(input.name, [&](const Parameter& p) {
          const bool is_updated = op_.updates_in_place(input.name);
          if (!can_hold(p, input) || (is_updated && p.is_const)) return false;
          if (pass == 2)
            return !is_also_called(p, "statistic") &&
                   (p.is_const || is_updated || !kernel_.assigns_through(p.name));
          if (pass == 0) return plain_name(p) == input.name;
          if (op_.find_input("source") != nullptr && is_also_called(p, "source"))
            return input.name == "source";
          return is_also_called(p, input.name);
        });
      }
    }
    for (const Operand& output : op_.outputs) finish_output(output);
    for (const Operand& input : op_.inputs) note_presence(input);
    for (std::size_t i = 0; i < result_.values.size(); ++i) {
      if (kernel_.parameters[i].is_pointer && result_.values[i].empty()) match_spare_pointer(i);
    }
  }

  // Sizes that the host takes from its tensors are facts, so they come before names.
  void match_host_sizes(const LaunchSite& site, HostScope& host) {
    for (std::size_t i = 0; i < site.arguments.size(); ++i) {
      const Operand* tensor = find_tensor(op_, result_.values[i]);
      const std::size_t dot = cuda_text::find(site.arguments[i], ".");
      if (tensor == nullptr || dot == 0 || dot == site.arguments[i].size()) continue;
      host.shapes[std::string(site.arguments[i][dot - 1])] = plain_shape(*tensor);
    }
    if (!site.subject.empty()) return match_numbers_of(site, host, host.number(site.label));
    match_numbers_of(site, host, std::nullopt);
  }

  void match_numbers() {
    const auto names = joined(names_of(op_.dimensions), names_of(op_.attributes));
    const auto is_number_for = [&](const Parameter& p, const std::string& name) {
      const Attribute* attribute = op_.find_attribute(name);
      const bool is_real = attribute != nullptr && attribute->kind == Attribute::Kind::real;
      return !p.is_pointer && holds_integers(p) != is_real;
    };
    for (const std::string& name : names) {
      assign(name,
             [&](const Parameter& p) { return is_number_for(p, name) && plain_name(p) == name; });
    }
    match_batch_and_time();
    for (const std::string& name : names) {
      assign(name,
             [&](const Parameter& p) { return is_number_for(p, name) && is_also_called(p, name); });
    }
    match_strides();
    match_remaining_dimensions();
    for (std::size_t i = 0; i < result_.values.size(); ++i) {
      if (result_.values[i].empty()) match_spare_number(i);
    }
  }

  Arguments take() { return std::move(result_); }

 private:
  bool is_taken(const std::string& value) const {
    return std::ranges::count(result_.values, value) > 0;
  }

  // Gives the value to the first free parameter that suits it, unless another has it.
  bool assign(const std::string& value, const std::function<bool(const Parameter&)>& suits) {
    for (std::size_t i = 0; i < result_.values.size() && !is_taken(value); ++i) {
      if (result_.values[i].empty() && suits(kernel_.parameters[i])) result_.values[i] = value;
    }
    return is_taken(value);
  }

  void match_named_outputs() {
    for (const Operand& output : op_.outputs | std::views::drop(1)) {
      assign(output.name, [&](const Parameter& p) {
        // An f32 statistic that the kernel holds in T can only be scratch.
        const bool is_narrower =
            output.type == ElementType(DType::f32) && (p.is_generic || p.dtype != DType::f32);
        return can_hold(p, output) && !p.is_const && !is_narrower &&
               (plain_name(p) == output.name || is_also_called(p, output.name));
      });
    }
  }

  void match_main_output() {
    const Operand& output = op_.main_output();
    const Parameter* best = nullptr;
    int best_score = 0;
    for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) {
      const Parameter& p = kernel_.parameters[i];
      const bool has_its_name = plain_name(p) == output.name;
      if (!p.is_pointer || p.is_const || !result_.values[i].empty()) continue;
      if (is_also_called(p, "statistic") && !has_its_name) continue;
      const bool is_named = plain_name(p).starts_with("out") || is_also_called(p, "out");
      const int score = (has_its_name ? 8 : 0) + (can_hold(p, output) ? 4 : 0) +
                        (is_named ? 2 : 0) + (kernel_.assigns_through(p.name) ? 1 : 0);
      if (score < best_score) continue;
      best = &p;
      best_score = score;
    }
    if (best == nullptr)
      throw InputError(kernel_.name + " has no pointer that could be its output");
    assign(output.name, [&](const Parameter& p) { return &p == best; });
  }

  // A required output takes any pointer that is left.
  void finish_output(const Operand& output) {
    if (op_.updates_in_place(output.name)) return;
    const auto is_free = [&](const Parameter& p) {
      return !output.optional && !p.is_const && can_hold(p, output);
    };
    if (!assign(output.name, is_free)) {
      if (!output.optional)
        result_.guesses.push_back(
            fmt::format("no parameter is left for {}: correct 'args'", output.name));
      return;
    }
    const std::string& name = kernel_.parameters[place_of(output.name)].name;
    if (op_.name == "index_add" || !kernel_.adds_atomically_to(name)) return;
    if (&output == &op_.main_output()) {
      result_.out_starts_as = "zeros";
    } else {
      result_.zeroed.push_back(output.name);
    }
    result_.guesses.push_back(fmt::format("{} starts as zeros, since atomicAdd writes it", name));
  }

  std::size_t place_of(const std::string& value) const {
    return std::ranges::find(result_.values, value) - result_.values.begin();
  }

  void note_presence(const Operand& input) {
    const std::size_t place = place_of(input.name);
    if (input.optional && is_taken(input.name) &&
        !kernel_.tests_for_null(kernel_.parameters[place].name)) {
      result_.conditions.push_back("has(" + input.name + ")");
      result_.guesses.push_back(fmt::format("it requires has({}), since it never tests {} for null",
                                            input.name, kernel_.parameters[place].name));
    }
    if (input.optional || is_taken(input.name)) return;
    const bool is_in_place = input.shape == op_.main_output().shape &&
                             result_.out_starts_as.empty() &&
                             !op_.updates_in_place(op_.main_output().name);
    if (is_in_place) result_.out_starts_as = input.name;
    result_.guesses.push_back(
        fmt::format("no parameter is left for {}{}", input.name,
                    is_in_place ? ", so the kernel works in place" : ": correct 'args'"));
  }

  void match_spare_pointer(std::size_t i) {
    const Parameter& p = kernel_.parameters[i];
    if (p.is_const) {
      result_.values[i] = "null";
      result_.guesses.push_back(
          fmt::format("{} has no tensor for {}, so it is null", op_.name, p.name));
      return;
    }
    const bool is_per_row = is_also_called(p, "statistic") && op_.has_dimension("rows");
    result_.values[i] = p.name + "_buffer";
    result_.scratch[result_.values[i]] =
        fmt::format("{}:{}", p.is_generic || !p.dtype ? "T" : name_of(*p.dtype),
                    is_per_row ? "rows" : product(plain_shape(op_.main_output())));
  }

  void match_numbers_of(const LaunchSite& site, HostScope& host,
                        const std::optional<std::string>& label) {
    for (std::size_t i = 0; i < site.arguments.size(); ++i) {
      if (kernel_.parameters[i].is_pointer || !holds_integers(kernel_.parameters[i])) continue;
      std::optional<std::string> value = host.number(site.arguments[i]);
      if (value && value == label) value = host.number(site.subject);
      if (value && !Expression(*value).names().empty()) result_.values[i] = *value;
    }
  }

  // B sequences of T tokens make one run of rows.
  void match_batch_and_time() {
    const auto is_called = [](const char* name) {
      return [=](const Parameter& p) { return !p.is_pointer && p.name == name; };
    };
    const std::vector<std::string> shape = plain_shape(op_.main_output());
    if (shape.empty() || shape.size() > 2 ||
        std::ranges::none_of(kernel_.parameters, is_called("T")))
      return;
    assign("1", is_called("B"));
    assign(shape.front(), is_called("T"));
  }

  void match_strides() {
    const std::vector<std::string> shape =
        plain_shape(op_.inputs.empty() ? op_.main_output() : op_.inputs.front());
    for (std::size_t i = 0; i < result_.values.size(); ++i) {
      const std::string name = plain_name(kernel_.parameters[i]);
      if (!result_.values[i].empty() || !(name.starts_with("ld") || suggests(name, "stride")))
        continue;
      const bool is_of_n = op_.name == "matmul" && !name.ends_with('a');
      result_.values[i] = is_of_n ? "n" : shape.back();
      if (op_.name != "matmul") result_.values[i] = stride_named(name).value_or(result_.values[i]);
    }
  }

  // "x_stride", "stride_x" and "x_row_stride" are the first stride of the pointer x.
  std::optional<std::string> stride_named(const std::string& name) const {
    std::vector<std::string> words = split(name, '_');
    std::erase_if(words, [](const std::string& word) { return word == "stride" || word == "row"; });
    for (std::size_t i = 0; i < result_.values.size(); ++i) {
      const Operand* tensor = find_tensor(op_, result_.values[i]);
      if (tensor == nullptr || plain_name(kernel_.parameters[i]) != join(words, "_")) continue;
      const std::size_t rank = plain_shape(*tensor).size();
      if (rank > 1) return fmt::format("stride({}, {})", tensor->name, tensor->shape.size() - rank);
    }
    return std::nullopt;
  }

  // In order. Where there are too few parameters, the leading dimensions are left to the grid.
  void match_remaining_dimensions() {
    const auto is_size = [](const Parameter& p) {
      return !p.is_pointer && holds_integers(p) && p.dtype != DType::boolean;
    };
    std::ptrdiff_t free = 0;
    for (std::size_t i = 0; i < result_.values.size(); ++i) {
      if (result_.values[i].empty() && is_size(kernel_.parameters[i])) ++free;
    }
    std::vector<std::string> names;
    for (const Dimension& dimension : op_.dimensions) {
      if (dimension.typical != 1 && !is_taken(dimension.name)) names.push_back(dimension.name);
    }
    if (op_.name.starts_with("embedding") && std::ssize(names) > free) std::erase(names, "vocab");
    if (std::ssize(names) > free) names.erase(names.begin(), names.end() - free);
    for (const std::string& name : names) assign(name, is_size);
  }

  void match_spare_number(std::size_t i) {
    const Parameter& p = kernel_.parameters[i];
    const bool is_added =
        is_also_called(p, "bias") || p.dtype == DType::boolean || suggests(p.name, "offset");
    result_.values[i] = is_added ? "0" : "1";
    // beta * C reads the output, which would be NaN.
    if (op_.name == "matmul" && plain_name(p) == "beta") result_.out_starts_as = "zeros";
    result_.guesses.push_back(fmt::format(
        "{} has nothing for {}, so it is {}{}", op_.name, p.name, result_.values[i],
        p.dtype || p.is_generic ? "" : "; if it is a struct, list its fields in 'structs'"));
  }

  const Op& op_;
  const KernelText& kernel_;
  Arguments result_;
};

}  // namespace

const Operand* find_tensor(const Op& op, std::string_view name) {
  const Operand* input = op.find_input(name);
  return input != nullptr ? input : op.find_output(name);
}

std::vector<std::string> plain_shape(const Operand& operand) {
  std::vector<std::string> shape;
  for (const std::string& extent : operand.shape) {
    if (extent.ends_with('?')) continue;
    const std::string folded = folded_name(extent);
    const std::vector<std::string> names = Expression(folded.empty() ? extent : folded).names();
    // Of "trans_a ? k : m" the last name is the default; of any other formula, the first.
    shape.push_back(names.empty()                 ? "1"
                    : extent.starts_with("trans") ? names.back()
                                                  : names.front());
  }
  return shape;
}

Arguments match_arguments(const Op& op, const KernelText& kernel, const LaunchSite* site,
                          HostScope& host) {
  if (site != nullptr && site->arguments.size() > kernel.parameters.size()) site = nullptr;
  Matcher matcher(op, kernel);
  matcher.match_pointers();
  if (site != nullptr) matcher.match_host_sizes(*site, host);
  matcher.match_numbers();
  Arguments arguments = matcher.take();
  for (std::size_t i = 0; site != nullptr && i < site->arguments.size(); ++i) {
    const Tokens passed = without_parentheses(site->arguments[i]);
    if (passed.size() == 1 && !kernel.parameters[i].is_pointer)
      host.numbers.emplace(passed[0], arguments.values[i]);
    // llm.c passes B * T as one number.
    if (cuda_text::spelled(passed) == "B*T")
      host.numbers.insert({{"B", "1"}, {"T", arguments.values[i]}});
  }
  for (const Dimension& dimension : op.dimensions) {
    host.likely[dimension.name] = dimension.name;
    for (const auto& [name, others] : other_names) {
      if (name != dimension.name) continue;
      for (const std::string& other : split(others, ' ')) host.likely.emplace(other, name);
    }
  }
  if (op.has_dimension("rows")) host.likely.insert({{"n", "rows"}, {"b", "1"}, {"t", "rows"}});
  return arguments;
}

}  // namespace halfcheck::draft
