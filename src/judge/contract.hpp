#pragma once

#include <optional>
#include <string>

namespace halfcheck {

// Plain limits that replace the derived bound. Each one that is given must hold.
struct Tolerance {
  std::optional<double> max_ulp;
  std::optional<double> rtol;
  std::optional<double> atol;

  bool is_given() const { return max_ulp || rtol || atol; }
  friend bool operator==(const Tolerance&, const Tolerance&) = default;
};

// What a kernel is allowed to do.
struct Contract {
  Tolerance tolerance;

  std::string describe() const;
  friend bool operator==(const Contract&, const Contract&) = default;
};

}  // namespace halfcheck
