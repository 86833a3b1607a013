#include "emulator/decode/decoder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/instructions/instructions.hpp"
#include "emulator/memory.hpp"

namespace halfcheck::emulator {
namespace {

using TermKind = ptx::Term::Kind;

bool host_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

bool names_type(std::string_view modifier) { return ptx::type_named(modifier).has_value(); }

}  // namespace

Decoder::Decoder(KernelBuilder& kernel, const ptx::Statement& statement)
    : kernel_(kernel), statement_(statement) {
  for (std::string_view rest = statement.name; !rest.empty();) {
    const std::string_view piece = rest.substr(0, rest.find('.'));
    modifiers_.push_back(piece.substr(0, piece.find_first_of(" \t\r\n")));
    rest.remove_prefix(std::min(piece.size() + 1, rest.size()));
  }
}

void Decoder::decode() {
  if (std::ranges::any_of(modifiers_, names_type)) first_type_ = peek_type();
  const Opcode* opcode = find_opcode(modifiers_.front(), first_type_);
  if (opcode == nullptr) refuse(fmt::format("the opcode '{}' is not emulated", modifiers_.front()));
  modifiers_.erase(modifiers_.begin());
  if (statement_.guard)
    guard_ = register_of(symbol(*statement_.guard), *statement_.guard, Type::pred);
  opcode->decode(*this);
  if (!modifiers_.empty())
    refuse(fmt::format("the modifier '.{}' is not emulated here", modifiers_.front()));
  if (operands_taken_ < operand_count()) refuse("it has too many operands");
  for (const Epilogue& step : epilogue_) emit(step.code, {step.to, step.from});
}

const EmulatorOptions& Decoder::options() const { return kernel_.options; }

void Decoder::refuse(std::string_view why) const { kernel_.refuse(why); }

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<unsigned> Decoder::take_any(Names names) {
  unsigned position = 0;
  for (const std::string_view name : names) {
    if (take(name)) return position;
    ++position;
  }
  return std::nullopt;
}

unsigned Decoder::take_one(Names names) {
  if (const auto position = take_any(names)) return *position;
  std::string list;
  for (const std::string_view name : names) list += fmt::format(" .{}", name);
  refuse(fmt::format("it is emulated only with one of{}", list));
}

unsigned Decoder::take_leftmost(Names names) {
  const auto found = std::ranges::find_first_of(modifiers_, names);
  if (found == modifiers_.end()) return take_one(names);
  const auto position = std::ranges::find(names, *found) - names.begin();
  modifiers_.erase(found);
  return static_cast<unsigned>(position);
}

std::array<unsigned, 3> Decoder::take_matrix_shape() {
  for (const std::string_view modifier : modifiers_) {
    std::array<unsigned, 3> shape{};
    const char* next = modifier.begin();
    for (std::size_t i = 0; i < shape.size() && next != modifier.end() && *next == "mnk"[i]; ++i)
      next = std::from_chars(next + 1, modifier.end(), shape[i]).ptr;
    if (shape[2] != 0 && next == modifier.end() && take(modifier)) return shape;
  }
  refuse("its shape is missing");
}

Type Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_) {
    if (const auto type = ptx::type_named(modifier)) return *type;
  }
  refuse("its type is missing or not emulated");
}

Type Decoder::take_type() {
  const Type type = peek_type();
  take(ptx::facts(type).name);
  return type;
}

Type Decoder::take_type(std::initializer_list<Type> allowed) {
  const Type type = take_type();
  if (std::ranges::count(allowed, type) == 0)
    refuse(fmt::format("the type '.{}' is not emulated here", ptx::facts(type).name));
  return type;
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    const std::optional<Space> space = ptx::space_named(modifier);
    if (space && space != Space::reg && take(modifier)) return *space;
  }
  return Space::generic;
}

unsigned Decoder::take_vector_size() {
  const auto position = take_any({"v2", "v4", "v8"});
  return position ? 2U << *position : 1;
}

std::optional<Rounding> Decoder::take_rounding() {
  constexpr std::array modes{Rounding::nearest_even, Rounding::toward_zero, Rounding::down,
                             Rounding::up};
  const auto position = take_any({"rn", "rz", "rm", "rp"});
  return position ? std::optional(modes[*position]) : std::nullopt;
}

