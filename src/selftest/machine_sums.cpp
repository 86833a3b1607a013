#include <array>
#include <numeric>

#include "selftest/machine.hpp"
#include "support/vectorised.hpp"

// Throughout, `b` holds the terms' factors, and is empty for a plain sum.
namespace halfcheck {
namespace {

float toward_zero(double x) {
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) >> 29 << 29));
}

double binade(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & 0x7FFULL << 52);
}

double larger(double x, double y) { return x > y ? x : y; }

// One function serves a single sum, where T is float, and Lanes of them.
template <class T>
constexpr std::size_t lane_count = std::same_as<T, Lanes> ? std::tuple_size_v<Lanes> : 1;

float lane(float x, std::size_t /*i*/) { return x; }
float lane(const Lanes& x, std::size_t i) { return x[i]; }

template <class T, class Function, class... Operands>
T each_lane(Function function, const Operands&... operands) {
  std::array<float, lane_count<T>> results;
#pragma omp simd
  for (std::size_t i = 0; i < lane_count<T>; ++i) results[i] = function(lane(operands, i)...);
  return std::bit_cast<T>(results);
}

template <class T, class Term, class Add>
T serial(std::size_t n, Term term, Add add) {
  T total{};
  for (std::size_t i = 0; i < n; ++i) total = each_lane<T>(add, total, term(i));
  return total;
}

// Neighbours join in pairs, those in fours, and so on, as the carries of a binary counter do.
template <class T, class Term, class Add>
T tree(std::size_t n, Term term, Add add) {
  std::array<T, 64> waiting;
  int depth = 0;
  for (std::size_t i = 0; i < n; ++i) {
    T sum = each_lane<T>(add, 0.0F, term(i));
    for (int carries = i + 1 < n ? std::countr_one(i) : depth; carries > 0; --carries)
      sum = each_lane<T>(add, waiting[--depth], sum);
    waiting[depth++] = sum;
  }
  return n > 0 ? waiting[0] : T{};
}

template <class T, class Term, class Add>
T strided(std::size_t n, Term term, Add add) {
  std::array<T, 32> sums{};
  for (std::size_t i = 0; i < n; ++i) sums[i % 32] = each_lane<T>(add, sums[i % 32], term(i));
  for (std::size_t reach = std::bit_ceil(std::min(n, sums.size())) / 2; reach > 0; reach /= 2) {
    for (std::size_t i = 0; i < reach; ++i) sums[i] = each_lane<T>(add, sums[i], sums[i + reach]);
  }
  return sums[0];
}

template <class T, class Term, class Add>
T shuffled(std::size_t n, Term term, Add add) {
  std::size_t step = n * 618 / 1000;
  while (std::gcd(step, n) > 1) ++step;
  std::size_t place = 0;
  const auto next = [&](std::size_t) {
    place += step - (place + step >= n ? n : 0);
    return term(place);
  };
  return serial<T>(n, next, add);
}

template <class T, class Term>
T kahan(std::size_t n, Term term, bool guards_infinity) {
  const auto lost_in = [=](float total, float corrected, float next) {
    return guards_infinity && !std::isfinite(next) ? 0 : (next - total) - corrected;
  };
  T total{};
  T lost{};
  for (std::size_t i = 0; i < n; ++i) {
    const T corrected = each_lane<T>(std::minus<>(), term(i), lost);
    const T next = each_lane<T>(std::plus<>(), total, corrected);
    lost = each_lane<T>(lost_in, total, corrected, next);
    total = next;
  }
  return total;
}

template <class T, class Term, class Add>
T ordered(Order order, std::size_t n, Term term, Add add) {
  switch (order) {
    case Order::tree: return tree<T>(n, term, add);
    case Order::strided: return strided<T>(n, term, add);
    case Order::shuffled: return shuffled<T>(n, term, add);
    case Order::truncating:
      return serial<T>(n, term, [](double total, double x) { return toward_zero(total + x); });
    case Order::kahan:
    case Order::naive_kahan: return kahan<T>(n, term, order == Order::kahan);
    default: return serial<T>(n, term, add);
  }
}

// Products are exact and not normalised, and a subnormal factor has the smallest normal exponent.
template <class T>
T tensor_core(FloatSpan a, std::span<const T> b, double min_normal) {
  constexpr std::size_t block = 8;
  constexpr std::size_t lanes = lane_count<T>;
  using Wide = std::array<double, lanes>;
  const T ones = each_lane<T>([] { return 1.0F; });
  const double least = b.empty() ? 0 : min_normal;
  std::array<float, lanes> total{};
  for (std::size_t first = 0; first < a.size(); first += block) {
    const std::size_t count = std::min(block, a.size() - first);
    std::array<Wide, block + 1> terms;
    Wide largest;
    Wide plain;
#pragma omp simd
    for (std::size_t j = 0; j < lanes; ++j)
      largest[j] = binade(plain[j] = terms[count][j] = total[j]);
    for (std::size_t i = 0; i < count; ++i) {
      const double x = a[first + i];
      const double exponent = larger(binade(x), least);
      const T factors = b.empty() ? ones : b[first + i];
#pragma omp simd
      for (std::size_t j = 0; j < lanes; ++j) {
        const double factor = lane(factors, j);
        const double scale = exponent * larger(binade(factor), least);
        plain[j] += terms[i][j] = x * factor;
        largest[j] = larger(x * factor != 0 ? scale : 0, largest[j]);
      }
    }
    Wide per_unit;
    Wide units{};
#pragma omp simd
    for (std::size_t j = 0; j < lanes; ++j) per_unit[j] = 0x1p24 / largest[j];
    for (std::size_t i = 0; i <= count; ++i) {
#pragma omp simd
      for (std::size_t j = 0; j < lanes; ++j) units[j] += std::trunc(terms[i][j] * per_unit[j]);
    }
#pragma omp simd
    for (std::size_t j = 0; j < lanes; ++j) {
      const double aligned = units[j] * largest[j] * 0x1p-24;
      total[j] = toward_zero(std::isfinite(aligned) ? aligned : plain[j]);
    }
  }
  return std::bit_cast<T>(total);
}

