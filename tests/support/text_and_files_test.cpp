#include <gmock/gmock.h>

#include <random>

#include "support/files.hpp"
#include "support/json_input.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

TEST(Text, ShellWordsSurviveTheShell) {
  std::mt19937 random(1);
  const std::string_view alphabet = "a '\"\\$`*\n;=~#";
  std::string command = "printf '%s|'";
  std::string expected;
  for (int word = 0; word < 200; ++word) {
    std::string text(random() % 6, ' ');
    for (char& c : text) c = alphabet[random() % alphabet.size()];
    command += " " + shell_word(text);
    expected += text + "|";
  }
  EXPECT_EQ(run_process({"sh", "-c", command}, std::chrono::seconds(30)).output, expected);
}

TEST(Text, ShellWordsUndoTheirQuoting) {
  std::mt19937 random(1);
  const std::string_view alphabet = "a '\"\\$`*\n;&<(";
  std::string command;
  std::vector<std::string> words(200);
  for (std::string& word : words) {
    word.resize(1 + random() % 6);
    for (char& c : word) c = alphabet[random() % alphabet.size()];
    command += shell_word(word) + (random() % 2 == 0 ? " " : "&&");
  }
  EXPECT_EQ(shell_words(command), words);
  EXPECT_THAT(shell_words(R"(sh "my k.sh">log a\ b)"),
              testing::ElementsAre("sh", "my k.sh", "log", "a b"));
}

TEST(Text, ControlCharactersAreSpelledOut) {
  EXPECT_EQ(printable("a\033[2J\r\u009bé\n"), "a\\x1b[2J\\x0d\\u009bé\n");
}

TEST(OutputFile, KeepsTheOlderFileUntilCommit) {
  const TemporaryFolder folder;
  const auto path = folder.path() / "report.json";
  OutputFile first(path);
  first.write("old");
  first.commit();
  OutputFile(path).write("abandoned");
  EXPECT_EQ(read_text_file(path, 100), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(JsonInput, ErrorsNameThePlace) {
  const auto message = [](const std::string& text, const char* part) {
    EXPECT_THAT([&] { JsonInput::parse(text, "f.json").at("a").items().at(0).integer(); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(part)));
  };
  message(R"({"a": ["1"]})", "f.json: a[0]: expected an integer");
  message(R"({"a": [1.5]})", "f.json: a[0]: expected a 64-bit integer");
  message("{\n\"a\": [1,]}", "line 2");
  message(R"({"a": [1], "a": [2]})", "twice");
  message(std::string(100000, '['), "nested");
}

}  // namespace
}  // namespace halfcheck
