#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "support/value.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck::formula {

struct Graph;
struct Line;

// What a formula's names mean in one case.
struct Bindings {
  DType dtype;
  // Dimensions and attributes. Null is `None`, as is an optional input that the case leaves out.
  Values values;
  std::map<std::string, DType, std::less<>> types;  // Names for types, beside `dtype`.
  std::map<std::string, TensorType, std::less<>> inputs;
  std::vector<std::pair<std::string, TensorType>> outputs;
};

// Lines of the form `name = expression`, as docs/formulas.md defines them. Copies are cheap.
// A mistake throws InputError, with the line and the column.
class Formula {
 public:
  explicit Formula(std::vector<std::string> lines);

  const std::vector<std::string>& text() const { return text_; }
  Graph graph(const Bindings& bindings) const;

 private:
  std::vector<std::string> text_;
  std::shared_ptr<const std::vector<Line>> lines_;
};

}  // namespace halfcheck::formula
