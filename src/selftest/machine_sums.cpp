#include <array>
#include <numeric>

#include "selftest/machine.hpp"

// Throughout, `b` holds the terms' factors, and is empty for a plain sum.
namespace halfcheck {
namespace {

float toward_zero(double x) {
  if (!std::isfinite(x)) return static_cast<float>(x);
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) >> 29 << 29));
}

double binade(double x) {
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & 0x7FFULL << 52);
}

template <class Term, class Add>
float serial(std::size_t first, std::size_t end, Term term, Add add) {
  float total = 0;
  for (std::size_t i = first; i < end; ++i) total = add(total, term(i));
  return total;
}

template <class Term, class Add>
float tree(std::size_t first, std::size_t end, Term term, Add add) {
  if (end - first <= 2) return serial(first, end, term, add);
  const std::size_t middle = first + std::bit_floor(end - first - 1);
  return add(tree(first, middle, term, add), tree(middle, end, term, add));
}

template <class Term, class Add>
float strided(std::size_t n, Term term, Add add) {
  std::array<float, 32> lanes{};
  for (std::size_t i = 0; i < n; ++i) lanes[i % 32] = add(lanes[i % 32], term(i));
  for (std::size_t reach = std::bit_ceil(std::min(n, lanes.size())) / 2; reach > 0; reach /= 2) {
    for (std::size_t i = 0; i < reach; ++i) lanes[i] = add(lanes[i], lanes[i + reach]);
  }
  return lanes[0];
}

template <class Term, class Add>
float shuffled(std::size_t n, Term term, Add add) {
  std::size_t step = n * 618 / 1000;
  while (std::gcd(step, n) > 1) ++step;
  std::size_t place = 0;
  const auto next = [&](std::size_t) {
    place += step - (place + step >= n ? n : 0);
    return term(place);
  };
  return serial(0, n, next, add);
}

template <class Term>
float kahan(std::size_t n, Term term, bool guards_infinity) {
  float lost = 0;
  return serial(0, n, term, [&](float total, float x) {
    const float corrected = x - lost;
    const float next = total + corrected;
    lost = guards_infinity && !std::isfinite(next) ? 0 : (next - total) - corrected;
    return next;
  });
}

template <class Term, class Add>
float ordered(Order order, std::size_t n, Term term, Add add) {
  switch (order) {
    case Order::tree: return tree(0, n, term, add);
    case Order::strided: return strided(n, term, add);
    case Order::shuffled: return shuffled(n, term, add);
    case Order::truncating:
      return serial(0, n, term, [](double total, double x) { return toward_zero(total + x); });
    case Order::kahan:
    case Order::naive_kahan: return kahan(n, term, order == Order::kahan);
    default: return serial(0, n, term, add);
  }
}

// Products are exact and not normalised, and a subnormal factor has the smallest normal exponent.
float tensor_core(FloatSpan a, FloatSpan b, double min_normal) {
  const auto exponent = [=](double x) { return std::max(binade(x), min_normal); };
  float total = 0;
  for (std::size_t first = 0; first < a.size(); first += 8) {
    std::array<double, 9> terms{total};
    double largest = binade(total);
    double plain = total;
    for (std::size_t i = first; i < std::min(first + 8, a.size()); ++i) {
      const double term = b.empty() ? a[i] : double{a[i]} * b[i];
      const double scale = b.empty() ? binade(term) : exponent(a[i]) * exponent(b[i]);
      largest = std::max(largest, term != 0 ? scale : 0);
      terms[1 + i - first] = term;
      plain += term;
    }
    if (std::isfinite(plain) && largest > 0) {
      const double per_unit = 0x1p24 / largest;
      std::int64_t units = 0;
      for (const double term : terms) units += static_cast<std::int64_t>(term * per_unit);
      plain = static_cast<double>(units) * largest * 0x1p-24;
    }
    total = toward_zero(plain);
  }
  return total;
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

Floats picked(FloatSpan values, const std::vector<std::size_t>& places) {
  if (values.empty()) return {};
  Floats chosen(places.size());
  std::ranges::transform(places, chosen.begin(), [&](std::size_t i) { return values[i]; });
  return chosen;
}

}  // namespace

float Machine::dot(FloatSpan a, FloatSpan b) const {
  if (a.empty()) return 0;
  if (math_.terms == Terms::all) return in_blocks(a, b);
  const std::vector<std::size_t> places = places_read(math_.terms, a);
  return in_blocks(picked(a, places), picked(b, places));
}

float Machine::in_blocks(FloatSpan a, FloatSpan b) const {
  if (math_.block == 0) return in_order(a, b);
  const std::int64_t n = std::ssize(a);
  const std::int64_t block = math_.block > 0 ? math_.block : (n - math_.block - 1) / -math_.block;
  float total = 0;
  for (std::int64_t first = 0; first < n; first += block) {
    const std::int64_t length = std::min(block, n - first);
    const float part = in_order(a.subspan(first, length), b.empty() ? b : b.subspan(first, length));
    total = narrow(total + narrow(part, math_.partials), math_.carry);
  }
  return total;
}

float Machine::in_order(FloatSpan a, FloatSpan b) const {
  if (math_.order == Order::tensor_core) return tensor_core(a, b, format_.min_normal());
  const auto run = [&](auto term, auto add) { return ordered(math_.order, a.size(), term, add); };
  if (math_.accumulator != Narrow::none || math_.products != Narrow::none) {
    return run([&](std::size_t i) { return b.empty() ? a[i] : multiply(a[i], b[i]); },
               [&](float x, float y) { return narrow(x + y, math_.accumulator); });
  }
  if (b.empty()) return run([a](std::size_t i) { return a[i]; }, std::plus<>());
  return run([a, b](std::size_t i) { return a[i] * b[i]; }, std::plus<>());
}

}  // namespace halfcheck
