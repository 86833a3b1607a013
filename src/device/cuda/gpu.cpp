#include "device/cuda/gpu.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>

#include "support/text.hpp"

namespace halfcheck {
namespace {

// Nothing for an error that is not the kernel's doing, such as a failing memory chip.
std::optional<Cause> fault_cause(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE: return Cause::out_of_bounds;
    case CUDA_ERROR_MISALIGNED_ADDRESS: return Cause::misaligned;
    case CUDA_ERROR_LAUNCH_TIMEOUT: return Cause::hang;
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK: return Cause::trap;
    default: return std::nullopt;
  }
}

std::string to_text(const Dim3& size) { return fmt::format("{}x{}x{}", size.x, size.y, size.z); }

}  // namespace

Gpu::Gpu(const Driver& driver) : driver_(driver) {
  constexpr std::string_view action = "use the GPU";
  CUcontext context = nullptr;
  driver_.check(driver_.init(0), action);
  driver_.check(driver_.get_device(&device_, 0), action);
  driver_.check(driver_.retain_context(&context, device_), action);
  driver_.check(driver_.set_context(context), action);
}

DeviceInfo Gpu::info() const {
  std::array<char, 256> name{};
  driver_.check(driver_.get_device_name(name.data(), name.size() - 1, device_), "query the GPU");
  return {.kind = "cuda",
          .name = name.data(),
          .arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                  attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)};
}

int Gpu::attribute(CUdevice_attribute which) const {
  int value = 0;
  driver_.check(driver_.get_device_attribute(&value, which, device_), "query the GPU");
  return value;
}

int Gpu::attribute(CUfunction kernel, CUfunction_attribute which) const {
  int value = 0;
  driver_.check(driver_.get_function_attribute(&value, which, kernel), "query a kernel");
  return value;
}

DeviceAddress Gpu::allocate(std::size_t bytes, std::string_view name) {
  CUdeviceptr address = 0;
  // The driver refuses a size of zero.
  const CUresult result = driver_.allocate(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) require_capacity(bytes);
  driver_.check(result, fmt::format("allocate {} on the GPU for {}", counted(bytes, "byte"), name));
  allocations_.push_back({address, bytes});
  return address;
}

// A case that this GPU could never hold is a skip. One that finds its memory in use is an error.
void Gpu::require_capacity(std::size_t more_bytes) const {
  std::size_t needed = more_bytes;
  for (const Block& block : allocations_) needed += block.bytes;
  std::size_t total = 0;
  driver_.check(driver_.get_total_memory(&total, device_), "query the GPU");
  if (needed <= total) return;
  throw Unsupported(fmt::format("the case needs more than the GPU's {}", counted(total, "byte")));
}

DeviceAddress Gpu::workspace(std::size_t bytes) {
  if (workspace_.address == 0 || workspace_.bytes < bytes)
    workspace_ = {allocate(bytes, "a library's workspace"), bytes};
  return workspace_.address;
}

void Gpu::release_all() {
  workspace_ = {};
  for (const Block& block : std::exchange(allocations_, {})) {
    driver_.check(driver_.release(block.address), "free GPU memory");
  }
}

void Gpu::write(DeviceAddress to, std::string_view bytes) const {
  driver_.check(driver_.copy_to_device(to, bytes.data(), bytes.size()), "copy to the GPU");
}

std::string Gpu::read(DeviceAddress from, std::size_t bytes) const {
  std::string copy(bytes, '\0');
  driver_.check(driver_.copy_to_host(copy.data(), from, bytes), "copy from the GPU");
  return copy;
}

void Gpu::load(std::uint64_t module, const KernelImage& image) {
  std::array<char, 16 << 10> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  const auto load_code = [&](const std::string& code) {
    return driver_.load_module(&modules_[module], code.c_str(), options.size(), options.data(),
                               values.data());
  };
  CUresult result = image.cubin.empty() ? CUDA_ERROR_NO_BINARY_FOR_GPU : load_code(image.cubin);
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU) result = load_code(image.ptx);
  if (result == CUDA_SUCCESS) return;
  throw CannotRun(fmt::format("cannot load {} on the GPU: {}{}{}", image.name,
                              driver_.explain(result), log[0] != '\0' ? "\n" : "", log.data()));
}

