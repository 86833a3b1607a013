#include "emulator/instructions/access.hpp"

#include <fmt/core.h>

#include <string>

#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

[[noreturn]] void fault(const Instruction& instruction, Warp& warp, const Access& access,
                        DeviceAddress address, unsigned lane, bool is_inside) {
  const std::string action = fmt::format(
      "{} {}", access.intent == Intent::read ? "reads" : "writes", counted(access.bytes, "byte"));
  const Region region =
      region_for(warp, {.space = Space::generic, .intent = Intent::read}, address);
  if (region.space == Space::generic) {
    warp.fault(instruction, lane, "out_of_bounds",
               fmt::format("{} at address {:#x}, which is in no buffer", action, address));
  }
  const std::uint64_t offset = address - region.begin;
  const std::string place =
      fmt::format("{} at offset {} of {}", action, grouped(static_cast<std::int64_t>(offset)),
                  printable(warp.block().grid.memory.name_near(address)));
  if (is_inside)
    warp.fault(instruction, lane, "misaligned",
               fmt::format("{}, an address that is not a multiple of {}", place, access.alignment));
  if (offset < region.bytes && offset + access.bytes <= region.bytes) {
    warp.fault(instruction, lane, "out_of_bounds",
               place + ", which is read-only or in another state space");
  }
  warp.fault(instruction, lane, "out_of_bounds",
             fmt::format("{}, which has {}", place,
                         counted(static_cast<std::int64_t>(region.bytes), "byte")));
}

}  // namespace

std::byte* locate(const Instruction& instruction, Warp& warp, const Access& access,
                  DeviceAddress address, unsigned lane) {
  const Region region = region_for(warp, access, address);
  const std::uint64_t offset = address - region.begin;
  const bool is_inside = offset < region.bytes && offset + access.bytes <= region.bytes;
  if (!is_inside || (address & (access.alignment - 1)) != 0)
    fault(instruction, warp, access, address, lane, is_inside);
  return region.host + offset + (region.space == Space::local ? lane * region.bytes : 0);
}

}  // namespace halfcheck::emulator
