#include "ops/case_file.hpp"

#include <gmock/gmock.h>

#include "ops/signature.hpp"
#include "spec/expand.hpp"
#include "support/errors.hpp"
#include "support/json_input.hpp"

namespace halfcheck {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor zeros(Shape shape, DType dtype = DType::f16) { return Tensor({dtype, std::move(shape)}); }

Problem infer(const std::string& op, const Tensors& inputs, const Values& stated = {}) {
  return infer_problem(find_op(op), DType::f16, stated, inputs);
}

Values stated_in(const std::string& attrs) {
  Values stated;
  for (const auto& [name, value] : JsonInput::parse(attrs, "attrs").members()) {
    stated[name] = value.scalar();
  }
  return stated;
}

TEST(CaseFile, ShapesAndAttrsGiveBackEveryStandardCase) {
  for (Op op : all_ops()) {
    op.check_inputs = nullptr;  // The tensors here have types, and no elements.
    for (const WantedCase& wanted : expand({.op = &op}, op.dtypes.back())) {
      Case recipe = wanted.recipe;
      Tensors inputs;
      for (const Operand& input : op.inputs) {
        if (!recipe.has(input.name)) continue;
        inputs[input.name] = Tensor(recipe.type_of(input), std::shared_ptr<std::byte>());
      }
      const Problem read = infer_problem(op, recipe.dtype, stated_in(attrs_json(recipe)), inputs);
      recipe.pattern = read.pattern;
      recipe.offset_pointers = false;
      // An output's indices may come in either width.
      if (std::ranges::count(op.inputs, ElementType(Role::index), &Operand::type) == 0)
        recipe.index_dtype = read.index_dtype;
      ASSERT_EQ(read.id(), recipe.id());
      ASSERT_EQ(read.output_type(), recipe.output_type()) << recipe.id();
    }
  }
}

TEST(CaseFile, AttrsHoldTheDimensionsThatNoInputShows) {
  EXPECT_EQ(attrs_json(Case::parse("randperm/f16/valid/n=5,count=2")),
            R"({"count":2,"n":5,"seed":0})");
  EXPECT_EQ(attrs_json(Case::parse("embedding_backward/f16/scattered/vocab=7")),
            R"({"padding_idx":null,"vocab":7})");
}

TEST(CaseFile, SolvesStridedLengths) {
  const Values strides = {{"incx", std::int64_t{3}}};
  EXPECT_EQ(infer("dot", {{"x", zeros({13})}, {"y", zeros({5})}}, strides).integer("n"), 5);
  EXPECT_THAT([&] { infer("dot", {{"x", zeros({12})}, {"y", zeros({5})}}, strides); },
              ThrowsMessage<InputError>(HasSubstr("must be f16[13]")));
}

TEST(CaseFile, FoldsLeadingDimensions) {
  for (const Shape& shape : {Shape{}, Shape{6}, Shape{2, 1, 3}, Shape{2, 0}}) {
    const Problem problem = infer("sigmoid", {{"x", zeros(shape)}});
    EXPECT_EQ(problem.integer("n"), zeros(shape).size());
    EXPECT_EQ(problem.output_type().shape, shape);
  }
}

TEST(CaseFile, NamesWhatIsWrong) {
  const auto refused = [](const std::string& cause) {
    return ThrowsMessage<InputError>(HasSubstr(cause));
  };
  const Tensor indices = zeros({2}, DType::i32);
  EXPECT_THAT([] { infer("add", {{"x", zeros({2, 3})}, {"y", zeros({3})}}); },
              refused("nothing is broadcast"));
  EXPECT_THAT([] { infer("add", {{"x", zeros({2})}}); }, refused("needs the tensor y"));
  EXPECT_THAT([] { infer("exp", {{"x", zeros({2}, DType::f32)}}); }, refused("must be f16[2]"));
  EXPECT_THAT([] { infer("exp", {{"x", zeros({2})}}, {{"n", std::int64_t{3}}}); }, refused("n=3"));
  EXPECT_THAT([] { infer("exp", {{"x", zeros({0, 1LL << 40})}}); }, refused("empty"));
  EXPECT_THAT([] { infer("randperm", {}); }, refused("needs 'n'"));
  EXPECT_THAT([&] { infer("embedding", {{"weights", zeros({2, 2})}, {"indices", indices}}); },
              refused("did you mean 'weight'"));
  EXPECT_THAT([&] { infer("embedding", {{"weight", zeros({2})}, {"indices", indices}}); },
              refused("takes weight[vocab, dim]"));
  EXPECT_THAT([&] { infer("embedding_backward", {{"grad", zeros({2, 2})}, {"indices", indices}}); },
              refused("needs 'vocab'"));
}

}  // namespace
}  // namespace halfcheck
