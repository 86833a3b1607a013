#include "ops/declared/distribution.hpp"

#include <fmt/format.h>

#include <numeric>

#include "inputs/index_patterns.hpp"
#include "inputs/values.hpp"
#include "support/expression.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Kind = Distribution::Kind;

struct KindInfo {
  std::string name;
  std::vector<std::string> required;
  Values others;  // With their defaults.
};

const std::vector<KindInfo>& kinds() {
  static const std::vector<KindInfo> table = {
      {"finite"},
      {"nonnegative"},
      {"positive"},
      {"normal", {}, {{"mean", 0.0}, {"std", 1.0}}},
      {"uniform", {}, {{"low", 0.0}, {"high", 1.0}}},
      {"constant", {"value"}},
      {"every_value"},
      {"integers", {"high"}, {{"low", 0.0}, {"padding", {}}}},
      {"distinct", {"high"}, {{"low", 0.0}, {"padding", {}}, {"per_row", false}}},
      {"sorted", {"high"}, {{"low", 0.0}}},
      {"lengths", {"max"}, {{"min", 1.0}}},
      {"prefix_sums", {}, {{"total", {}}, {"max_step", {}}, {"min_step", 0.0}}},
  };
  return table;
}

const KindInfo& info_of(Kind kind) { return kinds()[static_cast<std::size_t>(kind)]; }

// A distribution's parameters in one case.
class Parameters {
 public:
  Parameters(const Distribution& values, const Case& recipe) : values_(values), recipe_(recipe) {}

  bool has(const std::string& name) const { return values_.parameters.contains(name); }

  double real(const std::string& name) const {
    if (!has(name)) return to_real(info_of(values_.kind).others.at(name));
    return to_real(Expression(values_.parameters.at(name)).evaluate([&](std::string_view each) {
      return recipe_.kernel_value(each);
    }));
  }

  std::int64_t integer(const std::string& name) const {
    const double value = real(name);
    if (std::abs(value) <= 0x1p53) return std::llround(value);
    throw InputError(fmt::format("{} is {}, but the limit is 2^53", name, value));
  }

  // Of the elements, or for prefix sums, of their steps.
  Interval range() const {
    if (values_.kind == Kind::lengths) return {integer("min"), integer("max")};
    if (values_.kind != Kind::prefix_sums) return {integer("low"), integer("high") - 1};
    return {integer("min_step"), integer(has("max_step") ? "max_step" : "total")};
  }

  // How many elements are drawn together.
  std::int64_t run_length(const TensorType& type) const {
    const bool is_by_row =
        values_.kind == Kind::distinct ? real("per_row") != 0 : values_.kind != Kind::lengths;
    return is_by_row && !type.shape.empty() ? type.shape.back() : type.element_count();
  }

 private:
  const Distribution& values_;
  const Case& recipe_;
};

void draw_run(Kind kind, const Parameters& given, std::span<std::int64_t> run,
              const Random& random) {
  if (kind == Kind::distinct) return draw_distinct(run, given.range(), random);
  if (kind == Kind::sorted) return draw_sorted(run, given.range(), random);
  if (kind == Kind::lengths) return draw_lengths(run, given.range(), random);
  if (given.has("total")) {
    draw_parts(run.subspan(1), given.range(), given.integer("total"), random);
  } else {
    draw_lengths(run.subspan(1), given.range(), random);
  }
  std::partial_sum(run.begin(), run.end(), run.begin());
}

CellValue structured(Kind kind, const Parameters& given, const TensorType& type,
                     const Random& random) {
  std::vector<std::int64_t> all(type.element_count());
  const std::int64_t length = given.run_length(type);
  for (std::int64_t first = 0; first < std::ssize(all); first += length) {
    draw_run(kind, given, std::span(all).subspan(first, length),
             random.stream(std::to_string(first)));
  }
  return [all = std::move(all)](const Cell& cell) { return static_cast<double>(all[cell.index]); };
}

CellValue unstructured(Kind kind, const Parameters& given, DType dtype) {
  if (kind == Kind::constant) return [value = given.real("value")](const Cell&) { return value; };
  if (kind == Kind::normal) {
    return [mean = given.real("mean"), deviation = given.real("std"), dtype](const Cell& cell) {
      return within(mean + deviation * normal_cell(cell), dtype);
    };
  }
  return [=, low = given.real("low"),
          span = given.real("high") - given.real("low")](const Cell& cell) {
    if (kind == Kind::uniform) return within(low + span * cell.draw().uniform(), dtype);
    return low + static_cast<double>(cell.draw().below(std::llround(span)));
  };
}

