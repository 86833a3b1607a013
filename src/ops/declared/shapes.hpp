#pragma once

#include "ops/declared/derived_cases.hpp"

namespace halfcheck {

// Limits on Shapes::load().
inline constexpr double light_load = 1 << 17;
inline constexpr double heavy_load = 1 << 24;

// Whether an extent of an operand's shape names a dimension.
bool depends_on(const std::string& extent, const std::string& dimension);

// Finds extents that an op takes and that are cheap enough to run.
class Shapes {
 public:
  explicit Shapes(const CaseHints& hints) : hints_(hints) {}

  // In bytes, or in work that takes about as long on the emulator. Infinite for an invalid case.
  double load(const Case& recipe);
  bool is_valid(const Case& recipe) { return std::isfinite(load(recipe)); }

  // The first valid case from this extent up. Other dimensions grow if indices need the room.
  std::optional<Case> with(const Case& recipe, const std::string& dimension, std::int64_t extent);
  // With dimensions other than `kept` halved until it is light, or until none can be.
  Case lightened(Case recipe, const std::string& kept = "");
  // With dimensions other than `kept` doubled in turn while the load allows: the rows' widths up to
  // `width`, and the others up to `rows`.
  Case grown(Case recipe, std::int64_t rows, std::int64_t width, const std::string& kept = "",
             double most_load = heavy_load);
  // With each extent moved up to the next one that is valid, if that is near. One at its limit
  // moves down.
  Case ragged(Case recipe);

  // Whether it is the last axis of an input that holds rows of floats.
  static bool is_width(const Case& recipe, const std::string& dimension);
  std::int64_t largest(const std::string& dimension) const;

 private:
  bool make_room(Case& recipe, const std::string& kept) const;
  std::optional<Case> exactly(Case recipe, const std::string& dimension, std::int64_t extent);

  const CaseHints& hints_;
  std::map<std::string, double> loads_;
};

}  // namespace halfcheck
