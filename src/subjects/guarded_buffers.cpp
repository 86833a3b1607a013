#include "subjects/guarded_buffers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>

#include "support/aligned.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

constexpr std::size_t guard_bytes = 4096;
constexpr std::size_t chunk_bytes = 1 << 20;

// Repeated, each of these words is NaN in f32, f16 and bf16, so a stray read shows in the result.
// Every buffer's guards get their own, so a stray copy from one guard to another shows too.
std::uint16_t guard_fill(std::size_t buffer_number) { return 0xFF81 + buffer_number % 32; }

void repeat(Session& session, DeviceAddress to, std::size_t bytes,
            std::span<const std::byte> chunk) {
  for (std::size_t done = 0; done < bytes; done += chunk.size()) {
    session.write(to + done, chunk.first(std::min(chunk.size(), bytes - done)));
  }
}

void fill(Session& session, DeviceAddress to, std::size_t bytes, std::uint16_t word) {
  const std::vector<std::uint16_t> words((std::min(bytes, chunk_bytes) + 1) / 2, word);
  repeat(session, to, bytes, std::as_bytes(std::span(words)));
}

// The offset of the first byte at `from` that is not as expected.
std::optional<std::size_t> first_change(Session& session, DeviceAddress from,
                                        std::span<const std::byte> expected) {
  std::vector<std::byte> chunk(std::min(expected.size(), chunk_bytes));
  for (std::size_t done = 0; done < expected.size(); done += chunk_bytes) {
    chunk.resize(std::min(chunk_bytes, expected.size() - done));
    session.read(from + done, chunk);
    if (std::memcmp(chunk.data(), &expected[done], chunk.size()) == 0) continue;
    return done + (std::ranges::mismatch(chunk, expected.subspan(done)).in1 - chunk.begin());
  }
  return std::nullopt;
}

}  // namespace

InputModified::InputModified(const std::string& name, std::size_t element)
    : KernelFault(Cause::input_modified,
                  fmt::format("changed element {} of its input '{}'", element, name)),
      input(name) {}

GuardedBuffers::GuardedBuffers(Session& session, const Problem& problem)
    : GuardedBuffers(session, problem.offset_pointers) {
  for (const auto& [name, input] : problem.inputs) add_input(name, input);
  add_poisoned_output("out", problem.output_type());
}

GuardedBuffers::GuardedBuffers(Session& session, const Problem& problem,
                               const Tensor& initial_output)
    : GuardedBuffers(session, problem.offset_pointers) {
  for (const auto& [name, input] : problem.inputs) add_input(name, input);
  add_output("out", initial_output);
}

void GuardedBuffers::add_input(const std::string& name, const Tensor& input) {
  inputs_[name] = input;
  repeat(*session_, add_tensor(name, input.type()), input.bytes().size(), input.bytes());
}

void GuardedBuffers::add_output(const std::string& name, const Tensor& initial) {
  output_types_[name] = initial.type();
  repeat(*session_, add_tensor(name, initial.type()), initial.bytes().size(), initial.bytes());
}

void GuardedBuffers::add_poisoned_output(const std::string& name, const TensorType& type) {
  output_types_[name] = type;
  const auto per_chunk = static_cast<std::int64_t>(chunk_bytes / size_of(type.dtype));
  const Tensor poison = Tensor::poisoned({type.dtype, {std::min(type.element_count(), per_chunk)}});
  repeat(*session_, add_tensor(name, type), type.byte_count(), poison.bytes());
}

void GuardedBuffers::add_scratch(const std::string& name, std::size_t bytes, bool zeroed) {
  fill(*session_, add(name, bytes, 0), bytes, zeroed ? 0 : scratch_fill);
}

DeviceAddress GuardedBuffers::address(std::string_view name) const {
  for (const Buffer& buffer : buffers_) {
    if (buffer.layout.name == name) return buffer.data;
  }
  return 0;
}

Tensors GuardedBuffers::outputs() const {
  for (const Buffer& buffer : buffers_) check_guards(buffer);
  for (const auto& [name, input] : inputs_) check_unchanged(name, input);
  Tensors results;
  for (const auto& [name, type] : output_types_) {
    Tensor& out = results[name] = Tensor(type);
    prefer_huge_pages(out.bytes());
    if (out.size() > 0) session_->read(address(name), out.bytes());
  }
  return results;
}

DeviceAddress GuardedBuffers::add(const std::string& name, std::size_t bytes, std::size_t offset) {
  const Allocation layout{name, guard_bytes + offset, bytes, guard_bytes};
  const DeviceAddress start = session_->allocate(layout);
  const Buffer buffer{layout, start + layout.guard_before, guard_fill(buffers_.size())};
  fill(*session_, start, layout.guard_before, buffer.guard_fill);
  fill(*session_, buffer.data + bytes, layout.guard_after, buffer.guard_fill);
  buffers_.push_back(buffer);
  return buffer.data;
}

DeviceAddress GuardedBuffers::add_tensor(const std::string& name, const TensorType& type) {
  return add(name, type.byte_count(), offset_pointers_ ? size_of(type.dtype) : 0);
}

void GuardedBuffers::check_guards(const Buffer& buffer) const {
  const Allocation& layout = buffer.layout;
  const std::vector<std::uint16_t> words(layout.guard_before, buffer.guard_fill);
  const auto check = [&](std::int64_t start, std::size_t bytes) {
    const auto expected = std::as_bytes(std::span(words)).first(bytes);
    if (const auto changed = first_change(*session_, buffer.data + start, expected)) {
      throw KernelFault(Cause::out_of_bounds,
                        fmt::format("wrote outside '{}', at byte {} of a buffer of {}", layout.name,
                                    start + static_cast<std::int64_t>(*changed), layout.bytes));
    }
  };
  check(static_cast<std::int64_t>(layout.bytes), layout.guard_after);
  check(-static_cast<std::int64_t>(layout.guard_before), layout.guard_before);
}

void GuardedBuffers::check_unchanged(const std::string& name, const Tensor& input) const {
  if (const auto changed = first_change(*session_, address(name), input.bytes())) {
    throw InputModified(name, *changed / size_of(input.dtype()));
  }
}

}  // namespace halfcheck
