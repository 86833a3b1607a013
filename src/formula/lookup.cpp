#include "formula/lookup.hpp"

#include <set>

#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

// Filling a table costs as much as computing this many elements for each of its entries.
constexpr std::int64_t min_elements_per_entry = 4;

class Keys : public Stream {
 public:
  explicit Keys(const FloatFormat& format) : format_(format) {}

  void read(Run run, EstimateSpan out) override {
    for (std::int64_t i = 0; i < run.count; ++i)
      out.set(i, exact(decode(static_cast<std::uint32_t>(run[i]), format_)));
  }

 private:
  FloatFormat format_;
};

// As encode(), for values of the format. Adding the smallest normal value aligns a subnormal one.
HALFCHECK_VECTORISED
void find_codes(const double* values, std::int64_t count, const FloatFormat format,
                std::uint64_t* codes) {
  const double min_normal = format.min_normal();
  const int shift = 52 - format.fraction_bits;
  const std::uint64_t origin = std::bit_cast<std::uint64_t>(min_normal) >> shift;
  const std::uint64_t first_normal = std::uint64_t{1} << format.fraction_bits;
  const std::uint64_t sign = format.sign_bit();
  const std::uint64_t infinite = format.max_code() + 1;
  const std::uint64_t nan = encode(NAN, format);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const double size = std::abs(values[i]);
    const double aligned = size < min_normal ? size + min_normal : size;
    const std::uint64_t finite = (std::bit_cast<std::uint64_t>(aligned) >> shift) - origin +
                                 (size < min_normal ? 0 : first_normal);
    const std::uint64_t code = (size < infinity ? finite : infinite) +
                               (std::bit_cast<std::uint64_t>(values[i]) >> 63) * sign;
    codes[i] = size <= infinity ? code : nan;
  }
}

}  // namespace

std::optional<Lookup> Lookup::of(const Graph& graph, NodeId id) {
  // A chain of adds stays whole, since its terms may be taken in any order.
  if (graph[id].kind == Kind::add || graph[id].kind == Kind::subtract) return std::nullopt;
  if (graph[id].size() < min_elements_per_entry << 8) return std::nullopt;
  std::optional<Lookup> found;
  bool is_costly = false;
  std::set<NodeId, std::greater<>> members = {id};
  for (const NodeId member : members) {
    const Node& node = graph[member];
    const Node& source = graph[graph.behind_views(member)];
    if (source.kind == Kind::constant) continue;
    if (source.kind == Kind::input) {
      const FloatFormat* const format = info(source.dtype).format;
      if (found || format == nullptr || format->bits() > 16) return std::nullopt;
      found = {member, *format};
      continue;
    }
    if (!is_elementwise(node.kind) || is_step(node.kind) || node.kind == Kind::may_round)
      return std::nullopt;
    is_costly = is_costly || node.kind == Kind::function || node.kind == Kind::power;
    members.insert(node.operands.begin(), node.operands.end());
  }
  const bool pays =
      found && is_costly && graph[id].size() >= min_elements_per_entry * found->size();
  return pays ? found : std::nullopt;
}

StreamPointer Lookup::keys() const { return std::make_unique<Keys>(format); }

void Lookup::read(const Field& table, const double* values, std::int64_t count,
                  EstimateSpan out) const {
  AlignedArray<std::uint64_t, Batch::capacity> codes;
  find_codes(values, count, format, codes.data());
  const EstimateSpan entries = table.span();
  for (std::int64_t i = 0; i < count; ++i) {
    out.value[i] = entries.value[codes[i]];
    out.error[i] = entries.error[codes[i]];
  }
  // Only sums and casts make noise, so each entry's drift is its error.
  std::copy_n(out.error, count, out.drift);
  std::fill_n(out.noise, count, 0.0);
}

}  // namespace halfcheck::formula
