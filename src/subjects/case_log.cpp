#include "subjects/case_log.hpp"

#include "support/errors.hpp"

namespace halfcheck {
namespace {

void include(Provenance& all, const Provenance& later) {
  if (later.chain && (!all.chain || later.chain->roundings > all.chain->roundings))
    all.chain = later.chain;
  if (!all.special) {
    all.special = later.special;
    all.special_is_nan = later.special_is_nan;
  }
  if (!all.early_rounding) all.early_rounding = later.early_rounding;
}

}  // namespace

void CaseLog::Events::throw_obstacle() const {
  if (!obstacle) return;
  if (obstacle->kind != LogEntry::Kind::fault) throw CannotRun(obstacle->text);
  throw KernelFault(obstacle->cause, obstacle->text, obstacle->names_line);
}

CaseLog::Events CaseLog::take() {
  using enum LogEntry::Kind;
  Events events;
  while (const std::optional<LogEntry> entry = reader_.next()) {
    const LogEntry::Kind kind = entry->kind;
    if (kind == started) totals_.arch = entry->text;
    if (kind == host_ops) totals_.frameworks_on_host.insert(entry->text);
    if (kind == coverage)
      (totals_.coverage ? *totals_.coverage : totals_.coverage.emplace()).include(entry->coverage);
    if (kind == provenance) include(events.stored, entry->provenance);
    const bool has_fault = events.obstacle && events.obstacle->kind == fault;
    if ((kind == fault && !has_fault) || (kind == cannot_run && !events.obstacle))
      events.obstacle = entry;
  }
  return events;
}

}  // namespace halfcheck
