#include "report/html_charts.hpp"

#include <algorithm>
#include <cmath>

#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// The plot's edges, in a picture of 340 by 170.
constexpr int left = 40;
constexpr int right = 326;
constexpr int top = 10;
constexpr int bottom = 146;

int between(int from, int to, double share) {
  return static_cast<int>(std::lround(from + (to - from) * share));
}

// 1000 as "1k".
std::string tick_label(double value) {
  if (value >= 1e12) return fmt::format("1e{:.0f}", std::log10(value));
  for (const auto& [unit, letter] : {std::pair(1e9, 'G'), {1e6, 'M'}, {1e3, 'k'}}) {
    if (value >= unit) return fmt::format("{:.0f}{}", value / unit, letter);
  }
  return fmt::format("{:g}", value);
}

Html x_tick(int x, const std::string& label) {
  return html("<text x={} y={}>{}</text>", x, bottom + 16, label);
}

// Linear up to `knee` and logarithmic above, so that it shows both 0 and 10^7. What is not finite
// has a line of its own at the top.
class Height {
 public:
  explicit Height(double knee) : knee_(knee), largest_(2 * knee) {}

  void include(double value) {
    if (!(value < highest)) {
      has_infinity_ = true;
    } else if (value > largest_) {
      const double base = value <= 8 ? 2 : 10;  // Up to the next grid line.
      largest_ = std::pow(base, std::ceil(std::log(value) / std::log(base)));
    }
  }

  int operator()(double value) const {
    if (!(value < highest)) return top;
    return between(bottom, top + (has_infinity_ ? 22 : 4),
                   std::asinh(std::max(value, 0.0) / knee_) / std::asinh(largest_ / knee_));
  }

  Html grid() const {
    Html lines;
    int last = bottom + 100;
    const auto add = [&](double value, const std::string& label) {
      const int y = (*this)(value);
      if (last - y < 16 || (std::isfinite(value) && value > largest_)) return;
      lines += html("<path class=grid d='M{} {}H{}'/><text class=y x={} y={}>{}</text>", left, y,
                    right, left - 6, y + 4, label);
      last = y;
    };
    add(0, "0");
    if (largest_ < 10) {
      for (const double value : {0.5, 1.0, 2.0, 4.0, 8.0}) add(value, tick_label(value));
    }
    for (int power = 0; largest_ >= 10 && std::pow(10, power) <= largest_; ++power)
      add(std::pow(10, power), tick_label(std::pow(10, power)));
    if (has_infinity_) add(INFINITY, "inf");
    return lines;
  }

  Html guide(double value) const {
    return html("<path class=guide d='M{} {}H{}'/>", left, (*this)(value), right);
  }

 private:
  static constexpr double highest = 1e300;

  double knee_;
  double largest_;
  bool has_infinity_ = false;
};

Html figure(const char* title, const char* legend, const Height& height, const Html& marks) {
  return html(
      "<figure><figcaption>{0} <small>{1}</small></figcaption>"
      "<svg class=chart viewBox='0 0 340 170' role=img aria-label='{0}'>{2}{3}</svg></figure>",
      title, legend, height.grid(), marks);
}

Html scatter(const std::vector<const CaseResult*>& cases, double Errors::* error, double guide,
             const char* title, const char* legend) {
  Height height(guide);
  double longest = 10;
  for (const CaseResult* each : cases) {
    height.include(*each->judgement.errors.*error);
    longest = std::max(longest, static_cast<double>(each->length));
  }
  const auto x_of = [&](double length) {
    return between(left + 6, right, std::log(length) / std::log(longest));
  };
  Html marks = height.guide(guide);
  const int step = longest > 1e7 ? 3 : 1;
  for (int power = 0; std::pow(10, power) <= longest; power += step)
    marks += x_tick(x_of(std::pow(10, power)), tick_label(std::pow(10, power)));
  for (const bool failed : {false, true}) {
    std::set<std::pair<int, int>> dots;  // However many cases share a dot, it is drawn once.
    for (const CaseResult* each : cases) {
      if ((each->judgement.verdict == Verdict::fail) != failed) continue;
      dots.emplace(x_of(static_cast<double>(each->length)) / 2 * 2,
                   height(*each->judgement.errors.*error));
    }
    std::string path;
    for (const auto& [x, y] : dots) path += fmt::format("M{} {}h0", x, y);
    if (!dots.empty())
      marks += html("<path class='dots{}' d='{}'/>", failed ? " bad" : "", Html{path});
  }
  return figure(title, legend, height, marks);
}

}  // namespace

