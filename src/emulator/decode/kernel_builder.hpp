#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "emulator/decode/draft.hpp"
#include "emulator/emulator.hpp"
#include "ptx/index.hpp"

namespace halfcheck::emulator {

// Throws CannotRun if the kernel is malformed, or uses something that is not emulated.
std::unique_ptr<Program> decode_kernel(const ptx::Index& index, std::string_view entry,
                                       const EmulatorOptions& options);

// The same, before its registers are placed. Its constants are the program's.
Draft draft_kernel(const ptx::Index& index, std::string_view entry, const EmulatorOptions& options);

// What a name stands for.
struct Symbol {
  enum class Kind : std::uint8_t { reg, label, branch_targets, variable, dynamic_shared };

  Kind kind = Kind::reg;
  Space space = Space::reg;  // A call's .param variables are in local memory.
  Type type = Type::b32;
  std::uint64_t value = 0;  // The number of a register or label, or an offset in the space.
  const ptx::Statement* statement = nullptr;
};

// Walks a kernel's scopes and calls, and keeps its names, registers, constants and memory layout.
class KernelBuilder {
 public:
  KernelBuilder(const ptx::Index& index, const EmulatorOptions& emulator_options);

  // Fills in `draft`, and all of the program that assemble() does not.
  std::unique_ptr<Program> build(std::string_view entry);

  const EmulatorOptions& options;
  Draft draft;

  std::optional<Symbol> find(std::string_view name);
  Operand new_register(Type type, bool is_temporary);
  Operand constant(const Constant& constant);
  // The address of a variable within its own space.
  Operand address_of(std::string_view name, const Symbol& symbol, std::uint64_t offset, Type type);
  Operand carry_flag();
  std::size_t parameter_bytes() const { return program_->parameter_bytes; }

  std::size_t new_label();
  void place_label(std::size_t label) { draft.labels[label] = draft.steps.size(); }
  // Where `ret` goes; nowhere in the kernel itself.
  std::optional<std::size_t> return_label() const { return frames_.back().return_label; }

  // Null if the module does not define it.
  const ptx::Function* function(std::string_view name);
  // Decodes the function's body in place, with these symbols as its results and parameters.
  void inline_call(const ptx::Function& function, std::span<const Symbol> bindings);

  const Origin& origin() const { return origin_; }
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, const ptx::Variable*> register_ranges;
  };
  struct Frame {
    const ptx::Function* function;
    std::optional<std::size_t> return_label;
    ptx::SourceLine caller;
    std::size_t first_scope;
    std::uint32_t first_location = 0;
  };

  void declare_parameters(const ptx::Function& kernel);
  Symbol declare(const ptx::Variable& variable);
  std::optional<Symbol> find_in(Scope& scope, std::string_view name);
  std::optional<Symbol> find_in_module(std::string_view name);
  std::uint32_t add_locations(const ptx::Function& function, std::uint32_t call);
  void decode_scope(const ptx::Statement& scope);
  void decode_instruction(const ptx::Statement& statement);
  std::uint64_t place_shared(const ptx::Variable& variable);
  void place_dynamic_shared();

  const ptx::Index& index_;
  std::unique_ptr<Program> program_;
  std::vector<Scope> scopes_;
  std::vector<Frame> frames_;
  Origin origin_;
  std::map<std::string_view, ptx::Function> functions_;
  std::map<std::string_view, Symbol> module_symbols_;
  std::map<const ptx::Variable*, Symbol> function_shared_;
  std::map<std::tuple<Constant::Kind, Type, std::uint64_t, std::string_view>, Operand> constants_;
  std::vector<std::uint32_t> dynamic_shared_constants_;
  ptx::Variable dynamic_shared_;
  std::uint64_t local_top_ = 0;
  std::size_t statements_ = 0;
  std::optional<Operand> carry_flag_;
};

constexpr std::uint8_t lane_bytes(Type type) {
  if (type == Type::pred) return 0;
  return ptx::size_of(type) == 8 ? 8 : 4;
}

}  // namespace halfcheck::emulator
