#include "ops/common/elementwise.hpp"

#include <cstring>

#include "inputs/values.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/lengths.hpp"
#include "support/parallel.hpp"

namespace halfcheck {
namespace {

// Special values; the ends of any format's range, once saturated; where exponentials overflow or
// vanish in f16 and in f32; the tails of activations; and a few whose results need rounding.
constexpr auto extremes = std::to_array<double>(
    {NAN,  infinity, -infinity, 1e39, -1e39, 0,    -0.0,   1e-46,   -1e-46, 1e20, 1e-20,
     -1e5, 500,      100,       -100, 80,    -80,  20,     -20,     12,     -12,  -5.3,
     1,    -1,       3.3,       0.3,  1.7,   -0.7, 1.3e-3, -1.3e-6, 3e-5,   7.1});
constexpr std::int64_t extreme_count = std::ssize(extremes);

// A length one short of a multiple of this leaves the longest tail at every vector width.
constexpr std::int64_t widest_vector = 16;

double in_range(double value, const FloatFormat& format) {
  if (std::isinf(value) && format.has_infinity()) return value;
  if (value == 0 || std::isnan(value)) return value;
  return std::copysign(std::clamp(std::abs(value), format.min_subnormal(), format.max()), value);
}

// Which extreme a cell holds, and how a second operand is paired with it. Both count from the end,
// from a start that the length sets.
struct Turn {
  double extreme;
  std::int64_t pairing;
};

Turn turn_of(const Cell& cell) {
  const std::int64_t start = cell.cols / widest_vector;
  const std::int64_t from_end = cell.cols - 1 - cell.col;
  return {in_range(extremes.at((start + from_end) % extreme_count), cell.format),
          (start / extreme_count + from_end + from_end / extreme_count) % 4};
}

double ordinary(const Cell& cell) { return full_significand(cell.draw(), cell.format); }

}  // namespace

Pattern extremes_pattern(const std::string& x, const std::string& y) {
  return {"extremes", [=](InputBuilder& in) {
            in.fill(x, [&](const Cell& cell) {
              const auto [extreme, pairing] = turn_of(cell);
              return pairing == 2 && !y.empty() ? ordinary(cell) : extreme;
            });
            if (y.empty()) return;
            in.fill(y, [](const Cell& cell) {
              const auto [extreme, pairing] = turn_of(cell);
              return std::array{ordinary(cell), extreme, extreme, -extreme}.at(pairing);
            });
          }};
}

void add_length_cases(CaseList& list, std::string_view pattern, std::string_view settings,
                      int operands) {
  list.smoke(pattern, "n=1031,{}", settings);
  for (const int n : {0, 1, 7, 8, 33, 255, 256, 257, 4097, 70001}) {
    list.standard(pattern, "n={},{}", n, settings);
  }
  for (const std::int64_t n : swept_lengths(12288)) {
    if (n != 256) list.standard(pattern, "n={},{}", n, settings);
  }
  list.standard(pattern, "n=1024,offset=1,{}", settings);
  list.full(pattern, "n=16777219,{}", settings);

  for (std::int64_t turn = 1; turn <= operands * extreme_count; ++turn) {
    list.standard("extremes", "n={},{}", turn * widest_vector - 1, settings);
  }
  list.standard("extremes", "n=1024,offset=1,{}", settings);
  list.standard("extremes", "n=66047,{}", settings);
  add_large_flat_cases(list, {pattern, "extremes"}, {std::string(settings)});
}

void fill_every_value(InputBuilder& in, const std::string& name) {
  in.fill_bits(name,
               [](const Cell& cell) { return code_at(cell.index, cell.draw(), cell.format); });
}

ElementFunction::ElementFunction(const Tensor& x, Formula formula)
    : x_(x), formula_(std::move(formula)) {
  const FloatFormat& format = format_of(x.dtype());
  const std::int64_t codes = std::int64_t{1} << (8 * size_of(x.dtype()));
  if (format.bits() > 16 || x.size() <= codes) return;
  constexpr std::int64_t part_size = 256;
  table_.resize(codes);
  parallel_for(codes / part_size, [&](std::int64_t part) {
    for (std::int64_t code = part * part_size; code < (part + 1) * part_size; ++code) {
      const Estimate estimate = formula_(decode(code, format));
      table_[code] = {estimate.value, estimate.error};
    }
  });
}

void ElementFunction::read(std::int64_t first, int count, BatchValues& values,
                           BatchValues& errors) const {
  if (table_.empty()) {
    x_.read(first, std::span(values).first(count));
    for (int i = 0; i < count; ++i) {
      const Estimate estimate = formula_(values[i]);
      values[i] = estimate.value;
      errors[i] = estimate.error;
    }
    return;
  }
  const auto look_up = [&, bytes = x_.bytes().data(), table = table_.data()](auto code) {
    for (int i = 0; i < count; ++i) {
      std::memcpy(&code, bytes + (first + i) * sizeof code, sizeof code);
      values[i] = table[code].value;
      errors[i] = table[code].error;
    }
  };
  if (size_of(x_.dtype()) == 1) return look_up(std::uint8_t{});
  look_up(std::uint16_t{});
}

void expect_batches(std::int64_t size, Expectation& expect,
                    const std::function<void(std::int64_t, int, Results&)>& describe) {
  expect.ranges(size, 1, size, [&](std::int64_t first, std::int64_t end, Results& results) {
    for (; first < end; first += Batch::capacity) {
      describe(first, static_cast<int>(std::min<std::int64_t>(end - first, Batch::capacity)),
               results);
    }
  });
}

}  // namespace halfcheck
