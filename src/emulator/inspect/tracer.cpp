#include "emulator/inspect/tracer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "emulator/inspect/hooks.hpp"
#include "emulator/tensor_core/product.hpp"
#include "formats/float_format.hpp"
#include "support/errors.hpp"

namespace halfcheck::emulator {
namespace {

// Tracing a 16 x 8 panel takes about as long as this many other steps.
constexpr std::uint64_t steps_per_panel = 16;

Type element_type(Type type) {
  if (type == Type::f16x2) return Type::f16;
  if (type == Type::bf16x2) return Type::bf16;
  return type == Type::f32x2 || type == Type::tf32 ? Type::f32 : type;
}

// In an element, which is never a pair of 8-bit values.
unsigned halves_in(Type type) { return std::max(ptx::size_of(type) / 2, 1U); }

double number_of(std::uint64_t bits, Type type) {
  switch (type) {
    case Type::f64: return std::bit_cast<double>(bits);
    case Type::f32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case Type::bf16: return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16));
    case Type::f16: return decode(bits & 0xFFFF, formats::f16);
    case Type::e4m3x2: return decode(bits & 0xFF, formats::e4m3);
    case Type::e5m2x2: return decode(bits & 0xFF, formats::e5m2);
    default: return static_cast<double>(bits);
  }
}

double number_at(const void* place, Type type) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, place, ptx::size_of(type));
  return number_of(bits, type);
}

Type type_of(Element element) {
  switch (element) {
    case Element::f16: return Type::f16;
    case Element::bf16: return Type::bf16;
    case Element::tf32:
    case Element::f32: return Type::f32;
    default: return size_of(element) == 1 ? Type::b16 : Type::b32;
  }
}

const std::byte* half_at(const void* start, std::size_t half) {
  return static_cast<const std::byte*>(start) + 2 * half;
}

const std::byte* even(const void* place) {
  return static_cast<const std::byte*>(place) - reinterpret_cast<std::uintptr_t>(place) % 2;
}

bool is_among(std::string_view stem, std::initializer_list<std::string_view> stems) {
  return std::ranges::find(stems, stem) != stems.end();
}

unsigned count_results(const Instruction& instruction) {
  unsigned count = 0;
  while (count < instruction.operand_count && instruction.operands[count].written) ++count;
  return count;
}

}  // namespace

Spot Tracer::spot(unsigned lane) {
  if (!std::exchange(has_event_, true)) events_.push_back(Event::of(*instruction_, *warp_, 0));
  return static_cast<Spot>(events_.size()) * warp_size + lane;
}

Site Tracer::site_at(Spot spot) const {
  Event event = event_at(spot);
  event.thread += spot % warp_size;
  return event.site();
}

bool Tracer::is_on_this_line(Spot spot) const {
  const ptx::SourceLine& other = event_at(spot).origin->source;
  return other.line == origin_->source.line && other.file.data() == origin_->source.file.data();
}

History Tracer::history_of(Operand operand, unsigned lane, unsigned half) {
  if (2 * half >= operand.lane_bytes) return {};
  const std::byte* place =
      half_at(warp_->row<std::byte>(operand), lane * operand.lane_bytes / 2 + half);
  if (operand.bank == Bank::registers) return shadow_.get(place);
  if ((warp_->get(operand, lane) & 0x7FFFFFFF) == 0x7F800000) return {.special = spot(lane)};
  const bool is_zero = (*reinterpret_cast<const std::uint16_t*>(place) & 0x7FFF) == 0;
  return {.stage = is_zero ? Stage::seed : Stage::rounded};
}

Tracer::Value Tracer::value_of(Operand operand, unsigned lane, Type type, unsigned element) {
  const unsigned halves = halves_in(type);
  Value value{number_of(warp_->get(operand, lane) >> (16 * halves * element), type),
              history_of(operand, lane, halves * (element + 1) - 1)};
  if (value.number != 0 && value.history.stage == Stage::seed) value.history.stage = Stage::rounded;
  return value;
}

