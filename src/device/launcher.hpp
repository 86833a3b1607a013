#pragma once

#include <string>

#include "device/device.hpp"

namespace halfcheck {

// A shared library with a user's host code and kernels.
struct LauncherLibrary {
  std::uint64_t id = 0;  // Unique in this process.
  std::string name;      // For messages.
  std::string bytes;
};

// Lets host code launch kernels on a session's memory.
class LauncherSession {
 public:
  virtual ~LauncherSession() = default;

  // Calls the function `call.entry` on the arguments, and waits for its kernels. Throws Refusal if
  // it returns or throws an error, and otherwise as Session::launch() does.
  virtual void call(const LauncherLibrary& library, const Launch& call) = 0;
};

// Ends the message of a launcher's crash.
inline constexpr std::string_view crash_advice = "if it takes no such case, say so in 'requires'";

}  // namespace halfcheck
