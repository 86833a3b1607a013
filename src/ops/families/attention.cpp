#include "ops/families/attention.hpp"

#include "bounds/attention/attention.hpp"
#include "bounds/estimate.hpp"
#include "inputs/values.hpp"
#include "ops/case_list.hpp"
#include "ops/common/contract_patterns.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/lengths.hpp"
#include "ops/families/families.hpp"
#include "ops/input_builder.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// An element of k or v.
struct KeyCell : Cell {
  std::int64_t head;
  std::int64_t key;
  std::int64_t keys;

  double progress() const { return static_cast<double>(key + 1) / static_cast<double>(keys); }
};

using KeyValue = double (*)(const KeyCell&);

void fill_keys(InputBuilder& in, const std::string& name,
               const std::function<double(const KeyCell&)>& value) {
  in.fill(name, [&, keys = in["kv_len"]](const Cell& cell) {
    return value({cell, cell.row / keys, cell.row % keys, keys});
  });
}

double scale_of(const InputBuilder& in) {
  const double scale = to_real(in.problem().kernel_value("scale").value_or(Value()));
  return scale != 0 ? scale : 1;
}

// Scores are `level` of the key, plus noise of about `spread`. Column 0 carries the level.
Pattern levelled(std::string name, KeyValue level, double spread, KeyValue value) {
  return {std::move(name), [=](InputBuilder& in) {
            const double scale = scale_of(in);
            const double gain = spread / (scale * std::sqrt(static_cast<double>(in["dim"])));
            in.fill("q", [&](const Cell& cell) {
              return cell.col == 0 ? 4 / scale : gain * normal_cell(cell);
            });
            fill_keys(in, "k", [&](const KeyCell& cell) {
              return cell.col == 0 ? level(cell) / 4 : normal_cell(cell);
            });
            fill_keys(in, "v", value);
          }};
}

double zero(const KeyCell&) { return 0; }
double normal(const KeyCell& cell) { return normal_cell(cell); }
double by_head(const KeyCell& cell, double level) { return cell.head % 2 == 0 ? level : -level; }

// Nothing cancels, and each column has its own mean.
double positive(const KeyCell& cell) {
  return (1 + cell.random.at(cell.col, 2).uniform()) * (0.75 + cell.draw().uniform() / 2);
}

// Means lie high in their binade, where a step is the smallest share of them.
double below_two(const KeyCell& cell) {
  return 1.75 + cell.random.at(cell.col, 2).uniform() / 5 + normal_cell(cell) / 16;
}

// Each column holds one key's weight: the last, the first, or any other.
double needle(const KeyCell& cell) {
  const std::int64_t anywhere = cell.random.at(cell.col, 2 + cell.head).below(cell.keys);
  const std::int64_t key = cell.col < 2 ? (1 - cell.col) * (cell.keys - 1) : anywhere;
  return cell.key == key ? 256 * full_significand(cell.draw(), cell.format) : 0;
}

// The two halves of the keys cancel, so that a narrowed partial sum is large beside the total.
double cancelling(const KeyCell& cell) {
  return cell.progress() <= 0.5 ? positive(cell) : -positive(cell);
}

// One key leads, and the others' weights run down to where f16 is subnormal.
double far_below(const KeyCell& cell) {
  return cell.key == 0 ? 0 : -4 - 9 * cell.random.at(cell.key, 2).uniform();
}

double subnormal(const KeyCell& cell) {
  return positive(cell) * std::max(cell.format.min_normal() / 4, 0x1p-100);
}

double huge(const KeyCell& cell) {
  return positive(cell) * std::min(cell.format.max() / 4, 0x1p90);
}

double any_magnitude(const KeyCell& cell) {
  return positive(cell) * any_scale(cell.random.at(cell.col, 3), cell.format, 2) / 8;
}

double special(const KeyCell& cell) {
  constexpr std::array<double, 3> specials = {NAN, infinity, -infinity};
  const bool is_special =
      cell.col % 2 == 1 && cell.key == cell.random.at(cell.col, 2).below(cell.keys);
  return is_special ? specials.at(cell.col / 2 % 3) : normal(cell);
}

// Query i resembles keys i and i + 1, so that both sides of the mask's edge carry weight.
void fill_diagonal(InputBuilder& in) {
  const Random signs = in.random("signs");
  const double gain = 12 / (scale_of(in) * static_cast<double>(in["dim"]));
  in.fill("q", [&, queries = in["q_len"]](const Cell& cell) {
    const std::int64_t query = cell.row % queries;
    return gain * (signs.at(query, cell.col).sign() + signs.at(query + 1, cell.col).sign());
  });
  fill_keys(in, "k", [&](const KeyCell& cell) { return signs.at(cell.key, cell.col).sign(); });
  in.fill("v", normal_cell);
}

