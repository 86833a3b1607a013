#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <random>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/harness.hpp"
#include "emulator/tensor_core/arithmetic.hpp"
#include "support/files.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck::testing {
namespace {

using emulator::Unit;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

DType dtype_named(const std::string& name) {
  if (name == "tf32") return DType::f32;
  return parse_dtype(name[0] == 's' ? "i" + name.substr(1) : name);
}

// One of tensor_cores.cu.
struct Kernel {
  std::string family;
  int m;
  int n;
  int k;
  std::string a;
  std::string b;
  std::string d;

  std::string entry() const {
    return fmt::format("{}_m{}n{}k{}_{}_{}_{}", family, m, n, k, a, b, d);
  }
  std::string target() const {
    if (family == "wgmma" || (a == "f64" && m == 16)) return "90a";
    return a[0] == 'e' ? "89" : "80";
  }
};

struct Problem {
  Kernel kernel;
  int blocks;
  Tensor a{{dtype_named(kernel.a), {blocks, kernel.m, kernel.k}}};
  Tensor b{{dtype_named(kernel.b), {blocks, kernel.n, kernel.k}}};
  Tensor c{{dtype_named(kernel.d), {blocks, kernel.m, kernel.n}}};

  Tensor run(int arch, int mode = 0, bool use_avx2 = true) const {
    Bench bench(read_text_file(TENSOR_CORE_PTX + kernel.target() + ".ptx", 1 << 24),
                {.arch = arch, .use_avx2 = use_avx2});
    const auto upload = [&](const Tensor& tensor) {
      return bench.upload(std::vector(tensor.bytes().begin(), tensor.bytes().end()));
    };
    Tensor d = Tensor::poisoned(c.type());
    const DeviceAddress result = upload(d);
    bench.launch({kernel.entry(),
                  {static_cast<std::uint32_t>(blocks)},
                  {kernel.family == "wgmma" ? 128U : 32U}},
                 upload(a), upload(b), upload(c), result, mode);
    bench.session->read(result, d.bytes());
    return d;
  }
};

// Small integers, whose sums every accumulator holds, so a plain loop gives the answer.
void expect_product(const Kernel& kernel, int arch, int mode = 0, int sign = 1) {
  std::mt19937 random(mode);
  Problem problem{kernel, 1};
  for (Tensor* tensor : {&problem.a, &problem.b, &problem.c}) {
    const int least = tensor->dtype() == DType::u8 ? 200 : -4;
    for (int i = 0; i < tensor->size(); ++i) tensor->set(i, least + static_cast<int>(random() % 9));
  }
  const std::vector<double> a = problem.a.values();
  const std::vector<double> b = problem.b.values();
  std::vector<double> expected = problem.c.values();
  for (int i = 0; i < kernel.m * kernel.n; ++i) {
    for (int k = 0; k < kernel.k; ++k)
      expected[i] += sign * a[i / kernel.n * kernel.k + k] * b[i % kernel.n * kernel.k + k];
  }
  for (const bool use_avx2 : {true, false}) {
    EXPECT_EQ(problem.run(arch, mode, use_avx2).values(), expected)
        << kernel.entry() << " on sm_" << arch << " in mode " << mode;
  }
}

TEST(Mma, EveryShapeHasTheIsasLayout) {
  for (const Kernel& kernel : std::vector<Kernel>{{"mma", 16, 8, 8, "f16", "f16", "f16"},
                                                  {"mma", 16, 8, 8, "f16", "f16", "f32"},
                                                  {"mma", 16, 8, 16, "f16", "f16", "f16"},
                                                  {"mma", 16, 8, 16, "f16", "f16", "f32"},
                                                  {"mma", 16, 8, 8, "bf16", "bf16", "f32"},
                                                  {"mma", 16, 8, 16, "bf16", "bf16", "f32"},
                                                  {"mma", 16, 8, 4, "tf32", "tf32", "f32"},
                                                  {"mma", 16, 8, 8, "tf32", "tf32", "f32"},
                                                  {"mma", 16, 8, 32, "e4m3", "e4m3", "f16"},
                                                  {"mma", 16, 8, 32, "e5m2", "e4m3", "f32"},
                                                  {"mma", 16, 8, 16, "e4m3", "e5m2", "f32"},
                                                  {"mma", 8, 8, 16, "s8", "s8", "s32"},
                                                  {"mma", 16, 8, 16, "u8", "s8", "s32"},
                                                  {"mma", 16, 8, 32, "s8", "u8", "s32"},
                                                  {"mma", 8, 8, 4, "f64", "f64", "f64"}}) {
    for (const int arch : {89, 90, 120}) expect_product(kernel, arch);
  }
  for (const int k : {4, 8, 16}) expect_product({"mma", 16, 8, k, "f64", "f64", "f64"}, 90);
}

TEST(Wmma, EveryShapeLayoutAndSpace) {
  for (const int mode : {0, 1}) {
    for (const auto& [m, n] : {std::pair{16, 16}, {32, 8}, {8, 32}}) {
      expect_product({"wmma", m, n, 16, "f16", "f16", "f16"}, 80, mode);
      expect_product({"wmma", m, n, 16, "f16", "f16", "f32"}, 90, mode);
      expect_product({"wmma", m, n, 16, "bf16", "bf16", "f32"}, 80, mode);
      expect_product({"wmma", m, n, 16, "s8", "s8", "s32"}, 80, mode);
    }
    expect_product({"wmma", 16, 16, 8, "tf32", "tf32", "f32"}, 80, mode);
    expect_product({"wmma", 8, 8, 4, "f64", "f64", "f64"}, 80, mode);
  }
}

TEST(Wgmma, EverySwizzleTransposeAndSourceOfA) {
  for (int mode = 0; mode < 12; ++mode) {
    const int sign = mode / 4 == 2 ? -1 : 1;
    expect_product({"wgmma", 64, 32, 16, "f16", "f16", "f16"}, 90, mode, sign);
    expect_product({"wgmma", 64, 32, 16, "bf16", "bf16", "f32"}, 90, mode, sign);
    expect_product({"wgmma", 64, 32, 8, "tf32", "tf32", "f32"}, 90, mode, sign);
    expect_product({"wgmma", 64, 32, 32, "e4m3", "e5m2", "f16"}, 90, mode, sign);
  }
  expect_product({"wgmma", 64, 32, 32, "s8", "u8", "s32"}, 90, 1);
}

// A file of dot products that a GPU computed: <gpu>-<in>-<out>.safetensors.
struct Capture {
  std::string name;
  int arch;
  Unit unit;
  std::string in;
  std::string out;
  Tensor a;
  Tensor b;
  Tensor c;
  Tensor d;

