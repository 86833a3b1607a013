#include "bounds/expectation.hpp"
#include "bounds/functions.hpp"
#include "inputs/values.hpp"
#include "ops/case_list.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/lengths.hpp"
#include "ops/families/families.hpp"
#include "ops/input_builder.hpp"
#include "support/errors.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// base^(-2i / dim), through a logarithm as __powf takes it, or as the reciprocal of such a power.
std::vector<Estimate> frequencies(double base, std::int64_t dim) {
  std::vector<Estimate> all;
  for (std::int64_t i = 0; i < dim; i += 2) {
    const Estimate share = exact(static_cast<double>(i)) / exact(static_cast<double>(dim));
    all.push_back(exact(1) / exp(log(constant(base)) * share));
  }
  return all;
}

// The rotations of a run of positions, for each element: out = x * cosine + partner * sine.
struct Rotations {
  std::vector<double> cosine;
  std::vector<double> sine;
  std::vector<double> cosine_error;
  std::vector<double> sine_error;

  explicit Rotations(std::int64_t size)
      : cosine(size), sine(size), cosine_error(size), sine_error(size) {}

  // __sinf and __cosf first scale the angle to turns, which costs 1.5 ulp of it, and are then
  // within 2^-21.19. An angle that is off by d moves a sine by at most d (|cos| + d / 2). Rounding
  // the product and the sum adds 2 ulp.
  void set(std::int64_t first, std::int64_t second, const Estimate& angle) {
    const double off = angle.error + 1.5 * f32_ulp * angle.largest();
    const double c = std::cos(angle.value);
    const double s = std::sin(angle.value);
    const auto error = [off](double own, double other) {
      const double moved = std::min(off * (std::abs(other) + off / 2), 2.0) + 4.18e-7;
      return moved + 2 * f32_ulp * (std::abs(own) + moved);
    };
    cosine[first] = cosine[second] = c;
    sine[first] = -s;
    sine[second] = s;
    cosine_error[first] = cosine_error[second] = error(c, s);
    sine_error[first] = sine_error[second] = error(s, c);
  }

  // The error is infinite where an infinity meets a factor that may be zero or of either sign, or a
  // product that may overflow, as in finite(), and so make NaN of it.
  Estimate special(std::int64_t i, double x, double partner) const {
    const double value = x * cosine[i] + partner * sine[i];
    const auto is_in_doubt = [](double operand, double factor, double error) {
      if (!std::isfinite(operand)) return std::abs(factor) <= error;
      return std::abs(operand) * (std::abs(factor) + error) > formats::f32.max();
    };
    const bool is_open =
        is_in_doubt(x, cosine[i], cosine_error[i]) || is_in_doubt(partner, sine[i], sine_error[i]);
    return is_open ? unjudged(value) : exact(value);
  }

  // Each product may underflow. One may overflow too, since a cosine or sine may come out above 1.
  Estimate finite(std::int64_t i, double x, double partner) const {
    const double own = std::abs(x) * cosine_error[i];
    const double other = std::abs(partner) * sine_error[i];
    const double largest =
        std::max(std::abs(x * cosine[i]) + own, std::abs(partner * sine[i]) + other);
    const double error = own + other + 2 * formats::f32.min_subnormal();
    constexpr double f32_max = formats::f32.max();
    return {x * cosine[i] + partner * sine[i], largest > f32_max ? infinity : error};
  }
};

