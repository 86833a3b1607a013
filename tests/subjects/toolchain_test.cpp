#include <random>

#include "subjects/user_kernel.hpp"
#include "toolchain/assembler.hpp"
#include "toolchain/header_search.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using testing::Each;

class Toolchain : public UserKernel {
 protected:
  ~Toolchain() override { unsetenv("NVCC_PREPEND_FLAGS"); }

  void write_source(const std::string& preamble) {
    write_text(
        project / "k.cu",
        preamble + "\ntemplate <class T> __global__ void k(T* out) { out[threadIdx.x] = VALUE; }");
  }

  JsonKeys keys = {{"block", R"("n")"}};
};

TEST_F(Toolchain, NoticesAHeaderThatHidesAnother) {
  write_source("#include \"lib/value.h\"");
  write_text(project / "second/lib/value.h", "#define VALUE 1");
  keys["include"] = R"(["first", "second"])";
  EXPECT_THAT(run(keys), Each(1));
  write_text(project / "first/lib/value.h", "#define VALUE 2");
  EXPECT_THAT(run(keys), Each(2));
  write_text(project / "lib/value.h", "#define VALUE 3");
  EXPECT_THAT(run(keys), Each(3));
  fs::remove_all(project / "lib");
  EXPECT_THAT(run(keys), Each(2));
  write_text(project / "first/cmath", "#error a system header is hidden");
  expect_mistake(keys, "header is hidden");
}

TEST_F(Toolchain, NoticesAnotherAnswerOfHasInclude) {
  const std::string choice = "\n#define VALUE 2\n#else\n#define VALUE 1\n#endif";
  for (const char* test :
       {"#if __has_include(\"tuned.h\")",
        "#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#if __has_include(NAME(tuned))"}) {
    write_source(test + choice);
    EXPECT_THAT(run(keys), Each(1));
    EXPECT_THAT(run(keys), Each(1));
    write_text(project / "tuned.h", "");
    EXPECT_THAT(run(keys), Each(2)) << test;
    fs::remove(project / "tuned.h");
  }
}

TEST_F(Toolchain, NoticesAChangeInAnOptionsFile) {
  write_source("#define VALUE A + B");
  const fs::path outer = folder.path() / "outer";
  const fs::path inner = folder.path() / "inner";
  const fs::path other = folder.path() / "other";
  write_text(outer, "-optf " + inner.string());
  write_text(inner, "-DA=1");
  write_text(other, "-DB=10");
  keys["flags"] = fmt::format(R"(["--options-file", "{}"])", outer.string());
  setenv("NVCC_PREPEND_FLAGS", ("--options-file=" + other.string()).c_str(), 1);
  EXPECT_THAT(run(keys), Each(11));
  write_text(inner, "-DA=2");
  EXPECT_THAT(run(keys), Each(12));
  write_text(other, "-DB=20");
  EXPECT_THAT(run(keys), Each(22));
}

TEST_F(Toolchain, GivesADigestOfTheCodeAndNotOfItsPlace) {
  write_source("#include \"value.h\"");
  write_text(project / "value.h", "#define VALUE 1");
  std::set<std::string> digests = {subject(keys)->code_digest()};
  fs::rename(project, folder.path() / "moved");
  project = folder.path() / "moved";
  fs::remove_all(cache);
  EXPECT_TRUE(digests.contains(subject(keys)->code_digest()));

  const auto is_new = [&] { return digests.insert(subject(keys)->code_digest()).second; };
  keys["grid"] = "2";
  EXPECT_TRUE(is_new());
  keys["entry"] = R"("k<{n}>")";  // No entry can be foreseen.
  EXPECT_TRUE(is_new());
  write_text(project / "value.h", "#define VALUE 2");
  EXPECT_TRUE(is_new());
}

// The lines are from ptxas 13.0.
TEST(Assembler, ReadsEachKernelsResources) {
  const auto kernels = parse_resources(
      "ptxas info    : Compiling entry function 'a' for 'sm_80'\n"
      "ptxas info    : Function properties for a\n"
      "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
      "ptxas info    : Used 10 registers, used 1 barriers, 65536 bytes smem, 360 bytes cmem[0]\n"
      "ptxas info    : Compiling entry function 'b' for 'sm_80'\n"
      "ptxas info    : Used 118 registers, used 0 barriers\n");
  EXPECT_EQ(kernels.at("a").registers, 10);
  EXPECT_EQ(kernels.at("a").static_shared_bytes, 65536);
  EXPECT_EQ(kernels.at("b").registers, 118);
  EXPECT_EQ(kernels.at("b").static_shared_bytes, 0);
}

// The first thing that must be made, to put a header in any searched folder, is among the places.
TEST(HeaderSearchProperty, CoversEveryFolderAndSpelling) {
  const TemporaryFolder folder;
  const fs::path& root = folder.path();
  const std::string log = fmt::format(
      "ignoring nonexistent directory \"{0}/absent\"\n#include \"...\" search starts here:\n "
      "{0}/quoted\n"
      "#include <...> search starts here:\n {0}/angled\nEnd of search list.\nk.cu(3): error\n",
      root.string());
  EXPECT_EQ(HeaderSearch::without_folder_list(log), "k.cu(3): error\n");
  fs::create_directories(root / "quoted");
  fs::create_directories(root / "angled/a");
  const auto names = std::to_array<std::string>({"b.h", "a/b.h", "c/d/e", "my file.h", "../up.h"});
  const auto forms =
      std::to_array<std::string>({"#include <{}>", "  #  include \"{}\" // x",
                                  "#if A < 2 && \\\r\n __has_include(<{}>)\r", "#define H \"{}\""});
  std::mt19937 random(2);
  for (int trial = 0; trial < 40; ++trial) {
    const std::string& name = names.at(random() % names.size());
    write_text(root / "own/k.cu",
               fmt::format(fmt::runtime(forms.at(random() % forms.size())), name));
    const std::set<fs::path> places = HeaderSearch(log, {root / "own/k.cu"}, "").places();
    for (const char* searched : {"absent", "quoted", "angled", "own"}) {
      fs::path place = root / searched / name;
      while (!fs::exists(place.parent_path())) place = place.parent_path();
      EXPECT_TRUE(places.contains(place)) << place;
    }
  }
}

}  // namespace
}  // namespace halfcheck
