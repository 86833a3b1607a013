#include "support/process.hpp"

#include <gmock/gmock.h>
#include <poll.h>
#include <sys/wait.h>

#include <csignal>
#include <random>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

std::vector<std::string> shell(const std::string& script) { return {"/bin/sh", "-c", script}; }
Deadline ample() { return deadline_in(60s); }

// Every descendant inherits its writer, so it reaches its end when the last of them has died.
class Survivors {
 public:
  Survivors() { fcntl(pipe_.writer.get(), F_SETFD, 0); }

  bool all_die() {
    pipe_.writer.reset();
    pollfd end{.fd = pipe_.reader.get(), .events = POLLIN};
    return poll(&end, 1, 20'000) == 1;
  }

 private:
  Pipe pipe_;
};

TEST(Process, CapturesBothStreamsAndTheStatus) {
  const ProcessResult result = run_process(shell("echo out; echo err >&2; cat; exit 7"), 60s);
  EXPECT_EQ(result.status, 7);
  EXPECT_EQ(result.output, "out\n");
  EXPECT_EQ(result.log, "err\n");
}

TEST(Process, GivesASignalAsAShellDoes) {
  EXPECT_EQ(run_process(shell("kill -TERM $$"), 60s).status, 143);
}

TEST(Process, PassesArgumentsUntouched) {
  EXPECT_EQ(run_process({"printf", "[%s]", "a b", "$HOME", "", "*"}, 60s).output,
            "[a b][$HOME][][*]");
}

TEST(Process, NamesAProgramThatCannotStart) {
  EXPECT_THAT([] { run_process({"no-such-program"}, 60s); },
              ThrowsMessage<CannotRun>(HasSubstr("cannot start no-such-program: No such file")));
}

TEST(Process, ReadsLinesWithEitherEnding) {
  Process process(shell(R"(read word; printf '%s\r\n\nlast\npartial' "$word"; exit 3)"));
  process.write("first\n", ample());
  EXPECT_EQ(process.read_line(ample()), "first");
  EXPECT_EQ(process.read_line(ample()), "");
  EXPECT_EQ(process.read_line(ample()), "last");
  EXPECT_THAT([&] { process.read_line(ample()); },
              ThrowsMessage<ProcessFailure>("exited with status 3"));
  EXPECT_EQ(process.finish(ample()).output, "partial");
}

TEST(Process, EchoesAnyBytesPastThePipesCapacity) {
  Process process({"cat"});
  std::mt19937 random(1);
  for (int power = 0; power <= 20; ++power) {
    std::string sent((1U << power) + random() % (1U << power), '\0');
    for (char& byte : sent) byte = static_cast<char>(random());
    std::string received(sent.size(), '\0');
    process.write(sent, ample());
    process.read(std::as_writable_bytes(std::span(received)), ample());
    ASSERT_TRUE(received == sent) << sent.size() << " bytes";
  }
}

TEST(Process, KeepsBothEndsOfALongLog) {
  const ProcessResult result =
      run_process(shell("{ echo first; yes | head -c 3000000; echo last; } >&2"), 60s);
  EXPECT_LT(result.log.size(), 66'000);
  EXPECT_THAT(result.log, AllOf(StartsWith("first\n"), HasSubstr("[...]"), EndsWith("last\n")));
}

TEST(Process, SurvivesWritingToADeadChild) {
  Process process(shell("kill -KILL $$"));
  EXPECT_THAT([&] { process.write(std::string(1 << 20, 'x'), ample()); },
              ThrowsMessage<ProcessFailure>(HasSubstr("killed by signal 9")));
}

TEST(Process, TimesOutOnASilentChild) {
  Process process({"sleep", "600"});
  EXPECT_THROW(process.read_line(deadline_in(20ms)), ProcessTimeout);
  EXPECT_THROW(process.write(std::string(1 << 20, 'x'), deadline_in(20ms)), ProcessTimeout);
  EXPECT_THROW(run_process({"sleep", "600"}, 20ms), CannotRun);
}

TEST(Process, TimesOutOnAChildThatNeverStopsTalking) {
  Process process({"yes"});
  const Deadline deadline = deadline_in(50ms);
  EXPECT_THROW(while (true) process.read_line(deadline), ProcessTimeout);
}

TEST(Process, RefusesAnEndlessLine) {
  Process process({"cat", "/dev/zero"});
  EXPECT_THAT([&] { process.read_line(ample()); },
              ThrowsMessage<ProcessFailure>("printed more than 256 MiB"));
}

TEST(Process, EndsWithTheChildAndKillsWhatItLeft) {
  Survivors survivors;
  EXPECT_EQ(run_process(shell("sleep 600 & echo done"), 60s).output, "done\n");
  EXPECT_TRUE(survivors.all_die());
}

TEST(Process, LeavesNothingRunningWhenItsOwnerIsKilled) {
  Survivors survivors;
  const pid_t owner = fork();
  if (owner == 0) {
    Process process(shell("trap '' HUP TERM; sleep 600 & echo started; wait"));
    process.read_line(ample());
    raise(SIGKILL);
  }
  int status = 0;
  ASSERT_EQ(waitpid(owner, &status, 0), owner);
  EXPECT_EQ(WTERMSIG(status), SIGKILL);
  EXPECT_TRUE(survivors.all_die());
}

}  // namespace
}  // namespace halfcheck