void Tracer::record(Operand operand, unsigned lane, unsigned half, const History& history) {
  if (2 * half >= operand.lane_bytes) return;
  shadow_.set(half_at(warp_->row<std::byte>(operand), lane * operand.lane_bytes / 2 + half),
              history);
}

void Tracer::run(const Instruction& instruction, Warp& warp) {
  if (steps_left_-- == 0) throw Unsupported("it is too long to trace");
  instruction_ = &instruction;
  origin_ = &origin_of(instruction, warp);
  warp_ = &warp;
  has_event_ = was_told_ = false;
  const std::string_view stem = stem_of(*origin_);
  const Type type = origin_->type.value_or(Type::b32);
  const bool computes_address =
      !ptx::is_float(type) &&
      (is_among(stem, {"mul", "mad", "cvta"}) || (stem == "add" && ptx::size_of(type) == 8));
  if (count_results(instruction) == 0 || instruction.operands[0].lane_bytes == 0 ||
      computes_address || is_among(stem, {"ldmatrix", "wgmma"})) {
    instruction.run(instruction, warp);
  } else if (stem == "shfl" && instruction.flow == Flow::collective) {
    run_shuffle();
  } else if (const auto types = stem == "cvt" ? converted_types(instruction) : std::nullopt) {
    run_arithmetic(Operation::sum, element_type(types->first), types->second);
  } else if (!ptx::is_float(type) || instruction.flow != Flow::next ||
             instruction.operand_count == 1 ||
             is_among(stem,
                      {"mov", "cvt", "ld", "ldu", "atom", "red", "selp", "slct", "set", "neg"})) {
    run_bits(stem);
  } else {
    Operation operation = Operation::other;
    if (is_among(stem, {"add", "sub", "fma", "mad"})) operation = Operation::sum;
    if (stem == "mul") operation = Operation::product;
    if (stem == "div") operation = Operation::quotient;
    if (is_among(stem, {"min", "max"})) operation = Operation::extremum;
    if (is_among(stem, {"ex2", "tanh"})) operation = Operation::absorbing;
    run_arithmetic(operation, type, type);
  }
}

void Tracer::run_arithmetic(Operation operation, Type to, Type from) {
  const unsigned elements = ptx::size_of(to) / ptx::size_of(element_type(to));
  to = element_type(to);
  from = element_type(from);
  const Operand* operands = instruction_->operands;
  const unsigned count = std::min(instruction_->operand_count - 1, 3);
  sources_.resize(std::size_t{warp_size} * elements * count);
  Value* next = sources_.data();
  for (const unsigned lane : Lanes{warp_->active}) {
    for (unsigned i = 0; i < elements * count; ++i)
      *next++ = value_of(operands[1 + i % count], lane, from, i / count);
  }
  instruction_->run(*instruction_, *warp_);
  next = sources_.data();
  const unsigned halves = halves_in(to);
  for (const unsigned lane : Lanes{warp_->active}) {
    for (unsigned element = 0; element < elements; ++element, next += count) {
      const double result = number_of(warp_->get(operands[0], lane) >> (16 * halves * element), to);
      const History history = derive(operation, {next, count}, result, to, from, lane);
      for (unsigned half = 0; half < halves; ++half)
        record(operands[0], lane, element * halves + half, history);
    }
  }
}

// Shuffling the lanes' own numbers first shows where each value comes from.
void Tracer::run_shuffle() {
  std::array<Operand, 6> operands;
  std::copy_n(instruction_->operands, operands.size(), operands.begin());
  const Operand to = operands[0];
  const Operand from = std::exchange(operands[2], to);
  auto& row = *warp_->row<Row<std::uint32_t>>(to);
  const Row<std::uint32_t> saved = row;
  Instruction probe = *instruction_;
  probe.operands = operands.data();
  for (unsigned lane = 0; lane < warp_size; ++lane) row[lane] = lane;
  probe.run(probe, *warp_);
  const Row<std::uint32_t> senders = std::exchange(row, saved);
  results_.resize(1);
  for (const unsigned lane : Lanes{warp_->active}) {
    for (unsigned half = 0; half < 2; ++half) {
      results_[0][lane][half] = senders[lane] < warp_size
                                    ? history_of(from, senders[lane], half)
                                    : History{.special = spot(lane), .special_kind = Special::nan};
    }
  }
  instruction_->run(*instruction_, *warp_);
  for (const unsigned lane : Lanes{warp_->active}) {
    for (unsigned half = 0; half < 2; ++half) record(to, lane, half, results_[0][lane][half]);
  }
}

