#include "manifest/launch_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "manifest/launcher_call.hpp"
#include "manifest/tensor_plan.hpp"

namespace halfcheck {
namespace {

[[noreturn]] void does_not_fit(const Expression& expression, const Value& value,
                               std::string_view room) {
  throw ArithmeticError(
      fmt::format("'{}' is {}, which does not fit {}", expression.text(), to_text(value), room));
}

// A choice is passed as its place among its attribute's choices.
Value as_number(const Value& value, const Case& recipe) {
  if (!std::holds_alternative<std::string>(value)) return value;
  for (const Attribute& attribute : recipe.op->attributes) {
    if (recipe.values.at(attribute.name) != value) continue;
    return std::ranges::find(attribute.choices, to_text(value)) - attribute.choices.begin();
  }
  return value;
}

std::int64_t integer_between(const Scope& scope, const Expression& expression, std::int64_t lowest,
                             std::int64_t highest, std::string_view room) {
  const Value value = as_number(scope.evaluate(expression), scope.recipe());
  const auto* real = std::get_if<double>(&value);
  const bool is_whole = real == nullptr || (*real == std::trunc(*real) && std::abs(*real) < 0x1p63);
  if (is_null(value) || !is_whole || to_integer(value) < lowest || to_integer(value) > highest) {
    does_not_fit(expression, value, room);
  }
  return to_integer(value);
}

std::uint64_t float_bits(const Scope& scope, const Expression& expression, DType dtype) {
  const Value value = as_number(scope.evaluate(expression), scope.recipe());
  if (is_null(value)) does_not_fit(expression, value, name_of(dtype));
  const double real = to_real(value);
  if (info(dtype).format == nullptr) return encode(real, dtype);
  const FloatFormat& format = format_of(dtype);
  if (std::isfinite(real) && std::abs(real) >= format.max() + format.ulp(format.max()) / 2) {
    does_not_fit(expression, value, name_of(dtype));
  }
  return encode(real, format);
}

std::size_t field_size(const Field& field, DType case_dtype) {
  const auto* number = std::get_if<TypedExpression>(&field);
  return number != nullptr ? size_of(number->dtype.value_or(case_dtype)) : sizeof(DeviceAddress);
}

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Where each field starts, and then the size of the whole.
std::vector<std::size_t> layout(const Argument& argument, DType case_dtype) {
  std::vector<std::size_t> starts;
  std::size_t end = 0;
  std::size_t widest = 1;
  for (const Field& field : argument.fields) {
    const std::size_t size = field_size(field, case_dtype);
    starts.push_back(round_up(end, size));
    end = starts.back() + size;
    widest = std::max(widest, size);
  }
  starts.push_back(round_up(end, widest));
  return starts;
}

class Planner {
 public:
  explicit Planner(const AddressOf& address_of) : address_of_(&address_of) {}

  void add_steps(const std::vector<Step>& steps, const Scope& scope) {
    for (const Step& step : steps) {
      if (!scope.holds(step.condition)) continue;
      if (!step.repeat) {
        add_once(step, scope);
        continue;
      }
      const std::int64_t passes =
          integer_between(scope, *step.repeat, 0, most_steps, "a repeat count");
      for (std::int64_t pass = 0; pass < passes; ++pass) add_once(step, scope.in_pass(pass));
    }
  }

  std::vector<PlannedLaunch> take() { return std::move(planned_); }

 private:
  static constexpr std::int64_t most_steps = 100'000;

  void add_once(const Step& step, const Scope& scope) {
    if (++steps_taken_ > most_steps) throw ArithmeticError("more than 100,000 launches");
    if (!step.call) {
      add_steps(step.steps, scope);
      return;
    }
    const KernelCall& call = *step.call;
    const Dim3 grid = extents(call.grid, scope);
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
    Launch launch{spell(call.entry, scope), grid, extents(call.block, scope),
                  extent(call.shared, scope)};
    if (call.is_launcher) launch.entry.insert(0, launcher_parameters(call, scope));
    for (const Argument& argument : call.arguments)
      launch.arguments.push_back(pack(argument, scope));
    planned_.push_back({&call, std::move(launch)});
  }

