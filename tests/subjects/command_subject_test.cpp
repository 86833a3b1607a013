#include "subjects/command_subject.hpp"

#include <gtest/gtest.h>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

using namespace std::chrono_literals;

void run(Subject& subject, const std::string& dtype) {
  subject.run(generate(Case::parse("dot/" + dtype + "/normal/n=3"), 1), 1);
}

TEST(CommandSubject, GivesUpOnAnOpThatKeepsHanging) {
  CommandSubject subject("sleep 600", {.timeout = 10ms, .patience_with_one_op = 1ms});
  EXPECT_THROW(run(subject, "f16"), KernelFault);
  EXPECT_THROW(run(subject, "f16"), KernelFault);
  EXPECT_THROW(run(subject, "f16"), Unsupported);
  EXPECT_THROW(run(subject, "bf16"), KernelFault);
}

TEST(CommandSubject, GivesUpOnACommandThatKeepsCrashing) {
  CommandSubject subject("read -r request", {.patience_with_all = 1ns});
  EXPECT_THROW(run(subject, "f16"), KernelFault);
  EXPECT_THROW(run(subject, "bf16"), KernelFault);
  EXPECT_THROW(run(subject, "f32"), Unsupported);
}

TEST(CommandSubject, GoesOnWhileCrashesCostLittle) {
  CommandSubject subject("read -r request", {.patience_with_one_op = 1h, .patience_with_all = 1h});
  for (int attempt = 0; attempt < 5; ++attempt) EXPECT_THROW(run(subject, "f16"), KernelFault);
}

}  // namespace
}  // namespace halfcheck
