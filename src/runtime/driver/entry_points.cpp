#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "runtime/driver/driver.hpp"

using namespace halfcheck::driver;

namespace {

struct Version {
  std::string_view name;
  const char* symbol;
  int before = 0;  // The first CUDA version that has other parameters, if any.
};

constexpr auto versions = std::to_array<Version>({
    {"cuCtxCreate", "cuCtxCreate_v2", 11040},
    {"cuCtxCreate", "cuCtxCreate_v3", 12050},
    {"cuCtxCreate", "cuCtxCreate_v4"},
    {"cuGetProcAddress", "cuGetProcAddress", 12000},
    {"cuGraphExecUpdate", "cuGraphExecUpdate", 12000},
    {"cuStreamGetCaptureInfo", "cuStreamGetCaptureInfo", 11030},
    {"cuStreamGetCaptureInfo", "cuStreamGetCaptureInfo_v2", 12030},
    {"cuStreamGetCaptureInfo", "cuStreamGetCaptureInfo_v3"},
#define HALFCHECK_VERSION_OF(name, symbol) {#name, #symbol},
#include "driver_versions.inc"
});

void* find_function(const char* name, int cuda_version) {
  const auto* const found = std::ranges::find_if(versions, [&](const Version& each) {
    return each.name == name && (each.before == 0 || cuda_version < each.before);
  });
  // Loaded for good, since it is the library that runs this.
  static void* const library = [] {
    Dl_info self{};
    dladdr(&versions, &self);
    return dlopen(self.dli_fname, RTLD_LAZY);
  }();
  return dlsym(library, found != versions.end() ? found->symbol : name);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

CUresult cuGetProcAddress(const char* name, void** function, int cuda_version, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *function = find_function(name, cuda_version);
  give_if_asked(status, *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                                             : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  return CUDA_SUCCESS;
}

#undef cuGetProcAddress
extern "C" CUresult cuGetProcAddress(const char* name, void** function, int cuda_version,
                                     cuuint64_t flags) {
  return cuGetProcAddress_v2(name, function, cuda_version, flags, nullptr);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
