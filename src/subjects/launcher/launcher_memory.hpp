#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "emulator/inspection.hpp"

namespace halfcheck {

// A session's memory, as the host code of a launcher sees it.
class LauncherMemory {
 public:
  struct Buffer {
    std::string name;
    DeviceAddress begin = 0;
    std::size_t bytes = 0;
    bool is_own = false;  // The launcher allocated it.
    bool is_released = false;
  };

  // `partial_run` is the session's, if it has one.
  LauncherMemory(InspectedSession& session, emulator::PartialRun* partial_run)
      : session_(&session), partial_run_(partial_run) {}

  // One of the case's, or a variable.
  void add(Buffer buffer) { buffers_.push_back(std::move(buffer)); }

  // As in Machine. What a run in part cannot follow is Unsupported.
  DeviceAddress allocate(std::size_t bytes);
  void release(DeviceAddress begin);
  const Buffer* find(DeviceAddress address) const;
  void write(DeviceAddress to, std::span<const std::byte> from);
  void read(DeviceAddress from, std::span<std::byte> to);

  bool is_partial() const { return partial_run_ != nullptr; }

 private:
  InspectedSession* session_;
  emulator::PartialRun* partial_run_;
  std::vector<Buffer> buffers_;
  std::size_t bytes_allocated_ = 0;
  std::size_t bytes_written_ = 0;
};

}  // namespace halfcheck
