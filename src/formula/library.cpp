#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "formula/term.hpp"
#include "support/text.hpp"

// The functions that a formula can call, as nodes.
namespace halfcheck::formula {
namespace {

using enum Kind;

// A call's arguments, in the order of the function's parameters. One that is left out is None.
struct Call {
  Builder& b;
  Term::List arguments;

  const Term& operator[](std::size_t which) const { return arguments[which]; }
  NodeId node(std::size_t which) const { return arguments[which].node(b); }
  std::int64_t integer(std::size_t which, std::int64_t fallback) const {
    return arguments[which].is_none() ? fallback : arguments[which].integer();
  }
  const Term::List& list(std::size_t which) const {
    const auto* items = arguments[which].as<Term::List>();
    if (items == nullptr) throw InputError("expected a list, such as [a, b]");
    return *items;
  }
  Shape integers(std::size_t which) const {
    if (arguments[which].as<Term::List>() == nullptr) return {arguments[which].integer()};
    Shape all;
    for (const Term& item : list(which)) all.push_back(item.integer());
    return all;
  }
  NodeId whole(std::int64_t value) const {
    return b.constant(static_cast<double>(value), Domain::integer);
  }
  NodeId negated(NodeId x) const { return b.elementwise(negate, {x}); }
};

struct Entry {
  // "x axis k?": `?` marks an optional parameter, and `*` a last one that takes all the rest.
  std::string_view parameters;
  std::function<Term(const Call&)> make;
};

Entry tensor(std::string_view parameters, std::function<NodeId(const Call&)> make) {
  return {parameters, [make = std::move(make)](const Call& c) { return Term::of(make(c)); }};
}

Entry each(Kind kind, std::string_view parameters) {
  return tensor(parameters, [kind](const Call& c) {
    std::vector<NodeId> operands(c.arguments.size());
    for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = c.node(i);
    return c.b.elementwise(kind, operands);
  });
}

// Over several axes, or all of them, it reduces one axis that merges them.
NodeId reduced(const Call& c, const std::function<NodeId(NodeId x, std::int64_t axis)>& reduce) {
  const NodeId x = c.node(0);
  Shape axes(c.b.rank(x));
  std::iota(axes.begin(), axes.end(), 0);
  if (!c[1].is_none()) axes = c.integers(1);
  Shape kept = c.b.shape(x);
  Shape order;
  Shape merged;
  std::int64_t extent = 1;
  for (std::int64_t& axis : axes) extent *= std::exchange(kept[axis = c.b.axis_of(x, axis)], 1);
  for (int axis = 0; axis < c.b.rank(x); ++axis) {
    if (std::ranges::count(axes, axis) > 0) continue;
    order.push_back(axis);
    merged.push_back(kept[axis]);
  }
  const bool drops_axes = !c[2].is_none() && !c[2].truth();
  if (drops_axes) kept = merged;
  if (axes.size() == 1) return c.b.reshape(reduce(x, axes[0]), kept);
  order.insert(order.end(), axes.begin(), axes.end());
  merged.push_back(extent);
  return c.b.reshape(reduce(c.b.reshape(c.b.permute(x, order), merged), -1), kept);
}

Entry reduction(std::function<NodeId(const Call&, NodeId x, std::int64_t axis)> reduce,
                std::string_view parameters = "x axis? keepdim?") {
  return tensor(parameters, [reduce = std::move(reduce)](const Call& c) {
    return reduced(c, std::bind_front(reduce, std::cref(c)));
  });
}

Entry reduction(Kind kind) {
  return reduction([kind](const Call& c, NodeId x, auto axis) { return c.b.along(kind, x, axis); });
}

Entry scan(Kind kind) {
  return tensor("x axis",
                [kind](const Call& c) { return c.b.along(kind, c.node(0), c[1].integer()); });
}

Entry scatter(Kind kind) {
  return tensor("x axis index source", [kind](const Call& c) {
    return c.b.scatter(kind, c.node(0), c[1].integer(), c.node(2), c.node(3));
  });
}

// Of two dimensions it is a dimension again, which a shape or a slice can take.
Entry extremum(Kind kind) {
  return {"a b", [kind](const Call& c) {
            const auto is_whole = [](const Term& term) {
              return term.as<Value>() != nullptr &&
                     std::holds_alternative<std::int64_t>(*term.as<Value>());
            };
            if (!is_whole(c[0]) || !is_whole(c[1])) return each(kind, "").make(c);
            return (c[0].integer() < c[1].integer()) == (kind == minimum) ? c[0] : c[1];
          }};
}

NodeId variance(const Call& c, NodeId x, std::int64_t axis) {
  const std::int64_t count = c.b.shape(x)[c.b.axis_of(x, axis)];
  const std::int64_t freedom = count - std::clamp(c.integer(3, 0), -count, count);
  return c.b.elementwise(divide, {c.b.along(squared_deviations, x, axis), c.whole(freedom)});
}

NodeId clamped(const Call& c) {
  NodeId x = c.node(0);
  if (!c[1].is_none()) x = c.b.elementwise(maximum, {x, c.node(1)});
  return c[2].is_none() ? x : c.b.elementwise(minimum, {x, c.node(2)});
}

// That of NaN is 0 in PyTorch, and NaN in NumPy and JAX.
NodeId sign(const Call& c) {
  const NodeId x = c.node(0);
  const NodeId of_number = c.b.elementwise(
      subtract, {c.b.elementwise(less, {c.whole(0), x}), c.b.elementwise(less, {x, c.whole(0)})});
  if (c.b[x].domain != Domain::real) return of_number;
  return c.b.elementwise(where, {c.b.elementwise(is_nan, {x}), c.b.unspecified(), of_number});
}

// From 2^23 on, f32 holds only integers.
NodeId rounded(const Call& c) {
  const NodeId x = c.node(0);
  if (c.b[x].domain != Domain::real) return x;
  const NodeId is_small = c.b.elementwise(less, {c.b.elementwise(abs, {x}), c.whole(1 << 23)});
  return c.b.elementwise(where, {is_small, c.b.cast(x, DType::i64), x});
}

NodeId transposed(Builder& b, NodeId x, std::int64_t first, std::int64_t second) {
  Shape axes(b.rank(x));
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[b.axis_of(x, first)], axes[b.axis_of(x, second)]);
  return b.permute(x, axes);
}

NodeId unsqueezed(Builder& b, NodeId x, std::int64_t axis) {
  Shape shape = b.shape(x);
  shape.push_back(1);
  const int place = b.axis_of(b.reshape(x, shape), axis);
  std::rotate(shape.begin() + place, shape.end() - 1, shape.end());
  return b.reshape(x, shape);
}

NodeId squeezed(const Call& c) {
  Shape shape = c.b.shape(c.node(0));
  shape.erase(shape.begin() + c.b.axis_of(c.node(0), c[1].integer()));
  return c.b.reshape(c.node(0), shape);
}

NodeId flipped(const Call& c) {
  const int axis = c.b.axis_of(c.node(0), c[1].integer());
  Term::List indices(axis + 1, Term{Term::Slice{}});
  indices.back() = {Term::Slice{.step = std::int64_t{-1}}};
  return subscript(c.b, Term::of(c.node(0)), indices).node(c.b);
}

NodeId repeated(const Call& c) {
  const int axis = c.b.axis_of(c.node(0), c[2].integer());
  const NodeId x = unsqueezed(c.b, c.node(0), axis + 1);
  Shape shape = c.b.shape(x);
  shape[axis + 1] = c[1].integer();
  const NodeId copies = c.b.broadcast(x, shape);
  shape[axis] *= shape[axis + 1];
  shape.erase(shape.begin() + axis + 1);
  return c.b.reshape(copies, shape);
}

NodeId joined(const Call& c, bool adds_axis) {
  const std::int64_t axis = c.integer(1, 0);
  std::vector<NodeId> parts;
  for (const Term& part : c.list(0))
    parts.push_back(adds_axis ? unsqueezed(c.b, part.node(c.b), axis) : part.node(c.b));
  return c.b.cat(parts, axis);
}

// out[i, j] = x[i, index[i, j]], for axis 1.
NodeId taken_along(const Call& c) {
  const NodeId x = c.node(0);
  const int axis = c.b.axis_of(x, c[1].integer());
  const Shape wanted = c.b.shape(c.node(2));
  if (std::ssize(wanted) != c.b.rank(x)) {
    throw InputError(fmt::format("shapes {} and {} differ in their number of axes",
                                 to_text(c.b.shape(x)), to_text(wanted)));
  }
  Term::List indices;
  for (int i = 0; i < std::ssize(wanted); ++i) {
    Shape along(wanted.size() - i, 1);
    along[0] = wanted[i];
    indices.push_back(Term::of(i == axis ? c.node(2) : c.b.reshape(c.b.arange(wanted[i]), along)));
  }
  return subscript(c.b, Term::of(x), indices).node(c.b);
}

NodeId range(const Call& c) {
  const std::int64_t start = c[1].is_none() ? 0 : c[0].integer();
  const std::int64_t stop = c.integer(1, c[0].integer());
  const std::int64_t step = c.integer(2, 1);
  if (step == 0) throw InputError("the step must not be 0");
  const double count = std::ceil((static_cast<double>(stop) - start) / step);
  NodeId x = c.b.arange(static_cast<std::int64_t>(std::clamp(count, 0.0, 0x1p62)));
  if (step != 1) x = c.b.elementwise(multiply, {x, c.whole(step)});
  return start == 0 ? x : c.b.elementwise(add, {x, c.whole(start)});
}

Term top(const Call& c) {
  const auto part = [&](Kind kind) {
    return Term::of(c.b.along(kind, c.node(0), c.integer(2, -1), c[1].integer()));
  };
  if (c[3].is_none() || c[3].truth()) return {Term::List{part(topk_values), part(topk_indices)}};
  Node indices = c.b[part(topk_indices).node(c.b)];
  if (indices.kind != topk_indices) throw InputError("sorted=False needs the last axis");
  indices.value = 1;
  const Term picked = Term::of(c.b.add(std::move(indices)));
  return {
      Term::List{Term::of(taken_along({c.b, {c[0], {Value(std::int64_t{-1})}, picked}})), picked}};
}

Term type_of(const Call& c) { return {c[0].type()}; }

using Library = std::map<std::string, Entry, std::less<>>;

void add_movements(Library& all) {
  all["arange"] = tensor("start stop? step?", range);
  all["zeros"] = tensor("*shape", [](auto& c) { return c.b.broadcast(c.whole(0), c.integers(0)); });
  all["ones"] = tensor("*shape", [](auto& c) { return c.b.broadcast(c.whole(1), c.integers(0)); });
  all["reshape"] =
      tensor("x *shape", [](auto& c) { return c.b.reshape(c.node(0), c.integers(1)); });
  all["expand"] =
      tensor("x *shape", [](auto& c) { return c.b.broadcast(c.node(0), c.integers(1)); });
  all["permute"] = tensor("x *axes", [](auto& c) { return c.b.permute(c.node(0), c.integers(1)); });
  all["transpose"] = tensor("x dim0? dim1?", [](auto& c) {
    return transposed(c.b, c.node(0), c.integer(1, -2), c.integer(2, -1));
  });
  all["unsqueeze"] =
      tensor("x axis", [](auto& c) { return unsqueezed(c.b, c.node(0), c[1].integer()); });
  all["squeeze"] = tensor("x axis", squeezed);
  all["flip"] = tensor("x axis", flipped);
  all["repeat_interleave"] = tensor("x repeats axis", repeated);
  all["cat"] = tensor("tensors axis?", [](auto& c) { return joined(c, false); });
  all["stack"] = tensor("tensors axis?", [](auto& c) { return joined(c, true); });
  all["gather"] = tensor("x axis index", taken_along);
  all["index_add"] = scatter(index_add);
  all["index_copy"] = scatter(index_copy);
}

void add_reductions(Library& all) {
  all["sum"] = reduction(sum);
  all["mean"] = reduction(mean);
  all["amax"] = reduction(amax);
  all["logsumexp"] = reduction(logsumexp);
  all["var"] = reduction(variance, "x axis? keepdim? correction?");
  all["amin"] = reduction([](const Call& c, NodeId x, auto axis) {
    return c.negated(c.b.along(amax, c.negated(x), axis));
  });
  all["argmax"] = reduction(topk_indices);
  all["cumsum"] = scan(cumsum);
  all["softmax"] = scan(softmax);
  all["log_softmax"] = scan(log_softmax);
  all["topk"] = {"x k axis? sorted?", top};
}

const Library& library() {
  static const Library functions = [] {
    Library all;
    for (const Function& function : all_functions()) {
      all[std::string(function.name)] =
          tensor("x", [name = function.name](auto& c) { return c.b.apply(name, c.node(0)); });
    }
    all["abs"] = each(abs, "x");
    all["isnan"] = each(is_nan, "x");
    all["floor"] = each(floor, "x");
    all["pow"] = each(power, "x exponent");
    all["where"] = each(where, "condition a b");
    all["maximum"] = extremum(maximum);
    all["minimum"] = extremum(minimum);
    all["clamp"] = tensor("x min? max?", clamped);
    all["sign"] = tensor("x", sign);
    all["relu"] =
        tensor("x", [](auto& c) { return c.b.elementwise(maximum, {c.node(0), c.whole(0)}); });
    all["ceil"] = tensor(
        "x", [](auto& c) { return c.negated(c.b.elementwise(floor, {c.negated(c.node(0))})); });
    all["round"] = tensor("x", rounded);
    all["cast"] = tensor("x type", [](auto& c) { return c.b.cast(c.node(0), c[1].type()); });
    all["finfo"] = all["iinfo"] = {"type", type_of};
    add_reductions(all);
    add_movements(all);
    return all;
  }();
  return functions;
}

Term::List in_order(const std::string& function, std::string_view spelled,
                    const std::vector<Argument>& arguments) {
  const std::vector<std::string> parameters = split(spelled, ' ');
  const auto mistake = [&](const std::string& what) {
    return InputError(fmt::format("{}; it is {}({})", what, function, join(parameters)));
  };
  std::vector<std::optional<Term>> given(parameters.size());
  Term::List rest;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    auto [keyword, term] = arguments[i];
    std::size_t place = i;
    if (keyword == "dim") keyword = "axis";
    if (keyword == "keepdims") keyword = "keepdim";
    if (!keyword.empty()) {
      const auto is_named = [&, name = keyword](const std::string& each) {
        return each == name || each == name + "?";
      };
      place = std::ranges::find_if(parameters, is_named) - parameters.begin();
      if (place == given.size()) throw mistake("there is no argument " + keyword);
    } else if (parameters.back().starts_with('*') && i + 1 >= given.size()) {
      rest.push_back(term);
      continue;
    }
    if (place >= given.size() || given[place]) throw mistake("too many arguments");
    given[place] = term;
  }
  if (parameters.back().starts_with('*')) given.back() = rest.size() == 1 ? rest[0] : Term{rest};
  Term::List all;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!given[i] && !parameters[i].ends_with('?')) throw mistake(parameters[i] + " is missing");
    all.push_back(given[i].value_or(Term{}));
  }
  return all;
}

