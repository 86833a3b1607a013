#include <fmt/format.h>

#include <algorithm>

#include "formula/builder.hpp"
#include "formula/nodes.hpp"

namespace halfcheck::formula {
namespace {

// Calls read(rest, out) until the run is done. It returns how many of `rest` it has read.
template <class Read>
StreamPointer in_pieces(Read read) {
  return stream_of([read = std::move(read)](Run run, EstimateSpan out) mutable {
    for (std::int64_t done = 0; done < run.count;)
      done += read(run.from(done, run.count), out + done);
  });
}

// How many of a run's elements lie in a block of `size`, if the first is at `place` in it.
std::int64_t within(const Run& run, std::int64_t place, std::int64_t size) {
  if (run.stride == 0) return run.count;
  const std::int64_t room = run.stride > 0 ? size - 1 - place : place;
  return std::min(run.count, (run.stride == 1 ? room : room / std::abs(run.stride)) + 1);
}

void read_input(const Tensor& tensor, Run run, double* values) {
  constexpr std::int64_t max_stride_read_whole = 4;
  if (run.stride == 1) return tensor.read(run.first, std::span(values, run.count));
  if (run.stride == 0) {
    std::fill_n(values, run.count, tensor.at(run.first));
  } else if (run.stride < 0 || run.stride > max_stride_read_whole) {
    for (std::int64_t i = 0; i < run.count; ++i) values[i] = tensor.at(run[i]);
  } else {
    AlignedArray<double, max_stride_read_whole * Batch::capacity> all;
    tensor.read(run.first, std::span(all).first((run.count - 1) * run.stride + 1));
    for (std::int64_t i = 0; i < run.count; ++i) values[i] = all[i * run.stride];
  }
}

Estimate constant_of(const Node& node) {
  if (!node.name.empty()) return unjudged(node.value);
  return node.domain == Domain::real ? constant(node.value) : exact(node.value);
}

// The same view with as few axes as can be, so that its pieces are long.
Node coalesced(const Node& view) {
  Node merged{.kind = Kind::view, .offset = view.offset};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (!merged.shape.empty() && merged.strides.back() == view.strides[axis] * view.shape[axis]) {
      merged.shape.back() *= view.shape[axis];
      merged.strides.back() = view.strides[axis];
    } else {
      merged.shape.push_back(view.shape[axis]);
      merged.strides.push_back(view.strides[axis]);
    }
  }
  if (merged.shape.empty())
    return {.kind = Kind::view, .shape = {1}, .offset = view.offset, .strides = {0}};
  return merged;
}

// A piece lasts while only one coordinate moves.
Run viewed_piece(const Node& view, const Run& run) {
  const std::int64_t first = viewed_index(view, run.first);
  std::int64_t step = run.stride;
  std::int64_t index = run.first;
  std::size_t axis = view.shape.size() - 1;
  for (; axis > 0 && step != 1 && step % view.shape[axis] == 0; --axis) {
    step /= view.shape[axis];
    index /= view.shape[axis];
  }
  return {first, within({0, run.count, step}, index % view.shape[axis], view.shape[axis]),
          step * view.strides[axis]};
}

class InputStream : public Stream {
 public:
  InputStream(const Tensor& tensor, std::optional<Node> view)
      : tensor_(tensor), view_(std::move(view)) {}

  void read(Run run, EstimateSpan out) override {
    clear_errors(out, run.count);
    read_values(run, out);
  }

  void read_values(Run run, EstimateSpan out) override {
    for (std::int64_t done = 0; done < run.count;) {
      const Run piece = view_ ? viewed_piece(*view_, run.from(done, run.count)) : run;
      read_input(tensor_, piece, out.value + done);
      done += piece.count;
    }
  }

