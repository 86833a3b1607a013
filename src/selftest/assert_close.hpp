#pragma once

#include "bounds/estimate.hpp"
#include "selftest/variant.hpp"

namespace halfcheck {

// The usual test, for comparison: torch.testing.assert_close at its default tolerances, on random
// normal inputs of the op's typical shape, against the f64 reference rounded to the dtype.
class AssertClose {
 public:
  // Takes the attributes and optional inputs of `like`, whose op must have a reference.
  AssertClose(const Case& like, std::uint64_t seed);

  // The case that it runs for `like`.
  static Case typical(const Case& like);

  // In each output that the variant gives.
  bool passes(const Variant& variant);

 private:
  const std::vector<Estimate>& wanted(const std::string& output);

  Problem problem_;
  std::map<std::string, std::vector<Estimate>> wanted_;
};

// |got - want| <= atol + rtol * |want|, and with equal_nan. Other dtypes must be equal.
bool is_close(double got, double want, DType dtype);

}  // namespace halfcheck
