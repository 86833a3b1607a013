#include "emulator/instructions/instructions.hpp"

#include <initializer_list>
#include <unordered_map>

namespace halfcheck::emulator {
namespace {

using Table = std::unordered_map<std::string_view, const Opcode*>;

// Of two opcodes with one name, the first stays.
Table table_of(Opcodes first, Opcodes second) {
  Table table;
  for (const Opcodes opcodes :
       {first, second, bit_opcodes(), approximate_opcodes(), compare_opcodes(), convert_opcodes(),
        move_opcodes(), load_store_opcodes(), atomic_opcodes(), async_copy_opcodes(),
        collective_opcodes(), matrix_move_opcodes(), mma_opcodes(), wmma_opcodes(), wgmma_opcodes(),
        control_opcodes()}) {
    for (const Opcode& opcode : opcodes) table.emplace(opcode.name, &opcode);
  }
  return table;
}

}  // namespace

const Opcode* find_opcode(std::string_view name, std::optional<Type> type) {
  static const Table for_integers = table_of(integer_opcodes(), float_opcodes());
  static const Table for_floats = table_of(float_opcodes(), integer_opcodes());
  const Table& table = type && ptx::is_float(*type) ? for_floats : for_integers;
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

}  // namespace halfcheck::emulator
