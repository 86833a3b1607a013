#include "subjects/launcher/launcher_memory.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/partial/partial_run.hpp"
#include "support/errors.hpp"
#include "support/memory_limit.hpp"

namespace halfcheck {
namespace {

// NaN in f32, f16 and bf16, so a sum that counts on zeros shows.
void poison(std::size_t /*offset*/, std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte{0xFF});
}

}  // namespace

DeviceAddress LauncherMemory::allocate(std::size_t bytes) {
  const std::string name = fmt::format("the launcher's allocation {}",
                                       std::ranges::count(buffers_, true, &Buffer::is_own) + 1);
  DeviceAddress begin = 0;
  if (is_partial()) {
    begin = partial_run_->map({.name = name, .bytes = bytes, .fill = poison});
  } else {
    const double total = static_cast<double>(bytes_allocated_) + static_cast<double>(bytes);
    if (const auto shortfall = memory_shortfall(total)) throw Unsupported(name + ' ' + *shortfall);
    bytes_allocated_ += bytes;
    begin = session_->allocate({.name = name, .bytes = bytes});
    std::vector<std::byte> chunk(std::min<std::size_t>(bytes, 1 << 20));
    poison(0, chunk);
    for (std::size_t done = 0; done < bytes; done += chunk.size())
      session_->write(begin + done, std::span(chunk).first(std::min(chunk.size(), bytes - done)));
  }
  add({.name = name, .begin = begin, .bytes = bytes, .is_own = true});
  return begin;
}

void LauncherMemory::release(DeviceAddress begin) {
  const auto buffer = std::ranges::find(buffers_, begin, &Buffer::begin);
  if (buffer == buffers_.end() || !buffer->is_own || buffer->is_released)
    throw KernelFault(Cause::out_of_bounds, "the launcher frees memory that it does not hold");
  buffer->is_released = true;
}

const LauncherMemory::Buffer* LauncherMemory::find(DeviceAddress address) const {
  constexpr std::size_t near = 1 << 20;
  for (const Buffer& buffer : buffers_) {
    if (address + near < buffer.begin || address > buffer.begin + buffer.bytes + near) continue;
    if (buffer.is_released)
      throw KernelFault(Cause::use_after_free,
                        fmt::format("'{}' is used after it was freed", buffer.name));
    if (address - buffer.begin <= buffer.bytes) return &buffer;
    throw KernelFault(
        Cause::out_of_bounds,
        fmt::format("the launcher's host code reaches outside '{}', at byte {} of a buffer of {}",
                    buffer.name, static_cast<std::int64_t>(address - buffer.begin), buffer.bytes));
  }
  return nullptr;
}

void LauncherMemory::write(DeviceAddress to, std::span<const std::byte> from) {
  constexpr std::size_t most_in_part = 16 << 20;
  bytes_written_ += from.size();
  if (is_partial() && bytes_written_ > most_in_part)
    throw Unsupported("the launcher sets or copies so much memory that it cannot be run in part");
  session_->write(to, from);
}

void LauncherMemory::read(DeviceAddress from, std::span<std::byte> to) {
  if (is_partial())
    throw Unsupported("the launcher copies from device memory, so it cannot be run in part");
  session_->read(from, to);
}

}  // namespace halfcheck
