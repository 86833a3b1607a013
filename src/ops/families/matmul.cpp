#include "bounds/product/matrix_product.hpp"
#include "inputs/values.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/sum_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

const std::vector<DType> product_dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3,
                                           DType::e5m2};

Attribute out_dtype(Value fallback = {}) {
  return {"out_dtype", Attribute::Kind::choice, std::move(fallback), {"f32", "f16", "bf16"}};
}

Attribute flag(std::string name) { return {std::move(name), Attribute::Kind::flag, false}; }

// Each line of an operand is one lane of a pattern.
PlaceOf lines_of(std::int64_t depth, bool is_depth_first) {
  if (!is_depth_first) return along_row;
  return [depth](const Cell& cell) -> SumPlace {
    return {cell.row % depth, depth, cell.row / depth * cell.cols + cell.col};
  };
}

// Two products just past f16's range open the sum and two more undo them, around one small term.
// Even fp8 holds their factors, and every legal order is exact.
bool is_huge(const SumSite& site) {
  const std::int64_t from_end = std::min(site.position, site.length - 1 - site.position);
  return site.length > 5 && (from_end == 0 || from_end == 2);
}

constexpr SumPattern huge_products = {
    "huge_products",
    [](const SumSite& site) -> double {
      if (is_huge(site)) return 2 * site.position < site.length ? 256 : -256;
      return site.position == 1 ? static_cast<double>(1 + site.lane % 3) : 0;
    },
    [](const SumSite& site) -> double { return is_huge(site) ? 256 : 1; }};

std::vector<Pattern> product_patterns(void (*fill)(InputBuilder&, const SumInputs&)) {
  return joined(summing_patterns(fill),
                {{std::string(huge_products.name),
                  [fill](InputBuilder& in) { fill(in, SumInputs(in, huge_products)); }}});
}

using Settings = std::string (*)(const SumCase&);

// The sums' own patterns cannot leave f16's range or precision with fp8 terms alone.
void add_ladder(CaseList& list, Settings settings, const std::string& layout = "") {
  add_sum_cases(
      list, [&](const SumCase& sum) { return settings(sum) + layout; },
      layout.empty() ? any_length : 1536);
  for (const std::int64_t length : {8, 131, 4104, 65544}) {
    if (length > 131 && list.dtype() != DType::e4m3) break;
    list.standard("huge_products", "{}{}", settings({length, length > 131 ? 3 : 35, 1}), layout);
  }
}

// For a layout or an output type. Its longest sum is cut short, as that is most of the cost.
void add_short_ladder(CaseList& list, Settings settings, const std::string& layout) {
  add_essential_sum_cases(list, [&](SumCase sum) {
    sum.length = std::min<std::int64_t>(sum.length, 4099);
    return settings(sum) + layout;
  });
  list.standard("huge_products", "{}{}", settings({131, 3, 1}), layout);
  list.standard("huge_total", "{}{}", settings({300, 2, 1}), layout);
}

// One setting for each output type that the list's plain cases do not give.
std::vector<std::string> other_outputs(DType plain) {
  std::vector<std::string> settings;
  for (const std::string& name : out_dtype().choices) {
    if (name != name_of(plain)) settings.push_back(",out_dtype=" + name);
  }
  return settings;
}

std::string product_settings(const SumCase& sum) {
  return fmt::format("m={},k={},n={}", sum.width, sum.length, sum.groups);
}

// What every product of two matrices needs under each of its layouts.
void add_layout_cases(CaseList& list, const std::string& layout) {
  add_short_ladder(list, product_settings, layout);
  list.smoke("normal", "m=17,k=35,n=9{}", layout);
  list.standard("cancelling", "m=33,k=65,n=31{}", layout);
  list.standard("sparse", "m=16,k=32,n=32{}", layout);
  // Which dimension is loaded in vectors depends on the layout.
  for (const int side : {10, 20, 24})
    list.standard("cancelling", "m={0},k={0},n={0}{1}", side, layout);
}

// Whole tiles, ragged ones and each dimension past a grid's limit.
void add_tile_cases(CaseList& list) {
  for (const std::string_view shape : {"m=128,k=64,n=128", "m=129,k=33,n=127", "m=255,k=16,n=257",
                                       "m=1,k=256,n=130", "m=64,k=512,n=16"}) {
    list.standard("cancelling", "{}", shape);
    list.standard("sparse", "{}", shape);
  }
  for (const std::int64_t side : swept_lengths(1536)) {
    list.standard("cancelling", "m={},k=8,n=2", side);
    list.standard("cancelling", "m=2,k=8,n={}", side);
  }
  for (const std::string_view pattern : {"near_midpoint", "huge_partials", "wide_range", "nan"}) {
    list.standard(pattern, "m=64,k=32,n=64");
  }
  for (const std::string_view shape : {"m=16,k=2048,n=16", "m=65537,k=2,n=1", "m=1,k=2,n=65537",
                                       "m=3,k=0,n=5", "m=0,k=4,n=5", "m=3,k=4,n=0"}) {
    list.standard("normal", "{}", shape);
  }
  for (const std::string_view pattern : {"normal", "cancelling"}) {
    list.full(pattern, "m=2048,k=3072,n=2048");
    list.full(pattern, "m=64,k=65536,n=64");
    list.full(pattern, "m=7,k=4096,n=50257");
  }
}