// The places that a kernel with this fault reads.
std::vector<std::size_t> places_read(Terms fault, FloatSpan terms) {
  const std::size_t n = terms.size();
  std::vector<std::size_t> places(n);
  std::iota(places.begin(), places.end(), 0);
  if (n == 0) return places;
  switch (fault) {
    case Terms::tail_lost: places.resize(n - n % 8); break;
    case Terms::last_lost: places.pop_back(); break;
    case Terms::first_doubled: places.push_back(0); break;
    case Terms::tail_doubled:
      for (std::size_t i = n - 8; n > 8 && places.size() % 8 != 0; ++i) places.push_back(i);
      break;
    case Terms::lost_past_65535: places.resize(std::min<std::size_t>(n, 65535)); break;
    case Terms::wrapped_at_65536:
      for (std::size_t& place : places) place %= 65536;
      break;
    default: std::erase_if(places, [&](std::size_t i) { return std::isnan(terms[i]); });
  }
  return places;
}

template <class T>
std::vector<T> picked(std::span<const T> values, const std::vector<std::size_t>& places) {
  if (values.empty()) return {};
  std::vector<T> chosen(places.size());
  std::ranges::transform(places, chosen.begin(), [&](std::size_t i) { return values[i]; });
  return chosen;
}

}  // namespace

std::vector<Lanes> interleaved(FloatSpan rows, std::int64_t length) {
  constexpr auto width = static_cast<std::int64_t>(lane_count<Lanes>);
  const std::int64_t count = length > 0 ? std::ssize(rows) / length : 0;
  std::vector<Lanes> panels((count + width - 1) / width * length);
  for (std::int64_t row = 0; row < count; ++row) {
    for (std::int64_t i = 0; i < length; ++i)
      panels[row / width * length + i][row % width] = rows[row * length + i];
  }
  return panels;
}

template <class T>
T Machine::with_terms_read(FloatSpan a, std::span<const T> b) const {
  if (a.empty()) return {};
  if (math_.terms == Terms::all) return in_blocks(a, b);
  if (math_.terms == Terms::terms_clamped || math_.terms == Terms::factors_clamped) {
    const T total = in_blocks(a, b);
    const auto add_masked = [](float sum, float copy) { return sum + 0 * copy; };
    if (a.size() % 8 == 0) return total;
    if (math_.terms == Terms::terms_clamped) return each_lane<T>(add_masked, total, a.back());
    return b.empty() ? total : each_lane<T>(add_masked, total, b.back());
  }
  const std::vector<std::size_t> places = places_read(math_.terms, a);
  return in_blocks<T>(picked(a, places), picked(b, places));
}

template <class T>
T Machine::in_blocks(FloatSpan a, std::span<const T> b) const {
  if (math_.block == 0) return in_order(a, b);
  const std::int64_t n = std::ssize(a);
  const std::int64_t block = math_.block > 0 ? math_.block : (n - math_.block - 1) / -math_.block;
  const auto join = [&](float total, float part) {
    return narrow(total + narrow(part, math_.partials), math_.carry);
  };
  T total{};
  for (std::int64_t first = 0; first < n; first += block) {
    const std::int64_t length = std::min(block, n - first);
    const T part = in_order(a.subspan(first, length), b.empty() ? b : b.subspan(first, length));
    total = each_lane<T>(join, total, part);
  }
  return total;
}

template <class T>
T Machine::in_order(FloatSpan a, std::span<const T> b) const {
  if (math_.order == Order::tensor_core) return tensor_core(a, b, format_.min_normal());
  const auto run = [&](auto product, auto add) {
    if (b.empty())
      return ordered<T>(math_.order, a.size(), [a](std::size_t i) { return a[i]; }, add);
    const auto term = [=](std::size_t i) { return each_lane<T>(product, a[i], b[i]); };
    return ordered<T>(math_.order, a.size(), term, add);
  };
  if (math_.accumulator == Narrow::none && math_.products == Narrow::none)
    return run(std::multiplies<>(), std::plus<>());
  return run([&](float x, float y) { return multiply(x, y); },
             [&](float x, float y) { return narrow(x + y, math_.accumulator); });
}

float Machine::dot(FloatSpan a, FloatSpan b) const { return with_terms_read(a, b); }

HALFCHECK_VECTORISED
Lanes Machine::dot(FloatSpan a, LaneSpan b) const { return with_terms_read(a, b); }

}  // namespace halfcheck
