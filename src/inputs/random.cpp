#include "inputs/random.hpp"

#include <Random123/philox.h>

#include <bit>

namespace halfcheck {

Random Random::stream(std::string_view name) const {
  Random derived = *this;
  for (const char letter : name) {
    const Draw draw = derived.at(static_cast<unsigned char>(letter), -1);
    derived.key_ = std::uint64_t{draw.words[0]} << 32 | draw.words[1];
  }
  return derived;
}

Draw Random::at(std::int64_t index, std::int64_t lane) const {
  using Philox =
      r123::Philox4x32_R<7>;  // The fewest rounds that its authors found to pass BigCrush.
  const auto counter = std::bit_cast<Philox::ctr_type>(std::array{index, lane});
  return std::bit_cast<Draw>(Philox()(counter, std::bit_cast<Philox::key_type>(key_)));
}

}  // namespace halfcheck
