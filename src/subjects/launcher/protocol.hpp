#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>

#include "device/cuda/protocol.hpp"
#include "runtime/machine.hpp"
#include "support/cause.hpp"

// What halfcheck and a launcher's helper say to each other. halfcheck gives an order, and then
// answers the helper's requests until one says that the order is done.
namespace halfcheck::helper_protocol {

inline constexpr std::string_view helper_flag = "--launcher-helper";

// Each message notes its strings, and a request after the arrow what its answer holds.

struct Start {  // name, the library
  int arch;
};
struct Call {};  // function, each argument
// It may also take the place of an answer, and so stop the launcher where it is.
struct EndCase {};
struct Answer {
  std::uint64_t number = 0;
  std::size_t bytes = 0;
};
using Order = protocol::Message<std::variant<Answer, Start, Call, EndCase>>;

struct Done {};  // the launcher's refusal, which may be empty
struct Failed {  // message
  Cause cause;   // None for what cannot be run.
};
struct Allocate {  // -> address
  std::size_t bytes;
};
struct Release {
  DeviceAddress begin;
};
struct Find {  // -> the address and bytes of its buffer, or 0
  DeviceAddress address;
};
struct Load {  // PTX, unless the helper only asks whether it is known -> module, or 0
  std::size_t hash;
};
struct Variable {  // name -> address and bytes, or 0
  std::uint64_t module;
};
using protocol::Read;
using protocol::Run;
using protocol::Write;
using Request = protocol::Message<
    std::variant<Done, Failed, Allocate, Release, Find, Load, Variable, Read, Write, Run>>;

// One write for a message, where it would take several for each string.
std::string as_bytes(const auto& message) {
  std::string bytes;
  message.send([&](std::string_view part) { bytes += part; });
  return bytes;
}

}  // namespace halfcheck::helper_protocol
