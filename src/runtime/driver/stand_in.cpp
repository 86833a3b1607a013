#include "runtime/driver/driver.hpp"
#include "runtime/emulated_machine.hpp"
#include "support/errors.hpp"
#include "toolchain/compile_cache.hpp"

std::unique_ptr<halfcheck::Machine> halfcheck::driver::make_machine() {
  const std::string arch = environment(arch_variable);
  if (arch.empty()) throw CannotRun("halfcheck's libcuda.so.1 works only under `halfcheck run`");
  return std::make_unique<EmulatedMachine>(std::stoi(arch));
}
