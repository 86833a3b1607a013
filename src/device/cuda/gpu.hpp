#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "device/cuda/driver.hpp"
#include "device/device.hpp"

namespace halfcheck {

// The first device and its primary context. Only the worker process holds one.
class Gpu {
 public:
  struct Block {
    DeviceAddress address;
    std::size_t bytes;
  };

  explicit Gpu(const Driver& driver);

  DeviceInfo info() const;
  int attribute(CUdevice_attribute which) const;
  // False after an error from which only a new process recovers.
  bool is_usable() const { return driver_.synchronize() == CUDA_SUCCESS; }

  DeviceAddress allocate(std::size_t bytes, std::string_view name);
  // The same memory each time, until it is released or too small.
  DeviceAddress workspace(std::size_t bytes);
  std::vector<Block> allocations() const { return allocations_; }
  void release_all();
  void write(DeviceAddress to, std::string_view bytes) const;
  std::string read(DeviceAddress from, std::size_t bytes) const;

  // Takes the cubin, or the PTX if there is none for this GPU.
  void load(std::uint64_t module, const KernelImage& image);
  void enqueue(std::uint64_t module, Launch launch) const;
  // Waits for all work. Throws KernelFault, naming `culprit`, if it faulted.
  void await(std::string_view culprit) const;
  void check_run(CUresult result, std::string_view culprit) const;
  // The same for the cudaError_t of a launch through the CUDA runtime.
  void check_runtime_launch(int error, std::string_view culprit) const;

 private:
  int attribute(CUfunction kernel, CUfunction_attribute which) const;
  void require_capacity(std::size_t more_bytes) const;
  void check_arguments(CUfunction kernel, const Launch& launch) const;
  void reserve_shared_memory(CUfunction kernel, const Launch& launch) const;

  const Driver& driver_;
  CUdevice device_ = 0;
  std::vector<Block> allocations_;
  Block workspace_{};
  std::map<std::uint64_t, CUmodule> modules_;
};

}  // namespace halfcheck
