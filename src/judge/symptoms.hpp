#pragma once

#include <array>
#include <string>

#include "judge/element_rule.hpp"

namespace halfcheck {

// What is wrong with one element.
enum class Symptom : std::uint8_t {
  unwritten,
  like_poison,  // In a type so narrow that poison is an ordinary value too.
  overflowed,
  wrapped,
  flushed,
  truncated,
  misrounded,
  special_lost,
  zero_sign,
  nearest,  // No value of the format would do.
  other,
};

Symptom symptom_of(const Estimate& expected, double got, const ElementRule& rule);
// The same, or what the element's bits say if they are those that the output started with.
Symptom symptom_at(const Tensor& got, std::int64_t index, const Estimate& expected,
                   const ElementRule& rule);

// The symptoms of a tensor's wrong elements.
class Symptoms {
 public:
  void add(Symptom symptom) { ++counts_.at(static_cast<std::size_t>(symptom)); }
  void include(const Symptoms& other);
  // How they look. Other faults can look the same, so this is only one hypothesis among several.
  Finding appearance() const;

 private:
  std::int64_t count(Symptom symptom) const {
    return counts_.at(static_cast<std::size_t>(symptom));
  }

  std::array<std::int64_t, static_cast<std::size_t>(Symptom::other) + 1> counts_{};
};

}  // namespace halfcheck
