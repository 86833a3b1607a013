#include "toolchain/cuda_text.hpp"

#include <gmock/gmock.h>

#include <random>

#include "manifest/draft/launch_site.hpp"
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

TEST(Bindings, AreOnlyPyTorchsHeaders) {
  EXPECT_EQ(missing_binding_header("k.cu:1:10: fatal error: ATen/ATen.h: No such file"),
            "ATen/ATen.h");
  EXPECT_FALSE(missing_binding_header("k.cu:1:10: fatal error: mine.h: No such file"));
  EXPECT_FALSE(missing_binding_header("k.cu:1:10: fatal error: torch/../../x.h: No such file"));
}

TEST(CudaTextProperty, AnyTextIsReadWithoutHarm) {
  const std::vector<std::string> words = split(
      "( ) { } [ ] < > <<< >>> , ; = . :: * \" R\"( 1 k n dim3 size switch case : namespace extern "
      "template at::T __attribute__((global)) k<<<n,n>>>(n) \n#",
      ' ');
  std::mt19937 random(7);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text;
    for (unsigned i = random() % 30; i > 0; --i) text += words[random() % words.size()] + ' ';
    ASSERT_EQ(without_host_code(text).size(), text.size()) << text;

    const std::vector<std::string_view> tokens = cuda_text::own_tokens(text);
    const auto declarations = cuda_text::declarations(tokens);
    for (const draft::KernelText& kernel : draft::find_kernels(declarations)) {
      ASSERT_TRUE(cuda_text::is_name(kernel.name)) << text;
    }
    for (const draft::LaunchSite& site : draft::find_launches(declarations, "k")) {
      ASSERT_GE(site.configuration.size(), 2) << text;
      draft::HostScope(declarations, site.before).extents(site.configuration[0]);
    }
  }
}

}  // namespace
}  // namespace halfcheck
