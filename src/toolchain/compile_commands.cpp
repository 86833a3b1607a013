#include "toolchain/compile_commands.hpp"

#include <algorithm>
#include <deque>
#include <ranges>

#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// nvcc's options, by what becomes of them. Any other word is kept as it is.
const Words dropped_switches = split(
    "-c --compile -dc --device-c -dw --device-w -ptx --ptx -cubin --cubin -fatbin --fatbin -dlto "
    "-M -MM -MD -MMD -MP --generate-dependencies-with-compile -keep --keep -save-temps -shared "
    "--generate-nonsystem-dependencies-with-compile -Werror",
    ' ');
const Words dropped_with_value = split(
    "-o --output-file -odir --output-directory -MF --dependency-output -MT -MQ -x --x -keep-dir "
    "--dependency-target-name -arch --gpu-architecture -code --gpu-code -gencode --generate-code "
    "-cudart --cudart -rdc --relocatable-device-code -Xfatbin -compress-mode --compress-mode "
    "--keep-dir -Werror --Werror",
    ' ');
const Words header_folders = {"-I", "--include-path"};
const Words options_files = {"-optf", "--options-file"};
const Words with_path = {"-isystem", "--system-include",  "-include", "--pre-include",
                         "-ccbin",   "--compiler-bindir", "-L",       "--library-path"};
// Their value is another tool's flag, which may look like one of nvcc's.
const Words passed_on = {"-Xcompiler", "--compiler-options", "-Xptxas",         "--ptxas-options",
                         "-Xcudafe",   "-Xlinker",           "--linker-options"};

bool is_among(const Words& words, const std::string& word) {
  return std::ranges::count(words, word) > 0;
}

fs::path resolved(const fs::path& path) {
  std::error_code unreadable;
  const fs::path real = fs::weakly_canonical(path, unreadable);
  return unreadable ? path : real;
}

class CommandReader {
 public:
  CommandReader(const JsonInput& command, fs::path directory)
      : command_(command), directory_(std::move(directory)) {
    if (const std::optional<JsonInput> arguments = command.find("arguments")) {
      for (const JsonInput& word : arguments->items()) words_.push_back(word.text());
    } else {
      put_back(shell_words(command.at("command").text()));
    }
    // The compiler, and any launcher such as ccache before it.
    while (!words_.empty() && !words_[0].starts_with('-') && !words_[0].starts_with('@')) take();
  }

  void add_to(Source& source, const fs::path& file) {
    while (!words_.empty()) {
      const std::string word = take();
      if (word.starts_with('@')) {
        read_options_file(word.substr(1));
      } else if (word.starts_with('-')) {
        read_option(word);
      } else if (resolved(directory_ / word) != file) {
        flags_.push_back(word);
      }
    }
    source.flags.insert(source.flags.begin(), flags_.begin(), flags_.end());
    source.include_paths.insert(source.include_paths.end(), folders_.begin(), folders_.end());
  }

 private:
  std::string take() {
    if (words_.empty()) command_.fail("the last option has no value");
    std::string word = std::move(words_.front());
    words_.pop_front();
    return word;
  }

  void put_back(const Words& words) { words_.insert(words_.begin(), words.begin(), words.end()); }

  void read_option(const std::string& word) {
    const bool is_joined = word.size() > 2 && (word[1] == 'I' || word[1] == 'L');
    const std::string name = word.substr(0, is_joined ? 2 : word.find('='));
    const auto value = [&] {
      if (name == word) return take();
      return word.substr(name.size() + (word[name.size()] == '=' ? 1 : 0));
    };
    // nvcc's -Werror takes a value, and the host compiler's, which it may forward, takes none.
    const bool lacks_value = word == "-Werror" && (words_.empty() || words_[0].starts_with('-'));
    if (is_among(dropped_with_value, name) && !lacks_value) {
      value();
    } else if (is_among(header_folders, name)) {
      for (const std::string& folder : split(value(), ',')) folders_.push_back(directory_ / folder);
    } else if (is_among(options_files, name)) {
      const Words files = split(value(), ',');
      for (const std::string& file : std::views::reverse(files)) read_options_file(file);
    } else if (is_among(with_path, name)) {
      // A header or a program that is not in the build's folder is searched for.
      const std::string path = value();
      std::error_code absent;
      const bool is_there = fs::exists(directory_ / path, absent);
      flags_.insert(flags_.end(), {name, is_there ? (directory_ / path).string() : path});
    } else if (is_among(passed_on, name)) {
      flags_.insert(flags_.end(), {name, value()});
    } else if (!is_among(dropped_switches, name)) {
      flags_.push_back(word);
    }
  }

  void read_options_file(const std::string& file) {
    constexpr int most_files = 64;
    constexpr std::size_t largest = 1 << 20;
    if (++files_read_ > most_files) command_.fail("its options files name each other without end");
    std::string text = command_.locate([&] { return read_text_file(directory_ / file, largest); });
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    std::erase(text, '\r');
    put_back(shell_words(text));
  }

  const JsonInput& command_;
  fs::path directory_;
  std::deque<std::string> words_;
  int files_read_ = 0;
  Words flags_;
  std::vector<fs::path> folders_;
};

}  // namespace

void take_build_flags(const fs::path& compile_commands, Source& source) {
  constexpr std::size_t largest = 1 << 30;
  take_build_flags(JsonInput::parse(read_text_file(compile_commands, largest), compile_commands),
                   compile_commands.parent_path(), source);
}

void take_build_flags(const JsonInput& commands, const fs::path& folder, Source& source) {
  const std::vector<JsonInput> all = commands.items();
  for (const fs::path& file : source.files()) {
    const fs::path wanted = resolved(fs::current_path() / file);
    for (const JsonInput& command : all) {
      const fs::path directory = fs::current_path() / folder / command.at("directory").text();
      if (resolved(directory / command.at("file").text()) == wanted)
        return CommandReader(command, directory).add_to(source, wanted);
    }
  }
  commands.fail("no command compiles " + source.file.string() +
                "; for a header, add a file that the build compiles to 'source'");
}

}  // namespace halfcheck
