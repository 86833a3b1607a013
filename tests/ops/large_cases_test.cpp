#include <gmock/gmock.h>

#include "ops/case_list.hpp"
#include "support/expression.hpp"

// What the standard lists must hold, stated apart from the code that makes them.
namespace halfcheck {
namespace {

struct Large {
  std::string condition;
  std::string length;  // Vectors run along it.
};

Large large_for(const Op& op) {
  if (op.has_dimension("max_blocks"))
    return {"seqs * heads > 264 && max_blocks * block_size >= 256 && dim >= 64",
            "max_blocks * block_size"};
  if (op.has_dimension("experts")) return {"rows > 264 && experts >= 256", "experts"};
  if (op.has_dimension("kv_len")) return {"q_len >= 256 && kv_len >= 256 && dim >= 64", "kv_len"};
  if (op.has_dimension("k")) {
    return {op.has_dimension("n") ? "m >= 256 && n >= 256 && k >= 1024" : "m > 264 && k >= 4096",
            "k"};
  }
  if (op.has_dimension("bags")) return {"bags > 264 && dim >= 512 && n > 4 * bags", "dim"};
  if (op.has_dimension("vocab")) return {"vocab > 264 && n > 264 && dim >= 4096", "dim"};
  if (op.has_dimension("cols")) return {"rows > 264 && cols >= 4096", "cols"};
  if (op.has_dimension("len")) return {"batch > 1 && heads > 8 && len > 264 && dim > 64", "dim"};
  if (op.name == "randperm") return {"count > 264 && n >= 256", "n"};
  return {"n > 264 * 4096", "n"};
}

// A condition for each value of each attribute, and for each optional input.
std::vector<std::string> settings_of(const Op& op, DType dtype) {
  std::vector<std::string> settings = {"true"};
  for (const Operand& input : op.inputs) {
    if (!input.optional) continue;
    settings.push_back("has(" + input.name + ")");
    settings.push_back("!has(" + input.name + ")");
  }
  for (const Attribute& attribute : op.attributes) {
    const std::string& name = attribute.name;
    if (attribute.kind == Attribute::Kind::flag) settings = joined(settings, {name, "!" + name});
    if (name == "padding_idx" || name == "scale") settings.push_back("has(" + name + ")");
    for (const std::string& choice : attribute.choices) {
      // An output in the dtype itself is the default under another name.
      if (choice != name_of(dtype))
        settings.push_back(fmt::format("has({0}) && {0} == '{1}'", name, choice));
    }
  }
  return settings;
}

bool any_meets(const std::vector<Case>& cases, const std::string& condition) {
  const Expression expression(condition);
  return std::ranges::any_of(cases, [&](const Case& recipe) {
    return expression.holds([&](std::string_view name) {
      const auto found = recipe.values.find(name);
      return found != recipe.values.end() ? found->second : recipe.kernel_value(name);
    });
  });
}

TEST(LargeCases, EveryOpHasThemAlignedAndRaggedUnderEachSetting) {
  for (const Op& op : all_ops()) {
    const auto [condition, length] = large_for(op);
    // Blocks that share a scale have no ragged end, so there the rows are ragged.
    const bool has_blocks = op.name.starts_with("mx") || op.name.starts_with("nv") ||
                            op.find_attribute("group") != nullptr;
    const std::string ragged = !has_blocks ? length : op.has_dimension("m") ? "m" : "rows";
    for (const DType dtype : op.dtypes) {
      const std::vector<Case> cases = standard_cases(op, dtype, Size::standard, 1);
      for (const std::string& setting : settings_of(op, dtype)) {
        for (const std::string& alignment : {length + " % 128 == 0", ragged + " % 8 != 0"}) {
          const std::string wanted = fmt::format("{} && {} && {}", condition, setting, alignment);
          EXPECT_TRUE(any_meets(cases, wanted))
              << op.name << "/" << name_of(dtype) << ": " << wanted;
        }
      }
    }
  }
}

TEST(LargeCases, ProductsAreBatchedInEveryLayout) {
  const std::vector<Case> cases = standard_cases(find_op("matmul"), DType::bf16, Size::standard, 1);
  for (const std::string_view a : {"trans_a", "!trans_a"}) {
    for (const std::string_view b : {"trans_b", "!trans_b"}) {
      EXPECT_TRUE(any_meets(
          cases, fmt::format("batch > 1 && m >= 256 && n >= 256 && k >= 1024 && {} && {}", a, b)));
    }
  }
}

TEST(LargeCases, AttentionHasEachHeadSizeInPrefillAndDecoding) {
  const std::vector<Case> cases =
      standard_cases(find_op("attention"), DType::f16, Size::standard, 1);
  for (const int dim : {64, 128, 256}) {
    for (const std::string_view shape :
         {"q_len >= 256 && kv_len >= 256 && is_causal",
          "q_len >= 256 && kv_len >= 256 && !is_causal", "q_len == 1 && kv_len >= 4096"}) {
      const std::string wanted =
          fmt::format("dim == {} && batch > 1 && heads > kv_heads && {}", dim, shape);
      EXPECT_TRUE(any_meets(cases, wanted)) << wanted;
    }
  }
}

}  // namespace
}  // namespace halfcheck