void fill_every_code(InputBuilder& in, const std::string& input, DType dtype) {
  in.fill_bits(input, [=](const Cell& cell) -> std::uint64_t {
    if (info(dtype).format != nullptr || dtype == DType::f64) {
      const std::uint32_t code = code_at(cell.index, cell.draw(), cell.format);
      return dtype == DType::f64 ? encode(decode(code, cell.format), dtype) : code;
    }
    // Multiplying by an odd number permutes the codes of any width.
    const std::uint64_t code = static_cast<std::uint64_t>(cell.index) * 0x9E3779B97F4A7C15;
    return code & (~std::uint64_t{0} >> (64 - (dtype == DType::boolean ? 1 : width_of(dtype))));
  });
}

}  // namespace

std::string read_expression(const JsonInput& json, const Op& op) {
  std::string text = to_text(json.scalar());
  json.locate([&] {
    const auto known = joined(names_of(op.dimensions), names_of(op.attributes));
    for (const std::string& name : Expression(text).names()) {
      if (std::ranges::count(known, name) == 0)
        throw InputError(unknown_name("dimension or attribute", name, known));
    }
  });
  return text;
}

Distribution Distribution::read(const JsonInput& json, const Op& op) {
  const JsonInput name = json.is_text() ? json : json.at("kind");
  Distribution found{name.locate(
      [&] { return static_cast<Kind>(index_among("kind", name.text(), names_of(kinds()))); })};
  std::vector<std::string> keys = info_of(found.kind).required;
  for (const std::string& key : keys) json.at(key);
  for (const auto& other : info_of(found.kind).others) keys.push_back(other.first);
  if (!json.is_text()) {
    json.allow_keys(joined({"kind"}, keys));
    for (const std::string& key : keys) {
      if (const auto given = json.find(key)) found.parameters[key] = read_expression(*given, op);
    }
  }
  if (found.kind == Kind::prefix_sums && !found.parameters.contains("total") &&
      !found.parameters.contains("max_step"))
    json.fail("prefix sums need a 'total', a 'max_step' or both");
  return found;
}

std::optional<Shortage> Distribution::shortage(const Case& recipe, const Operand& input) const {
  if (kind < Kind::distinct || !recipe.has(input.name)) return std::nullopt;
  const Parameters given(*this, recipe);
  const auto [least, most] = given.range();
  const std::int64_t count = given.run_length(recipe.type_of(input));
  const auto short_of = [&](const std::string& parameter, double needed) {
    return Shortage{fmt::format("the {} values of {} need {} to be at least {}, but it is {}",
                                info_of(kind).name, input.name, parameters.at(parameter), needed,
                                given.integer(parameter)),
                    parameters.at(parameter)};
  };
  if (count == 0) return std::nullopt;
  if (kind != Kind::prefix_sums) {
    const std::int64_t needed = least + (kind == Kind::distinct ? count - 1 : 0);
    if (most >= needed) return std::nullopt;
    return kind == Kind::lengths ? short_of("max", needed) : short_of("high", needed + 1);
  }
  if (least < 0) throw InputError("min_step must not be negative");
  if (given.has("max_step") && most < least) return short_of("max_step", least);
  if (!given.has("total")) return std::nullopt;
  const auto steps = static_cast<double>(count - 1);
  const double total = given.real("total");
  if (total < steps * least) return short_of("total", steps * least);
  if (total <= steps * most) return std::nullopt;
  if (count > 1) return short_of("max_step", std::ceil(total / steps));
  return Shortage{fmt::format("{} has no step to reach its total", input.name),
                  input.shape.empty() ? "1" : input.shape.back()};
}

