#include "report/merge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "report/demands.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// Cards of one architecture may differ in name. Frameworks may not differ in version.
std::string device_of(const Backend& backend) {
  return backend.kind + (backend.arch.empty() ? "" : " " + backend.arch);
}

void require_same(const NamedReport& first, const NamedReport& other, const std::string& what,
                  const auto& a, const auto& b) {
  if (a == b) return;
  throw InputError(fmt::format("{} and {} are not shards of one run: they differ in {} ({}, {})",
                               first.name, other.name, what, a, b));
}

void refuse_mismatch(const NamedReport& first, const NamedReport& other) {
  const Report& a = first.report;
  const Report& b = other.report;
  require_same(first, other, "halfcheck's version", a.version, b.version);
  require_same(first, other, "the number of shards", a.shard->count, b.shard->count);
  require_same(first, other, "the device", device_of(a.backend), device_of(b.backend));
  if (a.shard->plan != b.shard->plan) {
    throw InputError(fmt::format(
        "{} and {} are not shards of one run: their specs, seeds or flags differ\n  {}\n  {}",
        first.name, other.name, join(a.command, " "), join(b.command, " ")));
  }
  for (const auto& [name, code] : a.code) {
    const auto found = b.code.find(name);
    if (found != b.code.end())
      require_same(first, other, "the code of " + name, code.digest, found->second.digest);
  }
}

// A command speaks only in the shards that have cases for it, and the first may not be one.
void refuse_changed_commands(const std::vector<NamedReport>& shards) {
  std::map<std::string, std::pair<const NamedReport*, const CommandRecord*>> first_to_speak;
  for (const NamedReport& shard : shards) {
    for (const CommandRecord& said : shard.report.backend.commands) {
      if ((said.version + said.device + said.code_digest).empty()) continue;
      const auto [first, earlier] =
          first_to_speak.try_emplace(said.command, &shard, &said).first->second;
      require_same(*first, shard, "the framework's version", earlier->version, said.version);
      require_same(*first, shard, "the code of " + said.command, earlier->code_digest,
                   said.code_digest);
      if (said.differs_in_kind_of_device(*earlier))
        require_same(*first, shard, "the device", earlier->device, said.device);
    }
  }
}

void refuse_wrong_set(const std::vector<NamedReport>& shards) {
  std::map<std::int64_t, std::string> names;
  for (const auto& [name, report] : shards) {
    if (!report.shard) {
      throw InputError(fmt::format("{} is not a shard's report{}", name,
                                   report.results.empty() ? ": " + report.reason() : ""));
    }
    if (const auto [earlier, is_new] = names.emplace(report.shard->index, name); !is_new) {
      throw InputError(fmt::format("shard {} is given twice: {} and {}", report.shard->index,
                                   earlier->second, name));
    }
  }
  for (const NamedReport& each : shards) refuse_mismatch(shards.front(), each);
  refuse_changed_commands(shards);
  const std::int64_t count = shards.front().report.shard->count;
  for (std::int64_t index = 1; index <= count; ++index) {
    if (names.contains(index)) continue;
    throw InputError(fmt::format("shard {} of {} is missing; {} given", index, count,
                                 counted(std::ssize(shards), "report")));
  }
}

void add_row(OpResult row, std::vector<OpResult>& rows) {
  const auto same = std::ranges::find_if(rows, [&](const OpResult& other) {
    return std::tie(other.position, other.op, other.dtype, other.subject) ==
           std::tie(row.position, row.op, row.dtype, row.subject);
  });
  if (same == rows.end()) return rows.push_back(std::move(row));
  std::ranges::move(row.cases, std::back_inserter(same->cases));
  same->unjudged_scratch.merge(row.unjudged_scratch);
  if (row.accumulator &&
      (!same->accumulator || row.accumulator->tells_more_than(*same->accumulator)))
    same->accumulator = row.accumulator;
}

void add_code(const CodeRecord& shard, CodeRecord& all) {
  all.digest = shard.digest;
  if (shard.coverage) all.include(*shard.coverage);
}

// What a baseline added has no position, and comes last.
template <class Item>
void sort_by_position(std::vector<Item>& items) {
  std::ranges::stable_sort(items, {}, [](const Item& item) {
    return item.position.value_or(std::numeric_limits<std::int64_t>::max());
  });
}

}  // namespace

Report merge(std::vector<NamedReport> shards) {
  if (shards.size() == 1 && !shards.front().report.shard) return std::move(shards.front().report);
  refuse_wrong_set(shards);
  const Report& first = shards.front().report;
  const Shard plan = *first.shard;
  Report all{.backend = first.backend, .version = first.version, .baseline = first.baseline};
  for (auto& [name, report] : shards) {
    forget_unmet(report);
    all.obstacles.merge(report.obstacles);
    all.is_incomplete |= report.is_incomplete;
    if (report.baseline != all.baseline) all.baseline.clear();
    for (const auto& [source, code] : report.code) add_code(code, all.code[source]);
    for (OpResult& row : report.results) add_row(std::move(row), all.results);
  }
  sort_by_position(all.results);
  std::set<std::int64_t> positions;
  for (OpResult& row : all.results) {
    row.cases_elsewhere = 0;
    sort_by_position(row.cases);
    for (CaseResult& each : row.cases) {
      if (each.position && !positions.insert(*each.position).second)
        throw InputError("two shards hold the case " + each.id);
      each.position.reset();
    }
  }
  if (std::ssize(positions) != plan.planned_cases && !all.is_incomplete) {
    throw InputError(fmt::format("the shards hold {} of the {} that were planned",
                                 grouped(std::ssize(positions)),
                                 counted(plan.planned_cases, "case")));
  }
  note_unmet(plan.demands, all);
  for (OpResult& row : all.results) row.position.reset();
  return all;
}

}  // namespace halfcheck
