#include "manifest/padding.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "manifest/tensor_plan.hpp"

namespace halfcheck {
namespace {

// In elements. A warp's widest load, or a tensor core's tile, needs no more.
constexpr std::int64_t most_alignment = 64;

std::int64_t alignment_of(std::int64_t stride) { return std::gcd(stride, most_alignment); }

// How one axis's stride exceeds the dense one.
struct Gap {
  std::int64_t unit = 1;    // The stride is a multiple of it.
  std::int64_t units = 0;   // That are added. 0 leaves the axis dense.
  std::int64_t stride = 0;  // In place of both, where it must equal another's.
};

using Gaps = std::map<Axis, Gap>;
using Axes = std::set<Axis>;

class PaddingSearch {
 public:
  explicit PaddingSearch(const Scope& scope)
      : scope_(scope), conditions_(scope.manifest().conditions()) {
    for (const auto& [name, axis] : scope.manifest().strides_asked) {
      extents_[axis.tensor] = declared_extents(scope, axis.tensor);
      gaps_[axis] = {};
    }
  }

  Strides run() {
    add_gaps();
    for (auto failing = unmet(gaps_); !failing.empty(); failing = unmet(gaps_)) {
      // Conditions on one stride come first, as a change to an inner axis would undo a tie.
      const std::vector<Gaps> moves = repairs(std::ranges::min(failing, {}, std::ranges::size));
      const auto better = std::ranges::find_if(
          moves, [&](const Gaps& move) { return by_size(unmet(move)) < by_size(failing); });
      if (better == moves.end()) return {};
      gaps_ = *better;
    }
    tell_apart();
    Strides strides = strides_of(gaps_);
    std::erase_if(strides, [&](const auto& tensor) {
      return tensor.second == dense_strides(extents_.at(tensor.first));
    });
    return strides;
  }

 private:
  // Half of the cases keep the dense stride's alignment, which takes a kernel down its vectorised
  // path. The rest keep only what the manifest requires of a dense stride in the cases nearby.
  void add_gaps() {
    const std::string id = scope_.recipe().id();
    const bool keeps_alignment = std::accumulate(id.begin(), id.end(), 0) % 2 == 0;
    std::vector<Case> alike = keeps_alignment ? std::vector<Case>() : neighbours();
    alike.push_back(scope_.recipe());
    for (auto& [axis, gap] : gaps_) {
      gap = {.unit = most_alignment, .units = 1};
      for (const Case& other : alike) {
        const Shape extents =
            declared_extents({scope_.manifest(), other, scope_.arch()}, axis.tensor);
        gap.unit = std::min(gap.unit, alignment_of(dense_strides(extents)[axis.number]));
      }
      if (is_packed(scope_, axis.tensor)) gap.unit = std::max<std::int64_t>(gap.unit, 2);
    }
  }

  // So that a kernel cannot use one stride for another. An odd number of units keeps the alignment.
  void tell_apart() {
    // Inner axes first, as an outer stride depends on them.
    for (auto& [axis, gap] : std::views::reverse(gaps_)) {
      if (gap.units == 0 || gap.stride > 0) continue;
      const auto is_twin = [&, &own = axis](const Axis& other) {
        return other != own && stride_of(other) == stride_of(own);
      };
      const Gap before = gap;
      while (std::ranges::any_of(std::views::keys(gaps_), is_twin)) gap.units += 2;
      if (!unmet(gaps_).empty()) gap = before;
    }
  }

  // For each dimension, the dense case with the least aligned extent nearby that is still taken.
  std::vector<Case> neighbours() const {
    std::vector<Case> found;
    for (const Dimension& dimension : scope_.recipe().op->dimensions) {
      Case other = scope_.recipe();
      other.padded = false;
      other.unfolded.clear();
      const std::int64_t extent = other.integer(dimension.name);
      const auto takes = [&](std::int64_t moved) {
        other.values[dimension.name] = moved;
        return moved > 0 && is_valid(other) &&
               Scope(scope_.manifest(), other, scope_.arch()).meets(scope_.manifest().requirement);
      };
      for (std::int64_t step = 1; step < alignment_of(extent); step *= 2) {
        if (!takes(extent + step) && !takes(extent - step)) continue;
        found.push_back(other);
        break;
      }
    }
    return found;
  }

