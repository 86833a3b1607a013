#include "support/expression.hpp"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <random>

namespace halfcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Lookup lookup_in(Values values) {
  return [values = std::move(values)](std::string_view name) -> std::optional<Value> {
    const auto found = values.find(name);
    return found == values.end() ? std::nullopt : std::optional(found->second);
  };
}

Value evaluate(const std::string& text) {
  return Expression(text).evaluate(
      lookup_in({{"n", 10}, {"eps", 0.5}, {"mode", std::string("sum")}, {"bias", Value()}}));
}

// The C++ compiler is the oracle.
#pragma GCC diagnostic ignored "-Wparentheses"
#define EXPECT_AS_IN_C(code) EXPECT_EQ(evaluate(#code), Value(code)) << #code

TEST(Expression, FollowsTheRulesOfC) {
  constexpr std::int64_t n = 10;
  constexpr double eps = 0.5;
  EXPECT_AS_IN_C(1 + 2 * 3 - 4 - 5);
  EXPECT_AS_IN_C(100 / n / 2 % 3);
  EXPECT_AS_IN_C(-7 / 2);
  EXPECT_AS_IN_C(-7 % 3);
  EXPECT_AS_IN_C(1 << 2 + 1 >> 1);
  EXPECT_AS_IN_C(n & 6 | 1 ^ 9);
  EXPECT_AS_IN_C((n & n - 1) == 0);
  EXPECT_AS_IN_C(n & 2 == 2);
  EXPECT_AS_IN_C(n - 1 <= 9 && n >= 5 * 2);
  EXPECT_EQ(evaluate("1 == n >= 10"), Value(true));
  EXPECT_AS_IN_C(n > 3 || n > 30 && n != 10);
  EXPECT_AS_IN_C(n < 3 ? 1 : n < 30 ? 2 : 3);
  EXPECT_AS_IN_C(!n + ~n - -n + +n);
  EXPECT_AS_IN_C(n / 4.0 + 1e-3 * .5 - eps);
  EXPECT_AS_IN_C(0xFF + true);
}

TEST(Expression, KeepsEveryBitOfAnInteger) {
  EXPECT_EQ(evaluate("9007199254740993 / 1"), Value(9007199254740993));
  EXPECT_EQ(evaluate("9007199254740993 > 9007199254740992"), Value(true));
}

TEST(Expression, HasFunctions) {
  EXPECT_EQ(evaluate("min(n, 3) + max(n, 3)"), Value(13));
  EXPECT_EQ(evaluate("bit_width(255) * 100 + bit_width(256)"), Value(809));
  EXPECT_EQ(evaluate("bit_ceil(0) + bit_ceil(64) + bit_ceil(65)"), Value(193));
  EXPECT_EQ(evaluate("has(n) && !has(bias)"), Value(true));
  EXPECT_EQ(Expression("has(n)").evaluate(lookup_in({{"n", 1}, {"has(n)", false}})), Value(false));
}

TEST(Expression, CdivRoundsUpForEverySign) {
  const Expression cdiv("cdiv(a, b)");
  for (int a = -20; a <= 20; ++a) {
    for (const int b : {-7, -2, -1, 1, 3, 8}) {
      EXPECT_EQ(to_real(cdiv.evaluate(lookup_in({{"a", a}, {"b", b}}))), std::ceil(1.0 * a / b));
    }
  }
}

TEST(Expression, ComparesTextAndNull) {
  EXPECT_EQ(evaluate("mode == 'sum' && \"max\" != mode && bias == null && n != null"), Value(true));
  EXPECT_THROW(evaluate("mode < 'tum'"), InputError);
  EXPECT_THROW(evaluate("mode == 0"), InputError);
}

TEST(Expression, EvaluatesOnlyWhatItNeeds) {
  EXPECT_EQ(evaluate("n == 10 || 1 / 0"), Value(true));
  EXPECT_EQ(evaluate("has(bias) && bias > 0"), Value(false));
  EXPECT_EQ(evaluate("n ? 2 : nothing"), Value(2));
}

