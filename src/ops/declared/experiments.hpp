#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ops/case.hpp"

// What can be learned of a hidden formula by running it on slightly changed inputs.
namespace halfcheck {

// Whether a reference takes and gives tensors of this type in the dtype that it computes in.
inline bool is_real(DType dtype) { return is_float(dtype) || dtype == DType::e8m0; }

// Runs an op's reference on inputs whose real numbers all have the problem's dtype, f64 or f32.
// Nothing if it does not take that dtype.
using Evaluate = std::function<std::optional<Tensors>(const Problem&)>;

// For each element of one output.
using Numbers = std::vector<double>;

// A slope is the change in an element for a relative change of 1 in the inputs.
struct Slopes {
  static constexpr int coarse_trials = 3;

  Numbers value;
  double typical = 0;   // The size of most values.
  Numbers sensitivity;  // For scaling each whole input, added up.
  Numbers scatter;      // For moving every input element at random, as an RMS.
  // The changes for moves of about one bf16 ulp, which cross the steps of any rounding on the way.
  std::array<std::vector<float>, coarse_trials> coarse_changes;
  Numbers in_f32;     // The reference's own result in f32, if it takes f32.
  Numbers f32_error;  // The largest error of that at nearby inputs.
  double fan_in = 1;  // How many elements of one input reach an element of the output.
};

// An element whose answer jumps within a kernel's rounding errors of the inputs.
struct Step {
  std::int64_t index = 0;
  // The least and the greatest change that was seen, with 0 between them. Infinite for NaN.
  double lowest = 0;
  double highest = 0;
  double middle = 0;  // Another that was seen, if any.

  void include(double change);
};

class Experiments {
 public:
  // The problem must outlive this.
  Experiments(const Problem& problem, Evaluate evaluate);

  const Slopes& slopes(std::string_view output) const;
  double largest_fan_in() const;

  // The steps that relative changes of up to `reach` cross, in the order of the elements.
  const std::vector<Step>& steps(std::string_view output, double reach);

 private:
  using Answers = std::map<std::string, Numbers, std::less<>>;
  using Steps = std::map<std::string, std::vector<Step>, std::less<>>;
  using Change = std::function<void(const std::string& input, Numbers&)>;

  DType dtype_of(std::string_view output) const;
  Problem changed(const Change& change, DType dtype = DType::f64) const;
  std::optional<Answers> answers(const Problem& problem) const;
  Answers in_f64(const Change& change) const;

  void add_coarse_trials();
  Answers slopes_along(const std::function<Change(double size)>& move) const;
  void add_fine_trials();
  void add_fan_in(const std::string& input);
  void excuse_masked_specials();
  Steps find_steps(double reach) const;
  void drop_exact_thresholds(Steps& all) const;

  const Problem& problem_;
  Evaluate evaluate_;
  std::map<std::string, Slopes, std::less<>> slopes_;
  std::map<double, Steps> steps_;  // By reach.
};

// 0 between equal infinities, and between NaNs. Infinite from NaN to anything else.
double distance(double a, double b);

}  // namespace halfcheck
