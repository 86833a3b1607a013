#include "support/process.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <utility>

namespace halfcheck {
namespace {

constexpr std::size_t most_unread_mib = 256;
constexpr std::size_t log_half = 32 << 10;
constexpr std::string_view log_gap = "\n[...]\n";

// Leads the child's group and kills it once its input closes, which even SIGKILL brings about.
constexpr auto watchdog_script = "trap '' HUP INT TERM TTIN TTOU; read -r _; kill -KILL 0";

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains({*entry, std::strcspn(*entry, "=")})) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

// `streams` become standard input, output and error. Group 0 is a new one.
pid_t spawn(std::vector<std::string> command, const std::array<int, 3>& streams, pid_t group,
            const Variables& variables = {}) {
  std::vector<std::string> entries = environment_with(variables);
  const std::vector<char*> words = pointers_to(command);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < 3; ++stream) {
    posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
  }
  sigset_t signals;
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setpgroup(&attributes, group);
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error = posix_spawnp(&pid, words[0], &actions, &attributes, words.data(),
                                 pointers_to(entries).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw CannotRun(fmt::format("cannot start {}: {}", command[0], std::strerror(error)));
  }
  return pid;
}

// Appends what a non-blocking pipe holds, and closes it at its end. Returns whether any came.
bool receive(Descriptor& pipe, std::string& text) {
  std::array<char, 1 << 16> chunk;
  const ssize_t count = pipe.is_open() ? ::read(pipe.get(), chunk.data(), chunk.size()) : 0;
  if (count == 0) pipe.reset();
  if (count > 0) text.append(chunk.data(), count);
  return count > 0;
}

std::string describe_end(int status) {
  return WIFEXITED(status) ? fmt::format("exited with status {}", WEXITSTATUS(status))
                           : fmt::format("was killed by signal {} ({})", WTERMSIG(status),
                                         strsignal(WTERMSIG(status)));
}

}  // namespace

Process::Process(std::vector<std::string> command, const Variables& variables) {
  const int lifeline = lifeline_.reader.get();
  watchdog_ = spawn({"/bin/sh", "-c", watchdog_script}, {lifeline, lifeline, lifeline}, 0);
  try {
    child_ = spawn(std::move(command),
                   {input_pipe_.reader.get(), output_pipe_.writer.get(), log_pipe_.writer.get()},
                   watchdog_, variables);
  } catch (const CannotRun&) {
    kill_group();
    throw;
  }
  // The watchdog would act only after halfcheck's end, too late for the child's files to be
  // removed.
  on_interrupt_.emplace([group = watchdog_] { kill(-group, SIGKILL); });
  // The input's reader stays open here too, so that writing to a dead child raises no SIGPIPE.
  output_pipe_.writer.reset();
  log_pipe_.writer.reset();
  for (const Descriptor* ours : {&input_pipe_.writer, &output_pipe_.reader, &log_pipe_.reader}) {
    fcntl(ours->get(), F_SETFL, O_NONBLOCK);
  }
}

Process::~Process() {
  kill_group();
  if (wait_status_) return;
  kill(child_, SIGKILL);  // It may have left the group.
  TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
}

void Process::kill_group() const {
  kill(-watchdog_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(watchdog_, nullptr, 0));
}

void Process::write(std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(input_pipe_.writer.get(), bytes.data(), bytes.size());
    if (count > 0) {
      bytes.remove_prefix(count);
    } else {
      await(deadline, true);
    }
  }
}

void Process::read(std::span<std::byte> bytes, Deadline deadline) {
  while (!bytes.empty()) {
    if (unread().empty()) await(deadline);
    const std::size_t count = unread().copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
    consumed_ += count;
    bytes = bytes.subspan(count);
  }
}

std::string Process::read_line(Deadline deadline) {
  std::size_t searched = 0;
  while (unread().find('\n', searched) == std::string_view::npos) {
    searched = unread().size();
    await(deadline);
  }
  std::string line(unread().substr(0, unread().find('\n', searched)));
  consumed_ += line.size() + 1;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

ProcessResult Process::finish(Deadline deadline) {
  input_pipe_.writer.reset();
  while (pump(deadline)) {
  }
  const int status = wait_status_.value_or(0);
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .output = std::string(unread()),
          .log = take_log()};
}

std::size_t Process::unread_input() const {
  int count = 0;
  ioctl(input_pipe_.reader.get(), FIONREAD, &count);
  return count;
}

std::string Process::take_log() {
  drain_log();
  return std::exchange(log_, {});
}

void Process::drain_log() {
  receive(log_pipe_.reader, log_);
  if (log_.size() > 2 * log_half + log_gap.size()) {
    log_.replace(log_half, log_.size() - 2 * log_half, log_gap);
  }
}

void Process::await(Deadline deadline, bool writing) {
  if (!pump(deadline, writing)) throw ProcessFailure(describe_end(wait_status_.value_or(0)));
}

// Waits briefly, and takes in what the child printed. False once it has ended and all is taken.
bool Process::pump(Deadline deadline, bool writing) {
  if (std::chrono::steady_clock::now() > deadline) throw ProcessTimeout("timed out");
  if (unread().size() > most_unread_mib << 20) {
    throw ProcessFailure(fmt::format("printed more than {} MiB", most_unread_mib));
  }
  output_.erase(0, std::exchange(consumed_, 0));

  // Pipes do not tell of the child's end, since its own children may hold them open.
  const bool had_ended = wait_status_.has_value();
  const int patience_ms = !had_ended && output_pipe_.reader.is_open() ? 50 : 1;
  std::array<pollfd, 3> pipes = {
      {{.fd = output_pipe_.reader.get(), .events = POLLIN},
       {.fd = log_pipe_.reader.get(), .events = POLLIN},
       {.fd = writing ? input_pipe_.writer.get() : -1, .events = POLLOUT}}};
  poll(pipes.data(), pipes.size(), patience_ms);
  if (pipes[1].revents != 0) drain_log();
  if (receive(output_pipe_.reader, output_)) return true;
  if (int status = 0; !had_ended && waitpid(child_, &status, WNOHANG) == child_) {
    wait_status_ = status;
  }
  return !had_ended;
}

ProcessResult run_process(const std::vector<std::string>& command,
                          std::chrono::milliseconds limit) {
  try {
    return Process(command).finish(deadline_in(limit));
  } catch (const ProcessFailure& failure) {
    throw CannotRun(fmt::format("{} {}", command[0], failure.what()));
  }
}

std::string run_in_foreground(const std::vector<std::string>& command, const Variables& variables,
                              bool prints_to_standard_error) {
  const pid_t child =
      spawn(command, {0, prints_to_standard_error ? 2 : 1, 2}, getpgrp(), variables);
  std::promise<void> has_ended;
  // A terminal's interrupt has reached it too, so it gets a moment to end in its own way.
  const OnInterrupt stop([child, ended = has_ended.get_future().share()] {
    for (const int signal : {SIGTERM, SIGKILL}) {
      if (ended.wait_for(std::chrono::seconds(1)) == std::future_status::timeout)
        kill(child, signal);
    }
  });
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  has_ended.set_value();
  return status == 0 ? "" : describe_end(status);
}

}  // namespace halfcheck
