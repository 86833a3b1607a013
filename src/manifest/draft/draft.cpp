#include "manifest/draft/draft.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "manifest/draft/arguments.hpp"
#include "manifest/kernel_code.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using namespace draft;
using cuda_text::spelled;
using Texts = std::vector<std::string>;

constexpr int drafting_arch = 90;

std::string quoted_text(const std::string& text) { return fmt::format("{:?}", text); }

// Whole numbers and null go without quotes.
std::string json_list(const Texts& texts) {
  Texts items;
  for (const std::string& text : texts) {
    const Value value = parse_value(text);
    const bool is_bare = is_null(value) || std::holds_alternative<std::int64_t>(value);
    items.push_back(is_bare ? to_text(value) : quoted_text(text));
  }
  return "[" + join(items) + "]";
}

std::string json_object(const std::map<std::string, std::string>& members) {
  Texts items;
  for (const auto& [name, text] : members)
    items.push_back(quoted_text(name) + ": " + quoted_text(text));
  return "{" + join(items) + "}";
}

std::string replaced(std::string text, const std::string& old, std::string_view fresh) {
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += fresh.size()) {
    text.replace(at, old.size(), fresh);
  }
  return text;
}

struct Call {
  std::string condition;
  std::string entry;
  Texts grid;
  Texts block;
  std::string shared = "0";
};

class Drafter {
 public:
  explicit Drafter(const DraftRequest& request) : request_(request), op_(*request.op) {}

  Draft draft() {
    choose_kernel();
    sites_ = find_launches(declarations_, kernel_.name);
    const LaunchSite* first = sites_.empty() ? nullptr : &sites_.front();
    HostScope host(declarations_, first != nullptr ? first->before : Tokens());
    read_types(entry_at(first, host));
    arguments_ = match_arguments(op_, kernel_, first, host);
    for (const LaunchSite& site : sites_) {
      HostScope local = host;
      if (std::optional<Call> call = call_at(site, local)) calls_.push_back(*std::move(call));
    }
    if (calls_.empty())
      calls_.push_back(guessed_call(entry_at(first, host), fixed_threads(first, host)));
    add_conditions();
    describe_arguments();
    return {manifest_text(), guesses_};
  }

 private:
  void guess(const std::string& sentence) {
    if (std::ranges::count(guesses_, sentence) == 0) guesses_.push_back(sentence);
  }

  void choose_kernel() {
    const std::vector<KernelText> all = find_kernels(declarations_);
    if (all.empty())
      throw InputError(request_.source.file.string() + " defines no __global__ function");
    const std::string wanted = request_.entry.substr(0, request_.entry.find_first_of("<("));
    const auto is_wanted = [&](const KernelText& kernel) {
      if (!wanted.empty()) return wanted == kernel.name || wanted == kernel.scope + kernel.name;
      return suggests(replaced(kernel.name, "_", ""), replaced(op_.name, "_", ""));
    };
    Texts names;
    for (const KernelText& kernel : all) names.push_back(kernel.scope + kernel.name);
    const auto found = std::ranges::find_if(all, is_wanted);
    if (found == all.end() && !wanted.empty())
      throw InputError("--entry: " + unknown_name("kernel", wanted, names));
    kernel_ = found != all.end() ? *found : all.front();
    const std::string name = kernel_.scope + kernel_.name;
    is_overloaded_ = std::erase(names, name) > 1;
    if (is_overloaded_) guess("of the overloads of " + name + ", the first is meant");
    if (wanted.empty() && !names.empty()) {
      guess(
          fmt::format("the kernel is {}; --entry chooses among the others: {}", name, join(names)));
    }
  }