Tracer::Motion Tracer::motion_of(std::string_view stem) const {
  const unsigned operands = instruction_->operand_count;
  if (instruction_->flow != Flow::next) return Motion::blend;
  if (stem == "mov" || stem == "cvt") {
    if (operands == 3) return instruction_->operands[1].written ? Motion::split : Motion::pack;
  }
  if (operands == 4 && (stem == "selp" || stem == "slct")) return Motion::select;
  if (operands == 4 && stem == "prmt") return Motion::permute;
  if (operands == 3 && stem == "shl") return Motion::left;
  return operands >= 3 && (stem == "shr" || stem == "bfe") ? Motion::right : Motion::blend;
}

History Tracer::moved_half(Motion motion, unsigned result, unsigned lane, unsigned half) {
  const Operand* operands = instruction_->operands;
  switch (motion) {
    case Motion::split:
      return history_of(operands[2], lane, result * instruction_->mode / 16 + half);
    case Motion::pack: {
      const unsigned each = operands[0].lane_bytes / 4;
      return history_of(operands[1 + half / each], lane, half % each);
    }
    case Motion::select:
      return history_of(operands[(warp_->predicate(operands[3]) >> lane & 1) != 0 ? 1 : 2], lane,
                        half);
    case Motion::permute: {
      const unsigned source = (warp_->get(operands[3], lane) >> (8 * half + 4) & 7) / 2;
      return history_of(operands[1 + source / 2], lane, source % 2);
    }
    case Motion::left:
    case Motion::right: {
      const unsigned shift = ((warp_->get(operands[2], lane) & 0xFF) + 7) / 16;
      if (motion == Motion::left && shift > half) return {};
      return history_of(operands[1], lane, motion == Motion::left ? half - shift : half + shift);
    }
    default: break;
  }
  // Masks and merges leave each half where it is, and a half of zeros brings nothing.
  History blended;
  for (unsigned i = count_results(*instruction_); i < instruction_->operand_count; ++i) {
    if (2 * half >= operands[i].lane_bytes) continue;
    if (instruction_->operand_count == 2) return history_of(operands[i], lane, half);
    const bool is_zero = (warp_->get(operands[i], lane) >> (16 * half) & 0xFFFF) == 0;
    if (is_zero && stem_of(*origin_) == "and") return {};
    if (operands[i].bank != Bank::registers) continue;
    History source = history_of(operands[i], lane, half);
    if (source.own.roundings > blended.own.roundings) std::swap(blended, source);
    include(blended, source);
  }
  return blended;
}

void Tracer::run_bits(std::string_view stem) {
  const Operand* operands = instruction_->operands;
  const unsigned results = count_results(*instruction_);
  const Motion motion = motion_of(stem);
  const Mask lanes = warp_->active;
  const auto for_each_half = [&](auto f) {
    for (unsigned i = 0; i < results; ++i) {
      for (const unsigned lane : Lanes{lanes}) {
        for (unsigned half = 0; 2 * half < operands[i].lane_bytes; ++half) f(i, lane, half);
      }
    }
  };
  // A step that reaches memory or a tensor core says for itself what it does.
  const bool is_copy = !is_among(stem, {"mma", "wmma"});
  results_.resize(std::max<std::size_t>(results_.size(), results));
  for_each_half([&](unsigned i, unsigned lane, unsigned half) {
    results_[i][lane][half] = is_copy ? moved_half(motion, i, lane, half) : History{};
  });
  instruction_->run(*instruction_, *warp_);
  if (was_told_) return;
  for_each_half([&](unsigned i, unsigned lane, unsigned half) {
    record(operands[i], lane, half, results_[i][lane][half]);
  });
}