// Small q keeps the error allowed to the scores small too.
void fill_mild(InputBuilder& in) {
  const double gain = 0.25 / (scale_of(in) * std::sqrt(static_cast<double>(in["dim"])));
  in.fill("q", [&](const Cell& cell) { return gain * normal_cell(cell); });
  in.fill("k", normal_cell);
  fill_keys(in, "v", below_two);
}

// The maximum climbs eight equal stairs, forward in even heads and backward in odd ones. Each
// rescales by just over a half, which a 16-bit format rounds down by almost half a step, so the
// errors add up in the lowest key's weight. Only the keys at a stair's edges count, which keeps
// that weight above f16's subnormals. Two columns of q give the stair's height enough bits.
void fill_stairs(InputBuilder& in) {
  const double scale = scale_of(in);
  in.fill("q", [&](const Cell& cell) {
    const double step = std::max(cell.format.epsilon(), formats::f16.epsilon());
    const double factor = (1 + (static_cast<double>(cell.row % 4) + 0.47) * step) / 2;
    const double height = -std::log(factor) / scale;
    const double high = round_to(height, cell.format);
    return cell.col == 0 ? high : cell.col == 1 ? height - high : 0;
  });
  fill_keys(in, "k", [](const KeyCell& cell) {
    const std::int64_t stair = 9 * cell.key / cell.keys;
    const bool is_edge = cell.key == 0 || 9 * (cell.key - 1) / cell.keys < stair ||
                         9 * (cell.key + 1) / cell.keys > stair;
    return cell.col >= 2 ? 0 : is_edge ? by_head(cell, static_cast<double>(stair)) : -48;
  });
  fill_keys(in, "v", needle);
}

// A masked load reads the last key for the tail of its own head, or the first for that of the head
// before, and a weight of zero or a mask that is added does not stop what it finds.
void fill_special_tails(InputBuilder& in) {
  in.fill("q", normal_cell);
  fill_keys(in, "k", [](const KeyCell& cell) {
    return cell.head % 4 == 3 && cell.key == 0 && cell.col == 0 ? NAN : normal(cell);
  });
  fill_keys(in, "v", [](const KeyCell& cell) {
    if (cell.head % 2 == 0)
      return cell.key == cell.keys - 1 && cell.col % 4 == 1 ? infinity : normal(cell);
    return cell.key == 0 && cell.col % 4 == 0 ? -infinity : normal(cell);
  });
}

// Scores below any finite mask or first maximum in common use. Each query has one leading key,
// whose value is the answer. A kernel may fold a factor into the multiply-add before its
// exponential, which leaves the leader's exponent at zero only if its score is a power of two. So
// scores go to -2^120, or as far as the dtype allows, under a scale that is one, and otherwise stop
// past -10^6.
void fill_lowest_scores(InputBuilder& in) {
  const double scale = std::abs(scale_of(in));
  const auto cols =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(in["dim"])));
  const double lowest = is_power_of_two(scale) ? 0x1p120 / std::max(scale, 1.0) : 0x1p23 / scale;
  const int bits = std::ilogb(lowest / static_cast<double>(std::max<std::int64_t>(cols, 1)));
  const auto factor = [&](const Cell& cell, int exponent) {
    return cell.col < cols ? power_of_two(std::min(exponent, std::ilogb(cell.format.max()))) : 0;
  };
  in.fill("q", [&](const Cell& cell) { return factor(cell, bits / 2); });
  fill_keys(in, "k", [&](const KeyCell& cell) {
    const bool leads = cell.key == cell.random.at(cell.head, 2).below(cell.keys);
    return -factor(cell, bits - bits / 2) * (leads ? 0.25 : cell.key == 0 ? 0.5 : 1);
  });
  fill_keys(in, "v", positive);
}

