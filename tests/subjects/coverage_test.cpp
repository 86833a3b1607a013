#include <random>

#include "subjects/user_kernel.hpp"

namespace halfcheck {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class WhatRan : public UserKernel {
 protected:
  void open(const std::string& source, JsonKeys keys = {}) {
    write_text(project / "k.cu", source);
    keys.emplace("args", R"(["out", "x", "i32:n"])");
    kernel = subject(keys);
  }

  Coverage after(const std::string& dtype, int n) {
    kernel->run(generate(Case::parse(fmt::format("sigmoid/{}/normal/n={}", dtype, n)), 1), 0);
    return kernel->coverage().value_or(Coverage());
  }

  static std::vector<std::string> spelled(const std::vector<Coverage::Line>& lines) {
    std::vector<std::string> names;
    names.reserve(lines.size());
    for (const auto& [file, number] : lines) names.push_back(fmt::format("{}:{}", file, number));
    return names;
  }

  std::unique_ptr<Subject> kernel;
};

TEST_F(WhatRan, NamesOwnLinesThatNoInstantiationReached) {
  write_text(project / "lib/put.h", R"(template <class T> __device__ void put(T* to, float v) {
        if (v > 1e30f)
          __trap();
        *to = v;
      })");
  open(R"(#include "lib/put.h"
      template <class T> __global__ void k(T* out, const T* x, int n) {
        if (threadIdx.x >= n) return;
        put(out + threadIdx.x, sinf(x[threadIdx.x]));
        if (n == 7)
          atomicAdd((float*)out, 1);
        if (n == 9)
          put(out, x[1]);
      }
      __global__ void not_in_the_manifest(float* out) { *out = 1; })",
       {{"dtypes", R"(["f32", "f16"])"}});
  EXPECT_THAT(spelled(after("f32", 3).unreached_lines()),
              ElementsAre("k.cu:6", "k.cu:8", "lib/put.h:3"));
  const Coverage both = after("f16", 7);
  EXPECT_THAT(spelled(both.unreached_lines()), ElementsAre("k.cu:8", "lib/put.h:3"));
  EXPECT_THAT(both.loops, IsEmpty());  // That in sinf is the toolkit's.
}

TEST_F(WhatRan, LeavesOutTheDtypesThatDidNotRun) {
  open(R"(template <class T> __global__ void k(T* out, const T* x, int n) {
            float wide = x[0];
            T narrow = wide * n;
            float again = narrow;
            out[0] = again * again;
          })",
       {{"dtypes", R"(["f32", "f16"])"}});
  EXPECT_THAT(after("f32", 3).unreached_lines(), IsEmpty());
}

TEST_F(WhatRan, NamesAKernelThatWasNeverLaunched) {
  open(R"(__global__ void a(float* out) { *out = 1; }
          __global__ void b(float* out) { *out = 2; })",
       {{"entry", R"("{n < 100 ? 'a' : 'b'}")"}, {"args", R"(["out"])"}});
  EXPECT_THAT(spelled(after("f32", 3).unreached_lines()), ElementsAre("k.cu:2"));
  EXPECT_THAT(after("f32", 100).unreached_lines(), IsEmpty());
}

// Each loop makes n passes. Each n gets a fresh subject, from the cache.
TEST_F(WhatRan, CountsPassesHoweverALoopIsUnrolled) {
  const std::string source = R"(
      template <class T> __global__ void k(T* out, const T* x, int n) {
        float s = 0;
        for (int i = 0; i < n; ++i)
          s += x[i] * x[n - 1 - i];
        for (int i = blockIdx.x; i < n; i += gridDim.x) out[i] = s;
#pragma unroll 1
        for (int i = 0; i < n; ++i) s += __expf(x[i]);
#pragma unroll 8
        for (int i = 0; i < n; ++i) s = fmaxf(s, x[i]);
#pragma unroll 4
        for (int left = 1 << (n - 1); left > 0; left /= 2) s *= x[left % n];
        int i = 0;
        while (i < n) {
#pragma unroll
          for (int j = 0; j < 4; ++j)
            if (j < n) s += __sinf(s);
          i += blockDim.y;
        }
        *out = s;
      })";
  for (int n = 1; n <= 9; ++n) {
    open(source);
    const Coverage coverage = after("f32", n);
    EXPECT_EQ(coverage.loops.size(), 6);
    EXPECT_EQ(spelled(coverage.unrepeated_loops()),
              (n > 1 ? std::vector<std::string>()
                     : std::vector<std::string>{"k.cu:4", "k.cu:6", "k.cu:8", "k.cu:10", "k.cu:12",
                                                "k.cu:14"}))
        << n;
    EXPECT_THAT(coverage.unreached_lines(), IsEmpty()) << n;
  }
}

TEST_F(WhatRan, LeavesOutACountersStepThatTheCompilerMoved) {
  const std::string source = R"(
      template <class T> __global__ void k(T* out, const T* x, int n) {
        for (int row = blockIdx.x; row < n / 1000 + 1; row += gridDim.x) {
          float s = 0;
          int i = threadIdx.x;
          while (i < n) {
            s += expf(x[row + i]);
            i += 128;
          }
          out[row] = s;
        }
      })";
  for (const int n : {1, 129, 257, 385, 513}) {
    open(source);
    EXPECT_THAT(after("f32", n).unreached_lines(), IsEmpty()) << n;
  }
}

TEST_F(WhatRan, MergesShardsIntoWhatOneRunSees) {
  const std::string source = R"(
      template <class T> __global__ void k(T* out, const T* x, int n) {
        for (int i = threadIdx.x; i < n; i += 32) {
          if (n % 3 == 0)
            atomicAdd(out, x[i]);
          else if (n % 3 == 1)
            out[i] = x[i];
        }
      })";
  std::mt19937 random(1);
  for (int trial = 0; trial < 8; ++trial) {
    const std::array sizes = {static_cast<int>(random() % 64), static_cast<int>(random() % 64)};
    Coverage merged;
    for (const int n : sizes) {
      open(source);
      merged.include(after("f32", n));
    }
    EXPECT_EQ(merged, after("f32", sizes[0]));
  }
}

}  // namespace
}  // namespace halfcheck
