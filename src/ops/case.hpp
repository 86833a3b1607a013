#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "ops/op.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck {

// One check, without its data. Its id spells all of it:
// "embedding_bag/bf16/ones/vocab=4,dim=8,n=258,bags=1,mode=sum,index=i32".
struct Case {
  // Typical dimensions and default attributes.
  Case(const Op& case_op, DType case_dtype, std::string case_pattern);
  // Throws InputError for an id that is malformed or names an invalid case.
  static Case parse(std::string_view id, const KnownOps& known = {});

  const Op* op;
  DType dtype;
  std::string pattern;
  Values values;  // Every dimension and attribute.
  std::set<std::string, std::less<>> optional_inputs;
  DType index_dtype = DType::i64;
  DType source_dtype = DType::f32;
  bool offset_pointers = false;  // Each tensor starts one element past an aligned address.
  // Each tensor whose strides the subject takes has gaps, with NaN in them. Only the subject sees
  // the gaps: a Tensor is always dense.
  bool padded = false;
  std::map<std::string, Shape> unfolded;  // The leading extents behind a folded dimension.

  std::string id() const;

  // Sets a dimension or an attribute. Throws InputError for an unknown name or a bad value.
  void set(std::string_view name, const Value& value);
  // Applies the last part of an id: "n=5,mode=sum,with=weight+bias,index=i32,from=f64,offset=1".
  void apply(std::string_view settings);
  // Throws InputError if the op does not define this combination.
  void validate() const;
  bool must_be_refused() const { return op->must_refuse && op->must_refuse(*this); }

  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  const std::string& choice(std::string_view name) const;
  // Whether an input is present, or an attribute is not null.
  bool has(std::string_view name) const;

  // A name as a kernel sees it: attributes resolved (padding_idx wrapped, or -1), and an input true
  // or null by its presence. Nothing for an unknown name.
  std::optional<Value> kernel_value(std::string_view name) const;

  TensorType type_of(const Operand& operand) const;
  DType dtype_of(const Operand& operand) const;
  // The op's outputs, less any that updates an input which the case leaves out.
  std::vector<const Operand*> outputs() const;
  TensorType output_type(std::string_view name) const { return type_of(op->output(name)); }
  TensorType output_type() const { return type_of(op->main_output()); }
  // The size of its inputs and outputs together, less the optional outputs.
  double byte_count() const;

 private:
  std::optional<Value> stated_value(std::string_view name) const;
  Value evaluate(const std::string& expression) const;
};

// A case with its inputs.
struct Problem : Case {
  Tensors inputs;

  const Tensor& input(std::string_view name) const;
};

// "rows" for an operand's extent "*rows" or "rows?"; empty for one that does not fold.
std::string folded_name(const std::string& extent);

// "a=1,b=2" as pairs. Throws InputError.
std::vector<std::pair<std::string, std::string>> parse_settings(std::string_view text);

// The inputs depend on the seed, the case's id and each element's index alone.
Problem generate(const Case& recipe, std::uint64_t seed);

}  // namespace halfcheck
