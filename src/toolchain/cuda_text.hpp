#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Enough of the outline of preprocessed CUDA C++ to find its functions.
namespace halfcheck::cuda_text {

// A word, a number, a literal, "::" or one other character. Each points into the text.
using Tokens = std::span<const std::string_view>;

// Leaves out comments, and whatever came from the system's or the toolkit's headers.
std::vector<std::string_view> own_tokens(std::string_view preprocessed);

// A function, a variable or a type outside any class.
struct Declaration {
  std::string scope;  // "outer::inner::"
  Tokens tokens;

  // Whether it has `__attribute__((name))`, as __global__ and __device__ become.
  bool has_attribute(std::string_view name) const;
  // Where a function's parameters open, or the size.
  std::size_t parameters_at() const;
};

std::vector<Declaration> declarations(Tokens tokens);

bool is_name(std::string_view token);

// The place of `token`, or the size.
std::size_t find(Tokens tokens, std::string_view token, std::size_t from = 0);
inline bool holds(Tokens tokens, std::string_view token) {
  return find(tokens, token) < tokens.size();
}

// The place of what closes the (, [, { or < at `open`, or the size.
std::size_t closer(Tokens tokens, std::size_t open);
Tokens inside(Tokens tokens, std::size_t open);

// Splits at commas outside brackets.
std::vector<Tokens> items(Tokens tokens);

// With spaces only where they are needed or usual.
std::string spelled(Tokens tokens);

}  // namespace halfcheck::cuda_text
