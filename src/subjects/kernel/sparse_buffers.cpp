#include "subjects/kernel/sparse_buffers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/partial/partial_run.hpp"
#include "manifest/tensor_plan.hpp"
#include "subjects/guarded_buffers.hpp"
#include "tensor/packing.hpp"

namespace halfcheck {
namespace {

RepeatedTensor in_dtype(const RepeatedTensor& tensor, DType dtype) {
  return tensor.with_tile(converted(tensor.tile(), dtype));
}

// Whether another buffer starts as this input, so that the kernel may read it there.
bool is_copied(const Manifest& manifest, const std::string& input) {
  return std::ranges::any_of(manifest.output_starts,
                             [&](const auto& start) { return start.second == input; }) ||
         std::ranges::any_of(manifest.scratch, [&](const auto& scratch) {
           const auto* start = std::get_if<std::string>(&scratch.second.starts_as);
           return start != nullptr && *start == input;
         });
}

RepeatedTensor start_of(const PlannedTensor& tensor, const PeriodicProblem& problem) {
  const TensorType& type = tensor.layout.type;
  const auto input = problem.inputs.find(tensor.starts_as);
  if (input != problem.inputs.end()) return in_dtype(input->second, type.dtype);
  const bool is_poisoned = tensor.starts_as == "poison";
  return RepeatedTensor::constant(type,
                                  is_poisoned ? Tensor::poisoned({type.dtype, {}}).bits(0) : 0);
}

// The whole elements among some bytes of a buffer.
OutputPart part_in(const Layout& layout, std::size_t offset, std::span<const std::byte> bytes) {
  const DType dtype = layout.type.dtype;
  if (layout.is_packed) {
    const auto first = static_cast<std::int64_t>(2 * offset);
    const std::int64_t count = std::min(2 * std::ssize(bytes), layout.position_count() - first);
    return {first, unpack(bytes, {dtype, {count}})};
  }
  const std::size_t size = size_of(dtype);
  const auto first = static_cast<std::int64_t>((offset + size - 1) / size);
  const auto end = static_cast<std::int64_t>((offset + bytes.size()) / size);
  Tensor values({dtype, {std::max<std::int64_t>(end - first, 0)}});
  if (end > first)
    std::copy_n(&bytes[first * size - offset], values.bytes().size(), values.bytes().begin());
  return {first, values};
}

}  // namespace

SparseBuffers::SparseBuffers(emulator::PartialRun& run, const Scope& scope,
                             const PeriodicProblem& problem)
    : run_(&run) {
  if (!scope.strides().empty()) throw Unsupported("a case that runs in part cannot be padded");
  for (const PlannedTensor& tensor : plan_tensors(scope)) {
    const RepeatedTensor start = start_of(tensor, problem);
    add(
        tensor.name, tensor.layout,
        [start](std::int64_t first, auto bytes) { start.read(first, bytes); },
        problem.offset_pointers, !tensor.is_output);
    const Operand& operand = *scope.manifest().find_operand(tensor.name);
    if (tensor.is_output)
      outputs_.push_back({tensor.name, tensor.layout, problem.dtype_of(operand)});
    if (is_copied(scope.manifest(), tensor.name)) continue;
    // The answer depends on the last repeat of each tile, as that is where indices point too.
    const std::size_t last_repeat = tensor.layout.byte_of(
        tensor.layout.type.element_count() - problem.tile.type_of(operand).element_count());
    const std::size_t size = size_of(tensor.layout.type.dtype);
    // An offset may count bytes too.
    if (last_repeat > signed_offset_limit)
      far_ends_.push_back(
          {tensor.name, tensor.is_output, static_cast<std::int64_t>(last_repeat / size), size});
  }
  std::ranges::stable_partition(far_ends_, &FarEnd::is_output);
  add_scratch(scope, problem);
}

DeviceAddress SparseBuffers::address(std::string_view name) const {
  const auto found = addresses_.find(name);
  return found != addresses_.end() ? found->second : 0;
}

PartialOutput SparseBuffers::output() const {
  for (const auto& [tensor, is_output, index, element_bytes] : far_ends_) {
    run_->require_reach(address(tensor),
                        is_output ? emulator::Intent::write : emulator::Intent::read, index,
                        element_bytes);
  }
  PartialOutput output{
      .blocks = run_->blocks(), .blocks_run = run_->blocks_run(), .obstacle = run_->obstacle()};
  for (const auto& [name, layout, dtype] : outputs_) {
    for (auto& [offset, bytes] : run_->buffer_at(address(name)).known_extents()) {
      const auto [first, values] = part_in(layout, offset, bytes);
      if (values.size() > 0) output.parts[name].push_back({first, converted(values, dtype)});
      bytes = {};
    }
  }
  return output;
}

void SparseBuffers::add_scratch(const Scope& scope, const PeriodicProblem& problem) {
  for (const auto& [name, planned] : plan_scratch(scope)) {
    const TensorType& type = planned.layout.type;
    const std::uint64_t nan = 0x0001'0001'0001'0001 * std::uint64_t{scratch_fill};
    const RepeatedTensor rest = RepeatedTensor::constant(type, planned.bits.value_or(nan));
    const auto* input = std::get_if<std::string>(&scope.manifest().scratch.at(name).starts_as);
    const bool copies = input != nullptr && problem.inputs.contains(*input);
    const RepeatedTensor copy =
        copies ? in_dtype(problem.inputs.at(*input), type.dtype) : RepeatedTensor();
    const std::int64_t copied = copies ? copy.type().element_count() : 0;
    if (copied > type.element_count())
      throw Unsupported(
          fmt::format("the scratch buffer '{}' is too small to start as '{}'", name, *input));
    const auto read = [=, size = size_of(type.dtype)](std::int64_t first,
                                                      std::span<std::byte> bytes) {
      rest.read(first, bytes);
      if (first < copied)
        copy.read(first, bytes.first(std::min(bytes.size(), (copied - first) * size)));
    };
    add(name, planned.layout, read, /*is_offset=*/false, /*is_input=*/false);
  }
}

void SparseBuffers::add(const std::string& name, const Layout& layout, const ReadElements& read,
                        bool is_offset, bool is_input) {
  const std::size_t size = size_of(layout.type.dtype);
  const auto fill = [=](std::size_t offset, std::span<std::byte> bytes) {
    if (!layout.is_packed) return read(static_cast<std::int64_t>(offset / size), bytes);
    const auto first = static_cast<std::int64_t>(2 * offset);
    Tensor codes(
        {layout.type.dtype, {std::min(2 * std::ssize(bytes), layout.position_count() - first)}});
    read(first, codes.bytes());
    std::ranges::copy(pack(codes).bytes(), bytes.begin());
  };
  addresses_[name] =
      run_->map({name, is_offset ? size : 0, layout.stored_type().byte_count(), is_input, fill});
}

}  // namespace halfcheck