  std::string type_argument(const TemplateParameter& parameter, Tokens given) {
    if (parameter.name == "I" || suggests(parameter.name, "index idx")) return "{I}";
    const auto is_its_type = [&](const Parameter& p) {
      return p.is_pointer && cuda_text::holds(p.tokens, parameter.name);
    };
    if (std::ranges::none_of(kernel_.parameters, is_its_type)) {
      Parameter typed;
      typed.read_type(spelled(given));
      if (typed.dtype) return spelled(given);
      return parameter.fallback.empty() ? "float" : "";
    }
    for (Parameter& p : kernel_.parameters)
      p.is_generic |= cuda_text::holds(p.tokens, parameter.name);
    const bool is_read = std::ranges::any_of(
        kernel_.parameters, [&](const Parameter& p) { return is_its_type(p) && p.is_const; });
    return op_.has_role(Role::source) && is_read ? "{S}" : "{T}";
  }

  // Empty where the parameter's default serves.
  std::string value_argument(const TemplateParameter& parameter, Tokens given, HostScope& host) {
    if (const std::optional<std::string> value = host.number(given)) {
      return Expression(*value).names().empty() ? *value : "{" + *value + "}";
    }
    if (!parameter.fallback.empty()) return "";
    if (parameter.is_flag) return "false";
    return suggests(parameter.name, "thread block") && op_.name != "matmul" ? "256" : "16";
  }

