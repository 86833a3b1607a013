#include <cstring>

#include <cstdlib>

#include "cli/adapters.hpp"
#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "device/cuda/cuda_device.hpp"
#include "subjects/launcher/helper_main.hpp"
#include "support/errors.hpp"
#include "support/interrupt.hpp"
#include "support/memory_limit.hpp"

int main(int argc, char** argv) {
  using namespace halfcheck;
  serve_if_cuda_worker(argc, argv);
  serve_if_launcher_helper(argc, argv);
  try {
    put_adapters_on_python_path();
    // A command's idle OpenMP threads would spin on the cores that judge and emulate.
    setenv("OMP_WAIT_POLICY", "PASSIVE", /*replace=*/0);
    fit_threads_to_address_space();
    clean_up_on_interrupt();
    const Exit code = run_command_line(argc, argv);
    if (code == Exit::passed && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0))
      throw CannotRun(std::string("cannot write to standard output: ") + std::strerror(errno));
    return static_cast<int>(code);
  } catch (const InputError& error) {
    complain(error.what());
    return static_cast<int>(Exit::bad_input);
  } catch (const std::bad_alloc&) {
    complain("out of memory");
    return static_cast<int>(Exit::cannot_run);
  } catch (const std::exception& error) {
    complain(error.what());
    return static_cast<int>(Exit::cannot_run);
  }
}
