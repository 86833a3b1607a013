#pragma once

#include "bounds/product/matrix_product.hpp"
#include "bounds/product/strip_product.hpp"

// Reading the lines of a product's operands, and facts about whole lines.
namespace halfcheck {

inline std::int64_t pieces(std::int64_t size, std::int64_t piece) {
  return (size + piece - 1) / piece;
}

// Consecutive lines of one batch.
struct Lines {
  const Factors& of;
  std::int64_t batch;
  std::int64_t first;
  std::int64_t count;

  std::int64_t index() const { return batch * of.lines + first; }

  Lines piece(std::int64_t start, std::int64_t most) const {
    return {of, batch, first + start, std::min(most, count - start)};
  }

  // Reads part of each line, in the order of storage. Padding spreads the runs over the cache.
  MatrixView read(std::int64_t position, std::int64_t depth, std::vector<double>& buffer) const {
    const bool across = of.is_depth_first;
    const std::int64_t runs = across ? depth : count;
    const std::int64_t run = across ? count : depth;
    const std::int64_t stride = across ? of.lines : of.depth;
    const std::int64_t start = batch * of.lines * of.depth +
                               (across ? position * stride + first : first * stride + position);
    const std::int64_t step = run + (run % 64 == 0 ? strip_unit : 0);
    if (std::ssize(buffer) < runs * step) buffer.resize(runs * step);
    for (std::int64_t i = 0; i < runs; ++i) {
      of.tensor.read(start + i * stride, std::span(buffer).subspan(i * step, run));
    }
    return {buffer.data(), count, depth, across ? 1 : step, across ? step : 1};
  }

  // As read(), with each line contiguous.
  MatrixView read_along(std::int64_t position, std::int64_t depth,
                        std::vector<double>& buffer) const {
    if (!of.is_depth_first) return read(position, depth, buffer);
    std::vector<double> stored;
    const MatrixView view = read(position, depth, stored);
    buffer.resize(count * depth);
    for (std::int64_t line = 0; line < count; ++line) {
      for (std::int64_t i = 0; i < depth; ++i) {
        buffer[line * depth + i] = stored[i * view.depth_step + line];
      }
    }
    return {buffer.data(), count, depth, depth, 1};
  }
};

inline std::span<const double> line_of(const MatrixView& view, std::int64_t line) {
  return {view.data + line * view.row_step, static_cast<std::size_t>(view.depth)};
}

// Over a line's nonzero factors, as tensor cores align them.
struct LineFacts {
  double squares = 0;
  double fourths = 0;
  double count = 0;
  double quantum = infinity;
  double end = 0;  // No factor from here on is nonzero.
};

// The same for all lines of all batches, laid out for vectorised loops.
struct Facts {
  std::vector<double> squares, fourths, count, quantum, end;

  LineFacts operator[](std::int64_t i) const {
    return {squares[i], fourths[i], count[i], quantum[i], end[i]};
  }
};

Facts facts_of(std::int64_t batches, const Factors& factors);

}  // namespace halfcheck
