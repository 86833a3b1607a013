// An auditor of the dynamic linker, as in rtld-audit(7), which `halfcheck run` puts in every
// process. It answers each request for NVIDIA's driver or runtime with the stand-in. Unlike a
// preloaded library, that holds for a request by full path too, and costs nothing in a process that
// makes none.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/loader/nvcc_flags.hpp"

namespace {

using halfcheck::nvcc_flags_variable;

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string beside_this_library(std::string_view name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&beside_this_library), &self);
  const std::string_view path = self.dli_fname;
  return std::string(path.substr(0, path.rfind('/') + 1)).append(name);
}

// The program's own C library reads the same array, so an entry can be replaced but none added.
[[gnu::constructor]] void give_nvcc_its_flags(int count, char** words, char** variables) {
  const char* const arch = std::getenv("HALFCHECK_RUN_ARCH");
  if (count == 0 || file_name(words[0]) != "nvcc" || arch == nullptr) return;
  const std::string start = std::string(nvcc_flags_variable) + "=";
  for (; *variables != nullptr; ++variables) {
    if (!std::string_view(*variables).starts_with(start)) continue;
    static std::string entry;
    entry = *variables + halfcheck::nvcc_flags_for_emulator({words + 1, words + count},
                                                            *variables + start.size(), arch);
    *variables = entry.data();
  }
}

using Compile = int (*)(void* program, int count, const char* const* options);
Compile real_compile = nullptr;

int compile_with_lines(void* program, int count, const char* const* options) {
  std::vector<const char*> all(options, options + count);
  const auto gives_lines = [](std::string_view option) {
    return option == "-lineinfo" || option == "--generate-line-info" || option == "-G" ||
           option == "--device-debug";
  };
  if (std::ranges::none_of(all, gives_lines)) all.push_back("-lineinfo");
  return real_compile(program, static_cast<int>(all.size()), all.data());
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)

unsigned la_version(unsigned offered) { return std::min<unsigned>(offered, LAV_CURRENT); }

char* la_objsearch(const char* path, uintptr_t* /*requester*/, unsigned stage) {
  static std::string driver = beside_this_library("libcuda.so.1");
  static std::string runtime = beside_this_library(HALFCHECK_CUDART);
  const std::string_view name = file_name(path);
  if (stage == LA_SER_ORIG) {
    if (name == "libcuda.so" || name.starts_with("libcuda.so.")) return driver.data();
    if (name == "libcudart.so" || name.starts_with(HALFCHECK_CUDART)) return runtime.data();
  }
  return const_cast<char*>(path);
}

unsigned la_objopen(link_map* object, Lmid_t /*space*/, uintptr_t* /*cookie*/) {
  if (!file_name(object->l_name).starts_with("libnvrtc.so")) return LA_FLG_BINDFROM;
  return LA_FLG_BINDTO;
}

// NVRTC's callers mostly ask for machine code and hand it to the driver, which takes PTX as well.
uintptr_t la_symbind64(Elf64_Sym* symbol, unsigned /*index*/, uintptr_t* /*user*/,
                       uintptr_t* definer, unsigned* /*flags*/, const char* its_name) {
  const std::string_view name = its_name;
  if (name == "nvrtcCompileProgram") {
    real_compile = reinterpret_cast<Compile>(symbol->st_value);  // NOLINT(*-no-int-to-ptr)
    return reinterpret_cast<uintptr_t>(&compile_with_lines);
  }
  if (name != "nvrtcGetCUBIN" && name != "nvrtcGetCUBINSize") return symbol->st_value;
  // A cookie starts as its object's handle.
  return reinterpret_cast<uintptr_t>(
      dlsym(reinterpret_cast<void*>(*definer),  // NOLINT(*-no-int-to-ptr)
            name.ends_with("Size") ? "nvrtcGetPTXSize" : "nvrtcGetPTX"));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-non-const-parameter)
