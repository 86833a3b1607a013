#include <algorithm>
#include <cstring>

#include "emulator/instructions/mma.hpp"

// A fragment is the registers of the mma.sync instructions that cover its shape. m8n32k16 runs as
// its transpose, m32n8k16 with A and B swapped.
namespace halfcheck::emulator {
namespace {

enum class Matrix : std::uint8_t { a, b, c, d };

struct Shape {
  unsigned m;
  unsigned n;
  unsigned k;

  bool is_swapped() const { return m < n; }
};

// A matrix as registers hold it: a row for each group of four lanes. It fits in Instruction::mode.
struct Fragment {
  std::uint8_t rows;
  std::uint8_t columns;
  std::uint8_t element_bytes;
  bool is_transposed : 1;   // Memory holds its columns, not its rows, side by side.
  bool is_b : 1;            // Its tiles run along a row first, rather than down 16 rows.
  bool is_interleaved : 1;  // Even and odd columns are in separate registers.
  std::uint8_t unused : 5;

  unsigned tile_columns() const { return std::max(tile_row_bytes / element_bytes, 4U); }
  unsigned tiles() const { return rows * columns / (tile_rows * tile_columns()); }
  unsigned lines() const { return is_transposed ? columns : rows; }
  unsigned line_length() const { return is_transposed ? rows : columns; }

