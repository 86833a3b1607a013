#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ops/op.hpp"
#include "support/expression.hpp"
#include "support/json_input.hpp"
#include "tensor/tensor.hpp"
#include "toolchain/compiler.hpp"

namespace halfcheck {

// "TYPE:expression": a number for a kernel, or the elements of a scratch buffer.
struct TypedExpression {
  std::optional<DType> dtype;  // Nothing for T, the case's own.
  Expression expression;
};

// "name", "name + elements" or "null".
struct Pointer {
  std::string buffer;
  std::optional<Expression> offset;
  bool holds_indices = false;
};

using Field = std::variant<Pointer, TypedExpression>;

struct Argument {
  std::string text;
  std::vector<Field> fields;
  bool is_struct = false;
};

// Literal text and placeholders, in order.
using EntryName = std::vector<std::variant<std::string, Expression>>;

struct KernelCall {
  std::string place;  // In the manifest, for messages.
  EntryName entry;
  std::vector<Expression> grid;
  std::vector<Expression> block;
  Expression shared{"0"};
  std::vector<Argument> arguments;
  // Then `entry` is host code, and each argument is a variable there, with its `text` as its name.
  bool is_launcher = false;
};

// One launch, or a group of steps.
struct Step {
  Expression condition{"true"};
  std::optional<Expression> repeat;
  std::optional<KernelCall> call;
  std::vector<Step> steps;
};

struct Scratch {
  TypedExpression elements;
  // NaN, a number in every element, or a copy of the input of this name.
  std::variant<std::monostate, Expression, std::string> starts_as;
};

// A tensor that a manifest with no op names: one of the given file, or one of its `outputs`.
struct NamedTensor {
  DType dtype = DType::f32;
  std::vector<Expression> shape;
  bool is_output = false;
  std::string starts_as;  // Of an output: "poison", "zeros", or a given tensor's name.
};

// Of the shape that a tensor is declared with.
struct Axis {
  std::string tensor;
  std::size_t number = 0;

  friend auto operator<=>(const Axis&, const Axis&) = default;
};

// How one op's cases become kernel launches. docs/kernels.md describes the file.
struct Manifest {
  const Op* op = nullptr;
  std::vector<DType> dtypes;
  // A case in another index or source dtype is given the first of these.
  std::vector<DType> index_dtypes = {DType::i64};
  std::vector<DType> source_dtypes = {DType::f32};
  // Tensors that the kernel holds in a wider dtype than the op gives them.
  std::map<std::string, DType, std::less<>> tensor_dtypes;
  std::map<std::string, bool, std::less<>> packed;  // Where it overrides the default.
  bool offset_pointers = false;
  std::map<std::string, Axis, std::less<>> strides_asked;  // By name: "stride(x, 0)".
  Expression requirement{"true"};
  // Attributes and optional inputs that it never names. The kernel cannot learn of those, so they
  // keep their defaults.
  std::vector<std::string> unheard_of;
  std::vector<std::string> declared;  // The choices of the contract that it is run under.

  Source source;
  std::map<std::string, Expression, std::less<>> definitions;
  std::map<std::string, Scratch, std::less<>> scratch;
  // By output: "poison", which is the default, "zeros", or an input's name.
  std::map<std::string, std::string, std::less<>> output_starts;
  std::vector<Step> steps;
  std::map<std::string, NamedTensor, std::less<>> tensors;  // Empty where it has an op.

  // The expression and every definition that it reaches.
  std::vector<const Expression*> expand(const Expression& expression) const;
  // The operands of the chain of && in `requires`, and in the definitions that are such operands.
  std::vector<Expression> conditions() const;
  // Whether it names a definition that reaches itself.
  bool is_circular(const std::string& name) const;
  std::set<Axis> strides_in(const Expression& expression) const;

  // One of the op's inputs or outputs.
  const Operand* find_operand(std::string_view name) const;
  // x for the name "x_type".
  const Operand* typed_by(std::string_view name) const;
  // For O or x_type, the attribute that names that type, if one does. Otherwise the name itself.
  std::string setting_behind(const std::string& name) const;
};

using ReadJson = std::function<JsonInput(const std::filesystem::path&)>;

// One manifest for each op that the file names. Throws InputError for any mistake.
std::vector<Manifest> read_manifests(const std::filesystem::path& file,
                                     const ReadJson& read_json = JsonInput::read_file,
                                     const KnownOps& known = {});

// What a manifest with `outputs` in place of `op` is run on.
struct GivenTensors {
  Tensors tensors;
  std::optional<DType> dtype;  // What T stands for, if the user has said.
  Values settings;             // Names for expressions. They override those of `let`.
};

// Such a manifest, for these tensors alone. Its one dtype is T.
Manifest read_manifest_for(const std::filesystem::path& file, const GivenTensors& given);

}  // namespace halfcheck
