// A stand-in for libcuda.so.1 that runs kernels on the emulator. cuda.h checks each prototype and
// gives each function its versioned symbol. It keeps the driver's rules on order and sticky errors.
#include <cuda.h>

#include <bit>
#include <chrono>
#include <cstdio>
#include <deque>
#include <functional>
#include <future>
#include <set>
#include <sstream>
#include <utility>

#include "device/doubles/script.hpp"
#include "emulator/emulator.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

using namespace halfcheck;

namespace {

// An H100's, with most of its memory in use.
constexpr int default_shared_bytes = 48 << 10;
constexpr int most_shared_bytes = 227 << 10;
constexpr std::size_t largest_allocation = std::size_t{4} << 30;

struct Kernel {
  std::shared_ptr<const Module> module;
  std::string entry;
  std::vector<std::size_t> parameter_sizes;
  int shared_limit = default_shared_bytes;
};

struct Code {
  std::string ptx;
  std::shared_ptr<const Module> module;
  std::deque<Kernel> kernels;
};

enum class Stage : std::uint8_t { loaded, initialised, current };

struct State {
  Stage stage = Stage::loaded;
  CUresult sticky = CUDA_SUCCESS;
  // The real driver prints a kernel's text on standard output.
  std::unique_ptr<Device> emulator = make_emulator(
      {.print = [](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }});
  std::unique_ptr<Session> memory = emulator->open(0);
  std::set<CUdeviceptr> allocations;
  std::deque<Code> modules;
  // A made-up clock: a millisecond for each launch, copy or fill. A second instead, for a slow
  // host, unless a host function holds the stream while the work is queued.
  float clock = 0;
  std::future<void> host_function;
};

State& state() {
  static State instance;
  return instance;
}

CUresult call(const char* symbol, Stage needed, const std::function<CUresult()>& body) {
  if (const int result = doubles::scripted(symbol)) return static_cast<CUresult>(result);
  if (state().stage < needed) {
    return state().stage == Stage::loaded ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_INVALID_CONTEXT;
  }
  return needed == Stage::current && state().sticky != CUDA_SUCCESS ? state().sticky : body();
}

template <typename T>
CUresult give(T* to, T value) {
  *to = value;
  return CUDA_SUCCESS;
}

void tick() {
  const std::future<void>& held = state().host_function;
  const bool is_held =
      held.valid() && held.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
  state().clock += is_held ? 1 : 1000;
}

float& time_of(CUevent event) { return *reinterpret_cast<float*>(event); }

Kernel& kernel_of(CUfunction function) { return *reinterpret_cast<Kernel*>(function); }

// Of ".param .u64 p" or ".param .align 8 .b8 p[16]".
std::size_t parameter_size(const std::string& declaration) {
  std::istringstream words(declaration);
  std::size_t size = 0;
  for (std::string word; words >> word;) {
    std::sscanf(word.c_str(), ".%*[usbf]%zu", &size);  // NOLINT(bugprone-unchecked-string-*)
    if (word.ends_with(']')) size *= std::stoul(word.substr(word.find('[') + 1));
  }
  return size / 8;
}

// A launch returns before its kernel runs, so a fault shows at the next call.
CUresult run(const Kernel& kernel, const Launch& launch) {
  tick();
  try {
    state().memory->launch(*kernel.module, launch);
  } catch (const KernelFault& fault) {
    if (fault.cause == Cause::launch) return CUDA_ERROR_INVALID_VALUE;
    state().sticky = fault.cause == Cause::out_of_bounds ? CUDA_ERROR_ILLEGAL_ADDRESS
                     : fault.cause == Cause::misaligned  ? CUDA_ERROR_MISALIGNED_ADDRESS
                     : fault.cause == Cause::hang        ? CUDA_ERROR_LAUNCH_TIMEOUT
                                                         : CUDA_ERROR_LAUNCH_FAILED;
  } catch (const CannotRun& error) {
    std::fputs(error.what(), stderr);
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuGetErrorName(CUresult error, const char** name) {
  static std::string text;
  text = "DOUBLE_ERROR_" + std::to_string(error);
  return give(name, text.c_str());
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return give(text, "an error of the test double");
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, Stage::loaded, [&] { return give(version, 13000); });
}

CUresult cuInit(unsigned flags) {
  return call(__func__, Stage::loaded, [&] {
    return flags == 0 ? give(&state().stage, Stage::initialised) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, Stage::initialised, [&] { return give(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  return call(__func__, Stage::initialised, [&] {
    std::snprintf(name, length, "test double, not a GPU");
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  return call(__func__, Stage::initialised, [&] {
    switch (which) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, 9);
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, 0);
      case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return give(value, 1024);
      case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return give(value, most_shared_bytes);
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  return call(__func__, Stage::initialised, [&] { return give(bytes, std::size_t{80} << 30); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return call(__func__, Stage::initialised,
              [&] { return give(context, reinterpret_cast<CUcontext>(&state())); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, Stage::initialised, [&] {
    return give(&state().stage, context != nullptr ? Stage::current : Stage::initialised);
  });
}

CUresult cuCtxSynchronize() {
  state().host_function = {};
  return call(__func__, Stage::current, [] { return CUDA_SUCCESS; });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call(__func__, Stage::current, [&] {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > largest_allocation) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = state().memory->allocate({.name = "an allocation", .bytes = bytes});
    state().allocations.insert(*address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, Stage::current, [&] {
    if (state().allocations.erase(address) == 0) return CUDA_ERROR_INVALID_VALUE;
    if (state().allocations.empty()) state().memory = state().emulator->open(0);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return call(__func__, Stage::current, [&] {
    tick();
    state().memory->write(to, {static_cast<const std::byte*>(from), bytes});
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return call(__func__, Stage::current, [&] {
    state().memory->read(from, {static_cast<std::byte*>(to), bytes});
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  return call(__func__, Stage::current, [&] {
    const std::string text = static_cast<const char*>(image);
    if (text.starts_with("\177ELF")) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    try {
      Code& code = state().modules.emplace_back(text, state().emulator->load({"JIT", text}));
      return give(module, reinterpret_cast<CUmodule>(&code));
    } catch (const std::runtime_error& error) {
      char* log = nullptr;
      std::size_t size = 0;
      for (unsigned i = 0; i < count; ++i) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
          size = std::bit_cast<std::size_t>(values[i]);
        }
      }
      std::snprintf(log, size, "the double's JIT log: %s", error.what());
      return CUDA_ERROR_INVALID_PTX;
    }
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, Stage::current, [&] {
    Code& code = *reinterpret_cast<Code*>(module);
    for (Kernel& known : code.kernels) {
      if (known.entry == name) return give(function, reinterpret_cast<CUfunction>(&known));
    }
    const std::string opening = ".entry " + std::string(name) + "(";
    const std::size_t found = code.ptx.find(opening);
    if (found == std::string::npos) return CUDA_ERROR_NOT_FOUND;

    Kernel& kernel = code.kernels.emplace_back(code.module, name);
    const std::size_t start = found + opening.size();
    for (const auto& one : split(code.ptx.substr(start, code.ptx.find(')', start) - start), ',')) {
      if (const std::size_t size = parameter_size(one)) kernel.parameter_sizes.push_back(size);
    }
    return give(function, reinterpret_cast<CUfunction>(&kernel));
  });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* /*offset*/, size_t* size) {
  return call(__func__, Stage::current, [&] {
    const auto& sizes = kernel_of(function).parameter_sizes;
    return index < sizes.size() ? give(size, sizes[index]) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  return call(__func__, Stage::current, [&] {
    switch (which) {
      case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return give(value, 1024);
      case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return give(value, 0);
      case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return give(value, kernel_of(function).shared_limit);
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  return call(__func__, Stage::current, [&] {
    const bool valid =
        which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= most_shared_bytes;
    return valid ? give(&kernel_of(function).shared_limit, value) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream /*stream*/, void** arguments, void** /*extra*/) {
  return call(__func__, Stage::current, [&] {
    const Kernel& kernel = kernel_of(function);
    if (grid_x == 0 || std::cmp_greater(shared_bytes, kernel.shared_limit)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Launch launch{
        kernel.entry, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes};
    for (const std::size_t size : kernel.parameter_sizes) {
      const auto* bytes = static_cast<const std::byte*>(*arguments++);
      launch.arguments.emplace_back(bytes, bytes + size);
    }
    return run(kernel, launch);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return call(__func__, Stage::current, [&] {
    std::vector<std::byte> copy(bytes);
    state().memory->read(from, copy);
    return cuMemcpyHtoD(to, copy.data(), bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream /*stream*/) {
  return call(__func__, Stage::current,
              [&] { return cuMemcpyHtoD(to, std::vector(bytes, value).data(), bytes); });
}

CUresult cuLaunchHostFunc(CUstream /*stream*/, CUhostFn function, void* data) {
  return call(__func__, Stage::current, [&] {
    state().host_function = std::async(std::launch::async, function, data);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, Stage::current, [&] {
    if (flags != CU_EVENT_DEFAULT) return CUDA_ERROR_INVALID_VALUE;
    return give(event, reinterpret_cast<CUevent>(new float(-1)));
  });
}

CUresult cuEventDestroy(CUevent event) {
  delete &time_of(event);
  return call(__func__, Stage::current, [] { return CUDA_SUCCESS; });
}

CUresult cuEventRecord(CUevent event, CUstream /*stream*/) {
  return call(__func__, Stage::current, [&] { return give(&time_of(event), state().clock); });
}

// As in a driver from before the _v2.
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, Stage::current, [&] {
    if (time_of(start) < 0 || time_of(end) < 0) return CUDA_ERROR_INVALID_HANDLE;
    if (state().host_function.valid()) return CUDA_ERROR_NOT_READY;
    return give(milliseconds, time_of(end) - time_of(start));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
