#include "support/interrupt.hpp"

#include <csignal>
#include <mutex>
#include <thread>

namespace halfcheck {
namespace {

struct Registry {
  std::mutex mutex;
  std::list<std::function<void()>> actions;
  pthread_t waiter{};
};

// Never destroyed, since a signal may come while the program exits.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void clean_up_and_die(int number) {
  // Held to the end, so that other threads stop before they start anything new.
  const std::scoped_lock lock(registry().mutex);
  for (const auto& action : registry().actions) action();
  std::signal(number, SIG_DFL);
  std::raise(number);
  sigset_t all_others;
  sigfillset(&all_others);
  sigdelset(&all_others, number);
  pthread_sigmask(SIG_SETMASK, &all_others, nullptr);
}

bool is_ignored(int number) {
  struct sigaction current{};
  sigaction(number, nullptr, &current);
  return current.sa_handler == SIG_IGN;
}

}  // namespace

void clean_up_on_interrupt() {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    if (!is_ignored(number)) sigaddset(&awaited, number);
  }
  pthread_sigmask(SIG_BLOCK, &awaited, nullptr);
  std::thread waiter([awaited] {
    if (int number = 0; sigwait(&awaited, &number) == 0) clean_up_and_die(number);
  });
  registry().waiter = waiter.native_handle();
  waiter.detach();
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead, as on a full disk.

  // SIGPIPE comes to the thread that writes, which may hold a lock that an action needs.
  if (is_ignored(SIGPIPE)) return;
  std::signal(SIGPIPE, [](int number) { pthread_kill(registry().waiter, number); });
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_UNBLOCK, &broken_pipe, nullptr);
}

OnInterrupt::OnInterrupt(std::function<void()> action) {
  const std::scoped_lock lock(registry().mutex);
  registry().actions.push_front(std::move(action));
  entry_ = registry().actions.begin();
}

OnInterrupt::~OnInterrupt() {
  const std::scoped_lock lock(registry().mutex);
  registry().actions.erase(entry_);
}

}  // namespace halfcheck
