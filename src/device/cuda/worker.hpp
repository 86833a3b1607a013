#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "device/cuda/protocol.hpp"
#include "device/launcher.hpp"
#include "support/process.hpp"

namespace halfcheck {

// halfcheck's end of the process that holds the GPU. Used from one thread at a time.
class Worker {
 public:
  explicit Worker(std::chrono::milliseconds kernel_limit) : kernel_limit_(kernel_limit) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // It stops after a fault, a hang or a crash, and its memory and modules go with it.
  bool is_running() const { return process_.has_value(); }
  void start();
  void stop() { process_.reset(); }

  DeviceInfo open_gpu();
  // Does nothing if this run of the worker has the module already.
  void load(std::uint64_t module, const KernelImage& image);
  void load(const LauncherLibrary& library);

  // Throws what the worker threw, with what it printed meanwhile.
  protocol::Reply ask(const protocol::Question& question);

 private:
  protocol::Reply exchange(const protocol::Question& question);
  std::string with_log(const std::string& message);

  std::chrono::milliseconds kernel_limit_;
  std::optional<Process> process_;
  std::set<std::uint64_t> modules_;
  std::set<std::uint64_t> libraries_;
};

}  // namespace halfcheck
