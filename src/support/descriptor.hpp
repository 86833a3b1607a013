#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>

#include "support/errors.hpp"

namespace halfcheck {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

  void reset(int number = -1) {
    if (is_open()) close(number_);
    number_ = number;
  }

 private:
  int number_ = -1;
};

// Children inherit neither end.
struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw CannotRun(std::string("cannot create a pipe: ") + std::strerror(errno));
    }
    reader.reset(ends[0]);
    writer.reset(ends[1]);
  }

  Descriptor reader;
  Descriptor writer;
};

}  // namespace halfcheck