  // The row and column of a register's first element.
  std::pair<unsigned, unsigned> corner(unsigned tile) const {
    const unsigned width = tile_columns() * (is_interleaved ? 2 : 1);
    const unsigned block = is_interleaved ? tile / 2 : tile;
    const unsigned odd = is_interleaved ? tile % 2 : 0;
    const unsigned across = columns / width;
    if (is_b || rows == tile_rows)
      return {block / across * tile_rows, block % across * width + odd};
    return {(block / (2 * across) * 2 + block % 2) * tile_rows, block / 2 % across * width + odd};
  }
};

template <Intent intent, std::size_t bytes>
void transfer(std::byte* in_register, std::byte* in_memory) {
  intent == Intent::read ? std::memcpy(in_register, in_memory, bytes)
                         : std::memcpy(in_memory, in_register, bytes);
}

// Lines are evenly spaced, so if the first two and the last are valid, all are.
std::byte* locate_matrix(const Instruction& instruction, Warp& warp, const Access& access,
                         unsigned lines, std::uint64_t stride) {
  const DeviceAddress address = address_in(warp, access, 0);
  std::byte* const first = locate(instruction, warp, access, address, 0);
  if (same_slot(address, local_window))
    warp.fault(instruction, 0, Cause::out_of_bounds, "cannot reach local memory");
  for (const unsigned line : {1U, lines - 1})
    locate(instruction, warp, access, address + line * stride, 0);
  // A journal must see them all.
  for (unsigned line = 2; warp.block().grid.journal != nullptr && line < lines; ++line)
    locate(instruction, warp, access, address + line * stride, 0);
  return first;
}

// A sparse buffer's pages lie apart on the host, so its matrices pass through a dense copy.
void transfer_lines(const Instruction& instruction, Warp& warp, const Access& line,
                    std::uint64_t stride, std::span<std::byte> dense) {
  Access piece = line;
  piece.bytes = line.alignment;
  for (std::size_t at = 0; at < dense.size(); at += piece.bytes) {
    const DeviceAddress address =
        address_in(warp, line, 0) + at / line.bytes * stride + at % line.bytes;
    std::byte* const place = locate(instruction, warp, piece, address, 0);
    line.intent == Intent::read ? std::memcpy(&dense[at], place, piece.bytes)
                                : std::memcpy(place, &dense[at], piece.bytes);
  }
}

void require_uniform(const Instruction& instruction, const Warp& warp, Operand operand) {
  const auto differing = [](const auto* row) {
    return lanes_where([&](std::size_t lane) { return row[lane] != row[0]; });
  };
  const Mask lanes = operand.lane_bytes == 8 ? differing(warp.row<std::uint64_t>(operand))
                                             : differing(warp.row<std::uint32_t>(operand));
  if (lanes != 0) {
    warp.fault(instruction, first_lane(lanes), Cause::trap,
               "has another address or stride than the first thread of its warp");
  }
}

// Operands: the registers, the address, the stride in elements, and the members.
template <Intent intent, unsigned bytes>
void run_access(const Instruction& instruction, Warp& warp) {
  require_whole_warp(instruction, warp);
  const auto fragment = std::bit_cast<Fragment>(instruction.mode);
  const unsigned registers = instruction.operand_count - 3;
  const Operand* const place = instruction.operands + registers;
  require_uniform(instruction, warp, place[0]);
  require_uniform(instruction, warp, place[1]);
  const auto given_stride = std::int64_t{*warp.row<std::int32_t>(place[1])} * bytes;
  const unsigned line_bytes = fragment.line_length() * bytes;
  const Access line{place[0],
                    instruction.offset,
                    instruction.space,
                    line_bytes,
                    intent,
                    std::min(line_bytes, tile_row_bytes)};
  std::vector<std::byte> dense;
  const bool is_sparse = warp.block().grid.memory.sparse_near(address_in(warp, line, 0)) != nullptr;
  const std::int64_t stride = is_sparse ? line_bytes : given_stride;
  if (is_sparse) dense.resize(std::size_t{fragment.lines()} * line_bytes);
  if (is_sparse && intent == Intent::read)
    transfer_lines(instruction, warp, line, given_stride, dense);
  std::byte* const matrix =
      is_sparse ? dense.data() : locate_matrix(instruction, warp, line, fragment.lines(), stride);
  const std::int64_t row_step = fragment.is_transposed ? bytes : stride;
  const std::int64_t column_step = fragment.is_transposed ? stride : bytes;
  const std::int64_t element_step = column_step * (fragment.is_interleaved ? 2 : 1);
  constexpr unsigned row_bytes = std::max(tile_row_bytes, 4 * bytes);
  const unsigned tiles = fragment.tiles();
  for (unsigned i = 0; i < tiles; ++i) {
    const auto [row, column] = fragment.corner(i);
    std::byte* const corner = matrix + row * row_step + column * column_step;
    auto* const tile = warp.row<std::byte>(instruction.operands[i]);
    if (is_observed(warp)) [[unlikely]] {
      const unsigned piece = element_step == bytes ? row_bytes : bytes;
      for (unsigned at = 0; at < tile_rows * row_bytes; at += piece) {
        const std::byte* element =
            corner + at / row_bytes * row_step + at % row_bytes / bytes * element_step;
        intent == Intent::read ? note_move(instruction, warp, 0, tile + at, element, piece)
                               : note_move(instruction, warp, 0, element, tile + at, piece);
      }
    }
    if (element_step == bytes) {
      for (unsigned r = 0; r < tile_rows; ++r)
        transfer<intent, row_bytes>(tile + r * row_bytes, corner + r * row_step);
    } else if (bytes == 2 && intent == Intent::read) {
      Tile lines;
      for (unsigned r = 0; r < tile_rows; ++r)
        transfer<intent, tile_row_bytes>(lines[r].data(), corner + r * stride);
      *warp.row<Tile>(instruction.operands[i]) = transposed(lines);
    } else {
      for (unsigned r = 0; r < tile_rows; ++r) {
#pragma GCC unroll 4
        for (unsigned e = 0; e < row_bytes / bytes; ++e) {
          transfer<intent, bytes>(tile + r * row_bytes + e * bytes,
                                  corner + r * row_step + e * element_step);
        }
      }
    }
  }
  if (is_sparse && intent == Intent::write)
    transfer_lines(instruction, warp, line, given_stride, dense);
  for (unsigned i = tiles; i < registers; ++i)
    *warp.row<Tile>(instruction.operands[i]) = *warp.row<Tile>(instruction.operands[i - tiles]);
}

template <Intent intent>
Code access_code(unsigned bytes) {
  if (bytes == 1) return {run_access<intent, 1>};
  if (bytes == 2) return vectorised<run_access<intent, 2>>;
  return bytes == 4 ? vectorised<run_access<intent, 4>> : Code{run_access<intent, 8>};
}

Shape take_shape(Decoder& d) {
  constexpr std::array<Shape, 5> shapes{
      {{16, 16, 16}, {32, 8, 16}, {8, 32, 16}, {16, 16, 8}, {8, 8, 4}}};
  return shapes[d.take_one({"m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m8n8k4"})];
}

void check_element(Decoder& d, Shape shape, Matrix matrix, Element element) {
  using enum Element;
  const bool is_factor = matrix <= Matrix::b;
  bool fits = element == f64;
  if (shape.k == 8) fits = element == (is_factor ? tf32 : f32);
  if (shape.k == 16)
    fits = is_factor ? element >= s8 && element <= bf16
                     : element == f16 || element == f32 || element == s32;
  if (!fits) d.refuse("its type has no such shape");
  if (shape.k != 16 || element == bf16) require_arch(d, 80);
}

Fragment fragment_of(Shape shape, Matrix matrix, Element element, bool by_columns) {
  const auto bytes = static_cast<std::uint8_t>(size_of(element));
  const auto sized = [&](unsigned rows, unsigned columns) {
    return Fragment{static_cast<std::uint8_t>(rows), static_cast<std::uint8_t>(columns), bytes};
  };
  if (matrix <= Matrix::b) {
    const bool is_b = matrix == Matrix::b;
    Fragment fragment = sized(is_b ? shape.n : shape.m, shape.k);
    fragment.is_transposed = by_columns != is_b;
    fragment.is_b = is_b != shape.is_swapped();
    return fragment;
  }
  Fragment fragment = sized(std::max(shape.m, shape.n), std::min(shape.m, shape.n));
  fragment.is_transposed = by_columns != shape.is_swapped();
  fragment.is_interleaved = bytes >= 4;
  return fragment;
}

// An f16 factor always has eight registers, and repeats itself to fill them.
std::vector<Operand> take_registers(Decoder& d, std::size_t position, Shape shape, Matrix matrix,
                                    Element element) {
  check_element(d, shape, matrix, element);
  const unsigned tiles = fragment_of(shape, matrix, element, false).tiles();
  const unsigned count = matrix <= Matrix::b && element == Element::f16 ? 8 : tiles;
  if (position == 0) return d.destinations(0, register_type(element), count);
  std::vector<Operand> registers = d.sources(position, register_type(element), count);
  registers.resize(tiles);
  return registers;
}

template <Intent intent>
void decode_access(Decoder& d, Shape shape, Matrix matrix) {
  constexpr bool reads = intent == Intent::read;
  const Element element = take_element(d);
  const Fragment fragment = fragment_of(shape, matrix, element, d.take_one({"row", "col"}) == 1);
  const Address address = d.address(reads ? 1 : 0, d.take_space());
  std::vector<Operand> operands = take_registers(d, reads ? 0 : 1, shape, matrix, element);
  operands.push_back(address.base);
  operands.push_back(d.operand_count() > 2 ? d.source(2, Type::u32)
                                           : d.constant(fragment.line_length(), Type::u32));
  Step& step = emit_for_whole_warp(d, access_code<intent>(size_of(element)), std::move(operands));
  step.mode = std::bit_cast<std::uint32_t>(fragment);
  step.offset = address.offset;
  step.space = address.space;
}

void decode_product(Decoder& d, Shape shape) {
  // Loading has already put both factors in one order.
  for (int i = 0; i < 2; ++i) d.take_one({"row", "col"});
  // f16 factors go unnamed.
  ProductForm types{take_element(d), Element::f16, Element::f16, take_element(d)};
  if (types.c != Element::f16 && types.c != Element::f32)
    types = {types.d, types.c, take_element(d), take_element(d)};
  ProductForm form = complete_form(d, types, Unit::mma, shape.k);
  Fragments fragments{take_registers(d, 0, shape, Matrix::d, form.d),
                      take_registers(d, 1, shape, Matrix::a, form.a),
                      take_registers(d, 2, shape, Matrix::b, form.b),
                      take_registers(d, 3, shape, Matrix::c, form.c)};
  if (shape.is_swapped()) {
    std::swap(fragments.a, fragments.b);
    std::swap(form.a, form.b);
  }
  emit_product(d, form, std::move(fragments));
}

void decode_wmma(Decoder& d) {
  d.take_one({"sync"});
  d.take("aligned");
  const Shape shape = take_shape(d);
  if (d.take("load")) {
    decode_access<Intent::read>(d, shape, static_cast<Matrix>(d.take_one({"a", "b", "c"})));
  } else if (d.take("store")) {
    d.take_one({"d"});
    decode_access<Intent::write>(d, shape, Matrix::d);
  } else {
    d.take_one({"mma"});
    decode_product(d, shape);
  }
}

constexpr auto opcodes = std::to_array<Opcode>({{"wmma", decode_wmma}});

}  // namespace

Opcodes wmma_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
