#include "subjects/guarded_buffers.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "emulator/emulator.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// The host may write to guards, and so stands in for a faulty kernel on a GPU.
class Guards : public testing::Test {
 protected:
  void flip_byte(DeviceAddress address) {
    std::array<std::byte, 1> byte{};
    session->read(address, byte);
    byte[0] = ~byte[0];
    session->write(address, byte);
  }

  Tensor read(DeviceAddress address, DType dtype) {
    Tensor tensor(TensorType{dtype, {}});
    session->read(address, tensor.bytes());
    return tensor;
  }

  static std::string fault_of(const GuardedBuffers& buffers) try {
    buffers.finish();
    return "none";
  } catch (const KernelFault& fault) {
    return name_of(fault.cause) + ": " + fault.what();
  }

  std::unique_ptr<Device> device = make_emulator();
  std::unique_ptr<Session> session = device->open(0);
  Problem problem = generate(Case::parse("sigmoid/f16/normal/n=5"), 1);
};

TEST_F(Guards, PlaceTensorsOnOrJustPastABoundary) {
  EXPECT_EQ(GuardedBuffers(*session, problem).address("x") % 256, 0);
  const GuardedBuffers offset(*session,
                              generate(Case::parse("embedding/f16/every_value/offset=1"), 1));
  EXPECT_EQ(offset.address("out") % 256, 2);
  EXPECT_EQ(offset.address("indices") % 256, 8);
  EXPECT_EQ(offset.address("absent"), 0);
}

TEST_F(Guards, StartTheOutputPoisonedOrAsAsked) {
  EXPECT_TRUE(GuardedBuffers(*session, problem).finish().is_poison(4));
  EXPECT_EQ(GuardedBuffers(*session, problem, problem.input("x")).finish().values(),
            problem.input("x").values());
}

TEST_F(Guards, AndScratchReadAsNaN) {
  GuardedBuffers buffers(*session, problem);
  buffers.add_scratch("dirty", 3 << 20);
  buffers.add_scratch("clean", 8, true);
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    EXPECT_TRUE(std::isnan(read(buffers.address("dirty") + (3 << 20) - 4, dtype).at(0)));
    EXPECT_TRUE(std::isnan(read(buffers.address("x") + 10, dtype).at(0)));
    EXPECT_EQ(read(buffers.address("clean") + 4, dtype).at(0), 0);
  }
}

TEST_F(Guards, NoticeEveryChangedByteOutsideTheOutput) {
  problem.offset_pointers = true;
  GuardedBuffers buffers(*session, problem);
  buffers.add_scratch("scratch", 10);
  for (const std::string name : {"x", "out", "scratch"}) {
    for (const int byte : {-4096, -2, -1, 0, 9, 10, 11, 4105}) {
      std::string expected =
          name == "x" ? "input_modified: changed element " + std::to_string(byte / 2) : "none";
      if (byte < 0 || byte >= 10) {
        expected = "out_of_bounds: wrote outside '" + name + "', at byte " + std::to_string(byte);
      }
      flip_byte(buffers.address(name) + byte);
      EXPECT_THAT(fault_of(buffers), testing::StartsWith(expected));
      flip_byte(buffers.address(name) + byte);
    }
  }
}

TEST_F(Guards, NoticeACopyFromOneGuardToAnother) {
  const GuardedBuffers buffers(*session, problem);
  session->write(buffers.address("out") + 10, read(buffers.address("x") + 10, DType::f16).bytes());
  EXPECT_THAT(fault_of(buffers), testing::StartsWith("out_of_bounds"));
}

}  // namespace
}  // namespace halfcheck
