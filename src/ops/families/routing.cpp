#include "ops/case_list.hpp"
#include "ops/declared/derived_cases.hpp"
#include "ops/families/families.hpp"
#include "support/errors.hpp"

namespace halfcheck {

std::vector<Op> routing_ops() {
  return {with_cases_on_demand(
      {
          .name = "topk_softmax",
          .meaning = "The k largest of each row's softmax, largest first, and their indices. With "
                     "renormalize, they are divided by their sum.",
          .baseline =
              "softmax in f32. Probabilities that it cannot tell apart may come in any order.",
          .dimensions = {{"rows", 32}, {"experts", 64}, {"k", 4}},
          .inputs = {{"x", {"*rows", "experts"}}},
          .attributes = {{"renormalize", Attribute::Kind::flag, false}},
          .outputs = {{"out", {"*rows", "k"}, DType::f32},
                      {"indices", {"*rows", "k"}, Role::index}},
          .cases =
              [](CaseList& list) {
                // Kernels have a path for each power of two, and models have these counts beside
                // them.
                for (const int experts : {1, 2, 4, 8, 16, 32, 60, 128, 160, 256, 384, 512})
                  list.standard("normal", "rows=67,experts={},k={}", experts, std::min(experts, 8));
                for (const char* shape : {"rows=8461,experts=8,k=2", "rows=2120,experts=128,k=8",
                                          "rows=2117,experts=60,k=4"})
                  list.standard("normal", "{}", shape);
              },
          .check_case =
              [](const Case& recipe) {
                if (recipe.integer("k") < 1 || recipe.integer("k") > recipe.integer("experts"))
                  throw InputError("k must be from 1 to experts");
              },
          .formula =
              formula::Formula({"weights, indices = topk(softmax(x, -1), k, -1)",
                                "out = weights / sum(weights, -1) if renormalize else weights"}),
      },
      {.largest = {{"experts", 2048}, {"k", 32}}})};
}

}  // namespace halfcheck