void add_large_product_cases(CaseList& list, std::vector<std::string> layouts) {
  // The others have whole vectors in ragged tiles; more tiles of 128 x 128 than a wave; and the
  // few rows of a decoding step.
  add_large_cases(
      list, {.patterns = large_sum_patterns,
             .shapes = {"m=256,k=1024,n=256", "m=261,k=1033,n=275"},
             .options = std::move(layouts),
             .other_shapes = {"m=272,k=1072,n=304", "m=1536,k=80,n=1536", "m=16,k=4096,n=512"}});
}

void matmul_cases(CaseList& list) {
  add_ladder(list, product_settings);
  add_tile_cases(list);
  for (const std::string& layout : joined(
           other_outputs(list.dtype()), {",trans_a=true", ",trans_b=true",
                                         ",trans_a=true,trans_b=true", ",offset=1", ",batch=2"})) {
    add_layout_cases(list, layout);
  }
  list.standard("cancelling", "m=2,k=65539,n=1,trans_a=true,offset=1");
  list.standard("cancelling", "batch=2,m=1,k=65539,n=2,trans_b=true");
  list.standard("cancelling", "batch=3,m=9,k=17,n=5,trans_a=true");
  list.standard("cancelling", "batch=5,m=16,k=32,n=8,trans_b=true");
  list.standard("normal", "batch=65537,m=1,k=2,n=1");
  list.standard("normal", "batch=0,m=2,k=2,n=2");
  list.full("normal", "batch=32,m=512,k=128,n=512,trans_b=true");

  std::vector<std::string> layouts;
  for (const std::string batch : {"", "batch=2"}) {
    for (const char* order : {"", ",trans_a=true", ",trans_b=true", ",trans_a=true,trans_b=true"})
      layouts.push_back(batch + order);
  }
  add_large_product_cases(list, joined(layouts, joined(other_outputs(list.dtype()), {"offset=1"})));
}

Op matmul() {
  return {
      .name = "matmul",
      .meaning = "The matrix product of a and b, each transposed first if its attribute says so.",
      .baseline = "Products formed and added in f32.",
      .dtypes = product_dtypes,
      .dimensions = {{"batch", 1}, {"m", 64}, {"k", 256}, {"n", 64}},
      .inputs = {{"a", {"batch?", "trans_a ? k : m", "trans_a ? m : k"}},
                 {"b", {"batch?", "trans_b ? n : k", "trans_b ? k : n"}}},
      .attributes = {flag("trans_a"), flag("trans_b"), out_dtype()},
      .outputs = {{"out", {"batch?", "m", "n"}, NamedBy{"out_dtype"}}},
      .patterns = product_patterns([](InputBuilder& in, const SumInputs& sums) {
        sums.terms("a", lines_of(in["k"], in.problem().flag("trans_a")));
        sums.factors("b", lines_of(in["k"], !in.problem().flag("trans_b")));
      }),
      .cases = matmul_cases,
      .formula = formula::Formula(
          {"out = (transpose(a) if trans_a else a) @ (transpose(b) if trans_b else b)"}),
  };
}

std::string gemv_settings(const SumCase& sum) {
  return fmt::format("m={},k={}", sum.width * sum.groups, sum.length);
}

void gemv_cases(CaseList& list) {
  for (const std::string layout : {"", ",trans_a=true"}) {
    add_ladder(list, gemv_settings, layout);
    for (const std::string_view shape : {"m=65537,k=2", "m=3,k=0", "m=0,k=3"}) {
      list.standard("normal", "{}{}", shape, layout);
    }
    for (const std::int64_t m : swept_lengths(1536))
      list.standard("cancelling", "m={},k=8{}", m, layout);
    list.full("normal", "m=11008,k=4096{}", layout);
    std::vector<std::string> options = joined({"", "offset=1"}, other_outputs(list.dtype()));
    for (std::string& option : options) option += layout;
    add_large_cases(list, {.patterns = large_sum_patterns,
                           .shapes = {"m=272,k=4096", "m=269,k=4099"},
                           .options = options,
                           .other_shapes = {"m=4104,k=1024"}});
  }
  for (const std::string& layout : joined(other_outputs(list.dtype()), {",offset=1"})) {
    add_short_ladder(list, gemv_settings, layout);
  }
  list.standard("cancelling", "m=1,k=65539,offset=1");
}