  int length() const { return static_cast<int>(a.shape()[1]); }
  template <class Dot>
  int matches(Dot dot) const {
    const std::vector<double> left = a.values();
    const std::vector<double> right = b.values();
    int count = 0;
    for (int row = 0; row < d.size(); ++row) {
      const double sum = dot(std::span(left).subspan(row * length(), length()),
                             std::span(right).subspan(row * length(), length()), c.at(row));
      count += encode(sum, format_of(d.dtype())) == d.bits(row) ? 1 : 0;
    }
    return count;
  }
};

class Captures : public ::testing::Test {
 protected:
  static constexpr int rows = 2000;

  void SetUp() override {
    const char* folder = std::getenv("HALFCHECK_TENSOR_CORE_DATA");
    if (folder == nullptr) GTEST_SKIP() << "HALFCHECK_TENSOR_CORE_DATA is not set";
    const std::map<std::string, int> archs{{"v100", 70}, {"a100", 80}, {"a2", 86},   {"ada", 89},
                                           {"l40s", 89}, {"h100", 90}, {"h200", 90}, {"b200", 100}};
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      if (file.path().extension() != ".safetensors") continue;
      const std::string name = file.path().stem();
      const std::size_t dash = name.find('-');
      const int arch = archs.at(name.substr(0, dash));
      const std::string in = name.substr(dash + 1, name.rfind('-') - dash - 1);
      const std::string out = name.substr(name.rfind('-') + 1);
      const Unit unit = arch == 90 && in[0] == 'e' && out == "f32" ? Unit::wgmma : Unit::mma;
      const Tensors all = read_safetensors(file.path()).tensors;
      sets.push_back(
          {name, arch, unit, in, out, all.at("a"), all.at("b"), all.at("c"), all.at("d")});
    }
    ASSERT_EQ(sets.size(), 48);
  }

  std::vector<Capture> sets;
};

