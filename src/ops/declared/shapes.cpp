#include "ops/declared/shapes.hpp"

#include "formula/dependence.hpp"
#include "ops/case_graph.hpp"
#include "ops/periodic.hpp"
#include "support/expression.hpp"

namespace halfcheck {
namespace {

// A formula is too dear to try at every extent. If a reshape divides the typical extent by some
// number, then it takes the next multiple of that.
std::vector<std::int64_t> candidates(const Op& op, const std::string& dimension,
                                     std::int64_t extent) {
  std::vector<std::int64_t> extents;
  if (!op.formula) {
    for (std::int64_t more = 0; more <= 256; ++more) extents.push_back(extent + more);
    return extents;
  }
  const std::int64_t typical =
      std::ranges::find(op.dimensions, dimension, &Dimension::name)->typical;
  for (std::int64_t divisor = 1; divisor <= std::min<std::int64_t>(typical, 1 << 16); ++divisor) {
    if (typical % divisor == 0) extents.push_back((extent + divisor - 1) / divisor * divisor);
  }
  std::ranges::sort(extents);
  extents.erase(std::ranges::unique(extents).begin(), extents.end());
  return extents;
}

// With no formula to read, the work may be the product of all extents, as in a matrix product.
bool may_be_too_slow(const Case& recipe) {
  double work = 1;
  for (const Dimension& each : recipe.op->dimensions) work *= recipe.real(each.name);
  return !recipe.op->formula && work > 1 << 27;
}

// Kernels with many dimensions are compiled for a few widths, such as head sizes and page sizes.
bool is_compiled_in(const Case& recipe, const std::string& dimension) {
  return recipe.op->formula && recipe.op->dimensions.size() > 3 &&
         Shapes::is_width(recipe, dimension);
}

}  // namespace

bool depends_on(const std::string& extent, const std::string& dimension) {
  const std::string folded = folded_name(extent);
  return std::ranges::count(Expression(folded.empty() ? extent : folded).names(), dimension) > 0;
}

double Shapes::load(const Case& recipe) {
  Case any = recipe;
  any.pattern = "normal";
  const auto [entry, is_new] = loads_.try_emplace(any.id(), INFINITY);
  if (!is_new) return entry->second;
  try {
    any.validate();
    double load = any.byte_count();
    if (any.op->formula) {
      const formula::Graph graph = graph_of(any);
      const formula::Work work = work_of(graph);
      // An op of many tensors needs the same large shapes as one of three.
      load = std::min(load, 12 * static_cast<double>(largest_tensor(any)));
      // Attention's kernels take several times as long for a product as a matmul's do. A factor
      // that
      // carries an error takes the reference about a microsecond.
      const bool attends =
          std::ranges::count(graph.nodes, formula::Kind::attention, &formula::Node::kind) > 0;
      load = std::max({load, 4 * static_cast<double>(work.largest_node),
                       64 * static_cast<double>(work.rounded_factors),
                       work.multiply_adds / (attends ? 1.25 : 5)});
    }
    return entry->second = load;
  } catch (const InputError&) {
    return INFINITY;
  }
}

bool Shapes::make_room(Case& recipe, const std::string& kept) const try {
  for (int doublings = 0; doublings < 64; ++doublings) {
    std::optional<Shortage> lack;
    for (const auto& [name, values] : hints_.values) {
      if (!lack) lack = values.shortage(recipe, *recipe.op->find_input(name));
    }
    if (!lack) return true;
    std::vector<std::string> names = Expression(lack->expression).names();
    std::erase_if(names, [&](const std::string& name) {
      return name == kept || !recipe.op->has_dimension(name) || recipe.integer(name) > 1 << 30;
    });
    if (names.empty()) return false;
    const std::string grows = std::ranges::min(
        names, {}, [&](const std::string& name) { return is_width(recipe, name); });
    recipe.set(grows, std::max<std::int64_t>(2 * recipe.integer(grows), 1));
  }
  return false;
} catch (const InputError&) {
  return false;
}

std::optional<Case> Shapes::exactly(Case recipe, const std::string& dimension,
                                    std::int64_t extent) {
  recipe.set(dimension, extent);
  if (extent > largest(dimension) || !make_room(recipe, dimension) || !is_valid(recipe))
    return std::nullopt;
  return recipe;
}

std::optional<Case> Shapes::with(const Case& recipe, const std::string& dimension,
                                 std::int64_t extent) {
  for (const std::int64_t each :
       candidates(*recipe.op, dimension, std::min(extent, largest(dimension)))) {
    if (std::optional<Case> found = exactly(recipe, dimension, each)) return found;
  }
  return std::nullopt;
}

Case Shapes::lightened(Case recipe, const std::string& kept) {
  for (bool has_shrunk = true; has_shrunk;) {
    has_shrunk = false;
    for (const Dimension& other : recipe.op->dimensions) {
      const std::int64_t half = recipe.integer(other.name) / 2;
      if (other.name == kept || half < 2 || load(recipe) <= light_load ||
          is_compiled_in(recipe, other.name))
        continue;
      const std::optional<Case> smaller =
          recipe.op->formula ? with(recipe, other.name, half) : exactly(recipe, other.name, half);
      if (!smaller || smaller->integer(other.name) >= recipe.integer(other.name) ||
          load(*smaller) > load(recipe) ||
          std::ranges::any_of(recipe.op->dimensions, [&](const Dimension& each) {
            return smaller->integer(each.name) > recipe.integer(each.name);
          }))
        continue;
      recipe = *smaller;
      has_shrunk = true;
    }
  }
  return recipe;
}

Case Shapes::grown(Case recipe, std::int64_t rows, std::int64_t width, const std::string& kept,
                   double most_load) {
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (const Dimension& each : recipe.op->dimensions) {
      const std::int64_t extent = recipe.integer(each.name);
      const std::int64_t goal = is_width(recipe, each.name) ? width : rows;
      if (extent >= goal || each.name == kept) continue;
      const std::int64_t aligned =
          is_width(recipe, each.name) ? std::bit_floor<std::uint64_t>(2 * extent) : 2 * extent;
      for (const std::int64_t next :
           {std::min(aligned, goal), std::min(2 * extent, goal), 2 * extent}) {
        const std::optional<Case> trial = exactly(recipe, each.name, next);
        if (next == extent || !trial || load(*trial) > most_load || may_be_too_slow(*trial))
          continue;
        recipe = *trial;
        has_grown = true;
        break;
      }
    }
  }
  return recipe;
}