TEST(Expression, NeverWraps) {
  for (const char* text :
       {"9223372036854775807 + 1", "-9223372036854775807 - 2", "1 << 63", "4294967296 * 4294967296",
        "(-9223372036854775807 - 1) / -1", "n % 0", "cdiv(n, 0)", "1 << 64", "1 >> -1",
        "bit_ceil(9223372036854775807)", "bias + 1"}) {
    EXPECT_THROW(evaluate(text), ArithmeticError) << text;
  }
}

TEST(Expression, SaysWhatIsWrongAndWhere) {
  const auto fails_with = [](const std::string& text, const std::string& message) {
    EXPECT_THAT([&] { evaluate(text); }, ThrowsMessage<InputError>(HasSubstr(message))) << text;
  };
  fails_with("", "expected a number");
  fails_with("n = 3", "expected an operator at column 3");
  fails_with("(n + 1", "expected ')'");
  fails_with("n ? 1", "expected ':'");
  fails_with("cdiv(n)", "expected ','");
  fails_with("cdv(n, 2)", "did you mean 'cdiv'");
  fails_with("has(1)", "takes a name");
  fails_with("mode == 'sum", "closing quote");
  fails_with("99999999999999999999", "fits 64 bits");
  fails_with("rows + 1", "unknown name 'rows' in 'rows + 1'");
  fails_with(std::string(100000, '('), "nested more than");
  fails_with(std::string(100000, '!') + "1", "nested more than");
  std::string long_sum = "1";
  for (int i = 0; i < 100000; ++i) long_sum += "+1";
  fails_with(long_sum, "nested more than");
}

TEST(Expression, DescribesItself) {
  const Expression expression("(b > a && a) && has(c) && (b || 'x' == d) ");
  EXPECT_THAT(expression.names(), ElementsAre("b", "a", "c", "d"));
  EXPECT_THAT(expression.text_comparisons(), ElementsAre(testing::Pair("d", "x")));
  std::vector<std::string> parts;
  for (const Expression& part : expression.conjuncts()) parts.push_back(part.text());
  EXPECT_THAT(parts, ElementsAre("b > a", "a", "has(c)", "b || 'x' == d"));
}

Outcomes size_is_two(std::string_view name) {
  return name == "size" ? Outcomes(std::set<Value>{2}) : std::nullopt;
}

TEST(Expression, ListsItsOutcomes) {
  EXPECT_THAT(*Expression("n % 8 ? 1 : 16 / size").outcomes(size_is_two), ElementsAre(1, 8));
  EXPECT_THAT(*Expression("size == 4 && n > 0").outcomes(size_is_two), ElementsAre(false));
  EXPECT_EQ(Expression("n + 1").outcomes(size_is_two), std::nullopt);
}

std::string random_expression(std::mt19937& random, int depth) {
  constexpr std::array leaves = {"n", "size", "0", "1", "7"};
  constexpr std::array operators = {"+", "-", "*", "/", "%", "<", "==", "&&", "||", "&", "<<"};
  if (depth == 0) return leaves[random() % leaves.size()];
  std::string text = random() % 8 == 0 ? "!(" : "(";
  text += random_expression(random, depth - 1);
  if (random() % 4 == 0) {
    text += "?" + random_expression(random, depth - 1) + ":";
  } else {
    text += operators[random() % operators.size()];
  }
  return text + random_expression(random, depth - 1) + ")";
}

TEST(ExpressionProperty, EveryValueIsAmongItsOutcomes) {
  std::mt19937 random(1);
  int checked = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Expression expression(random_expression(random, 3));
    const Outcomes outcomes = expression.outcomes(size_is_two);
    for (int n = 0; outcomes && n < 9; ++n) {
      try {
        const Value value = expression.evaluate(lookup_in({{"n", n}, {"size", 2}}));
        ASSERT_TRUE(outcomes->contains(value)) << expression.text() << " at n = " << n;
        ++checked;
      } catch (const ArithmeticError&) {
        continue;
      }
    }
  }
  EXPECT_GT(checked, 5000);
}

TEST(ExpressionProperty, DamagedTextGivesAValueOrAnInputError) {
  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = random_expression(random, 2);
    text[random() % text.size()] = static_cast<char>(random());
    try {
      Expression(text).evaluate(lookup_in({{"n", 3}, {"size", 2}}));
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 2000);
  EXPECT_LT(refused, 3000);
}

}  // namespace
}  // namespace halfcheck