TEST_F(Captures, TheModelMatchesEveryRow) {
  for (const Capture& set : sets) {
    const auto& arithmetic = *emulator::find_arithmetic(set.arch, set.unit, size_of(set.a.dtype()));
    const FloatFormat& in = format_of(set.a.dtype());
    const int matches = set.matches([&](auto a, auto b, double c) {
      return tensor_core_dot(arithmetic, {in, a}, {in, b}, c, format_of(set.d.dtype()));
    });
    EXPECT_EQ(matches, rows) << set.name;
  }
}

TEST_F(Captures, AnExactSumDoesNot) {
  for (const Capture& set : sets) {
    if (set.out != "f32" || (set.arch == 100 && set.in[0] == 'e')) continue;  // Those are as exact.
    const int matches = set.matches([](auto a, auto b, long double sum) {
      for (std::size_t k = 0; k < a.size(); ++k) sum += a[k] * b[k];
      return static_cast<double>(sum);
    });
    EXPECT_LT(matches, rows * 3 / 4) << set.name;
  }
}

// The captured rows lie on the diagonals of the blocks' results, padded with zeros.
int matches_through(const Kernel& kernel, const Capture& set) {
  const int side = std::min(kernel.m, kernel.n);
  const int rows = static_cast<int>(set.d.size());
  Problem problem{kernel, (rows + side - 1) / side};
  const auto place = [&](int row) {
    return (row / side * kernel.m + row % side) * kernel.n + row % side;
  };
  const auto copy = [&](const Tensor& from, Tensor& to, int row, int height) {
    const std::size_t size = size_of(from.dtype());
    std::memcpy(&to.bytes()[(row / side * height + row % side) * kernel.k * size],
                &from.bytes()[row * set.length() * size], set.length() * size);
  };
  for (int row = 0; row < rows; ++row) {
    copy(set.a, problem.a, row, kernel.m);
    copy(set.b, problem.b, row, kernel.n);
    problem.c.set_bits(place(row), set.c.bits(row));
  }
  const Tensor d = problem.run(set.arch);
  int matches = 0;
  for (int row = 0; row < rows; ++row) matches += d.bits(place(row)) == set.d.bits(row) ? 1 : 0;
  return matches;
}

TEST_F(Captures, CompiledKernelsMatchEveryRow) {
  for (const Capture& set : sets) {
    if (set.arch == 70) continue;  // Volta is not emulated.
    const int k = 32 / static_cast<int>(size_of(set.a.dtype()));
    std::vector<Kernel> kernels{{"mma", 16, 8, k, set.in, set.in, set.out}};
    if (k < 32) kernels.push_back({"wmma", 16, 16, k, set.in, set.in, set.out});
    if (set.unit == Unit::wgmma) kernels = {{"wgmma", 64, 32, k, set.in, set.in, set.out}};
    for (const Kernel& kernel : kernels)
      EXPECT_EQ(matches_through(kernel, set), rows) << set.name << " in " << kernel.entry();
  }
}

TEST(Mma, SpecialValuesAndRounding) {
  const auto tf32 = [](const std::string& a, const std::string& b, const std::string& c) {
    return fmt::format(
        "mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {{r0, r1, r2, r3}}, {{{0}, {0}}}, "
        "{{{1}}}, {{{2}, {2}, {2}, {2}}};",
        a, b, c);
  };
  const std::string s8 =
      ".s32.s8.s8.s32 {r0, r1}, {0x01010101}, {0x01010101}, {0x7FFFFFFF, 0x7FFFFFFF};";
  const std::string f64 = ".f64.f64.f64.f64 {d0, d1}, {1e-30}, {1.0}, {1.0, 1.0};";
  expect_results({
      {tf32("0x3F801FFF", "0x3F800000", "0"), 0x40800000},  // The low 13 bits are ignored.
      {tf32("0x7F800000", "0", "0"), 0x7FFFFFFF},
      {tf32("0xFF800000", "0x3F800000", "0"), 0xFF800000},
      {tf32("0x00002000", "0x3F800000", "0f00000001"), 0x8001},
      {tf32("0x80000000", "0x3F800000", "0f80000000"), 0},
      {"mma.sync.aligned.m8n8k16.row.col" + s8, 0x8000000F},
      {"mma.sync.aligned.m8n8k16.row.col.satfinite" + s8, 0x7FFFFFFF},
      {"mma.sync.aligned.m8n8k4.row.col" + f64, 0x3FF0000000000000},
      {"mma.sync.aligned.m8n8k4.row.col.rp" + f64, 0x3FF0000000000004},
  });
}

