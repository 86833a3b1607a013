#include "emulator/inspect/tracer.hpp"
#include "emulator/instructions/float_lanes.hpp"

namespace halfcheck::emulator {
namespace {

// One scalar cvt. It travels in an instruction's `mode`.
struct Conversion {
  Type to;
  Type from;
  Rounding rounding;
  bool to_integral : 1;
  bool flushes : 1;
  bool saturates : 1;
  bool stays_finite : 1;
  bool rectifies : 1;
  std::uint8_t unused : 3;

  bool is_plain() const {
    return !to_integral && !flushes && !saturates && !stays_finite && !rectifies;
  }
};

// A packed type stands for one of its halves.
const FloatFormat& format_of(Type type) {
  switch (type) {
    case Type::f16: return formats::f16;
    case Type::bf16: return formats::bf16;
    case Type::tf32: return formats::tf32;
    case Type::e4m3x2: return formats::e4m3;
    case Type::e5m2x2: return formats::e5m2;
    case Type::e2m3x2: return formats::e2m3;
    case Type::e3m2x2: return formats::e3m2;
    case Type::e2m1x2: return formats::e2m1;
    default: return formats::f32;
  }
}

// Holds any 64-bit integer and any double.
using Exact = long double;

Exact value_of(std::uint64_t bits, const Conversion& conversion) {
  const Type type = conversion.from;
  if (type == Type::f64) return F64::load(bits);
  if (type == Type::f32) return F32::load(bits);
  if (ptx::is_float(type)) return decode(static_cast<std::uint32_t>(bits), format_of(type));
  const unsigned spare = 64 - 8 * ptx::size_of(type);
  if (ptx::is_signed(type)) return static_cast<std::int64_t>(bits << spare) >> spare;
  return bits << spare >> spare;
}

template <class T>
T integral(T value, Rounding rounding) {
  switch (rounding) {
    case Rounding::toward_zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

std::uint64_t to_integer(Exact value, const Conversion& conversion) {
  const unsigned bits = 8 * ptx::size_of(conversion.to);
  const bool is_signed = ptx::is_signed(conversion.to);
  if (std::isnan(value)) {
    if (conversion.from != Type::f64 && bits != 64) return 0;
    return (is_signed ? ~0ULL : 1ULL) << (bits - 1);
  }
  const Exact largest = ~0ULL >> (64 - bits + (is_signed ? 1 : 0));
  value = std::clamp(value, is_signed ? -largest - 1 : 0, largest);
  return is_signed ? static_cast<std::uint64_t>(static_cast<std::int64_t>(value))
                   : static_cast<std::uint64_t>(value);
}

// Only a 64-bit integer can be inexact. On the way to a narrower format it rounds to odd.
double to_double(Exact value, const Conversion& conversion) {
  const auto nearest = static_cast<double>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const double other = std::nextafter(nearest, nearest < value ? HUGE_VAL : -HUGE_VAL);
  if (conversion.to != Type::f64)
    return (std::bit_cast<std::uint64_t>(nearest) & 1) != 0 ? nearest : other;
  if (conversion.rounding == Rounding::nearest_even) return nearest;
  const bool downward = conversion.rounding == Rounding::down ||
                        (conversion.rounding == Rounding::toward_zero && value > 0);
  return downward ? std::min(nearest, other) : std::max(nearest, other);
}

std::uint64_t to_float(double value, const Conversion& conversion) {
  if (conversion.saturates) value = saturate(value);
  if (conversion.rectifies) value = relu(value);
  if (conversion.to == Type::f64) return F64::store(value);
  const std::uint32_t code = encode(
      value, format_of(conversion.to),
      {conversion.rounding, conversion.stays_finite ? Overflow::saturate : Overflow::standard});
  if (conversion.to == Type::tf32) return code << (formats::f32.bits() - formats::tf32.bits());
  return conversion.to == Type::f32 && conversion.flushes ? Flushed<F32>::flush(code) : code;
}

// Any conversion at all, a lane at a time.
void run_convert(const Instruction& instruction, Warp& warp) {
  const auto conversion = std::bit_cast<Conversion>(instruction.mode);
  for (const unsigned lane : Lanes{warp.active}) {
    Exact value = value_of(warp.get(instruction.operands[1], lane), conversion);
    if (conversion.to_integral) value = integral(static_cast<double>(value), conversion.rounding);
    warp.set(instruction.operands[0], lane,
             ptx::is_float(conversion.to) ? to_float(to_double(value, conversion), conversion)
                                          : to_integer(value, conversion));
  }
}

// The common conversions, vectorised.

template <class T>
constexpr auto cast = [](auto a) { return static_cast<T>(a); };

template <Rounding rounding>
constexpr auto to_integral = [](float a) { return integral(a, rounding); };

template <Rounding rounding>
constexpr auto to_s32 = [](float a) {
  const float whole = integral(a, rounding);
  const auto inside = static_cast<std::int32_t>(std::fabs(whole) < 0x1p31F ? whole : 0.0F);
  return inside | blend(whole >= 0x1p31F, INT32_MAX, 0) | blend(whole <= -0x1p31F, INT32_MIN, 0);
};

template <Rounding rounding>
Code integral_from_f32(Type to) {
  if (to == Type::s32) return lanewise<to_s32<rounding>, S32, F32>;
  return Among<F32>::unary<to_integral<rounding>>(to);
}

Code fast_code(Conversion conversion) {
  const auto [to, from] = std::pair(conversion.to, conversion.from);
  if (from == Type::f32 && to == from && conversion.saturates) {
    conversion.saturates = false;
    return conversion.is_plain() ? lanewise<saturate, F32, F32> : Code{};
  }
  if (from == Type::f32 && conversion.to_integral && !conversion.saturates) {
    if (conversion.rounding == Rounding::nearest_even)
      return integral_from_f32<Rounding::nearest_even>(to);
    if (conversion.rounding == Rounding::toward_zero)
      return integral_from_f32<Rounding::toward_zero>(to);
  }
  if (!conversion.is_plain() || conversion.rounding != Rounding::nearest_even) return {};
  if (to == Type::f32)
    return Among<F16, BF16, F64, S32, U32, S16, U16, S64, U64>::pick(
        from, []<class T> { return lanewise<cast<float>, F32, T>; });
  if (to == Type::f64)
    return Among<F32, S32, U32>::pick(from, []<class T> { return lanewise<cast<double>, F64, T>; });
  return from == Type::f32
             ? Among<F16, BF16>::pick(to, []<class T> { return lanewise<identity, T, F32>; })
             : Code{};
}

void emit_conversion(Decoder& d, Conversion conversion, Operand to, Operand from) {
  if (conversion.flushes && conversion.from == Type::f32) {
    from = flushed(d, from, Type::f32);
    conversion.flushes = false;
  }
  const Code fast = fast_code(conversion);
  d.emit(fast.baseline != nullptr ? fast : Code{run_convert}, {written(to), from}).mode =
      std::bit_cast<std::uint32_t>(conversion);
}

void emit_integer_conversion(Decoder& d, Type to, Type from) {
  Operand value = d.source(1, from);
  const Operand result = d.destination(0, to);
  if (ptx::size_of(to) >= 4) {
    if (ptx::size_of(to) == ptx::size_of(from)) {
      d.emit_copy(result, value);
    } else {
      d.emit(integer_cast(from, to), {result, value});
    }
    return;
  }
  if (ptx::size_of(from) != 4) value = d.compute(integer_cast(from, Type::u32), Type::u32, {value});
  d.emit(integer_cast(to, to), {result, value});
}

bool is_pair(Type type) {
  return type == Type::f16x2 || type == Type::bf16x2 || type >= Type::e4m3x2;
}

Type half_of(Type type) {
  if (type == Type::f16x2) return Type::f16;
  return type == Type::bf16x2 ? Type::bf16 : type;
}

Type bits_type(Type type) {
  if (ptx::size_of(type) == 1) return Type::b8;
  return ptx::size_of(type) == 2 ? Type::b16 : Type::b32;
}

// From two f32 values the first goes to the upper half.
void emit_pair_conversion(Decoder& d, Conversion conversion) {
  const auto [to, from] = std::pair(conversion.to, conversion.from);
  std::array halves{d.temporary(Type::b32), d.temporary(Type::b32)};
  if (from == Type::f32) {
    halves = {d.source(2, from), d.source(1, from)};
  } else if (is_pair(from)) {
    emit_unpack(d, halves, d.source(1, from), bits_type(from));
  } else {
    d.refuse("a packed result needs f32 or packed sources");
  }
  conversion.to = half_of(to);
  conversion.from = half_of(from);
  for (Operand& half : halves) {
    const Operand converted = d.temporary(Type::b32);
    emit_conversion(d, conversion, converted, std::exchange(half, converted));
  }
  emit_pack(d, d.destination(0, to), bits_type(to), halves);
}

// cvt.pack.sat: two s32 values, clamped, below the bits of a third.
void decode_pack(Decoder& d) {
  constexpr auto op = [](std::int32_t a, std::int32_t b, std::uint32_t rest, std::uint32_t width,
                         std::int32_t lowest) {
    const std::int32_t mask = (1 << width) - 1;
    const auto field = [=](std::int32_t x) {
      return static_cast<std::uint32_t>(std::clamp(x, lowest, lowest + mask) & mask);
    };
    return (rest << width | field(a)) << width | field(b);
  };
  d.take_one({"sat"});
  const unsigned kind = d.take_one({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  const unsigned width = 2U << kind / 2;
  const Type type = d.take_type({Type::s32});
  const Operand rest = width < 16 ? d.source(3, d.take_type({Type::b32})) : d.constant(0, type);
  d.emit(lane_by_lane<op, U32, S32, S32, U32, U32, S32>,
         {d.destination(0, type), d.source(1, type), d.source(2, type), rest,
          d.constant(width, type), d.constant(kind % 2 == 0 ? 0 : ~0U << (width - 1), type)});
}

Conversion take_conversion(Decoder& d) {
  constexpr std::array integral_modes{Rounding::nearest_even, Rounding::toward_zero, Rounding::down,
                                      Rounding::up};
  Conversion conversion{.to = d.take_type(), .from = d.take_type()};
  for (const Type type : {conversion.to, conversion.from}) {
    if (type <= Type::b64 || type == Type::u16x2 || type == Type::s16x2 || type == Type::f32x2)
      d.refuse("it does not convert these types");
  }
  if (conversion.from == Type::tf32 || (is_pair(conversion.from) && !is_pair(conversion.to)))
    d.refuse("it does not convert these types");
  if (const auto mode = ptx::is_float(conversion.from) ? d.take_any({"rni", "rzi", "rmi", "rpi"})
                                                       : std::nullopt) {
    conversion.to_integral = true;
    conversion.rounding = integral_modes[*mode];
  } else if (ptx::is_float(conversion.to)) {
    conversion.rounding =
        d.take("rna") ? Rounding::nearest_away : d.take_rounding().value_or(Rounding::nearest_even);
    conversion.stays_finite = d.take("satfinite");
    conversion.rectifies = d.take("relu");
  } else if (ptx::is_float(conversion.from)) {
    d.refuse("it needs an integer rounding modifier");
  }
  conversion.flushes = d.take("ftz");
  conversion.saturates = d.take("sat");
  return conversion;
}

void decode_cvt(Decoder& d) {
  if (d.take("pack")) {
    decode_pack(d);
    return;
  }
  const Conversion conversion = take_conversion(d);
  if (is_pair(conversion.to)) {
    emit_pair_conversion(d, conversion);
  } else if (!ptx::is_float(conversion.to) && conversion.is_plain()) {
    emit_integer_conversion(d, conversion.to, conversion.from);
  } else {
    emit_conversion(d, conversion, d.destination(0, conversion.to), d.source(1, conversion.from));
  }
}

constexpr auto opcodes = std::to_array<Opcode>({{"cvt", decode_cvt}});

}  // namespace

Code integer_cast(Type from, Type to) {
  return Words::pick(word_of(to), [from]<class Word> {
    return Among<U8, U16, U32, U64, S8, S16, S32, S64>::pick(
        as_number(from), []<class T> { return lanewise<identity, Word, T>; });
  });
}

std::optional<std::pair<Type, Type>> converted_types(const Instruction& instruction) {
  if (instruction.operand_count != 2 || instruction.mode == 0) return std::nullopt;
  const auto conversion = std::bit_cast<Conversion>(instruction.mode);
  return std::pair(conversion.to, conversion.from);
}

Opcodes convert_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
