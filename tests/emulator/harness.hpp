#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/emulator.hpp"

namespace halfcheck::testing {

// A session with one module.
class Bench {
 public:
  explicit Bench(const std::string& ptx, const EmulatorOptions& options = {},
                 std::uint64_t seed = 0);

  template <class T>
  DeviceAddress upload(const std::vector<T>& values, const std::string& name = "data") {
    return upload_bytes(std::as_bytes(std::span(values)), name);
  }
  template <class T>
  std::vector<T> download(DeviceAddress address, std::size_t count) {
    std::vector<T> values(count);
    session->read(address, std::as_writable_bytes(std::span(values)));
    return values;
  }
  template <class... Arguments>
  void launch(Launch shape, const Arguments&... arguments) {
    shape.arguments = {std::vector(reinterpret_cast<const std::byte*>(&arguments),
                                   reinterpret_cast<const std::byte*>(&arguments + 1))...};
    session->launch(*module, shape);
  }

  std::shared_ptr<Device> device;
  std::shared_ptr<const Module> module;
  std::shared_ptr<Session> session;

 private:
  DeviceAddress upload_bytes(std::span<const std::byte> bytes, const std::string& name);
};

// PTX statements, run with registers h0-3 (16 bits), r0-7, d0-3 (64 bits) and p0-3. A thread's
// result is whichever of h0, r0, d0 and p0 it sets. It also has `lane`, `tid`, `block` and its
// number in the grid, `id`; `data`, the address of a buffer; and 1 KiB of `smem`.
struct Snippet {
  std::string body;
  std::uint32_t threads = 32;
  std::uint32_t blocks = 1;
  std::vector<std::uint64_t> data = std::vector<std::uint64_t>(128);
  std::string declarations;
  std::uint32_t shared_bytes = 0;
  std::uint64_t seed = 0;
  EmulatorOptions options;

  std::string ptx() const;
  std::vector<std::uint64_t> run() const;
};

struct Example {
  std::string_view body;
  std::uint64_t result;
};

// These run with AVX2 and without it.
void expect_results(std::initializer_list<Example> examples);
void expect_threads(Snippet snippet, const std::function<std::uint64_t(std::uint32_t)>& result);

// "cause: message" of a KernelFault, "cannot run: message", "input: message" or "ran".
std::string outcome(const std::function<void()>& action);
std::string outcome(const Snippet& snippet);

}  // namespace halfcheck::testing