void Gpu::enqueue(std::uint64_t module, Launch launch) const {
  CUfunction kernel = nullptr;
  driver_.check(driver_.get_function(&kernel, modules_.at(module), launch.entry.c_str()),
                "find the kernel " + launch.entry);
  check_arguments(kernel, launch);
  const auto& [entry, grid, block, shared_bytes, arguments, grid_barrier, shared_limit] = launch;
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  reserve_shared_memory(kernel, launch);

  std::vector<void*> pointers;
  pointers.reserve(arguments.size());
  for (auto& argument : launch.arguments) pointers.push_back(argument.data());
  const CUresult result = driver_.launch(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                         shared_bytes, nullptr, pointers.data(), nullptr);
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) {
    throw KernelFault(
        Cause::launch,
        fmt::format("the GPU refuses grid {} and block {} for {}, which takes up to {} threads a "
                    "block: {}",
                    to_text(grid), to_text(block), entry,
                    attribute(kernel, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                    driver_.explain(result)));
  }
  check_run(result, entry);
}

// The driver reads as many bytes as the kernel declares, whatever it was given.
void Gpu::check_arguments(CUfunction kernel, const Launch& launch) const {
  std::vector<std::size_t> declared;
  std::size_t offset = 0;
  std::size_t size = 0;
  CUresult result = CUDA_SUCCESS;
  while ((result = driver_.get_parameter(kernel, declared.size(), &offset, &size)) ==
         CUDA_SUCCESS) {
    declared.push_back(size);
  }
  if (result != CUDA_ERROR_INVALID_VALUE) driver_.check(result, "query a kernel");

  std::vector<std::size_t> given(launch.arguments.size());
  std::ranges::transform(launch.arguments, given.begin(),
                         [](const auto& argument) { return argument.size(); });
  if (given == declared) return;
  throw InputError(fmt::format("{} takes arguments of {} bytes, but was given {}", launch.entry,
                               declared, given));
}

// A kernel gets more than 48 KiB only if that is asked for first.
void Gpu::reserve_shared_memory(CUfunction kernel, const Launch& launch) const {
  constexpr auto dynamic_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const std::int64_t dynamic = launch.shared_bytes;
  if (dynamic <= attribute(kernel, dynamic_limit)) return;
  const std::int64_t total = dynamic + attribute(kernel, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  const int limit = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  if (total > limit) {
    throw KernelFault(Cause::launch,
                      fmt::format("{} needs {} bytes of shared memory, but the GPU allows {}",
                                  launch.entry, grouped(total), grouped(limit)));
  }
  driver_.check(driver_.set_function_attribute(kernel, dynamic_limit, static_cast<int>(dynamic)),
                "reserve shared memory");
}

void Gpu::await(std::string_view culprit) const { check_run(driver_.synchronize(), culprit); }

// The runtime numbers its errors as the driver does, and has a few more.
void Gpu::check_runtime_launch(int error, std::string_view culprit) const {
  constexpr int invalid_configuration = 9;
  switch (error) {
    case invalid_configuration:
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
    case CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
      throw KernelFault(Cause::launch,
                        fmt::format("the GPU refuses the grid, block or shared memory of {} "
                                    "(CUDA error {})",
                                    culprit, error));
    default: check_run(static_cast<CUresult>(error), culprit);
  }
}

void Gpu::check_run(CUresult result, std::string_view culprit) const {
  if (const std::optional<Cause> cause = fault_cause(result)) {
    throw KernelFault(*cause, fmt::format("{} faulted: {}", culprit, driver_.explain(result)));
  }
  driver_.check(result, fmt::format("run {}", culprit));
}

}  // namespace halfcheck
