#include <cfenv>
#include <vector>

#include "emulator/instructions/f16c.hpp"
#include "emulator/instructions/float_lanes.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace halfcheck::emulator {
namespace {

// expf uses fma.rm, so this is hot. fesetround would also set the x87 unit, at twice the cost.
void set_host_rounding(int mode) {
#ifdef __x86_64__
  _MM_SET_ROUNDING_MODE(static_cast<unsigned>(mode) << 3);
#else
  std::fesetround(mode);
#endif
}

void run_rounded(const Instruction& instruction, Warp& warp) {
  set_host_rounding(static_cast<int>(instruction.mode));
  instruction.wrapped(instruction, warp);
  set_host_rounding(FE_TONEAREST);
}

constexpr auto divide = [](auto a, auto b) { return a / b; };

constexpr auto wide_fma = [](auto a, auto b, auto c) { return std::fma(a, b, c); };

// The product is exact in T, and Knuth's two-sum recovers what the sum loses.
template <class T>
constexpr auto narrow_fma = [](T a, T b, T c) {
  const T product = a * b;
  const T sum = product + c;
  const T c_part = sum - product;
  return round_to_odd(sum, (product - (sum - c_part)) + (c - c_part));
};

// ab + c, with the signs of its two terms.
template <auto fma, int product_sign, int c_sign>
constexpr auto signed_fma =
    [](auto a, auto b, auto c) { return fma(product_sign > 0 ? a : -a, b, c_sign > 0 ? c : -c); };

template <auto op>
constexpr auto unless_nan =
    [](auto a, auto b) { return std::isunordered(a, b) ? a + b : op(a, b); };

template <auto op>
constexpr auto xorsign_abs = [](auto a, auto b) {
  return std::copysign(op(std::fabs(a), std::fabs(b)),
                       std::copysign(1.0F, a) * std::copysign(1.0F, b));
};

bool is_narrow(Type type) { return type >= Type::f16 && type <= Type::bf16x2; }

bool is_f16(Type type) { return type == Type::f16 || type == Type::f16x2; }

// The modifiers that arithmetic shares.
struct Form {
  Type type;
  std::optional<Rounding> rounding;
  bool flushes;
  Code clamp;

