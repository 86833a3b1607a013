#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "draft/functions.hpp"
#include "ops/op.hpp"

namespace halfcheck::draft {

using Texts = std::vector<std::string>;

// A manifest in the making.
struct Sketch {
  const Op* op;
  const Function* function;
  std::string callee;  // With its template arguments.
  std::vector<DType> dtypes;
  Texts values;  // For each parameter.
  Texts grid;
  Texts block;
  Texts conditions;
  Texts zeroed;
  std::map<std::string, std::string> json;  // Of "source", and the keys after the launch's.

  // Whether its arguments, grid or block use the name.
  bool passes(const std::string& name) const;
  // For a trial, the numbers of a `call` stand in `let`, so that one compilation serves all
  // guesses.
  std::string text(bool is_for_trial) const;
};

struct Guess {
  std::string words;  // For the user. Empty where the manifest's default needs none.
  std::function<void(Sketch&)> apply;
  bool narrows_shapes = false;
};

// What only running the code can settle. The likeliest guess is first.
using Question = std::vector<Guess>;

std::string json_text(const std::string& text);
std::string json_list(const Texts& texts);
std::string json_object(const std::map<std::string, std::string>& members);

}  // namespace halfcheck::draft
