#include "emulator/decode/kernel_builder.hpp"
#include "emulator/instructions/lanes.hpp"

namespace halfcheck::emulator {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

using U16x2 = Packed<U16, Type::u16x2>;
using S16x2 = Packed<S16, Type::s16x2>;

template <class T>
auto widen(T a) {
  using Signed = std::conditional_t<sizeof(T) == 8, Int128, std::int64_t>;
  using Unsigned = std::conditional_t<sizeof(T) == 8, Uint128, std::uint64_t>;
  return static_cast<std::conditional_t<std::is_signed_v<T>, Signed, Unsigned>>(a);
}

std::int32_t clamp_to_s32(std::int64_t a) {
  return static_cast<std::int32_t>(std::clamp<std::int64_t>(a, INT32_MIN, INT32_MAX));
}

constexpr auto multiply_add = [](auto a, auto b, auto c) { return a * b + c; };
constexpr auto multiply_wide = [](auto a, auto b) { return widen(a) * widen(b); };
constexpr auto multiply_high = [](auto a, auto b) {
  return widen(a) * widen(b) >> bits_in<decltype(a)>;
};
constexpr auto add_saturating = [](std::int64_t a, std::int64_t b) { return clamp_to_s32(a + b); };
constexpr auto subtract_saturating = [](std::int64_t a, std::int64_t b) {
  return clamp_to_s32(a - b);
};
constexpr auto negate = [](auto a) { return 0 - a; };
constexpr auto absolute = [](auto a) {
  const auto bits = static_cast<std::make_unsigned_t<decltype(a)>>(a);
  return a < 0 ? 0 - bits : bits;
};

// Division by zero is unspecified; GPUs give all ones.
constexpr auto divide = [](auto a, auto b) -> decltype(a) {
  using T = decltype(a);
  if (b == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && b == static_cast<T>(-1))
    return static_cast<T>(0 - static_cast<std::uint64_t>(a));
  return a / b;
};
constexpr auto modulo = [](auto a, auto b) -> decltype(a) {
  using T = decltype(a);
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a % b;
};

Type take_integer_type(Decoder& d) {
  return d.take_type({Type::u16, Type::u32, Type::u64, Type::s16, Type::s32, Type::s64});
}

// Operands: the result, the carry out, a, b, and the carry in.
template <class Bits, bool subtracts>
void run_with_carry(const Instruction& instruction, Warp& warp) {
  const Operand* operands = instruction.operands;
  for (const unsigned lane : Lanes{warp.active}) {
    const Uint128 a = warp.get(operands[2], lane);
    const Uint128 b = Uint128{warp.get(operands[3], lane)} + (warp.get(operands[4], lane) & 1);
    const Uint128 result = subtracts ? a - b : a + b;
    warp.set(operands[0], lane, static_cast<Bits>(result));
    warp.set(operands[1], lane, static_cast<Bits>(result >> bits_in<Bits>) & 1);
  }
}

struct Carry {
  bool in;
  bool out;
  bool any() const { return in || out; }
};

template <bool subtracts>
void emit_with_carry(Decoder& d, Type type, Carry carry, Operand a, Operand b) {
  if (ptx::size_of(type) < 4) d.refuse("a carry needs 32 or 64 bits");
  const Operand flag = d.kernel().carry_flag();
  d.emit(Words::pick(word_of(type),
                     []<class T> { return Code{run_with_carry<typename T::Bits, subtracts>}; }),
         {d.destination(0, type), written(carry.out ? flag : d.temporary(Type::u32)), a, b,
          carry.in ? flag : d.constant(0, Type::u32)});
}

template <bool subtracts, bool carries_in>
void decode_add(Decoder& d) {
  if (!subtracts && !carries_in && d.take_any({"u16x2", "s16x2"})) {
    d.emit_simple(lanewise<add, U16x2, U16x2, U16x2>, Type::u32, {Type::u32, Type::u32});
    return;
  }
  const Type type = take_integer_type(d);
  if (const Carry carry{carries_in, d.take("cc")}; carry.any()) {
    emit_with_carry<subtracts>(d, type, carry, d.source(1, type), d.source(2, type));
  } else if (d.take("sat")) {
    d.emit_simple(subtracts ? Among<S32>::binary<subtract_saturating>(type)
                            : Among<S32>::binary<add_saturating>(type),
                  type, {type, type});
  } else {
    d.emit_simple(
        subtracts ? Words::binary<subtract>(word_of(type)) : Words::binary<add>(word_of(type)),
        type, {type, type});
  }
}

struct Product {
  Code code;
  Type factor;
  Type result = factor;
  bool is_low = false;
};

Product take_product(Decoder& d) {
  const Type type = take_integer_type(d);
  switch (d.take_one({"lo", "hi", "wide"})) {
    case 0: return {Words::binary<multiply>(word_of(type)), type, type, true};
    case 1: return {Integers::binary<multiply_high>(type), type};
    default:
      if (ptx::size_of(type) == 2)
        return {
            Among<U16, S16>::pick(type, []<class T> { return lanewise<multiply_wide, U32, T, T>; }),
            type, Type::u32};
      return {
          Among<U32, S32>::pick(type, []<class T> { return lanewise<multiply_wide, U64, T, T>; }),
          type, Type::u64};
  }
}

template <unsigned shift>
constexpr auto multiply_24 = [](auto a, auto b) {
  using T = decltype(a);
  const auto low_24 = [](T x) { return widen(static_cast<T>(static_cast<T>(x << 8) >> 8)); };
  return low_24(a) * low_24(b) >> shift;
};

Product take_product_24(Decoder& d) {
  const Type type = d.take_type({Type::u32, Type::s32});
  using Types = Among<U32, S32>;
  return {d.take_one({"lo", "hi"}) == 0 ? Types::binary<multiply_24<0>>(type)
                                        : Types::binary<multiply_24<16>>(type),
          type};
}

template <auto take>
void decode_mul(Decoder& d) {
  const Product product = take(d);
  d.emit_simple(product.code, product.result, {product.factor, product.factor});
}

template <auto take, bool carries_in>
void decode_mad(Decoder& d) {
  const auto [code, factor, type, is_low] = take(d);
  const Carry carry{carries_in, d.take("cc")};
  if (is_low && !carry.any()) {
    d.emit_simple(Words::ternary<multiply_add>(word_of(type)), type, {type, type, type});
    return;
  }
  const Operand product = d.compute(code, type, {d.source(1, factor), d.source(2, factor)});
  if (carry.any()) {
    emit_with_carry<false>(d, type, carry, product, d.source(3, type));
    return;
  }
  d.emit(
      d.take("sat") ? Among<S32>::binary<add_saturating>(type) : Words::binary<add>(word_of(type)),
      {d.destination(0, type), product, d.source(3, type)});
}

template <auto op>
void decode_division(Decoder& d) {
  const Type type = take_integer_type(d);
  d.emit_simple(Integers::pick(type, []<class T> { return lane_by_lane<op, T, T, T>; }), type,
                {type, type});
}

template <auto op>
void decode_extremum(Decoder& d) {
  constexpr auto with_relu = [](auto a, auto b) { return maximum(op(a, b), decltype(a){0}); };
  const Type type = d.take_type();
  d.emit_simple(d.take("relu")
                    ? Among<S32, S16x2>::binary<with_relu>(type)
                    : Among<U16, U32, U64, S16, S32, S64, U16x2, S16x2>::binary<op>(type),
                type, {type, type});
}

void decode_neg(Decoder& d) {
  const Type type = d.take_type({Type::s16, Type::s32, Type::s64});
  d.emit_simple(Words::unary<negate>(word_of(type)), type, {type});
}

void decode_abs(Decoder& d) {
  const Type type = d.take_type();
  d.emit_simple(Among<S16, S32, S64>::unary<absolute>(type), type, {type});
}

constexpr auto add_distance = [](auto a, auto b, auto c) {
  return widen(c) + widen(maximum(a, b)) - widen(minimum(a, b));
};

void decode_sad(Decoder& d) {
  const Type type = take_integer_type(d);
  d.emit_simple(
      Integers::pick(type, []<class T> { return lane_by_lane<add_distance, T, T, T, T>; }), type,
      {type, type, type});
}

// Field `index` of `count`, extended by the sign of its type.
template <class T>
std::uint32_t field(T packed, unsigned index, unsigned count) {
  const unsigned width = 32 / count;
  return static_cast<T>(packed << (32 - width * (index + 1))) >> (32 - width);
}

template <unsigned count, unsigned first_byte>
constexpr auto dot_product = [](auto a, auto b, std::uint32_t sum) {
  for (unsigned i = 0; i < count; ++i) sum += field(a, i, count) * field(b, first_byte + i, 4);
  return sum;
};

template <auto op>
void decode_dot(Decoder& d) {
  const Type a = d.take_type();
  const Type b = d.take_type();
  using Types = Among<U32, S32>;
  d.emit_simple(Types::pick(a,
                            [b]<class A> {
                              return Types::pick(
                                  b, []<class B> { return lane_by_lane<op, U32, A, B, U32>; });
                            }),
                Type::u32, {a, b, Type::u32});
}

void decode_dp2a(Decoder& d) {
  (d.take_one({"lo", "hi"}) == 0 ? decode_dot<dot_product<2, 0>>
                                 : decode_dot<dot_product<2, 2>>)(d);
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"add", decode_add<false, false>},
    {"addc", decode_add<false, true>},
    {"sub", decode_add<true, false>},
    {"subc", decode_add<true, true>},
    {"mul", decode_mul<take_product>},
    {"mul24", decode_mul<take_product_24>},
    {"mad", decode_mad<take_product, false>},
    {"madc", decode_mad<take_product, true>},
    {"mad24", decode_mad<take_product_24, false>},
    {"div", decode_division<divide>},
    {"rem", decode_division<modulo>},
    {"min", decode_extremum<minimum>},
    {"max", decode_extremum<maximum>},
    {"neg", decode_neg},
    {"abs", decode_abs},
    {"sad", decode_sad},
    {"dp4a", decode_dot<dot_product<4, 0>>},
    {"dp2a", decode_dp2a},
});

}  // namespace

Opcodes integer_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
