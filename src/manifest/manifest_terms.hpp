#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "manifest/manifest.hpp"

namespace halfcheck {

// Reads the small languages inside a manifest's strings, and keeps the names that they may use.
class TermReader {
 public:
  explicit TermReader(const Manifest& manifest) : manifest_(&manifest) {}

  // Refuses a name that is taken, or that an expression could not spell.
  void declare(const std::string& name, const JsonInput& place);
  void define_struct(const std::string& name, const JsonInput& fields);

  Expression expression(const JsonInput& input);
  // An expression that is only a part of the text at `place`.
  Expression parse(const std::string& text, const JsonInput& place, bool is_number = false);
  // An expression that cannot be text.
  Expression number(const JsonInput& input);
  TypedExpression typed_expression(const JsonInput& input);
  EntryName entry_name(const JsonInput& input);
  Argument argument(const JsonInput& input);
  Pointer pointer_to(const std::string& buffer);

  // Nothing for T.
  std::optional<DType> type(const std::string& text, const JsonInput& place);

  std::vector<std::string> buffer_names() const;
  // Once the manifest is whole: each stride() in its expressions.
  std::map<std::string, Axis, std::less<>> strides() const;

  bool mentions(std::string_view name) const;
  bool depends_on_dtype() const;
  // Once the manifest is whole: finds unknown names, cycles, and text that is used as a number.
  void check_expressions() const;

 private:
  struct Use {
    Expression expression;
    JsonInput place;
    bool is_number = false;
  };

  Field field(const JsonInput& input);
  Axis axis_in(const std::string& stride) const;
  void check_names(const Expression& expression) const;

  const Manifest* manifest_;
  std::set<std::string> declared_;
  std::map<std::string, std::vector<Field>> structs_;
  std::vector<Use> uses_;
  std::set<std::string> pointed_to_;
  bool has_type_t_ = false;
};

}  // namespace halfcheck
