#pragma once

#include "formula/stream.hpp"

// A step is not a slope. Where its operand's interval lies on one side of it, the answer is exact.
// Where the interval spans it, there are two answers, and nothing between them is right.
namespace halfcheck::formula {

// One of two exact answers, or an interval about the nominal one, as the reading says.
Estimate at_step(double nominal, double low, double high, NodeId id, Reading& reading);

// Computes a node for which is_step() holds.
void take_step(const Node& node, NodeId id, Reading& reading, EstimateSpan a, EstimateSpan b,
               std::int64_t count, EstimateSpan out);

// For a cast that only stores an output. The judge rounds it, and so sees how a wrong code came
// about. It takes either neighbour of a tie, so exact ties are rounded here.
void leave_to_judge(const Node& node, Reading& reading, EstimateSpan x, std::int64_t count,
                    EstimateSpan out);

// Reads a stream with each of its open steps taken either way, and keeps for each element the
// answer that is nearest to the subject's.
class NearestAnswer {
 public:
  // `judged` is compared with `got`. If `kept` is given, its elements are returned instead, and
  // hold both answers where both fit.
  NearestAnswer(Reading& reading, const Tensor& got, Stream& judged, Stream* kept = nullptr)
      : reading_(reading), got_(got), judged_(judged), kept_(kept) {}

  // Returns how many elements had more than one answer.
  std::int64_t read(Run run, EstimateSpan out);

 private:
  bool fits(const Estimate& answer, std::int64_t index) const;
  double distance(const Estimate& answer, double got) const;

  Reading& reading_;
  const Tensor& got_;
  Stream& judged_;
  Stream* kept_;
};

}  // namespace halfcheck::formula
