#include "manifest/scope.hpp"

#include <algorithm>
#include <array>

#include "manifest/padding.hpp"
#include "manifest/tensor_plan.hpp"

namespace halfcheck {
namespace {

Value cuda_type(DType dtype) { return std::string(info(dtype).cuda_type); }

Value max_exact_integer(const Scope& scope) {
  return static_cast<std::int64_t>(format_of(scope.recipe().dtype).max_exact_integer());
}

DType output_dtype(const Case& recipe) {
  return recipe.op->outputs.empty() ? recipe.dtype : recipe.dtype_of(recipe.op->main_output());
}

Value allows(const Scope& scope, std::string_view choice) {
  return std::ranges::count(scope.manifest().declared, choice) > 0;
}

// A probe of the accumulator holds only ordinary numbers.
Value pattern(const Scope& scope) {
  return scope.recipe().pattern == "probe" ? "normal" : scope.recipe().pattern;
}

struct Fact {
  std::string_view name;
  Value (*value)(const Scope&);
};

// clang-format off
constexpr auto facts = std::to_array<Fact>({
  {"T",                 [](const Scope& s) { return cuda_type(s.recipe().dtype); }},
  {"I",                 [](const Scope& s) { return cuda_type(s.recipe().index_dtype); }},
  {"S",                 [](const Scope& s) { return cuda_type(s.recipe().source_dtype); }},
  {"O",                 [](const Scope& s) { return cuda_type(output_dtype(s.recipe())); }},
  {"op",                [](const Scope& s) -> Value { return s.recipe().op->name; }},
  {"pattern",           pattern},
  {"dtype",             [](const Scope& s) -> Value { return name_of(s.recipe().dtype); }},
  {"index_dtype",       [](const Scope& s) -> Value { return name_of(s.recipe().index_dtype); }},
  {"source_dtype",      [](const Scope& s) -> Value { return name_of(s.recipe().source_dtype); }},
  {"dtype_size",        [](const Scope& s) -> Value { return static_cast<int>(size_of(s.recipe().dtype)); }},
  {"max_exact_integer", max_exact_integer},
  {"aligned",           [](const Scope& s) -> Value { return !s.recipe().offset_pointers; }},
  {"arch",              [](const Scope& s) -> Value { return s.arch(); }},
  {"allows_tf32",       [](const Scope& s) { return allows(s, "tf32"); }},
  {"allows_fp8_mma",    [](const Scope& s) { return allows(s, "fp8_mma"); }},
  {"pass",              [](const Scope& s) -> Value { return s.pass(); }},
});
// clang-format on

const Fact* find_fact(std::string_view name) {
  const auto* found = std::ranges::find(facts, name, &Fact::name);
  return found == facts.end() ? nullptr : found;
}

}  // namespace

bool is_valid(const Case& recipe) try {
  recipe.validate();
  return !recipe.must_be_refused();
} catch (const InputError&) {
  return false;
}

std::vector<std::string> Scope::given_names(const Op& op) {
  std::vector<std::string> names;
  const auto add = [&](const auto& named) {
    for (const auto& item : named) names.emplace_back(item.name);
  };
  add(op.dimensions);
  add(op.attributes);
  add(op.inputs);
  add(facts);
  return names;
}

Scope Scope::in_pass(std::int64_t pass) const {
  Scope inner(*manifest_, *recipe_, arch_);
  inner.pass_ = pass;
  inner.strides_ = strides();
  return inner;
}

Scope Scope::with_strides(Strides strides) const {
  Scope other(*manifest_, *recipe_, arch_);
  other.strides_ = std::move(strides);
  return other;
}

const Strides& Scope::strides() const {
  if (!strides_) strides_ = choose_strides(*this);
  return *strides_;
}

std::int64_t Scope::stride(const Axis& axis) const try {
  const auto padded = strides().find(axis.tensor);
  if (padded != strides().end()) return padded->second[axis.number];
  return dense_strides(declared_extents(*this, axis.tensor))[axis.number];
} catch (const InputError& no_shape) {
  throw ArithmeticError(no_shape.what());
}

std::optional<Value> Scope::lookup(std::string_view name) const {
  // A kernel is given -1 for a null padding_idx, yet has(padding_idx) must be false.
  if (name.starts_with("has(")) {
    const std::string_view inner = name.substr(4, name.size() - 5);
    if (recipe_->op->find_attribute(inner) == nullptr) return std::nullopt;
    return recipe_->has(inner);
  }
  if (const auto known = defined_.find(name); known != defined_.end()) return known->second;
  if (const auto found = manifest_->definitions.find(name); found != manifest_->definitions.end()) {
    return defined_[found->first] = evaluate(found->second);
  }
  if (std::optional<Value> value = recipe_->kernel_value(name)) return value;
  if (const Fact* fact = find_fact(name)) return fact->value(*this);
  if (const Operand* tensor = manifest_->typed_by(name))
    return cuda_type(buffer_dtype(*this, tensor->name));
  const auto asked = manifest_->strides_asked.find(name);
  if (asked == manifest_->strides_asked.end()) return std::nullopt;
  return stride(asked->second);
}

Value Scope::evaluate(const Expression& expression) const {
  return expression.evaluate([this](std::string_view name) { return lookup(name); });
}

bool Scope::holds(const Expression& expression) const {
  return expression.holds([this](std::string_view name) { return lookup(name); });
}

bool Scope::meets(const Expression& condition) const try {
  return holds(condition);
} catch (const ArithmeticError&) {
  return false;
}

Outcomes Scope::outcomes(const Expression& expression) const {
  return expression.outcomes([this](std::string_view name) { return outcomes_of(name); });
}

Outcomes Scope::outcomes_of(std::string_view name) const {
  if (const auto known = defined_outcomes_.find(name); known != defined_outcomes_.end()) {
    return known->second;
  }
  if (const auto found = manifest_->definitions.find(name); found != manifest_->definitions.end()) {
    return defined_outcomes_[found->first] = outcomes(found->second);
  }
  if (name.starts_with("allows_")) return std::set<Value>{false, true};
  if (const Attribute* attribute = recipe_->op->find_attribute(name)) {
    if (attribute->kind == Attribute::Kind::flag) return std::set<Value>{false, true};
    if (attribute->kind != Attribute::Kind::choice) return std::nullopt;
  } else if ((find_fact(name) == nullptr && manifest_->typed_by(name) == nullptr) ||
             name == "pass" || name == "pattern") {
    return std::nullopt;
  }
  return std::set<Value>{*lookup(name)};
}

}  // namespace halfcheck
