#include "subjects/kernel/scratch_uses.hpp"

namespace halfcheck {

void ScratchUses::note(const Manifest& manifest, const Finished& finished) {
  for (const auto& [name, scratch] : manifest.scratch) {
    if (finished.outputs.contains(name)) continue;
    const LastUse use = finished.inspected()->last_use(finished.buffers.address(name));
    // A lock or a counter is often put back as it was.
    const bool is_written = use == LastUse::write && finished.buffers.has_changed(name);
    const std::scoped_lock lock(mutex_);
    if (is_written) written_.emplace(manifest.op, name);
    if (use == LastUse::read) read_.emplace(manifest.op, name);
  }
}

std::vector<std::string> ScratchUses::unjudged(const Op& op) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> names;
  for (const Buffer& buffer : written_) {
    if (buffer.first == &op && !read_.contains(buffer)) names.push_back(buffer.second);
  }
  return names;
}

}  // namespace halfcheck
