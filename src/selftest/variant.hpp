#pragma once

#include <functional>
#include <string>
#include <vector>

#include "selftest/machine.hpp"
#include "subjects/subject.hpp"
#include "support/cause.hpp"

// Variants: CPU stand-ins for kernels, sound or faulty, that the standard cases are tried on.
namespace halfcheck {

enum class Fault : std::uint8_t {
  none,
  narrow_sum,
  overflow,
  cancellation,
  rounding,
  special_value,
  narrow_operand,
  tail,
  index_limit,
  missing_case,
  permutation,
};

std::string name_of(Fault fault);

inline const std::vector<DType> half_dtypes = {DType::f16, DType::bf16};

struct Traits {
  std::vector<DType> dtypes;  // Empty for all of the op's.
  // The switches act only in cases where this holds: "n >= 1024 && has(padding_idx)". It reads the
  // op's dimensions, attributes and inputs, and `offset`, `index` and `from` as an id spells them.
  std::string when;
  Cause cause = Cause::none;  // What a report should name, if only one answer is right.
  std::string output;         // Where the fault must be caught. Empty for any output.
};

struct Variant {
  std::string name;
  Fault fault;
  Traits traits;
  std::function<Tensors(const Problem&, bool switches_act)> routine;

  bool is_sound() const { return fault == Fault::none; }
  bool applies_to(DType dtype) const;
  bool acts_in(const Case& recipe) const;
};

struct OpVariants {
  const Op* op;
  std::vector<Variant> variants;
};

// A variant of any op, made of the shared switches alone. tweaks.hpp has sets of them.
struct Tweak {
  std::string name;
  Fault fault;
  Arithmetic math;
  Traits traits;
};

// The switches of an op that has none of its own.
struct SharedSwitches {
  Arithmetic math;
};

// "(a) && (b)". Either may be empty.
std::string both(const std::string& a, const std::string& b);

// A routine gives its outputs by name, or just the main one.
inline Tensors by_name(const Problem& /*problem*/, Tensors results) { return results; }
inline Tensors by_name(const Problem& problem, const Tensor& main) {
  return {{problem.op->main_output().name, main}};
}

// Lists the variants of one op's routine. `Switches` has a member `Arithmetic math`, and its
// defaults are sound.
template <class Switches = SharedSwitches>
class VariantList {
 public:
  template <class Routine>
  VariantList(std::string_view op, Routine routine)
      : listed_{&find_op(op), {}}, routine_([routine](const Problem& problem, const Switches& on) {
          return by_name(problem, routine(problem, on));
        }) {}

  void sound(std::string name, const Switches& switches, Traits traits = {}) {
    faulty(std::move(name), Fault::none, switches, std::move(traits));
  }

  void faulty(std::string name, Fault fault, const Switches& switches, Traits traits = {}) {
    if (!traits.when.empty()) name += " if " + traits.when;
    listed_.variants.push_back({std::move(name), fault, std::move(traits),
                                [routine = routine_, switches](const Problem& problem, bool act) {
                                  return routine(problem, act ? switches : Switches{});
                                }});
  }

  // Each tweak on top of `base`, acting only where `when` holds.
  void add(const std::vector<Tweak>& tweaks, const std::string& when = "", Switches base = {}) {
    for (Tweak tweak : tweaks) {
      base.math = tweak.math;
      tweak.traits.when = both(when, tweak.traits.when);
      faulty(tweak.name, tweak.fault, base, tweak.traits);
    }
  }

  void add_on_each(const std::vector<std::string>& paths, const std::vector<Tweak>& tweaks) {
    for (const std::string& path : paths) add(tweaks, path);
  }

  OpVariants take() { return std::move(listed_); }

 private:
  OpVariants listed_;
  std::function<Tensors(const Problem&, const Switches&)> routine_;
};

// In the order of all_ops().
const std::vector<OpVariants>& all_variants();

// Outside its condition, a variant is the op's sound routine.
class VariantSubject : public Subject {
 public:
  explicit VariantSubject(const Variant& variant) : variant_(variant) {}

  std::string name() const override { return variant_.name; }
  std::vector<DType> dtypes(const Op& op) const override;
  Tensors run(const Problem& problem, std::uint64_t /*schedule_seed*/) override {
    return variant_.routine(problem, variant_.acts_in(problem));
  }

 private:
  const Variant& variant_;
};

}  // namespace halfcheck
