#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bounds/contract.hpp"
#include "ops/case.hpp"
#include "results/coverage.hpp"
#include "support/errors.hpp"

namespace halfcheck {

// A launcher gave these outputs with no kernel. They can fail the case, but not pass it.
struct NothingLaunched : Unsupported {
  explicit NothingLaunched(Tensors given)
      : Unsupported("the launcher launched no kernel"), outputs(std::move(given)) {}

  Tensors outputs;
};

// What is checked: a kernel, a library, a command. Safe to call from several threads at once.
class Subject {
 public:
  virtual ~Subject() = default;

  // As reports spell it: "builtin", "cublas", "host", "kernel".
  virtual std::string name() const = 0;

  // The dtypes in which it has this op; none if it lacks the op.
  virtual std::vector<DType> dtypes(const Op& op) const = 0;

  // The roundings that its own settings ask for. A user's contract adds to them.
  virtual Contract contract(const Op& /*op*/, DType /*dtype*/) const { return {}; }

  // Throws InputError if what the user set, `pinned`, is a mistake with this subject.
  virtual void check_pinned(const Case& /*wanted*/, const Values& /*pinned*/) const {}

  // The case itself if the subject takes it, or else the nearest valid one that it does.
  // Throws Unsupported, with the reason, if there is none.
  virtual Case fit(const Case& wanted) const { return wanted; }

  // Whether it should get padded cases too.
  virtual bool takes_strides(const Op& /*op*/) const { return false; }

  // Returns the outputs by name, less any optional ones that it lacks. Throws Unsupported, Refusal,
  // KernelFault or CannotRun. A case that the op says must be refused comes here without passing
  // through fit().
  virtual Tensors run(const Problem& problem, std::uint64_t schedule_seed) = 0;

  // The scratch buffers that a kernel wrote and nothing read, over all its runs so far.
  virtual std::vector<std::string> unjudged_scratch(const Op& /*op*/) const { return {}; }

  // Of a user's kernel on the emulator, over all its runs so far.
  virtual std::optional<Coverage> coverage() const { return std::nullopt; }

  // Changes with a user's manifest, flags, source and own headers, but not with where they lie.
  // Empty where halfcheck does not read the code.
  virtual std::string code_digest() const { return ""; }
};

}  // namespace halfcheck
