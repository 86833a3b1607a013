#include "subjects/kernel/unwritten_reads.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

using RunAgain = std::function<Finished(const Inspection&)>;

constexpr std::uint64_t traced_steps = 200'000;

struct Element {
  std::string tensor;
  std::int64_t index;
};

std::optional<Element> first_difference(const Tensors& these, const Tensors& those) {
  for (const auto& [name, tensor] : these) {
    if (!those.contains(name)) return Element{name, 0};
    const auto bytes = tensor.bytes();
    const auto differing = std::ranges::mismatch(bytes, those.at(name).bytes()).in1;
    if (differing != bytes.end())
      return Element{name, (differing - bytes.begin()) / static_cast<int>(size_of(tensor.dtype()))};
  }
  return std::nullopt;
}

// Null if the value only steers a branch, or the case is too long to trace.
std::optional<Site> read_behind(const Element& element, const RunAgain& run_again) {
  try {
    const Finished traced = run_again({.traced_steps = traced_steps});
    return traced.provenance(element.tensor, element.index).unwritten;
  } catch (const Unsupported&) {
    return std::nullopt;
  }
}

[[noreturn]] void fail(const Site& read, bool is_certain, const std::string& effect) {
  throw KernelFault(
      Cause::unwritten_shared,
      fmt::format("{}{} reads shared memory that nothing wrote ({}), and {}", read.line,
                  is_certain ? "" : ", among others,", read.detail, effect),
      true);
}

}  // namespace

void check_unwritten_reads(const Finished& first, const RunAgain& run_again) {
  if (first.inspected() == nullptr) return;
  const std::vector<Site> reads = first.inspected()->unwritten_reads();
  if (reads.empty()) return;
  const bool is_one_line =
      std::ranges::count(reads, reads[0].line, &Site::line) == std::ssize(reads);
  std::optional<Tensors> in_order;
  for (const std::uint8_t fill : other_fills) {
    Tensors outputs;
    try {
      outputs = run_again({.shared_fill = fill, .is_serial = true}).outputs;
    } catch (const KernelFault& fault) {
      fail(reads[0], is_one_line, fmt::format("with other bytes there, {}", fault.what()));
    }
    if (!first_difference(first.outputs, outputs)) continue;
    // The first run may differ only by the order of its float atomics.
    if (!in_order) in_order = run_again({.is_serial = true}).outputs;
    const std::optional<Element> element = first_difference(*in_order, outputs);
    if (!element) continue;
    const std::optional<Site> read = is_one_line ? reads[0] : read_behind(*element, run_again);
    fail(read.value_or(reads[0]), read.has_value(),
         fmt::format("element {} of '{}' depends on it", element->index, element->tensor));
  }
}

}  // namespace halfcheck