Op gemv() {
  return {
      .name = "gemv",
      .meaning = "The matrix a, transposed first if trans_a, times the vector x.",
      .baseline = "Products formed and added in f32.",
      .dtypes = product_dtypes,
      .dimensions = {{"m", 256}, {"k", 1024}},
      .inputs = {{"a", {"trans_a ? k : m", "trans_a ? m : k"}}, {"x", {"k"}}},
      .attributes = {flag("trans_a"), out_dtype()},
      .outputs = {{"out", {"m"}, NamedBy{"out_dtype"}}},
      .patterns = product_patterns([](InputBuilder& in, const SumInputs& sums) {
        sums.terms("a", lines_of(in["k"], in.problem().flag("trans_a")));
        sums.factors("x", along_row);
      }),
      .cases = gemv_cases,
      .formula = formula::Formula({"out = (transpose(a) if trans_a else a) @ x"}),
  };
}

// Scales below 1 bring large sums back into range, and those of a huge total take it further out.
// Powers of two keep exact sums exact, so they go with all patterns but those that hunt narrowed
// operands.
void fill_scaled(InputBuilder& in, const SumInputs& sums) {
  sums.terms("a", along_row);
  sums.factors("b", along_row);
  const bool fills_significand =
      in.problem().pattern == "normal" || in.problem().pattern == "sparse";
  const int top = in.problem().pattern == "huge_total" ? 2 : -1;
  for (const std::string name : {"scale_a", "scale_b"}) {
    in.fill(name, [&](const Cell& cell) {
      if (in.problem().pattern == "tail_terms" && cell.cols > 4 && cell.col == cell.cols - 1)
        return double{NAN};
      const int binade = static_cast<int>((cell.index + cell.random.at(-1).below(3)) % 3);
      return power_of_two(top - binade) *
             (fills_significand ? full_significand(cell.draw(), cell.format) : 1);
    });
  }
}

void scaled_cases(CaseList& list) {
  add_ladder(list, product_settings);
  add_tile_cases(list);
  for (const std::string& layout :
       joined(other_outputs(DType::bf16), {",rowwise=true", ",offset=1"})) {
    add_layout_cases(list, layout);
  }
  // Libraries take only multiples of 16.
  for (const std::string_view layout : {"", ",rowwise=true"}) {
    list.standard("normal", "m=144,k=32,n=160{}", layout);
    list.standard("sparse", "m=32,k=48,n=16,out_dtype=f32{}", layout);
    list.standard("cancelling", "m=16,k=4096,n=16{}", layout);
  }
  list.standard("cancelling", "m=2,k=65539,n=1,rowwise=true,offset=1");
  list.standard("normal", "m=65537,k=2,n=1,rowwise=true");
  list.standard("normal", "m=1,k=2,n=65537,rowwise=true");
  list.full("normal", "m=2048,k=4096,n=4096,rowwise=true");
  add_large_product_cases(list,
                          joined({"", "rowwise=true", "offset=1"}, other_outputs(DType::bf16)));
}

Op scaled_matmul() {
  return {
      .name = "scaled_matmul",
      .meaning =
          "a times b transposed, times scale_a and scale_b. With rowwise, each row of a and "
          "of b has its own scale.",
      .baseline =
          "Products formed and added in f32. The scales multiply the factors, partial sums "
          "or the total, in f32.",
      .dtypes = {DType::e4m3, DType::e5m2},
      .dimensions = {{"m", 64}, {"k", 256}, {"n", 64}},
      .inputs = {{"a", {"m", "k"}},
                 {"b", {"n", "k"}},
                 {"scale_a", {"rowwise ? m : 1"}, DType::f32},
                 {"scale_b", {"rowwise ? n : 1"}, DType::f32}},
      .attributes = {flag("rowwise"), out_dtype(std::string("bf16"))},
      .outputs = {{"out", {"m", "n"}, NamedBy{"out_dtype"}}},
      .patterns = product_patterns(fill_scaled),
      .cases = scaled_cases,
      .reference =
          [](const Problem& problem, Expectation& expect) {
            const std::int64_t k = problem.integer("k");
            expect_product(
                1, {problem.input("a"), problem.integer("m"), k, false, &problem.input("scale_a")},
                {problem.input("b"), problem.integer("n"), k, false, &problem.input("scale_b")},
                expect);
          },
      .formula = formula::Formula({"out = (a @ transpose(b)) * scale_a[:, None] * scale_b"}),
  };
}

}  // namespace

std::vector<Op> matmul_ops() { return {matmul(), gemv(), scaled_matmul()}; }

}  // namespace halfcheck
