#include <fmt/printf.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/inspect/inspector.hpp"
#include "emulator/instructions/access.hpp"
#include "support/text.hpp"

// Each operand is the address of one of the call's .param variables.
namespace halfcheck::emulator {
namespace {

// Memory as one thread sees it.
struct Thread {
  const Instruction& instruction;
  Warp& warp;
  unsigned lane;

  std::byte* place(DeviceAddress address, unsigned bytes, Intent intent) const {
    return locate(instruction, warp, {.space = Space::generic, .bytes = bytes, .intent = intent},
                  address, lane);
  }
  template <class T>
  T read(DeviceAddress address) const {
    T value;
    std::memcpy(&value, place(address, sizeof(T), Intent::read), sizeof(T));
    return value;
  }
  DeviceAddress parameter(std::size_t position) const {
    return warp.get(instruction.operands[position], lane);
  }
  DeviceAddress pointer(std::size_t position) const {
    return read<DeviceAddress>(parameter(position));
  }
  std::string string(DeviceAddress address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = read<char>(address++)) text += c;
    return text;
  }
};

class Printer {
 public:
  Printer(const Thread& thread, DeviceAddress arguments) : thread_(thread), next_(arguments) {}

  std::string format(std::string_view pattern) {
    std::string text;
    while (true) {
      const std::size_t start = pattern.find('%');
      const std::size_t end = start == std::string_view::npos
                                  ? start
                                  : pattern.find_first_not_of("-+ #0123456789.*hlz", start + 1);
      if (end == std::string_view::npos) return text.append(pattern);
      text.append(pattern.substr(0, start)).append(field(pattern.substr(start, end + 1 - start)));
      pattern.remove_prefix(end + 1);
    }
  }

  std::int32_t arguments_used() const { return used_; }

 private:
  template <class T>
  T take() {
    next_ = round_up(next_, sizeof(T)) + sizeof(T);
    ++used_;
    return thread_.read<T>(next_ - sizeof(T));
  }

  // A field that makes no sense is printed as it stands.
  std::string field(std::string_view written_as) {
    std::string spec;
    for (const char c : written_as)
      spec += c == '*' ? std::to_string(take<std::int32_t>()) : std::string(1, c);
    const auto has = [&](std::string_view letters) {
      return spec.find_first_of(letters) != std::string::npos;
    };
    try {
      if (spec == "%%") return "%";
      if (has("p")) return fmt::format("{:#x}", take<DeviceAddress>());
      if (has("s")) return fmt::sprintf(spec, thread_.string(take<DeviceAddress>()));
      if (has("aAeEfFgG")) return fmt::sprintf(spec, take<double>());
      if (has("cdiouxX"))
        return has("lz") ? fmt::sprintf(spec, take<std::int64_t>())
                         : fmt::sprintf(spec, take<std::int32_t>());
    } catch (const fmt::format_error&) {
      return spec;
    }
    return spec;
  }

  const Thread& thread_;
  DeviceAddress next_;
  std::int32_t used_ = 0;
};

// Each line is marked, so that none can pass for one of ours. A line may take several calls.
void print_as_kernel(std::string_view text) {
  static std::mutex mutex;
  static bool starts_line = true;
  const std::scoped_lock lock(mutex);
  std::string marked;
  for (const char c : printable(text)) {
    if (std::exchange(starts_line, c == '\n')) marked += "kernel: ";
    marked += c;
  }
  std::fputs(marked.c_str(), stderr);
}

// int vprintf(format, arguments)
void run_printf(const Instruction& instruction, Warp& warp) {
  constexpr std::uint64_t steps_per_call = 2000;  // For the step budget, which stands for time.
  const auto& print = warp.block().grid.options.print;
  for (const unsigned lane : Lanes{warp.active}) {
    const Thread thread{instruction, warp, lane};
    Printer printer(thread, thread.pointer(2));
    const std::string text = printer.format(thread.string(thread.pointer(1)));
    const std::int32_t result = printer.arguments_used();
    std::memcpy(thread.place(thread.parameter(0), sizeof result, Intent::write), &result,
                sizeof result);
    warp.block().steps += steps_per_call;
    if (warp.block().grid.inspector.wanted.is_silent) continue;
    if (print) {
      print(text);
    } else {
      print_as_kernel(text);
    }
  }
}

// __assertfail(message, file, line, function, character size)
void run_assert_fail(const Instruction& instruction, Warp& warp) {
  const Thread thread{instruction, warp, first_lane(warp.active)};
  warp.fault(
      instruction, thread.lane, Cause::trap,
      printable(fmt::format("fails the assertion `{}` at {}:{}", thread.string(thread.pointer(0)),
                            thread.string(thread.pointer(1)),
                            thread.read<std::uint32_t>(thread.parameter(2)))));
}

}  // namespace

bool emit_system_call(Decoder& d, std::string_view name, std::span<const Symbol> bindings) {
  Code code;
  if (name == "vprintf" && bindings.size() == 3) code = {run_printf};
  if (name == "__assertfail" && bindings.size() == 5) code = {run_assert_fail};
  if (code.baseline == nullptr) return false;
  std::vector<Operand> operands;
  for (const Symbol& binding : bindings)
    operands.push_back(d.constant(local_window + binding.value, Type::u64));
  d.emit(code, operands);
  return true;
}

}  // namespace halfcheck::emulator
