#include "examples.hpp"

// Expected values are from PyTorch 2.16 in f64: scaled_dot_product_attention, its autograd, and
// logsumexp.
namespace halfcheck {
namespace {

const Numbers queries = {0.5, -1.25, 2, 0.75, -0.25};
const Numbers keys = {1, 0.25, -0.5, 1.5, -2, 0.125, 0.75};
const Numbers values = {3, -1, 0.5, 2, -0.75, 1.25, -2.5, 0.25, 1};

// "pass", or the output that failed.
std::string outcome(const Problem& problem, const Inputs& outputs) {
  Tensors results;
  for (const auto& [name, numbers] : outputs)
    results[name] = Tensor(problem.output_type(name), numbers);
  const Judgement judgement = assess(problem, results, {});
  if (judgement.verdict == Verdict::fail) return judgement.output;
  return judgement.verdict == Verdict::pass ? "pass" : judgement.reason;
}

void expect_each_output_judged(const Problem& problem, const Inputs& right) {
  EXPECT_EQ(outcome(problem, right), "pass") << problem.id();
  for (const auto& [name, numbers] : right) {
    Inputs wrong = right;
    wrong[name][2] *= 1.0002;
    EXPECT_EQ(outcome(problem, wrong), name) << problem.id();
  }
}

struct Passes {
  std::string settings;
  Inputs forward;
  Inputs backward;
};

const std::vector<Passes> passes = {
    {"heads=2,kv_heads=1,q_len=2,kv_len=3,dim=2",
     {{"out",
       {1.77508289, -0.0801885177, 2.49284269, -0.415694112, 0.600442656, 1.09338365, 0.146492813,
        1.6590901}},
      {"lse", {0.59101311, 1.76677805, 1.44936793, 3.02319839}}},
     {{"grad_q",
       {1.95715029, -0.183255188, -0.399232042, 0.315566037, -0.657415526, 0.0845829814,
        0.376568446, 0.122943872}},
      {"grad_k", {-0.183011065, -1.09786773, 0.281858384, 0.64811361, -0.0988473198, 0.449754116}},
      {"grad_v", {0.754100623, 0.52579962, 0.58335017, -0.0816664571, 0.412549207, -0.194133163}}}},
    {"heads=2,kv_heads=1,q_len=2,kv_len=3,dim=2,is_causal=true,scale=0.5",
     {{"out", {3, -1, 2.34289541, -0.211474488, 3, -1, 0.752196557, 1.69736413}},
      {"lse", {0.09375, 1.39870281, -0.0625, 1.91883724}}},
     {{"grad_q", {0, 0, -0.345127886, 0.287606571, 0, 0, 0.272106379, -0.226755316}},
      {"grad_k", {-0.68692583, 0.190244562, 0.68692583, -0.190244562, 0, 0}},
      {"grad_v", {0.785168163, 0.436718851, 0.964831837, -0.186718851, 0, 0}}}}};

TEST(Attention, OutputAndLseAgreeWithPyTorch) {
  for (const Passes& each : passes) {
    expect_each_output_judged(example("attention", DType::f32, each.settings,
                                      {{"q", queries}, {"k", keys}, {"v", values}}),
                              each.forward);
  }
}

TEST(AttentionBackward, AgreesWithPyTorch) {
  for (const Passes& each : passes) {
    expect_each_output_judged(example("attention_backward", DType::f32, each.settings,
                                      {{"grad", {1, -0.5, 0.25}},
                                       {"q", queries},
                                       {"k", keys},
                                       {"v", values},
                                       {"output", each.forward.at("out")},
                                       {"lse", each.forward.at("lse")}}),
                              each.backward);
  }
}

// The first sequence has block 3 and half of block 0, and the second has block 2.
Problem two_sequences() {
  return example("paged_attention", DType::f32,
                 "seqs=2,heads=4,kv_heads=2,dim=2,blocks=4,block_size=2,max_blocks=2",
                 {{"q", queries},
                  {"k_cache", keys},
                  {"v_cache", values},
                  {"block_tables", {3, 0, 2, 1}},
                  {"lengths", {3, 2}}});
}

const Numbers decoded = {-1.8469593,   0.156708471, 0.176866071, -0.132409439,
                         1.18609205,   1.23212553,  1.22734802,  0.840193845,
                         0.419865526,  1.6794621,   0.426906581, 1.70762633,
                         -0.545046651, 1.12702799,  1.68722633,  -0.212335795};

TEST(PagedAttention, AgreesWithPyTorch) {
  expect_each_output_judged(two_sequences(), {{"out", decoded}});
}

TEST(PagedAttention, NanInAnUnusedSlotMustNotReachTheOutput) {
  Problem problem = two_sequences();
  // The second half of block 0, and all of block 1.
  for (std::int64_t i = 4; i < 16; ++i) {
    for (const std::string cache : {"k_cache", "v_cache"}) problem.inputs[cache].set(i, NAN);
  }
  Numbers leaked = decoded;
  leaked[0] = NAN;
  expect_caught(problem, leaked, decoded);
}

}  // namespace
}  // namespace halfcheck
