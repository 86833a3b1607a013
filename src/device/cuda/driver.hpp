#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

#include "device/cuda/shared_library.hpp"

namespace halfcheck {

inline constexpr auto driver_file = "libcuda.so.1";

// Throws CannotRun if the library is absent or broken.
SharedLibrary load_driver();

// 12040 as "12.4".
std::string cuda_version_text(int version);

// The part of the driver API that halfcheck calls.
struct Driver {
  SharedLibrary library = load_driver();

  HALFCHECK_IMPORT(library, init, cuInit);
  HALFCHECK_IMPORT(library, get_version, cuDriverGetVersion);
  HALFCHECK_IMPORT(library, get_error_name, cuGetErrorName);
  HALFCHECK_IMPORT(library, get_error_text, cuGetErrorString);
  HALFCHECK_IMPORT(library, get_device, cuDeviceGet);
  HALFCHECK_IMPORT(library, get_device_name, cuDeviceGetName);
  HALFCHECK_IMPORT(library, get_device_attribute, cuDeviceGetAttribute);
  HALFCHECK_IMPORT(library, get_total_memory, cuDeviceTotalMem);
  HALFCHECK_IMPORT(library, retain_context, cuDevicePrimaryCtxRetain);
  HALFCHECK_IMPORT(library, set_context, cuCtxSetCurrent);
  HALFCHECK_IMPORT(library, synchronize, cuCtxSynchronize);
  HALFCHECK_IMPORT(library, allocate, cuMemAlloc);
  HALFCHECK_IMPORT(library, release, cuMemFree);
  HALFCHECK_IMPORT(library, copy_to_device, cuMemcpyHtoD);
  HALFCHECK_IMPORT(library, copy_to_host, cuMemcpyDtoH);
  HALFCHECK_IMPORT(library, load_module, cuModuleLoadDataEx);
  HALFCHECK_IMPORT(library, get_function, cuModuleGetFunction);
  HALFCHECK_IMPORT(library, get_parameter, cuFuncGetParamInfo);
  HALFCHECK_IMPORT(library, get_function_attribute, cuFuncGetAttribute);
  HALFCHECK_IMPORT(library, set_function_attribute, cuFuncSetAttribute);
  HALFCHECK_IMPORT(library, launch, cuLaunchKernel);
  HALFCHECK_IMPORT(library, copy_on_device, cuMemcpyDtoDAsync);
  HALFCHECK_IMPORT(library, fill, cuMemsetD8Async);
  HALFCHECK_IMPORT(library, enqueue_on_host, cuLaunchHostFunc);
  HALFCHECK_IMPORT(library, create_event, cuEventCreate);
  HALFCHECK_IMPORT(library, destroy_event, cuEventDestroy);
  HALFCHECK_IMPORT(library, record_event, cuEventRecord);
  // By its first name: the header's _v2 is missing from the older drivers that halfcheck takes.
  decltype(&cuEventElapsedTime) time_between =
      library.find<decltype(cuEventElapsedTime)>("cuEventElapsedTime");

  int version() const;
  std::string explain(CUresult result) const;
  // Throws CannotRun: "cannot <action>: <why>".
  void check(CUresult result, std::string_view action) const;
};

}  // namespace halfcheck