  // A launch that is too large is the kernel's fault, so it must reach the device and fail there.
  static std::uint32_t extent(const Expression& expression, const Scope& scope) {
    const std::int64_t wanted = integer_between(
        scope, expression, 0, std::numeric_limits<std::int64_t>::max(), "a launch's size");
    return std::min<std::int64_t>(wanted, std::numeric_limits<std::uint32_t>::max());
  }

  static Dim3 extents(const std::vector<Expression>& axes, const Scope& scope) {
    const auto axis = [&](std::size_t i) { return i < axes.size() ? extent(axes[i], scope) : 1; };
    return {axis(0), axis(1), axis(2)};
  }

  static std::string spell(const EntryName& entry, const Scope& scope) {
    std::string spelling;
    for (const auto& piece : entry) {
      const auto* placeholder = std::get_if<Expression>(&piece);
      spelling += placeholder != nullptr ? to_text(scope.evaluate(*placeholder))
                                         : std::get<std::string>(piece);
    }
    return spelling;
  }

  std::vector<std::byte> pack(const Argument& argument, const Scope& scope) const {
    const DType dtype = scope.recipe().dtype;
    const std::vector<std::size_t> starts = layout(argument, dtype);
    std::vector<std::byte> bytes(starts.back());
    for (std::size_t i = 0; i < argument.fields.size(); ++i) {
      const Field& field = argument.fields[i];
      const auto* pointer = std::get_if<Pointer>(&field);
      const std::uint64_t bits = pointer != nullptr
                                     ? address(*pointer, scope)
                                     : number_bits(scope, std::get<TypedExpression>(field));
      std::memcpy(&bytes[starts[i]], &bits, field_size(field, dtype));
    }
    return bytes;
  }

  DeviceAddress address(const Pointer& pointer, const Scope& scope) const {
    const DeviceAddress start = (*address_of_)(pointer.buffer);
    if (!pointer.offset) return start;
    const std::int64_t elements = element_count(scope, *pointer.offset);
    const Layout layout{{buffer_dtype(scope, pointer.buffer)}, is_packed(scope, pointer.buffer)};
    if (layout.is_packed && elements % 2 != 0)
      does_not_fit(*pointer.offset, elements, "whole bytes");
    return start == 0 ? 0 : start + layout.byte_of(elements);
  }

  const AddressOf* address_of_;
  std::int64_t steps_taken_ = 0;
  std::vector<PlannedLaunch> planned_;
};

}  // namespace

std::int64_t element_count(const Scope& scope, const Expression& expression) {
  return integer_between(scope, expression, 0, 1LL << 48, "a count of elements");
}

std::uint64_t number_bits(const Scope& scope, const TypedExpression& number) {
  const DType dtype = number.dtype.value_or(scope.recipe().dtype);
  if (is_float(dtype) || dtype == DType::e8m0) return float_bits(scope, number.expression, dtype);
  const bool is_signed = is_signed_integer(dtype);
  const int value_bits =
      dtype == DType::boolean ? 1 : std::min(width_of(dtype) - (is_signed ? 1 : 0), 63);
  const auto highest = static_cast<std::int64_t>((1ULL << value_bits) - 1);
  return integer_between(scope, number.expression, is_signed ? -highest - 1 : 0, highest,
                         name_of(dtype));
}

std::vector<PlannedLaunch> plan_launches(const Scope& scope, const AddressOf& address_of) {
  Planner planner(address_of);
  planner.add_steps(scope.manifest().steps, scope);
  return planner.take();
}

std::size_t argument_size(const Argument& argument, DType case_dtype) {
  return layout(argument, case_dtype).back();
}

}  // namespace halfcheck
