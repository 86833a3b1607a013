// Modules and libraries, which are alike here, and what can be asked of their kernels.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "runtime/driver/driver.hpp"
#include "runtime/fatbin.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

constexpr std::size_t largest_image = std::size_t{2} << 30;
constexpr int assumed_registers = 32;  // Only ptxas could tell.

std::string name_of_image(const void* image) {
  const std::string file = file_holding(image);
  return file.empty() ? "a module that was loaded at run time" : file;
}

template <class Handle>
void load(Handle* handle, const void* image, const std::string& name) {
  require(image != nullptr);
  const int arch = architecture().number;
  std::optional<std::string> text = ptx_in_image(image, arch);
  if (!text) {
    throw NoCode(CUDA_ERROR_NO_BINARY_FOR_GPU,
                 fmt::format("{0} has no PTX that sm_{1} can run, and the emulator runs no machine "
                             "code. Build it under `halfcheck run`, or with `-gencode "
                             "arch=compute_{1},code=compute_{1}`",
                             name, arch));
  }
  try {
    const Machine::ModuleId id = machine().load({name, *text});
    state().modules.add(handle, {std::make_unique<ptx::Index>(name, *std::move(text)), id});
  } catch (const CannotRun& error) {
    throw NoCode(CUDA_ERROR_INVALID_PTX, error.what());
  }
}

template <class Handle>
void load_file(Handle* handle, const char* path) {
  std::error_code absent;
  require(path != nullptr && std::filesystem::exists(path, absent), CUDA_ERROR_FILE_NOT_FOUND);
  load(handle, read_text_file(path, largest_image).c_str(), path);
}

void write_error_log(const char* text, unsigned count, const CUjit_option* options, void** values) {
  char* log = nullptr;
  std::size_t size = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      size = std::bit_cast<std::size_t>(values[i]);
  }
  if (log != nullptr) std::snprintf(log, size, "%s", text);
}

CUfunction find_kernel(const void* module, const char* name) {
  Code& code = state().modules.at(module);
  require(name != nullptr);
  const ptx::Index::Item* const entry = code.index->find(name, ptx::Index::Kind::entry);
  require(entry != nullptr, CUDA_ERROR_NOT_FOUND);
  CUfunction& handle = code.kernels[name];
  if (handle == nullptr) {
    state().kernels.add(&handle,
                        {code.id, reinterpret_cast<CUmodule>(&code), name, code.index->target(),
                         ptx::parameters_of(*entry), ptx::resources_of(*code.index, *entry)});
  }
  return handle;
}

void find_variable(CUdeviceptr* address, size_t* bytes, const void* module, const char* name) {
  const std::optional<MemoryRange> found = machine().variable(state().modules.at(module).id, name);
  if (!found) throw Refused{CUDA_ERROR_NOT_FOUND};
  give_if_asked(address, found->begin);
  give_if_asked(bytes, found->bytes);
}

void unload(const void* module) {
  for (const auto& [name, kernel] : state().modules.at(module).kernels)
    state().kernels.remove(kernel);
  state().modules.remove(module);
}

int device_attribute(CUdevice_attribute which) {
  int value = 0;
  cuDeviceGetAttribute(&value, which, 0);
  return value;
}

int blocks_per_multiprocessor(const Kernel& kernel, int threads, std::size_t dynamic_bytes) {
  require(threads > 0);
  if (std::cmp_greater(threads, kernel.resources.most_threads) ||
      std::cmp_greater(dynamic_bytes,
                       attribute_of(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)))
    return 0;
  const int shared_bytes = static_cast<int>(kernel.resources.shared_bytes + dynamic_bytes) +
                           device_attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
  return std::min(
      {device_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
       static_cast<int>(architecture().warps_per_multiprocessor) / ((threads + 31) / 32),
       device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) /
           std::max(shared_bytes, 1)});
}

}  // namespace

