#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "device/cuda/blas_call.hpp"

// What halfcheck and its GPU worker say to each other. Both are the same program, so a message's
// head travels as plain bytes. Its strings follow, each after its length.
namespace halfcheck::protocol {

inline constexpr std::string_view worker_flag = "--cuda-worker";
// The worker's first line. What its libraries print before it is ignored.
inline constexpr std::string_view greeting = "halfcheck worker";

// Each request notes its strings, and after the arrow the reply's.
struct DescribeDriver {};  // -> text
struct DescribeBlas {};    // -> text
struct Open {};            // -> name; the number is the architecture
struct Allocate {          // name -> the number is the address
  std::size_t bytes;
};
struct ReleaseAll {};
struct Write {  // bytes
  DeviceAddress to;
};
struct Read {  // -> bytes
  DeviceAddress from;
  std::size_t bytes;
};
struct Load {  // name, PTX, cubin
  std::uint64_t module;
};
struct Run {  // entry, each argument
  std::uint64_t module;
  Dim3 grid;
  Dim3 block;
  std::uint32_t shared_bytes;
  DeviceAddress grid_barrier;
  std::uint32_t shared_limit;
};
struct LoadLaunchers {  // name, the library
  std::uint64_t library;
};
struct CallLauncher {  // function, each argument
  std::uint64_t library;
};
struct StartBlas {};
struct Record {};  // Keeps each later Run, CallLauncher and BlasCall, until ReleaseAll.
struct Repeat {};  // -> the number is the nanoseconds that they take

using Request =
    std::variant<DescribeDriver, DescribeBlas, Open, Allocate, ReleaseAll, Write, Read, Load, Run,
                 LoadLaunchers, CallLauncher, StartBlas, BlasCall, Record, Repeat>;

// An error's strings are its message and, for a fault, its cause.
enum class Outcome : std::uint8_t { done, input_error, cannot_run, refusal, unsupported, fault };

struct Status {
  Outcome outcome = Outcome::done;
  bool needs_restart = false;
  std::uint64_t number = 0;
};

template <typename Head>
struct Message {
  static_assert(std::is_trivially_copyable_v<Head>);

  Head head;
  std::vector<std::string> strings;

  // `write` takes a std::string_view.
  void send(const auto& write) const {
    const auto write_value = [&](const auto& value) {
      write({reinterpret_cast<const char*>(&value), sizeof value});
    };
    write_value(head);
    write_value(strings.size());
    for (const std::string& text : strings) {
      write_value(text.size());
      write(text);
    }
  }

  // `read` fills a std::span<std::byte>, or throws.
  static Message receive(const auto& read) {
    const auto read_value = [&](auto value) {
      read(std::as_writable_bytes(std::span(&value, 1)));
      return value;
    };
    Message message{.head = read_value(Head())};
    message.strings.resize(read_value(std::size_t()));
    for (std::string& text : message.strings) {
      text.resize(read_value(std::size_t()));
      read(std::as_writable_bytes(std::span(text)));
    }
    return message;
  }
};

inline std::string as_string(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The entry, and then each argument.
inline std::vector<std::string> strings_of(const Launch& launch) {
  std::vector<std::string> strings = {launch.entry};
  for (const auto& argument : launch.arguments) strings.push_back(as_string(argument));
  return strings;
}

inline Run head_of(std::uint64_t module, const Launch& launch) {
  return {module,
          launch.grid,
          launch.block,
          launch.shared_bytes,
          launch.grid_barrier,
          launch.shared_limit};
}

inline Launch launch_of(const Run& run, std::span<const std::string> strings) {
  Launch launch{strings[0], run.grid,         run.block,       run.shared_bytes,
                {},         run.grid_barrier, run.shared_limit};
  for (const std::string& argument : strings.subspan(1)) {
    const auto bytes = std::as_bytes(std::span(argument));
    launch.arguments.emplace_back(bytes.begin(), bytes.end());
  }
  return launch;
}

using Question = Message<Request>;
using Reply = Message<Status>;

}  // namespace halfcheck::protocol
