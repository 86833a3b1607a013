#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {

// Makes each GPU worker that starts from now on load the test doubles.
class WithDoubles : public testing::Test {
 protected:
  WithDoubles() {
    use_libraries_in(HALFCHECK_DOUBLES);
    setenv("HALFCHECK_DOUBLE_CALLS", (folder() / "calls").c_str(), 1);
    script("");
  }

  static void use_libraries_in(const std::filesystem::path& path) {
    setenv("LD_LIBRARY_PATH", path.c_str(), 1);
  }

  // For workers that start later: "cuInit=100", "cuCtxSynchronize=hang", "cuLaunchKernel=crash".
  static void script(const std::string& line) {
    setenv("HALFCHECK_DOUBLE_SCRIPT", line.c_str(), 1);
  }

  std::vector<std::string> calls() const {
    return split(read_text_file(folder() / "calls", 1 << 24), '\n');
  }

  const std::filesystem::path& folder() const { return folder_.path(); }

 private:
  TemporaryFolder folder_;
};

inline auto throws_fault(Cause cause, const std::string& words) {
  using namespace testing;
  return Throws<KernelFault>(
      AllOf(Field(&KernelFault::cause, cause), Property(&KernelFault::what, HasSubstr(words))));
}

template <typename Error>
auto throws_saying(const std::string& words) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(words));
}

}  // namespace halfcheck
