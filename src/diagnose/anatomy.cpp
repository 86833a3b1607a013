#include "diagnose/anatomy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/case_graph.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

using formula::Kind;
using formula::NodeId;
using formula::SumSite;

// What becomes of a site when a dimension grows.
SumSite grown(const Anatomy& anatomy, const SumSite& site, const std::string& dimension) {
  const std::int64_t extent = anatomy.recipe.integer(dimension);
  const Anatomy larger = anatomy.with(dimension, std::max<std::int64_t>(2 * extent, 1));
  if (larger.sums.size() != anatomy.sums.size()) return site;
  return larger.sums.at(std::ranges::find(anatomy.sums, site) - anatomy.sums.begin());
}

}  // namespace

Anatomy::Anatomy(Case of_case, std::string of_output)
    : recipe(std::move(of_case)), output(std::move(of_output)) {
  recipe.unfolded.clear();
  if (!recipe.op->formula) return;
  try {
    graph = graph_of(recipe);
    result = graph.output(output).node;
  } catch (const InputError&) {
    return;  // Diagnosis also tries shapes that the formula does not take.
  }
  const std::vector<bool> feeds = graph.feeding(result);
  for (NodeId id = 0; id <= result; ++id) {
    if (feeds[id]) nodes.push_back(id);
  }
  sums = formula::sums_behind(graph, result);
}

bool Anatomy::has(Kind kind) const {
  return std::ranges::any_of(nodes, [&](NodeId id) { return graph[id].kind == kind; });
}

bool Anatomy::adds_terms() const {
  return std::ranges::any_of(sums, [](const SumSite& site) { return site.length > 0; });
}

std::optional<SumSite> Anatomy::normaliser() const {
  const auto found = std::ranges::find_if(sums, [&](const SumSite& site) {
    return site.has_one_sign && graph[site.node].kind != Kind::attention;
  });
  return found == sums.end() ? std::nullopt : std::optional(*found);
}

bool Anatomy::has_computed_factor() const {
  const auto is_computed = [&](NodeId id) {
    return graph[graph.behind_views(id)].kind != Kind::input;
  };
  return has(Kind::attention) || std::ranges::any_of(nodes, [&](NodeId id) {
           return graph[id].kind == Kind::matmul &&
                  std::ranges::any_of(graph[id].operands, is_computed);
         });
}

Anatomy Anatomy::with(std::string_view name, const Value& value) const {
  Case other = recipe;
  other.set(name, value);
  return {std::move(other), output};
}

std::optional<std::string> Anatomy::length_dimension(const SumSite& site) const {
  for (const Dimension& dimension : recipe.op->dimensions) {
    if (grown(*this, site, dimension.name).length > site.length) return dimension.name;
  }
  return std::nullopt;
}

std::optional<std::string> Anatomy::count_dimension(const SumSite& site) const {
  std::optional<std::string> longest;
  for (const Dimension& dimension : recipe.op->dimensions) {
    const SumSite other = grown(*this, site, dimension.name);
    if (other.length == site.length && other.count > site.count &&
        (!longest || recipe.integer(dimension.name) > recipe.integer(*longest)))
      longest = dimension.name;
  }
  return longest;
}

std::string Anatomy::name_of_step(NodeId node) const {
  for (const formula::NamedNode& line : graph.lines) {
    if (graph.behind_views(line.node) == node) return "`" + line.name + "`";
  }
  const formula::Position& place = graph[node].position;
  return fmt::format("the step at line {}, column {} of the formula", place.line, place.column);
}

}  // namespace halfcheck
