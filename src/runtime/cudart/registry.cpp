// What nvcc's generated code registers as a program starts. Nothing is loaded until it is used,
// since a framework registers tens of thousands of kernels.
#include <mutex>
#include <unordered_map>
#include <vector>

#include "runtime/cudart/cudart.hpp"

using namespace halfcheck::cudart;

namespace {

struct Managed {
  void** pointer;
  const char* name;
};

struct Binary {
  const void* image;
  CUlibrary library = nullptr;
  std::vector<Managed> managed;

  CUlibrary loaded() {
    if (library == nullptr)
      check(cuLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
    return library;
  }
};

struct Symbol {
  Binary* binary;
  const char* name;
  CUkernel kernel = nullptr;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, Symbol> symbols;  // By their addresses on the host.
};

// Never destroyed, since programs launch kernels from their own static destructors.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

Binary* binary_of(void** handle) { return reinterpret_cast<Binary*>(handle); }

void add_symbol(void** handle, const void* address, const char* name) {
  const std::scoped_lock lock(registry().mutex);
  registry().symbols.insert_or_assign(address, Symbol{binary_of(handle), name});
}

}  // namespace

CUfunction halfcheck::cudart::find_kernel(const void* function) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().symbols.find(function);
  if (found == registry().symbols.end())
    return static_cast<CUfunction>(const_cast<void*>(function));
  auto& [binary, name, kernel] = found->second;
  if (kernel == nullptr) check(cuLibraryGetKernel(&kernel, binary->loaded(), name));
  return reinterpret_cast<CUfunction>(kernel);
}

CUdeviceptr halfcheck::cudart::find_variable(const void* symbol, size_t* bytes) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().symbols.find(symbol);
  require(found != registry().symbols.end(), cudaErrorInvalidSymbol);
  CUdeviceptr address = 0;
  check(cuLibraryGetGlobal(&address, bytes, found->second.binary->loaded(), found->second.name));
  return address;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// As crt/host_runtime.h declares them.
extern "C" {

void** __cudaRegisterFatBinary(void* image) { return reinterpret_cast<void**>(new Binary{image}); }

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}

// A library that is loaded at the same address later registers its symbols anew.
void __cudaUnregisterFatBinary(void** /*handle*/) {}

void __cudaRegisterFunction(void** handle, const char* function, char* /*unused*/, const char* name,
                            int /*threads*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_size*/, dim3* /*grid_size*/, int* /*warp_size*/) {
  add_symbol(handle, function, name);
}

void __cudaRegisterVar(void** handle, char* variable, char* /*unused*/, const char* name,
                       int /*is_extern*/, size_t /*bytes*/, int /*is_constant*/,
                       int /*is_global*/) {
  add_symbol(handle, variable, name);
}

void __cudaRegisterManagedVar(void** handle, void** pointer, char* /*unused*/, const char* name,
                              int /*is_extern*/, size_t /*bytes*/, int /*is_constant*/,
                              int /*is_global*/) {
  binary_of(handle)->managed.push_back({pointer, name});
}

// Called before the host first uses a __managed__ variable.
char __cudaInitModule(void** handle) {
  const cudaError_t result = call(__func__, [&] {
    for (const auto& [pointer, name] : binary_of(handle)->managed) {
      check(cuLibraryGetManaged(twin<CUdeviceptr>(pointer), nullptr, binary_of(handle)->loaded(),
                                name));
      add_symbol(handle, *pointer, name);
    }
    return 0;
  });
  return result == cudaSuccess ? 1 : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
