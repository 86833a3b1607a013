#include <algorithm>

#include "bounds/product/matrix_product.hpp"
#include "bounds/product/product_lines.hpp"
#include "formula/nodes.hpp"
#include "support/parallel.hpp"

// A product of exact operands is matmul's own reference. Otherwise that reference takes the
// operands' values as f32 holds them, and plain products of their errors give what those add.
namespace halfcheck::formula {
namespace {

struct Extents {
  std::int64_t batches;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t cols;
};

// An operand as a tensor, and its estimates if that is not all.
struct Operand {
  const Tensor* tensor;
  bool is_transposed = false;
  std::optional<Field> inexact;
};

Field read_whole(Engine& engine, NodeId id, Casts casts) {
  const std::int64_t size = engine.graph()[id].size();
  Reading first_reading;
  engine.open(id, first_reading);
  return collect_field(size, engine.contract(), [&](Expectation& expect) {
    expect.ranges(size, 1, 0, [&](std::int64_t first, std::int64_t end, Results& results) {
      Reading reading{casts};
      const StreamPointer stream = engine.open(id, reading);
      results.push_pieces(end - first, [&](std::int64_t done, int count, EstimateSpan out) {
        stream->read({first + done, count}, out);
      });
    });
  });
}

// Whether a view is its dense operand with the last two axes swapped.
bool is_transposition(Node view, const Node& operand) {
  std::swap(view.shape.end()[-1], view.shape.end()[-2]);
  std::swap(view.strides.end()[-1], view.strides.end()[-2]);
  return is_reshape(view, operand);
}

// The type of the input that a node only moves or casts to, which says how tensor cores take it.
DType format_behind(const Graph& graph, NodeId id) {
  while (graph[id].kind == Kind::view || graph[id].kind == Kind::gather) id = graph[id].operands[0];
  const Node& node = graph[id];
  const bool is_typed = node.kind == Kind::input || node.kind == Kind::quantise;
  return is_typed && info(node.dtype).format != nullptr ? node.dtype : DType::f32;
}

Operand operand_of(Engine& engine, NodeId id, bool may_transpose) {
  const Graph& graph = engine.graph();
  const Node& node = graph[id];
  const Node& source = node.kind == Kind::view ? graph.operand(node, 0) : node;
  if (source.kind == Kind::input && info(source.dtype).format != nullptr) {
    if (&source == &node || is_reshape(node, source)) return {&engine.input(source)};
    if (may_transpose && is_transposition(node, source)) return {&engine.input(source), true};
  }
  Field field = read_whole(engine, id, Casts::as_noise);
  const EstimateSpan all = field.span();
  const std::span<const double> values(all.value, field.size());
  const Tensor& tensor = engine.keep(Tensor({format_behind(graph, id), node.shape}, values));
  for (std::int64_t i = 0; i < field.size(); ++i) {
    const double lost = std::abs(static_cast<float>(all.value[i]) - all.value[i]);
    if (lost > 0) all.set(i, widened(all[i], lost));
  }
  return {&tensor, false,
          is_exact(all, field.size()) ? std::nullopt : std::optional(std::move(field))};
}

using Matrix = std::vector<double>;

template <class Of>
Matrix matrix_of(const Field& field, Of of) {
  Matrix matrix(field.size());
  const EstimateSpan all = field.span();
  for (std::int64_t i = 0; i < field.size(); ++i) matrix[i] = of(all[i]);
  return matrix;
}

void add_product(const Extents& n, const Matrix& a, const Matrix& b, Matrix& totals) {
  const auto is_zero = [](double x) { return x == 0; };
  if (std::ranges::all_of(a, is_zero) || std::ranges::all_of(b, is_zero)) return;
  const std::int64_t strips = pieces(n.cols, widest_strip);
  parallel_for(n.batches * strips, [&](std::int64_t part) {
    const auto [batch, which] = std::div(part, strips);
    const std::int64_t first = which * widest_strip;
    const std::int64_t count = std::min(widest_strip, n.cols - first);
    const std::int64_t width = strip_width(count);
    AlignedValues strip(n.depth * width);
    AlignedValues sums(n.rows * width);
    for (std::int64_t i = 0; i < n.depth; ++i)
      std::copy_n(&b[(batch * n.depth + i) * n.cols + first], count, &strip[i * width]);
    multiply({&a[batch * n.rows * n.depth], n.rows, n.depth, n.depth, 1}, strip.data(), width,
             sums.data(), Into::replace);
    for (std::int64_t row = 0; row < n.rows; ++row) {
      for (std::int64_t col = 0; col < count; ++col)
        totals[(batch * n.rows + row) * n.cols + first + col] += sums[row * width + col];
    }
  });
}

// What the operands' errors add to each output.
class Inherited {
 public:
  Inherited(Engine& engine, const Node& node, const Extents& n, const Field& a, const Field& b)
      : error_(node.size()), drift_(node.size()), variance_(node.size()), shift_(node.size()) {
    // NaN and infinity decide their outputs by themselves.
    const auto value = [](const Estimate& x) { return std::isfinite(x.value) ? x.value : 0; };
    const auto size = [&](const Estimate& x) { return std::abs(value(x)); };
    const auto reach = [&](const Estimate& x) { return size(x) + x.error; };
    const auto square = [&](const Estimate& x) { return size(x) * size(x); };
    const auto variance = [](const Estimate& x) { return x.noise * x.noise; };
    const auto add = [&](auto left, auto right, Matrix& totals) {
      add_product(n, matrix_of(a, left), matrix_of(b, right), totals);
    };
    add(std::mem_fn(&Estimate::error), reach, error_);
    add(size, std::mem_fn(&Estimate::error), error_);
    add(std::mem_fn(&Estimate::drift), size, drift_);
    add(size, std::mem_fn(&Estimate::drift), drift_);
    add(variance, square, variance_);
    add(square, variance, variance_);

    // Roundings are noise, but for what they really add up to when they are made.
    const auto shifts = [&](int which, const Field& plain) {
      Matrix moved = matrix_of(read_whole(engine, node.operands[which], Casts::made), value);
      for (std::int64_t i = 0; i < plain.size(); ++i) moved[i] -= value(plain[i]);
      return moved;
    };
    const auto include = [&](const Matrix& left, const Matrix& right) {
      Matrix totals(shift_.size());
      add_product(n, left, right, totals);
      for (std::size_t i = 0; i < totals.size(); ++i) shift_[i] += std::abs(totals[i]);
    };
    if (engine.has_casts(node.operands[0])) include(shifts(0, a), matrix_of(b, value));
    if (engine.has_casts(node.operands[1])) include(matrix_of(a, value), shifts(1, b));
  }