  // Fast math puts .ftz on every f32 instruction, so that one has routines of its own.
  bool flushes_inline() const { return flushes && type == Type::f32; }
};

Form take_form(Decoder& d, bool rounds) {
  const Type type = d.take_type(
      {Type::f32, Type::f64, Type::f16, Type::f16x2, Type::bf16, Type::bf16x2, Type::f32x2});
  Form form{type, rounds ? d.take_rounding() : std::nullopt, d.take("ftz"), {}};
  if (is_narrow(type) && form.rounding.value_or(Rounding::nearest_even) != Rounding::nearest_even)
    d.refuse("16-bit arithmetic rounds only to nearest");
  if (rounds && d.take("sat")) {
    form.clamp = Among<F32, F16, F16x2>::unary<saturate>(type);
    if (form.clamp.baseline == nullptr) d.refuse("this type has no .sat");
  } else if (rounds && is_narrow(type) && d.take("relu")) {
    form.clamp = Among<F16, F16x2, BF16, BF16x2>::unary<relu>(type);
  }
  return form;
}

// Returns the step if it is the only one and rounds to nearest.
Step* emit_arithmetic(Decoder& d, const Form& form, Code code, std::size_t arity) {
  const bool flushes_apart = form.flushes && !form.flushes_inline();
  const Operand result = d.destination(0, form.type);
  std::vector<Operand> operands{result};
  for (std::size_t i = 1; i <= arity; ++i) {
    const Operand value = d.source(i, form.type);
    operands.push_back(flushes_apart ? flushed(d, value, form.type) : value);
  }
  std::vector<Code> afterwards;
  if (flushes_apart) afterwards.push_back(flush_code(form.type));
  if (form.clamp.baseline != nullptr) afterwards.push_back(form.clamp);
  Operand value = operands[0] = afterwards.empty() ? result : written(d.temporary(form.type));
  Step& step = d.emit(code, std::move(operands));
  set_rounding(step, form.rounding.value_or(Rounding::nearest_even));
  if (afterwards.empty()) return &step;
  value.written = false;
  for (std::size_t i = 0; i + 1 < afterwards.size(); ++i)
    value = d.compute(afterwards[i], form.type, {value});
  d.emit(afterwards.back(), {result, value});
  return nullptr;
}

using Flushing = Among<Flushed<F32>>;

template <auto op, class Types>
Code binary(const Form& form) {
  return form.flushes_inline() ? Flushing::binary<op>(form.type)
                               : Types::template binary<op>(form.type);
}

template <int product_sign, int c_sign>
Code fma_code(const Form& form) {
  constexpr auto wide = signed_fma<wide_fma, product_sign, c_sign>;
  if (form.flushes_inline()) return Flushing::ternary<wide>(form.type);
  if (!is_narrow(form.type)) return Among<F32, F64, F32x2>::ternary<wide>(form.type);
  if (!is_f16(form.type))
    return Among<BF16, BF16x2>::ternary<signed_fma<narrow_fma<double>, product_sign, c_sign>>(
        form.type);
  constexpr F16Op with_positive_product = c_sign > 0 ? F16Op::ab_plus_c : F16Op::ab_minus_c;
  return f16_code<(product_sign > 0 ? with_positive_product : F16Op::c_minus_ab),
                  signed_fma<narrow_fma<float>, product_sign, c_sign>>(form.type);
}

template <auto op, F16Op f16_op, Role role>
void decode_fusable(Decoder& d) {
  const Form form = take_form(d, true);
  const Code code = is_f16(form.type) ? f16_code<f16_op, op>(form.type)
                                      : binary<op, Among<F32, F64, BF16, BF16x2, F32x2>>(form);
  Step* step = emit_arithmetic(d, form, code, 2);
  if (step == nullptr || form.rounding) return;
  step->role = role;
  step->fused = {d.select(fma_code<1, 1>(form)), d.select(fma_code<1, -1>(form)),
                 d.select(fma_code<-1, 1>(form))};
}

Form take_rounded_form(Decoder& d) {
  const Form form = take_form(d, true);
  if (!form.rounding) d.refuse("it needs a rounding modifier");
  return form;
}

void decode_fma(Decoder& d) {
  const Form form = take_rounded_form(d);
  emit_arithmetic(d, form, fma_code<1, 1>(form), 3);
}

void decode_div(Decoder& d) {
  if (const auto kind = d.take_any({"approx", "full"})) {
    decode_approximate_divide(d, kind == 1);
    return;
  }
  const Form form = take_rounded_form(d);
  emit_arithmetic(d, form, binary<divide, Among<F32, F64>>(form), 2);
}

template <auto op, auto decode_approximate>
void decode_rounded_unary(Decoder& d) {
  if (d.take("approx")) {
    decode_approximate(d);
    return;
  }
  const Form form = take_rounded_form(d);
  emit_arithmetic(d, form,
                  form.flushes_inline() ? Flushing::unary<op>(form.type)
                                        : Among<F32, F64>::unary<op>(form.type),
                  1);
}

template <auto op>
Code extremum(Decoder& d, const Form& form) {
  if (!d.take("xorsign")) return binary<op, Among<F32, F64, F16, F16x2, BF16, BF16x2>>(form);
  d.take_one({"abs"});
  if (form.flushes_inline())
    return lane_by_lane<xorsign_abs<op>, Flushed<F32>, Flushed<F32>, Flushed<F32>>;
  return Among<F32, F16, F16x2, BF16, BF16x2>::pick(
      form.type, []<class T> { return lane_by_lane<xorsign_abs<op>, T, T, T>; });
}

template <auto op>
void decode_extremum(Decoder& d) {
  const Form form = take_form(d, false);
  const Code code = d.take("NaN") ? extremum<unless_nan<op>>(d, form) : extremum<op>(d, form);
  if (d.operand_count() != 4 || form.type != Type::f32) {
    emit_arithmetic(d, form, code, 2);
    return;
  }
  const Type type = form.type;
  const Operand first = d.compute(code, type, {d.source(1, type), d.source(2, type)});
  d.emit(code, {d.destination(0, type), first, d.source(3, type)});
}

std::uint64_t sign_bits(Type type) {
  if (is_narrow(type)) return 0x80008000;
  return 1ULL << (8 * ptx::size_of(type) - 1);
}

// op(bits, sign bits).
template <auto op>
void decode_sign_change(Decoder& d) {
  const Type type =
      d.take_type({Type::f32, Type::f64, Type::f16, Type::f16x2, Type::bf16, Type::bf16x2});
  const Operand value = d.take("ftz") ? flushed(d, d.source(1, type), type) : d.source(1, type);
  d.emit(Words::binary<op>(word_of(type)),
         {d.destination(0, type), value, d.constant(sign_bits(type), type)});
}

void decode_copysign(Decoder& d) {
  constexpr auto op = [](auto sign, auto magnitude) {
    return (sign & ~(~decltype(sign){0} >> 1)) | (magnitude << 1 >> 1);
  };
  const Type type = d.take_type({Type::f32, Type::f64});
  d.emit_simple(Words::binary<op>(word_of(type)), type, {type, type});
}

constexpr auto reciprocal = [](auto a) { return 1 / a; };
constexpr auto square_root = [](auto a) { return std::sqrt(a); };
constexpr auto flip_bits = [](auto bits, auto signs) { return bits ^ signs; };
constexpr auto clear_bits = [](auto bits, auto signs) { return bits & ~signs; };

constexpr auto opcodes = std::to_array<Opcode>({
    {"add", decode_fusable<add, F16Op::a_plus_b, Role::sum>},
    {"sub", decode_fusable<subtract, F16Op::a_minus_b, Role::difference>},
    {"mul", decode_fusable<multiply, F16Op::ab, Role::product>},
    {"fma", decode_fma},
    {"mad", decode_fma},
    {"div", decode_div},
    {"rcp", decode_rounded_unary<reciprocal, decode_approximate_reciprocal>},
    {"sqrt", decode_rounded_unary<square_root, decode_approximate_root>},
    {"min", decode_extremum<float_min>},
    {"max", decode_extremum<float_max>},
    {"neg", decode_sign_change<flip_bits>},
    {"abs", decode_sign_change<clear_bits>},
    {"copysign", decode_copysign},
});

}  // namespace

void set_rounding(Step& step, Rounding rounding) {
  if (rounding == Rounding::nearest_even) return;
  step.wrapped = std::exchange(step.run, run_rounded);
  step.mode = FE_TOWARDZERO;
  if (rounding == Rounding::down) step.mode = FE_DOWNWARD;
  if (rounding == Rounding::up) step.mode = FE_UPWARD;
}

Code flush_code(Type type) {
  return Among<Flushed<F32>, Flushed<F16>, Packed<Flushed<F16>, Type::f16x2>,
               Packed<Flushed<F32>, Type::f32x2>>::unary<identity>(type);
}

Operand flushed(Decoder& d, Operand value, Type type) {
  return d.compute(flush_code(type), type, {value});
}

Opcodes float_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
