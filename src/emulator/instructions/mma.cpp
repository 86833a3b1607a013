#include "emulator/instructions/mma.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "emulator/inspect/tracer.hpp"
#include "emulator/instructions/float_lanes.hpp"

namespace halfcheck::emulator {
namespace {

// A 16 x 8 panel takes about as long as this many ordinary instructions.
constexpr unsigned steps_per_panel = 16;

// Operands: d, a, b, c and the members. `offset` is the form.
template <unsigned strips, unsigned panels>
void run_mma(const Instruction& instruction, Warp& warp) {
  require_whole_warp(instruction, warp);
  const auto form = std::bit_cast<ProductForm>(instruction.offset);
  const unsigned d_tiles = panels * accumulator_tiles(form.d);
  const unsigned c_tiles = panels * accumulator_tiles(form.c);
  const unsigned a_tiles = 2 * form.depth;
  const unsigned results = strips * d_tiles;
  std::array<const Tile*, 4 * strips + 2 * panels + 4 * strips * panels> inputs;
  for (unsigned i = results; i + 1 < instruction.operand_count; ++i)
    inputs[i - results] = warp.row<Tile>(instruction.operands[i]);
  const Tile* const* b = &inputs[strips * a_tiles];
  const Tile* const* c = b + panels * form.depth;
  std::array<Tile, 4 * strips * panels> d;
  for (unsigned strip = 0; strip < strips; ++strip) {
    run_product(warp, form,
                {&inputs[strip * a_tiles], b, c + strip * c_tiles, &d[strip * d_tiles], panels});
  }
  for (unsigned i = 0; i < results; ++i)
    copy_tile(instruction, warp, *warp.row<Tile>(instruction.operands[i]), d[i]);
}

// A chain of fused multiply-adds. A register holds 8 x 4 values, and `offset` is the depth.
void run_f64_mma(const Instruction& instruction, Warp& warp) {
  require_whole_warp(instruction, warp);
  const std::size_t depth = instruction.offset;
  const Operand* const a = instruction.operands + 4;
  const Operand* const b = a + 2 * depth;
  const Operand* const c = b + depth;
  std::array<Row<std::uint64_t>, 4> d;
  for (unsigned i = 0; i < d.size(); ++i) {
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      const unsigned column = lane % 4 * 2 + i % 2;
      double sum = warp.row<double>(c[i])[lane];
      for (unsigned k = 0; k < 4 * depth; ++k) {
        sum = std::fma(warp.row<double>(a[k / 4 * 2 + i / 2])[lane / 4 * 4 + k % 4],
                       warp.row<double>(b[k / 4])[4 * column + k % 4], sum);
      }
      d[i][lane] = F64::store(sum);
    }
  }
  for (unsigned i = 0; i < d.size(); ++i)
    *warp.row<Row<std::uint64_t>>(instruction.operands[i]) = d[i];
}

// m8n8k4 in f16 is four products. Lanes 4p to 4p + 3, and those 16 above, hold product p.
// Bit 0 of `mode` is set if A is by columns, and bit 1 if B is by rows.
void run_quad_pair_mma(const Instruction& instruction, Warp& warp) {
  require_whole_warp(instruction, warp);
  const auto form = std::bit_cast<ProductForm>(instruction.offset);
  const unsigned results = 2 * size_of(form.d);
  const Operand* const inputs = instruction.operands + results;
  const auto half = [&](const Operand* registers, unsigned lane, unsigned i) -> double {
    return F16::load(warp.get(registers[i / 2], lane) >> (i % 2 * 16));
  };
  std::array<Row<std::uint32_t>, 8> d{};
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const auto lane_of = [&](unsigned index) { return (lane & 12) + index % 4 + index / 4 * 16; };
    const auto factor = [&](unsigned matrix, unsigned index, unsigned k) {
      return (instruction.mode >> matrix & 1) == 0
                 ? half(inputs + 2 * matrix, lane_of(index), k)
                 : half(inputs + 2 * matrix, lane_of((index & 4) + k), index % 4);
    };
    for (unsigned i = 0; i < 8; ++i) {
      const bool is_f16 = form.d == Element::f16;
      const unsigned row = lane / 16 * 4 + (is_f16 ? lane % 4 : (lane & 1) + (i & 2));
      const unsigned column = is_f16 ? i : (i & 5) + (lane & 2);
      std::array<double, 4> a;
      std::array<double, 4> b;
      for (unsigned k = 0; k < 4; ++k) {
        a[k] = factor(0, row, k);
        b[k] = factor(1, column, k);
      }
      const double c = form.c == Element::f16 ? half(inputs + 4, lane_of(row), column)
                                              : warp.row<float>(inputs[4 + i])[lane];
      const FloatFormat& format = is_f16 ? formats::f16 : formats::f32;
      const std::uint32_t code =
          encode(tensor_core_dot(arithmetics[form.arithmetic], {formats::f16, a}, {formats::f16, b},
                                 c, format),
                 format);
      d[is_f16 ? i / 2 : i][lane] |= code << (is_f16 ? i % 2 * 16 : 0);
    }
  }
  for (unsigned i = 0; i < results; ++i)
    *warp.row<Row<std::uint32_t>>(instruction.operands[i]) = d[i];
}

