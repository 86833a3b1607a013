#include "emulator/instructions/access.hpp"

#include <fmt/core.h>

#include <cstring>
#include <string>

#include "emulator/partial/partial_run.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {

namespace {

std::byte* locate_sparse(const Instruction& instruction, Warp& warp, const Access& access,
                         DeviceAddress address, unsigned lane) {
  const Grid& grid = warp.block().grid;
  SparseBuffer* const buffer = grid.memory.sparse_near(address);
  bool is_inside =
      buffer != nullptr && (access.space == Space::global || access.space == Space::generic);
  if (is_inside) {
    const std::uint64_t offset = address - buffer->begin();
    is_inside =
        offset < buffer->allocation().bytes && offset + access.bytes <= buffer->allocation().bytes;
  }
  if (!is_inside || (address & (access.alignment - 1)) != 0)
    fault_access(instruction, warp, access, address, lane, is_inside);
  return grid.partial_run->locate(instruction, warp, access, *buffer, address);
}

// A program's buffers have no names, but its kernel's arguments have places.
std::string name_for(const Grid& grid, const HeapBuffer& buffer) {
  for (std::size_t i = 0; i < grid.launch.arguments.size(); ++i) {
    const std::vector<std::byte>& argument = grid.launch.arguments[i];
    for (std::size_t at = 0; at + sizeof(DeviceAddress) <= argument.size(); at += 8) {
      DeviceAddress address = 0;
      std::memcpy(&address, &argument[at], sizeof address);
      if (grid.memory.region_near(address).in_heap == &buffer)
        return fmt::format("{} (argument {})", buffer.name, i + 1);
    }
  }
  return buffer.name;
}

}  // namespace

void fault_access(const Instruction& instruction, Warp& warp, const Access& access,
                  DeviceAddress address, unsigned lane, bool is_inside) {
  const std::string action = fmt::format(
      "{} {}", access.intent == Intent::read ? "reads" : "writes", counted(access.bytes, "byte"));
  const Region region =
      region_for(warp, {.space = Space::generic, .intent = Intent::read}, address);
  if (region.space == Space::generic) {
    warp.fault(instruction, lane, Cause::out_of_bounds,
               fmt::format("{} at address {:#x}, which is in no buffer", action, address));
  }
  const Grid& grid = warp.block().grid;
  const auto offset = static_cast<std::int64_t>(address - region.begin);
  const SparseBuffer* sparse = grid.memory.sparse_near(address);
  const std::size_t bytes = sparse != nullptr ? sparse->allocation().bytes : region.bytes;
  const HeapBuffer* const buffer = region.in_heap;
  const Place place =
      region.space == Space::shared
          ? grid.place_in_shared(offset)
          : Place{buffer != nullptr ? name_for(grid, *buffer) : grid.memory.name_near(address),
                  offset, static_cast<std::int64_t>(bytes)};
  if (buffer != nullptr && buffer->is_freed) {
    warp.fault(instruction, lane, Cause::use_after_free,
               fmt::format("{} at {}, which has been freed", action, place.text()));
  }
  std::string why = "which has " + counted(place.buffer_bytes, "byte");
  if (is_inside) {
    why = fmt::format("an address that is not a multiple of {}", access.alignment);
  } else if (place.offset >= 0 && place.offset + access.bytes <= place.buffer_bytes) {
    const bool is_constant = region.space == Space::constant && access.intent == Intent::write;
    why = is_constant ? "which is read-only" : "which is read-only or in another state space";
  }
  warp.fault(instruction, lane, is_inside ? Cause::misaligned : Cause::out_of_bounds,
             fmt::format("{} at {}, {}", action, place.text(), why));
}

std::byte* locate(const Instruction& instruction, Warp& warp, const Access& access,
                  DeviceAddress address, unsigned lane) {
  const Region region = region_for(warp, access, address);
  const std::uint64_t offset = address - region.begin;
  const bool is_inside = offset < region.bytes && offset + access.bytes <= region.bytes;
  if (!is_inside) return locate_sparse(instruction, warp, access, address, lane);
  if ((address & (access.alignment - 1)) != 0)
    fault_access(instruction, warp, access, address, lane, is_inside);
  if (region.in_heap != nullptr)
    warp.block().grid.journal->note(instruction, warp, access, region, offset, access.bytes, lane);
  return region.host + offset + (region.space == Space::local ? lane * region.bytes : 0);
}

}  // namespace halfcheck::emulator
