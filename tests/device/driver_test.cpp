#include <dlfcn.h>

#include <fstream>

#include "device/cuda/cuda_device.hpp"
#include "device/doubles_fixture.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using testing::_;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Pair;

class CudaDriver : public WithDoubles {
 protected:
  static void expect_cannot_open(const std::string& words) {
    EXPECT_THAT([] { open_cuda_device(); }, throws_saying<CannotRun>(words));
  }

  // As the only library in the search path.
  void offer(const fs::path& library, const std::string& name) {
    fs::create_symlink(library, folder() / name);
    use_libraries_in(folder());
  }
};

TEST_F(CudaDriver, TheDoubleSaysThatItIsOne) {
  const DeviceInfo info = open_cuda_device()->info();
  EXPECT_EQ(info.kind, "cuda");
  EXPECT_EQ(info.name, "test double, not a GPU");
  EXPECT_EQ(info.arch, 90);
}

TEST_F(CudaDriver, NamesWhyItCannotStart) {
  for (const auto& [line, words] :
       {std::pair("cuInit=100", "sees no GPU"), std::pair("cuInit=803", "differ in version"),
        std::pair("cuInit=804", "forward-compatibility"), std::pair("cuInit=802", "fabricmanager"),
        std::pair("cuDevicePrimaryCtxRetain=46", "held by another process"),
        std::pair("cuInit=999", "(CUDA_ERROR_UNKNOWN)"),
        std::pair("cuInit=crash", "killed by signal 9")}) {
    script(line);
    expect_cannot_open(words);
  }
}

// NVIDIA's stub exports what the real driver does, so this also checks every symbol's name.
TEST_F(CudaDriver, RecognisesTheToolkitsStub) {
  const fs::path stub = HALFCHECK_TOOLKIT "/lib/stubs/libcuda.so";
  if (!fs::exists(stub)) GTEST_SKIP() << "this toolkit has no " << stub;
  offer(stub, "libcuda.so.1");
  expect_cannot_open("the toolkit's stub");
}

TEST_F(CudaDriver, ABrokenLibraryIsNotAnAbsentOne) {
  std::ofstream(folder() / "truncated") << "\177ELF";
  offer(folder() / "truncated", "libcuda.so.1");
  expect_cannot_open("the NVIDIA driver is broken");
}

TEST_F(CudaDriver, NamesAMissingFunction) {
  Dl_info c_library{};
  ASSERT_NE(dladdr(dlsym(RTLD_DEFAULT, "getpid"), &c_library), 0);
  offer(c_library.dli_fname, "libcuda.so.1");
  expect_cannot_open("lacks cuInit");
}

TEST_F(CudaDriver, SaysWhenThereIsNone) {
  if (nvidia_driver_installed()) GTEST_SKIP() << "this machine has an NVIDIA driver";
  use_libraries_in(folder());
  expect_cannot_open("no NVIDIA driver is installed");
}

TEST_F(CudaDriver, DescribesEachPart) {
  EXPECT_THAT(describe_cuda(),
              ElementsAre(Pair("driver", "for CUDA 13.0"),
                          Pair("GPU", "test double, not a GPU (sm_90)"), Pair("cuBLAS", "13.0.0")));
}

TEST_F(CudaDriver, DescribesTheRestAfterACrash) {
  script("cuInit=crash");
  EXPECT_THAT(describe_cuda(),
              ElementsAre(_, Pair("GPU", HasSubstr("last words")), Pair("cuBLAS", "13.0.0")));
}

TEST_F(CudaDriver, FindsEverySymbolInTheRealCublas) {
  use_libraries_in(folder());
  EXPECT_THAT(describe_cuda().back(), Pair("cuBLAS", MatchesRegex("1[23]\\.[0-9]+\\.[0-9]+")));
}

}  // namespace
}  // namespace halfcheck
