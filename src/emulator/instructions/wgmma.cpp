#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "emulator/instructions/mma.hpp"

// Each warp of a warpgroup computes its own 16 rows when it issues the product. Hardware may read
// shared memory as late as the wait that covers it, so that wait checks that it has not changed.
namespace halfcheck::emulator {
namespace {

constexpr unsigned depth = 2;  // Every shape has 32 bytes along k.
constexpr unsigned most_panels = 32;
// Past this, reads end early, which bounds the memory of a loop that never waits.
constexpr std::size_t most_pending = 256;

// It fits in Instruction::mode.
struct Options {
  std::uint8_t panels;
  bool transposes_a;
  bool transposes_b;
  bool negates;
};

// Where a factor lies in shared memory, as the PTX ISA's canonical layouts have it.
class Descriptor {
 public:
  Descriptor(std::uint64_t bits, bool is_transposed)
      : start_(field(bits)),
        leading_(field(bits >> 16)),
        stride_(field(bits >> 32)),
        base_(bits >> 49 & 7),
        chunks_(bits >> 62 == 0 ? 1 : 16 >> (bits >> 62)),
        is_transposed_(is_transposed) {}

  // The eight lines of 16 bytes that hold a tile: along k, or if transposed, along m or n.
  std::uint32_t line(unsigned tile, unsigned step, unsigned line) const {
    std::uint32_t address = start_ + line * chunks_ * tile_row_bytes;
    if (chunks_ == 1) return address + tile * stride_ + step * leading_;
    address += is_transposed_ ? (tile & (chunks_ - 1)) * tile_row_bytes +
                                    (tile >> std::countr_zero(chunks_)) * leading_ + step * stride_
                              : tile * stride_ + step * tile_row_bytes;
    return address ^ ((address / 128 - base_) & (chunks_ - 1)) * tile_row_bytes;
  }

 private:
  static std::uint32_t field(std::uint64_t bits) { return (bits & 0x3FFF) << 4; }

