#include "subjects/user_kernel.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST_F(UserKernel, CompilesUnchangedAndAgainOnlyAfterAChange) {
  write_text(project / "k.cu", R"(
      #include <value.h>
      namespace { template <class T> __global__ void k(T* out) { out[threadIdx.x] = VALUE + MORE; } }
      int main() { k<double><<<1, 1>>>(nullptr); })");
  write_text(project / "headers/value.h", "#define VALUE 1");
  JsonKeys keys = {
      {"block", R"("n")"}, {"include", R"("headers")"}, {"defines", R"x({"MORE": "max(10, 5)"})x"}};
  EXPECT_THAT(run(keys), Each(11));

  std::map<fs::path, fs::file_time_type> stored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cache)) {
    if (!entry.is_regular_file()) continue;
    EXPECT_THAT(read_text_file(entry, 1 << 20), Not(HasSubstr(folder.path().string())));
    fs::last_write_time(entry, stored[entry] = entry.last_write_time() - std::chrono::hours(1));
  }
  EXPECT_THAT(run(keys), Each(11));
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cache))
    EXPECT_TRUE(!entry.is_regular_file() || entry.last_write_time() == stored[entry]) << entry;

  write_text(project / "headers/value.h", "#define VALUE 2");
  EXPECT_THAT(run(keys), Each(12));
  keys["defines"] = R"({"MORE": 20})";
  EXPECT_THAT(run(keys), Each(22));
}

TEST_F(UserKernel, UsesPyTorchsTypesFromHeadersThatAreNotAllThere) {
  write_text(project / "wheel/c10/Number.h", R"(
      #ifndef C10_CUDA_NO_CMAKE_CONFIGURE_FILE
      #error The CPU wheel lacks the file.
      #endif
      namespace c10 { struct Number { float value; }; using Alias = c10::Number; })");
  write_text(project / "k.cu", R"(
      #include <c10/Number.h>
      #include <ATen/absent.h>
      __global__ void k(c10::Alias* out) { out[threadIdx.x].value = 7; }
      void bind(at::Tensor out) {})");
  EXPECT_THAT(run({{"entry", R"("k")"}, {"block", R"("n")"}, {"include", R"("wheel")"}}), Each(7));
}

TEST_F(UserKernel, IsInstantiatedOnDemandForAnExtent) {
  write_text(project / "k.cu",
             "template <int N> __global__ void k(float* out) { out[threadIdx.x] = N; }");
  EXPECT_THAT(run({{"entry", R"("k<{n}>")"}, {"block", R"("n")"}}), Each(3));
}

TEST_F(UserKernel, ShowsTheCompilersWords) {
  write_text(project / "k.cu", "\ntemplate <class T> __global__ void k(T* out) { *out = oops; }");
  expect_mistake({}, "k.cu(2): error: identifier \"oops\" is undefined");
  expect_mistake({{"source", R"("absent.cu")"}}, "k.json: source: there is no file");
}

TEST_F(UserKernel, MustTakeTheArgumentsThatItIsGiven) {
  write_text(project / "k.cu", "template <class T> __global__ void k(T*, const int*, int) {}");
  const auto with = [](const std::string& args, const std::string& index_dtypes = R"("i32")") {
    return JsonKeys{{"op", R"("embedding")"}, {"index_dtypes", index_dtypes}, {"args", args}};
  };
  const std::string right = R"(["out", "indices", "i32:n"])";
  EXPECT_NO_THROW(subject(with(right)));
  expect_mistake(with(R"(["out", "indices"])"), "k<float> takes 3 arguments, but 'args' lists 2");
  expect_mistake(with(R"(["out", "indices", "i64:n"])"), "args[2] is 'i64:n', of 8 bytes");
  expect_mistake(with(R"(["out", "indices", "f32:n"])"), "takes int there");
  expect_mistake(with(right, ""), "args[1] is 'indices', in i64, but k<float> takes int const*");
}

TEST_F(UserKernel, RunsThoughItsHostCodeDoesNotCompile) {
  write_text(project / "k.cu", R"(
      inline void advise(void* p) { cudaCallOfAnotherToolkit(p); }
      template <class T> __global__ void k(T* out) { out[threadIdx.x] = 7; })");
  EXPECT_THAT(run({{"block", R"("n")"}}), Each(7));
}