std::vector<Pattern> patterns() {
  return {
      {"normal",
       [](InputBuilder& in) {
         for (const std::string name : {"q", "k", "v"}) in.fill(name, normal_cell);
       }},
      {"diagonal", fill_diagonal},
      {"nan",
       [](InputBuilder& in) {
         in.fill("q", [](const Cell& cell) {
           return cell.row % 3 == 1 && cell.col == cell.row_draw().below(cell.cols)
                      ? NAN
                      : normal_cell(cell);
         });
         for (const std::string name : {"k", "v"}) in.fill(name, normal_cell);
       }},
      levelled("special_values", zero, 0.5, special),
      levelled("positive", zero, 1, positive),
      {"mild", fill_mild},
      levelled("flat", zero, 0x1p-10, positive),
      levelled("needles", zero, 0.5, needle),
      levelled("cancelling", zero, 0.25, cancelling),
      levelled("small_weights", far_below, 0.25, needle),
      levelled(
          "creeping", [](const KeyCell& cell) { return 3 * cell.progress(); }, 0x1p-6, needle),
      levelled("subnormal", zero, 0.5, subnormal),
      levelled("peaked", zero, 12, normal),
      levelled("huge_values", zero, 0.5, huge),
      levelled("wide_range", zero, 1, any_magnitude),
      levelled(
          "rising", [](const KeyCell& cell) { return by_head(cell, 24 * cell.progress()); }, 1,
          normal),
      levelled(
          "steep", [](const KeyCell& cell) { return by_head(cell, 400 * cell.progress()); }, 1,
          normal),
      levelled(
          "dominant",
          [](const KeyCell& cell) {
            return cell.key == cell.head % 2 * (cell.keys - 1)
                       ? 9 + std::log2(static_cast<double>(cell.keys)) / 2
                       : 0;
          },
          1, positive),
      levelled(
          "shifted", [](const KeyCell& cell) { return by_head(cell, -300); }, 1, normal),
      levelled(
          "huge_scores", [](const KeyCell& cell) { return by_head(cell, -70000); }, 4, needle),
      {"special_tails", fill_special_tails},
      {"lowest_scores", fill_lowest_scores},
  };
}

std::string shape(int heads, int kv_heads, int q_len, int kv_len, int dim) {
  return fmt::format("heads={},kv_heads={},q_len={},kv_len={},dim={}", heads, kv_heads, q_len,
                     kv_len, dim);
}

// Under a causal mask only as many keys count as there are queries, so those cases are square.
void add_mask_cases(CaseList& list, bool is_causal) {
  const std::string_view mask = is_causal ? ",is_causal=true" : "";
  const auto add = [&](std::string_view pattern, const std::string& settings,
                       Size size = Size::standard) {
    list.add(size, pattern, settings + std::string(mask));
  };
  add("normal", "batch=2," + shape(4, 2, 17, 19, 16), Size::smoke);
  add("shifted", shape(2, 2, 33, 35, 32), Size::smoke);
  for (const Pattern& pattern : patterns()) {
    add(pattern.name, shape(2, 2, is_causal ? 83 : 11, is_causal ? 83 : 131, 16));
  }
  for (const int dim : {1, 7, 33, 80, 128, 256}) add("peaked", shape(1, 1, 9, 13, dim));
  for (const int len : {1, 2, 63, 64, 65, 128, 257}) add("diagonal", shape(1, 1, len, len, 16));
  // Every narrow format rounds this scale by nearly as much as it can.
  for (const std::string_view more : {",scale=0.2511", ",offset=1"}) {
    for (const std::string_view pattern : {"shifted", "cancelling", "rising", "small_weights"}) {
      add(pattern, shape(1, 1, is_causal ? 72 : 16, is_causal ? 72 : 200, 16) + std::string(more));
    }
  }
  add("normal", shape(1, 1, 24, 24, 16) + ",scale=2.5");
  // Most kernels mask or take the maximum before they scale, which only a positive scale allows.
  for (const std::string more : {",scale=-0.25", ",scale=0"}) {
    add("rising", shape(1, 1, 72, 72, 16) + more, Size::full);
  }
  for (const std::string_view pattern : {"cancelling", "shifted", "rising"}) {
    add(pattern, shape(1, 1, is_causal ? 128 : 64, 128, 64));
    add(pattern, shape(6, 2, is_causal ? 40 : 4, is_causal ? 40 : 200, 8));
  }
  add("cancelling", is_causal ? shape(1, 1, 384, 384, 8) : shape(2, 1, 16, 1030, 8));
  // The weights' roundings average out, and any that a whole row shares stands out. They add up
  // to just under 128, so that the reciprocal lies low in its binade.
  add("mild", shape(2, 2, 232, 232, 16));
  if (is_causal) add("mild", shape(1, 1, 512, 512, 32));
  add("needles", shape(1, 1, 70, 33, 16));
  add("diagonal", shape(1, 1, 33, 200, 16));
  add("normal", "batch=3," + shape(4, 1, 1, 77, 64));
  add("diagonal", shape(1, 1, is_causal ? 2051 : 16, 2051, 8));
  add("normal", shape(1, 1, 65537, 2, 1));
  for (const int dim : {24, 64}) add("special_tails", shape(4, 4, 17, 17, dim));
  // Fewer keys than a vector holds take a scalar path, whose maximum may skip NaN.
  add("nan", shape(2, 2, 3, 3, 16));
  add("lowest_scores", shape(1, 1, 1, 1, 64));
  // In f16 it takes this scale, 2^84, to get there.
  add("lowest_scores", shape(2, 2, 70, 70, 64) + ",scale=19342813113834066795298816.0");
  add("normal", shape(8, 8, 2048, 2048, 64), Size::full);
  add("positive", shape(8, 2, 4099, 4099, 128), Size::full);
}

