#include "emulator/instructions/float_lanes.hpp"

namespace halfcheck::emulator {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : std::uint8_t { less = 1, equal = 2, greater = 4, unordered = 8 };

template <class Lane>
void run_compare(const Instruction& instruction, Warp& warp) {
  const auto* a = warp.row<typename Lane::Bits>(instruction.operands[1]);
  const auto* b = warp.row<typename Lane::Bits>(instruction.operands[2]);
  // One that holds for NaN is the complement of one that does not.
  const Mask flip = (instruction.mode & unordered) != 0 ? all_lanes : 0;
  const auto when = [&](Outcome outcome) {
    return ((instruction.mode & outcome) != 0 ? all_lanes : 0) ^ flip;
  };
  const Mask if_less = when(less);
  const Mask if_equal = when(equal);
  const Mask if_greater = when(greater);
  Mask holds = 0;
  for_all_lanes([&](std::size_t lane) {
    const auto x = Lane::load(a[lane]);
    const auto y = Lane::load(b[lane]);
    holds |= (blend<Mask>(x < y, if_less, 0) | blend<Mask>(x == y, if_equal, 0) |
              blend<Mask>(x > y, if_greater, 0)) &
             lane_bits[lane];
  });
  warp.set_predicate(instruction.operands[0], holds ^ flip);
}

template <class Bits>
void run_select(const Instruction& instruction, Warp& warp) {
  const Bits* a = warp.row<Bits>(instruction.operands[1]);
  const Bits* b = warp.row<Bits>(instruction.operands[2]);
  const Mask choice = warp.predicate(instruction.operands[3]);
  write_lanes<Bits>(warp, instruction.operands[0], [=](std::size_t lane) {
    return blend((choice & lane_bits[lane]) != 0, a[lane], b[lane]);
  });
}

Code selection(Type type) {
  return Words::pick(word_of(type),
                     []<class T> { return vectorised<run_select<typename T::Bits>>; });
}

struct Comparison {
  Type type;
  unsigned outcomes;
  bool flushes = false;
};

void emit_compare(Decoder& d, const Comparison& comparison, Operand result, Operand a, Operand b) {
  constexpr auto make = []<class T> { return vectorised<run_compare<T>>; };
  const Type type = as_number(comparison.type);
  const Code code =
      comparison.flushes
          ? Among<Flushed<F32>, Flushed<F16>>::pick(type, make)
          : Among<U16, U32, U64, S16, S32, S64, F32, F64, F16, BF16>::pick(type, make);
  d.emit(code, {written(result), a, b}).mode = comparison.outcomes;
}

Comparison take_comparison(Decoder& d) {
  const Type type = d.take_type();
  // The position of each name is its set of outcomes, less one.
  const Decoder::Names ordered{"lt", "eq", "le", "gt", "ne", "ge"};
  if (const auto position = d.take_any(ordered)) return {type, *position + 1, d.take("ftz")};
  if (ptx::is_float(type))
    return {type, d.take_one({"num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"}) + 7,
            d.take("ftz")};
  if (ptx::is_signed(type)) d.take_one(ordered);
  constexpr std::array<unsigned, 4> outcomes{less, less | equal, greater, greater | equal};
  return {type, outcomes[d.take_one({"lo", "ls", "hi", "hs"})]};
}

bool is_packed(Type type) { return type == Type::f16x2 || type == Type::bf16x2; }

// Compares operands 1 and 2 into `first`. `second` gets the complement, or for a packed type the
// comparison of the upper halves.
void emit_test(Decoder& d, Comparison comparison, Operand first, std::optional<Operand> second) {
  const Operand a = d.source(1, comparison.type);
  const Operand b = d.source(2, comparison.type);
  const std::optional<unsigned> logic = d.take_any({"and", "or", "xor"});
  // Staged, since the operand to combine with may be a destination too.
  const Operand other =
      logic ? d.compute(predicate_copy(), Type::pred, {d.source(3, Type::pred)}) : Operand{};
  const auto test = [&](Operand result, Operand x, Operand y) {
    const Operand plain = logic ? d.temporary(Type::pred) : result;
    emit_compare(d, comparison, plain, x, y);
    if (logic) d.emit(predicate_logic(*logic), {written(result), plain, other});
  };
  const bool packed = is_packed(comparison.type);
  if (packed) comparison.type = comparison.type == Type::f16x2 ? Type::f16 : Type::bf16;
  test(first, a, b);
  if (!second) return;
  constexpr auto upper = [](std::uint32_t both) { return both >> 16; };
  const auto half = [&](Operand x) {
    return packed ? d.compute(lanewise<upper, U32, U32>, Type::b16, {x}) : x;
  };
  if (!packed) comparison.outcomes ^= less | equal | greater | unordered;
  test(*second, half(a), half(b));
}

void decode_setp(Decoder& d) {
  const Comparison comparison = take_comparison(d);
  const auto [first, second] = d.destination_pair(0, Type::pred);
  emit_test(d, comparison, first,
            d.term(0).kind == ptx::Term::Kind::pair ? std::optional(second) : std::nullopt);
}

std::uint32_t truth_in(Type type) {
  switch (type) {
    case Type::f32: return bits_of(1);
    case Type::f16:
    case Type::f16x2: return F16::store(1);
    case Type::bf16:
    case Type::bf16x2: return BF16::store(1);
    default: return ~0U;
  }
}

void decode_set(Decoder& d) {
  const Type type = d.take_type({Type::u16, Type::s16, Type::u32, Type::s32, Type::f32, Type::f16,
                                 Type::f16x2, Type::bf16, Type::bf16x2});
  const Comparison comparison = take_comparison(d);
  const auto value = [&](Operand holds) {
    return d.compute(selection(type), type,
                     {d.constant(truth_in(type), type), d.constant(0, type), holds});
  };
  const Operand low = d.temporary(Type::pred);
  if (!is_packed(comparison.type)) {
    emit_test(d, comparison, low, std::nullopt);
    d.emit_copy(d.destination(0, type), value(low));
    return;
  }
  const Operand high = d.temporary(Type::pred);
  emit_test(d, comparison, low, high);
  emit_pack(d, d.destination(0, Type::b32), Type::b32, std::array{value(low), value(high)});
}

Type take_selected_type(Decoder& d) {
  return d.take_type({Type::b16, Type::b32, Type::b64, Type::u16, Type::u32, Type::u64, Type::s16,
                      Type::s32, Type::s64, Type::f32, Type::f64});
}

void decode_selp(Decoder& d) {
  const Type type = take_selected_type(d);
  d.emit_simple(selection(type), type, {type, type, Type::pred});
}

void decode_slct(Decoder& d) {
  const Type type = take_selected_type(d);
  const Type tested = d.take_type({Type::s32, Type::f32});
  const Operand choice = d.temporary(Type::pred);
  emit_compare(d, {tested, greater | equal, d.take("ftz")}, choice, d.source(3, tested),
               d.constant(0, tested));
  d.emit(selection(type), {d.destination(0, type), d.source(1, type), d.source(2, type), choice});
}

template <class Lane>
void run_test_class(const Instruction& instruction, Warp& warp) {
  Mask holds = 0;
  for (const unsigned lane : Lanes{warp.active}) {
    const int kind = std::fpclassify(Lane::load(warp.get(instruction.operands[1], lane)));
    holds |= (instruction.mode >> kind & 1) << lane;
  }
  warp.set_predicate(instruction.operands[0], holds);
}

void decode_testp(Decoder& d) {
  constexpr unsigned normal = 1U << FP_NORMAL | 1U << FP_ZERO;  // PTX counts zero as normal.
  constexpr unsigned finite = normal | 1U << FP_SUBNORMAL;
  constexpr std::array classes{finite, 1U << FP_INFINITE, finite | 1U << FP_INFINITE, 1U << FP_NAN,
                               normal, 1U << FP_SUBNORMAL};
  const unsigned test =
      d.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = d.take_type();
  d.emit_simple(Among<F32, F64>::pick(type, []<class T> { return Code{run_test_class<T>}; }),
                Type::pred, {type})
      .mode = classes[test];
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"setp", decode_setp},
    {"set", decode_set},
    {"selp", decode_selp},
    {"slct", decode_slct},
    {"testp", decode_testp},
});

}  // namespace

void emit_equality(Decoder& d, Operand result, Operand a, Operand b) {
  emit_compare(d, {Type::u32, equal}, result, a, b);
}

Opcodes compare_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
