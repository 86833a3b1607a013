#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "formats/float_format.hpp"

// What a tensor core computes, which the PTX ISA leaves open. docs/tensor-cores.md gives the
// sources, and says which rows are confirmed on hardware data.
namespace halfcheck::emulator {

enum class Unit : std::uint8_t { mma, wgmma };  // wmma runs on the first.

struct Arithmetic {
  int first_arch;
  int last_arch;
  Unit unit;
  unsigned input_bytes;
  unsigned block;   // Products that are added with one rounding.
  int kept_bits;    // Of each term, below the block's largest exponent.
  int result_bits;  // The fraction bits of an f32 result.
  int f32_floor;    // The lowest that the largest exponent goes, for each accumulator.
  int f16_floor;
  bool as_f16_halves = false;  // fp8 runs as two interleaved f16 blocks, and c is added last.
};

constexpr int no_floor = -1000;

// clang-format off
inline constexpr auto arithmetics = std::to_array<Arithmetic>({
    { 70,  70, Unit::mma,   2,  4, 23, 23, no_floor, -19},
    { 75,  89, Unit::mma,   2,  8, 24, 23, -132, -20},
    { 80,  89, Unit::mma,   4,  4, 24, 23, -132, -20},
    { 89,  89, Unit::mma,   1, 16, 13, 13, -132, -20},
    { 90, 120, Unit::mma,   2, 16, 25, 23, -133, -21},
    { 90, 120, Unit::mma,   4,  8, 25, 23, -133, -21},
    { 90, 100, Unit::mma,   1, 16, 25, 23, -133, -21, true},
    {120, 120, Unit::mma,   1, 32, 25, 23, -133, -21},
    { 90,  90, Unit::wgmma, 2, 16, 25, 23, -133, -21},
    { 90,  90, Unit::wgmma, 4,  8, 25, 23, -133, -21},
    { 90,  90, Unit::wgmma, 1, 32, 13, 13, -133, -21},
});
// clang-format on

// Null if the architecture has no such unit.
const Arithmetic* find_arithmetic(int arch, Unit unit, unsigned input_bytes);

constexpr unsigned longest_dot = 32;

struct Factors {
  FloatFormat format;
  std::span<const double> values;
};

// a . b + c, for as many products as one instruction has. The accumulator is f32 or f16.
double tensor_core_dot(const Arithmetic& arithmetic, const Factors& a, const Factors& b, double c,
                       const FloatFormat& accumulator);

}  // namespace halfcheck::emulator
