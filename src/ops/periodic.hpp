#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/case.hpp"
#include "tensor/repeated_tensor.hpp"

// The pattern for tensors of over 2^31 elements. Its inputs repeat those of a small case, the tile,
// along one dimension. So any part of them can be made when it is read, and any part of the output
// can be judged by the tile's reference.
namespace halfcheck {

// The first elements that 32-bit offsets cannot reach.
inline constexpr std::int64_t signed_offset_limit = std::int64_t{1} << 31;
inline constexpr std::int64_t unsigned_offset_limit = std::int64_t{1} << 32;

// The limit that a tensor of this size is there to test: the higher one, if it passes both.
constexpr std::int64_t offset_limit_for(std::int64_t elements) {
  return elements > unsigned_offset_limit ? unsigned_offset_limit : signed_offset_limit;
}

Pattern periodic_pattern();
bool is_periodic(const Case& recipe);

// The elements of a case's largest tensor.
std::int64_t largest_tensor(const Case& recipe);

// The dimensions along which an op's inputs can repeat.
std::vector<std::string> repeatable_dimensions(const Op& op);

struct PeriodicProblem : Case {
  // How the main output follows from the tile's.
  enum class Output : std::uint8_t {
    repeats,      // Or is the same, if it lacks the dimension.
    last_period,  // Only there do indices point. The rest repeats the output of `idle`.
    unrelated,    // As a sum over the dimension is.
  };

  PeriodicProblem(const Case& recipe, std::uint64_t seed);

  // Whether the tile's reference tells what this output holds.
  bool follows_tile(std::string_view name) const;

  Problem tile;
  std::optional<Problem> idle;  // The tile with nothing to add.
  Output output = Output::repeats;
  std::map<std::string, RepeatedTensor, std::less<>> inputs;
};

}  // namespace halfcheck