  std::string entry_at(const LaunchSite* site, HostScope& host) {
    Texts arguments;
    for (const TemplateParameter& parameter : kernel_.template_parameters) {
      const bool is_given = site != nullptr && arguments.size() < site->template_arguments.size();
      const Tokens given = is_given ? site->template_arguments[arguments.size()] : Tokens();
      arguments.push_back(parameter.is_type ? type_argument(parameter, given)
                                            : value_argument(parameter, given, host));
    }
    if (request_.entry.find_first_of("<(") != std::string::npos) return request_.entry;
    while (!arguments.empty() && arguments.back().empty()) arguments.pop_back();
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (arguments[i].empty()) arguments[i] = spelled(kernel_.template_parameters[i].fallback);
    }
    std::string entry = kernel_.scope + kernel_.name;
    if (!kernel_.template_parameters.empty()) return entry + "<" + join(arguments) + ">";
    if (!is_overloaded_) return entry;
    for (const Parameter& parameter : kernel_.parameters)
      arguments.push_back(spelled(parameter.tokens));
    return entry + "(" + join(arguments) + ")";
  }

  // The compiler says which dtypes the kernel takes, and what its typedefs stand for.
  void read_types(const std::string& entry) {
    const bool is_generic = entry.find("{T}") != std::string::npos;
    std::vector<DType> tried = request_.dtypes;
    if (tried.empty())
      tried.assign(op_.dtypes.begin(),
                   op_.dtypes.begin() + std::min<std::ptrdiff_t>(3, std::ssize(op_.dtypes)));
    if (!is_generic) tried.resize(1);
    std::vector<std::vector<KernelCode::Parameter>> found(tried.size());
    Texts errors(tried.size());
    parallel_for(std::ssize(tried), [&](std::int64_t i) {
      const std::string spelling =
          replaced(replaced(replaced(entry, "{T}", info(tried[i]).cuda_type), "{I}", "long"), "{S}",
                   "float");
      try {
        const KernelCode code(compiler_.to_ptx(request_.source, {spelling}, drafting_arch).ptx);
        if (code.has(spelling)) found[i] = code.parameters(spelling);
      } catch (const InputError& error) {
        errors[i] = error.what();
      }
    });
    for (std::size_t i = 0; i < tried.size(); ++i) {
      if (!errors[i].empty()) {
        guess(name_of(tried[i]) + " is left out, since the kernel does not compile for it");
        continue;
      }
      dtypes_.push_back(tried[i]);
      for (std::size_t p = 0; p < found[i].size() && found[i].size() == kernel_.parameters.size();
           ++p) {
        if (!found[i][p].declared.empty()) kernel_.parameters[p].read_type(found[i][p].declared);
      }
    }
    if (dtypes_.empty()) throw InputError(errors.front());
    if (!is_generic) dtypes_ = request_.dtypes;
  }

  std::optional<Call> call_at(const LaunchSite& site, HostScope& host) {
    const auto grid = host.extents(site.configuration[0]);
    const auto block = host.extents(site.configuration[1]);
    const auto shared = site.configuration.size() > 2 ? host.number(site.configuration[2]) : "0";
    if (!grid || !block || !shared) return std::nullopt;
    Call call{"", entry_at(&site, host), *grid, *block, *shared};
    const auto subject = host.number(site.subject);
    const auto label = host.number(site.label);
    if (subject && label && !Expression(*subject).names().empty())
      call.condition = *subject + " == " + *label;
    if (call.condition.empty() && !calls_.empty()) return std::nullopt;
    guess("grid and block follow the <<<>>> launch in the file");
    for (const auto& [name, value] : host.guessed) {
      if (name != value) guess(fmt::format("the launch's {} is {}", name, value));
    }
    return call;
  }

  // A kernel often relies on its block size, which a launch may show even if its grid is a riddle.
  static std::optional<std::string> fixed_threads(const LaunchSite* site, HostScope& host) {
    const auto block = site != nullptr ? host.extents(site->configuration[1]) : std::nullopt;
    if (!block || block->size() != 1 || !Expression(block->front()).names().empty())
      return std::nullopt;
    return block->front();
  }

  Call guessed_call(const std::string& entry, const std::optional<std::string>& known_threads) {
    const bool is_one_warp =
        kernel_.says("__shfl") && !kernel_.says("blockDim") && !kernel_.says("__syncthreads");
    const bool spans_blocks =
        kernel_.says("blockIdx.x*blockDim.x") || kernel_.says("blockDim.x*blockIdx.x");
    Texts shape = plain_shape(op_.main_output().shape.empty() || op_.has_dimension("cols")
                                  ? op_.inputs.front()
                                  : op_.main_output());
    const std::string threads = known_threads.value_or(is_one_warp ? "32" : "256");
    Call call{"", entry, {}, {threads}};
    std::string share = "a thread for each element";
    if (op_.name == "matmul" && kernel_.says("blockIdx.y")) {
      call.block = {"16", "16"};
      call.grid = {"cdiv(max(m, n), 16)", "cdiv(max(m, n), 16)"};
    } else if (!spans_blocks && shape.size() > 1) {
      share = "a block for each row";
      call.grid = {product({shape.begin(), shape.end() - 1})};
    } else if (shape.size() == 2 && shape.front() == "rows") {
      const bool by_warp = kernel_.says("/32") || kernel_.says("/warpSize") || kernel_.says(">>5");
      share = by_warp ? "a warp for each row" : "a thread for each row";
      call.grid = {fmt::format("cdiv(rows, {}{})", threads, by_warp ? " / 32" : "")};
    } else {
      call.grid = {fmt::format("cdiv({}, {})", product(shape), call.block.front())};
    }
    guess(fmt::format("{}, so the grid has {}",
                      sites_.empty() ? "the file has no <<<>>> launch of it"
                                     : "its <<<>>> launch was not understood",
                      share));
    if (kernel_.says("extern __attribute__((shared))")) {
      call.shared = fmt::format("4 * ({})", product(call.block));
      guess("its dynamic shared memory is one float a thread");
    }
    return call;
  }

  void require(const std::string& condition, const std::string& why) {
    arguments_.conditions.push_back(condition);
    guess(fmt::format("it requires {}, since {}", condition, why));
  }

  void guess_mode() {
    for (const std::string mode : {"sum", "mean", "max"}) {
      if (suggests(kernel_.name, mode))
        return require("mode == '" + mode + "'", "its name says so");
    }
    if (std::ranges::count(arguments_.values, "per_sample_weights") > 0)
      return require("mode == 'sum'", "it takes sample weights");
    guess("it takes each bag's mean; for another mode, add to \"requires\": mode == 'sum'");
  }

  void add_conditions() {
    Texts labels;
    Texts used = arguments_.values;
    for (const Call& call : calls_) {
      if (!call.condition.empty()) labels.push_back(call.condition);
      used = joined(joined(used, call.grid), call.block);
    }
    if (!labels.empty()) require("(" + join(labels, " || ") + ")", "a switch launches it");
    for (const auto& [name, otherwise] : {std::pair{"batch", "1"},
                                          {"rows", "1"},
                                          {"heads", "1"},
                                          {"kv_heads", "heads"},
                                          {"kv_len", "q_len"}}) {
      const bool is_used = std::ranges::any_of(used, [name = name](const std::string& text) {
        return std::ranges::count(Expression(text).names(), name) > 0;
      });
      // The indices choose a table's rows.
      const bool is_indexed = op_.find_input("indices") != nullptr;
      if (op_.has_dimension(name) && !is_used && !is_indexed)
        require(fmt::format("{} == {}", name, otherwise), "nothing passes that dimension");
    }
    const std::string threads = product(calls_.front().block);
    if (labels.empty() && calls_.front().block.size() == 1 &&
        !Expression(threads).names().empty()) {
      require(threads + " <= 1024", "a block has no more threads");
    }
    if (op_.name == "matmul" && !kernel_.says("if(") && !kernel_.says("?")) {
      require("m % 128 == 0 && n % 128 == 0 && k % 32 == 0", "it checks no bounds");
    }
    if (op_.find_attribute("mode") != nullptr && std::ranges::count(used, "mode") == 0)
      guess_mode();
    if (op_.name == "gelu") {
      const bool is_tanh =
          !kernel_.says("erf") && !kernel_.says("normcdf") && !kernel_.says("none");
      require(is_tanh ? "approximate == 'tanh'" : "approximate == 'none'",
              is_tanh ? "it does not call erf" : "it is exact");
    }
    if (op_.name == "cross_entropy" && arguments_.out_starts_as.empty())
      require("reduction == 'none'", "it does not sum rows");
    const auto is_llm_c = [](const Parameter& p) { return p.name == "OC"; };
    if (op_.name == "matmul" && std::ranges::any_of(kernel_.parameters, is_llm_c))
      require("trans_b", "weights are [OC, C]");
  }

  // `fixed` has the tensors whose type is not the template's.
  void note_wider_tensors(const std::map<std::string, DType>& fixed) {
    std::map<std::string, std::string> wider;
    for (const auto& [name, held] : fixed) {
      if (std::ranges::any_of(dtypes_,
                              [held = held](DType own) { return size_of(own) < size_of(held); }))
        wider[name] = name_of(held);
    }
    if (!wider.empty()) other_keys_["tensor_dtypes"] = json_object(wider);
  }

  void describe_arguments() {
    Texts meanings;
    std::map<std::string, DType> fixed;
    const std::string& main = op_.main_output().name;
    for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) {
      const Parameter& p = kernel_.parameters[i];
      const std::string& value = arguments_.values[i];
      meanings.push_back(
          fmt::format("{} = {}", p.name.empty() ? spelled(p.tokens) : p.name, value));
      const std::string type = p.is_generic ? "T" : name_of(p.dtype.value_or(DType::i32));
      args_.push_back(p.is_pointer ? value : fmt::format("{}:{}", type, value));
      const Operand* tensor = find_tensor(op_, value);
      const bool is_main = value == main;
      if (!p.is_pointer || tensor == nullptr || p.is_generic || !p.dtype) continue;
      if (p.lanes > 1 && is_main)
        guess(fmt::format("sizes count elements, though {} points to vectors of {}", p.name,
                          p.lanes));
      if (tensor->has_role(Role::value) && dtypes_.empty() && op_.find_input(value) != nullptr &&
          op_.supports(*p.dtype))
        dtypes_ = {*p.dtype};
      if (tensor->has_role(Role::index) && p.dtype == DType::i32)
        other_keys_["index_dtypes"] = R"(["i32"])";
      if (tensor->has_role(Role::source))
        other_keys_["source_dtypes"] = json_list({name_of(*p.dtype)});
      if (is_main && op_.supports(*p.dtype)) out_dtype_ = p.dtype;
      if (tensor->has_role(Role::value) && is_float(*p.dtype)) fixed[value] = *p.dtype;
    }
    if (dtypes_.empty() && !out_dtype_)
      guess("the pointers do not show a dtype of " + op_.name + "; --dtype gives it");
    if (dtypes_.empty()) dtypes_ = {out_dtype_.value_or(op_.dtypes.front())};
    if (out_dtype_ && dtypes_ != std::vector{*out_dtype_} &&
        op_.find_attribute("out_dtype") != nullptr) {
      require(fmt::format("out_dtype == '{}'", name_of(*out_dtype_)), "that is its output's type");
      fixed.erase(main);
    }
    if (fixed.contains(main) && op_.find_input(arguments_.out_starts_as) != nullptr)
      fixed[arguments_.out_starts_as] = fixed.at(main);
    note_wider_tensors(fixed);
    guess("the arguments are " + join(meanings));
    for (const std::string& sentence : arguments_.guesses) guess(sentence);
  }

  Texts call_members(const Call& call) const {
    Texts members = {"\"entry\": " + quoted_text(call.entry), "\"grid\": " + json_list(call.grid),
                     "\"block\": " + json_list(call.block)};
    if (call.shared != "0") members.push_back("\"shared\": " + quoted_text(call.shared));
    members.push_back("\"args\": " + json_list(args_));
    return members;
  }

  std::string manifest_text() {
    const auto path = [&](const fs::path& file) {
      return fs::proximate(file, request_.folder).string();
    };
    Texts members = {"\"op\": " + quoted_text(op_.name),
                     "\"dtypes\": " + json_list(names_of(dtypes_)),
                     "\"source\": " + quoted_text(path(request_.source.file))};
    if (calls_.size() == 1) {
      members = joined(members, call_members(calls_.front()));
    } else {
      Texts steps;
      for (const Call& call : calls_) {
        steps.push_back(fmt::format("{{\"if\": {}, {}}}", quoted_text(call.condition),
                                    join(call_members(call))));
      }
      members.push_back("\"launches\": [\n    " + join(steps, ",\n    ") + "\n  ]");
    }
    Texts folders;
    for (const fs::path& folder : request_.source.include_paths)
      folders.push_back(quoted_text(path(folder)));
    if (!folders.empty()) other_keys_["include"] = "[" + join(folders) + "]";
    if (!request_.source.defines.empty())
      other_keys_["defines"] = json_object(request_.source.defines);
    if (!arguments_.scratch.empty()) other_keys_["scratch"] = json_object(arguments_.scratch);
    if (!arguments_.zeroed.empty()) other_keys_["zeroed"] = json_list(arguments_.zeroed);
    if (!arguments_.conditions.empty())
      other_keys_["requires"] = quoted_text(join(arguments_.conditions, " && "));
    if (!arguments_.out_starts_as.empty())
      other_keys_["out_starts_as"] = quoted_text(arguments_.out_starts_as);
    for (const auto& [key, json] : other_keys_)
      members.push_back(fmt::format("{:?}: {}", key, json));
    return "{\n  " + join(members, ",\n  ") + "\n}\n";
  }

  const DraftRequest& request_;
  const Op& op_;
  Compiler compiler_;
  std::string text_ = compiler_.preprocess(request_.source, drafting_arch);
  std::vector<std::string_view> tokens_ = cuda_text::own_tokens(text_);
  std::vector<cuda_text::Declaration> declarations_ = cuda_text::declarations(tokens_);

  KernelText kernel_;
  bool is_overloaded_ = false;
  std::vector<LaunchSite> sites_;
  std::vector<DType> dtypes_;
  std::optional<DType> out_dtype_;  // Where the kernel fixes it.
  Arguments arguments_;
  Texts args_;
  std::vector<Call> calls_;
  std::map<std::string, std::string> other_keys_;
  Texts guesses_;
};

}  // namespace

Draft draft_manifest(const DraftRequest& request) { return Drafter(request).draft(); }

}  // namespace halfcheck