  // Changes that may meet a condition on these axes, from those that give up the least.
  std::vector<Gaps> repairs(const Axes& axes) const {
    std::vector<Gaps> moves;
    for (const Axis& leader : axes) {
      Gaps& tied = moves.emplace_back(gaps_);
      for (const Axis& axis : axes) tied[axis].stride = stride_of(leader);
    }
    for (const std::int64_t unit : likely_units()) {
      Gaps& aligned = moves.emplace_back(gaps_);
      for (const Axis& axis : axes) aligned[axis].unit = std::lcm(aligned[axis].unit, unit);
    }
    for (const Axis& axis : axes) moves.emplace_back(gaps_)[axis] = {};
    Gaps& dense = moves.emplace_back(gaps_);
    for (const Axis& axis : axes) {
      for (std::size_t inner = axis.number; inner < extents_.at(axis.tensor).size(); ++inner)
        dense[{axis.tensor, inner}] = {};
    }
    return moves;
  }

  std::set<std::int64_t> likely_units() const {
    constexpr std::int64_t most = 1024;
    std::set<std::int64_t> units;
    for (std::int64_t unit = 2; unit <= most; unit *= 2) units.insert(unit);
    for (const Expression* reached : scope_.manifest().expand(scope_.manifest().requirement)) {
      for (const Value& literal : reached->literals()) {
        const auto* number = std::get_if<std::int64_t>(&literal);
        if (number != nullptr && *number > 2 && *number <= most) units.insert(*number);
      }
    }
    return units;
  }

  // The axes that each unmet condition names.
  std::vector<Axes> unmet(const Gaps& gaps) const {
    const Scope trial = scope_.with_strides(strides_of(gaps));
    std::vector<Axes> all;
    for (const Expression& condition : conditions_) {
      if (!trial.meets(condition)) all.push_back(scope_.manifest().strides_in(condition));
    }
    return all;
  }

  // How many name no stride, one, two and so on.
  std::vector<int> by_size(const std::vector<Axes>& conditions) const {
    std::vector<int> counts(scope_.manifest().strides_asked.size() + 1);
    for (const Axes& axes : conditions) ++counts[axes.size()];
    return counts;
  }

  std::int64_t stride_of(const Axis& axis) const {
    return strides_of(gaps_).at(axis.tensor)[axis.number];
  }

  Strides strides_of(const Gaps& gaps) const {
    Strides all;
    for (const auto& [tensor, extents] : extents_) {
      Shape& strides = all[tensor] = Shape(extents.size());
      std::int64_t stride = 1;
      for (std::size_t number = extents.size(); number-- > 0;) {
        if (const auto found = gaps.find({tensor, number}); found != gaps.end()) {
          const Gap& gap = found->second;
          stride = gap.stride > 0 ? std::max(stride, gap.stride)
                                  : ((stride + gap.unit - 1) / gap.unit + gap.units) * gap.unit;
        }
        strides[number] = stride;
        stride = TensorType{.shape = {stride, std::max<std::int64_t>(extents[number], 1)}}
                     .element_count();
      }
    }
    return all;
  }

  const Scope& scope_;
  std::vector<Expression> conditions_;
  std::map<std::string, Shape> extents_;
  Gaps gaps_;
};

}  // namespace

Shape declared_extents(const Scope& scope, const std::string& tensor) {
  const Operand* operand = scope.manifest().find_operand(tensor);
  if (operand == nullptr) return given_type(scope, tensor).shape;
  Shape extents;
  for (const std::string& extent : operand->shape)
    extents.push_back(scope.recipe().type_of({tensor, {extent}}).element_count());
  return extents;
}

Shape dense_strides(const Shape& extents) {
  TensorType{.shape = extents}.element_count();  // Refuses a product that would overflow.
  Shape strides(extents.size(), 1);
  for (std::size_t axis = extents.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(extents[axis], 1);
  return strides;
}

Strides choose_strides(const Scope& scope) {
  return scope.recipe().padded ? PaddingSearch(scope).run() : Strides();
}

}  // namespace halfcheck
