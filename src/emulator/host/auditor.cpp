#include "emulator/host/auditor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

// A traced step takes about a microsecond.
constexpr std::uint64_t steps_for_chains = 100'000;
constexpr std::uint64_t steps_for_one_finding = 2'000'000;
constexpr int most_repeats = 2;
// A program's blocks may do far more work than a case's.
constexpr std::uint64_t patience = 5;

// How a run with another fill differs from the first.
struct Difference {
  const std::byte* computed = nullptr;  // The first byte that is no plain copy of the fill.
  std::map<HeapBuffer*, const std::byte*> copied;
};

bool is_part_of_mark(std::byte byte) {
  return std::ranges::count(std::bit_cast<std::array<std::byte, 4>>(unwritten_word), byte) > 0;
}

Difference compare(const Journal& journal, const std::vector<Journal::Bytes>& first,
                   std::optional<std::uint8_t> global_fill) {
  Difference found;
  for (std::size_t page = 0; page < journal.pages().size(); ++page) {
    const Journal::Page& place = journal.pages()[page];
    const std::span<const std::byte> now = place.now();
    const Journal::Bytes& before = journal.before(page);
    const Journal::Bytes& then = page < first.size() ? first[page] : before;
    if (std::equal(now.begin(), now.end(), then.begin())) continue;
    for (std::size_t i = 0; i < now.size(); ++i) {
      if (now[i] == then[i]) continue;
      if (!global_fill || now[i] != std::byte{*global_fill} || !is_part_of_mark(then[i]))
        return {.computed = &now[i]};
      // Otherwise it may be the fill itself.
      if (!journal.was_refilled(place) || then[i] != before[i])
        found.copied.try_emplace(place.buffer, &now[i]);
    }
  }
  return found;
}

std::string describe(const Heap& heap, const std::byte* byte) {
  const HeapBuffer& buffer = *heap.near(reinterpret_cast<DeviceAddress>(byte));
  return fmt::format("offset {} of {}", grouped(byte - buffer.region.host), printable(buffer.name));
}

bool is_one_line(const std::vector<Site>& reads) {
  return std::ranges::count(reads, reads[0].line, &Site::line) == std::ssize(reads);
}

}  // namespace

Auditor::Auditor(Device& emulator)
    : session_(dynamic_cast<InspectedSession*>(emulator.open(0).release())) {
  session_->use_heap(heap_);
}

void Auditor::run(const Job& job, Inspection inspection) {
  inspection.journal = &journal_;
  inspection.patience = patience;
  session_->inspect(inspection);
  session_->launch(job.module, job.launch);
}

bool Auditor::replay(const Job& job, const Inspection& inspection) try {
  Inspection quiet = inspection;
  quiet.is_silent = true;
  journal_.undo();
  run(job, quiet);
  return true;
} catch (const Unsupported&) {
  return false;
} catch (const KernelFault&) {
  if (inspection.only_block) return false;  // It may need what other blocks store.
  throw;
}

LaunchNotes Auditor::launch(const Module& module, const Launch& launch,
                            std::uint64_t traced_steps) {
  const Job job{module, launch, records_[{&module, launch.entry}]};
  journal_.begin();
  try {
    run(job, {});
  } catch (const KernelFault& fault) {
    const std::vector<Site> reads = session_->unwritten_reads(Space::global);
    if (reads.empty() || fault.cause == Cause::race) throw;
    throw KernelFault(fault.cause,
                      fmt::format("{}. Before that, {} read global memory that nothing wrote",
                                  fault.what(), reads[0].line),
                      fault.names_line);
  }
  const LaunchFacts facts = session_->last_launch();
  const std::vector<Site> shared_reads = session_->unwritten_reads(Space::shared);
  const std::vector<Site> global_reads = session_->unwritten_reads(Space::global);
  const bool traces_special =
      facts.special && job.record.traces_of_special[facts.special->step]++ < most_repeats;
  const bool traces_sums =
      facts.rounds_to_16_bits && facts.steps >= 2 * job.record.steps_when_traced;
  LaunchNotes notes;
  if (traced_steps == 0 && !traces_special && !traces_sums && shared_reads.empty() &&
      global_reads.empty())
    return notes;

  std::vector<Journal::Bytes> outcome = journal_.outcome();
  const auto look = [&] {
    check_unwritten_reads(job, Space::shared, shared_reads, facts.steps, outcome);
    check_unwritten_reads(job, Space::global, global_reads, facts.steps, outcome);
    if (traces_sums || traced_steps != 0) {
      job.record.steps_when_traced = facts.steps;
      notes.are_chains_cut_short =
          !replay(job, {.traced_steps = std::max(traced_steps, steps_for_chains)});
      notes.chains = session_->long_chains();
      if (traced_steps != 0) notes.stored = provenance_of_stores(/*only_special=*/false);
    }
    if (facts.special && (traces_special || traced_steps != 0) && !notes.stored.special) {
      replay(job, {.traced_steps = steps_for_one_finding, .only_block = facts.special->block});
      const Provenance found = provenance_of_stores(/*only_special=*/true);
      notes.stored.special = found.special;
      notes.stored.special_is_nan = found.special_is_nan;
    }
  };
  try {
    look();
  } catch (...) {
    journal_.restore(outcome);
    throw;
  }
  journal_.restore(outcome);
  return notes;
}