void Tracer::moved(const void* to, const void* from, unsigned bytes) {
  was_told_ = true;
  if (bytes == 1) {  // It shares its history with its neighbour.
    std::array<std::byte, 2> after{*even(to), even(to)[1]};
    after[to == even(to) ? 0 : 1] = *static_cast<const std::byte*>(from);
    shadow_.set(even(to), shadow_.get(even(from)), std::bit_cast<std::uint16_t>(after));
  }
  for (unsigned half = 0; half < bytes / 2; ++half) {
    const History& history = shadow_.raw(half_at(from, half));
    shadow_.set(half_at(to, half), history, history.bits);
  }
}

void Tracer::read_unwritten(const void* place, unsigned lane) {
  const std::byte* half = even(place);
  shadow_.set(half, {.unwritten = spot(lane)});
}

void Tracer::transposed(const void* tile) {
  for (unsigned row = 0; row < tile_rows; ++row) {
    for (unsigned column = 0; column < row; ++column) {
      const std::byte* below = half_at(tile, row * tile_rows + column);
      const std::byte* above = half_at(tile, column * tile_rows + row);
      const History first = shadow_.raw(below);
      const History second = shadow_.raw(above);
      shadow_.set(below, second, second.bits);
      shadow_.set(above, first, first.bits);
    }
  }
}

// One row of a factor, which lies in `count` tiles: its largest value, and all their histories.
Tracer::Value Tracer::factor_row(const void* const* tiles, unsigned count, unsigned stride,
                                 unsigned row, Type type) {
  Value whole;
  const unsigned halves = halves_in(type);
  for (unsigned i = 0; i < count * tile_rows; i += halves) {
    const std::byte* place =
        half_at(tiles[i / tile_rows * stride], row * tile_rows + i % tile_rows);
    const double number = number_at(place, type);
    if (!std::isnan(whole.number) && !(std::fabs(number) <= whole.number))
      whole.number = std::fabs(number);
    include(whole.history, shadow_.get(half_at(place, halves - 1)));
  }
  return whole;
}

void Tracer::multiplied(const ProductForm& form, const ProductTiles& tiles) {
  steps_left_ -= std::min(steps_left_, steps_per_panel * tiles.panels);
  const auto untyped = [](const Tile* const* list) {
    return reinterpret_cast<const void* const*>(list);
  };
  std::array<Value, 2 * tile_rows> rows;
  for (unsigned r = 0; r < rows.size(); ++r)
    rows[r] =
        factor_row(untyped(tiles.a + r / tile_rows), form.depth, 2, r % tile_rows, type_of(form.a));
  // A tile of an accumulator, and the half at which an element starts in it.
  const auto locate = [](Element element, unsigned panel, unsigned r, unsigned column) {
    const bool is_f16 = element == Element::f16;
    return std::pair(panel * accumulator_tiles(element) +
                         (is_f16 ? r / tile_rows : r / tile_rows * 2 + column % 2),
                     r % tile_rows * tile_rows + (is_f16 ? column : column / 2 * 2));
  };
  const Type c_type = type_of(form.c);
  const Type d_type = type_of(form.d);
  for (unsigned n = 0; n < tiles.panels * tile_rows; ++n) {
    const unsigned panel = n / tile_rows;
    const unsigned column = n % tile_rows;
    const Value b =
        factor_row(untyped(tiles.b + panel * form.depth), form.depth, 1, column, type_of(form.b));
    for (unsigned r = 0; r < rows.size(); ++r) {
      const auto [c_tile, c_half] = locate(form.c, panel, r, column);
      const auto [d_tile, d_half] = locate(form.d, panel, r, column);
      const std::byte* c = half_at(tiles.c[c_tile], c_half);
      const std::byte* d = half_at(&tiles.d[d_tile], d_half);
      // The products' own sum is not known, so the rounding counts as inexact.
      std::array sources{
          Value{std::hypot(rows[r].number, b.number) + 0x1p-100, rows[r].history},
          Value{number_at(c, c_type), shadow_.get(half_at(c, halves_in(c_type) - 1))}};
      include(sources[0].history, b.history);
      sources[0].history.own.terms = form.depth * tile_row_bytes / size_of(form.a);
      if (sources[1].history.stage == Stage::seed) sources[1].history = {};
      const History history = derive(Operation::sum, sources, number_at(d, d_type), d_type, d_type,
                                     r % tile_rows * 4 + column / 2);
      for (unsigned half = 0; half < halves_in(d_type); ++half)
        shadow_.set(half_at(d, half), history);
    }
  }
}

