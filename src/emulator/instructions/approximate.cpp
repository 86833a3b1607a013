#include <numbers>

#include "emulator/instructions/float_lanes.hpp"

// The hardware's bits are not public. These give the exact value, rounded; or on request a value
// as far from it as the PTX ISA allows.
namespace halfcheck::emulator {
namespace {

double ulps(double count, double value) { return count * formats::f32.ulp(value); }

struct Exp2 {
  // Every softmax runs this, so it is a series that vectorises. It errs by under 2^-36.
  static double exact(double x) {
    constexpr double integer_shift = 0x1.8p52;
    const double low = x < -160 ? -160 : x;
    const double clamped = low > 160 ? 160 : low;
    const double shifted = clamped + integer_shift;
    const double t = (clamped - (shifted - integer_shift)) * std::numbers::ln2;
    const double t2 = t * t;
    const double t4 = t2 * t2;
    const double head = (1 + t) + t2 * (1.0 / 2 + t * (1.0 / 6));
    const double middle = (1.0 / 24 + t * (1.0 / 120)) + t2 * (1.0 / 720 + t * (1.0 / 5040));
    const double series = head + t4 * (middle + t4 * (1.0 / 40320 + t * (1.0 / 362880)));
    return series * std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023) << 52);
  }
  static double limit(double y) { return ulps(2, y); }
};

struct Log2 {
  static double exact(double x) { return std::log2(x); }
  static double limit(double y) { return 0x1p-22 * std::max(1.0, std::fabs(y)); }
};

struct Sine {
  static double exact(double x) { return std::sin(x); }
  static double limit(double /*y*/) { return 0x1p-21 * std::numbers::sqrt2; }
};

struct Cosine : Sine {
  static double exact(double x) { return std::cos(x); }
};

struct Tanh {
  static double exact(double x) { return std::tanh(x); }
  static double limit(double y) { return 0x1p-11 * std::fabs(y); }
};

struct Reciprocal {
  static double exact(double x) { return 1 / x; }
  static double limit(double y) { return ulps(1, y); }
};

struct Root {
  static double exact(double x) { return std::sqrt(x); }
  static double limit(double y) { return 0x1p-23 * y; }
};

struct ReciprocalRoot {
  static double exact(double x) { return 1 / std::sqrt(x); }
  static double limit(double y) { return std::exp2(-22.9) * y; }
};

struct FullQuotient {
  static double exact(double a, double b) { return a / b; }
  static double limit(double y) { return ulps(2, y); }
};

// It multiplies by a reciprocal, which is zero for the largest divisors.
struct Quotient : FullQuotient {
  static double exact(double a, double b) {
    return a / (std::fabs(b) > 0x1p126 ? b * HUGE_VAL : b);
  }
};

// The farthest f32 within the limit, on a side that the value's bits pick. A result that f32 holds
// exactly stays exact, which covers the special values that the ISA lists.
float farthest(double exact, double limit, bool at_most_one) {
  const auto nearest = static_cast<float>(exact);
  if (nearest == exact || !std::isnormal(nearest)) return nearest;
  const bool upward = (bits_of(nearest) * 0x9E3779B1U) >> 31 != 0;
  const auto far = static_cast<float>(round_to(upward ? exact + limit : exact - limit, formats::f32,
                                               {upward ? Rounding::down : Rounding::up}));
  return at_most_one ? std::clamp(far, -1.0F, 1.0F) : far;
}

template <class F>
constexpr auto rounded = [](auto... x) { return static_cast<float>(F::exact(x...)); };

template <class F>
constexpr auto for_narrowing = [](float x) { return round_to_odd(F::exact(x)); };

template <class F>
constexpr auto worst = [](auto... x) {
  const double exact = F::exact(x...);
  return farthest(exact, F::limit(exact), std::is_same_v<F, Tanh> || std::is_base_of_v<Sine, F>);
};

template <class F, class Lane, class... More>
Code f32_code(const Decoder& d) {
  return d.options().worst_approximations ? lane_by_lane<worst<F>, Lane, Lane, More...>
                                          : lanewise<rounded<F>, Lane, Lane, More...>;
}

template <class F>
void decode_f32(Decoder& d) {
  const Type type = d.take_type({Type::f32});
  d.emit_simple(d.take("ftz") ? f32_code<F, Flushed<F32>>(d) : f32_code<F, F32>(d), type, {type});
}

struct FlushableBF16 : BF16 {
  static constexpr std::uint32_t sign = 0x8000;
  static constexpr std::uint32_t exponent = 0x7F80;
};

template <class F>
void decode_f32_or_narrow(Decoder& d) {
  if (d.peek_type() == Type::f32) {
    decode_f32<F>(d);
    return;
  }
  const Type type = d.take_type();
  constexpr auto make = []<class T> { return lane_by_lane<for_narrowing<F>, T, T>; };
  using FlushedBF16 = Flushed<FlushableBF16>;
  d.emit_simple(d.take("ftz")
                    ? Among<FlushedBF16, Packed<FlushedBF16, Type::bf16x2>>::pick(type, make)
                    : Among<F16, F16x2, BF16, BF16x2>::pick(type, make),
                type, {type});
}

// With .ftz, only the upper 32 bits of the operand and the result count.
struct UpperF64 : F64 {
  static Bits keep(Bits bits) {
    return bits & ((bits & 0x7FFULL << 52) == 0 ? 1ULL << 63 : ~0ULL << 32);
  }
  static double load(Bits bits) { return F64::load(keep(bits)); }
  static Bits store(double value) { return keep(F64::store(value)); }
};

template <class F>
void decode_f32_or_f64(Decoder& d) {
  if (!d.take("f64")) {
    decode_f32<F>(d);
    return;
  }
  d.emit_simple(
      d.take("ftz") ? lane_by_lane<F::exact, UpperF64, UpperF64> : lane_by_lane<F::exact, F64, F64>,
      Type::f64, {Type::f64});
}

template <class F>
void decode_quotient(Decoder& d) {
  const Type type = d.take_type({Type::f32});
  d.emit_simple(
      d.take("ftz") ? f32_code<F, Flushed<F32>, Flushed<F32>>(d) : f32_code<F, F32, F32>(d), type,
      {type, type});
}

template <auto decode>
void approximate(Decoder& d) {
  d.take_one({"approx"});
  decode(d);
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"ex2", approximate<decode_f32_or_narrow<Exp2>>},
    {"tanh", approximate<decode_f32_or_narrow<Tanh>>},
    {"lg2", approximate<decode_f32<Log2>>},
    {"sin", approximate<decode_f32<Sine>>},
    {"cos", approximate<decode_f32<Cosine>>},
    {"rsqrt", approximate<decode_f32_or_f64<ReciprocalRoot>>},
});

}  // namespace

void decode_approximate_divide(Decoder& d, bool full_range) {
  (full_range ? decode_quotient<FullQuotient> : decode_quotient<Quotient>)(d);
}
void decode_approximate_reciprocal(Decoder& d) { decode_f32_or_f64<Reciprocal>(d); }
void decode_approximate_root(Decoder& d) { decode_f32<Root>(d); }

Opcodes approximate_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
