// The tighter bound for long sums, against the orders and the hardware that real kernels add with.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <numbers>
#include <numeric>
#include <random>
#include <ranges>

#include "emulator/tensor_core/arithmetic.hpp"
#include "ops/examples.hpp"

namespace halfcheck {
namespace {

using Span = std::span<const double>;
using Add = double (*)(double, double);
using Adder = std::function<double(Span a, Span b)>;

double nearest(double a, double b) { return static_cast<float>(a + b); }

double truncating(double a, double b) {
  const double sum = a + b;
  const double lost = std::abs(a) > std::abs(b) ? b - (sum - a) : a - (sum - b);
  const auto bits = std::bit_cast<std::uint64_t>(sum) - (lost * sum < 0 ? 1 : 0);
  return std::bit_cast<double>(bits >> 29 << 29);
}

// Each term goes to the partial sum that `lane_of` names, and those are then added in turn.
Adder in_lanes(Add add, const std::function<std::size_t(std::size_t i, std::size_t n)>& lane_of) {
  return [=](Span a, Span b) {
    Numbers lanes;
    for (std::size_t i = 0; i < a.size(); ++i) {
      const std::size_t lane = lane_of(i, a.size());
      if (lane >= lanes.size()) lanes.resize(lane + 1);
      lanes[lane] = add(lanes[lane], a[i] * b[i]);
    }
    return std::accumulate(lanes.begin(), lanes.end(), 0.0, add);
  };
}

Adder in_order(Add add, const std::function<void(std::vector<std::size_t>&)>& arrange) {
  return [=, order = std::vector<std::size_t>()](Span a, Span b) mutable {
    if (order.size() != a.size()) {
      order.resize(a.size());
      std::iota(order.begin(), order.end(), 0);
      arrange(order);
    }
    double total = 0;
    for (const std::size_t i : order) total = add(total, a[i] * b[i]);
    return total;
  };
}

double pairwise(Add add, Span a, Span b) {
  if (a.size() == 1) return a[0] * b[0];
  const std::size_t half = a.size() / 2;
  return add(pairwise(add, a.first(half), b.first(half)),
             pairwise(add, a.subspan(half), b.subspan(half)));
}

Adder on_tensor_cores(int arch, const FloatFormat& inputs = formats::f16,
                      const FloatFormat& accumulator = formats::f32) {
  const auto* arithmetic = emulator::find_arithmetic(arch, emulator::Unit::mma, inputs.bits() / 8);
  return [=, depth = 256 / inputs.bits()](Span a, Span b) {
    double total = 0;
    for (std::size_t i = 0; i < a.size(); i += depth) {
      total = emulator::tensor_core_dot(*arithmetic, {inputs, a.subspan(i, depth)},
                                        {inputs, b.subspan(i, depth)}, total, accumulator);
    }
    return total;
  };
}

std::map<std::string, Adder> legal_adders() {
  std::map<std::string, Adder> adders;
  for (const int arch : {70, 80, 90}) adders["sm_" + std::to_string(arch)] = on_tensor_cores(arch);
  for (const auto& [name, rounding] :
       {std::pair{"rounded ", &nearest}, {"truncating ", &truncating}}) {
    const std::string kind = name;
    const Add add = rounding;
    adders[kind + "serial"] = in_order(add, [](auto&) {});
    adders[kind + "backward"] = in_order(add, [](auto& order) { std::ranges::reverse(order); });
    adders[kind + "rotated"] = in_order(add, [](auto& order) {
      std::ranges::rotate(order, order.begin() + std::ssize(order) / 3);
    });
    adders[kind + "shuffled"] =
        in_order(add, [](auto& order) { std::ranges::shuffle(order, std::mt19937(1)); });
    adders[kind + "pairwise"] = [add](Span a, Span b) { return pairwise(add, a, b); };
    for (const std::size_t parts : {2, 7}) {
      adders[kind + "split in " + std::to_string(parts)] =
          in_lanes(add, [=](std::size_t i, std::size_t n) { return i * parts / n; });
    }
    for (const auto& shape :
         {std::pair(1, 2), {1, 3}, {1, 8}, {1, 32}, {1, 256}, {8, 4}, {32, 2}}) {
      adders[fmt::format("{}{} lanes of {}", kind, shape.second, shape.first)] =
          in_lanes(add, [=](std::size_t i, std::size_t) { return i / shape.first % shape.second; });
    }
  }
  return adders;
}

// A term, from its place, the sum's length, a normal draw and the sum's own level in [1, 2).
using Data = double (*)(int i, int n, double draw, double level);

const std::map<std::string, Data> kinds_of_data = {
    {"normal", [](int, int, double draw, double) { return draw; }},
    {"positive", [](int, int, double draw, double) { return std::abs(draw); }},
    {"constant", [](int, int, double, double level) { return level; }},
    {"sorted", [](int i, int n, double, double level) { return level * (2.0 * i - n) / n; }},
    {"heavy_tailed", [](int, int, double draw, double) { return std::sinh(2 * draw); }},
    {"dominated", [](int i, int, double draw,
                     double level) { return i == 0 ? 999 * level : std::abs(draw) / 999; }},
    {"subnormal", [](int, int, double draw, double) { return draw * 0x1p-20; }},
    {"alternating", [](int i, int, double draw,
                       double level) { return (i % 2 == 0 ? level : -level) + draw / 64; }},
    // Their lanes differ in size, so that the lanes' errors do not cancel as their totals do.
    {"period_3", [](int i, int, double,
                    double level) { return level * std::array{1.7, -0.6, -1.1}.at(i % 3); }},
    {"period_4", [](int i, int, double,
                    double level) { return level * std::array{1.7, -0.6, -0.4, -0.7}.at(i % 4); }},
    {"period_4_of_8",
     [](int i, int, double, double level) {
       return level * std::array{1.7, -0.6, -0.4, -0.7}.at(i / 8 % 4);
     }},
    {"wave",
     [](int i, int, double, double level) { return level * std::sin(i * std::numbers::pi / 32); }},
    {"burst",
     [](int i, int n, double draw, double level) {
       return std::abs(2 * i + 1 - n) > 256 ? draw / 64 : (2 * i < n ? 99 : -99) * level;
     }},
};

// A product of `rows` lines of data by `cols` lines of factors near 1, which keep their structure.
class Product {
 public:
  Product(Data data, int rows, int depth, int cols, unsigned seed, DType dtype = DType::f16)
      : depth_(depth) {
    std::mt19937 random(seed);
    std::normal_distribution<double> normal;
    std::uniform_real_distribution<double> one_to_two(1, 2);
    for (int row = 0; row < rows; ++row) {
      const double level = one_to_two(random);
      for (int i = 0; i < depth; ++i)
        a_.push_back(round_to(data(i, depth, normal(random), level), format_of(dtype)));
    }
    for (int col = 0; col < cols; ++col) {
      const double level = one_to_two(random);
      for (int i = 0; i < depth; ++i)
        b_.push_back(round_to(level + (seed % 2) * normal(random) / 16, format_of(dtype)));
    }
    problem_ = example("matmul", dtype,
                       fmt::format("m={},k={},n={},trans_b=true,out_dtype=f32", rows, depth, cols),
                       {{"a", a_}, {"b", b_}});
  }