HALFCHECK_VECTORISED
void push_rotated(const Rotations& rotations, std::span<const double> x, std::span<double> partners,
                  std::int64_t dim, bool interleaved, Results& results) {
  const std::int64_t size = std::ssize(x);
  const std::int64_t gap = interleaved ? 1 : dim / 2;
  for (std::int64_t start = 0; start < size; start += 2 * gap) {
    if (interleaved) {
      partners[start] = x[start + 1];
      partners[start + 1] = x[start];
    } else {
      std::copy_n(&x[start + gap], gap, &partners[start]);
      std::copy_n(&x[start], gap, &partners[start + gap]);
    }
  }
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (std::int64_t i = 0; i < size; ++i) total += x[i];
  if (std::isfinite(total)) {
    results.push_each(size, [&](std::int64_t i) { return rotations.finite(i, x[i], partners[i]); });
    return;
  }
  for (std::int64_t i = 0; i < size; ++i) {
    results.push(std::isfinite(x[i] + partners[i]) ? rotations.finite(i, x[i], partners[i])
                                                   : rotations.special(i, x[i], partners[i]));
  }
}

// A part is a run of positions in a group of heads, which share its sines.
void reference(const Problem& problem, Expectation& expect) {
  const Tensor& x = problem.input("x");
  if (x.size() == 0) return;
  const std::int64_t len = problem.integer("len");
  const std::int64_t dim = problem.integer("dim");
  const std::int64_t heads = x.size() / (len * dim);
  const bool interleaved = problem.flag("interleaved");
  const std::vector<Estimate> rates = frequencies(problem.real("base"), dim);
  const std::int64_t run = std::clamp<std::int64_t>(4096 / dim, 1, len);
  const std::int64_t runs = (len + run - 1) / run;
  const std::int64_t group = std::max<std::int64_t>((1 << 20) / (run * dim), 1);
  expect.parts(runs * ((heads + group - 1) / group), [&](std::int64_t part, Results& results) {
    const std::int64_t first = part % runs * run;
    const std::int64_t count = std::min(run, len - first);
    Rotations rotations(count * dim);
    for (std::int64_t row = 0; row < count; ++row) {
      const Estimate position = constant(problem.input("positions").at(first + row));
      for (std::int64_t i = 0; i < dim / 2; ++i) {
        const std::int64_t at = row * dim + (interleaved ? 2 * i : i);
        rotations.set(at, at + (interleaved ? 1 : dim / 2), position * rates[i]);
      }
    }
    std::vector<double> values(count * dim);
    std::vector<double> partners(count * dim);
    const std::int64_t first_head = part / runs * group;
    for (std::int64_t head = first_head; head < std::min(first_head + group, heads); ++head) {
      x.read((head * len + first) * dim, values);
      results.seek((head * len + first) * dim);
      push_rotated(rotations, values, partners, dim, interleaved, results);
    }
  });
}

Pattern pattern(std::string name, CellValue position, CellValue value) {
  return {std::move(name),
          [position = std::move(position), value = std::move(value)](InputBuilder& in) {
            in.fill("positions", position);
            in.fill("x", value);
          }};
}

std::vector<Pattern> patterns() {
  const CellValue in_order = [](const Cell& cell) { return static_cast<double>(cell.index); };
  const CellValue near = [](const Cell& cell) {
    return static_cast<double>(cell.draw().below(40));
  };
  // Odd, and in each binade up to 2^17 in turn, so that any narrower type changes some.
  const CellValue far = [](const Cell& cell) {
    const std::int64_t binade = std::int64_t{1} << (17 - cell.index % 12);
    return static_cast<double>((binade + cell.draw().below(binade)) | 1);
  };
  return {
      pattern("normal", in_order, normal_cell),
      pattern("far_positions", far, normal_cell),
      pattern("wide_range", near,
              [](const Cell& cell) {
                return normal_cell(cell) * any_scale(cell.row_draw(), cell.format, 2);
              }),
      pattern("special_pairs", near,
              [](const Cell& cell) {
                const std::vector<double> values = special_values(cell.format);
                return values[cell.draw().below(std::ssize(values))];
              }),
  };
}

