#include <gtest/gtest.h>

#include "device/cuda/cuda_device.hpp"

int main(int argc, char** argv) {
  halfcheck::serve_if_cuda_worker(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
