// Outputs, packed types, strides and scratch, between an op and a kernel's buffers.

#include "manifest/fit.hpp"
#include "manifest/padding.hpp"
#include "ops/input_builder.hpp"
#include "subjects/partly_runnable.hpp"
#include "subjects/replay.hpp"
#include "subjects/user_kernel.hpp"

namespace halfcheck {
namespace {

using enum DType;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::ThrowsMessage;

// It has no reference: these tests say what each output must hold.
const KnownOps& ops() {
  static const KnownOps known = [] {
    KnownOps declared;
    declared.declare(
        {.name = "fused",
         .dimensions = {{"rows", 2}, {"cols", 4}},
         .inputs = {{"x", {"*rows", "cols"}}, {"state", {"*rows", "cols"}}},
         .outputs = {{"codes", {"*rows", "cols"}, i4},
                     {"state", {"*rows", "cols"}},
                     {"first", {"*rows"}, f32, /*optional=*/true}},
         .patterns = {{"normal",
                       [](InputBuilder& in) {
                         for (const char* name : {"x", "state"})
                           in.fill(name, [](const Cell& cell) { return cell.index % 13 - 6; });
                       }},
                      periodic_pattern()},
         .declared_in = "test"});
    declared.declare(
        {.name = "heads",
         .dimensions = {{"tokens", 3}, {"heads", 4}, {"dim", 16}},
         .inputs = {{"q", {"tokens", "heads", "dim"}}, {"k", {"tokens", "heads", "dim"}}},
         .outputs = {{"out", {"tokens", "heads", "dim"}}},
         .declared_in = "test"});
    return declared;
  }();
  return known;
}

Manifest manifest_for(const std::string& op, JsonKeys keys) {
  keys["op"] = '"' + op + '"';
  const auto read = [&](const auto& path) { return JsonInput::parse(manifest_text(keys), path); };
  return read_manifests("k.json", read, ops()).front();
}

// One thread for each pair of columns. `fault` plants one.
constexpr const char* source = R"(
    __global__ void k(unsigned char* codes, float* state, float* first, const float* x, int cols,
                      int codes_pitch, int state_pitch, int x_pitch, int fault) {
      const int row = blockIdx.x, col = 2 * threadIdx.x;
      const float* in = x + row * (fault == 1 ? cols : fault == 2 ? state_pitch : x_pitch) + col;
      codes[(row * codes_pitch + col) / 2] = (int(in[0]) & 15) | int(in[1]) << 4;
      for (int i = 0; i < 2; ++i) state[row * state_pitch + col + i] += in[i];
      if (first && col == 0) first[row] = in[0];
      if (fault == 3) state[row * state_pitch + cols] = 0;
      if (fault == 4) codes[(row * codes_pitch + cols) / 2] = 0;
      if (fault == 5) const_cast<float*>(x)[0] = 99;
    }
    __global__ void use(float* kept, float* lost, float* summed, int* tickets, int* lock) {
      *lost = *kept;
      atomicAdd(summed, 1);
      if (atomicAdd(tickets, 1) == 0) *lock = 0;
    })";

class FusedKernel : public UserKernel {
 protected:
  FusedKernel() {
    write_text(project / "k.cu", source);
    problem.inputs = {{"x", Tensor({f32, {2, 4}}, xs)}, {"state", Tensor({f32, {2, 4}}, xs)}};
  }

  static std::string call(const std::string& first, int fault = 0) {
    return fmt::format(
        R"x({{"entry": "k", "grid": "rows", "block": "cols / 2", "args": ["codes", "state", "{}", "x",
            "i32:cols", "i32:stride(codes, 0)", "i32:stride(state, -2)", "i32:stride(x,0)", "i32:{}"]}})x",
        first, fault);
  }

  std::unique_ptr<Subject> open(const std::string& launches, const std::string& more = "") {
    write_text(
        project / "k.json",
        fmt::format(R"({{"op": "fused", "dtypes": "f32", "source": "k.cu", {} "launches": [{}]}})",
                    more, launches));
    return make_kernel_subject(project / "k.json", *device, {}, ops());
  }

  Tensors outputs(const std::string& first, int fault = 0, const std::string& more = "") {
    return open(call(first, fault), more)->run(problem, 0);
  }

  void expect_fault(int fault, const std::string& message) {
    EXPECT_THAT([&] { outputs("null", fault); }, ThrowsMessage<KernelFault>(HasSubstr(message)));
  }

  std::vector<double> xs = {1, -2, 3, -4, 5, -6, 7, -8};
  Problem problem{Case(ops().find("fused"), f32, "")};
};