// Element i of lane l's A is l + i, and of its B, l - 2i.
TEST(Mma, QuadPairsComputeFourProducts) {
  const std::string factors = R"(
    cvt.rn.f16.u32 h1, lane; mov.b32 r1, {h1, h1};
    mov.b32 r2, 0x3C000000; mov.b32 r3, 0x42004000; mov.b32 r4, 0xC0000000; mov.b32 r5, 0xC600C400;
    add.f16x2 r2, r2, r1; add.f16x2 r3, r3, r1; add.f16x2 r4, r4, r1; add.f16x2 r5, r5, r1;)";
  const auto lane_of = [](int lane, int index) {
    return lane % 16 / 4 * 4 + index + index / 4 * 12;
  };
  expect_threads(
      {factors + "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {_, _, _, _, _, _, _, r0}, "
                 "{r2, r3}, {r4, r5}, {0, 0, 0, 0, 0, 0, 0, 1.0};"},
      [&](int lane) {
        const int row = lane % 2 + 2 + lane / 16 * 4;
        int sum = 1;
        for (int k = 0; k < 4; ++k)
          sum += (lane_of(lane, row) + k) * (lane_of(lane, 5 + (lane & 2)) - 2 * k);
        return encode(sum, formats::f32);
      });
  expect_threads({factors + "mma.sync.aligned.m8n8k4.col.row.f16.f16.f16.f16 {_, _, _, r1}, "
                            "{r2, r3}, {r4, r5}, {0, 0, 0, 0}; shr.u32 r0, r1, 16;"},
                 [&](int lane) {
                   int sum = 0;
                   for (int k = 0; k < 4; ++k)
                     sum += (lane / 4 * 4 + k + lane % 4) * (lane_of(lane, 4 + k) - 2 * 3);
                   return encode(sum, formats::f16);
                 });
}

TEST(Wmma, FragmentsAreThoseOfMma) {
  Snippet snippet;
  std::array<std::uint32_t, 256> words;
  for (std::uint32_t i = 0; i < words.size(); ++i) words[i] = i;
  std::memcpy(snippet.data.data(), words.data(), sizeof words);
  const auto expect = [&](const std::string& what, int position, int first, int row, int thread) {
    std::string registers = "_ ,_ ,_ ,_ ,_ ,_ ,_ ,_ ";
    registers.replace(3 * position, 2, "r0");
    snippet.body =
        fmt::format("wmma.load.{}.sync.aligned.m16n16k16 {{{}}}, [data];", what, registers);
    expect_threads(snippet, [=](int lane) { return first + lane / 4 * row + lane % 4 * thread; });
  };
  expect("a.row.f16", 1, 8 * 8, 8, 1);
  expect("a.row.f16", 2, 4, 8, 1);
  expect("a.row.f16", 6, 4, 8, 1);
  expect("b.col.f16", 1, 4, 8, 1);
  expect("b.col.f16", 2, 8 * 8, 8, 1);
  expect("c.row.f32", 1, 1, 16, 2);
  expect("c.row.f32", 2, 8 * 16, 16, 2);
  expect("c.row.f32", 4, 8, 16, 2);
}

TEST(Wmma, AccessesAreChecked) {
  const auto store = [](const std::string& where) {
    return outcome(
        {"mul.wide.u32 d1, lane, 16; add.u64 d1, d1, data;"
         "wmma.store.d.sync.aligned.row.m16n16k16.f16 " +
         fmt::format(fmt::runtime(where), "{r0, r1, r2, r3}")});
  };
  EXPECT_EQ(store("[data+32], {}, 32;"), "ran");
  EXPECT_THAT(store("[data+48], {}, 32;"),
              AllOf(StartsWith("out_of_bounds"), HasSubstr("writes 32 bytes at offset 1,008")));
  EXPECT_THAT(store("[smem], {}, 40;"), StartsWith("out_of_bounds"));
  EXPECT_THAT(store("[data], {}, 20;"), StartsWith("misaligned"));
  EXPECT_THAT(store("[data+2], {};"), StartsWith("misaligned"));
  EXPECT_THAT(store("[d1], {};"), HasSubstr("another address or stride"));
}

