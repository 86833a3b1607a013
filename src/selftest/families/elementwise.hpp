#pragma once

#include "selftest/tweaks.hpp"

// Variants of ops on one element at a time.
namespace halfcheck {

// One element's operands, and the arithmetic to use on them.
struct Lane {
  const Machine& m;
  float x;
  float y;
  float alpha;
};

using LaneFormula = float (*)(const Lane&);

struct ElementSwitches {
  Arithmetic math;
  LaneFormula formula = nullptr;  // In place of the op's plain one.
  std::int64_t tail_of = 0;       // If set, only the tail after whole vectors this wide differs.
  bool short_index = false;       // Inputs are read at a 16-bit index.
};

class ElementVariants : public VariantList<ElementSwitches> {
 public:
  // Starts with the sound variants and the faults of layout that all such ops have. `plain_for`
  // serves an op whose formula depends on an attribute.
  ElementVariants(std::string_view op, LaneFormula plain,
                  LaneFormula (*plain_for)(const Problem&) = nullptr);

  // With each skew of the intrinsics.
  void sound_form(const std::string& name, LaneFormula formula, const std::string& when = "");
  // Everywhere, and then in a scalar tail alone.
  void faulty_form(const std::string& name, Fault fault, LaneFormula formula,
                   const Traits& traits = {});
  // Wrong rounding, and operands narrowed as they are loaded.
  void add_precision_faults(const std::string& when = "");
};

}  // namespace halfcheck
