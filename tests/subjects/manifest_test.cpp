#include <gmock/gmock.h>

#include <cstring>

#include "manifest/entry_list.hpp"
#include "manifest/launch_plan.hpp"
#include "manifest/tensor_plan.hpp"
#include "subjects/manifest_text.hpp"

namespace halfcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using testing::UnorderedElementsAre;

void expect_mistake(const JsonKeys& keys, const std::string& place, const std::string& advice) {
  EXPECT_THAT([&] { manifest_with(keys); },
              ThrowsMessage<InputError>(AllOf(HasSubstr("k.json: " + place), HasSubstr(advice))));
}

TEST(Manifest, NamesThePlaceOfAMistakeAndTheNearestName) {
  const JsonKeys::value_type bag = {"op", R"("embedding_bag")"};
  expect_mistake({{"grd", "[1]"}}, "", "'grid'");
  expect_mistake({{"op", R"("sigmod")"}}, "op", "'sigmoid'");
  expect_mistake({{"dtypes", R"(["f16", "bf61"])"}}, "dtypes[1]", "bf16");
  expect_mistake({{"dtypes", R"(["i32"])"}}, "dtypes[0]", "no i32 form");
  expect_mistake({bag, {"grid", R"([1, "bagz"])"}}, "grid[1]", "'bags'");
  expect_mistake({bag, {"args", R"(["out", "wieght"])"}}, "args[1]", "'weight'");
  expect_mistake({bag, {"requires", R"("true || mode == 'summ'")"}}, "requires", "'sum'");
  expect_mistake({bag, {"grid", R"(["mode"])"}}, "grid[0]", "expected a number");
  expect_mistake({bag, {"index_dtypes", R"(["i16"])"}}, "index_dtypes[0]", "i64 or i32");
  expect_mistake({bag, {"out_starts_as", R"("weight")"}}, "out_starts_as", "shape of 'out'");
  expect_mistake({{"requires", R"("dtype == 'half'")"}}, "requires", "f16");
  expect_mistake({{"args", R"(["n"])"}}, "args[0]", "i32:n");
  expect_mistake({{"args", R"(["i33:n"])"}}, "args[0]", "i32");
  expect_mistake({{"entry", R"("k<{T>")"}}, "entry", "no '}'");
  expect_mistake({{"entry", R"("k<{dtyp}>")"}}, "entry", "'dtype'");
  expect_mistake({{"block", "[1, 1, 1, 1]"}}, "block", "three extents");
  expect_mistake({{"block", "[null]"}}, "block[0]", "not null");
  expect_mistake({{"block", ""}}, "", "'block' is missing");
  expect_mistake({{"let", R"({"n": 1})"}}, "let.n", "taken");
  expect_mistake({{"let", R"({"a": "b + 1", "b": "a"})"}}, "let.a", "in terms of itself");
  expect_mistake({{"scratch", R"({"sums": "f32:n"})"}, {"zeroed", R"(["sum"])"}}, "zeroed[0]",
                 "'sums'");
  expect_mistake({{"launches", "[]"}}, "entry", "item of 'launches'");
}

std::vector<PlannedLaunch> plan(const Manifest& manifest, const std::string& id) {
  const Case recipe = Case::parse(id);
  return plan_launches(Scope(manifest, recipe, 90), [](std::string_view name) -> DeviceAddress {
    return name == "out" ? 0x1000 : 0;
  });
}

// Each argument as a little-endian number.
std::vector<std::uint64_t> argument_bits(const Launch& launch) {
  std::vector<std::uint64_t> all;
  for (const auto& bytes : launch.arguments)
    std::memcpy(&all.emplace_back(), bytes.data(), bytes.size());
  return all;
}

TEST(LaunchPlan, FillsInPlaceholdersAndArguments) {
  const Manifest manifest = manifest_with({
      {"op", R"("embedding_bag")"},
      {"let", R"({"wide": "dim > 8"})"},
      {"entry", R"("k<{T}, {I}, {wide}, Mode::{mode}>")"},
      {"grid", R"x(["cdiv(dim, 4)", "bags"])x"},
      {"shared", R"("dim * dtype_size")"},
      {"args", R"(["out + 3", null, "per_sample_weights + 1", "i32:mode", "i16:padding_idx",
                   "T:1.5", "f32:1", "i64:max_exact_integer"])"},
  });
  const Launch launch =
      plan(manifest, "embedding_bag/bf16/normal/dim=9,bags=5,mode=max,index=i32").at(0).launch;
  EXPECT_EQ(launch.entry, "k<__nv_bfloat16, int, true, Mode::max>");
  EXPECT_THAT((std::array{launch.grid.x, launch.grid.y, launch.grid.z, launch.shared_bytes}),
              ElementsAre(3, 5, 1, 18));
  EXPECT_THAT(argument_bits(launch), ElementsAre(0x1006, 0, 0, 2, 0xFFFF, 0x3FC0, 0x3F800000, 256));
}

