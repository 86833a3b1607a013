#include "toolchain/compile_commands.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "subjects/manifest_text.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Words = std::vector<std::string>;

class CompileCommands : public testing::Test {
 protected:
  Source read(const std::string& key, const nlohmann::json& command) const {
    const nlohmann::json all = {
        {{"directory", build}, {"file", "other.cu"}, {"command", "nvcc -DNO"}},
        {{"directory", build}, {"file", "../k.cu"}, {key, command}}};
    Source source{.file = folder.path() / "k.cu", .flags = {"-DOWN"}};
    take_build_flags(JsonInput::parse(all.dump(), "cc.json"), ".", source);
    return source;
  }

  TemporaryFolder folder;
  std::filesystem::path build = folder.path() / "build";
};

TEST_F(CompileCommands, KeepWhatShapesTheCode) {
  write_text(build / "in.rsp", "-Iinc -isystem=sys\r\n");
  write_text(build / "sys/a.h", "");
  const Source source = read(
      "command",
      R"(ccache /bin/nvcc -DN=\"a\" --options-file in.rsp "--generate-code=arch=compute_80,code=[sm_80]" )"
      "-arch sm_80 -Xcompiler -MD -Werror all-warnings -MD -MT k.o -MF k.d -x cu -rdc=true -c "
      "../k.cu "
      "-o k.o -include cstdio -std c++20 -Werror");
  EXPECT_THAT(source.flags, ElementsAre("-DN=\"a\"", "-isystem", build / "sys", "-Xcompiler", "-MD",
                                        "-include", "cstdio", "-std", "c++20", "-DOWN"));
  EXPECT_THAT(source.include_paths, ElementsAre(build / "inc"));
}

TEST_F(CompileCommands, NameTheirMistakes) {
  const auto expect = [&](const nlohmann::json& command, const std::string& words) {
    EXPECT_THAT([&] { read("command", command); }, ThrowsMessage<InputError>(HasSubstr(words)));
  };
  write_text(build / "loop.rsp", "@loop.rsp");
  expect("nvcc @loop.rsp", "without end");
  expect("nvcc -optf absent.rsp", "absent.rsp");
  expect("nvcc -I", "no value");
  expect(7, "cc.json: [1].command");
  Source header{"k.cuh"};
  EXPECT_THAT([&] { take_build_flags(JsonInput::parse("[]", "cc.json"), ".", header); },
              ThrowsMessage<InputError>(HasSubstr("no command compiles k.cuh")));
}

TEST_F(CompileCommands, GiveTheSameFlagsInEitherFormAmongAnyThatAreDropped) {
  const std::vector<Words> kept = {{"-O3"}, {"-DA=b c"}, {"-Xptxas", "-c"}, {"--use_fast_math"}};
  const std::vector<Words> dropped = {
      {"-c"}, {"-o", "-O3"}, {"-arch=sm_80"}, {"../k.cu"}, {"-MF", "a b"}};
  std::mt19937 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    Words words = {"nvcc", "-c"};
    Words expected;
    for (unsigned i = random() % 12; i > 0; --i) {
      const bool is_kept = random() % 2 == 0;
      const Words& option =
          is_kept ? kept[random() % kept.size()] : dropped[random() % dropped.size()];
      words = joined(words, option);
      if (is_kept) expected = joined(expected, option);
    }
    expected.emplace_back("-DOWN");
    ASSERT_EQ(read("arguments", words).flags, expected);
    for (std::string& word : words) word = shell_word(word);
    ASSERT_EQ(read("command", join(words, " ")).flags, expected);
  }
}

}  // namespace
}  // namespace halfcheck