void Tracer::updated(const AtomicUpdate& update) {
  was_told_ = true;
  const unsigned count = instruction_->operand_count / 3;
  const Operand* operands = instruction_->operands + update.element;
  const Type type = element_type(origin_->type.value_or(Type::b32));
  const unsigned halves = ptx::is_float(type) ? halves_in(type) : 1;
  const bool swaps = mentions(*origin_, ".cas");
  const bool stores =
      mentions(*origin_, ".exch") ||
      (swaps &&
       (warp_->get(operands[count], update.lane) ^ update.old) << (64 - 8 * update.bytes) == 0);
  for (unsigned first = 0; 2 * first < update.bytes; first += halves) {
    const unsigned top = first + halves - 1;
    const auto bits_at = [](std::uint64_t bits, unsigned half) { return bits >> (16 * half); };
    const History old = shadow_.get(half_at(update.place, top), bits_at(update.old, top));
    const History given = history_of(operands[2 * count], update.lane, top);
    History fresh = stores ? given : old;
    if (ptx::is_float(type)) {
      const std::array sources{Value{number_of(bits_at(update.old, first), type), old},
                               value_of(operands[count], update.lane, type, first / halves)};
      fresh = derive(mentions(*origin_, ".add") ? Operation::sum : Operation::extremum, sources,
                     number_of(bits_at(update.fresh, first), type), type, type, update.lane);
    } else if (!swaps) {
      include(fresh, given);
    } else if (stores) {
      rebase(fresh, history_of(operands[count], update.lane, top), old);
    }
    for (unsigned half = first; half <= top; ++half) {
      shadow_.set(half_at(update.place, half), fresh);
      shadow_.set(half_at(warp_->row<std::byte>(operands[0]),
                          update.lane * operands[0].lane_bytes / 2 + half),
                  old, bits_at(update.old, half));
    }
  }
}

Provenance Tracer::provenance(const std::byte* first, std::size_t bytes, std::size_t count) {
  History all;
  for (std::size_t i = 1; i <= count; ++i) {
    const History& history = shadow_.get(even(first + i * bytes - 1));
    if (count == 1) all = history;
    include(all, history);
  }
  return describe(all);
}

Provenance Tracer::provenance(std::span<const std::span<const std::byte>> parts,
                              bool only_special) {
  constexpr std::uint16_t top_of_exponent = 0x7C00;  // Of f16, and part of every wider type's.
  History all;
  for (const std::span<const std::byte> part : parts) {
    for (std::size_t at = 0; at + 2 <= part.size(); at += 2) {
      History history = shadow_.get(&part[at]);
      if ((history.bits & top_of_exponent) != top_of_exponent) {
        if (only_special) continue;
        history.special = 0;
      }
      include(all, history);
    }
  }
  return describe(all);
}

std::vector<NarrowChain> Tracer::long_chains() const {
  std::vector<NarrowChain> chains;
  chains.reserve(long_chains_.size());
  for (const auto& [line, chain] : long_chains_) chains.push_back(describe(chain));
  return chains;
}

NarrowChain Tracer::describe(const Chain& chain) const {
  return {site_at(chain.spot), std::string(ptx::facts(chain.type).name), chain.terms,
          chain.roundings, chain.is_inexact};
}

Provenance Tracer::describe(const History& all) const {
  Provenance found{.special_is_nan = all.special_kind == Special::nan};
  if (all.worst.spot != 0) found.chain = describe(all.worst);
  if (const Rounded& early = all.reused; early.spot != 0)
    found.early_rounding = {site_at(early.spot), std::string(ptx::facts(early.type).name)};
  if (all.special != 0) found.special = site_at(all.special);
  if (all.unwritten != 0) found.unwritten = site_at(all.unwritten);
  return found;
}

}  // namespace halfcheck::emulator
