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

std::uint64_t poison_of(DType dtype) { return Tensor::poisoned({dtype, {}}).bits(0); }

// Not poison where the type has another NaN, or an output that a kernel copied from a gap would
// look unwritten.
std::uint64_t input_gap(DType dtype) {
  return is_float(dtype) ? encode(NAN, dtype) : poison_of(dtype);
}

}  // namespace

InputModified::InputModified(const std::string& name, std::size_t element)
    : KernelFault(Cause::input_modified,
                  fmt::format("changed element {} of its input '{}'", element, name)),
      input(name) {}

GuardedBuffers::GuardedBuffers(Session& session, const Problem& problem)
    : GuardedBuffers(session, problem.offset_pointers) {
  for (const auto& [name, input] : problem.inputs) add_input(name, input, {input.type()});
  add_poisoned_output("out", {problem.output_type()});
}

GuardedBuffers::GuardedBuffers(Session& session, const Problem& problem,
                               const Tensor& initial_output)
    : GuardedBuffers(session, problem.offset_pointers) {
  for (const auto& [name, input] : problem.inputs) add_input(name, input, {input.type()});
  add_output("out", initial_output, {initial_output.type()});
}

void GuardedBuffers::add_input(const std::string& name, const Tensor& input, const Layout& layout) {
  Buffer& buffer = add_tensor(Kind::input, name, layout);
  buffer.start = layout.stored(input, input_gap(input.dtype()));
  repeat(*session_, buffer.data, buffer.allocation.bytes, buffer.start.bytes());
}

void GuardedBuffers::add_output(const std::string& name, const Tensor& initial,
                                const Layout& layout) {
  const Buffer& buffer = add_tensor(Kind::output, name, layout);
  const Tensor stored = layout.stored(initial, poison_of(initial.dtype()));
  repeat(*session_, buffer.data, buffer.allocation.bytes, stored.bytes());
}

void GuardedBuffers::add_poisoned_output(const std::string& name, const Layout& layout) {
  if (layout.is_packed) return add_output(name, Tensor::poisoned(layout.type), layout);
  const Buffer& buffer = add_tensor(Kind::output, name, layout);
  const DType dtype = layout.type.dtype;
  const auto per_chunk = static_cast<std::int64_t>(chunk_bytes / size_of(dtype));
  const Tensor poison = Tensor::poisoned({dtype, {std::min(layout.position_count(), per_chunk)}});
  repeat(*session_, buffer.data, buffer.allocation.bytes, poison.bytes());
}

void GuardedBuffers::add_scratch(const std::string& name, std::size_t bytes, bool zeroed,
                                 const Tensor& start) {
  Buffer& buffer = add(Kind::scratch, name, bytes, 0);
  buffer.start = start;
  buffer.fill = zeroed ? 0 : scratch_fill;
  fill(*session_, buffer.data, bytes, buffer.fill);
  repeat(*session_, buffer.data, start.bytes().size(), start.bytes());
}

void GuardedBuffers::read_as_output(const std::string& scratch, const Layout& layout) {
  buffers_.at(find(scratch) - buffers_.data()).layout = layout;
}

DeviceAddress GuardedBuffers::address(std::string_view name) const {
  const Buffer* buffer = find(name);
  return buffer != nullptr ? buffer->data : 0;
}

GuardedBuffers::Place GuardedBuffers::place_of(std::string_view output,
                                               std::optional<std::int64_t> element) const {
  const Buffer* buffer = find(output);
  if (buffer == nullptr || !buffer->layout) return {};
  const Layout& layout = *buffer->layout;
  const std::size_t bytes = size_of(layout.type.dtype);
  if (!element) return {buffer->data, bytes, buffer->allocation.bytes / bytes};
  return {buffer->data + layout.byte_of(layout.position_of(*element)), bytes, 1};
}

bool GuardedBuffers::has_changed(std::string_view scratch) const {
  const Buffer& buffer = *find(scratch);
  std::vector<std::uint16_t> words((buffer.allocation.bytes + 1) / 2, buffer.fill);
  const auto expected = std::as_writable_bytes(std::span(words)).first(buffer.allocation.bytes);
  std::ranges::copy(buffer.start.bytes(), expected.begin());
  return first_change(*session_, buffer.data, expected).has_value();
}

Tensors GuardedBuffers::outputs() const {
  for (const Buffer& buffer : buffers_) check_guards(buffer);
  Tensors results;
  for (const Buffer& buffer : buffers_) {
    const std::string& name = buffer.allocation.name;
    if (buffer.kind == Kind::input) {
      check_unchanged(buffer);
    } else if (buffer.kind == Kind::output || (buffer.layout && has_changed(name))) {
      results[name] = read(buffer);
    }
  }
  return results;
}

GuardedBuffers::Buffer& GuardedBuffers::add(Kind kind, const std::string& name, std::size_t bytes,
                                            std::size_t offset) {
  const Allocation allocation{name, guard_bytes + offset, bytes, guard_bytes};
  const DeviceAddress start = session_->allocate(allocation);
  const Buffer buffer{kind, allocation, start + allocation.guard_before,
                      guard_fill(buffers_.size())};
  fill(*session_, start, allocation.guard_before, buffer.guard_fill);
  fill(*session_, buffer.data + bytes, allocation.guard_after, buffer.guard_fill);
  return buffers_.emplace_back(buffer);
}

GuardedBuffers::Buffer& GuardedBuffers::add_tensor(Kind kind, const std::string& name,
                                                   const Layout& layout) {
  const TensorType stored = layout.stored_type();
  Buffer& buffer =
      add(kind, name, stored.byte_count(), offset_pointers_ ? size_of(stored.dtype) : 0);
  buffer.layout = layout;
  return buffer;
}

const GuardedBuffers::Buffer* GuardedBuffers::find(std::string_view name) const {
  const auto found = std::ranges::find_if(
      buffers_, [&](const Buffer& buffer) { return buffer.allocation.name == name; });
  return found != buffers_.end() ? &*found : nullptr;
}

Tensor GuardedBuffers::read(const Buffer& buffer) const {
  const Layout& layout = buffer.layout.value();
  Tensor stored(layout.stored_type());
  prefer_huge_pages(stored.bytes());
  if (stored.size() > 0) session_->read(buffer.data, stored.bytes());
  if (const auto position = layout.changed_gap(stored, poison_of(layout.type.dtype))) {
    throw KernelFault(
        Cause::out_of_bounds,
        fmt::format(
            "wrote in a gap of '{}', at element {} of a view with extents {} and strides {}",
            buffer.allocation.name, *position, to_text(layout.extents), to_text(layout.strides)));
  }
  return layout.loaded(stored);
}

void GuardedBuffers::check_guards(const Buffer& buffer) const {
  const Allocation& layout = buffer.allocation;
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

void GuardedBuffers::check_unchanged(const Buffer& input) const {
  const auto changed = first_change(*session_, input.data, input.start.bytes());
  if (!changed) return;
  throw InputModified(input.allocation.name, input.layout.value().is_packed
                                                 ? 2 * *changed
                                                 : *changed / size_of(input.start.dtype()));
}

}  // namespace halfcheck
