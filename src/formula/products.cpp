#include <algorithm>

#include "bounds/product/matrix_product.hpp"
#include "bounds/product/product_lines.hpp"
#include "formula/nodes.hpp"
#include "support/parallel.hpp"
#include "support/vectorised.hpp"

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

using Matrix = AlignedValues;

// One side of a product, in the order in which it is stored or computed.
class Operand {
 public:
  Operand(Engine& engine, NodeId id, bool may_transpose) : engine_(engine), id_(id) {
    const Graph& graph = engine.graph();
    if (const Node& view = graph[id]; view.kind == Kind::view) {
      const bool keeps_order = is_reshape(view, graph.operand(view, 0));
      is_transposed_ =
          !keeps_order && may_transpose && is_transposition(view, graph.operand(view, 0));
      if (keeps_order || is_transposed_) id_ = view.operands[0];
    }
    const Node& node = graph[id_];
    if (node.kind == Kind::input && info(node.dtype).format != nullptr) {
      tensor_ = &engine.input(node);
      return;
    }
    const EstimateSpan all = field_.emplace(read_whole(engine, id_, Casts::as_noise)).span();
    const std::span<const double> values(all.value, field_->size());
    tensor_ = &engine.keep(Tensor({format_behind(graph, id_), node.shape}, values));
    if (node.kind == Kind::may_round && node.value == 0 && !engine.has_casts(node.operands[0]))
      cast_ = &format_of(node.dtype);
    is_exact_ = formula::is_exact(all, field_->size()) &&
                std::ranges::all_of(values, [](double x) { return fits_f32(x) || std::isnan(x); });
  }

  const Tensor& tensor() const { return *tensor_; }
  bool is_transposed() const { return is_transposed_; }
  bool is_exact() const { return is_exact_; }
  bool has_casts() const { return engine_.has_casts(id_); }

  // Whether any value may be zero or not, so that its product with an infinity may be anything.
  bool may_vanish() const {
    for (std::int64_t i = 0; !is_exact_ && i < field_->size(); ++i) {
      if (const Estimate x = (*field_)[i]; x.error > 0 && x.smallest() == 0) return true;
    }
    return false;
  }

  // NaN and infinity decide their outputs by themselves, so they count as zeros here.
  template <class Of>
  HALFCHECK_VECTORISED Matrix matrix(Of of) const {
    Matrix matrix(tensor_->size());
    double* const out = matrix.data();
    tensor_->read(0, matrix);
    const EstimateSpan all = is_exact_ ? EstimateSpan{} : field_->span();
    const auto finite = [](double x) { return std::abs(x) < infinity ? x : 0; };
    const std::int64_t size = std::ssize(matrix);
    if (is_exact_) {
#pragma omp simd
      for (std::int64_t i = 0; i < size; ++i) out[i] = of(exact(finite(out[i])));
      return matrix;
    }
#pragma omp simd
    for (std::int64_t i = 0; i < size; ++i) {
      const double lost = std::abs(all.value[i]) < infinity ? std::abs(out[i] - all.value[i]) : 0;
      out[i] = of(widened({finite(all.value[i]), all.error[i], all.drift[i], all.noise[i]}, lost));
    }
    return matrix;
  }

  // How far each value moves if its allowed roundings are made.
  Matrix shifts() const {
    if (cast_ != nullptr) {
      return matrix(
          [format = *cast_](const Estimate& x) { return nearest_in(format, x.value) - x.value; });
    }
    const Field made = read_whole(engine_, id_, Casts::made);
    Matrix moved(made.size());
    for (std::int64_t i = 0; i < made.size(); ++i) {
      const double shift = made.span().value[i] - field_->span().value[i];
      moved[i] = std::isfinite(shift) ? shift : 0;
    }
    return moved;
  }

 private:
  Engine& engine_;
  NodeId id_;
  const Tensor* tensor_ = nullptr;  // The values, as f32 holds them.
  std::optional<Field> field_;
  const FloatFormat* cast_ = nullptr;  // If the last step is the only cast.
  bool is_transposed_ = false;
  bool is_exact_ = true;
};

// What the operands' errors add to each output.
class Inherited {
 public:
  Inherited(const Extents& n, const Operand& a, const Operand& b)
      : n_(n),
        a_(a),
        b_(b),
        error_(n.batches * n.rows * n.cols),
        drift_(error_),
        variance_(error_),
        shift_(error_),
        may_vanish_(a.may_vanish() || b.may_vanish()) {
    if (!a.is_exact()) add_errors(a, b);
    if (!b.is_exact()) add_errors(b, a);
  }

  // Where the sum of the values is exact, that of other values near them is not. Each add may then
  // err by `adds` times what the terms do.
  Estimate added_to(const Estimate& own, std::int64_t i, double adds) const {
    if (!(error_[i] < infinity)) return unjudged(own.value);
    if (!std::isfinite(own.value))
      return may_vanish_ && std::isinf(own.value) ? unjudged(own.value) : own;
    const double more = own.error == 0 ? adds * error_[i] : 0;
    return {own.value, own.error + error_[i] + more, own.drift + drift_[i] + shift_[i] + more,
            own.noise + std::sqrt(variance_[i])};
  }

