#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "manifest/entry_list.hpp"
#include "manifest/launch_plan.hpp"
#include "subjects/manifest_text.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Manifest with_call(const std::string& code, JsonKeys keys = {}) {
  keys.merge(JsonKeys{{"call", nlohmann::json(code).dump()},
                      {"op", R"("matmul")"},
                      {"entry", ""},
                      {"grid", ""},
                      {"block", ""},
                      {"args", ""}});
  return manifest_with(keys);
}

// Its parameters and its code, in a typical f16 case.
std::string spelled(const Manifest& manifest) {
  const Case typical(*manifest.op, DType::f16, "");
  return plan_launches({manifest, typical, 90}, [](auto) { return 0; }).at(0).launch.entry;
}

TEST(Call, GetsEachNameThatItUsesAsAVariableOfItsType) {
  const JsonKeys keys = {
      {"let", R"({"half": "m / 2", "share": "m > 0 ? 1 : 0.5", "tall": "m > n"})"},
      {"scratch", R"({"work": "u8:m"})"}};
  EXPECT_THAT(spelled(with_call("f(out, work, k, trans_a, half, share, tall, out)", keys)),
              testing::StartsWith("(__half* out, unsigned char* work, long k, bool trans_a, "
                                  "long half, double share, bool tall)\n"));
}

TEST(Call, LeavesMembersScopesFunctionsTextsAndCommentsAlone) {
  const std::string code = "p.m = q->n + ns::k + batch::x + out(\"a\") /* trans_a */ // trans_b";
  const Manifest manifest = with_call(code);
  EXPECT_EQ(spelled(manifest), "()\n" + code);
  EXPECT_THAT(manifest.unheard_of, ElementsAre("trans_a", "trans_b", "out_dtype"));
}

TEST(Call, TellsPlaceholdersFromBraces) {
  const JsonKeys keys = {{"let", R"({"Element": "dtype == 'f16' ? 'h' : 'b'"})"}};
  EXPECT_EQ(
      spelled(with_call("G<{Element}, X<1>, {n / 2}>({m}, {m, n}, ({T}*)0, m < 1, {m})", keys)),
      "(long m, long n)\nG<h, X<1>, 32>({m}, {m, n}, (__half*)0, m < 1, {m})");
}

TEST(Call, AsksForStrides) {
  const Manifest manifest = with_call("f(stride(a, -2), a, p.stride(b, 0))");
  EXPECT_THAT(manifest.strides_asked, ElementsAre(testing::Key("stride(a, -2)")));
}

TEST(Call, IsCompiledForJustThePointersThatItMayGet) {
  const auto count = [](const JsonKeys& keys) {
    return EntryList({with_call("f<{trans_a}>(out)", keys)}, 90).launchers().size();
  };
  EXPECT_EQ(count({}), 4);
  EXPECT_EQ(count({{"requires", R"("out_dtype == 'f32'")"}}), 2);
}

TEST(Call, NamesItsMistakes) {
  const auto expect = [](const std::string& code, const JsonKeys& keys, const std::string& words) {
    EXPECT_THAT([&] { with_call(code, keys); }, ThrowsMessage<InputError>(HasSubstr(words)));
  };
  expect(" // nothing", {}, "expected C++");
  expect("f(a", {}, "a '(' is not closed");
  expect("f(a); }", {}, "a '}' closes no '{'");
  expect("f<{dtyp}>()", {}, "did you mean 'dtype'");
  expect("f(c)", {{"let", R"({"c": "c + 1"})"}}, "in terms of itself");
  expect("f(a, stride(a, 7))", {}, "has 3 dimensions");
  expect("f()", {{"grid", "[1]"}}, "grid: does not go with 'call'");
  expect("f()", {{"source", R"("k.ptx")"}}, "PTX has no host code");
  expect("f()", {{"variables", R"({"v": false})"}}, "cudaMemcpyToSymbol");
}

TEST(CallProperty, CodeWithNoPlaceholderIsRefusedOrKeptAsItIs) {
  const std::vector<std::string> words =
      split("( ) { } [ ] > , ; . -> :: \" ' /* */ // \n 1 f m out a trans_b stream", ' ');
  std::mt19937 random(12);
  int kept = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string code;
    for (unsigned i = random() % 9; i > 0; --i) code += words[random() % words.size()] + ' ';
    try {
      const std::string entry = spelled(with_call(code));
      ASSERT_EQ(entry.substr(entry.find('\n') + 1), code);
      ++kept;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), HasSubstr("k.json: call")) << code;
    }
  }
  EXPECT_GT(kept, 200);
}

}  // namespace
}  // namespace halfcheck
