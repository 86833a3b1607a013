#include "emulator/decode/kernel_builder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "emulator/decode/decoder.hpp"
#include "emulator/memory.hpp"
#include "ptx/parser.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

constexpr std::size_t most_statements = 2'000'000;
constexpr std::size_t most_scopes = 1000;
constexpr std::uint64_t most_local_bytes = std::uint64_t{512} * 1024;
constexpr std::uint64_t most_parameter_bytes = 32764;
// A gap keeps every alignment that an array would have had by luck. With all of them, the largest
// shared memory still lies within the 256 KiB that a wgmma descriptor reaches.
constexpr std::size_t shared_gap = 1024;
constexpr std::size_t most_shared_gaps = 28;

std::uint64_t reserve(std::uint64_t& top, const ptx::Variable& variable) {
  const std::uint64_t offset = round_up(top, variable.alignment);
  top = offset + variable.bytes;
  return offset;
}

}  // namespace

std::unique_ptr<Program> decode_kernel(const ptx::Index& index, std::string_view entry,
                                       const EmulatorOptions& options) {
  KernelBuilder builder(index, options);
  std::unique_ptr<Program> program = builder.build(entry);
  if (options.screens_results) screen_results(builder.draft);
  assemble(std::move(builder.draft), *program);
  return program;
}

Draft draft_kernel(const ptx::Index& index, std::string_view entry,
                   const EmulatorOptions& options) {
  KernelBuilder builder(index, options);
  builder.build(entry);
  return std::move(builder.draft);
}

KernelBuilder::KernelBuilder(const ptx::Index& index, const EmulatorOptions& emulator_options)
    : options(emulator_options), index_(index), program_(std::make_unique<Program>()) {}

std::unique_ptr<Program> KernelBuilder::build(std::string_view entry) {
  const ptx::Index::Item& item = *index_.find(entry, ptx::Index::Kind::entry);
  const ptx::Function kernel = ptx::parse_function(index_, item);
  origin_ = {.opcode = entry, .ptx_line = item.excerpt.line};
  program_->file = index_.name();
  program_->required_block = kernel.required_block;
  program_->largest_block = kernel.largest_block;
  frames_.push_back({.function = &kernel, .first_scope = 0});
  program_->locations = kernel.locations;
  declare_parameters(kernel);
  decode_scope(kernel.body);
  Step& end = draft.steps.emplace_back();
  end.flow = Flow::exit;
  end.origin = origin_;
  place_dynamic_shared();

  propagate_constants(draft);
  if (options.fuse_mul_add) fuse_products(draft);
  return std::move(program_);
}

void KernelBuilder::declare_parameters(const ptx::Function& kernel) {
  Scope& scope = scopes_.emplace_back();
  for (const ptx::Variable& parameter : kernel.parameters) {
    const std::uint64_t offset = reserve(program_->parameter_bytes, parameter);
    program_->parameters.push_back({offset, parameter.bytes});
    scope.symbols[parameter.name] = {Symbol::Kind::variable, Space::param, parameter.type, offset};
  }
  if (program_->parameter_bytes > most_parameter_bytes)
    refuse("its parameters take over 32,764 bytes");
}

Symbol KernelBuilder::declare(const ptx::Variable& variable) {
  Symbol symbol{Symbol::Kind::variable, variable.space, variable.type};
  if (variable.space == Space::reg) {
    symbol.kind = Symbol::Kind::reg;
    symbol.value = new_register(variable.type, false).offset;
  } else if (variable.space == Space::shared && variable.bytes == 0) {
    symbol.kind = Symbol::Kind::dynamic_shared;
    dynamic_shared_.name = variable.name;
    dynamic_shared_.alignment = std::max(dynamic_shared_.alignment, variable.alignment);
  } else if (variable.space == Space::shared) {
    symbol.value = place_shared(variable);
  } else if (variable.space == Space::local || variable.space == Space::param) {
    symbol.space = Space::local;
    symbol.value = reserve(local_top_, variable);
    if (local_top_ > most_local_bytes) refuse("it needs over 512 KiB of local memory");
    program_->local_bytes = std::max(program_->local_bytes, round_up(local_top_, 16));
  }
  return symbol;
}