void add_swept_cases(CaseList& list) {
  for (const std::int64_t length : swept_lengths()) {
    const auto n = static_cast<int>(length);
    list.standard("needles", "{}", shape(1, 1, 1, n, n <= 1536 ? 8 : 2));
    if (n <= 256) list.standard("peaked", "{}", shape(1, 1, 3, 5, n));
    if (n <= 448) list.standard("diagonal", "{},is_causal=true", shape(1, 1, n, n, 8));
  }
  for (const int keys : {24, 48, 384, 768, 1536, 3072}) {
    list.standard("cancelling", "{}", shape(1, 1, 16, keys, 8));
  }
}

void add_large_attention_cases(CaseList& list, int dim) {
  // The widest heads cost the most, so there are fewer of them.
  const int kv_heads = dim < 256 ? 2 : 1;
  LargeCases cases = {.patterns = {"normal"},
                      .shapes = {"batch=2," + shape(2 * kv_heads, kv_heads, 256, 256, dim),
                                 "batch=2," + shape(kv_heads, kv_heads, 259, 301, dim)},
                      .options = {"", "is_causal=true"},
                      // Decoding, of one token and of a few.
                      .other_shapes = {"batch=2," + shape(4 * kv_heads, kv_heads, 1, 4096, dim),
                                       shape(8, 2, 3, 2309, dim)}};
  if (dim == 64) cases.options.emplace_back("scale=0.2511,offset=1");
  add_large_cases(list, cases);
  const std::string square = shape(2, 2, 256, 256, dim);
  for (const char* pattern : {"cancelling", "shifted", "rising"})
    list.standard(pattern, "{}", shape(1, 1, 256, 384, dim));
  list.standard("diagonal", "{},is_causal=true", square);
  list.standard("lowest_scores", "{},is_causal=true", shape(1, 1, 256, 256, dim));
  list.standard("special_tails", "{}", shape(2, 2, 257, 257, dim));
  for (const char* pattern : {"cancelling", "needles"})
    list.standard(pattern, "{}", shape(4, 1, 1, 4099, dim));
}

void cases(CaseList& list) {
  add_mask_cases(list, false);
  add_mask_cases(list, true);
  add_swept_cases(list);
  for (const int tile : {16, 128, 256}) list.standard("stairs", "{}", shape(2, 2, 4, 9 * tile, 8));
  list.standard("normal", "{}", shape(1, 1, 64, 4096, 32));
  for (const std::string_view pattern :
       {"cancelling", "flat", "creeping", "dominant", "special_values"}) {
    list.standard(pattern, "{}", shape(1, 1, 8, 4099, 16));
  }
  list.standard("positive", "{}", shape(1, 1, 64, 1024, 32));
  for (const std::string_view pattern : {"shifted", "rising", "needles"}) {
    list.standard(pattern, "{}", shape(2, 2, 1, 2048, 16));
  }
  list.standard("flat", "{}", shape(1, 1, 1, 70001, 2));
  list.standard("needles", "{}", shape(1, 1, 1, 65539, 2));
  list.standard("normal", "batch=65537,{}", shape(1, 1, 1, 2, 1));
  list.standard("normal", "{}", shape(65537, 1, 1, 2, 1));
  list.standard("normal", "{}", shape(2, 2, 0, 3, 8));
  list.standard("normal", "{}", shape(2, 2, 3, 0, 8));
  list.full("needles", "{}", shape(8, 2, 1, 131072, 128));
  for (const int dim : {64, 128, 256}) add_large_attention_cases(list, dim);
}