int halfcheck::driver::attribute_of(const Kernel& kernel, CUfunction_attribute which) {
  if (const auto set = kernel.settings.find(which); set != kernel.settings.end())
    return set->second;
  const auto shared_bytes = static_cast<int>(kernel.resources.shared_bytes);
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return static_cast<int>(kernel.resources.most_threads);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return shared_bytes;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return std::max(default_shared_bytes - shared_bytes, 0);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return assumed_registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return kernel.target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return architecture().number;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return -1;
    default: return 0;
  }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  return call(__func__, [&] { load_file(module, path); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, [&] { load(module, image, name_of_image(image)); });
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void* image) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  return call(__func__, [&] {
    try {
      load(module, image, name_of_image(image));
    } catch (const NoCode& error) {
      write_error_log(error.what(), count, options, values);
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, Needs::init, [&] { unload(module); });
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  return call(__func__, Needs::init, [&] { give(mode, CU_MODULE_LAZY_LOADING); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, [&] { give(function, find_kernel(module, name)); });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return call(__func__, [&] { find_variable(address, bytes, module, name); });
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* /*options*/,
                           void** /*values*/, unsigned /*count*/, CUlibraryOption* /*more_options*/,
                           void** /*more_values*/, unsigned /*more_count*/) {
  return call(__func__, Needs::init, [&] { load(library, image, name_of_image(image)); });
}

CUresult cuLibraryLoadFromFile(CUlibrary* library, const char* path, CUjit_option* /*options*/,
                               void** /*values*/, unsigned /*count*/,
                               CUlibraryOption* /*more_options*/, void** /*more_values*/,
                               unsigned /*more_count*/) {
  return call(__func__, Needs::init, [&] { load_file(library, path); });
}

CUresult cuLibraryUnload(CUlibrary library) {
  return call(__func__, Needs::init, [&] { unload(library); });
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return call(__func__, [&] { give(module, reinterpret_cast<CUmodule>(library)); });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return call(__func__, Needs::init,
              [&] { give(kernel, reinterpret_cast<CUkernel>(find_kernel(library, name))); });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary library,
                            const char* name) {
  return call(__func__, [&] { find_variable(address, bytes, library, name); });
}

CUresult cuLibraryGetManaged(CUdeviceptr* address, size_t* bytes, CUlibrary library,
                             const char* name) {
  return call(__func__, Needs::init, [&] { find_variable(address, bytes, library, name); });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return call(__func__, [&] { give(function, reinterpret_cast<CUfunction>(kernel)); });
}

CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  return call(__func__, Needs::init, [&] { give(module, state().kernels.at(function).code); });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return call(__func__, Needs::init,
              [&] { give(name, state().kernels.at(function).entry.c_str()); });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  return call(__func__, Needs::init, [&] {
    const std::vector<ptx::Parameter>& parameters = state().kernels.at(function).parameters;
    require(index < parameters.size());
    give_if_asked(offset, parameters[index].offset);
    give_if_asked(bytes, parameters[index].bytes);
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  return call(__func__, Needs::init,
              [&] { give(value, attribute_of(state().kernels.at(function), which)); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  return call(__func__, Needs::init, [&] {
    Kernel& kernel = state().kernels.at(function);
    require(which >= CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      require(value >= 0 &&
              value + kernel.resources.shared_bytes <= architecture().shared_bytes_per_block);
    }
    kernel.settings[which] = value;
  });
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache /*preference*/) {
  return call(__func__, Needs::init, [&] { state().kernels.at(function); });
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return cuFuncGetName(name, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* bytes) {
  return cuFuncGetParamInfo(reinterpret_cast<CUfunction>(kernel), index, offset, bytes);
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel kernel,
                              CUdevice /*device*/) {
  return cuFuncGetAttribute(value, which, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel kernel,
                              CUdevice /*device*/) {
  return cuFuncSetAttribute(reinterpret_cast<CUfunction>(kernel), which, value);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t dynamic_bytes) {
  return call(__func__, [&] {
    give(blocks, blocks_per_multiprocessor(state().kernels.at(function), threads, dynamic_bytes));
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function,
                                                              int threads, size_t dynamic_bytes,
                                                              unsigned /*flags*/) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, dynamic_bytes);
}

CUresult cuOccupancyMaxPotentialBlockSize(int* blocks, int* threads, CUfunction function,
                                          CUoccupancyB2DSize dynamic_bytes_of, size_t dynamic_bytes,
                                          int most_threads) {
  return call(__func__, [&] {
    const Kernel& kernel = state().kernels.at(function);
    give(blocks, 0);
    give(threads, 0);
    for (int size = most_threads > 0 ? most_threads : 1024; size > 0; size = (size - 1) / 32 * 32) {
      const int count =
          static_cast<int>(architecture().multiprocessors) *
          blocks_per_multiprocessor(
              kernel, size, dynamic_bytes_of != nullptr ? dynamic_bytes_of(size) : dynamic_bytes);
      if (count * size > *blocks * *threads) std::tie(*blocks, *threads) = std::pair(count, size);
    }
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