// A is all ones and so is B, at the start of `smem`.
std::string wgmma(const std::string& descriptor = "0x80000", const std::string& adds = "0") {
  return fmt::format(R"(
    mov.b32 r4, 0x3C003C00; mov.u32 r5, smem; mad.lo.u32 r5, tid, 4, r5; st.shared.b32 [r5], r4;
    bar.sync 0; mov.b32 r0, 0f40000000; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{r0, r1, r2, r3}}, {{r4, r4, r4, r4}}, {}, {},
      1, 1, 0;
    wgmma.commit_group.sync.aligned;)",
                     descriptor, adds);
}

TEST(Wgmma, AddsTheAccumulatorOnlyIfAsked) {
  expect_threads({wgmma("0x80000", "p0"), 128}, [](int) { return encode(16, formats::f32); });
  expect_threads({wgmma("0x80000", "!p0"), 128}, [](int) { return encode(18, formats::f32); });
}

TEST(Wgmma, AWaitCoversTheWholeWarpgroup) {
  expect_threads({wgmma() + "wgmma.wait_group.sync.aligned 0; st.shared.b32 [r5], 0;", 128},
                 [](int) { return encode(16, formats::f32); });
}

TEST(Wgmma, Faults) {
  const std::string overwrite = "bar.sync 0; st.shared.b32 [r5], 0;";
  const std::string wait = "wgmma.wait_group.sync.aligned 0;";
  EXPECT_EQ(outcome({wgmma() + wait + overwrite, 128}), "ran");
  EXPECT_THAT(outcome({wgmma() + overwrite + wait, 128}), StartsWith("race"));
  EXPECT_THAT(outcome({wgmma() + "wgmma.wait_group.sync.aligned 1;" + overwrite + wait, 128}),
              StartsWith("race"));
  EXPECT_THAT(outcome({wgmma("0x80031"), 128}), StartsWith("out_of_bounds"));
  EXPECT_THAT(outcome({wgmma(), 96}), HasSubstr("all 128 threads"));
}

TEST(TensorCores, OriginsHoldTheAccumulatorsType) {
  const ptx::Index index("test.ptx", read_text_file(TENSOR_CORE_PTX "80.ptx", 1 << 24));
  for (const auto& [entry, type] : {std::pair{"mma_m16n8k16_f16_f16_f16", ptx::Type::f16},
                                    {"mma_m16n8k16_f16_f16_f32", ptx::Type::f32},
                                    {"wmma_m16n16k16_bf16_bf16_f32", ptx::Type::f32}}) {
    const auto program = emulator::decode_kernel(index, entry, {});
    const auto product = std::ranges::find_if(program->origins, [](const emulator::Origin& origin) {
      return origin.opcode.find("mma.sync") != std::string_view::npos;
    });
    ASSERT_NE(product, program->origins.end());
    EXPECT_EQ(product->type, type) << entry;
  }
}

TEST(TensorCores, RefuseWhatTheArchitectureLacks) {
  const auto refusal = [](const std::string& body, int arch) {
    std::string ptx = Snippet{body}.ptx();
    ptx.replace(ptx.find("sm_90"), 5, "sm_75");
    return outcome([&] { Bench(ptx, {.arch = arch}).launch({"snippet", {1}, {32}}, 0UL, 0UL); });
  };
  const auto mma = [](const std::string& form) {
    return "mma.sync.aligned.row.col." + form + " {r0,r1,r2,r3}, {0,0,0,0}, {0,0}, {0,0,0,0};";
  };
  EXPECT_THAT(refusal(mma("m16n8k32.f32.e4m3.e4m3.f32"), 86), HasSubstr("needs sm_89"));
  EXPECT_THAT(refusal(mma("m16n8k16.f32.bf16.bf16.f32"), 75), HasSubstr("needs sm_80"));
  EXPECT_THAT(refusal(mma("m16n8k16.f32.bf16.f16.f32"), 80), HasSubstr("do not go together"));
  EXPECT_THAT(refusal(mma("m16n8k32.f32.f16.f16.f32"), 80), HasSubstr("no such shape"));
  EXPECT_THAT(refusal(mma("sp.m16n8k32.f32.f16.f16.f32"), 80), HasSubstr("sparse"));
  for (const int arch : {89, 100}) EXPECT_THAT(refusal(wgmma(), arch), HasSubstr("only sm_90"));
}

}  // namespace
}  // namespace halfcheck::testing