 private:
  void add_errors(const Operand& inexact, const Operand& other) {
    using X = const Estimate&;
    const auto add = [&](const Matrix& errors, const Matrix& factors, Matrix& totals) {
      &inexact == &a_ ? add_product(errors, factors, totals) : add_product(factors, errors, totals);
    };
    const Matrix reach = other.matrix([](X x) { return x.largest(); });
    add(inexact.matrix([](X x) { return x.error; }), reach, error_);
    add(inexact.matrix([](X x) { return x.drift; }), reach, drift_);
    add(inexact.matrix([](X x) { return x.noise * x.noise; }),
        other.matrix([](X x) { return x.value * x.value; }), variance_);
    // Roundings are noise, but for what they really add up to when they are made.
    if (inexact.has_casts())
      add(inexact.shifts(), other.matrix([](X x) { return x.value; }), shift_);
  }

  // Adds each element's magnitude.
  void add_product(const Matrix& a, const Matrix& b, Matrix& totals) const {
    const std::int64_t strips = pieces(n_.cols, widest_strip);
    const std::int64_t row_step = a_.is_transposed() ? 1 : n_.depth;
    const std::int64_t a_step = a_.is_transposed() ? n_.rows : 1;
    const std::int64_t col_step = b_.is_transposed() ? n_.depth : 1;
    const std::int64_t b_step = b_.is_transposed() ? 1 : n_.cols;
    parallel_for(n_.batches * strips, [&](std::int64_t part) {
      const auto [batch, which] = std::div(part, strips);
      const std::int64_t first = which * widest_strip;
      const std::int64_t count = std::min(widest_strip, n_.cols - first);
      const std::int64_t width = strip_width(count);
      AlignedValues strip(n_.depth * width);
      AlignedValues sums(n_.rows * width);
      const double* const corner = b.data() + batch * n_.depth * n_.cols + first * col_step;
      for (std::int64_t i = 0; i < n_.depth; ++i) {
        for (std::int64_t col = 0; col < count; ++col)
          strip[i * width + col] = corner[i * b_step + col * col_step];
      }
      multiply({a.data() + batch * n_.rows * n_.depth, n_.rows, n_.depth, row_step, a_step},
               strip.data(), width, sums.data(), Into::replace);
      for (std::int64_t row = 0; row < n_.rows; ++row) {
        for (std::int64_t col = 0; col < count; ++col)
          totals[(batch * n_.rows + row) * n_.cols + first + col] +=
              std::abs(sums[row * width + col]);
      }
    });
  }

  Extents n_;
  const Operand& a_;
  const Operand& b_;
  Matrix error_;
  Matrix drift_;
  Matrix variance_;
  Matrix shift_;
  bool may_vanish_;
};

}  // namespace

DType format_behind(const Graph& graph, NodeId id) {
  while (graph[id].kind == Kind::view || graph[id].kind == Kind::gather) id = graph[id].operands[0];
  const Node& node = graph[id];
  const bool is_typed = node.kind == Kind::input || node.kind == Kind::quantise;
  return is_typed && info(node.dtype).format != nullptr ? node.dtype : DType::f32;
}

void describe_product(Engine& engine, NodeId id, Expectation& expect) {
  const Node& node = engine.graph()[id];
  const Shape& left = engine.graph().operand(node, 0).shape;
  const bool shares_right = engine.graph().operand(node, 1).shape.size() == 2;
  const std::int64_t cols = node.shape.back();
  const std::int64_t rows = shares_right ? node.size() / cols : left.end()[-2];
  const Extents n{node.size() / (rows * cols), rows, left.back(), cols};
  const Operand a(engine, node.operands[0], rows == left.end()[-2]);
  const Operand b(engine, node.operands[1], true);
  const auto reference = [&](Expectation& to) {
    expect_product(n.batches, {a.tensor(), n.rows, n.depth, a.is_transposed()},
                   {b.tensor(), n.cols, n.depth, !b.is_transposed()}, to);
  };
  const bool is_exact = a.is_exact() && b.is_exact();
  if (is_exact && node.domain == Domain::real) return reference(expect);

  const Field own = collect_field(node.size(), engine.contract(), reference);
  std::optional<Inherited> inherited;
  if (!is_exact) inherited.emplace(n, a, b);
  const double adds =
      static_cast<double>(n.depth) * engine.contract().accumulator_format().epsilon() / f32_ulp;
  expect.rows(node.size(), 1, 0, [&](std::int64_t i, Results& results) {
    const Estimate sum = node.domain == Domain::real ? own[i] : exact(own[i].value);
    results.push(inherited ? inherited->added_to(sum, i, adds) : sum);
  });
}

}  // namespace halfcheck::formula
