#pragma once

#include <fmt/core.h>

#include <functional>
#include <vector>

#include "ops/case.hpp"

namespace halfcheck {

// Each size includes the cases of the smaller ones.
enum class Size : std::uint8_t { smoke, standard, full };

// What an op lists its cases in. Settings are spelled as in a case's id.
class CaseList {
 public:
  CaseList(const Op& op, DType dtype, Size size, std::uint64_t seed)
      : op_(op), dtype_(dtype), size_(size), seed_(seed) {}

  const Op& op() const { return op_; }
  DType dtype() const { return dtype_; }
  const FloatFormat& format() const { return format_of(dtype_); }
  Size size() const { return size_; }
  std::uint64_t seed() const { return seed_; }

  void add(Size size, std::string_view pattern, std::string_view settings);

  template <class... Args>
  void smoke(std::string_view pattern, fmt::format_string<Args...> settings, Args&&... args) {
    add(Size::smoke, pattern, fmt::format(settings, std::forward<Args>(args)...));
  }
  template <class... Args>
  void standard(std::string_view pattern, fmt::format_string<Args...> settings, Args&&... args) {
    add(Size::standard, pattern, fmt::format(settings, std::forward<Args>(args)...));
  }
  template <class... Args>
  void full(std::string_view pattern, fmt::format_string<Args...> settings, Args&&... args) {
    add(Size::full, pattern, fmt::format(settings, std::forward<Args>(args)...));
  }

  std::vector<Case> take() && { return std::move(cases_); }

 private:
  const Op& op_;
  DType dtype_;
  Size size_;
  std::uint64_t seed_;
  std::vector<Case> cases_;
};

std::vector<Case> standard_cases(const Op& op, DType dtype, Size size, std::uint64_t seed);

}  // namespace halfcheck
