#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "emulator/instructions/instructions.hpp"
#include "emulator/warp.hpp"

// Turns a function of one lane's values into a vectorised routine for a warp.
namespace halfcheck::emulator {

#ifdef __x86_64__
template <Run body>
[[gnu::flatten,
  gnu::target("avx2,fma,bmi,bmi2,popcnt")]] void with_avx2(const Instruction& instruction,
                                                           Warp& warp) {
  body(instruction, warp);
}
template <Run body>
constexpr Code vectorised{body, with_avx2<body>};
#else
template <Run body>
constexpr Code vectorised{body};
#endif

inline constexpr auto lane_bits = [] {
  Row<Mask> bits{};
  for (unsigned lane = 0; lane < warp_size; ++lane) bits[lane] = lane_bit(lane);
  return bits;
}();

// Calls f(lane) for all 32 lanes. No call may depend on another lane's.
template <class F>
void for_all_lanes(F f) {
#pragma GCC ivdep
#pragma GCC unroll 8
  for (std::size_t lane = 0; lane < warp_size; ++lane) f(lane);
}

// Both sides are evaluated, so the compiler needs no branch.
template <class Bits>
Bits blend(bool condition, Bits if_true, Bits if_false) {
  const Bits mask = -static_cast<Bits>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

template <class F>
Mask lanes_where(F holds) {
  Mask mask = 0;
  for_all_lanes([&](std::size_t lane) { mask |= blend<Mask>(holds(lane), lane_bits[lane], 0); });
  return mask;
}

// Sets the active lanes of a row to value(lane), which is called for the others too.
template <class Bits, class F>
void write_lanes(const Warp& warp, Operand to, F value) {
  Bits* const row = warp.row<Bits>(to);
  const Mask active = warp.active;
  Row<Bits> staged;
  Bits* const out = active == warp.live ? row : staged.data();
  for_all_lanes([&](std::size_t lane) { out[lane] = value(lane); });
  if (out == row) return;
  for_all_lanes([&](std::size_t lane) {
    row[lane] = blend((active & lane_bits[lane]) != 0, staged[lane], row[lane]);
  });
}

// A lane type says how a value lies in a register: `type`, `Bits`, load() and store().

template <class T, Type ptx_type>
struct Integer {
  static constexpr Type type = ptx_type;
  using Value = T;
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  static T load(Bits bits) { return static_cast<T>(bits); }
  static Bits store(T value) { return static_cast<Bits>(value); }
};
using U8 = Integer<std::uint8_t, Type::u8>;
using U16 = Integer<std::uint16_t, Type::u16>;
using U32 = Integer<std::uint32_t, Type::u32>;
using U64 = Integer<std::uint64_t, Type::u64>;
using S8 = Integer<std::int8_t, Type::s8>;
using S16 = Integer<std::int16_t, Type::s16>;
using S32 = Integer<std::int32_t, Type::s32>;
using S64 = Integer<std::int64_t, Type::s64>;

// Two values in one register, each computed apart.
template <class Lane, Type ptx_type>
struct Packed {
  static constexpr Type type = ptx_type;
  static constexpr unsigned half_bits = 4 * ptx::size_of(type);
  using Half = Lane;
  using Bits = std::conditional_t<half_bits == 32, std::uint64_t, std::uint32_t>;
};

template <auto op, class Result, class... Sources>
typename Result::Bits apply(typename Sources::Bits... bits) {
  if constexpr (requires { Result::half_bits; }) {
    using Bits = typename Result::Bits;
    constexpr unsigned shift = Result::half_bits;
    const Bits low = apply<op, typename Result::Half, typename Sources::Half...>(bits...);
    const Bits high = apply<op, typename Result::Half, typename Sources::Half...>(bits >> shift...);
    return (low & ((Bits{1} << shift) - 1)) | high << shift;
  } else {
    return Result::store(op(Sources::load(bits)...));
  }
}

template <auto op, class Result, class... Sources>
void run_lanewise(const Instruction& instruction, Warp& warp) {
  const Operand* const operands = instruction.operands;
  [&]<std::size_t... i>(std::index_sequence<i...>) {
    [&](const typename Sources::Bits*... rows) {
      write_lanes<typename Result::Bits>(warp, operands[0], [=](std::size_t lane) {
        return apply<op, Result, Sources...>(rows[lane]...);
      });
    }(warp.row<typename Sources::Bits>(operands[i + 1])...);
  }(std::index_sequence_for<Sources...>{});
}

// d = op(a, b, ...) in each lane. `op` must be harmless on the leftovers of inactive lanes.
template <auto op, class Result, class... Sources>
constexpr Code lanewise = vectorised<run_lanewise<op, Result, Sources...>>;

template <auto op, class Result, class... Sources>
void run_lane_by_lane(const Instruction& instruction, Warp& warp) {
  [&]<std::size_t... i>(std::index_sequence<i...>) {
    for (const unsigned lane : Lanes{warp.active}) {
      warp.row<typename Result::Bits>(instruction.operands[0])[lane] =
          apply<op, Result, Sources...>(
              warp.row<typename Sources::Bits>(instruction.operands[i + 1])[lane]...);
    }
  }(std::index_sequence_for<Sources...>{});
}

// The same, for an op that is rare or does not vectorise.
template <auto op, class Result, class... Sources>
constexpr Code lane_by_lane{run_lane_by_lane<op, Result, Sources...>};

template <class... Lane>
struct Among {
  // make.operator()<Lane>() for the lane type of `type`; no code if there is none.
  template <class Make>
  static Code pick(Type type, Make make) {
    Code code;
    ((code = Lane::type == type ? make.template operator()<Lane>() : code), ...);
    return code;
  }
  template <auto op>
  static Code unary(Type type) {
    return pick(type, []<class T> { return lanewise<op, T, T>; });
  }
  template <auto op>
  static Code binary(Type type) {
    return pick(type, []<class T> { return lanewise<op, T, T, T>; });
  }
  template <auto op>
  static Code ternary(Type type) {
    return pick(type, []<class T> { return lanewise<op, T, T, T, T>; });
  }
};

using Words = Among<U32, U64>;
using Integers = Among<U16, U32, U64, S16, S32, S64>;

// The row that holds a type. Wrapping and bitwise ops on it are right for any narrower type.
constexpr Type word_of(Type type) { return ptx::size_of(type) == 8 ? Type::u64 : Type::u32; }

// .b32 as .u32, and so on.
constexpr Type as_number(Type type) {
  if (type < Type::b8 || type > Type::b64) return type;
  return static_cast<Type>(static_cast<int>(type) - static_cast<int>(Type::b8) +
                           static_cast<int>(Type::u8));
}

template <class T>
constexpr unsigned bits_in = 8 * sizeof(T);

inline constexpr auto identity = [](auto a) { return a; };
inline constexpr auto add = [](auto a, auto b) { return a + b; };
inline constexpr auto subtract = [](auto a, auto b) { return a - b; };
inline constexpr auto multiply = [](auto a, auto b) { return a * b; };
inline constexpr auto minimum = [](auto a, auto b) { return a < b ? a : b; };
inline constexpr auto maximum = [](auto a, auto b) { return a > b ? a : b; };
inline constexpr auto bit_and = [](auto a, auto b) { return a & b; };
inline constexpr auto bit_or = [](auto a, auto b) { return a | b; };
inline constexpr auto bit_xor = [](auto a, auto b) { return a ^ b; };

}  // namespace halfcheck::emulator
