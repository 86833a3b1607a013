#include "device/cuda/assigned_gpu.hpp"

#include <gtest/gtest.h>

#include <fstream>

#include "support/files.hpp"

namespace halfcheck {
namespace {

TEST(AssignedGpu, ADeviceFileIsASign) {
  const TemporaryFolder devices;
  if (sign_of_assigned_gpu(devices.path())) GTEST_SKIP() << "the environment names a GPU";
  std::ofstream(devices.path() / "nvme0") << "";
  EXPECT_EQ(sign_of_assigned_gpu(devices.path()), std::nullopt);
  std::ofstream(devices.path() / "nvidiactl") << "";
  EXPECT_EQ(sign_of_assigned_gpu(devices.path()), (devices.path() / "nvidiactl exists").string());
}

}  // namespace
}  // namespace halfcheck
