#include "runtime/fatbin.hpp"

#include <gmock/gmock.h>

#include <random>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

using testing::HasSubstr;
using testing::Optional;

// tests/cli/test_run.py holds this layout to what nvcc writes.
std::string with_header(std::uint64_t first_word, std::size_t bytes, const std::string& body) {
  const std::array<std::uint64_t, 8> words = {first_word, body.size()};
  return std::string(reinterpret_cast<const char*>(words.data()), bytes) + body;
}

std::string fatbin_for(std::initializer_list<std::string> targets) {
  std::string entries = with_header(0x40'0101'0002, 64, "\177ELF");
  for (const std::string& target : targets)
    entries += with_header(0x40'0101'0001, 64, ".version 8.8\n.target " + target + "\n");
  return with_header(0x10'0001'BA55ED50, 16, entries);
}

TEST(Fatbin, GivesTheNewestCodeThatTheGpuRuns) {
  const std::string all = fatbin_for({"sm_90", "sm_90a", "sm_80", "sm_100f"});
  EXPECT_EQ(ptx_in_fatbin(all, 75), std::nullopt);
  EXPECT_THAT(ptx_in_fatbin(all, 89), Optional(HasSubstr("sm_80\n")));
  EXPECT_THAT(ptx_in_fatbin(all, 90), Optional(HasSubstr("sm_90a\n")));
  EXPECT_THAT(ptx_in_fatbin(all, 100), Optional(HasSubstr("sm_100f\n")));
  EXPECT_THAT(ptx_in_fatbin(all, 120), Optional(HasSubstr("sm_90\n")));
}

TEST(Fatbin, DamageGivesARefusalOrPartOfTheFile) {
  std::mt19937 random(1);
  int refusals = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string bytes = fatbin_for({"sm_80", "sm_90"});
    bytes[random() % bytes.size()] = static_cast<char>(random());
    if (trial % 2 == 0) bytes.resize(random() % bytes.size());
    try {
      EXPECT_THAT(bytes, HasSubstr(ptx_in_fatbin(bytes, 90).value_or("")));
    } catch (const CannotRun&) {
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 0);
}

}  // namespace
}  // namespace halfcheck
