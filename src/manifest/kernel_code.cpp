#include "manifest/kernel_code.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "manifest/launch_plan.hpp"
#include "ptx/outline.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// Reads the C++ types out of a mangled name, last first.
void add_declared_types(const std::string& name, std::vector<KernelCode::Parameter>& parameters) {
  const std::optional<std::string> plain = demangled(name);
  if (!plain) return;
  const std::string_view text = *plain;
  auto parameter = parameters.rbegin();
  std::size_t end = text.size() - 1;
  int depth = 0;
  for (std::size_t i = end; i-- > 0 && parameter != parameters.rend();) {
    if (text[i] == ')' || text[i] == '>') ++depth;
    if (text[i] == '(' || text[i] == '<') --depth;
    if (depth > 0 || (depth == 0 && text[i] != ',')) continue;
    (parameter++)->declared = join(split(text.substr(i + 1, end - i - 1), ' '), " ");
    end = i;
  }
}

// PTX has one type for all pointers, but a kernel that reads i64 indices as int computes nonsense.
bool reads_other_indices(const Argument& argument, const std::string& declared, DType index_dtype) {
  const auto* pointer = std::get_if<Pointer>(&argument.fields.front());
  if (argument.is_struct || pointer == nullptr || !pointer->holds_indices) return false;
  const std::vector<std::string> words = split(declared.substr(0, declared.find('*')), ' ');
  return std::ranges::count(words, index_dtype == DType::i64 ? "int" : "long") > 0;
}

// Types that begin ".b" hold anything, and a half may travel as a 16-bit integer.
bool is_other_kind(const Argument& argument, const KernelCode::Parameter& parameter, DType dtype) {
  if (argument.is_struct || parameter.type.starts_with(".b") || parameter.size < 4) return false;
  const auto* number = std::get_if<TypedExpression>(&argument.fields.front());
  const bool is_real = number != nullptr && is_float(number->dtype.value_or(dtype));
  return is_real != parameter.type.starts_with(".f");
}

}  // namespace

std::optional<DType> KernelCode::Parameter::pointee() const {
  if (std::ranges::count(declared, '*') != 1) return std::nullopt;
  const std::string_view element =
      std::string_view(declared).substr(0, declared.find_first_of(" *"));
  for (const DType dtype :
       {DType::f64, DType::f32, DType::f16, DType::bf16, DType::i64, DType::i32}) {
    if (info(dtype).cuda_type == element) return dtype;
  }
  return std::nullopt;
}

KernelCode::KernelCode(std::string_view ptx) {
  const ptx::Index index("the kernel", std::string(ptx));
  for (const std::string& symbol : index.entries()) {
    names_[symbol] = symbol;
    std::vector<Parameter>& parameters = parameters_[symbol];
    for (const auto& [type, bytes, offset] :
         ptx::parameters_of(*index.find(symbol, ptx::Index::Kind::entry)))
      parameters.push_back({type, bytes});
    add_declared_types(symbol, parameters);
  }
  for (const auto& [entry, name] : mangled_names(ptx)) {
    if (parameters_.contains(name)) names_[entry] = name;
  }
}

const std::string& KernelCode::checked_name(const std::string& entry, const KernelCall& call,
                                            DType case_dtype, DType index_dtype) const {
  const auto found = names_.find(entry);
  if (found == names_.end()) {
    std::vector<std::string> known;
    known.reserve(parameters_.size());
    for (const auto& [name, parameters] : parameters_) known.push_back(name);
    throw InputError(call.place + ": " + unknown_name("__global__ function", entry, known));
  }
  const std::vector<Parameter>& parameters = parameters_.at(found->second);
  if (parameters.size() != call.arguments.size()) {
    throw InputError(fmt::format("{}: {} takes {}, but 'args' lists {}", call.place, entry,
                                 counted(std::ssize(parameters), "argument"),
                                 call.arguments.size()));
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Argument& argument = call.arguments[i];
    if (reads_other_indices(argument, parameters[i].declared, index_dtype)) {
      throw InputError(fmt::format(
          "{}: args[{}] is '{}', in {}, but {} takes {} there; set 'index_dtypes'", call.place, i,
          argument.text, name_of(index_dtype), entry, parameters[i].declared));
    }
    const std::size_t size = argument_size(argument, case_dtype);
    if (size == parameters[i].size && !is_other_kind(argument, parameters[i], case_dtype)) continue;
    throw InputError(
        fmt::format("{}: args[{}] is '{}', of {}, but {} takes {} there", call.place, i,
                    argument.text, counted(static_cast<std::int64_t>(size), "byte"), entry,
                    parameters[i].declared.empty() ? parameters[i].type : parameters[i].declared));
  }
  return found->second;
}

}  // namespace halfcheck