// An access that strays from one array lands in a gap, where SharedWatch sees it.
std::uint64_t KernelBuilder::place_shared(const ptx::Variable& variable) {
  std::vector<SharedArray>& arrays = program_->shared_arrays;
  if (!arrays.empty() && arrays.size() <= most_shared_gaps) {
    program_->static_shared_bytes += shared_gap;
    program_->shared_gap_bytes += shared_gap;
  }
  arrays.push_back(
      {variable.name, reserve(program_->static_shared_bytes, variable), variable.bytes});
  return arrays.back().offset;
}

// Dynamic shared memory follows the static variables, which are only known at the end.
void KernelBuilder::place_dynamic_shared() {
  if (dynamic_shared_.name.empty()) return;
  const std::uint64_t offset = place_shared(dynamic_shared_);
  for (const std::uint32_t number : dynamic_shared_constants_)
    draft.constants[number].value += offset;
}

std::optional<Symbol> KernelBuilder::find(std::string_view name) {
  for (std::size_t i = scopes_.size(); i > frames_.back().first_scope; --i) {
    if (const auto symbol = find_in(scopes_[i - 1], name)) return symbol;
  }
  return find_in_module(name);
}

std::optional<Symbol> KernelBuilder::find_in(Scope& scope, std::string_view name) {
  if (const auto found = scope.symbols.find(name); found != scope.symbols.end())
    return found->second;
  for (std::size_t stem = name.find_last_not_of("0123456789") + 1; stem < name.size(); ++stem) {
    const auto range = scope.register_ranges.find(name.substr(0, stem));
    std::uint64_t number = 0;
    if (range != scope.register_ranges.end() &&
        std::from_chars(name.begin() + stem, name.end(), number).ec == std::errc{} &&
        number < range->second->registers) {
      return scope.symbols[name] = declare(*range->second);
    }
  }
  return std::nullopt;
}

std::optional<Symbol> KernelBuilder::find_in_module(std::string_view name) {
  if (const auto found = module_symbols_.find(name); found != module_symbols_.end())
    return found->second;
  // Cooperative groups keep 288 bytes there for tiles of several warps.
  if (name == "%reserved_smem_offset_1")
    return module_symbols_[name] =
               declare({.name = name, .space = Space::shared, .alignment = 16, .bytes = 288});
  const std::optional<ptx::Variable> variable = ptx::parse_variable(index_, name);
  if (!variable) return std::nullopt;
  return module_symbols_[name] = declare(*variable);
}

Operand KernelBuilder::new_register(Type type, bool is_temporary) {
  draft.registers.push_back({lane_bytes(type), is_temporary});
  return {static_cast<std::uint32_t>(draft.registers.size() - 1), Bank::registers,
          lane_bytes(type)};
}

Operand KernelBuilder::constant(const Constant& constant) {
  const Operand fresh{static_cast<std::uint32_t>(draft.constants.size()), Bank::constants,
                      lane_bytes(constant.type)};
  const auto [found, is_new] = constants_.try_emplace(
      {constant.kind, constant.type, constant.value, constant.variable}, fresh);
  if (is_new) draft.constants.push_back(constant);
  return found->second;
}

Operand KernelBuilder::address_of(std::string_view name, const Symbol& symbol, std::uint64_t offset,
                                  Type type) {
  if (symbol.kind == Symbol::Kind::dynamic_shared) {
    // The name keeps it apart from a literal of the same value.
    const std::size_t known = draft.constants.size();
    const Operand operand = constant({.type = type, .value = offset, .variable = name});
    if (operand.offset == known) dynamic_shared_constants_.push_back(operand.offset);
    return operand;
  }
  if (window_of(symbol.space) != 0) return constant({.type = type, .value = symbol.value + offset});
  if (ptx::size_of(type) != 8) refuse(fmt::format("the address of '{}' needs 64 bits", name));
  if (symbol.space == Space::param)
    return constant({.type = type, .value = parameter_window + symbol.value + offset});
  return constant({Constant::Kind::variable, type, offset, name});
}

Operand KernelBuilder::carry_flag() {
  if (!carry_flag_) carry_flag_ = new_register(Type::u32, false);
  return *carry_flag_;
}