 private:
  const Tensor& tensor_;
  std::optional<Node> view_;
};

StreamPointer open_view(Engine& engine, const Node& node, Reading& reading) {
  const NodeId operand = node.operands[0];
  if (const Node& source = engine.graph()[operand]; source.kind == Kind::input)
    return std::make_unique<InputStream>(engine.input(source), coalesced(node));
  const bool shares_noise =
      node.size() > engine.graph()[operand].size() && !engine.is_exact(operand);
  return in_pieces([view = coalesced(node), source = engine.open(operand, reading), shares_noise](
                       Run run, EstimateSpan out) {
    const Run piece = viewed_piece(view, run);
    const std::int64_t distinct = piece.stride == 0 ? 1 : piece.count;
    source->read({piece.first, distinct, distinct == 1 ? 1 : piece.stride}, out);
    for (std::int64_t i = 0; shares_noise && i < distinct; ++i) out.set(i, shared_by_row(out[i]));
    if (distinct < piece.count) fill(out, piece.count, out[0]);
    return piece.count;
  });
}

StreamPointer open_gather(Engine& engine, const Node& node, Reading& reading) {
  const std::int64_t block =
      node.size() / std::max<std::int64_t>(engine.graph().operand(node, 1).size(), 1);
  return stream_of([block, source = engine.open(node.operands[0], reading),
                    index = engine.open(node.operands[1], reading),
                    starts = std::make_unique<Batch>()](Run run, EstimateSpan out) {
    if (block == 1) index->read(run, starts->span());
    for (std::int64_t done = 0; done < run.count;) {
      const std::int64_t place = run[done] % block;
      const std::int64_t count = within(run.from(done, run.count), place, block);
      if (block > 1) index->read({run[done] / block, 1}, starts->span());
      const Estimate start = starts->span()[block == 1 ? done : 0];
      if (start.error == 0) {
        source->read({static_cast<std::int64_t>(start.value) + place, count, run.stride},
                     out + done);
      } else {
        fill(out + done, count, unjudged(NAN));
      }
      done += count;
    }
  });
}

StreamPointer open_cat(Engine& engine, const Node& node, Reading& reading) {
  struct Part {
    StreamPointer source;
    std::int64_t start;
    std::int64_t size;
  };
  const AroundAxis around(node.shape, node.axis);
  std::vector<Part> parts;
  std::int64_t row = 0;
  for (const NodeId each : node.operands) {
    const std::int64_t size = engine.graph()[each].shape[node.axis] * around.inner;
    parts.push_back({engine.open(each, reading), row, size});
    row += size;
  }
  return in_pieces([parts = std::move(parts), row](Run run, EstimateSpan out) {
    const auto [outer, place] = std::div(run.first, row);
    const Part& part = *(std::ranges::upper_bound(parts, place, {}, &Part::start) - 1);
    const std::int64_t count = within(run, place - part.start, part.size);
    part.source->read({outer * part.size + place - part.start, count, run.stride}, out);
    return count;
  });
}

// Where two slices go to one place, a kernel may leave any mixture of them.
StreamPointer open_index_copy(Engine& engine, NodeId id, Reading& reading) {
  constexpr std::int64_t unchanged = -1;
  constexpr std::int64_t contested = -2;
  const Node& node = engine.graph()[id];
  const AroundAxis around(node.shape, node.axis);
  const std::optional<std::vector<std::int64_t>> goals = destinations(engine, node);
  std::vector<std::int64_t> origins(around.extent, goals ? unchanged : contested);
  const std::int64_t slices = goals ? std::ssize(*goals) : 0;
  for (std::int64_t slice = 0; slice < slices; ++slice) {
    if (const std::int64_t goal = (*goals)[slice]; goal >= 0)
      origins[goal] = origins[goal] == unchanged ? slice : contested;
  }
  return in_pieces([around, slices, origins = std::move(origins),
                    before = engine.open(node.operands[0], reading),
                    source = engine.open(node.operands[2], reading)](Run run, EstimateSpan out) {
    const auto [line, place] = std::div(run.first, around.inner);
    const auto [outer, slice] = std::div(line, around.extent);
    const std::int64_t count = within(run, place, around.inner);
    const std::int64_t origin = origins[slice];
    if (origin == unchanged) before->read({run.first, count, run.stride}, out);
    if (origin == contested) fill(out, count, unjudged(NAN));
    if (origin >= 0)
      source->read({(outer * slices + origin) * around.inner + place, count, run.stride}, out);
    return count;
  });
}

}  // namespace

std::optional<std::vector<std::int64_t>> destinations(Engine& engine, const Node& scatter) {
  const Field& index = engine.held(scatter.operands[1]);
  if (!is_exact(index.span(), index.size())) return std::nullopt;
  std::vector<std::int64_t> goals(index.size());
  for (std::int64_t i = 0; i < index.size(); ++i) {
    const double goal = index[i].value;
    if (!(goal < static_cast<double>(scatter.shape[scatter.axis]))) {
      throw InputError(
          fmt::format("formula line {}, column {}: index {} is out of range for axis {} of {}",
                      scatter.position.line, scatter.position.column, goal, scatter.axis,
                      to_text(scatter.shape)));
    }
    goals[i] = static_cast<std::int64_t>(std::max(goal, -1.0));
  }
  return goals;
}

StreamPointer open_field(const Field& field) {
  return stream_of([&field](Run run, EstimateSpan out) { field.read(run, out); });
}

StreamPointer open_movement(Engine& engine, NodeId id, Reading& reading) {
  const Node& node = engine.graph()[id];
  switch (node.kind) {
    case Kind::input: return std::make_unique<InputStream>(engine.input(node), std::nullopt);
    case Kind::constant:
      return stream_of(
          [value = constant_of(node)](Run run, EstimateSpan out) { fill(out, run.count, value); });
    case Kind::arange:
      return stream_of([](Run run, EstimateSpan out) {
        for (std::int64_t i = 0; i < run.count; ++i) out.set(i, exact(static_cast<double>(run[i])));
      });
    case Kind::gather: return open_gather(engine, node, reading);
    case Kind::cat: return open_cat(engine, node, reading);
    case Kind::index_copy: return open_index_copy(engine, id, reading);
    default:
      return is_reshape(node, engine.graph().operand(node, 0))
                 ? engine.open(node.operands[0], reading)
                 : open_view(engine, node, reading);
  }
}

}  // namespace halfcheck::formula