const ptx::Term& Decoder::term(std::size_t position) {
  if (position >= operand_count()) refuse("it has too few operands");
  operands_taken_ = std::max(operands_taken_, position + 1);
  return statement_.operands[position];
}

Symbol Decoder::symbol(const ptx::Term& term) {
  if (term.name.empty()) refuse("an operand has the wrong form");
  const std::optional<Symbol> found = kernel_.find(term.name);
  if (!found) refuse(fmt::format("'{}' is not declared, or not emulated", term.name));
  return *found;
}

Operand Decoder::register_of(const Symbol& symbol, const ptx::Term& term, Type type) const {
  if (symbol.kind != Symbol::Kind::reg || (type == Type::pred) != (symbol.type == Type::pred) ||
      ptx::size_of(symbol.type) < ptx::size_of(type)) {
    refuse(fmt::format("'{}' is not a register that holds .{}", term.name, ptx::facts(type).name));
  }
  return {static_cast<std::uint32_t>(symbol.value), Bank::registers, lane_bytes(symbol.type)};
}

Operand Decoder::source(const ptx::Term& term, Type type) {
  if (term.kind == TermKind::vector && term.parts.size() == 1) return source(term.parts[0], type);
  if (term.kind != TermKind::name) {
    const std::optional<std::uint64_t> bits = ptx::literal_bits(term, type);
    if (!bits) refuse(fmt::format("an operand is not a value of type .{}", ptx::facts(type).name));
    return constant(*bits, type);
  }
  const Operand value = named_source(term, type);
  if (term.negated) {
    if (type != Type::pred) refuse("'!' applies only to a predicate");
    return compute(predicate_not(), type, {value});
  }
  if (value.lane_bytes == lane_bytes(type)) return value;
  return compute(integer_cast(value.lane_bytes == 8 ? Type::u64 : Type::u32, type), type, {value});
}

Operand Decoder::named_source(const ptx::Term& term, Type type) {
  if (type != Type::pred) {
    if (const auto special = special_register(*this, term.name)) return *special;
  }
  const Symbol found = symbol(term);
  if (type != Type::pred && found.kind >= Symbol::Kind::variable)
    return kernel_.address_of(term.name, found, term.bits, type);
  if (term.bits != 0) refuse("a register takes an offset only in an address");
  return register_of(found, term, type);
}

Operand Decoder::destination(const ptx::Term& term, Type type) {
  if (term.kind == TermKind::vector && term.parts.size() == 1)
    return destination(term.parts[0], type);
  if (term.kind != TermKind::name || term.negated || term.bits != 0)
    refuse("its destination is not a register");
  if (term.name == "_") return written(temporary(type));
  const Operand target = written(register_of(symbol(term), term, type));
  // The guard must keep its value until the instruction's last step.
  const bool is_guard = guard_ && guard_->same_as(target);
  if (!is_guard && target.lane_bytes == lane_bytes(type)) return target;
  const Operand staged = temporary(type);
  epilogue_.push_back({is_guard
                           ? predicate_copy()
                           : integer_cast(ptx::is_signed(type) ? Type::s32 : Type::u32, Type::u64),
                       target, staged});
  return written(staged);
}

std::pair<Operand, Operand> Decoder::destination_pair(std::size_t position, Type type) {
  const ptx::Term& both = term(position);
  if (both.kind != TermKind::pair) return {destination(both, type), written(temporary(Type::pred))};
  return {destination(both.parts[0], type), destination(both.parts[1], Type::pred)};
}

std::span<const ptx::Term> Decoder::elements(std::size_t position, std::size_t count) {
  const ptx::Term& whole = term(position);
  const auto parts = whole.kind == TermKind::vector ? std::span(whole.parts) : std::span(&whole, 1);
  if (parts.size() != count)
    refuse(fmt::format("operand {} must have {} elements", position + 1, count));
  return parts;
}

std::vector<Operand> Decoder::sources(std::size_t position, Type type, std::size_t count) {
  std::vector<Operand> result;
  for (const ptx::Term& part : elements(position, count)) result.push_back(source(part, type));
  return result;
}

