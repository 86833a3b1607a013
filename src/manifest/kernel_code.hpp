#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manifest/manifest.hpp"

namespace halfcheck {

// The kernels in some PTX, with their parameters.
class KernelCode {
 public:
  struct Parameter {
    std::string type;  // As PTX spells it: ".u64", ".b8[16]".
    std::size_t size = 0;
    std::string declared;  // As C++ spells it, where the kernel's name is mangled.

    // For a pointer to one of the 16-, 32- or 64-bit floats, int or long.
    std::optional<DType> pointee() const;
  };

  explicit KernelCode(std::string_view ptx);

  bool has(const std::string& entry) const { return names_.contains(entry); }
  const std::string& symbol(const std::string& entry) const { return names_.at(entry); }

  const std::vector<Parameter>& parameters(const std::string& entry) const {
    return parameters_.at(names_.at(entry));
  }

  // The PTX's name for an entry as the source spells it. Throws InputError if there is no such
  // kernel, or if the call's arguments differ from its parameters in number, size or kind.
  const std::string& checked_name(const std::string& entry, const KernelCall& call,
                                  DType case_dtype, DType index_dtype) const;

 private:
  std::map<std::string, std::string> names_;
  std::map<std::string, std::vector<Parameter>> parameters_;
};

}  // namespace halfcheck
