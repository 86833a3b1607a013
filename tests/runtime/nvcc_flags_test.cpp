#include "runtime/loader/nvcc_flags.hpp"

#include <gmock/gmock.h>

#include "support/text.hpp"

namespace halfcheck {
namespace {

std::string added_to(const std::string& command, std::string_view appended = "") {
  return nvcc_flags_for_emulator(split(command, ' '), appended, "90");
}

TEST(NvccFlags, AddOnlyWhatIsMissing) {
  EXPECT_EQ(added_to("k.cu -arch=sm_80"), " -cudart shared -lineinfo");
  EXPECT_EQ(added_to("k.cu -G", "--cudart=static"), "");
}

TEST(NvccFlags, EmbedThePtxOfTheBuildsBestTarget) {
  const std::string usual = "-G -cudart none k.cu ";
  EXPECT_EQ(added_to(usual + "-gencode arch=compute_80,code=sm_80 "
                             "-gencode=arch=compute_100,code=sm_100"),
            " -gencode arch=compute_80,code=compute_80");
  EXPECT_EQ(added_to(usual + "-gencode arch=compute_90a,code=sm_90a"),
            " -gencode arch=compute_90a,code=compute_90a");
  EXPECT_EQ(added_to(usual + "-arch=native"), " -gencode arch=compute_90,code=compute_90");
}

}  // namespace
}  // namespace halfcheck
