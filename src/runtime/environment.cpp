#include "runtime/environment.hpp"

#include <fmt/core.h>

#include "runtime/loader/nvcc_flags.hpp"
#include "runtime/run_log.hpp"
#include "support/errors.hpp"
#include "toolchain/compile_cache.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

void put_first(Variables& variables, const char* name, const fs::path& path) {
  const std::string given = environment(name);
  if (given == path.string() || given.starts_with(path.string() + ":")) return;
  variables[name] = path.string() + (given.empty() ? "" : ":" + given);
}

}  // namespace

fs::path program_folder() {
  std::error_code no_proc;  // A check of a kernel needs none of those.
  const fs::path program = fs::read_symlink("/proc/self/exe", no_proc);
  return no_proc ? "/" : program.parent_path();
}

Variables emulator_variables(int arch, const fs::path& scratch_folder) {
  const fs::path libraries = program_folder() / "cuda";
  const fs::path loader = libraries / "libhalfcheck_loader.so";
  if (std::error_code ignored; !exists(loader, ignored))
    throw CannotRun(fmt::format("the stand-in CUDA libraries are not in {}", libraries.string()));
  if (libraries.string().find(':') != std::string::npos)
    throw CannotRun(fmt::format("no search path can hold {}, for its ':'", libraries.string()));
  // What is built for the emulator must not reach the user's own caches.
  const fs::path cache = default_cache_folder();
  const fs::path builds =
      fs::absolute(cache.empty() ? scratch_folder : cache) / fmt::format("run-sm_{}", arch);
  Variables variables = {
      {arch_variable, std::to_string(arch)},
      {"CUDA_VISIBLE_DEVICES", "0"},
      {nvcc_flags_variable, environment(nvcc_flags_variable)},  // The loader adds to it.
      {"TRITON_LIBCUDA_PATH", libraries},
      {"TRITON_CACHE_DIR", builds / "triton"},
      {"TORCH_EXTENSIONS_DIR", builds / "torch_extensions"},
      {"TORCHINDUCTOR_CACHE_DIR", builds / "inductor"},
      {"CUPY_CACHE_DIR", builds / "cupy"},
      // So that each storage has its exact bounds, and a use after its end shows.
      {"PYTORCH_NO_CUDA_MEMORY_CACHING", "1"},
  };
  put_first(variables, "LD_AUDIT", loader);
  put_first(variables, "LIBRARY_PATH", libraries);
  put_first(variables, "PYTHONPATH", weakly_canonical(program_folder() / "adapters") / "startup");
  return variables;
}

}  // namespace halfcheck
