#include "ptx/outline.hpp"

#include <gmock/gmock.h>

#include "ptx/target.hpp"

namespace halfcheck::ptx {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

constexpr std::string_view text = R"(// .target sm_50
.version 8.0
.target sm_90a, debug
.address_size 64
.global .u32 counter, spare; .const .f32 taps[4]; .shared .f32 tile[8];
/* .entry ghost(.param .u64 p) { wgmma.fence.sync.aligned; } */
.func filter() { ld.const.f32 r, [taps+4]; call filter; }
.entry k(.param .u64 .ptr .global .align 16 p,  // f(x), y
         .param .align 8 .b8 s[24], .param .b128 wide) { call filter; st.shared.f32 [tile], r; }
.entry count { red.global.add.u32 [counter], 1; })";

TEST(PtxOutline, ReadsTheTargetOfUnsoundText) {
  EXPECT_THAT(target_of(std::string(text) + "{ \"").value(), FieldsAre(90, "a"));
  EXPECT_FALSE(target_of("__global__ void k() {}  // .version"));
}

TEST(PtxOutline, ReadsParametersThatTheEmulatorLacks) {
  const Index index("k.ptx", std::string(text));
  EXPECT_THAT(index.entries(), ElementsAre("count", "k"));
  EXPECT_THAT(parameters_of(*index.find("k", Index::Kind::entry)),
              ElementsAre(FieldsAre(".u64", 8, 0), FieldsAre(".b8[24]", 24, 8),
                          FieldsAre(".b128", 16, 32)));
  EXPECT_THAT(parameters_of(*index.find("count", Index::Kind::entry)), ElementsAre());
}

TEST(PtxOutline, FollowsCallsToVariables) {
  const Index index("k.ptx", std::string(text));
  EXPECT_THAT(variables_used(index, {"k"}), ElementsAre("taps"));
  EXPECT_THAT(variables_used(index, {"count"}), ElementsAre("counter"));
}

TEST(PtxOutline, FindsInstructionsOutsideComments) {
  EXPECT_TRUE(has_instruction(text, "red."));
  EXPECT_FALSE(has_instruction(text, "wgmma."));
}

}  // namespace
}  // namespace halfcheck::ptx
