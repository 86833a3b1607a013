#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "manifest/manifest.hpp"
#include "subjects/kernel/unwritten_reads.hpp"

namespace halfcheck {

// Finds the scratch buffers that are really outputs, which no verdict covers: in some case a kernel
// leaves a new value there, and in none is the last thing done with them a read.
// Safe to share between threads.
class ScratchUses {
 public:
  // After a run on the emulator that followed every scratch buffer.
  void note(const Manifest& manifest, const Finished& finished);
  std::vector<std::string> unjudged(const Op& op) const;

 private:
  using Buffer = std::pair<const Op*, std::string>;

  mutable std::mutex mutex_;
  std::set<Buffer> written_;
  std::set<Buffer> read_;
};

}  // namespace halfcheck