TEST_F(FusedKernel, GivesEachOutputFromDenseAndPaddedViews) {
  for (const int variant : {0, 1, 2, 3}) {
    problem.padded = variant % 2 == 1;
    problem.offset_pointers = variant / 2 == 1;
    const Tensors results = outputs("first", 0, R"("offset_pointers": true,)");
    EXPECT_EQ(results.at("codes").type(), (TensorType{i4, {2, 4}}));
    EXPECT_EQ(results.at("codes").values(), xs);
    EXPECT_THAT(results.at("state").values(), ElementsAre(2, -4, 6, -8, 10, -12, 14, -16));
    EXPECT_THAT(results.at("first").values(), ElementsAre(1, 5));
  }
  EXPECT_EQ(problem.input("state").values(), xs);
  problem.offset_pointers = false;
  EXPECT_THAT(outputs("null"), ElementsAre(Key("codes"), Key("state")));
  expect_fault(5, "changed element 0 of its input 'x'");

  // A wrong stride shows only in a padded view, and there a gap gives NaN.
  EXPECT_TRUE(std::isnan(outputs("null", 1).at("state").at(4)));
  try {
    EXPECT_NE(outputs("null", 2).at("codes").values(), xs);
  } catch (const KernelFault& stray) {
    EXPECT_EQ(stray.cause, Cause::out_of_bounds);
  }
  expect_fault(3, "wrote in a gap of 'state', at element 4 ");
  expect_fault(4, "wrote in a gap of 'codes', at element 4 ");

  problem.inputs["x"].set(7, INFINITY);
  problem.inputs["state"].set(7, -INFINITY);
  const auto subject = open(call("null"));
  const Replay replay = dynamic_cast<Replayable&>(*subject).replay(problem, 0, 10'000);
  EXPECT_TRUE(replay.provenance("state", 7).special);
  EXPECT_FALSE(replay.provenance("state", 6).special);

  problem.padded = false;
  expect_fault(4, "of 'codes', which has 4 bytes");
}

TEST_F(FusedKernel, GivesEachOutputOfACaseThatRunsInPart) {
  const PeriodicProblem huge(Case::parse("fused/f32/periodic/rows=1000000,cols=64", ops()), 1);
  const auto subject = open(call("first"));
  const OutputParts parts = dynamic_cast<PartlyRunnable&>(*subject).run_in_part(huge, 0).parts;
  ASSERT_THAT(parts, ElementsAre(Key("codes"), Key("first"), Key("state")));
  const RepeatedTensor& x = huge.inputs.at("x");
  for (const auto& [name, factor] : {std::pair{"codes", 1}, {"state", 2}}) {
    const auto& [first, values] = parts.at(name).back();
    EXPECT_EQ(first + values.size(), 64'000'000);
    for (std::int64_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(values.at(i), factor * x.tile().at(x.piece_at(first + i).in_tile)) << name;
  }
}

TEST_F(FusedKernel, ScratchIsAnOutputIfItFitsOneAndIsNamedIfNothingReadsIt) {
  const auto with = [](const std::string& size) {
    return fmt::format(R"("scratch": {{"first": "{}"}},)", size);
  };
  EXPECT_THAT(outputs("first", 0, with("f32:rows")).at("first").values(), ElementsAre(1, 5));
  EXPECT_FALSE(outputs("null", 0, with("f32:rows")).contains("first"));
  for (const std::string size : {"i32:rows", "f32:rows + 1", "f32:rows * cdiv(cols, 1024)"}) {
    const auto subject = open(call("first"), with(size));
    EXPECT_FALSE(subject->run(problem, 0).contains("first")) << size;
    EXPECT_THAT(subject->unjudged_scratch(*problem.op), ElementsAre("first"));
  }

  const auto subject = open(
      call("kept") + R"(, {"entry": "use", "grid": 1, "block": 1,
                           "args": ["kept", "lost", "summed", "tickets", "lock"]})",
      R"("scratch": {"kept": "f32:rows", "lost": "f32:1", "summed": "f32:1", "tickets": "i32:1",
                     "lock": "i32:1", "idle": "f32:1"}, "zeroed": ["summed", "tickets", "lock"],)");
  EXPECT_THAT(subject->unjudged_scratch(*problem.op), IsEmpty());
  subject->run(problem, 0);
  EXPECT_THAT(subject->unjudged_scratch(*problem.op), ElementsAre("lost", "summed"));
}

