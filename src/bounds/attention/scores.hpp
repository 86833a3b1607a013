#pragma once

#include <array>
#include <memory>

#include "bounds/attention/memory.hpp"

// The scores of a block of queries, and their errors.
namespace halfcheck::attention {

// One value for each query of a block.
using Lanes = std::array<double, widest_strip>;

inline constexpr std::int64_t key_chunk = 64;

// A block of queries, each of which is one column, or lane, of a matrix with a row for each key.
// Spare lanes repeat the last query.
struct Strip {
  Strip() = default;
  Strip(const Attention& attention, const Attention::Queries& queries, std::int64_t lanes);

  // The keys that a lane sees, from the first run that ends after `key`.
  std::span<const Run> runs_from(std::int64_t lane, std::int64_t key) const;
  std::int64_t place(std::int64_t key) const { return (key - first_key) * width; }

  const Memory* memory = nullptr;
  std::int64_t first_row = 0;
  std::int64_t count = 0;
  std::int64_t width = 0;
  std::int64_t first_key = 0;  // A multiple of `key_chunk`.
  std::int64_t end_key = 0;
  std::array<std::span<const Run>, widest_strip> runs;
  Lanes first{}, end{}, seen{};  // Of each lane's keys.
};

// About each query's scaled scores.
struct ScoreFacts {
  Lanes terms;               // At least the keys whose weight may be nonzero.
  Lanes largest_size;        // Of m, among those keys.
  Lanes largest_error;       // Among those keys.
  Lanes largest_seen_error;  // Among all that may lead.
  Lanes further_drift;       // sum(weight * the drift beyond a quarter of the score's error)
  Lanes is_open;             // 1 if a score may overflow or is unjudged, or a masked one is NaN.
};

class Scores {
 public:
  static std::unique_ptr<Scores> of(const Attention& attention, const Strip& strip);
  virtual ~Scores() = default;

  // Writes the unscaled scores of the strip's keys, seen or not. The rest is about these.
  virtual void find(double* scores) = 0;
  // `weights` are relative to each query's largest, and `top` is its score.
  virtual ScoreFacts facts(const double* weights, const Lanes& top) = 0;

  // Whether errors() can give a looser bound much faster.
  virtual bool has_quick_errors() const = 0;
  // Writes the errors of some keys' scaled scores.
  virtual void errors(std::int64_t first, std::int64_t count, bool is_quick, double* out) = 0;
  // For each key, at least how many have the same scores.
  virtual std::span<const double> copies() const = 0;
  virtual bool is_exact(std::int64_t lane, std::int64_t key) const = 0;
};

}  // namespace halfcheck::attention
