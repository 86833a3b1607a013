#pragma once

// For command_line.cpp alone. The scripts in scripts/completion ask `halfcheck --complete WORDS...`
// what the last word could be, so they list nothing themselves.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <span>

#include "ops/op.hpp"
#include "support/text.hpp"

namespace halfcheck::completion {

using Words = std::vector<std::string>;

// Nothing where the choices cannot be listed.
inline Words values_of(const CLI::Option& option) {
  const std::string name = option.get_name();
  Words values;
  if (name == "--op" || name == "op") {
    for (const Op& op : all_ops()) values.push_back(op.name);
  } else if (name == "--dtype") {
    for (const DTypeInfo& row : all_dtypes()) {
      if (row.format != nullptr) values.emplace_back(row.name);
    }
  } else if (option.get_type_name().find('|') != std::string::npos) {
    values = split(option.get_type_name(), '|');
  }
  return values;
}

// Prints a candidate a line, and the line "<files>" if a file's name would do.
inline void print(const CLI::App& root, std::span<const std::string> words) {
  const std::string word = words.empty() ? "" : words.back();
  const CLI::App* app = &root;
  Words names;
  for (const CLI::App* command : root.get_subcommands({})) {
    if (words.size() <= 1) names.push_back(command->get_name());
    if (words.size() > 1 && command->get_name() == words.front()) app = command;
  }

  const std::string before = words.size() > 1 ? words[words.size() - 2] : "";
  const std::string flag = word.starts_with('-') ? word.substr(0, word.find('=')) : before;
  const CLI::Option* option = flag.starts_with('-') ? app->get_option_no_throw(flag) : nullptr;
  if (option == nullptr || option->get_expected_min() == 0) option = app->get_option_no_throw("op");
  bool takes_files = app == &root || !app->get_options(&CLI::Option::get_positional).empty();
  if (word.starts_with('-') && word == flag) {
    takes_files = false;
    for (const CLI::Option* each : app->get_options()) {
      for (const std::string& name : each->get_lnames()) names.push_back("--" + name);
    }
  } else if (option != nullptr && (option->nonpositional() || app != &root)) {
    const std::string settled = word.substr(0, word.find_last_of("=,") + 1);
    names.clear();
    for (const std::string& value : values_of(*option)) names.push_back(settled + value);
    takes_files = names.empty();
  }

  for (const std::string& name : names) {
    if (name.starts_with(word)) fmt::print("{}\n", name);
  }
  if (takes_files) fmt::print("<files>\n");
}

}  // namespace halfcheck::completion
