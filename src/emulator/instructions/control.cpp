#include <fmt/core.h>

#include "emulator/block.hpp"
#include "emulator/decode/kernel_builder.hpp"
#include "emulator/instructions/lanes.hpp"

namespace halfcheck::emulator {
namespace {

std::size_t label_of(Decoder& d, const ptx::Term& term) {
  const Symbol symbol = d.symbol(term);
  if (symbol.kind != Symbol::Kind::label) d.refuse(fmt::format("'{}' is not a label", term.name));
  return symbol.value;
}

void decode_bra(Decoder& d) {
  d.take("uni");
  d.emit_branch(label_of(d, d.term(0)));
}

void run_trap(const Instruction& instruction, Warp& warp) {
  warp.fault(instruction, first_lane(warp.active), Cause::trap, "stops the kernel");
}

// A chain of compares and branches, and a trap for an index past the list.
void decode_brx(Decoder& d) {
  d.take_one({"idx"});
  d.take("uni");
  const Symbol targets = d.symbol(d.term(1));
  if (targets.kind != Symbol::Kind::branch_targets) d.refuse("it needs a list of .branchtargets");
  const std::size_t end = d.branch_around();
  const Operand index = d.source(0, Type::u32);
  std::uint64_t position = 0;
  for (const ptx::Term& target : targets.statement->operands) {
    const Operand is_chosen = d.temporary(Type::pred);
    emit_equality(d, is_chosen, index, d.constant(position++, Type::u32));
    d.emit_branch(label_of(d, target)).condition = is_chosen;
  }
  d.emit({run_trap}, {});
  d.kernel().place_label(end);
}

void decode_exit(Decoder& d) { d.emit({do_nothing}, {}).flow = Flow::exit; }

void decode_ret(Decoder& d) {
  d.take("uni");
  if (const auto label = d.kernel().return_label()) {
    d.emit_branch(*label);
  } else {
    decode_exit(d);
  }
}

// A .param variable is shared with the callee. A register argument is copied.
Symbol bind(Decoder& d, const ptx::Term& actual, const ptx::Variable& formal, bool is_result) {
  if (formal.space != Space::reg || is_result) {
    const Symbol symbol = d.symbol(actual);
    const bool matches = formal.space == Space::reg ? symbol.kind == Symbol::Kind::reg
                                                    : symbol.space == Space::local;
    if (!matches) d.refuse(fmt::format("'{}' does not match '{}'", actual.name, formal.name));
    return symbol;
  }
  const Operand copy = d.kernel().new_register(formal.type, false);
  d.emit_copy(copy, d.source(actual, formal.type));
  return {.type = formal.type, .value = copy.offset};
}

void decode_call(Decoder& d) {
  d.take("uni");
  std::size_t next = 0;
  const auto list = [&]() -> std::span<const ptx::Term> {
    const bool is_list = next < d.operand_count() && d.term(next).kind == ptx::Term::Kind::list;
    return is_list ? std::span(d.term(next++).parts) : std::span<const ptx::Term>{};
  };
  const auto results = list();
  const std::string_view name = d.term(next++).name;
  const auto arguments = list();
  if (next < d.operand_count()) d.refuse("indirect calls are not emulated");

  const std::size_t end = d.branch_around();
  std::vector<Symbol> bindings;
  if (const ptx::Function* function = d.kernel().function(name)) {
    if (results.size() != function->results.size() ||
        arguments.size() != function->parameters.size())
      d.refuse(fmt::format("its arguments do not match '{}'", name));
    for (std::size_t i = 0; i < results.size(); ++i)
      bindings.push_back(bind(d, results[i], function->results[i], true));
    for (std::size_t i = 0; i < arguments.size(); ++i)
      bindings.push_back(bind(d, arguments[i], function->parameters[i], false));
    d.kernel().inline_call(*function, bindings);
  } else {
    for (const auto terms : {results, arguments}) {
      for (const ptx::Term& term : terms)
        bindings.push_back(bind(d, term, {.name = name, .space = Space::param}, false));
    }
    if (!emit_system_call(d, name, bindings))
      d.refuse(fmt::format("the function '{}' is not in this module, and not emulated", name));
  }
  d.kernel().place_label(end);
}

enum class Tally : std::uint8_t { count, all, any };

// Runs as the warp leaves a bar.red.
void run_barrier_result(const Instruction& instruction, Warp& warp) {
  const Barrier& barrier = warp.block().released;
  const Operand result = instruction.operands[3];
  const auto tally = static_cast<Tally>(instruction.mode);
  if (tally == Tally::count) {
    for (const unsigned lane : Lanes{warp.active}) warp.set(result, lane, barrier.votes);
    return;
  }
  const bool holds = tally == Tally::all ? barrier.votes == barrier.voters : barrier.votes != 0;
  warp.set_predicate(result, holds ? all_lanes : 0);
}

void decode_reducing_barrier(Decoder& d) {
  const unsigned tally = d.take_one({"popc", "and", "or"});
  const Type type =
      d.take_type({static_cast<Tally>(tally) == Tally::count ? Type::u32 : Type::pred});
  const bool has_count = d.operand_count() > 3;
  Step& step =
      d.emit({run_barrier_result},
             {d.source(1, Type::u32), has_count ? d.source(2, Type::u32) : d.constant(0, Type::u32),
              d.source(has_count ? 3 : 2, Type::pred), d.destination(0, type)});
  step.flow = Flow::barrier;
  step.mode = tally;
}

void decode_barrier(Decoder& d) {
  if (d.take("cluster")) d.refuse("clusters are not emulated");
  if (d.take("warp")) {
    d.take_one({"sync"});
    d.emit_collective({do_nothing}, {}, d.source(0, Type::b32));
    return;
  }
  d.take("cta");
  d.take("aligned");
  if (d.take("red")) {
    decode_reducing_barrier(d);
    return;
  }
  const bool waits = d.take_one({"arrive", "sync"}) == 1;
  const Operand threads =
      d.operand_count() > 1 || !waits ? d.source(1, Type::u32) : d.constant(0, Type::u32);
  d.emit({do_nothing}, {d.source(0, Type::u32), threads, d.constant(0, Type::pred)}).flow =
      waits ? Flow::barrier : Flow::arrival;
}

void run_sleep(const Instruction& /*instruction*/, Warp& warp) { warp.polled = true; }

void decode_nanosleep(Decoder& d) { d.emit({run_sleep}, {d.source(0, d.take_type({Type::u32}))}); }

// Launches never overlap, so there is nothing to wait for or to release.
void decode_griddepcontrol(Decoder& d) { d.take_one({"wait", "launch_dependents"}); }

// Registers are not rationed.
void decode_setmaxnreg(Decoder& d) {
  d.take_one({"inc", "dec"});
  for (const std::string_view modifier : {"sync", "aligned", "u32"}) d.take_one({modifier});
  d.immediate(0);
}

void decode_trap(Decoder& d) { d.emit({run_trap}, {}); }

constexpr auto opcodes = std::to_array<Opcode>({
    {"bra", decode_bra},
    {"brx", decode_brx},
    {"call", decode_call},
    {"ret", decode_ret},
    {"exit", decode_exit},
    {"trap", decode_trap},
    {"brkpt", decode_trap},
    {"bar", decode_barrier},
    {"barrier", decode_barrier},
    {"nanosleep", decode_nanosleep},
    {"griddepcontrol", decode_griddepcontrol},
    {"setmaxnreg", decode_setmaxnreg},
});

}  // namespace

Opcodes control_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
