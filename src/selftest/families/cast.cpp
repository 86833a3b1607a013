#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

using enum DType;
using enum Fault;

enum class Slip : std::uint8_t {
  none,
  clamps,
  ignores_saturate,
  nan_to_zero,
  payload_shifted_out,  // A NaN whose fraction has only low bits becomes infinite.
  nan_code_widened,     // e4m3's NaN is read as 480.
  through_f32,
  through_f16,
};

struct Switches {
  Arithmetic math;
  Slip slip = Slip::none;
  std::int64_t vector = 0;  // If set, only the elements after the last whole vector go wrong.
};

double source_value(const Tensor& x, std::int64_t i, double value, Slip slip) {
  switch (slip) {
    case Slip::nan_to_zero: return std::isnan(value) ? 0 : value;
    case Slip::payload_shifted_out:
      return std::isnan(value) && (x.bits(i) >> 16 & 0x7F) == 0 ? INFINITY : value;
    case Slip::nan_code_widened: return std::isnan(value) ? 480 : value;
    case Slip::through_f32: return static_cast<float>(value);
    case Slip::through_f16: return round_to(value, formats::f16);
    default: return value;
  }
}

// Rounds with the processor's own rounding to an integer, where the reference works on bits.
double nearest(double value, const FloatFormat& format) {
  if (!std::isfinite(value)) return value;
  const double step = format.ulp(value);
  return std::nearbyint(value / step) * step;
}

Tensor cast(const Problem& problem, const Switches& switches) {
  const Machine machine(switches.math, problem);
  const FloatFormat& format = format_of(problem.dtype);
  const Tensor& x = problem.input("x");
  const bool saturates = problem.flag("saturate");
  const std::int64_t sound_until = switches.vector > 0 ? x.size() - x.size() % switches.vector : 0;
  const std::vector<double> values = x.values();
  Tensor out = Tensor::poisoned(problem.output_type());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const Slip slip = i < sound_until ? Slip::none : switches.slip;
    double value = source_value(x, i, values[i], slip);
    if (slip == Slip::clamps || (saturates && slip != Slip::ignores_saturate)) {
      value = std::clamp(value, -format.max(), format.max());
    }
    if (i < sound_until || switches.math.store == Store::nearest) {
      out.set(i, nearest(value, format));
    } else if (machine.writes(i, out)) {
      out.set_bits(i, machine.stored_bits(value, format));
    }
  }
  return out;
}

// Faults of one element's conversion, on the path that `where`, `vector` and `when` describe.
void add_element_faults(VariantList<Switches>& list, const std::string& where, std::int64_t vector,
                        const std::string& when = "") {
  const std::vector<DType> with_nan = {f32, f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz};
  const std::vector<DType> narrower = {f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m3, e3m2, e2m1};
  const std::vector<DType> with_signed_zero = {f32, f16, bf16, e4m3, e5m2, e2m3, e3m2, e2m1};
  const auto add = [&](const std::string& name, Fault fault, Switches switches,
                       const std::vector<DType>& dtypes, Cause cause = Cause::none) {
    switches.vector = vector;
    list.faulty(where + name, fault, switches, {dtypes, when, cause});
  };
  add("truncates", rounding, {.math = {.store = Store::truncating}}, narrower, Cause::truncation);
  add("rounds ties away", rounding, {.math = {.store = Store::ties_away}}, narrower,
      Cause::wrong_rounding);
  add("flushes", special_value, {.math = {.store = Store::flushing}}, {}, Cause::flush_to_zero);
  add("loses zero's sign", special_value, {.math = {.store = Store::unsigned_zero}},
      with_signed_zero, Cause::special_value);
  add("clamps", special_value, {.slip = Slip::clamps}, with_nan);
  add("ignores saturate", missing_case, {.slip = Slip::ignores_saturate}, with_nan);
  add("turns NaN to zero", special_value, {.slip = Slip::nan_to_zero}, with_nan,
      Cause::special_value);
}

}  // namespace

std::vector<OpVariants> cast_variants() {
  VariantList<Switches> list("cast", cast);
  list.sound("nearest even", {});
  add_element_faults(list, "", 0);
  add_element_faults(list, "", 0, "offset");
  add_element_faults(list, "tail of 2 ", 2);
  add_element_faults(list, "tail of 8 ", 8, "n > 65535");
  list.add(unwritten_faults());
  list.faulty("rounds twice", rounding, {.math = {.store = Store::twice}},
              {.cause = Cause::wrong_rounding});
  list.faulty("through f32", rounding, {.slip = Slip::through_f32},
              {{f16, bf16, e4m3, e5m2, e2m1}, "from == 'f64'"});
  list.faulty("through f16", rounding, {.slip = Slip::through_f16},
              {{f32, bf16, e4m3, e5m2, e2m1}, "from == 'f32'"});
  list.faulty("NaN payload shifted out", special_value, {.slip = Slip::payload_shifted_out},
              {{f16, bf16, e5m2}, "from == 'f32'", Cause::special_value});
  list.faulty("NaN widened to 480", special_value, {.slip = Slip::nan_code_widened},
              {{f32, f16, bf16}, "from == 'e4m3'", Cause::special_value});
  return {list.take()};
}

}  // namespace halfcheck
