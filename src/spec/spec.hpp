#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "bounds/contract.hpp"
#include "device/cuda/cublas_options.hpp"
#include "ops/case_list.hpp"
#include "spec/policy.hpp"

namespace halfcheck {

// What is checked, as a flag or a spec names it.
struct SubjectChoice {
  enum class Kind : std::uint8_t { impl, kernel, exec };

  Kind kind = Kind::impl;
  std::string text = "builtin";  // An implementation's name, a manifest's path or a command.
  CublasOptions cublas;
  std::vector<std::string>
      declared;  // The contract's choices, by which a manifest may pick a kernel.

  bool is_impl(std::string_view name) const { return kind == Kind::impl && text == name; }

  friend auto operator<=>(const SubjectChoice&, const SubjectChoice&) = default;
};

// One entry of a spec's "checks".
struct Check {
  const Op* op = nullptr;
  std::vector<DType> dtypes;   // Empty for all that the subject has.
  std::vector<Values> shapes;  // Empty for the op's standard shapes.
  Values attributes;
  Contract contract;
  SubjectChoice subject;
  CublasOptions cublas;  // They reach `subject` once the flags have had their say.
  Size size = Size::standard;
  std::uint64_t seed = 1;
  Policy policy;
  std::string place;  // Where the user asked for it, for messages.
};

struct Spec {
  std::filesystem::path path;
  std::vector<Check> checks;
  std::optional<std::string> backend;
  std::optional<int> arch;
};

bool uses_cublas(const std::vector<Check>& checks);

// Reading a spec adds its ops to `known`.
// Each of these takes any letter case, and throws InputError that names the nearest valid value.
Spec read_spec(const std::filesystem::path& path, KnownOps& known);
DType parse_tested_dtype(std::string_view text);
Size parse_size(std::string_view text);
std::string parse_backend(std::string_view text);
int parse_arch(std::string_view text);
SubjectChoice parse_impl(std::string_view text);
SubjectChoice parse_exec(const std::string& command, const std::filesystem::path& folder = {});
std::uint64_t parse_seed(const Value& value);
double parse_limit(const Value& value);
double parse_share(const Value& value);

}  // namespace halfcheck
