#include "selftest/machine.hpp"

#include <array>

namespace halfcheck {
namespace {

FloatFormat half_of(const FloatFormat& format) {
  if (format.bits() == 16) return format;
  return format.bits() > 16 ? formats::tf32 : formats::f16;
}

template <class Real>
Real flushed(Real x, const FloatFormat& format) {
  return std::abs(x) < format.min_normal() ? std::copysign(Real{0}, x) : x;
}

}  // namespace

Machine::Machine(const Arithmetic& math, const Problem& problem)
    : math_(math), problem_(problem), format_(format_of(problem.dtype)) {}

Floats Machine::load(std::string_view input) const {
  if (!problem_.has(input)) return {};
  const Tensor& tensor = problem_.input(input);
  Floats values(tensor.size());
  std::array<double, 1024> wide;
  for (std::size_t first = 0; first < values.size(); first += wide.size()) {
    const std::span part(wide.data(), std::min(wide.size(), values.size() - first));
    tensor.read(static_cast<std::int64_t>(first), part);
    std::ranges::copy(part, &values[first]);
  }
  if (math_.flushes_inputs) {
    for (float& x : values) x = flushed(x, format_);
  }
  if (math_.operands != Narrow::none) {
    for (float& x : values) x = narrowed(x, math_.operands);
  }
  return values;
}

std::vector<std::int64_t> Machine::load_indices(std::string_view input) const {
  const Tensor& tensor = problem_.input(input);
  std::vector<std::int64_t> indices(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) indices[i] = tensor.integer(i);
  return indices;
}

Tensor Machine::store(std::string_view output, FloatSpan values) const {
  Tensor out = Tensor::poisoned(problem_.output_type(output));
  if (std::ssize(values) != out.size())
    throw std::invalid_argument("values do not fill the output");
  const FloatFormat* format = info(out.dtype()).format;
  if (math_.store == Store::nearest) {
    std::array<double, 1024> wide;
    for (std::size_t first = 0; first < values.size(); first += wide.size()) {
      const FloatSpan part = values.subspan(first, std::min(wide.size(), values.size() - first));
      out.write(static_cast<std::int64_t>(first),
                {wide.begin(), std::ranges::copy(part, wide.begin()).out});
    }
    return out;
  }
  for (std::int64_t i = 0; i < out.size(); ++i) {
    if (!writes(i, out)) continue;
    if (format != nullptr) {
      out.set_bits(i, stored_bits(values[i], *format));
    } else {
      out.set(i, is_integer(out.dtype()) ? stored_integer(values[i]) : values[i]);
    }
  }
  return out;
}

bool Machine::writes(std::int64_t index, const Tensor& out) const {
  const auto cols = [&] { return out.shape().empty() ? 1 : out.shape().back(); };
  switch (math_.store) {
    case Store::tail_unwritten: return index < out.size() - out.size() % 8;
    case Store::unwritten_past_65535: return index < 65535;
    case Store::row_tails_unwritten: return index % cols() < cols() - cols() % 8;
    case Store::last_column_unwritten: return index % cols() < cols() - 1;
    case Store::rows_unwritten_past_264: return index / cols() < 264;
    case Store::rows_unwritten_past_65535: return index / cols() < 65535;
    case Store::columns_unwritten_past_1024: return index % cols() < 1024;
    case Store::columns_unwritten_past_65535: return index % cols() < 65535;
    default: return true;
  }
}

std::uint32_t Machine::stored_bits(double value, const FloatFormat& format) const {
  switch (math_.store) {
    case Store::truncating: return encode(value, format, {Rounding::toward_zero});
    case Store::ties_away: return encode(value, format, {Rounding::nearest_away});
    case Store::twice: {
      const double step = format.ulp(value) / 4;
      return encode(std::isfinite(value) ? std::nearbyint(value / step) * step : value, format);
    }
    case Store::flushing: return encode(flushed(value, format), format);
    case Store::saturating: return encode(value, format, {.overflow = Overflow::saturate});
    case Store::unsigned_zero: return encode(value == 0 ? 0 : value, format);
    default: return encode(value, format);
  }
}

double Machine::stored_integer(double value) const {
  if (math_.store == Store::truncating) return std::trunc(value);
  return math_.store == Store::ties_away ? std::round(value) : value;
}

float Machine::narrowed(float x, Narrow to) const {
  const auto in = [x](const FloatFormat& format) {
    return static_cast<float>(round_to(x, format));
  };
  switch (to) {
    case Narrow::dtype: return in(format_);
    case Narrow::half: return in(half_of(format_));
    case Narrow::f16: return in(formats::f16);
    case Narrow::bf16: return in(formats::bf16);
    case Narrow::tf32: return in(formats::tf32);
    case Narrow::f16_range: return std::abs(x) < 65520 ? x : in(formats::f16);
    default: return x;
  }
}

int Machine::direction(float result) const {
  if (math_.skew == Skew::mixed) {
    return (std::bit_cast<std::uint32_t>(result) * 2654435761U) >> 31 != 0 ? 1 : -1;
  }
  return math_.skew == Skew::none ? 0 : math_.skew == Skew::outward ? 1 : -1;
}

float Machine::moved(float rounded, int ulps) const {
  if (rounded == 0 || !std::isfinite(rounded)) return rounded;
  const std::int64_t code = std::bit_cast<std::int32_t>(std::abs(rounded));
  const auto magnitude = static_cast<std::int32_t>(std::clamp<std::int64_t>(
      code + std::int64_t{direction(rounded)} * ulps, 0, formats::f32.max_code()));
  return std::copysign(std::bit_cast<float>(magnitude), rounded);
}

float Machine::fast_exp(float x) const {
  const int ulps = 2 + static_cast<int>(1.173F * std::min(200.0F, std::abs(x)));
  return flushed(off_by(std::exp(double{x}), ulps), formats::f32);
}

float Machine::exp2(float x) const { return x == 0 ? 1 : off_by(std::exp2(double{x}), 2); }

float Machine::log(float x) const {
  const double result = std::log(double{x});
  if (!(x >= 0.5F && x <= 2)) return off_by(result, 3);
  return static_cast<float>(result + direction(x) * std::copysign(3.58e-7, result));
}

float Machine::sqrt(float x) const { return off_by(std::sqrt(x), 1); }
float Machine::rsqrt(float x) const { return off_by(1 / std::sqrt(double{x}), 2); }
float Machine::tanh(float x) const { return off_by(std::tanh(double{x}), 2); }
float Machine::erf(float x) const { return off_by(std::erf(double{x}), 2); }

}  // namespace halfcheck
