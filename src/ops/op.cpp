#include "ops/op.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "ops/families/families.hpp"
#include "ops/periodic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

template <class Item>
const Item* find_named(const std::vector<Item>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found == items.end() ? nullptr : &*found;
}

}  // namespace

const Attribute* Op::find_attribute(std::string_view attribute_name) const {
  return find_named(attributes, attribute_name);
}

const Operand* Op::find_input(std::string_view input_name) const {
  return find_named(inputs, input_name);
}

const Operand* Op::find_output(std::string_view output_name) const {
  return find_named(outputs, output_name);
}

const Operand& Op::output(std::string_view output_name) const {
  if (const Operand* found = find_output(output_name)) return *found;
  throw InputError(unknown_name(name + " output", output_name, names_of(outputs)));
}

bool Op::updates_in_place(std::string_view tensor) const {
  return find_input(tensor) != nullptr && find_output(tensor) != nullptr;
}

const Pattern& Op::pattern(std::string_view pattern_name) const {
  if (const Pattern* found = find_named(patterns, pattern_name)) return *found;
  throw InputError(unknown_name(name + " pattern", pattern_name, names_of(patterns)));
}

bool Op::has_dimension(std::string_view dimension_name) const {
  return find_named(dimensions, dimension_name) != nullptr;
}

bool Op::has_role(Role role) const {
  const auto has_it = [&](const Operand& operand) { return operand.has_role(role); };
  return std::ranges::any_of(inputs, has_it) || std::ranges::any_of(outputs, has_it);
}

bool Op::supports(DType dtype) const { return std::ranges::count(dtypes, dtype) > 0; }

namespace {

std::vector<Op> unfinished_ops() {
  std::vector<Op> all;
  for (const auto family : {
           embedding_bag_ops,
           embedding_bag_backward_ops,
           indexing_ops,
           dot_ops,
           matmul_ops,
           attention_ops,
           rope_ops,
           randperm_ops,
           range_ops,
           cast_ops,
           unary_ops,
           binary_ops,
           reduction_ops,
           softmax_ops,
           cross_entropy_ops,
           normalization_ops,
           fused_norm_ops,
           quantize_ops,
           block_matmul_ops,
           routing_ops,
           attention_backward_ops,
           paged_attention_ops,
       }) {
    std::ranges::move(family(), std::back_inserter(all));
  }
  return all;
}

// Deriving every op's cases would take most of a small check's time.
class Catalogue {
 public:
  const std::vector<std::string>& names() const { return names_; }

  const Op& op(std::size_t index) {
    Op& wanted = ops_[index];
    std::call_once(is_finished_[index], [&] {
      if (const auto finish = std::exchange(wanted.finish, nullptr)) wanted = finish(wanted);
      if (!wanted.has_derived_cases) wanted.patterns.push_back(periodic_pattern());
    });
    return wanted;
  }

  const std::vector<Op>& all() {
    for (std::size_t i = 0; i < ops_.size(); ++i) op(i);
    return ops_;
  }

 private:
  std::vector<Op> ops_ = unfinished_ops();
  std::vector<std::string> names_ = names_of(ops_);
  std::vector<std::once_flag> is_finished_ = std::vector<std::once_flag>(ops_.size());
};

Catalogue& catalogue() {
  static Catalogue instance;
  return instance;
}

}  // namespace

const std::vector<Op>& all_ops() { return catalogue().all(); }

const Op& find_op(std::string_view name) { return KnownOps().find(name); }

void KnownOps::declare(Op op) {
  if (std::ranges::count(declared_, op.name, &Op::name) > 0)
    throw InputError("there is an op named '" + op.name + "' already");
  declared_.push_back(std::make_shared<const Op>(std::move(op)));
}

std::vector<const Op*> KnownOps::all() const {
  std::vector<const Op*> known;
  for (const Op& op : all_ops()) {
    if (std::ranges::count(declared_, op.name, &Op::name) == 0) known.push_back(&op);
  }
  for (const auto& op : declared_) known.push_back(op.get());
  return known;
}

const Op& KnownOps::find(std::string_view name) const {
  const std::string lower = lowercase(name);
  const auto own = std::ranges::find(declared_, lower, &Op::name);
  if (own != declared_.end()) return **own;
  std::vector<std::string> names = catalogue().names();
  if (const auto found = std::ranges::find(names, lower); found != names.end())
    return catalogue().op(found - names.begin());
  for (const auto& op : declared_) names.push_back(op->name);
  throw InputError(unknown_name("op", name, names));
}

}  // namespace halfcheck
