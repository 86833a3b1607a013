#pragma once

#include <functional>
#include <memory>

#include "emulator/inspection.hpp"
#include "subjects/guarded_buffers.hpp"

namespace halfcheck {

// A case's launches, once they have all finished.
struct Finished {
  std::unique_ptr<Session> session;
  GuardedBuffers buffers;
  Tensors outputs;

  // Null on a GPU.
  InspectedSession* inspected() const { return dynamic_cast<InspectedSession*>(session.get()); }
  // Of one element of an output, or of them all, after traced launches.
  Provenance provenance(std::string_view output, std::optional<std::int64_t> element) const {
    const auto [first, bytes, count] = buffers.place_of(output, element);
    return inspected()->provenance(first, bytes, count);
  }
};

// Reading unwritten shared memory is sound if the value is dropped. So where the emulator saw such
// a read, this runs the case again with other bytes there, and throws KernelFault if that matters.
void check_unwritten_reads(const Finished& first,
                           const std::function<Finished(const Inspection&)>& run_again);

}  // namespace halfcheck
