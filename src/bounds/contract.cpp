#include "bounds/contract.hpp"

#include <fmt/format.h>

#include <array>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

template <class T>
using Choice = std::pair<const char*, T Contract::*>;

constexpr auto type_choices = std::to_array<Choice<DType>>(
    {{"accumulator", &Contract::accumulator}, {"operands", &Contract::operands}});

constexpr auto switches =
    std::to_array<Choice<bool>>({{"tf32", &Contract::tf32},
                                 {"fp8_mma", &Contract::fp8_mma},
                                 {"tanh_approx", &Contract::tanh_approx},
                                 {"flush_to_zero", &Contract::flush_to_zero}});

FloatFormat narrowed(FloatFormat format, bool applies, int fraction_bits) {
  if (applies) format.fraction_bits = std::min(format.fraction_bits, fraction_bits);
  return format;
}

}  // namespace

FloatFormat Contract::accumulator_format() const {
  return narrowed(format_of(accumulator), fp8_mma, fp8_mma_fraction_bits);
}

FloatFormat Contract::operand_format() const {
  return narrowed(format_of(operands), tf32, formats::tf32.fraction_bits);
}

void Contract::declare(std::string_view name, const Value& value) {
  std::vector<std::string> known;
  for (const auto& [choice, member] : type_choices) {
    known.emplace_back(choice);
    if (lowercase(name) != choice) continue;
    const DType dtype = this->*member = parse_dtype(to_text(value));
    const bool takes_f16 = member == &Contract::accumulator;  // f16 operands would lose range too.
    if (dtype == DType::f32 || dtype == DType::bf16 || (dtype == DType::f16 && takes_f16)) return;
    throw InputError(fmt::format("{} must be f32{} or bf16", choice, takes_f16 ? ", f16" : ""));
  }
  for (const auto& [choice, member] : switches) {
    known.emplace_back(choice);
    if (lowercase(name) != choice) continue;
    if (!std::holds_alternative<bool>(value))
      throw InputError(fmt::format("{} must be true or false", choice));
    this->*member = std::get<bool>(value);
    return;
  }
  throw InputError(unknown_name("contract choice", name, known));
}

void Contract::include(const Contract& other) {
  if (other.tolerance.is_given()) tolerance = other.tolerance;
  for (const auto& choice : type_choices) {
    if (other.*choice.second != DType::f32) this->*choice.second = other.*choice.second;
  }
  for (const auto& choice : switches) this->*choice.second |= other.*choice.second;
}

std::vector<std::string> Contract::declarations() const {
  std::vector<std::string> declared;
  for (const auto& [choice, member] : type_choices) {
    if (this->*member != DType::f32) declared.push_back(choice + ("=" + name_of(this->*member)));
  }
  for (const auto& [choice, member] : switches) {
    if (this->*member) declared.emplace_back(choice);
  }
  return declared;
}

std::string Contract::describe() const {
  std::vector<std::string> limits;
  if (tolerance.max_ulp) limits.push_back(fmt::format("max_ulp {}", *tolerance.max_ulp));
  if (tolerance.rtol) limits.push_back(fmt::format("rtol {}", *tolerance.rtol));
  if (tolerance.atol) limits.push_back(fmt::format("atol {}", *tolerance.atol));
  const std::vector<std::string> declared = declarations();
  return (limits.empty() ? "f32 arithmetic in any order, rounded to nearest once"
                         : "tolerance: " + join(limits)) +
         (declared.empty() ? "" : "; declared: " + join(declared));
}

}  // namespace halfcheck
