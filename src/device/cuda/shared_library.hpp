#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>
#include <type_traits>
#include <utility>

#include "support/errors.hpp"

namespace halfcheck {

// Stays loaded for good: NVIDIA's libraries start threads that outlive any owner.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string file)
      : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) error_ = dlerror();
  }

  bool is_loaded() const { return handle_ != nullptr; }
  // As opposed to present but broken.
  bool is_absent() const { return error_.starts_with(file_ + ": cannot open shared object file"); }
  const std::string& error() const { return error_; }

  template <typename Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) throw CannotRun(fmt::format("{} is too old: it lacks {}", file_, name));
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  std::string file_;
  void* handle_;
  std::string error_;
};

}  // namespace halfcheck

// Declares `member` as a pointer to `function`, with the type and the versioned symbol that
// NVIDIA's header gives it: cuMemAlloc is a macro there for cuMemAlloc_v2.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HALFCHECK_IMPORT(library, member, function) \
  std::add_pointer_t<decltype(function)> member =   \
      (library).find<decltype(function)>(HALFCHECK_QUOTE(function))
// NOLINTEND(bugprone-macro-parentheses)
#define HALFCHECK_QUOTE(word) #word
