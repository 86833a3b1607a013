#pragma once

#include <span>
#include <variant>
#include <vector>

#include "formula/sites.hpp"

// The faults that a Simulation can put into a graph.
namespace halfcheck::formula {

// An order of adding, with partial sums kept in `format`. Each of `lanes` threads, a power of two,
// adds every so many terms, or exact blocks of terms as a tensor core does. Then their sums are
// added in pairs.
struct Accumulation {
  FloatFormat format;
  std::size_t lanes = 1;
  std::size_t block = 1;
  bool rounds_terms = false;  // As a narrow product does.
  bool rounds_pairs = false;

  double total(std::span<const double> terms) const;
};

double exact_total(std::span<const double> terms);

struct NarrowSums {
  std::vector<SumSite> sites;
  Accumulation accumulation;
};

// The last `count` terms are left out. A mean still divides by the whole length.
struct LostTerms {
  std::vector<SumSite> sites;
  std::int64_t count;
};

// A total past the format's range is infinite.
struct OverflowingSums {
  std::vector<SumSite> sites;
  FloatFormat format;
};

// Each of the nodes, which may be inputs, is rounded to the format.
struct RoundedNodes {
  std::vector<NodeId> nodes;
  FloatFormat format;
  Rounding rounding = Rounding::nearest_even;
};

// The root is taken as sqrt(max(x, floor) + inside) + outside.
struct MovedEps {
  GuardedRoot root;
  double inside = 0;
  double outside = 0;
  double floor = 0;
};

// Each variance is E[x^2] - E[x]^2, from f32 sums by so many threads.
struct OnePassVariance {
  std::size_t lanes;
};

// A softmax, or its like, takes exponentials without first subtracting the maximum.
struct NoMaximum {};

using Fault = std::variant<std::monostate, NarrowSums, LostTerms, OverflowingSums, RoundedNodes,
                           MovedEps, OnePassVariance, NoMaximum>;

// For each node, whether the fault can change its value.
std::vector<bool> reach_of(const Fault& fault, const Graph& graph);

}  // namespace halfcheck::formula
