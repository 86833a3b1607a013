#pragma once

#include <memory>
#include <vector>

#include "formula/field.hpp"
#include "formula/graph.hpp"

namespace halfcheck::formula {

// Computes any elements of one node on demand, so that no whole tensor is built. One thread's.
class Stream {
 public:
  virtual ~Stream() = default;

  // Of at most Batch::capacity elements.
  virtual void read(Run run, EstimateSpan out) = 0;
  // Of an exact node, into places whose errors are zero already.
  virtual void read_values(Run run, EstimateSpan out) { read(run, out); }
  // As those, for a run of any length.
  void read_all(Run run, EstimateSpan out, void (Stream::*how)(Run, EstimateSpan) = &Stream::read) {
    for (std::int64_t done = 0; done < run.count; done += Batch::capacity)
      (this->*how)(run.from(done, Batch::capacity), out + done);
  }
};

using StreamPointer = std::unique_ptr<Stream>;

template <class Read>
StreamPointer stream_of(Read read) {
  struct Closure : Stream {
    explicit Closure(Read given) : body(std::move(given)) {}
    void read(Run run, EstimateSpan out) override { body(run, out); }

    Read body;
  };
  return std::make_unique<Closure>(std::move(read));
}

// Which answer a step gives where its operand's interval spans it.
enum class Side : std::uint8_t {
  both,  // One interval that holds the two, and all between.
  low,
  high,
};

// How an allowed rounding enters an estimate.
enum class Casts : std::uint8_t {
  as_drift,  // Equal values round alike, so the errors may all have one sign.
  as_noise,  // For a product, which takes its drift from a second reading with the casts made.
  made,      // The value is rounded.
};

class Windows;

// The choices that one tree of streams shares. It must outlive them.
struct Reading {
  // A step that had two answers somewhere since `steps` was last cleared.
  struct Step {
    NodeId node;
    Side side;
  };

  Casts casts = Casts::as_drift;
  int output = -1;             // The output being judged, if any.
  Windows* windows = nullptr;  // If the root is read in order.
  std::vector<Step> steps;
  std::int64_t left_to_judge = 0;  // Elements with two answers that were passed on unrounded.

  // Notes the step if it is new.
  Side side_of(NodeId node);
};

}  // namespace halfcheck::formula