std::vector<Operand> joined(Fragments fragments) {
  for (const auto* part : {&fragments.a, &fragments.b, &fragments.c})
    fragments.d.insert(fragments.d.end(), part->begin(), part->end());
  return std::move(fragments.d);
}

// Elements of one kind may be multiplied together.
Element kind_of(Element element) {
  if (element == Element::e5m2) return Element::e4m3;
  return element == Element::u8 ? Element::s8 : element;
}

bool accumulates(Element accumulator, Element kind) {
  switch (kind) {
    case Element::e4m3:
    case Element::f16: return accumulator == Element::f16 || accumulator == Element::f32;
    case Element::bf16:
    case Element::tf32: return accumulator == Element::f32;
    case Element::s8: return accumulator == Element::s32;
    default: return kind == Element::f64 && accumulator == kind;
  }
}

// The first architecture with an mma of this shape, or 0.
int first_arch_with(Element kind, unsigned m, unsigned k) {
  struct Shape {
    Element kind;
    unsigned m;
    unsigned k;
    int arch;
  };
  using enum Element;
  static constexpr auto shapes = std::to_array<Shape>({{f16, 8, 4, 70},
                                                       {f16, 16, 8, 75},
                                                       {f16, 16, 16, 80},
                                                       {bf16, 16, 8, 80},
                                                       {bf16, 16, 16, 80},
                                                       {tf32, 16, 4, 80},
                                                       {tf32, 16, 8, 80},
                                                       {e4m3, 16, 16, 89},
                                                       {e4m3, 16, 32, 89},
                                                       {s8, 8, 16, 75},
                                                       {s8, 16, 16, 80},
                                                       {s8, 16, 32, 80},
                                                       {f64, 8, 4, 80},
                                                       {f64, 16, 4, 90},
                                                       {f64, 16, 8, 90},
                                                       {f64, 16, 16, 90}});
  for (const Shape& shape : shapes) {
    if (shape.kind == kind && shape.m == m && shape.k == k) return shape.arch;
  }
  return 0;
}

void decode_mma(Decoder& d) {
  if (d.take_any({"sp", "sp::ordered_metadata", "block_scale"}))
    d.refuse("sparse and block-scaled products are not emulated");
  for (const std::string_view modifier : {"sync", "aligned"}) d.take_one({modifier});
  if (d.take("kind::f8f6f4")) require_arch(d, 120);
  const auto [m, n, k] = d.take_matrix_shape();
  const unsigned a_by_columns = d.take_leftmost({"row", "col"});
  const unsigned b_by_rows = d.take_leftmost({"col", "row"});
  const ProductForm types{take_element(d), take_element(d), take_element(d), take_element(d)};
  const int arch = first_arch_with(kind_of(types.a), m, k);
  if (arch == 0 || n != 8) d.refuse("its type has no such shape");
  require_arch(d, arch);
  const ProductForm form = complete_form(d, types, Unit::mma, k);

  const bool is_quad_pair = form.a == Element::f16 && m == 8;
  const auto registers = [&](unsigned elements, Element element) {
    return (is_quad_pair ? 4 : 1) * elements * std::min(size_of(element), 4U) / sizeof(Tile);
  };
  Fragments fragments{d.destinations(0, register_type(form.d), registers(m * n, form.d)),
                      d.sources(1, register_type(form.a), registers(m * k, form.a)),
                      d.sources(2, register_type(form.b), registers(n * k, form.b)),
                      d.sources(3, register_type(form.c), registers(m * n, form.c))};
  if (!is_quad_pair) {
    if (a_by_columns + b_by_rows != 0) d.refuse("this shape is only .row.col");
    emit_product(d, form, std::move(fragments));
    return;
  }
  if (form.d == Element::f16 && form.c != form.d) d.refuse("its result is narrower than c");
  Step& step = emit_for_whole_warp(d, {run_quad_pair_mma}, joined(std::move(fragments)));
  step.mode = a_by_columns | b_by_rows << 1;
  step.offset = std::bit_cast<std::uint64_t>(form);
}

