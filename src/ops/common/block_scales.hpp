#pragma once

#include <fmt/format.h>

#include "ops/declared/distribution.hpp"
#include "support/errors.hpp"

// What ops share whose rows have a scale for each block of elements.
namespace halfcheck {

// Scales then lie as cuBLAS wants them: padded to tiles of 128 rows and 4 blocks, in which rows
// that are 32 apart lie side by side.
inline const Attribute swizzled_flag = {"swizzled", Attribute::Kind::flag, false};

inline std::vector<std::string> scale_shape(const std::string& rows, const std::string& blocks) {
  return {fmt::format("swizzled ? cdiv({0}, 128) * 128 : {0}", rows),
          fmt::format("swizzled ? cdiv({0}, 4) * 4 : {0}", blocks)};
}

// An expression for `scales`, which may be swizzled, as [rows, blocks].
inline std::string unswizzled(const std::string& scales, const std::string& rows,
                              const std::string& blocks) {
  return fmt::format(
      "reshape(permute(reshape({0}, {3}, {4}, 32, 4, 4), 0, 3, 2, 1, 4), 128 * {3}, 4 * {4})"
      "[:{1}, :{2}] if swizzled else {0}",
      scales, rows, blocks, "((" + rows + " + 127) // 128)", "((" + blocks + " + 3) // 4)");
}

// `length` is a number, or the name of one.
inline void require_whole_blocks(const Case& recipe, std::string_view dimension,
                                 const std::string& length) {
  const std::int64_t count = recipe.has(length) ? recipe.integer(length) : std::stoll(length);
  if (count < 1) throw InputError(length + " must be at least 1");
  if (recipe.integer(dimension) % count != 0)
    throw InputError(fmt::format("{} must be a multiple of {}", dimension, count));
}

inline Distribution uniform_between(double low, double high) {
  return {Distribution::Kind::uniform,
          {{"low", fmt::to_string(low)}, {"high", fmt::to_string(high)}}};
}

}  // namespace halfcheck
