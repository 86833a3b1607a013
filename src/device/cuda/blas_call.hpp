#pragma once

#include <variant>

#include "device/device.hpp"
#include "formats/dtype.hpp"

namespace halfcheck {

struct DeviceArray {
  DeviceAddress address;
  DType dtype;
};

struct DotCall {
  static constexpr auto routine = "cublasDotEx";

  int n;
  DeviceArray x;
  int incx;
  DeviceArray y;
  int incy;
  DeviceArray result;
  DType execution;
};

// A new routine is a struct here and an overload of Cublas::call.
using BlasCall = std::variant<DotCall>;

// What a GPU's sessions are. The emulator's are not.
class BlasSession : public Session {
 public:
  // Waits for the result. Throws Refusal for an error status, KernelFault or CannotRun.
  virtual void call(const BlasCall& call) = 0;
};

}  // namespace halfcheck