// Reading unwritten bytes is sound if the value is dropped, and so is moving them elsewhere in
// global memory, where they stay marked.
void Auditor::check_unwritten_reads(const Job& job, Space space, const std::vector<Site>& reads,
                                    std::uint64_t steps, std::vector<Journal::Bytes>& outcome) {
  if (reads.empty()) return;
  const bool is_global = space == Space::global;
  std::set<std::string> lines;
  for (const Site& read : reads) lines.insert(read.line);
  int& times_harmless = job.record.harmless_reads[fmt::format("{} {} {}", is_global, steps,
                                                              join({lines.begin(), lines.end()}))];
  if (times_harmless >= most_repeats) return;

  const auto fail = [&](const std::byte* stored, const std::string& effect) {
    throw KernelFault(
        is_global ? Cause::unwritten_global : Cause::unwritten_shared,
        fmt::format("{} reads {} memory that nothing wrote, and {}", blame(job, stored, reads),
                    is_global ? "global" : "shared", effect),
        true);
  };
  bool is_serial = false;
  const auto run_with = [&](std::uint8_t fill) {
    journal_.undo();
    if (is_global) journal_.refill(fill);
    Inspection inspection{.is_serial = is_serial, .is_silent = true};
    if (!is_global) inspection.shared_fill = fill;
    try {
      run(job, inspection);
    } catch (const KernelFault& fault) {
      fail(nullptr, fmt::format("with other bytes there, {}", fault.what()));
    }
    return compare(journal_, outcome, is_global ? std::optional(fill) : std::nullopt);
  };
  Difference difference;
  for (const std::uint8_t fill : other_fills) {
    difference = run_with(fill);
    // The first run may differ only by the order of its blocks.
    if (difference.computed != nullptr && !std::exchange(is_serial, true)) {
      replay(job, {.is_serial = true});
      outcome = journal_.outcome();
      difference = run_with(fill);
    }
    if (const std::byte* stored = difference.computed)
      fail(stored, fmt::format("what it stores at {} depends on that", describe(heap_, stored)));
  }
  if (difference.copied.empty() || !journal_.read_wholly_unwritten()) {
    ++times_harmless;
    return;
  }
  for (const auto& [buffer, stored] : difference.copied) {
    if (buffer->is_shared_with_host)
      fail(stored, fmt::format("copies that to {}, for the host", describe(heap_, stored)));
    buffer->may_be_unwritten = true;
    if (buffer->unwritten_copier.empty()) buffer->unwritten_copier = blame(job, stored, reads);
  }
}

// The read behind a stored byte, as the subject of a sentence.
std::string Auditor::blame(const Job& job, const std::byte* stored,
                           const std::vector<Site>& reads) {
  std::optional<Site> read;
  if (is_one_line(reads)) {
    read = reads[0];
  } else if (stored != nullptr) {
    replay(job, {.traced_steps = steps_for_one_finding});
    read = session_->provenance(reinterpret_cast<DeviceAddress>(stored), 1, 1).unwritten;
  }
  const Site named = read.value_or(reads[0]);
  return fmt::format("{} ({}){}", named.line, named.detail, read ? "" : ", among others,");
}

Provenance Auditor::provenance_of_stores(bool only_special) {
  std::vector<std::span<const std::byte>> stored;
  stored.reserve(journal_.pages().size());
  for (const Journal::Page& page : journal_.pages()) stored.emplace_back(page.now());
  return session_->provenance(stored, only_special);
}

}  // namespace halfcheck::emulator