std::vector<Operand> Decoder::destinations(std::size_t position, Type type, std::size_t count) {
  std::vector<Operand> result;
  for (const ptx::Term& part : elements(position, count)) result.push_back(destination(part, type));
  return result;
}

Address Decoder::address(std::size_t position, Space space) {
  const ptx::Term& where = term(position);
  if (where.kind != TermKind::address)
    refuse(fmt::format("operand {} must be an address", position + 1));
  if (where.name.empty()) return {constant(where.bits, Type::u64), window_of(space), space};
  const Symbol found = symbol(where);
  if (found.kind < Symbol::Kind::variable) {
    // The address of a function's parameter is a local one.
    if (space == Space::param && kernel_.return_label()) space = Space::local;
    return {register_of(found, where, Type::u32), where.bits + window_of(space), space};
  }
  const bool is_call_parameter = space == Space::param && found.space == Space::local;
  if (space != Space::generic && space != found.space && !is_call_parameter)
    refuse(fmt::format("'{}' is in another state space", where.name));
  return {kernel_.address_of(where.name, found, 0, Type::u64), where.bits + window_of(found.space),
          found.space};
}

std::uint64_t Decoder::immediate(std::size_t position) {
  if (term(position).kind != TermKind::integer)
    refuse(fmt::format("operand {} must be a number", position + 1));
  return term(position).bits;
}

Operand Decoder::constant(std::uint64_t bits, Type type) {
  if (type == Type::pred) return kernel_.constant({.type = type, .value = bits});
  return kernel_.constant({.type = lane_bytes(type) == 8 ? Type::b64 : Type::b32, .value = bits});
}

Operand Decoder::temporary(Type type) { return kernel_.new_register(type, true); }

Run Decoder::select(Code code) const {
  return options().use_avx2 && host_has_avx2() ? code.avx2 : code.baseline;
}

Step& Decoder::emit(Code code, std::vector<Operand> operands) {
  if (code.baseline == nullptr) refuse("this combination of types and modifiers is not emulated");
  Step& step = kernel_.draft.steps.emplace_back();
  step.run = select(code);
  step.arguments = std::move(operands);
  step.condition = guard_;
  step.guard_flip = guard_ && statement_.guard && statement_.guard->negated ? all_lanes : 0;
  step.origin = kernel_.origin();
  step.origin.type = first_type_;
  return step;
}

Step& Decoder::emit_simple(Code code, Type result, std::initializer_list<Type> sources) {
  std::vector<Operand> operands{destination(0, result)};
  for (const Type type : sources) operands.push_back(source(operands.size(), type));
  return emit(code, std::move(operands));
}

Operand Decoder::compute(Code code, Type result, std::initializer_list<Operand> sources) {
  const Operand value = temporary(result);
  std::vector<Operand> operands{written(value)};
  operands.insert(operands.end(), sources);
  emit(code, std::move(operands));
  return value;
}

Step& Decoder::emit_access(Code code, std::vector<Operand> operands, const Address& address) {
  operands.push_back(address.base);
  Step& step = emit(code, std::move(operands));
  step.offset = address.offset;
  step.space = address.space;
  return step;
}

Step& Decoder::emit_collective(Code code, std::vector<Operand> operands, Operand members) {
  operands.push_back(members);
  Step& step = emit(code, std::move(operands));
  step.flow = Flow::collective;
  return step;
}

Step& Decoder::emit_branch(std::size_t label) {
  Step& step = emit({do_nothing}, {});
  step.flow = Flow::branch;
  step.offset = label;
  return step;
}

void Decoder::emit_copy(Operand to, Operand from) {
  if (to.lane_bytes == 0) {
    emit(predicate_copy(), {written(to), from});
    return;
  }
  const Type type = to.lane_bytes == 8 ? Type::u64 : Type::u32;
  emit(integer_cast(type, type), {written(to), from}).role = Role::copy;
}

std::size_t Decoder::branch_around() {
  const std::size_t end = kernel_.new_label();
  if (guard_) emit_branch(end).guard_flip ^= all_lanes;
  guard_.reset();
  return end;
}

}  // namespace halfcheck::emulator