// finfo(type).max and its like.
Value limit(DType dtype, const std::string& name) {
  const std::size_t which = index_among("limit", name, {"max", "min", "tiny", "eps"});
  if (which < 2) {
    const double end = which == 0 ? largest_value(dtype) : lowest_value(dtype);
    return is_integer(dtype) && std::abs(end) < 0x1p53 ? Value(static_cast<std::int64_t>(end))
                                                       : end;
  }
  return which == 2 ? format_of(dtype).min_normal() : format_of(dtype).epsilon();
}

}  // namespace

void check_function(const std::string& function) {
  if (library().contains(function)) return;
  static const std::map<std::string, std::string_view> spellings = {
      {"max", "amax(x, axis) along an axis, or maximum(a, b) of two values"},
      {"min", "amin(x, axis) along an axis, or minimum(a, b) of two values"},
      {"float", "x alone, since all arithmetic is in f32"},
      {"to", "cast(x, dtype)"},
      {"astype", "cast(x, dtype)"},
      {"view", "reshape(x, d0, d1, ...)"},
      {"clip", "clamp(x, min, max)"},
      {"square", "x * x"},
      {"reciprocal", "1 / x"},
      {"norm", "sqrt(sum(x * x, axis))"},
      {"matmul", "a @ b"},
      {"einsum", "a @ b, or sum(a * b, axis)"},
      {"masked_fill", "where(mask, value, x)"},
      {"tril", "where(arange(rows)[:, None] >= arange(cols), x, 0)"},
      {"one_hot", "arange(n) == index[:, None]"},
      {"chunk", "slices, such as x[..., :n // 2]"},
      {"split", "slices, such as x[..., :n]"},
      {"sort", "values, indices = topk(x, n, axis)"},
      {"any", "amax(test, axis)"},
      {"all", "~amax(~test, axis)"},
      {"isinf", "abs(x) == inf"},
      {"isfinite", "abs(x) < inf"}};
  if (const auto found = spellings.find(function); found != spellings.end())
    throw InputError(fmt::format("there is no {}; write {}", function, found->second));
  std::vector<std::string> known;
  for (const auto& [name, entry] : library()) known.push_back(name);
  throw InputError(unknown_name("function", function, known));
}

Term call(Builder& builder, const std::string& function, const std::vector<Argument>& arguments) {
  check_function(function);
  const Entry& entry = library().at(function);
  return entry.make({builder, in_order(function, entry.parameters, arguments)});
}

Term attribute(Builder& builder, const Term& object, const std::string& name) {
  if (const auto* dtype = object.as<DType>()) return {limit(*dtype, name)};
  if (const auto* pair = object.as<Term::List>(); pair != nullptr && pair->size() == 2)
    return (*pair)[index_among("attribute", name, {"values", "indices"})];
  const NodeId x = object.node(builder);
  if (name == "T" || name == "mT") return Term::of(transposed(builder, x, -2, -1));
  if (name != "shape") throw InputError(unknown_name("attribute", name, {"T", "shape"}));
  Term::List extents;
  for (const std::int64_t extent : builder.shape(x)) extents.push_back({Value(extent)});
  return {extents};
}

}  // namespace halfcheck::formula