Html ulp_histogram(const Histogram& histogram) {
  if (histogram.total() == 0) return {};
  Height height(1);
  int bins = 8;
  for (int bin = 0; bin < Histogram::bins; ++bin) {
    height.include(static_cast<double>(histogram.counts.at(bin)));
    if (histogram.counts.at(bin) > 0) bins = std::max(bins, bin + 1);
  }
  const int step = (right - left) / bins;
  Html marks;
  for (int bin = 0; bin < bins; ++bin) {
    const bool is_rest = bin == Histogram::bins - 1;
    const double limit = std::ldexp(0.5, bin);
    const int x = left + bin * step;
    if (is_rest || bins <= 10 || (bin % 3 == 0 && bin < Histogram::bins - 2))
      marks += x_tick(x + step / 2, is_rest ? "more" : tick_label(limit));
    const std::int64_t count = histogram.counts.at(bin);
    if (count == 0) continue;
    const int y = height(static_cast<double>(count));
    marks += html("<rect x={} y={} width={} height={} rx=1><title>{} {} {} ULP</title></rect>",
                  x + 1, y, step - 2, bottom - y, counted(count, "element"),
                  is_rest ? "beyond" : "up to", brief(is_rest ? limit / 2 : limit));
  }
  return figure("Elements by error", "up to so many ULP", height, marks);
}

Html error_against_input(const OpResult& result) {
  std::map<double, double> largest;
  Height height(0.5);
  int lowest = -1;
  int highest = 0;
  for (const CaseResult& each : result.cases) {
    for (const auto& [input, ulp] : each.error_by_input) {
      if (!std::isnormal(input)) continue;
      double& slot = largest[input];
      slot = std::isnan(ulp) ? INFINITY : std::max(slot, ulp);
      height.include(slot);
      lowest = std::min(lowest, std::ilogb(input));
      highest = std::max(highest, std::ilogb(input));
    }
  }
  if (largest.empty()) return {};
  // Functions bend near 1, so the binades there get the most room.
  const auto spread = [](int exponent) { return std::asinh(exponent / 2.0); };
  const auto x_of = [&](double sign, int exponent) {
    constexpr int middle = (left + right) / 2;
    return between(middle, sign < 0 ? left : right,
                   (spread(exponent) - spread(lowest)) / (spread(highest + 1) - spread(lowest)));
  };
  std::string path;
  for (const auto& [input, ulp] : largest) {
    const int from = x_of(input, std::ilogb(input));
    const int to = x_of(input, std::ilogb(input) + 1);
    const std::string bar = fmt::format("M{} {}V{}h{}V{}z", std::min(from, to), bottom, height(ulp),
                                        std::max(std::abs(to - from), 1), bottom);
    if (ulp != 0 && !path.ends_with(bar)) path += bar;
  }
  Html marks = html("<path class=area d='{}'/>{}", Html{path}, height.guide(0.5));
  std::vector<int> taken = {x_of(1, lowest)};
  marks += x_tick(taken.front(), "0");
  for (const int exponent : {0, 4, -4, 10, 40}) {
    const int x = x_of(1, exponent);
    const auto is_near = [&](int other) { return std::abs(other - x) < 21; };
    if (exponent < lowest || exponent > highest || std::ranges::any_of(taken, is_near)) continue;
    taken.push_back(x);
    const std::string size = exponent < 0 ? "1/16" : tick_label(std::ldexp(1, exponent));
    marks += html("{}{}", x_tick(x, size), x_tick(x_of(-1, exponent), "−" + size));
  }
  return figure("ULP against input", "the largest in each binade", height, marks);
}

Html error_against_length(const OpResult& result) {
  std::vector<const CaseResult*> cases;
  for (const CaseResult& each : result.cases) {
    if (each.length > 0 && each.judgement.errors) cases.push_back(&each);
  }
  if (cases.empty()) return {};
  Html both = scatter(cases, &Errors::max_ulp, 0.5, "ULP against length", "red cases failed");
  both += scatter(cases, &Errors::over_bound, 1, "Error / bound against length", "above 1 fails");
  return both;
}

Html map_of_wrong_elements(const WrongMap& map, const std::string& output) {
  if (map.cells.empty() || map.cells.front().empty()) return {};
  std::map<char, std::string> paths;
  for (std::size_t y = 0; y < map.cells.size(); ++y) {
    const std::string& row = map.cells[y];
    for (std::size_t x = 0, end = 0; x < row.size(); x = end) {
      end = std::min(row.find_first_not_of(row[x], x), row.size());
      if (row[x] != '0') paths[row[x]] += fmt::format("M{} {}.5h{}", x, y, end - x);
    }
  }
  Html marks;
  for (const auto& [ninths, path] : paths)
    marks += html("<path opacity={:.2f} d='{}'/>", 0.28 + 0.08 * (ninths - '0'), Html{path});
  const std::size_t cols = map.cells.front().size();
  const std::size_t rows = map.cells.size();
  return html(
      "<figure class=map><svg viewBox='0 0 {} {}' height={} preserveAspectRatio=none role=img "
      "aria-label='Map of wrong elements'>{}</svg><figcaption>Where {}{} is wrong "
      "<small>last dimension across; stronger red, more of them</small></figcaption></figure>",
      cols, rows, std::clamp<std::size_t>(rows * 12, 24, 112), marks, output, to_text(map.shape));
}

}  // namespace halfcheck
