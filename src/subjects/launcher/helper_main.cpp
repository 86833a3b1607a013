#include "subjects/launcher/helper_main.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <utility>

#include "device/cuda/loaded_launchers.hpp"
#include "runtime/environment.hpp"
#include "subjects/launcher/protocol.hpp"

namespace halfcheck {
namespace {

using namespace helper_protocol;

// The pipes to halfcheck. They are unbuffered, since one process after another uses them.
class Line {
 public:
  // The launcher gets standard streams that lead elsewhere.
  Line() {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::setvbuf(stdout, nullptr, _IONBF, 0);
  }

  void send(const Request& request) const {
    const std::string bytes = as_bytes(request);
    transfer(std::span(bytes), [&](auto rest) { return write(out_, rest.data(), rest.size()); });
  }

  Order receive() const {
    Order order = Order::receive([&](std::span<std::byte> bytes) {
      transfer(bytes, [&](auto rest) { return read(in_, rest.data(), rest.size()); });
    });
    if (!std::holds_alternative<EndCase>(order.head)) return order;
    *has_case_ended_ = true;
    _exit(EXIT_SUCCESS);
  }

  // Whether a child ended because its case did. Its status cannot tell, as a launcher may exit(0).
  bool take_end_of_case() const { return std::exchange(*has_case_ended_, false); }

 private:
  static void transfer(auto bytes, const auto& move_some) {
    while (!bytes.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(move_some(bytes));
      if (count <= 0) _exit(EXIT_SUCCESS);  // halfcheck has gone.
      bytes = bytes.subspan(count);
    }
  }

