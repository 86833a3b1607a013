#pragma once

#include "emulator/instructions/float_lanes.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

// f16 and f16x2 arithmetic through the host's own conversions, which every AVX2 processor has.
namespace halfcheck::emulator {

enum class F16Op : std::uint8_t { a_plus_b, a_minus_b, ab, ab_plus_c, ab_minus_c, c_minus_ab };

#ifdef __x86_64__

#define HALFCHECK_F16C gnu::target("avx2,fma,f16c")

// Eight values of a row: the pairs of four lanes, or the low halves of eight.
template <bool in_pairs>
[[HALFCHECK_F16C]] __m256 widen_from_f16(const __m128i* row, std::size_t part) {
  if constexpr (in_pairs) return _mm256_cvtph_ps(row[part]);
  const __m128i low = _mm_set1_epi32(0xFFFF);
  return _mm256_cvtph_ps(_mm_packus_epi32(row[2 * part] & low, row[2 * part + 1] & low));
}

// A product of two f16 numbers is exact in f32.
template <F16Op op>
[[HALFCHECK_F16C]] __m256 compute_in_f32(__m256 a, __m256 b, __m256 c) {
  switch (op) {
    case F16Op::a_plus_b: return a + b;
    case F16Op::a_minus_b: return a - b;
    case F16Op::ab: return a * b;
    case F16Op::ab_plus_c: return _mm256_fmadd_ps(a, b, c);
    case F16Op::ab_minus_c: return _mm256_fmsub_ps(a, b, c);
    default: return _mm256_fnmadd_ps(a, b, c);
  }
}

// A fused result is rounded twice, which can only go wrong if the first rounding lands halfway
// between two f16 numbers. There, and among the subnormals, where halfway lies at another bit, this
// writes nothing and returns false. A sum so small that it ends as zero was exact in f32.
template <F16Op op, bool in_pairs>
[[HALFCHECK_F16C, gnu::flatten]] bool try_with_f16c(const Instruction& instruction, Warp& warp) {
  using Ints [[gnu::vector_size(32)]] = std::int32_t;
  using Halves [[gnu::vector_size(32)]] = std::int16_t;
  constexpr bool is_fused = op >= F16Op::ab_plus_c;
  const auto* a = warp.row<__m128i>(instruction.operands[1]);
  const auto* b = warp.row<__m128i>(instruction.operands[2]);
  const auto* c = warp.row<__m128i>(instruction.operands[is_fused ? 3 : 2]);
  std::array<Halves, in_pairs ? 4 : 2> results;
  Ints ties{};
  Halves subnormals{};
#pragma GCC unroll 4
  for (std::size_t i = 0; i < results.size(); ++i) {
    std::array<Ints, 2> values;
#pragma GCC unroll 2
    for (std::size_t part = 2 * i; part < 2 * i + 2; ++part) {
      values[part % 2] = Ints(compute_in_f32<op>(widen_from_f16<in_pairs>(a, part),
                                                 widen_from_f16<in_pairs>(b, part),
                                                 widen_from_f16<in_pairs>(c, part)));
      ties |= (values[part % 2] & 0x1FFF) == 0x1000;
    }
    const auto halves =
        Halves(_mm256_set_m128i(_mm256_cvtps_ph(__m256(values[1]), _MM_FROUND_TO_NEAREST_INT),
                                _mm256_cvtps_ph(__m256(values[0]), _MM_FROUND_TO_NEAREST_INT)));
    const Halves magnitudes = halves & 0x7FFF;
    subnormals |= (magnitudes > 0) & (magnitudes <= 0x400);
    results[i] = magnitudes > 0x7C00 ? Halves{} + 0x7FFF : halves;
  }
  const __m256i doubts = __m256i(ties) | __m256i(subnormals);
  if (is_fused && _mm256_testz_si256(doubts, doubts) == 0) return false;
  if (in_pairs && warp.active == warp.live) {  // write_lanes() would copy in halves, which stalls.
    auto* const row = warp.row<Halves>(instruction.operands[0]);
#pragma GCC unroll 4
    for (std::size_t i = 0; i < results.size(); ++i) row[i] = results[i];
    return true;
  }
  using Stored = std::conditional_t<in_pairs, std::uint32_t, std::uint16_t>;
  write_lanes<std::uint32_t>(warp, instruction.operands[0], [&](std::size_t lane) {
    return reinterpret_cast<const Stored*>(results.data())[lane];
  });
  return true;
}

template <F16Op op, auto exact, class T>
void run_with_f16c(const Instruction& instruction, Warp& warp) {
  if (try_with_f16c<op, T::type == Type::f16x2>(instruction, warp)) return;
  if constexpr (op >= F16Op::ab_plus_c) lanewise<exact, T, T, T, T>.avx2(instruction, warp);
}

#endif

// `exact` is the same operation on one lane's values.
template <F16Op op, auto exact>
Code f16_code(Type type) {
  return Among<F16, F16x2>::pick(type, []<class T> {
    Code code;
    if constexpr (op >= F16Op::ab_plus_c) {
      code.baseline = run_lanewise<exact, T, T, T, T>;
    } else {
      code.baseline = run_lanewise<exact, T, T, T>;
    }
#ifdef __x86_64__
    code.avx2 = run_with_f16c<op, exact, T>;
#else
    code.avx2 = code.baseline;
#endif
    return code;
  });
}

}  // namespace halfcheck::emulator
