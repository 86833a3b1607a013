#include "device/cuda/driver.hpp"

#include "device/cuda/cuda_device.hpp"

namespace halfcheck {
namespace {

// For the errors whose remedy the driver's own text does not give. A stub has no text at all.
const char* advice(CUresult result) {
  switch (result) {
    case CUDA_ERROR_STUB_LIBRARY:
      return "libcuda.so.1 is the toolkit's stub, not a driver; take the stubs folder out of "
             "LD_LIBRARY_PATH";
    case CUDA_ERROR_NO_DEVICE:
      return "the driver sees no GPU; check CUDA_VISIBLE_DEVICES, and in a container, --gpus";
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return "the GPU is held by another process, or its compute mode forbids use";
    case CUDA_ERROR_SYSTEM_NOT_READY:
      return "the system is not ready; with NVSwitch, nvidia-fabricmanager must be running";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "libcuda.so.1 and the kernel module differ in version; after an upgrade, reboot";
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return "this GPU cannot use the forward-compatibility driver; take the compat folder out of "
             "the library path";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "the driver is older than the nvcc that made this PTX; update it, or build with "
             "-DHALFCHECK_CUBINS=ON";
    default: return nullptr;
  }
}

}  // namespace

bool nvidia_driver_installed() { return !SharedLibrary(driver_file).is_absent(); }

SharedLibrary load_driver() {
  SharedLibrary library(driver_file);
  if (library.is_absent()) {
    throw CannotRun(fmt::format("no NVIDIA driver is installed ({} was not found)", driver_file));
  }
  if (!library.is_loaded()) throw CannotRun("the NVIDIA driver is broken: " + library.error());
  return library;
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

int Driver::version() const {
  int number = 0;
  check(get_version(&number), "use the NVIDIA driver");
  return number;
}

std::string Driver::explain(CUresult result) const {
  const char* name = nullptr;
  const char* text = advice(result);
  get_error_name(result, &name);
  if (text == nullptr) get_error_text(result, &text);
  return fmt::format("{} ({})", text != nullptr ? text : "unknown error",
                     name != nullptr ? name : fmt::format("error {}", static_cast<int>(result)));
}

void Driver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS) return;
  throw CannotRun(fmt::format("cannot {}: {}", action, explain(result)));
}

}  // namespace halfcheck
