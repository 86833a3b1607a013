#include "draft/search.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "manifest/scope.hpp"
#include "ops/periodic.hpp"
#include "support/text.hpp"

namespace halfcheck::draft {
namespace {

using Picks = std::vector<std::size_t>;  // A guess for each question.

class Search {
 public:
  Search(const Sketch& sketch, const std::vector<Question>& questions, Trials& trials)
      : start_(sketch), questions_(questions), trials_(trials) {
    const Op& op = *sketch.op;
    const Texts patterns = names_of(op.patterns);
    const bool has_normal = std::ranges::count(patterns, "normal") > 0;
    const Case typical(op, sketch.dtypes.front(), has_normal ? "normal" : patterns.front());
    // Round shapes, since a kernel may take no others. One dimension at a time tells them apart.
    shapes_ = {typical};
    for (const auto& [name, extent] : op.dimensions) {
      shapes_.push_back(typical);
      shapes_.back().values[name] = extent >= 512 ? extent / 2 : extent * 3;
      if (!is_valid(shapes_.back())) shapes_.pop_back();
    }
    cases_ = shapes_;
    // Only some patterns show a small difference, such as another eps.
    for (const std::string& pattern : op.attributes.empty() ? Texts() : patterns) {
      if (pattern == typical.pattern || pattern == "probe" || pattern == periodic_pattern().name)
        continue;
      cases_.push_back(typical);
      cases_.back().pattern = pattern;
    }
  }

  Settled run() {
    Picks picks(questions_.size());
    std::string outcome;
    try {
      const std::optional<Picks> near = first_near();
      picks = near ? improved(*near) : picks;
      if (near) drop_needless_inputs(picks);
      outcome = near ? describe(picks)
                     : "No guess gave nearly right answers on the emulator, so these are only the "
                       "likeliest. With them: " +
                           trials_.first_complaint();
    } catch (const CannotRun& error) {
      outcome = fmt::format("The guesses could not be tried: {}", error.what());
    }
    Texts guesses;
    for (std::size_t i = 0; i < picks.size(); ++i) guesses.push_back(questions_[i][picks[i]].words);
    std::erase(guesses, "");
    return {with(picks), guesses, outcome};
  }

 private:
  Sketch with(const Picks& picks) const {
    Sketch sketch = start_;
    for (std::size_t i = 0; i < picks.size(); ++i) questions_[i][picks[i]].apply(sketch);
    return sketch;
  }

  // It stops at `enough`.
  double score(const Sketch& sketch, const std::vector<Case>& cases, double enough = INFINITY) {
    const auto library = trials_.open(sketch);
    double total = 0;
    for (std::size_t i = 0; i < cases.size() && total < enough; ++i)
      total += trials_.score(*library, cases[i]);
    return total;
  }

  bool is_near(const Sketch& sketch, const Case& recipe) {
    return score(sketch, {recipe}) <= Trials::near_score;
  }

  // Nothing hints at a right guess until all are right, so this tries the likeliest, then each
  // change of one guess, then of two, and so on.
  std::optional<Picks> first_near() {
    constexpr std::size_t most_trials = 1000;
    std::deque<std::pair<Picks, std::size_t>> waiting = {{Picks(questions_.size()), 0}};
    for (std::size_t next = 0; next < std::min(waiting.size(), most_trials); ++next) {
      auto [picks, first_open] = waiting[next];
      if (is_near(with(picks), shapes_.front())) return picks;
      for (std::size_t i = first_open; i < picks.size() && waiting.size() < most_trials; ++i) {
        for (picks[i] = 1; picks[i] < questions_[i].size(); ++picks[i])
          waiting.emplace_back(picks, i + 1);
        picks[i] = 0;
      }
    }
    return std::nullopt;
  }

  // One guess at a time, and only for a clear gain. Fewer shapes are no gain unless some fail
  // outright, or they could hide a loss of accuracy.
  Picks improved(Picks best) {
    const auto fits = [&](const Case& shape) { return is_near(with(best), shape); };
    double lowest = score(with(best), cases_);
    for (std::size_t i = 0; i < best.size(); ++i) {
      Picks picks = best;
      for (picks[i] = 0; picks[i] < questions_[i].size() && lowest > 0; ++picks[i]) {
        if (picks == best || !is_near(with(picks), shapes_.front())) continue;
        if (questions_[i][picks[i]].narrows_shapes && std::ranges::all_of(shapes_, fits)) continue;
        const double total = score(with(picks), cases_, lowest);
        if (total > lowest - 1) continue;
        best = picks;
        lowest = total;
      }
    }
    return best;
  }

  void drop_needless_inputs(const Picks& picks) {
    for (const std::string& condition : Texts(start_.conditions)) {
      Sketch without = with(picks);
      std::ranges::replace(without.conditions, condition, '!' + condition);
      if (condition.starts_with("has(") && is_near(without, shapes_.front()))
        std::erase(start_.conditions, condition);
    }
  }

  std::string describe(const Picks& picks) {
    const auto library = trials_.open(with(picks));
    std::vector<double> scores;
    scores.reserve(shapes_.size());
    for (const Case& shape : shapes_) scores.push_back(trials_.score(*library, shape));
    const auto passed = std::ranges::count(scores, 0);
    const auto wrong = std::ranges::count(scores, Trials::worst_score);
    std::string text = fmt::format("With them, {} of {} passed on the emulator", passed,
                                   counted(std::ssize(scores), "small case"));
    if (const auto near = std::ssize(scores) - passed - wrong; near > 0)
      text += fmt::format(", and {} came close", near);
    return text + ". That is not yet a check.";
  }

  Sketch start_;
  const std::vector<Question>& questions_;
  Trials& trials_;
  std::vector<Case> shapes_;
  std::vector<Case> cases_;  // Those, and the other patterns.
};

}  // namespace

Settled settle(const Sketch& sketch, const std::vector<Question>& questions, Trials& trials) {
  return Search(sketch, questions, trials).run();
}

}  // namespace halfcheck::draft
