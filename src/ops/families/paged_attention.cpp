#include "ops/case_list.hpp"
#include "ops/declared/derived_cases.hpp"
#include "ops/families/attention.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {

namespace {

const std::vector<std::string> borrowed = {"mild", "cancelling", "needles", "rising",
                                           "lowest_scores"};

// Each sequence is one of attention's problems, scattered to its blocks.
void fill_sequences(InputBuilder& in, const Case& like) {
  Case forward = like;
  const std::int64_t dim = in["dim"];
  forward.set("q_len", std::int64_t{1});
  for (std::int64_t seq = 0; seq < in["seqs"]; ++seq) {
    const std::int64_t length = in.tensor("lengths").integer(seq);
    forward.set("kv_len", length);
    const Problem one = generate(forward, in.seed() + seq);
    in.tensor("q").write(seq * in["heads"] * dim, one.input("q").values());
    std::vector<double> row(dim);
    for (std::int64_t i = 0; i < in["kv_heads"] * length; ++i) {
      const auto [head, key] = std::div(i, length);
      const auto [entry, slot] = std::div(key, in["block_size"]);
      const std::int64_t block = in.tensor("block_tables").integer(seq * in["max_blocks"] + entry);
      for (const std::string name : {"k", "v"}) {
        one.input(name).read(i * dim, row);
        in.tensor(name + "_cache")
            .write(((block * in["block_size"] + slot) * in["kv_heads"] + head) * dim, row);
      }
    }
  }
}

void cases(CaseList& list) {
  // Over two waves of blocks, each with several tiles of keys.
  for (const std::string_view scale : {"", ",scale=0.2511"}) {
    list.standard("normal", "seqs=68,kv_heads=1,blocks=1100,max_blocks=16{}", scale);
    list.standard("unread_nan", "seqs=67,kv_heads=1,blocks=1301,block_size=15,max_blocks=19{}",
                  scale);
  }
  // Long contexts, which kernels split among blocks of threads.
  for (const std::string& name : borrowed) {
    list.standard("attention_" + name, "seqs=4");
    list.standard("attention_" + name, "seqs=2,kv_heads=1,dim=128,blocks=600,max_blocks=300");
  }
}

}  // namespace

std::vector<Op> paged_attention_ops() {
  using enum Distribution::Kind;
  const std::vector<std::string> cache = {"blocks", "block_size", "kv_heads", "dim"};
  return {with_cases_on_demand(
      {.name = "paged_attention",
       .meaning = "Attention for one query of each sequence, as in decoding. A sequence's key i is "
                  "in slot i % block_size of the block that entry i / block_size of its table "
                  "names. Slots past its length may hold anything, even NaN.",
       .baseline = "As for attention.",
       .dimensions = {{"seqs", 4},
                      {"heads", 4},
                      {"kv_heads", 2},
                      {"dim", 64},
                      {"blocks", 40},
                      {"block_size", 16},
                      {"max_blocks", 8}},
       .inputs = {{"q", {"seqs", "heads", "dim"}},
                  {"k_cache", cache},
                  {"v_cache", cache},
                  {"block_tables", {"seqs", "max_blocks"}, Role::index},
                  {"lengths", {"seqs"}, Role::index}},
       .attributes = {attention_scale()},
       .outputs = {{"out", {"seqs", "heads", "dim"}}},
       .patterns = borrowed_patterns(borrowed, fill_sequences),
       .cases = cases,
       .check_case = check_head_groups,
       .formula = attention_formula({
           "slots = max_blocks * block_size",
           "keys = transpose(reshape(k_cache[block_tables], seqs, slots, kv_heads, dim), 1, 2)",
           "values = transpose(reshape(v_cache[block_tables], seqs, slots, kv_heads, dim), 1, 2)",
           "scores = factor * (reshape(q, seqs, kv_heads, group, dim) @ transpose(keys))",
           "masked = where(arange(slots) < lengths[:, None, None, None], scores, -inf)",
           "out = reshape(cast(softmax(masked, -1), dtype) @ values, seqs, heads, dim)",
       })},
      {.values = {{"block_tables", {distinct, {{"high", "blocks"}}}},
                  {"lengths", {lengths, {{"max", "max_blocks * block_size"}}}}},
       .options = {"scale=0.2511"},
       .largest = {{"dim", 256}, {"block_size", 256}, {"heads", 128}, {"kv_heads", 128}}})};
}

}  // namespace halfcheck