void Distribution::fill(InputBuilder& in, const std::string& input) const {
  if (!in.problem().has(input)) return;
  const TensorType type = in.tensor(input).type();
  if (follows_patterns()) {
    fill_ordinary(in, input);
    return confine(in, input);
  }
  if (kind == Kind::every_value) return fill_every_code(in, input, type.dtype);
  if (const auto lack = shortage(in.problem(), *in.problem().op->find_input(input)))
    throw InputError(lack->message);
  const Parameters given(*this, in.problem());
  const CellValue value = kind >= Kind::distinct ? structured(kind, given, type, in.random(input))
                                                 : unstructured(kind, given, type.dtype);
  if (!given.has("padding")) return in.fill(input, value);
  in.fill(input, [&, padding = given.real("padding")](const Cell& cell) {
    const bool is_padding = cell.index == 2 || (cell.index > 2 && cell.draw().uniform() < 0.25);
    return is_padding ? padding : value(cell);
  });
}

void Distribution::confine(InputBuilder& in, const std::string& input) const {
  if (!follows_patterns() || !in.problem().has(input)) return;
  in.fill(input, [&, before = in.tensor(input)](const Cell& cell) {
    double x = before.at(cell.index);
    if (!std::isfinite(x)) x = x < 0 ? -cell.format.max_exact_integer() : 1;
    if (kind == Kind::finite) return x;
    x = within(std::abs(x), before.dtype());
    if (kind == Kind::nonnegative) return x;
    // The root of f32's smallest normal value, so that dividing by it does not overflow.
    return std::max(x, is_float(before.dtype()) ? std::max(cell.format.min_normal(), 0x1p-63) : 1);
  });
}

bool Distribution::reaches_zero(const Case& recipe) const {
  const Parameters given(*this, recipe);
  return kind == Kind::uniform && given.real("low") <= 0 && given.real("high") > 0;
}

std::optional<double> Distribution::exact_factor(const Case& recipe) const {
  const Parameters given(*this, recipe);
  if (kind == Kind::constant) {
    int exponent = 0;
    const double value = given.real("value");
    return std::abs(std::frexp(value, &exponent)) == 0.5 ? std::optional(value) : std::nullopt;
  }
  if (kind != Kind::uniform) return std::nullopt;
  const double low = given.real("low");
  const double high = given.real("high");
  if (!(high > 0)) return std::nullopt;
  double factor = 1;
  while (factor >= high) factor /= 2;
  while (factor < low && factor < high) factor *= 2;
  return factor < high ? std::optional(factor) : std::nullopt;
}

void Distribution::check(const Problem& problem, const std::string& input) const {
  if (kind < Kind::distinct || !problem.has(input)) return;
  const Parameters given(*this, problem);
  const Tensor& stored = problem.input(input);
  const auto [least, most] = given.range();
  const std::int64_t length = given.run_length(stored.type());
  const double padding = given.has("padding") ? given.real("padding") : NAN;
  const double total = given.has("total") ? given.real("total") : INFINITY;
  for (std::int64_t i = 0; i < stored.size(); ++i) {
    const double value = stored.at(i);
    const bool is_first = i % length == 0;
    double low = kind == Kind::sorted && !is_first ? stored.at(i - 1) : least;
    double high = most;
    if (kind == Kind::prefix_sums) {
      low = is_first ? 0 : stored.at(i - 1) + least;
      high = is_first ? 0 : std::min(stored.at(i - 1) + most, total);
    }
    if ((low <= value && value <= high) || value == padding) continue;
    throw InputError(fmt::format("{}{} is {}, but as {} values it must be from {} to {}", input,
                                 to_text(coordinates(i, stored.shape())), value, info_of(kind).name,
                                 low, high));
  }
}

void fill_ordinary(InputBuilder& in, const std::string& input) {
  if (!in.problem().has(input)) return;
  const DType dtype = in.tensor(input).dtype();
  if (is_float(dtype) && width_of(dtype) >= 8) return in.fill(input, normal_cell);
  in.fill(input, [=](const Cell& cell) {
    // Spread over the few values that these formats have.
    if (is_float(dtype)) return within(normal_cell(cell) * cell.format.max() / 3, dtype);
    if (dtype == DType::e8m0) return power_of_two(static_cast<int>(cell.draw().below(7)) - 4);
    const double least = std::max(lowest_value(dtype), -1024.0);
    const double count = std::min(largest_value(dtype), 1023.0) - least + 1;
    return least + static_cast<double>(cell.draw().below(std::llround(count)));
  });
}

}  // namespace halfcheck
