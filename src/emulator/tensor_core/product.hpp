#pragma once

#include <cstdint>

#include "emulator/tensor_core/arithmetic.hpp"
#include "emulator/tensor_core/tile.hpp"

// D = A B + C for 16 rows, with each matrix in tiles as mma.sync holds it in registers.
namespace halfcheck::emulator {

enum class Element : std::uint8_t { e4m3, e5m2, s8, u8, f16, bf16, tf32, f32, s32, f64 };

constexpr unsigned size_of(Element element) {
  if (element <= Element::u8) return 1;
  if (element <= Element::bf16) return 2;
  return element == Element::f64 ? 8 : 4;
}

// How the host computes a product. All give the same bits.
enum class Path : std::uint8_t { plain, baseline, avx2, avx512 };

Path fastest_path();

// It fits in Instruction::offset.
struct ProductForm {
  Element d;
  Element a;
  Element b;
  Element c;
  std::uint8_t depth = 0;       // Tiles along k: 1 or 2.
  std::uint8_t arithmetic = 0;  // Its row.
  bool saturates = false;       // For integers.
  Path path = Path::plain;

  // With one side in f32, the sum is in f32.
  bool sums_in_f16() const { return c == Element::f16 && d == Element::f16; }
};

// The tiles of a 16 x 8 accumulator. In f16 they are its upper and lower halves. In 32 bits, each
// half has a tile of even columns and then one of odd columns.
constexpr unsigned accumulator_tiles(Element element) { return element == Element::f16 ? 2 : 4; }

struct ProductTiles {
  const Tile* const* a;  // For each step along k, the upper 8 rows and the lower.
  const Tile* const* b;  // For each panel, each step along k. A tile's row is a column of B.
  const Tile* const* c;  // For each panel, an accumulator.
  Tile* d;               // Likewise. It overlaps no input.
  unsigned panels;       // Of 8 columns.
};

void multiply_tiles(const ProductForm& form, const ProductTiles& tiles);

}  // namespace halfcheck::emulator