  Judgement judge(const Adder& adder, const Contract& contract = {}) const {
    Tensor out(problem_->output_type());
    const std::size_t cols = b_.size() / depth_;
    for (std::int64_t i = 0; i < out.size(); ++i) {
      out.set(i, adder(Span(a_).subspan(i / cols * depth_, depth_),
                       Span(b_).subspan(i % cols * depth_, depth_)));
    }
    return assess(*problem_, out, contract);
  }

 private:
  std::size_t depth_;
  Numbers a_;
  Numbers b_;
  std::optional<Problem> problem_;
};

class LongSumsOf : public testing::TestWithParam<std::string> {};

TEST_P(LongSumsOf, PassInEveryLegalOrder) {
  // Single sums meet the bound alone. The others also meet the statistics, by tile and by row.
  const auto shapes = std::to_array<std::array<int, 3>>(
      {{1, 98304, 1}, {6, 12288, 1}, {96, 1536, 1}, {2, 768, 96}});
  for (const auto& [rows, depth, cols] : shapes) {
    for (const unsigned seed : {1, 2}) {
      const Product product(kinds_of_data.at(GetParam()), rows, depth, cols, seed);
      for (const auto& [name, adder] : legal_adders()) {
        const Judgement judgement = product.judge(adder);
        EXPECT_NE(judgement.verdict, Verdict::fail)
            << name << ", " << rows << " x " << depth << " x " << cols << ": " << judgement.reason;
      }
    }
  }
}

TEST_P(LongSumsOf, PassOnNarrowTensorCoresThatAreDeclared) {
  const Data data = kinds_of_data.at(GetParam());
  for (const int depth : {96, 768, 6144}) {
    for (const int arch : {70, 80, 90}) {
      const Judgement in_f16 = Product(data, 8, depth, 8, 1)
                                   .judge(on_tensor_cores(arch, formats::f16, formats::f16),
                                          {.accumulator = DType::f16});
      EXPECT_NE(in_f16.verdict, Verdict::fail) << arch << ", " << depth << ": " << in_f16.reason;
    }
    const Judgement on_ada = Product(data, 8, depth, 8, 1, DType::e5m2)
                                 .judge(on_tensor_cores(89, formats::e5m2), {.fp8_mma = true});
    EXPECT_NE(on_ada.verdict, Verdict::fail) << depth << ": " << on_ada.reason;
  }
}

// No kernel does this, and the bound does not promise it to adds that truncate.
TEST(LongSums, PassWhenRoundedAddsTakeThemByValue) {
  const Adder by_value = [](Span a, Span b) {
    Numbers terms(a.size());
    std::ranges::transform(a, b, terms.begin(), std::multiplies());
    std::ranges::sort(terms);
    return std::accumulate(terms.begin(), terms.end(), 0.0, nearest);
  };
  for (const int depth : {256, 4096, 65536}) {
    const Product product(kinds_of_data.at("normal"), 262144 / depth, depth, 1, 1);
    EXPECT_EQ(product.judge(by_value).reason, "") << depth;
  }
}

INSTANTIATE_TEST_SUITE_P(Data, LongSumsOf,
                         testing::ValuesIn(std::views::keys(kinds_of_data).begin(),
                                           std::views::keys(kinds_of_data).end()),
                         [](const auto& test) { return test.param; });

struct LongOp {
  std::string op;
  std::string settings;
  std::vector<std::string> inputs;  // Of normal values.
  Inputs indices;
};

Numbers counting(std::size_t size) {
  Numbers values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

void PrintTo(const LongOp& each, std::ostream* stream) {
  *stream << each.op << " " << each.settings;
}

class ALongSumIn : public testing::TestWithParam<LongOp> {};

TEST_P(ALongSumIn, FailsOnOneElementThatItsWorstCaseAllows) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  Inputs inputs = GetParam().indices;
  for (const std::string& name : GetParam().inputs)
    std::ranges::generate(inputs[name] = Numbers(500009), [&] { return normal(random); });
  const Problem problem = example(GetParam().op, DType::f32, GetParam().settings, inputs);
  Numbers out = reference_values(problem);
  EXPECT_EQ(verdict_on(problem, out), Verdict::pass);
  out.back() += 0.75 * estimates(problem).back().error;
  EXPECT_EQ(verdict_on(problem, out), Verdict::fail);
}

INSTANTIATE_TEST_SUITE_P(
    Ops, ALongSumIn,
    testing::ValuesIn(std::vector<LongOp>{
        {"dot", "n=60000,incx=2", {"x", "y"}},
        {"gemv", "m=3,k=60000,trans_a=true", {"a", "x"}},
        {"matmul", "batch=2,m=3,k=60000,n=2", {"a", "b"}},
        {"sum", "rows=3,cols=60000", {"x"}},
        {"mean", "rows=3,cols=60000", {"x"}},
        {"norm", "rows=3,cols=60000", {"x"}},
        {"softmax_backward", "rows=2,cols=60000", {"grad", "y"}},
        {"cumsum", "rows=2,cols=60000", {"x"}},
        {"embedding_bag",
         "vocab=60000,dim=3,n=60000,bags=1",
         {"weight"},
         {{"indices", counting(60000)}, {"offsets", {0}}}},
        {"embedding_bag_backward",
         "vocab=1,dim=3,n=60000,bags=60000,scale_grad_by_freq=true",
         {"grad", "weight"},
         {{"indices", {0}}, {"offsets", counting(60000)}}},
        {"embedding_backward", "vocab=1,dim=3,n=60000", {"grad"}, {{"indices", {0}}}},
        {"index_add", "rows=1,cols=3,n=60000,alpha=-2", {"x", "source"}, {{"indices", {0}}}},
        {"embedding_bag_weights_backward",
         "vocab=1,dim=60000,n=2,bags=1",
         {"grad", "weight"},
         {{"indices", {0}}, {"offsets", {0}}}},
        {"attention", "heads=4,kv_heads=2,q_len=2,kv_len=8192,dim=8", {"q", "k", "v"}},
    }),
    [](const auto& test) { return test.param.op; });

}  // namespace
}  // namespace halfcheck
