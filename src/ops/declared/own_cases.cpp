#include "ops/declared/own_cases.hpp"

#include <algorithm>

#include "ops/case_list.hpp"
#include "ops/common/large_cases.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr double usual_bytes = 1 << 17;
constexpr double most_bytes = 1 << 24;

std::vector<NamedDistributions> stock_patterns(const Op& op, const Distributions& usual) {
  std::vector<NamedDistributions> patterns = {{"normal", {}}};
  Distributions ones;
  for (const Operand& input : op.inputs) {
    if (usual.contains(input.name)) continue;
    ones[input.name] = {Distribution::Kind::constant, {{"value", "1"}}};
    const auto add = [&](const std::string& prefix, const char* mean, const char* deviation) {
      const Distribution values{Distribution::Kind::normal, {{"mean", mean}, {"std", deviation}}};
      patterns.push_back({prefix + input.name, {{input.name, values}}});
    };
    add("shifted_", "30", "1");
    add("large_", "0", "300");  // Squares overflow f16.
    add("small_", "0", "0.001");
    patterns.push_back({"ends_" + input.name, {}});
  }
  if (!ones.empty()) patterns.insert(patterns.begin() + 1, {"ones", ones});
  return patterns;
}

bool is_valid(const Case& recipe) {
  try {
    recipe.validate();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// The first valid case from this extent up, with the other dimensions halved until it is small.
std::optional<Case> with_extent(Case recipe, const std::string& varied, std::int64_t extent) {
  const std::int64_t last = extent + 256;
  for (recipe.set(varied, extent); !is_valid(recipe); recipe.set(varied, extent)) {
    if (++extent > last) return std::nullopt;
  }
  for (bool has_shrunk = true; has_shrunk;) {
    has_shrunk = false;
    for (const Dimension& other : recipe.op->dimensions) {
      if (other.name == varied || recipe.byte_count() <= usual_bytes) continue;
      Case smaller = recipe;
      smaller.set(other.name, recipe.integer(other.name) / 2);
      if (smaller.integer(other.name) < 2 || !is_valid(smaller)) continue;
      recipe = smaller;
      has_shrunk = true;
    }
  }
  return recipe.byte_count() <= most_bytes ? std::optional(recipe) : std::nullopt;
}

bool is_width(const Op& op, const std::string& dimension) {
  return std::ranges::any_of(op.inputs, [&](const Operand& input) {
    const bool is_row = input.shape.size() > 1 || op.dimensions.size() == 1;
    return is_row && !input.shape.empty() && input.shape.back() == dimension;
  });
}

// Dimensions double in turn, up to `width` or to two waves of blocks, while the op takes them and
// the tensors and the work stay in bounds.
Case grown(Case recipe, std::int64_t width) {
  constexpr double most_work = 1 << 27;  // The product of all extents, as in a matrix product.
  const std::vector<Dimension>& dimensions = recipe.op->dimensions;
  const auto is_affordable = [&](const Case& trial) {
    double work = 1;
    for (const Dimension& each : dimensions) work *= trial.real(each.name);
    return work <= most_work && is_valid(trial) && trial.byte_count() <= most_bytes;
  };
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (const Dimension& each : dimensions) {
      const std::int64_t extent = recipe.integer(each.name);
      const std::int64_t goal = is_width(*recipe.op, each.name) ? width : aligned_rows;
      for (const std::int64_t next : {std::min(2 * extent, goal), 2 * extent}) {
        Case trial = recipe;
        trial.set(each.name, next);
        if (extent >= goal || next == extent || !is_affordable(trial)) continue;
        recipe = trial;
        has_grown = true;
        break;
      }
    }
  }
  return recipe;
}

// Each extent moves up to the next one that the op takes, if that is near.
Case ragged(Case recipe) {
  for (const Dimension& each : recipe.op->dimensions) {
    const std::int64_t extent = recipe.integer(each.name);
    Case trial = recipe;
    for (std::int64_t more = 1; more <= extent / 8; ++more) {
      trial.set(each.name, extent + more);
      if (!is_valid(trial)) continue;
      recipe = trial;
      break;
    }
  }
  return recipe;
}

void list_cases(const Op& op, CaseList& list) {
  const Case typical(op, list.dtype(), "");
  const auto add = [&](Size size, const std::string& pattern, const std::optional<Case>& recipe) {
    if (recipe) list.add(size, pattern, split(recipe->id(), '/').back());
  };
  for (const Pattern& pattern : op.patterns) add(Size::smoke, pattern.name, typical);
  for (const Dimension& dimension : op.dimensions) {
    for (const int extent : {1, 7, 30, 132, 256, 257, 1032, 1536, 4099, 70001})
      add(Size::standard, "normal", with_extent(typical, dimension.name, extent));
    for (const Pattern& pattern : op.patterns) {
      if (pattern.name != "ones" && !pattern.name.starts_with("ends_")) continue;
      for (const int extent :
           pattern.name == "ones" ? std::array{264, 2056, 66000} : std::array{2051, 16390, 70001})
        add(Size::standard, pattern.name, with_extent(typical, dimension.name, extent));
    }
  }
  const Case large = grown(grown(typical, aligned_rows), aligned_cols);
  add(Size::standard, "normal", large);
  add(Size::standard, "normal", ragged(large));
}

}  // namespace

void add_own_cases(Op& op, const Distributions& usual,
                   const std::vector<NamedDistributions>& declared) {
  for (NamedDistributions each : joined(stock_patterns(op, usual), declared)) {
    each.inputs.insert(usual.begin(), usual.end());
    for (const Operand& input : op.inputs) each.inputs.try_emplace(input.name);
    std::erase_if(op.patterns, [&](const Pattern& stock) { return stock.name == each.pattern; });
    op.patterns.push_back({each.pattern, [each](InputBuilder& in) {
                             for (const auto& [name, values] : each.inputs) {
                               values.fill(in, name);
                               if (each.pattern != "ends_" + name) continue;
                               in.fill(name, [](const Cell& cell) {
                                 return cell.col > 0 && cell.col < cell.cols - 1
                                            ? 0
                                            : 4 + 4 * cell.draw().uniform();
                               });
                             }
                           }});
  }
  op.cases = [](CaseList& list) { list_cases(list.op(), list); };
}

}  // namespace halfcheck
