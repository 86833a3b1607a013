#pragma once

#include <set>
#include <string>
#include <vector>

#include "manifest/kernel_code.hpp"
#include "manifest/scope.hpp"

namespace halfcheck {

// The kernels that manifests can launch, worked out before any case is known so that one run of the
// compiler serves them all.
class EntryList {
 public:
  EntryList(const std::vector<Manifest>& manifests, int arch);

  // As the source spells them.
  std::set<std::string> entries() const;
  // Those of `call`, which the above leaves out.
  const std::set<std::string>& launchers() const { return launchers_; }
  // False if a placeholder such as {cols} has too many values to list.
  bool is_complete() const { return is_complete_; }

  // Throws InputError if the code lacks an entry, or takes other arguments than it is given.
  void check(const KernelCode& code) const;

 private:
  struct Use {
    std::string entry;
    DType dtype;
    DType index_dtype;
    const KernelCall* call;

    friend auto operator<=>(const Use&, const Use&) = default;
  };

  void add_steps(const std::vector<Step>& steps, const Scope& scope);
  void add_call(const KernelCall& call, const Scope& scope);

  std::set<Use> uses_;
  std::set<std::string> launchers_;
  bool is_complete_ = true;
};

}  // namespace halfcheck
