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
};
struct StartBlas {};
struct Record {};  // Keeps each later Run and BlasCall, until ReleaseAll.
struct Repeat {};  // -> the number is the nanoseconds that they take

using Request = std::variant<DescribeDriver, DescribeBlas, Open, Allocate, ReleaseAll, Write, Read,
                             Load, Run, StartBlas, BlasCall, Record, Repeat>;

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

using Question = Message<Request>;
using Reply = Message<Status>;

}  // namespace halfcheck::protocol