TEST(LaunchPlan, LaysOutAStructAsTheCompilerDoes) {
  struct Parameters {
    bool flag;
    std::int32_t n;
    std::int16_t small;
    std::uint64_t pointer;
    bool last;
  } parameters{};
  const Manifest manifest =
      manifest_with({{"structs", R"({"p": ["bool:1", "i32:n", "i16:-2", "out", "bool:true"]})"},
                     {"args", R"(["p"])"}});
  const auto bytes = plan(manifest, "sigmoid/f16/normal/n=77").at(0).launch.arguments.at(0);
  ASSERT_EQ(bytes.size(), sizeof parameters);
  std::memcpy(&parameters, bytes.data(), sizeof parameters);
  const auto [flag, n, small, pointer, last] = parameters;
  EXPECT_EQ(std::tuple(flag, n, small, pointer, last), std::tuple(true, 77, -2, 0x1000, true));
}

TEST(LaunchPlan, NeverWrapsAnArgument) {
  const auto pass = [](const std::string& argument) {
    plan(manifest_with({{"args", "[\"" + argument + "\"]"}}), "sigmoid/f16/normal");
  };
  for (const char* fits :
       {"i8:-128", "i8:127", "u8:255", "i32:2147483647", "u32:4294967295", "f16:65519"}) {
    EXPECT_NO_THROW(pass(fits)) << fits;
  }
  for (const char* wraps : {"i8:-129", "i8:128", "u8:256", "i32:2147483648", "u64:-1", "bool:2",
                            "i32:0.5", "f16:65520", "f32:1e39", "f32:null"}) {
    EXPECT_THROW(pass(wraps), ArithmeticError) << wraps;
  }
}

TEST(LaunchPlan, FollowsConditionsRepeatsAndImports) {
  const auto call = [](const std::string& entry, const std::string& more) {
    return R"({"entry": ")" + entry + R"(", "block": 1, "args": [], )" + more + "}";
  };
  const std::string launches =
      "[" + call("small", R"("grid": 1, "if": "n < 4")") + "," +
      call("empty", R"("grid": [1, "n - 5"])") + R"(, {"repeat": 2, "launches": [)" +
      call("a{pass}", R"("grid": 1)") + "," + call("b{twice}", R"("grid": 1)") + "]}]";
  const Manifest manifest =
      manifests_with(
          {{"entry", ""},
           {"grid", ""},
           {"block", ""},
           {"args", ""},
           {"launches", launches},
           {"import", R"("lib/end.json")"}},
          {{"lib/end.json", call("end", R"("grid": 1, "import": ["end.json", "../names.json"])")},
           {"names.json", R"({"let": {"twice": "2 * pass"}, "scratch": {"s": "T:n + 1"}})"}})
          .front();
  std::vector<std::string> entries;
  for (const auto& planned : plan(manifest, "sigmoid/f16/normal/n=5"))
    entries.push_back(planned.launch.entry);
  EXPECT_THAT(entries, ElementsAre("a0", "b0", "a1", "b2", "end"));
  const auto scratch = plan_scratch(Scope(manifest, Case::parse("sigmoid/f16/normal/n=5"), 90));
  EXPECT_EQ(scratch.at("s").layout.type.byte_count(), 12);
}

TEST(EntryList, HoldsEachKernelThatACaseCanNeedAndNoOther) {
  const auto manifests = manifests_with(
      {{"op", R"(["eq", "lt"])"},
       {"dtypes", R"(["f32", "f16", "bf16"])"},
       {"requires", R"("dtype != 'bf16' || arch >= 90")"},
       {"entry", R"("{op}<{O}, {n % 8 ? 1 : 16 / dtype_size}, {dtype == 'bf16'}>")"}});
  const EntryList list(manifests, 80);
  EXPECT_TRUE(list.is_complete());
  EXPECT_THAT(list.entries(), UnorderedElementsAre("eq<bool, 1, false>", "eq<bool, 4, false>",
                                                   "eq<bool, 8, false>", "lt<bool, 1, false>",
                                                   "lt<bool, 4, false>", "lt<bool, 8, false>"));
}

TEST(EntryList, KnowsWhenItCannotListThemAll) {
  const auto manifests = manifests_with({{"entry", R"("k<{n}>")"}});
  EXPECT_FALSE(EntryList(manifests, 90).is_complete());
}

}  // namespace
}  // namespace halfcheck
