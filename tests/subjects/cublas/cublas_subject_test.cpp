#include "subjects/cublas/cublas_subject.hpp"

#include <algorithm>

#include "device/cuda/cuda_device.hpp"
#include "device/doubles_fixture.hpp"
#include "emulator/emulator.hpp"

namespace halfcheck {
namespace {

using testing::IsEmpty;
using testing::UnorderedElementsAre;

// 1*4 + 2*5 + 3*6 = 32, between elements that the strides skip.
Problem strided_dot(DType dtype, const std::string& settings = "") {
  const Op& dot = find_op("dot");
  Problem problem{Case(dot, dtype, dot.patterns.front().name)};
  problem.apply("n=3,incx=2,incy=3" + settings);
  problem.inputs["x"] = Tensor({dtype, {5}}, std::vector<double>{1, 99, 2, 99, 3});
  problem.inputs["y"] = Tensor({dtype, {7}}, std::vector<double>{4, 99, 99, 5, 99, 99, 6});
  return problem;
}

class CublasSubject : public WithDoubles {
 protected:
  // The script holds for the first worker alone.
  void open(const std::string& line = "") {
    script(line);
    device_ = open_cuda_device();
    script("");
    subject_ = make_cublas_subject(*device_);
  }

  double run() { return subject_->run(strided_dot(DType::f16), 0).at("out").at(0); }

  std::unique_ptr<Device> device_ = make_emulator();
  std::unique_ptr<Subject> subject_ = make_cublas_subject(*device_);
};

TEST_F(CublasSubject, HasDotInTheListedTypes) {
  EXPECT_THAT(subject_->dtypes(find_op("dot")),
              UnorderedElementsAre(DType::f32, DType::f16, DType::bf16));
  EXPECT_THAT(subject_->dtypes(find_op("embedding_bag")), IsEmpty());
}

TEST_F(CublasSubject, PassesTypesStridesAndPointers) {
  open();
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const char* settings : {"", ",offset=1"}) {
      const Tensor out = subject_->run(strided_dot(dtype, settings), 0).at("out");
      EXPECT_EQ(out.type(), (TensorType{dtype, {}}));
      EXPECT_EQ(out.at(0), 32);
    }
  }
  EXPECT_EQ(std::ranges::count(calls(), "cublasCreate_v2"), 1);
}

TEST_F(CublasSubject, HandsRowMajorMatricesToAColumnMajorLibrary) {
  open();
  // [1 2 3; 4 5 6] times [7; 8; 9], with a stored either way.
  for (const bool trans_a : {false, true}) {
    Problem problem{Case::parse("matmul/f16/normal/m=2,k=3,n=1")};
    problem.set("trans_a", trans_a);
    problem.inputs["a"] = trans_a
                              ? Tensor({DType::f16, {3, 2}}, std::vector<double>{1, 4, 2, 5, 3, 6})
                              : Tensor({DType::f16, {2, 3}}, std::vector<double>{1, 2, 3, 4, 5, 6});
    problem.inputs["b"] = Tensor({DType::f16, {3, 1}}, std::vector<double>{7, 8, 9});
    const Tensor out = subject_->run(problem, 0).at("out");
    EXPECT_EQ(out.at(0), 50);
    EXPECT_EQ(out.at(1), 122);
  }
}

TEST_F(CublasSubject, FitsFp8ToSixteenBytes) {
  open();
  const Case wanted = Case::parse("scaled_matmul/e4m3/normal/m=3,k=17,n=9,offset=1");
  EXPECT_EQ(subject_->fit(wanted).id(),
            Case::parse("scaled_matmul/e4m3/normal/m=3,k=32,n=16").id());
  EXPECT_THROW(subject_->run(generate(wanted, 1), 0), Unsupported);
}

TEST_F(CublasSubject, NoAlgorithmIsASkip) {
  open("cublasLtMatmulAlgoGetHeuristic=15");
  const Problem problem = generate(Case::parse("scaled_matmul/e4m3/normal/m=16,k=16,n=16"), 1);
  EXPECT_THAT([&] { subject_->run(problem, 0); }, throws_saying<Unsupported>("no algorithm"));
}

TEST_F(CublasSubject, SkipsOnTheEmulator) {
  EXPECT_THAT([&] { subject_->fit(strided_dot(DType::f16)); },
              throws_saying<Unsupported>("cuBLAS needs a GPU"));
  EXPECT_THROW(run(), Unsupported);
}

TEST_F(CublasSubject, RefusesUnlistedTypesWithOrWithoutAGpu) {
  const Problem wide = strided_dot(DType::f16, ",out_dtype=f32");
  const auto refused = throws_saying<InputError>(
      "cublasDotEx does not support f16 -> f32; its input and result types are f32 -> f32, "
      "f16 -> f16, bf16 -> bf16");
  EXPECT_THAT([&] { subject_->check_pinned(wide, wide.values); }, refused);
  open();
  EXPECT_EQ(subject_->fit(wide).output_type().dtype, DType::f16);
  EXPECT_THAT([&] { subject_->run(wide, 0); }, refused);
  EXPECT_EQ(std::ranges::count(calls(), "cublasDotEx"), 0);
}

TEST_F(CublasSubject, AnErrorStatusIsTheRoutinesAnswer) {
  open("cublasDotEx=15");
  EXPECT_THAT([&] { run(); }, throws_saying<Refusal>("cublasDotEx returned DOUBLE_STATUS_15"));
}

TEST_F(CublasSubject, AFailedStartOrAllocationIsNoVerdict) {
  open("cublasCreate_v2=1");
  EXPECT_THAT([&] { run(); }, throws_saying<CannotRun>("cannot start cuBLAS"));
  open("cublasDotEx=3");
  EXPECT_THROW(run(), CannotRun);
}

TEST_F(CublasSubject, ACrashCostsOneCase) {
  open("cublasDotEx=crash");
  EXPECT_THAT([&] { run(); }, throws_fault(Cause::crash, "last words"));
  EXPECT_EQ(run(), 32);
}

}  // namespace
}  // namespace halfcheck
