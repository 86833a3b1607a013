#include <fmt/format.h>

#include <algorithm>

#include "formula/idioms.hpp"
#include "formula/term.hpp"

// NumPy's indexing.
namespace halfcheck::formula {
namespace {

struct IndexedAxis {
  int axis;
  NodeId index;
};

std::int64_t wrapped(std::int64_t index, std::int64_t extent) {
  if (index < -extent || index >= extent)
    throw InputError(fmt::format("index {} is out of range for {} elements", index, extent));
  return index < 0 ? index + extent : index;
}

void push_slice(Node& view, const Term::Slice& slice, std::int64_t extent, std::int64_t stride) {
  const std::int64_t step = is_null(slice.step) ? 1 : to_integer(slice.step);
  if (step == 0 || std::abs(static_cast<double>(step)) > 0x1p48)
    throw InputError("a slice's step must be from 1 to 2^48 in magnitude");
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_low) {
    if (is_null(given)) return is_low ? lowest : extent + lowest;
    const std::int64_t index = to_integer(given);
    return std::clamp(index < 0 ? index + extent : index, lowest, extent + lowest);
  };
  const std::int64_t start = bound(slice.start, step > 0);
  const std::int64_t span = (bound(slice.stop, step < 0) - start) * (step > 0 ? 1 : -1);
  const std::int64_t count = span > 0 ? (span - 1) / std::abs(step) + 1 : 0;
  if (count > 0) view.offset += start * stride;
  view.shape.push_back(count);
  view.strides.push_back(count > 1 ? step * stride : 0);
}

// The indexed axes go first and become one gather. Its axes then take their place if they were
// neighbours.
NodeId gathered(Builder& builder, NodeId x, const std::vector<IndexedAxis>& indexed) {
  Shape order;
  for (const IndexedAxis& each : indexed) order.push_back(each.axis);
  for (int axis = 0; axis < builder.rank(x); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  x = builder.permute(as_gathered(builder, x), order);
  const Shape source = builder.shape(x);
  const Shape strides = dense_strides(source);
  std::optional<NodeId> starts;
  for (std::size_t i = 0; i < indexed.size(); ++i) {
    const NodeId index = builder.elementwise({.kind = Kind::checked_index,
                                              .operands = {indexed[i].index},
                                              .value = static_cast<double>(source[i])});
    const NodeId stride = builder.constant(static_cast<double>(strides[i]), Domain::integer);
    const NodeId offset = builder.elementwise(Kind::multiply, {index, stride});
    starts = starts ? builder.elementwise(Kind::add, {*starts, offset}) : offset;
  }
  Shape shape = builder.shape(*starts);
  const std::int64_t new_axes = std::ssize(shape);
  shape.insert(shape.end(), source.begin() + std::ssize(indexed), source.end());
  const NodeId result = builder.add({Kind::gather, {x, *starts}, shape, builder[x].domain});

  const int first = indexed.front().axis;
  if (indexed.back().axis - first + 1 != std::ssize(indexed)) return result;
  Shape back(shape.size());
  for (std::int64_t i = 0; i < std::ssize(back); ++i)
    back[i] = i < first ? new_axes + i : i < first + new_axes ? i - first : i;
  return builder.permute(result, back);
}

// With a slice for each axis that the ellipsis, or the end, stands for.
Term::List spelled_out(Term::List indices, const Shape& shape) {
  const auto is_ellipsis = [](const Term& term) { return term.as<Term::Ellipsis>() != nullptr; };
  if (std::ranges::count_if(indices, is_ellipsis) > 1) throw InputError("give '...' only once");
  auto place = std::ranges::find_if(indices, is_ellipsis);
  if (place != indices.end()) place = indices.erase(place);
  const std::int64_t given = std::ssize(indices) - std::ranges::count_if(indices, &Term::is_none);
  if (given > std::ssize(shape))
    throw InputError(fmt::format("shape {} has fewer than {} axes", to_text(shape), given));
  indices.insert(place, shape.size() - given, Term{Term::Slice{}});
  return indices;
}

}  // namespace

Term subscript(Builder& builder, const Term& object, const Term::List& indices) {
  if (const auto* list = object.as<Term::List>(); list != nullptr && indices.size() == 1)
    return (*list)[wrapped(indices[0].integer(), std::ssize(*list))];
  const Node whole = builder.as_view(object.node(builder));
  // Beside a tensor of indices, an integer counts as one too.
  const bool has_tensor = std::ranges::any_of(
      indices, [](const Term& term) { return term.as<Term::Array>() != nullptr; });
  Node view = whole;
  view.shape.clear();
  view.strides.clear();
  std::vector<IndexedAxis> indexed;
  std::size_t axis = 0;
  for (const Term& index : spelled_out(indices, whole.shape)) {
    if (index.is_none()) {
      push_slice(view, {}, 1, 0);
      continue;
    }
    const std::int64_t extent = whole.shape[axis];
    const std::int64_t stride = whole.strides[axis++];
    if (const auto* slice = index.as<Term::Slice>()) {
      push_slice(view, *slice, extent, stride);
      continue;
    }
    const std::int64_t at =
        index.as<Term::Array>() == nullptr ? wrapped(index.integer(), extent) : 0;
    if (!has_tensor) {
      view.offset += at * stride;
      continue;
    }
    indexed.push_back({static_cast<int>(view.shape.size()), index.node(builder)});
    if (builder[indexed.back().index].domain != Domain::integer)
      throw InputError("a tensor of indices must hold integers; a mask goes in where()");
    push_slice(view, {}, extent, stride);
  }
  const NodeId sliced = builder.view(std::move(view));
  return Term::of(indexed.empty() ? sliced : gathered(builder, sliced, indexed));
}

}  // namespace halfcheck::formula
