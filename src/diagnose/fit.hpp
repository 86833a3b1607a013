#pragma once

#include "diagnose/anatomy.hpp"
#include "formula/simulation.hpp"
#include "judge/element_rule.hpp"
#include "judge/error_shape.hpp"

namespace halfcheck {

// Compares a wrong output with simulations of faulty kernels. Each comparison starts at the worst
// element, which rules out most faults at once, and covers as much after it as is cheap.
class Fit {
 public:
  // The first three must outlive it.
  Fit(const Anatomy& anatomy, const Tensors& inputs, std::span<const Sample> samples,
      const FloatFormat& format);

  const Sample& worst() const { return samples_[worst_]; }

  // For a fault that any order of arithmetic shows alike. If every element is within its bound of
  // the simulation's, and far nearer to it than to the reference, gives the squared error that
  // remains.
  std::optional<double> within_bounds(const formula::Fault& fault) const;

  // For a fault that rounds, where a near tie may go either way. If the simulation accounts for
  // nearly all of the squared error, gives what remains.
  std::optional<double> same_errors(const formula::Fault& fault) const;

  // Whether the simulation breaks the bounds too, and the output's errors are not far larger.
  bool errors_as_large(const formula::Fault& fault) const;

 private:
  struct Window {
    std::int64_t elements = 0;
    double squared_error = 0;
    bool has_few_trials = false;
  };

  template <class Visit, class IsEnough>
  bool walk(const formula::Simulation& simulation, Visit visit, IsEnough is_enough) const;
  const Window& window() const;
  std::optional<double> remaining_error(const formula::Simulation& faulty) const;
  double squared_miss(double value, const Sample& sample) const;
  bool is_simulated_rightly(std::int64_t element) const;

  const Anatomy& anatomy_;
  std::span<const Sample> samples_;
  ElementRule rule_;
  std::int64_t worst_ = 0;
  // Without the casts that the formula allows, and then with them, if it has any.
  std::vector<formula::Simulation> sound_;
  mutable std::optional<Window> window_;
};

}  // namespace halfcheck