// The formula gives the same, but has to read its mask from every score.
void expect_attention(const Problem& problem, Expectation& expect) {
  const std::int64_t q_len = problem.integer("q_len");
  const std::int64_t kv_len = problem.integer("kv_len");
  const std::int64_t dim = problem.integer("dim");
  if (problem.input("q").size() == 0) return;
  const auto reader = [&](std::string_view name, std::int64_t step) -> attention::Read<double> {
    return [tensor = problem.input(name), step](std::int64_t index, std::span<double> values) {
      tensor.read(index * step, values);
    };
  };
  const FloatFormat& format = format_of(problem.dtype);
  attention::Operands operands{
      .kv_len = kv_len,
      .value_dim = dim,
      .format = format,
      .scale = to_real(problem.kernel_value("scale").value_or(Value())),
      .scores = attention::ProductScores{dim, format, reader("q", dim), reader("k", kv_len * dim)},
      .values = reader("v", kv_len * dim)};
  const std::int64_t group_rows = problem.integer("heads") / problem.integer("kv_heads") * q_len;
  for (std::int64_t row = 0; row <= problem.input("q").size() / dim; row += group_rows) {
    operands.group_starts.push_back(row);
  }
  std::vector<attention::Run> runs(q_len, {0, kv_len});
  for (std::int64_t i = 0; problem.flag("is_causal") && i < std::min(q_len, kv_len); ++i) {
    runs[i].end = i + 1;
  }
  operands.seen = [runs = std::move(runs)](std::int64_t row) {
    return std::span(runs).subspan(row % runs.size(), 1);
  };
  attention::expect_output(std::move(operands), expect);
}

}  // namespace

void check_head_groups(const Case& recipe) {
  const std::int64_t kv_heads = recipe.integer("kv_heads");
  if (kv_heads == 0 ? recipe.integer("heads") != 0 : recipe.integer("heads") % kv_heads != 0) {
    throw InputError("heads must be a multiple of kv_heads");
  }
}

std::vector<Pattern> borrowed_patterns(const std::vector<std::string>& names,
                                       void (*fill)(InputBuilder&, const Case& forward)) {
  std::vector<Pattern> borrowed;
  borrowed.reserve(names.size());
  for (const std::string& name : names) {
    borrowed.push_back({"attention_" + name, [=](InputBuilder& in) {
                          Case forward(find_op("attention"), in.problem().dtype, name);
                          for (const auto& [key, value] : in.problem().values) {
                            if (forward.values.contains(key)) forward.set(key, value);
                          }
                          fill(in, forward);
                        }});
  }
  return borrowed;
}

std::vector<Op> attention_ops() {
  return {{
      .name = "attention",
      .meaning =
          "softmax(scale * q k^T) v, with scale 1 / sqrt(dim) unless given. If is_causal, "
          "query i sees keys 0 to i. Consecutive heads share a head of k and v. lse is the natural "
          "log-sum-exp of each query's scaled scores.",
      .baseline = "Scores, a softmax shifted by the maximum, and sums in f32, in one pass or many. "
                  "Probabilities may be rounded to the dtype before they multiply v, normalised "
                  "or not, and may underflow there. The sum behind lse may add the rounded ones.",
      .dimensions = {{"batch", 1},
                     {"heads", 2},
                     {"kv_heads", 2},
                     {"q_len", 128},
                     {"kv_len", 128},
                     {"dim", 64}},
      .inputs = {{"q", {"*batch", "heads", "q_len", "dim"}},
                 {"k", {"*batch", "kv_heads", "kv_len", "dim"}},
                 {"v", {"*batch", "kv_heads", "kv_len", "dim"}}},
      .attributes = {{"is_causal", Attribute::Kind::flag, false}, attention_scale()},
      .outputs = {{"out", {"*batch", "heads", "q_len", "dim"}},
                  {"lse", {"*batch", "heads", "q_len"}, DType::f32, true}},
      .patterns =
          joined(joined(patterns(), {{"stairs", fill_stairs}}), contract_attention_patterns()),
      .cases = cases,
      .check_case = check_head_groups,
      .reference = expect_attention,
      .formula = attention_formula({
          "scores = factor * (q @ transpose(repeat_interleave(k, group, 1)))",
          "seen = arange(kv_len) <= arange(q_len)[:, None]",
          "masked = where(seen, scores, -inf) if is_causal else scores",
          "out = cast(softmax(masked, -1), dtype) @ repeat_interleave(v, group, 1)",
          "lse = logsumexp(masked, -1)",
      }),
  }};
}

}  // namespace halfcheck