  std::uint32_t start_;
  std::uint32_t leading_;
  std::uint32_t stride_;
  std::uint32_t base_;
  std::uint32_t chunks_;  // Of 16 bytes, in a swizzled row.
  bool is_transposed_;
};

// Copies the warp's part of a factor as it lies, tile by tile and then along k. Returns a checksum.
std::uint64_t gather(const PendingReads::Read& read, Warp& warp, Tile* to, bool is_noted = false) {
  const auto options = std::bit_cast<Options>(read.instruction->mode);
  const Descriptor descriptor(read.descriptor,
                              read.is_a ? options.transposes_a : options.transposes_b);
  const unsigned first = read.is_a ? 2 * (warp.index() % warpgroup_warps) : 0;
  const Region shared = warp.block().shared;
  std::uint64_t checksum = 0;
  for (unsigned i = 0; i < depth * (read.is_a ? 2U : options.panels); ++i) {
#pragma GCC unroll 8
    for (unsigned line = 0; line < tile_rows; ++line) {
      const std::uint64_t address = descriptor.line(first + i / depth, i % depth, line);
      if (address + tile_row_bytes > shared.bytes) {
        locate(*read.instruction, warp, {{}, 0, Space::shared, tile_row_bytes, Intent::read},
               shared_window + address, 0);
      }
      if (is_noted) [[unlikely]]
        note_move(*read.instruction, warp, 0, &to[i][line], shared.host + address, tile_row_bytes);
      std::array<std::uint64_t, 2> words;
      std::memcpy(&words, shared.host + address, tile_row_bytes);
      std::memcpy(&to[i][line], shared.host + address, tile_row_bytes);
      checksum = std::rotl(5 * checksum, 7) + (words[0] + 0x9E3779B97F4A7C15 * words[1]);
    }
  }
  return checksum;
}

void finish(const PendingReads::Read& read, Warp& warp) {
  std::array<Tile, depth * most_panels> tiles;
  if (gather(read, warp, tiles.data()) == read.checksum) return;
  warp.fault(*read.instruction, 0, Cause::race,
             "reads shared memory that was overwritten before a wgmma.wait_group covered it");
}

void read_factor(const Instruction& instruction, Warp& warp, Operand descriptor, bool is_a,
                 std::span<Tile> to) {
  auto& [reads, committed_groups] = warp.pending_reads;
  PendingReads::Read read{&instruction, warp.get(descriptor, 0), is_a, committed_groups};
  read.checksum = gather(read, warp, to.data(), is_observed(warp));
  // A loop that never waits comes back to the same place.
  for (const PendingReads::Read& earlier : reads) {
    if (earlier.instruction == &instruction && earlier.descriptor == read.descriptor &&
        earlier.is_a == is_a && earlier.checksum != read.checksum)
      finish(earlier, warp);
  }
  if (reads.size() == most_pending) reads.erase(reads.begin());
  reads.push_back(read);
  const auto options = std::bit_cast<Options>(instruction.mode);
  if (is_a ? options.transposes_a : options.transposes_b) {
    for (Tile& tile : to) {
      tile = transposed(tile);
      if (is_observed(warp)) note_transposed(warp, &tile);
    }
  }
}

void negate(Tile& tile, unsigned element_bytes) {
  std::uint32_t signs = 0x80000000;
  if (element_bytes <= 2) signs |= 0x8000;
  if (element_bytes == 1) signs |= 0x800080;
  for (std::uint32_t& word : reinterpret_cast<Row<std::uint32_t>&>(tile)) word ^= signs;
}

// Operands: d, d again, B's descriptor, whether to add d, A's descriptor or four registers, and
// the members. `offset` is the form.
void run_wgmma(const Instruction& instruction, Warp& warp) {
  require_whole_warp(instruction, warp);
  if ((warp.index() / warpgroup_warps + 1) * warpgroup_warps > warp.block().grid.warps_per_block)
    warp.fault(instruction, 0, Cause::trap, "needs all 128 threads of its warpgroup");
  const auto form = std::bit_cast<ProductForm>(instruction.offset);
  const auto options = std::bit_cast<Options>(instruction.mode);
  const unsigned results = options.panels * accumulator_tiles(form.d);
  const Operand* const inputs = instruction.operands + 2 * results;

  std::array<Tile, 2 * depth> a;
  if (inputs[2].lane_bytes == 8) {
    read_factor(instruction, warp, inputs[2], true, a);
    Tile second;
    copy_tile(instruction, warp, second, a[1]);
    copy_tile(instruction, warp, a[1], a[2]);
    copy_tile(instruction, warp, a[2], second);
  } else {
    for (unsigned i = 0; i < a.size(); ++i)
      copy_tile(instruction, warp, a[i], *warp.row<Tile>(inputs[2 + i]));
  }
  if (options.negates) {
    for (Tile& tile : a) negate(tile, size_of(form.a));
  }
  std::array<Tile, depth * most_panels> b;
  read_factor(instruction, warp, inputs[0], false, {b.data(), depth * options.panels});

  static constexpr Tile zeros{};
  const bool adds = warp.predicate(inputs[1]) != 0;
  const std::array<const Tile*, 2 * depth> a_tiles{a.data(), &a[1], &a[2], &a[3]};
  std::array<const Tile*, depth * most_panels> b_tiles;
  std::array<const Tile*, 4 * most_panels> c_tiles;
  std::array<Tile, 4 * most_panels> d;
  for (unsigned i = 0; i < depth * options.panels; ++i) b_tiles[i] = &b[i];
  for (unsigned i = 0; i < results; ++i)
    c_tiles[i] = adds ? warp.row<Tile>(instruction.operands[results + i]) : &zeros;
  run_product(warp, form,
              {a_tiles.data(), b_tiles.data(), c_tiles.data(), d.data(), options.panels});
  for (unsigned i = 0; i < results; ++i)
    copy_tile(instruction, warp, *warp.row<Tile>(instruction.operands[i]), d[i]);
}

void run_commit(const Instruction& /*instruction*/, Warp& warp) {
  ++warp.pending_reads.committed_groups;
}

// `mode` is how many of the newest committed groups may stay pending.
void run_wait(const Instruction& instruction, Warp& warp) {
  auto& [reads, committed_groups] = warp.pending_reads;
  auto read = reads.begin();
  for (; read != reads.end() && committed_groups - read->group > instruction.mode; ++read)
    finish(*read, warp);
  reads.erase(reads.begin(), read);
}

// Whether an immediate is `set` rather than `unset`.
bool take_switch(Decoder& d, std::size_t position, std::int64_t unset, std::int64_t set) {
  const auto value = static_cast<std::int64_t>(d.immediate(position));
  if (value != unset && value != set)
    d.refuse(fmt::format("operand {} must be {} or {}", position + 1, unset, set));
  return value == set;
}

void decode_product(Decoder& d) {
  if (d.take("sp")) d.refuse("sparse products are not emulated");
  const auto [m, n, k] = d.take_matrix_shape();
  ProductForm types{take_element(d), take_element(d), take_element(d)};
  types.c = types.d;
  if (m != 16 * warpgroup_warps || n == 0 || n % tile_rows != 0 || n > tile_rows * most_panels ||
      k != depth * tile_row_bytes / size_of(types.a) || types.a == Element::f64)
    d.refuse("its type has no such shape");
  const ProductForm form = complete_form(d, types, Unit::wgmma, k);

  Options options{static_cast<std::uint8_t>(n / tile_rows)};
  const unsigned results = options.panels * accumulator_tiles(form.d);
  std::vector<Operand> operands = d.destinations(0, register_type(form.d), results);
  std::ranges::copy(d.sources(0, register_type(form.d), results), std::back_inserter(operands));
  operands.push_back(d.source(2, Type::b64));
  operands.push_back(d.source(3, Type::pred));
  const bool a_is_shared = d.term(1).kind != ptx::Term::Kind::vector;
  std::ranges::copy(a_is_shared ? d.sources(1, Type::b64, 1) : d.sources(1, Type::b32, 2 * depth),
                    std::back_inserter(operands));
  if (form.d != Element::s32)
    options.negates = take_switch(d, 4, 1, -1) != take_switch(d, 5, 1, -1);
  if (size_of(form.a) == 2) {
    options.transposes_a = a_is_shared && take_switch(d, 6, 0, 1);
    options.transposes_b = take_switch(d, a_is_shared ? 7 : 6, 0, 1);
  }
  Step& step = emit_for_whole_warp(d, vectorised<run_wgmma>, std::move(operands));
  step.mode = std::bit_cast<std::uint32_t>(options);
  step.offset = std::bit_cast<std::uint64_t>(form);
}

void decode_wgmma(Decoder& d) {
  if (d.options().arch != 90)
    d.refuse(fmt::format("only sm_90 has it, and this is sm_{}", d.options().arch));
  for (const std::string_view modifier : {"sync", "aligned"}) d.take_one({modifier});
  if (d.take("fence")) {
    emit_for_whole_warp(d, {do_nothing}, {});
  } else if (d.take("commit_group")) {
    emit_for_whole_warp(d, {run_commit}, {});
  } else if (d.take("wait_group")) {
    const auto newest = static_cast<std::uint32_t>(d.immediate(0));
    emit_for_whole_warp(d, vectorised<run_wait>, {}).mode = newest;
    // A product is complete only when it is for the whole warpgroup.
    d.emit({do_nothing},
           {d.constant(0, Type::u32), d.constant(warpgroup_warps * warp_size, Type::u32),
            d.constant(0, Type::pred)})
        .flow = Flow::warpgroup_barrier;
  } else {
    d.take_one({"mma_async"});
    decode_product(d);
  }
}

constexpr auto opcodes = std::to_array<Opcode>({{"wgmma", decode_wgmma}});

}  // namespace

Opcodes wgmma_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
