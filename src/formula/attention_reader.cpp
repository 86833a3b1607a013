#include "formula/attention_reader.hpp"

#include <map>
#include <utility>

namespace halfcheck::formula {

LocatedMatrix locate_matrix(const Graph& graph, NodeId id, std::int64_t index, std::int64_t rows,
                            std::int64_t cols) {
  const std::int64_t size = rows * cols;
  MatrixPlace place{id, index * size};
  while (size > 0 && graph[place.node].kind == Kind::view) {
    const Node& view = graph[place.node];
    if (is_reshape(view, graph.operand(view, 0))) {
      place.node = view.operands[0];
      continue;
    }
    const bool is_last_axes =
        !view.shape.empty() && view.shape.back() == cols &&
        (rows == 1 || (view.shape.size() > 1 && view.shape.end()[-2] == rows));
    if (!is_last_axes || place.first % size != 0) break;
    const auto has_strides = [&](std::int64_t of_rows, std::int64_t of_cols) {
      return (rows == 1 || view.strides.end()[-2] == of_rows) &&
             (cols == 1 || view.strides.back() == of_cols);
    };
    const std::int64_t first = viewed_index(view, place.first);
    const bool keeps_order = has_strides(cols, 1);
    // Complementing the node tells such a place from one in the view itself.
    if (!keeps_order && !has_strides(1, rows)) return {place, {~place.node, first}};
    if (!keeps_order) std::swap(rows, cols);
    place = {view.operands[0], first, place.is_transposed == keeps_order};
  }
  return {place, place};
}

struct SharedReader::Pool {
  struct Cursor {
    Reading reading;
    StreamPointer stream;
    Batch batch;
  };

  Engine& engine;
  std::mutex lock;
  std::multimap<NodeId, std::unique_ptr<Cursor>> idle;
};

// A stream that one thread has to itself for a while.
class SharedReader::Loan {
 public:
  Loan(Pool& pool, NodeId id) : pool_(pool), id_(id) {
    if (const std::scoped_lock held(pool.lock); auto idle = pool.idle.extract(id))
      cursor_ = std::move(idle.mapped());
    if (cursor_) return;
    cursor_ = std::make_unique<Pool::Cursor>();
    cursor_->stream = pool.engine.open(id, cursor_->reading);
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    const std::scoped_lock held(pool_.lock);
    pool_.idle.emplace(id_, std::move(cursor_));
  }

  Pool::Cursor* operator->() const { return cursor_.get(); }

 private:
  Pool& pool_;
  NodeId id_;
  std::unique_ptr<Pool::Cursor> cursor_;
};

// The engine wants a stream opened before any parallel loop.
SharedReader::SharedReader(Engine& engine, NodeId id) : pool_(new Pool{engine}) {
  const Loan first(*pool_, id);
}

void SharedReader::read(NodeId id, Run run, std::span<Estimate> out) const {
  const Loan cursor(*pool_, id);
  for (std::int64_t done = 0; done < run.count; done += Batch::capacity) {
    const Run piece = run.from(done, Batch::capacity);
    cursor->stream->read(piece, cursor->batch.span());
    for (int i = 0; i < piece.count; ++i) out[done + i] = cursor->batch[i];
  }
}

bool SharedReader::read(NodeId id, Run run, std::span<double> out) const {
  const Loan cursor(*pool_, id);
  bool are_exact = true;
  for (std::int64_t done = 0; done < run.count; done += Batch::capacity) {
    const Run piece = run.from(done, Batch::capacity);
    EstimateSpan estimates = cursor->batch.span();
    estimates.value = &out[done];
    cursor->stream->read(piece, estimates);
    are_exact = are_exact && is_exact(estimates, piece.count);
  }
  return are_exact;
}

}  // namespace halfcheck::formula