TEST(Manifest, RefusesMistakesInOutputsAndStrides) {
  const auto expect_mistake = [](JsonKeys keys, const std::string& advice) {
    keys.emplace("args", R"(["codes", "state", "x"])");
    EXPECT_THAT([&] { manifest_for("fused", keys); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("k.json: "), HasSubstr(advice))));
  };
  expect_mistake({{"args", R"(["out"])"}}, "unknown tensor 'out'");
  expect_mistake({{"args", R"x(["x", "stride(x, 0)"])x"}}, "'i32:stride(x, 0)'");
  expect_mistake({{"grid", R"x("stride(x, 2)")x"}}, "'x' has 2 dimensions");
  expect_mistake({{"grid", R"x("stride(x, rows)")x"}}, "plain integer");
  expect_mistake({{"grid", R"x("stride(stat, 0)")x"}}, "'state'");
  expect_mistake({{"grid", R"x("stride(first, 0)")x"}}, "no launch is given 'first'");
  expect_mistake({{"scratch", R"({"codes": "f32:1"})"}}, "a tensor has this name");
  expect_mistake({{"zeroed", R"("state")"}}, "updated in place");
  expect_mistake({{"out_starts_as", R"({"first": "x"})"}}, "shape of 'first'");
  expect_mistake({{"packed", R"({"code": false})"}}, "'codes'");
}

// Of q, k and out in turn, along tokens and heads.
std::vector<std::int64_t> padded_strides(const std::string& requirement, int tokens, int dim = 16) {
  const Manifest manifest =
      manifest_for("heads", {{"requires", '"' + requirement + '"'},
                             {"args", R"x(["out", "q", "k", "i64:stride(q, 0)", "i64:stride(q, 1)",
                  "i64:stride(k, 0)", "i64:stride(k, 1)", "i64:stride(out, 0)"])x"}});
  Case wanted(*manifest.op, f16, "");
  wanted.apply(fmt::format("tokens={},dim={}", tokens, dim));
  wanted.padded = true;
  const Case fitted = nearest_case(manifest, wanted, 90);
  const Scope scope(manifest, fitted, 90);
  EXPECT_TRUE(scope.holds(manifest.requirement));
  EXPECT_EQ(fitted.padded, !scope.strides().empty());
  std::vector<std::int64_t> strides;
  for (const char* name :
       {"stride(q, 0)", "stride(q, 1)", "stride(k, 0)", "stride(k, 1)", "stride(out, 0)"})
    strides.push_back(to_integer(scope.lookup(name).value()));
  return strides;
}

TEST(Padding, StridesDifferAndKeepOnlyTheAlignmentThatIsRequired) {
  std::set<std::int64_t> free_alignments;
  for (int tokens = 1; tokens < 9; ++tokens) {
    const std::vector<std::int64_t> free = padded_strides("true", tokens);
    EXPECT_EQ(std::set(free.begin(), free.end()).size(), free.size());
    EXPECT_TRUE(free[1] > 16 && free[0] > 4 * free[1] && free[4] > 64);
    free_alignments.insert(free[1] % 16 == 0 ? 16 : free[1] % 2);
    for (const std::int64_t stride : padded_strides("dim % 8 == 0", tokens))
      EXPECT_EQ(stride % 8, 0);
  }
  EXPECT_THAT(free_alignments, ElementsAre(1, 16));
}

TEST(Padding, AShapePastEveryLimitHasNoStride) {
  const Manifest manifest = manifest_for("heads", {{"requires", R"x("stride(out, 0) > 0")x"}});
  Case huge(*manifest.op, f16, "");
  huge.apply("tokens=1099511627776,dim=1099511627776");
  EXPECT_FALSE(Scope(manifest, huge, 90).meets(manifest.requirement));
}

TEST(Padding, GivesUpOnlyWhatAConditionOnStridesForbids) {
  for (int tokens = 1; tokens < 5; ++tokens) {
    const auto tied = padded_strides(
        "stride(q, 0) == stride(k, 0) && stride(q, 1) == dim && stride(k, 1) == dim", tokens);
    EXPECT_TRUE(tied[0] > 64 && tied[4] > 64 && tied[4] != tied[0]);
    // The dense case would not do, but the padded one keeps its extents.
    const auto odd = padded_strides("stride(q, 1) % 24 == 0", tokens, 7);
    EXPECT_TRUE(odd[1] >= 24 && odd[3] < 24);
    const auto joined = padded_strides("stride(q, 0) == heads * stride(q, 1)", tokens);
    EXPECT_GT(joined[1], 16);
    EXPECT_THAT(
        padded_strides("stride(q, 0) + stride(k, 0) + stride(out, 0) == 3 * heads * dim", tokens),
        ElementsAre(64, 16, 64, 16, 64));
  }
}

}  // namespace
}  // namespace halfcheck
