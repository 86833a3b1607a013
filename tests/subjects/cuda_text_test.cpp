#include "toolchain/cuda_text.hpp"

#include <gmock/gmock.h>

#include <random>

#include "draft/functions.hpp"
#include "support/text.hpp"
#include "toolchain/bindings.hpp"

namespace halfcheck {
namespace {

TEST(Bindings, GoWithAllThatUsesThemAndLeaveTheRestInPlace) {
  const std::string kernel = "__attribute__((global)) void k(int at) { at = '}'; }";
  const std::string source =
      "namespace n { using Array = at::Tensor;\nvoid f(Array) { g(\"}\"); }\n" + kernel +
      " }\nint main() { f({}); }\nconst int kept = 1;";
  const std::string left = without_host_code(source);
  EXPECT_EQ(left.find(kernel), source.find(kernel));
  EXPECT_THAT(split(left, '\n'),
              testing::ElementsAre("namespace n {", kernel + " }", "const int kept = 1;"));
}

TEST(HostFunctions, LoseTheirBodiesUnlessDeviceCodeCouldNeedThem) {
  const std::string needed =
      "constexpr int f() { return 1; } auto g() { return 1; } int a[] = {1};";
  EXPECT_EQ(without_host_code(needed), needed);
  EXPECT_EQ(without_host_code("int f(S s = {}) {\n#pragma x\nno;}"),
            "int f(S s = {}) {\n         \n   }");
}

TEST(HostFunctions, KeepTheirBodiesIfALauncherReachesThem) {
  const std::string reached =
      "int c(); int b() { return c(); } int c() { return 1; } void halfcheck_call_1() { b(); }";
  EXPECT_EQ(without_host_code(reached + " int d(); int d() {b();}"),
            reached + " int d(); int d() {    }");
}

TEST(Bindings, AreOnlyPyTorchsHeaders) {
  EXPECT_EQ(missing_binding_header("k.cu:1:10: fatal error: ATen/ATen.h: No such file"),
            "ATen/ATen.h");
  EXPECT_FALSE(missing_binding_header("k.cu:1:10: fatal error: mine.h: No such file"));
  EXPECT_FALSE(missing_binding_header("k.cu:1:10: fatal error: torch/../../x.h: No such file"));
}

TEST(CudaTextProperty, AnyTextIsReadWithoutHarm) {
  const std::vector<std::string> words = split(
      "( ) { } [ ] < > <<< >>> , ; = . :: * \" R\"( 1 k n typedef using /* halfcheck_f(){k;} : "
      "namespace extern "
      "template at::T __attribute__((global)) k<<<n,n>>>(n) \n#",
      ' ');
  std::mt19937 random(7);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text;
    for (unsigned i = random() % 30; i > 0; --i) text += words[random() % words.size()] + ' ';
    ASSERT_EQ(without_host_code(text).size(), text.size()) << text;

    for (const draft::Function& function : draft::find_functions(text)) {
      ASSERT_TRUE(cuda_text::is_name(function.name)) << text;
    }
  }
}

}  // namespace
}  // namespace halfcheck