std::size_t KernelBuilder::new_label() {
  draft.labels.push_back(0);
  return draft.labels.size() - 1;
}

const ptx::Function* KernelBuilder::function(std::string_view name) {
  if (const auto found = functions_.find(name); found != functions_.end()) return &found->second;
  const ptx::Index::Item* item = index_.find(name, ptx::Index::Kind::function);
  if (item == nullptr) return nullptr;
  return &functions_.emplace(name, ptx::parse_function(index_, *item)).first->second;
}

void KernelBuilder::inline_call(const ptx::Function& function, std::span<const Symbol> bindings) {
  if (std::ranges::count(frames_, &function, &Frame::function) != 0)
    refuse("recursion is not emulated");
  const Origin call = origin_;
  const std::size_t end = new_label();
  frames_.push_back(
      {&function, end, call.source, scopes_.size(), add_locations(function, call.location)});
  Scope& scope = scopes_.emplace_back();
  std::size_t next = 0;
  for (const ptx::Variable& result : function.results)
    scope.symbols[result.name] = bindings[next++];
  for (const ptx::Variable& parameter : function.parameters)
    scope.symbols[parameter.name] = bindings[next++];
  decode_scope(function.body);
  place_label(end);
  scopes_.pop_back();
  frames_.pop_back();
  origin_ = call;
}

// Each call gets its own copy, as if the compiler had inlined it. Returns the number of the first.
std::uint32_t KernelBuilder::add_locations(const ptx::Function& function, std::uint32_t call) {
  const auto first = static_cast<std::uint32_t>(program_->locations.size());
  statements_ += function.locations.size();
  for (const ptx::Location& each : function.locations)
    program_->locations.push_back({each.source, each.caller != 0 ? first + each.caller : call});
  return first;
}

void KernelBuilder::decode_scope(const ptx::Statement& scope) {
  using Kind = ptx::Statement::Kind;
  if (scopes_.size() > most_scopes) refuse("its calls nest too deeply");
  const std::uint64_t outer_local_top = local_top_;
  Scope& names = scopes_.emplace_back();
  for (const ptx::Variable& variable : scope.variables) {
    if (variable.registers != 0) {
      names.register_ranges[variable.name] = &variable;
    } else if (variable.space != Space::shared) {
      names.symbols[variable.name] = declare(variable);
    } else {  // Every call of a function sees the same shared variable.
      if (!function_shared_.contains(&variable)) function_shared_[&variable] = declare(variable);
      names.symbols[variable.name] = function_shared_[&variable];
    }
  }
  for (const ptx::Statement& statement : scope.body) {
    if (statement.kind == Kind::label)
      names.symbols[statement.name] = {.kind = Symbol::Kind::label, .value = new_label()};
    if (statement.kind == Kind::branch_targets)
      names.symbols[statement.name] = {.kind = Symbol::Kind::branch_targets,
                                       .statement = &statement};
  }
  for (const ptx::Statement& statement : scope.body) {
    if (++statements_ > most_statements) refuse("the kernel has over 2,000,000 statements");
    if (statement.kind == Kind::scope) decode_scope(statement);
    if (statement.kind == Kind::instruction) decode_instruction(statement);
    if (statement.kind != Kind::label) continue;
    const Symbol label = scopes_.back().symbols.at(statement.name);
    if (label.kind == Symbol::Kind::label) place_label(label.value);
  }
  scopes_.pop_back();
  local_top_ = outer_local_top;
}

void KernelBuilder::decode_instruction(const ptx::Statement& statement) {
  const bool is_users = !statement.source.file.empty() && !statement.source.in_library;
  origin_ = {.opcode = statement.name,
             .ptx_line = statement.ptx_line,
             .source = is_users || frames_.size() == 1 ? statement.source : frames_.back().caller,
             .location = frames_.back().first_location + statement.location};
  Decoder(*this, statement).decode();
}

void KernelBuilder::refuse(std::string_view why) const {
  throw CannotRun(fmt::format("{}: the emulator cannot run '{}': {}",
                              describe_place(index_.name(), origin_), printable(origin_.opcode),
                              printable(why)));
}

}  // namespace halfcheck::emulator