  int in_ = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
  int out_ = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  bool* has_case_ended_ = static_cast<bool*>(
      mmap(nullptr, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

// A real launch of no blocks or no threads is an error that the launcher is free to ignore.
struct EmptyLaunch : KernelFault {
  EmptyLaunch() : KernelFault(Cause::launch, "an empty grid or block") {}
};

// The case's session in halfcheck. Pinned memory alone stays here, so only copies can reach it.
class RemoteMachine : public Machine {
 public:
  RemoteMachine(const Line& line, int arch) : line_(line), arch_(arch) {}

  DeviceInfo info() const override { return {"emulator", "PTX emulator", arch_}; }

  DeviceAddress allocate(std::size_t bytes, MemoryKind kind) override {
    if (kind == MemoryKind::device) return ask({Allocate{bytes}}).number;
    if (kind == MemoryKind::managed) throw CannotRun("a launcher cannot use managed memory here");
    const auto begin = reinterpret_cast<DeviceAddress>(operator new(bytes, std::align_val_t(256)));
    pinned_[begin] = {begin, bytes, kind};
    return begin;
  }

  // Pinned memory goes with this process.
  void release(DeviceAddress begin) override {
    if (pinned_.erase(begin) == 0) ask({Release{begin}});
  }

  void register_host_memory(DeviceAddress begin, std::size_t bytes) override {
    pinned_[begin] = {begin, bytes, MemoryKind::registered};
  }

  std::optional<MemoryRange> find(DeviceAddress address) override {
    const std::optional<MemoryRange> pinned = find_pinned(address);
    return pinned ? pinned : range_in(ask({Find{address}}));
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    if (find_pinned(to)) {
      std::ranges::copy(from, std::bit_cast<std::byte*>(to));
    } else {
      ask({Write{to}, {protocol::as_string(from)}});
    }
  }

  void read(DeviceAddress from, std::span<std::byte> to, bool /*is_for_host*/) override {
    if (find_pinned(from)) {
      std::copy_n(std::bit_cast<const std::byte*>(from), to.size(), to.begin());
    } else {
      line_.send({Read{from, to.size()}});
      line_.receive().strings.at(0).copy(reinterpret_cast<char*>(to.data()), to.size());
    }
  }

  ModuleId load(const KernelImage& image) override {
    const Load load{std::hash<std::string>()(image.ptx)};
    const ModuleId known = ask({load}).number;
    return known != 0 ? known : ask({load, {image.ptx}}).number;
  }

  std::optional<MemoryRange> variable(ModuleId module, const std::string& name) override {
    return range_in(ask({Variable{module}, {name}}));
  }

  void launch(ModuleId module, const Launch& launch) override {
    for (const Dim3& size : {launch.grid, launch.block}) {
      if (std::min({size.x, size.y, size.z}) == 0) throw EmptyLaunch();
    }
    for (const std::vector<std::byte>& argument : launch.arguments) refuse_pinned(argument);
    ask({protocol::head_of(module, launch), protocol::strings_of(launch)});
  }

  void report(std::string_view call, const std::exception& error) override {
    if (dynamic_cast<const EmptyLaunch*>(&error) != nullptr) return;
    const auto* fault = dynamic_cast<const KernelFault*>(&error);
    ask({Failed{fault != nullptr ? fault->cause : Cause::none},
         {fmt::format("in the launcher's {}: {}", call, error.what())}});
  }

 private:
  Answer ask(const Request& request) const {
    line_.send(request);
    return std::get<Answer>(line_.receive().head);
  }

  static std::optional<MemoryRange> range_in(const Answer& answer) {
    if (answer.number == 0) return std::nullopt;
    return MemoryRange{answer.number, answer.bytes};
  }

  std::optional<MemoryRange> find_pinned(DeviceAddress address) const {
    for (const auto& [begin, range] : pinned_) {
      if (address - begin < range.bytes) return range;
    }
    return std::nullopt;
  }

  // The kernel would seem to stray, which it would not on a GPU.
  void refuse_pinned(std::span<const std::byte> argument) const {
    for (DeviceAddress word = 0; argument.size() >= sizeof word;
         argument = argument.subspan(sizeof word)) {
      std::memcpy(&word, argument.data(), sizeof word);
      if (find_pinned(word)) throw CannotRun("a launcher's kernel cannot use host memory here");
    }
  }

  const Line& line_;
  int arch_;
  std::map<DeviceAddress, MemoryRange> pinned_;
};

// A library that needs one of these later gets it by its name, wherever else it would look.
void load_stand_ins(Machine& machine) {
  const std::filesystem::path folder = program_folder() / "cuda";
  for (const char* name : {"libcuda.so.1", HALFCHECK_CUDART}) {
    if (dlopen((folder / name).c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr)
      throw CannotRun(fmt::format("cannot load halfcheck's stand-in for CUDA: {}", dlerror()));
  }
  SharedLibrary(folder / "libcuda.so.1")
      .find<decltype(halfcheck_use_machine)>("halfcheck_use_machine")(&machine);
}

[[noreturn]] void serve_case(const Line& line, const LoadedLaunchers& launchers) {
  while (true) line.send({Done(), {launchers.call(line.receive().strings).refusal.data()}});
}

// Each case gets a process, and so fresh static variables. The next one is ready before it is
// needed. If a launcher ends its process, this one ends alike, which is how halfcheck learns of it.
[[noreturn]] void serve_cases(const Line& line, const LoadedLaunchers& launchers) {
  int status = 0;
  do {
    const pid_t child = fork();
    if (child < 0) throw CannotRun(fmt::format("cannot fork: {}", std::strerror(errno)));
    if (child == 0) serve_case(line, launchers);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  } while (line.take_end_of_case());
  if (WIFSIGNALED(status)) std::raise(WTERMSIG(status));
  _exit(WEXITSTATUS(status));
}

}  // namespace

void serve_if_launcher_helper(int argc, char** argv) {
  if (argc != 2 || argv[1] != helper_flag) return;
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  const Line line;
  try {
    const Order start = line.receive();
    RemoteMachine machine(line, std::get<Start>(start.head).arch);
    load_stand_ins(machine);
    const LoadedLaunchers launchers(start.strings[0], start.strings[1]);
    line.send({Done(), {""}});
    serve_cases(line, launchers);
  } catch (const CannotRun& error) {
    line.send({Failed{Cause::none}, {error.what()}});
  }
  _exit(EXIT_FAILURE);
}

}  // namespace halfcheck
