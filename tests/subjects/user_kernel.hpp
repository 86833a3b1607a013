#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "emulator/emulator.hpp"
#include "subjects/manifest_text.hpp"
#include "subjects/subjects.hpp"
#include "support/files.hpp"

namespace halfcheck {

// A project folder with a cache of its own.
class UserKernel : public testing::Test {
 protected:
  UserKernel() { setenv("HALFCHECK_CACHE_DIR", cache.c_str(), 1); }

  std::unique_ptr<Subject> subject(JsonKeys keys) {
    keys.emplace("dtypes", R"("f32")");
    write_text(project / "k.json", manifest_text(keys));
    return make_kernel_subject(project / "k.json", *device);
  }

  std::vector<double> run(const JsonKeys& keys, const std::string& id = "sigmoid/f32/normal/n=3") {
    return subject(keys)->run(generate(Case::parse(id), 1), 0).at("out").values();
  }

  void expect_mistake(const JsonKeys& keys, const std::string& message) {
    EXPECT_THAT([&] { subject(keys); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(message)));
  }

  TemporaryFolder folder;
  std::filesystem::path cache = folder.path() / "cache";
  std::filesystem::path project = folder.path() / "my project";
  std::unique_ptr<Device> device = make_emulator();
};

}  // namespace halfcheck
