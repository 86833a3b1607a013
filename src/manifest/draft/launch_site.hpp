#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "manifest/draft/kernel_text.hpp"

namespace halfcheck::draft {

// kernel<template_arguments><<<configuration>>>(arguments), somewhere in a host function.
struct LaunchSite {
  Tokens before;  // The function up to here.
  std::vector<Tokens> template_arguments;
  std::vector<Tokens> configuration;
  std::vector<Tokens> arguments;
  // Under `case label:` of `switch (subject)`, if it is.
  Tokens subject;
  Tokens label;
};

// The first launch of the kernel, and those under other labels of the same switch.
std::vector<LaunchSite> find_launches(const std::vector<cuda_text::Declaration>& declarations,
                                      const std::string& kernel);

// Turns the host's expressions at a launch into a manifest's. Each gives nothing where it cannot.
class HostScope {
 public:
  HostScope(const std::vector<cuda_text::Declaration>& declarations, Tokens before)
      : declarations_(&declarations), before_(before) {}

  // Host variables whose meaning is known from what they are passed as.
  std::map<std::string, std::string, std::less<>> numbers;
  std::map<std::string, std::vector<std::string>, std::less<>> shapes;
  // What the host function's own parameters would mean, by their names in lowercase.
  std::map<std::string, std::string> likely;
  std::map<std::string, std::string> guessed;  // Those that were needed, and block sizes.

  std::optional<std::string> number(Tokens tokens);
  // A number or a dim3.
  std::optional<std::vector<std::string>> extents(Tokens tokens);

 private:
  std::optional<Tokens> definition(std::string_view name) const;
  std::optional<std::string> variable(std::string_view name);
  std::optional<std::string> member(Tokens tokens, std::size_t& at);
  std::optional<std::string> call(std::string_view function, Tokens arguments);
  std::optional<std::string> operand(Tokens tokens, std::size_t& at);

  const std::vector<cuda_text::Declaration>* declarations_;
  Tokens before_;
  int steps_left_ = 2000;  // Definitions may be circular.
};

Tokens without_parentheses(Tokens tokens);
std::string product(const std::vector<std::string>& factors);

}  // namespace halfcheck::draft
