#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "emulator/inspect/event.hpp"
#include "emulator/inspect/history.hpp"

namespace halfcheck::emulator {

struct AtomicUpdate;
struct ProductForm;
struct ProductTiles;

// The types that a step of a cvt converts to and from, unless it only moves bits.
std::optional<std::pair<Type, Type>> converted_types(const Instruction& instruction);

// Keeps a History beside every value of a session. It serves one host thread.
class Tracer {
 public:
  explicit Tracer(std::uint64_t steps) : steps_left_(steps) {}

  // Runs the instruction. Throws Unsupported once the steps are spent.
  void run(const Instruction& instruction, Warp& warp);

  // For instructions that do more than turn registers into registers.
  void moved(const void* to, const void* from, unsigned bytes);
  void read_unwritten(const void* place, unsigned lane);
  void transposed(const void* tile);
  void multiplied(const ProductForm& form, const ProductTiles& tiles);
  void updated(const AtomicUpdate& update);

  Provenance provenance(const std::byte* first, std::size_t bytes, std::size_t count);
  // As in InspectedSession.
  Provenance provenance(std::span<const std::span<const std::byte>> parts, bool only_special);
  std::vector<NarrowChain> long_chains() const;

 private:
  struct Value {
    double number = 0;
    History history;
  };
  enum class Operation : std::uint8_t { sum, product, quotient, extremum, absorbing, other };
  enum class Motion : std::uint8_t { split, pack, select, permute, left, right, blend };
  using Halves = std::array<std::array<History, 4>, warp_size>;

  Spot spot(unsigned lane);
  const Event& event_at(Spot spot) const { return events_[spot / warp_size - 1]; }
  Site site_at(Spot spot) const;
  NarrowChain describe(const Chain& chain) const;
  Provenance describe(const History& all) const;
  bool is_on_this_line(Spot spot) const;

  History history_of(Operand operand, unsigned lane, unsigned half);
  Value value_of(Operand operand, unsigned lane, Type type, unsigned element);
  void record(Operand operand, unsigned lane, unsigned half, const History& history);
  void run_arithmetic(Operation operation, Type to, Type from);
  void run_shuffle();
  void run_bits(std::string_view stem);
  Motion motion_of(std::string_view stem) const;
  History moved_half(Motion motion, unsigned result, unsigned lane, unsigned half);
  Value factor_row(const void* const* tiles, unsigned count, unsigned stride, unsigned row,
                   Type type);

  // The rules, in rules.cpp.
  History derive(Operation operation, std::span<const Value> sources, double result, Type to,
                 Type from, unsigned lane);
  void note_special(Operation operation, std::span<const Value> sources, double result,
                    unsigned lane, History& history);
  void note_rounding(Operation operation, std::span<const Value> sources, double result, Type to,
                     unsigned lane, History& history);
  void add(Value a, Value b, double result, Type type, unsigned lane, History& sum);
  static void include(History& history, const History& source);
  void rebase(History& stored, const History& guess, const History& old);
  void settle(History& history, Type type, bool is_inexact);

  Shadow shadow_;
  std::deque<Event> events_;
  std::map<std::pair<const char*, std::uint32_t>, Chain> long_chains_;  // By file and line.
  std::uint64_t steps_left_;

  // Of the current step.
  const Instruction* instruction_ = nullptr;
  const Origin* origin_ = nullptr;
  Warp* warp_ = nullptr;
  bool has_event_ = false;
  bool was_told_ = false;
  std::vector<Halves> results_;
  std::vector<Value> sources_;
};

constexpr bool is_narrow_float(Type type) { return type == Type::f16 || type == Type::bf16; }

}  // namespace halfcheck::emulator