  // The sum's own bound may have counted on terms that are exact multiples of something.
  Estimate added_to(const Estimate& own, std::int64_t i, double inexact_adds) const {
    if (!(error_[i] < infinity)) return unjudged(own.value);
    if (!std::isfinite(own.value)) return own;
    const double adds = own.error == 0 ? inexact_adds * error_[i] : 0;
    return {own.value, own.error + error_[i] + adds, own.drift + drift_[i] + shift_[i] + adds,
            own.noise + std::sqrt(variance_[i])};
  }

 private:
  Matrix error_;
  Matrix drift_;
  Matrix variance_;
  Matrix shift_;
};

}  // namespace

void describe_product(Engine& engine, NodeId id, Expectation& expect) {
  const Node& node = engine.graph()[id];
  const Shape& left = engine.graph().operand(node, 0).shape;
  const bool shares_right = engine.graph().operand(node, 1).shape.size() == 2;
  const std::int64_t cols = node.shape.back();
  const std::int64_t rows = shares_right ? node.size() / cols : left.end()[-2];
  const Extents n{node.size() / (rows * cols), rows, left.back(), cols};
  Operand a = operand_of(engine, node.operands[0], rows == left.end()[-2]);
  Operand b = operand_of(engine, node.operands[1], true);
  const auto reference = [&](Expectation& to) {
    expect_product(n.batches, {*a.tensor, n.rows, n.depth, a.is_transposed},
                   {*b.tensor, n.cols, n.depth, !b.is_transposed}, to);
  };
  const bool is_inexact = a.inexact || b.inexact;
  if (!is_inexact && node.domain == Domain::real) return reference(expect);

  const Field own = collect_field(node.size(), engine.contract(), reference);
  std::optional<Inherited> inherited;
  if (is_inexact) {
    if (!a.inexact) a.inexact = read_whole(engine, node.operands[0], Casts::as_noise);
    if (!b.inexact) b.inexact = read_whole(engine, node.operands[1], Casts::as_noise);
    inherited.emplace(engine, node, n, *a.inexact, *b.inexact);
  }
  const double adds =
      static_cast<double>(n.depth) * engine.contract().accumulator_format().epsilon() / f32_ulp;
  expect.rows(node.size(), 1, 0, [&](std::int64_t i, Results& results) {
    const Estimate sum = node.domain == Domain::real ? own[i] : exact(own[i].value);
    results.push(inherited ? inherited->added_to(sum, i, adds) : sum);
  });
}

}  // namespace halfcheck::formula