constexpr auto opcodes = std::to_array<Opcode>({{"mma", decode_mma}});

}  // namespace

Element take_element(Decoder& d) {
  if (d.take_any({"s4", "u4", "b1", "e2m1", "e2m3", "e3m2"}))
    d.refuse("elements of under 8 bits are not emulated");
  return static_cast<Element>(
      d.take_leftmost({"e4m3", "e5m2", "s8", "u8", "f16", "bf16", "tf32", "f32", "s32", "f64"}));
}

Type register_type(Element element) {
  if (element == Element::f64) return Type::f64;
  return element == Element::f32 ? Type::f32 : Type::b32;
}

void require_arch(Decoder& d, int arch) {
  if (d.options().arch < arch)
    d.refuse(fmt::format("it needs sm_{}, and this is sm_{}", arch, d.options().arch));
}

ProductForm complete_form(Decoder& d, ProductForm types, Unit unit, unsigned k) {
  const Element kind = kind_of(types.a);
  if (kind_of(types.b) != kind || !accumulates(types.c, kind) || !accumulates(types.d, kind))
    d.refuse("its types do not go together");
  ProductForm form = types;
  form.depth = k * std::min(size_of(kind), 4U) / tile_row_bytes;
  form.path = d.options().use_avx2 ? fastest_path() : Path::baseline;
  form.saturates = kind == Element::s8 && d.take("satfinite");
  if (kind == Element::s8 || kind == Element::f64) return form;
  const Arithmetic* arithmetic = find_arithmetic(d.options().arch, unit, size_of(kind));
  if (arithmetic == nullptr) d.refuse(fmt::format("sm_{} does not have it", d.options().arch));
  form.arithmetic = arithmetic - arithmetics.data();
  return form;
}

Step& emit_for_whole_warp(Decoder& d, Code code, std::vector<Operand> operands) {
  return d.emit_collective(code, std::move(operands), d.constant(all_lanes, Type::b32));
}

void emit_product(Decoder& d, const ProductForm& form, Fragments fragments) {
  if (fragments.a.size() == 1) {  // Eight rows are the upper half of sixteen.
    const Type type = register_type(form.d);
    const Operand zero = d.constant(0, type);
    fragments.a.push_back(zero);
    fragments.c.resize(4, zero);
    fragments.d.resize(4, written(d.temporary(type)));
  }
  if (form.d == Element::f64) {
    Step& step = emit_for_whole_warp(d, vectorised<run_f64_mma>, joined(std::move(fragments)));
    step.offset = form.depth;
    set_rounding(step, d.take_rounding().value_or(Rounding::nearest_even));
    return;
  }
  Code code = vectorised<run_mma<1, 1>>;
  if (fragments.b.size() > form.depth) code = vectorised<run_mma<1, 2>>;
  if (fragments.a.size() / 2 > form.depth) code = vectorised<run_mma<2, 1>>;
  emit_for_whole_warp(d, code, joined(std::move(fragments))).offset =
      std::bit_cast<std::uint64_t>(form);
}

void run_product(Warp& warp, const ProductForm& form, const ProductTiles& tiles) {
  warp.block().steps += steps_per_panel * tiles.panels;
  multiply_tiles(form, tiles);
  if (Tracer* tracer = warp.block().tracer) tracer->multiplied(form, tiles);
}

Opcodes mma_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
