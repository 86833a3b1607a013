#include "subjects/kernel/sparse_buffers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/partial/partial_run.hpp"
#include "manifest/launch_plan.hpp"
#include "subjects/guarded_buffers.hpp"

namespace halfcheck {
namespace {

RepeatedTensor in_dtype(const RepeatedTensor& tensor, DType dtype) {
  return tensor.with_tile(converted(tensor.tile(), dtype));
}

// Whether another buffer starts as this input, so that the kernel may read it there.
bool is_copied(const Manifest& manifest, const std::string& input) {
  return manifest.out_starts_as == input ||
         std::ranges::any_of(manifest.scratch, [&](const auto& scratch) {
           const auto* start = std::get_if<std::string>(&scratch.second.starts_as);
           return start != nullptr && *start == input;
         });
}

}  // namespace

SparseBuffers::SparseBuffers(emulator::PartialRun& run, const Scope& scope,
                             const PeriodicProblem& problem)
    : run_(&run), held_dtype_(buffer_dtype(scope, "out")), dtype_(problem.output_type().dtype) {
  for (const auto& [name, input] : problem.inputs)
    add(name, in_dtype(input, buffer_dtype(scope, name)), problem.offset_pointers,
        /*is_input=*/true);
  const auto start = problem.inputs.find(scope.manifest().out_starts_as);
  const std::uint64_t bits =
      scope.manifest().out_starts_as == "poison" ? Tensor::poisoned({held_dtype_, {1}}).bits(0) : 0;
  add("out",
      start != problem.inputs.end()
          ? in_dtype(start->second, held_dtype_)
          : RepeatedTensor::constant({held_dtype_, problem.output_type().shape}, bits),
      problem.offset_pointers, /*is_input=*/false);
  add_scratch(scope, problem);
  find_far_ends(scope, problem);
}

DeviceAddress SparseBuffers::address(std::string_view name) const {
  const auto found = addresses_.find(name);
  return found != addresses_.end() ? found->second : 0;
}

PartialOutput SparseBuffers::output() const {
  const std::size_t size = size_of(held_dtype_);
  for (const auto& [tensor, index, element_bytes] : far_ends_) {
    run_->require_reach(address(tensor),
                        tensor == "out" ? emulator::Intent::write : emulator::Intent::read, index,
                        element_bytes);
  }
  PartialOutput output{
      .blocks = run_->blocks(), .blocks_run = run_->blocks_run(), .obstacle = run_->obstacle()};
  for (auto& [offset, bytes] : run_->buffer_at(address("out")).known_extents()) {
    const auto first = static_cast<std::int64_t>((offset + size - 1) / size);
    const auto end = static_cast<std::int64_t>((offset + bytes.size()) / size);
    if (end <= first) continue;
    Tensor values({held_dtype_, {end - first}});
    std::copy_n(&bytes[first * size - offset], values.bytes().size(), values.bytes().begin());
    output.parts["out"].push_back({first, converted(values, dtype_)});
    bytes = {};
  }
  return output;
}

// The answer depends on the last repeat of each tile, as that is where indices point too.
void SparseBuffers::find_far_ends(const Scope& scope, const PeriodicProblem& problem) {
  const auto add_end = [&](const std::string& name, const TensorType& whole,
                           const TensorType& tile) {
    const std::int64_t last_repeat = whole.element_count() - tile.element_count();
    const std::size_t size = size_of(buffer_dtype(scope, name));
    // An offset may count bytes too.
    if (last_repeat * static_cast<std::int64_t>(size) > signed_offset_limit)
      far_ends_.push_back({name, last_repeat, size});
  };
  const Manifest& manifest = scope.manifest();
  add_end("out", problem.output_type(), problem.tile.output_type());
  for (const auto& [name, input] : problem.inputs) {
    if (!is_copied(manifest, name)) add_end(name, input.type(), input.tile().type());
  }
}

void SparseBuffers::add_scratch(const Scope& scope, const PeriodicProblem& problem) {
  for (const auto& [name, planned] : plan_scratch(scope)) {
    const std::size_t size = size_of(planned.type.dtype);
    const std::uint64_t nan = 0x0001'0001'0001'0001 * std::uint64_t{scratch_fill};
    const RepeatedTensor rest = RepeatedTensor::constant(planned.type, planned.bits.value_or(nan));
    const auto* input = std::get_if<std::string>(&scope.manifest().scratch.at(name).starts_as);
    if (input == nullptr || !problem.inputs.contains(*input)) {
      add(name, rest, /*is_offset=*/false, /*is_input=*/false);
      continue;
    }
    const RepeatedTensor copy = in_dtype(problem.inputs.at(*input), planned.type.dtype);
    const std::size_t copied = copy.type().byte_count();
    if (copied > planned.type.byte_count())
      throw Unsupported(
          fmt::format("the scratch buffer '{}' is too small to start as '{}'", name, *input));
    const auto fill = [=](std::size_t offset, std::span<std::byte> bytes) {
      const auto first = static_cast<std::int64_t>(offset / size);
      rest.read(first, bytes);
      if (offset < copied) copy.read(first, bytes.first(std::min(bytes.size(), copied - offset)));
    };
    addresses_[name] = run_->map({.name = name, .bytes = planned.type.byte_count(), .fill = fill});
  }
}

void SparseBuffers::add(const std::string& name, const RepeatedTensor& start, bool is_offset,
                        bool is_input) {
  const std::size_t size = size_of(start.type().dtype);
  const auto fill = [=](std::size_t offset, std::span<std::byte> bytes) {
    start.read(static_cast<std::int64_t>(offset / size), bytes);
  };
  addresses_[name] =
      run_->map({name, is_offset ? size : 0, start.type().byte_count(), is_input, fill});
}

}  // namespace halfcheck