Case Shapes::ragged(Case recipe) {
  for (const Dimension& each : recipe.op->dimensions) {
    const std::int64_t extent = recipe.integer(each.name);
    if (is_compiled_in(recipe, each.name) && extent <= 256) continue;
    const std::optional<Case> next =
        with(recipe, each.name, extent + (extent < largest(each.name) ? 1 : -1));
    if (next && next->integer(each.name) - extent <= extent / 8) recipe = *next;
  }
  return recipe;
}

bool Shapes::is_width(const Case& recipe, const std::string& dimension) {
  const Op& op = *recipe.op;
  return std::ranges::any_of(op.inputs, [&](const Operand& input) {
    const bool is_row = input.shape.size() > 1 || op.dimensions.size() == 1;
    if (!is_row || input.shape.empty()) return false;
    if (!op.formula) return input.shape.back() == dimension;
    const DType dtype = recipe.dtype_of(input);
    const bool holds_indices = is_integer(dtype) && size_of(dtype) > 1;
    return !holds_indices && depends_on(input.shape.back(), dimension);
  });
}

std::int64_t Shapes::largest(const std::string& dimension) const {
  const auto found = hints_.largest.find(dimension);
  return found == hints_.largest.end() ? std::int64_t{1} << 40 : found->second;
}

}  // namespace halfcheck
