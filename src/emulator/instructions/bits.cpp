#include "emulator/instructions/lanes.hpp"

namespace halfcheck::emulator {
namespace {

using std::uint32_t;
using std::uint64_t;

constexpr auto bit_not = [](auto a) { return ~a; };

template <auto op, std::size_t... source>
void run_on_predicates(const Instruction& instruction, Warp& warp) {
  warp.set_predicate(instruction.operands[0], op(warp.predicate(instruction.operands[source])...));
}

Type take_logical_type(Decoder& d) {
  return d.take_type({Type::pred, Type::b16, Type::b32, Type::b64});
}

template <auto op>
void decode_logical(Decoder& d) {
  const Type type = take_logical_type(d);
  d.emit_simple(
      type == Type::pred ? Code{run_on_predicates<op, 1, 2>} : Words::binary<op>(word_of(type)),
      type, {type, type});
}

void decode_not(Decoder& d) {
  const Type type = take_logical_type(d);
  d.emit_simple(type == Type::pred ? predicate_not() : Words::unary<bit_not>(word_of(type)), type,
                {type});
}

void decode_cnot(Decoder& d) {
  constexpr auto op = [](auto a) { return a == 0 ? 1 : 0; };
  const Type type = d.take_type({Type::b16, Type::b32, Type::b64});
  d.emit_simple(Among<U16, U32, U64>::unary<op>(as_number(type)), type, {type});
}

void decode_lop3(Decoder& d) {
  constexpr auto op = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
    const auto entry = [=](unsigned row) { return 0 - (table >> row & 1); };
    const auto pick = [](uint32_t by, uint32_t one, uint32_t zero) {
      return (by & one) | (~by & zero);
    };
    const auto half = [=](unsigned row) {
      return pick(b, pick(c, entry(row + 3), entry(row + 2)), pick(c, entry(row + 1), entry(row)));
    };
    return pick(a, half(4), half(0));
  };
  const Type type = d.take_type({Type::b32});
  d.emit_simple(lanewise<op, U32, U32, U32, U32, U32>, type, {type, type, type, type});
}

// A count past the width shifts every bit out.
constexpr auto shift_left = [](auto a, uint32_t count) {
  using T = decltype(a);
  return blend<T>(count < bits_in<T>, a << (static_cast<T>(count) % bits_in<T>), 0);
};
constexpr auto shift_right = [](auto a, uint32_t count) {
  using T = std::common_type_t<decltype(a), int>;
  const T shifted =
      static_cast<T>(a) >> static_cast<T>(count < bits_in<T> ? count : bits_in<T> - 1);
  return std::is_signed_v<T> ? shifted : blend<T>(count < bits_in<T>, shifted, 0);
};

void decode_shl(Decoder& d) {
  const Type type = d.take_type({Type::b16, Type::b32, Type::b64});
  d.emit_simple(Words::pick(word_of(type), []<class T> { return lanewise<shift_left, T, T, U32>; }),
                type, {type, Type::u32});
}

void decode_shr(Decoder& d) {
  const Type type = d.take_type();
  d.emit_simple(
      Integers::pick(as_number(type), []<class T> { return lanewise<shift_right, T, T, U32>; }),
      type, {type, Type::u32});
}

template <bool clamps>
uint32_t limited(uint32_t count) {
  return clamps ? std::min(count, 32U) : count % 32;
}

bool clamps(Decoder& d) { return d.take_one({"wrap", "clamp"}) == 1; }

template <bool left, bool clamp>
constexpr Code funnel_shift = lanewise<[](uint32_t low, uint32_t high, uint32_t count) {
  const uint32_t right = left ? 32 - limited<clamp>(count) : limited<clamp>(count);
  return shift_right(low, right) | shift_left(high, 32 - right);
},
                                       U32, U32, U32, U32>;

void decode_shf(Decoder& d) {
  constexpr std::array codes{funnel_shift<false, false>, funnel_shift<false, true>,
                             funnel_shift<true, false>, funnel_shift<true, true>};
  const Type type = d.take_type({Type::b32});
  const unsigned left = d.take_one({"r", "l"});
  d.emit_simple(codes[2 * left + (clamps(d) ? 1 : 0)], type, {type, type, type});
}

template <class T>
T low_bits(uint32_t count) {
  return ~shift_left(~T{0}, count);
}

template <bool clamp>
constexpr auto bit_mask = [](uint32_t start, uint32_t width) {
  return shift_left(low_bits<uint32_t>(limited<clamp>(width)), limited<clamp>(start));
};

void decode_bmsk(Decoder& d) {
  const Type type = d.take_type({Type::b32});
  d.emit_simple(clamps(d) ? lanewise<bit_mask<true>, U32, U32, U32>
                          : lanewise<bit_mask<false>, U32, U32, U32>,
                type, {type, type});
}

// The low `width` bits, extended by the sign of the type.
constexpr auto extend = [](auto a, uint32_t width) {
  using T = decltype(a);
  const uint32_t spare = bits_in<T> - std::min(width, bits_in<T>);
  return shift_right(static_cast<T>(shift_left(static_cast<std::make_unsigned_t<T>>(a), spare)),
                     spare);
};

using Wide = Among<U32, S32, U64, S64>;

void decode_szext(Decoder& d) {
  constexpr auto wrapping = [](auto a, uint32_t width) { return extend(a, width % 32); };
  const Type type = d.take_type();
  using Types = Among<U32, S32>;
  d.emit_simple(clamps(d) ? Types::binary<extend>(type) : Types::binary<wrapping>(type), type,
                {type, Type::u32});
}

constexpr auto extract_field = [](auto a, uint32_t start, uint32_t width) {
  return extend(shift_right(a, start & 0xFF), width & 0xFF);
};

void decode_bfe(Decoder& d) {
  const Type type = d.take_type();
  d.emit_simple(Wide::pick(type, []<class T> { return lanewise<extract_field, T, T, U32, U32>; }),
                type, {type, Type::u32, Type::u32});
}

constexpr auto insert_field = [](auto field, auto base, uint32_t start, uint32_t width) {
  const auto mask = shift_left(low_bits<decltype(base)>(width & 0xFF), start & 0xFF);
  return (base & ~mask) | (shift_left(field, start & 0xFF) & mask);
};

void decode_bfi(Decoder& d) {
  const Type type = d.take_type({Type::b32, Type::b64});
  d.emit_simple(
      Words::pick(word_of(type), []<class T> { return lanewise<insert_field, T, T, T, U32, U32>; }),
      type, {type, type, Type::u32, Type::u32});
}

template <auto op>
void decode_count(Decoder& d) {
  const Type type = d.take_type({Type::b32, Type::b64});
  d.emit_simple(Words::pick(word_of(type), []<class T> { return lanewise<op, U32, T>; }), Type::u32,
                {type});
}

constexpr auto count_ones = [](auto a) { return std::popcount(a); };
constexpr auto count_leading_zeros = [](auto a) { return std::countl_zero(a); };

constexpr auto reverse_bits = [](auto a) {
  using T = decltype(a);
  T mask = ~T{0};
  for (unsigned width = bits_in<T> / 2; width > 0; width /= 2) {
    mask ^= mask << width;
    a = (a >> width & mask) | (a & mask) << width;
  }
  return a;
};

void decode_brev(Decoder& d) {
  const Type type = d.take_type({Type::b32, Type::b64});
  d.emit_simple(
      Words::pick(word_of(type), []<class T> { return lane_by_lane<reverse_bits, T, T>; }), type,
      {type});
}

template <bool as_shift>
constexpr auto top_bit = [](auto a) -> uint32_t {
  using T = decltype(a);
  const auto bits = static_cast<std::make_unsigned_t<T>>(std::cmp_less(a, 0) ? ~a : a);
  if (bits == 0) return ~0U;
  return as_shift ? std::countl_zero(bits) : std::bit_width(bits) - 1;
};

template <bool as_shift>
Code find_top_bit(Type type) {
  return Wide::pick(type, []<class T> { return lane_by_lane<top_bit<as_shift>, U32, T>; });
}

void decode_bfind(Decoder& d) {
  const Type type = d.take_type();
  d.emit_simple(d.take("shiftamt") ? find_top_bit<true>(type) : find_top_bit<false>(type),
                Type::u32, {type});
}

uint32_t find_nth_set(uint32_t mask, uint32_t base, std::int64_t n) {
  if (n == 0) return base < 32 && (mask >> base & 1) != 0 ? base : ~0U;
  std::int64_t left = std::abs(n);
  for (uint32_t bit = base; bit < 32; bit += n > 0 ? 1 : ~0U) {
    if ((mask >> bit & 1) != 0 && --left == 0) return bit;
  }
  return ~0U;
}

void decode_fns(Decoder& d) {
  const Type type = d.take_type({Type::b32});
  d.emit_simple(lane_by_lane<find_nth_set, U32, U32, U32, S32>, type, {type, type, type});
}

constexpr auto permute = [](uint32_t a, uint32_t b, uint32_t selectors) {
  const auto byte = [=](unsigned position) {
    const uint32_t selector = selectors >> 4 * position;
    const uint32_t value = blend((selector & 4) != 0, b, a) >> 8 * (selector & 3) & 0xFF;
    return blend((selector & 8) != 0, (0 - (value >> 7)) & 0xFF, value) << 8 * position;
  };
  return byte(0) | byte(1) | byte(2) | byte(3);
};

// A named mode is a choice among four selectors.
void decode_prmt(Decoder& d) {
  constexpr std::array<uint64_t, 6> modes{0x6543'5432'4321'3210, 0x0123'7012'6701'5670,
                                          0x3333'2222'1111'0000, 0x3333'3222'3211'3210,
                                          0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  constexpr auto choose = [](uint64_t four, uint32_t which) { return four >> 16 * (which & 3); };
  const Type type = d.take_type({Type::b32});
  Operand selectors = d.source(3, type);
  if (const auto mode = d.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"})) {
    selectors = d.compute(lane_by_lane<choose, U32, U64, U32>, type,
                          {d.constant(modes[*mode], Type::u64), selectors});
  }
  d.emit(lanewise<permute, U32, U32, U32, U32>,
         {d.destination(0, type), d.source(1, type), d.source(2, type), selectors});
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"and", decode_logical<bit_and>},
    {"or", decode_logical<bit_or>},
    {"xor", decode_logical<bit_xor>},
    {"not", decode_not},
    {"cnot", decode_cnot},
    {"lop3", decode_lop3},
    {"shl", decode_shl},
    {"shr", decode_shr},
    {"shf", decode_shf},
    {"bmsk", decode_bmsk},
    {"szext", decode_szext},
    {"bfe", decode_bfe},
    {"bfi", decode_bfi},
    {"popc", decode_count<count_ones>},
    {"clz", decode_count<count_leading_zeros>},
    {"brev", decode_brev},
    {"bfind", decode_bfind},
    {"fns", decode_fns},
    {"prmt", decode_prmt},
});

}  // namespace

Code predicate_copy() { return {run_on_predicates<identity, 1>}; }
Code predicate_not() { return {run_on_predicates<bit_not, 1>}; }
Code predicate_logic(unsigned and_or_xor) {
  constexpr std::array<Run, 3> runs{run_on_predicates<bit_and, 1, 2>,
                                    run_on_predicates<bit_or, 1, 2>,
                                    run_on_predicates<bit_xor, 1, 2>};
  return {runs[and_or_xor]};
}

Opcodes bit_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
