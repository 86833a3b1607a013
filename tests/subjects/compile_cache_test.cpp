#include "toolchain/compile_cache.hpp"

#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "subjects/manifest_text.hpp"
#include "support/files.hpp"
#include "toolchain/archive.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  Cache() { write_text(project / "a.h", "one"); }

  CacheSlot slot(std::string_view command = "command") const { return {cache, command, project}; }

  TemporaryFolder folder;
  fs::path cache = folder.path() / "cache";
  fs::path project = folder.path() / "project";
};

TEST_F(Cache, KnowsAResultByItsCommandAndTheContentsOfItsFiles) {
  slot().store("first", {"a.h"});
  EXPECT_EQ(slot().find(), "first");
  EXPECT_EQ(slot("other").find(), std::nullopt);

  write_text(project / "a.h", "two");
  EXPECT_EQ(slot().find(), std::nullopt);
  slot().store("second", {"a.h"});
  EXPECT_EQ(slot().find(), "second");

  write_text(project / "a.h", "one");
  EXPECT_EQ(slot().find(), "first");
  fs::remove(project / "a.h");
  EXPECT_EQ(slot().find(), std::nullopt);
}

TEST_F(Cache, TrustsTheStampOnlyOfAFileThatHasSettled) {
  write_text(project / "a.h", "new");
  EXPECT_EQ(file_stamp(project / "a.h"), "");
  EXPECT_NE(file_stamp("/bin/sh"), "");
  EXPECT_NE(file_stamp("/bin/sh"), file_stamp("/usr/bin/env"));
}

TEST_F(Cache, ServesACopyOfTheProject) {
  slot().store("result", {"a.h"});
  fs::rename(project, folder.path() / "moved");
  EXPECT_EQ(CacheSlot(cache, "command", folder.path() / "moved").find(), "result");
}

TEST_F(Cache, KeepsNothingIfAFileChangedDuringTheCompilation) {
  const CacheSlot before = slot();
  fs::last_write_time(project / "a.h", fs::file_time_type::clock::now() + std::chrono::seconds(1));
  before.store("stale", {"a.h"});
  EXPECT_EQ(slot().find(), std::nullopt);
}

TEST_F(Cache, IgnoresAnEntryThatIsCutShortOrAltered) {
  slot().store("result", {"a.h"});
  const fs::path entry = fs::directory_iterator(fs::directory_iterator(cache)->path())->path();
  std::string whole = read_text_file(entry, 1000);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    write_text(entry, whole.substr(0, size));
    EXPECT_EQ(slot().find(), std::nullopt) << size;
  }
  whole[whole.size() - 2] = 'X';
  write_text(entry, whole);
  EXPECT_EQ(slot().find(), std::nullopt);
}

TEST_F(Cache, WorksWithoutAFolderThatItCanWrite) {
  for (const fs::path& unusable : {project / "a.h", fs::path()}) {
    const CacheSlot nowhere(unusable, "command", project);
    nowhere.store("result", {"a.h"});
    EXPECT_EQ(nowhere.find(), std::nullopt);
  }
}

TEST_F(Cache, IsWholeUnderConcurrentUse) {
  const std::string result(100000, 'r');
  std::vector<std::jthread> runs(4);
  for (std::jthread& run : runs) {
    run = std::jthread([&] {
      for (int i = 0; i < 20; ++i) {
        slot().store(result, {"a.h"});
        EXPECT_TRUE(slot().find() == result);
      }
    });
  }
}

TEST(ArchiveProperty, GivesBackAnyBytes) {
  std::mt19937 random(4);
  const auto random_text = [&] {
    std::string text(random() % 20, ' ');
    for (char& c : text) c = "0123:,\n"[random() % 8];
    return text;
  };
  std::map<std::string, std::string> written;
  std::string bytes;
  for (int i = 0; i < 200; ++i) {
    const std::string name = random_text();
    append_record(bytes, name, written[name] = random_text());
  }
  EXPECT_EQ(read_archive(bytes), Archive(written.begin(), written.end()));
}

}  // namespace
}  // namespace halfcheck