void cases(CaseList& list) {
  for (const std::string_view layout : {"", ",interleaved=true"}) {
    list.smoke("normal", "batch=2,heads=3,len=17,dim=16{}", layout);
    list.smoke("far_positions", "batch=1,heads=2,len=36,dim=64{}", layout);
    for (const int dim : {2, 6, 30, 34, 64, 80, 128, 130, 256, 2050}) {
      list.standard("wide_range", "batch=2,heads=2,len=7,dim={}{}", dim, layout);
      list.standard("far_positions", "batch=1,heads=1,len=13,dim={}{}", dim, layout);
    }
    for (const std::string_view more : {",base=500000", ",base=100.5", ",index=i32", ",offset=1"}) {
      list.standard("wide_range", "batch=2,heads=2,len=9,dim=32{}{}", more, layout);
      list.standard("far_positions", "batch=2,heads=2,len=24,dim=32{}{}", more, layout);
    }
    // Kernels take vectors from each half of a row.
    for (const std::int64_t half : swept_lengths(304)) {
      list.standard("normal", "batch=1,heads=2,len=3,dim={}{}", 2 * half, layout);
    }
    list.standard("special_pairs", "batch=1,heads=4,len=33,dim=18{}", layout);
    list.standard("far_positions", "batch=8,heads=4,len=1,dim=128{}", layout);
    list.standard("normal", "batch=1,heads=2,len=2051,dim=16{}", layout);
    list.standard("normal", "batch=1,heads=1,len=65537,dim=4{}", layout);
    list.standard("wide_range", "batch=65537,heads=1,len=1,dim=2{}", layout);
    list.standard("wide_range", "batch=1,heads=65537,len=1,dim=2{}", layout);
    list.standard("wide_range", "batch=1,heads=1,len=2,dim=65538{}", layout);
    list.full("normal", "batch=1,heads=32,len=8192,dim=128{}", layout);
  }
  list.standard("normal", "batch=2,heads=2,len=0,dim=8");
  add_large_cases(
      list, {.patterns = {"normal", "far_positions", "special_pairs"},
             .shapes = {"batch=2,heads=16,len=272,dim=128", "batch=3,heads=13,len=269,dim=106"},
             .options = {"", "interleaved=true", "base=500000,index=i32"},
             .other_shapes = {"batch=272,heads=32,len=1,dim=128"}});
}

}  // namespace

std::vector<Op> rope_ops() {
  return {{
      .name = "rope",
      .meaning = "Rotates pair i of each row by positions[row] * base^(-2i / dim). The pair is "
                 "elements i and i + dim / 2, or 2i and 2i + 1 if interleaved.",
      .baseline = "Frequencies, angles, their sines and cosines, and the rotation, all in f32.",
      .dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2},
      .dimensions = {{"batch", 1}, {"heads", 4}, {"len", 128}, {"dim", 64}},
      .inputs = {{"x", {"*batch", "heads", "len", "dim"}}, {"positions", {"len"}, Role::index}},
      .attributes = {{"base", Attribute::Kind::real, 10000.0},
                     {"interleaved", Attribute::Kind::flag, false}},
      .outputs = {{"out", {"*batch", "heads", "len", "dim"}}},
      .patterns = patterns(),
      .cases = cases,
      .check_case =
          [](const Case& recipe) {
            if (recipe.integer("dim") % 2 != 0) throw InputError("rope needs an even dim");
            if (recipe.real("base") <= 0) throw InputError("base must be positive");
          },
      .reference = reference,
      .formula = formula::Formula({"frequency = base ** (-arange(0, dim, 2) / dim)",
                                   "angle = positions[:, None] * frequency", "cosine = cos(angle)",
                                   "sine = sin(angle)",
                                   "u = x[..., 0::2] if interleaved else x[..., :dim // 2]",
                                   "v = x[..., 1::2] if interleaved else x[..., dim // 2:]",
                                   "turned = [u * cosine - v * sine, v * cosine + u * sine]",
                                   "pairs = stack(turned, -1 if interleaved else -2)",
                                   "out = reshape(pairs, batch, heads, len, dim)"}),
  }};
}

}  // namespace halfcheck