TEST_F(UserKernel, IsRefusedUntilTheVariablesThatItsHostFillsAreSet) {
  write_text(project / "k.cu", R"(
      namespace n { __constant__ float table[4]; }
      __device__ int bias = 5;
      __constant__ float own = 100, unused;
      __device__ __noinline__ float entry(int i) { return n::table[i]; }
      __global__ void k(float* out) { out[threadIdx.x] = entry(threadIdx.x) + bias + own; }
      void prepare(int b) { cudaMemcpyToSymbol(bias, &b, sizeof b); })");
  JsonKeys keys = {{"entry", R"("k")"}, {"block", R"("n")"}};
  expect_mistake(keys, "uses 'bias', which host code fills");
  keys["variables"] = R"({"bias": false})";
  expect_mistake(keys, "uses 'table', which host code fills");

  keys["scratch"] = R"({"halves": "f32:n"})";
  keys["scratch_starts_as"] = R"({"halves": "n / 2.0"})";
  keys["variables"] = R"({"bias": "i32:10 * n", "n::table": {"copy": "halves", "elements": "n"}})";
  EXPECT_THAT(run(keys), Each(131.5));
  EXPECT_THROW(run(keys, "sigmoid/f32/normal/n=5"), KernelFault);
}

TEST_F(UserKernel, MayHoldTensorsInAWiderDtypeAndSpoilACopy) {
  write_text(project / "k.cu", R"(
      __global__ void k(float* out, const float* x, float* copy) {
        out[0] = 1 + 3.0f / 256;
        out[1] = x[1];
        out[2] = copy[2]++;
      })");
  JsonKeys keys = {{"dtypes", R"("bf16")"},
                   {"entry", R"("k")"},
                   {"block", "1"},
                   {"args", R"(["out", "x", "copy"])"},
                   {"scratch", R"({"copy": "f32:n"})"},
                   {"scratch_starts_as", R"({"copy": "x"})"}};
  const Problem problem = generate(Case::parse("sigmoid/bf16/normal/n=4"), 1);
  EXPECT_THAT([&] { subject(keys)->run(problem, 0); },
              ThrowsMessage<InputError>(HasSubstr("'out', in bf16, but k takes float* there")));

  keys["tensor_dtypes"] = R"({"out": "f32", "x": "f32"})";
  const Tensor out = subject(keys)->run(problem, 0).at("out");
  EXPECT_EQ(out.type(), problem.output_type());
  EXPECT_EQ(out.at(0), 1 + 4.0 / 256);
  EXPECT_EQ(out.at(1), problem.input("x").at(1));
  EXPECT_EQ(out.at(2), problem.input("x").at(2));
  EXPECT_TRUE(out.is_poison(3));

  keys["tensor_dtypes"] = R"({"out": "f16"})";
  EXPECT_THAT([&] { subject(keys)->fit(problem); },
              ThrowsMessage<Unsupported>(HasSubstr("not as wide as bf16")));
}

constexpr std::string_view add_one_ptx = R"(
// .entry not_this(.param .u32 x)
.version 8.0
.target sm_80
.address_size 64
.visible .entry add_one(
  .param .u64 .ptr .global .align 4 out  // The first element gains 1 (once), atomically.
) {
  .reg .b64 %address;
  .reg .f32 %before;
  ld.param.u64 %address, [out];
  atom.global.add.f32 %before, [%address], 0f3F800000;
  ret;
})";

TEST_F(UserKernel, MayBePtxAndUpdateItsOutputInPlace) {
  write_text(project / "k.ptx", "\xEF\xBB\xBF" + std::string(add_one_ptx));
  JsonKeys keys = {{"source", R"("k.ptx")"},
                   {"entry", R"("add_one")"},
                   {"block", "1"},
                   {"repeat", "2"},
                   {"out_starts_as", R"("zeros")"}};
  EXPECT_THAT(run(keys), testing::ElementsAre(2, 0, 0));

  keys["out_starts_as"] = R"("x")";
  EXPECT_EQ(run(keys).at(2), generate(Case::parse("sigmoid/f32/normal/n=3"), 1).input("x").at(2));

  keys["entry"] = R"("add_on")";
  expect_mistake(keys, "did you mean 'add_one'");
}

TEST_F(UserKernel, RefusesOnlyWhatTheOpSaysMustBeRefused) {
  write_text(project / "k.ptx", std::string(add_one_ptx));
  const JsonKeys keys = {{"op", R"("randperm")"},
                         {"dtypes", R"("bf16")"},
                         {"source", R"("k.ptx")"},
                         {"entry", R"("add_one")"},
                         {"requires", R"("n <= 100")"}};
  EXPECT_THROW(run(keys, "randperm/bf16/limit/n=258"), Refusal);
  EXPECT_THROW(run(keys, "randperm/bf16/limit/n=257"), Unsupported);
}

}  // namespace
}  // namespace halfcheck
