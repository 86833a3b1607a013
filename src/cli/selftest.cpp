#include <fmt/format.h>

#include <atomic>
#include <mutex>

#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "selftest/scores.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// The variants of one op and dtype, with one seed.
struct Round {
  const Op* op;
  DType dtype;
  std::uint64_t seed;
  bool scores_causes;  // That takes a third of the time, so only the first seed does it.
  std::vector<const Variant*> variants;
  std::vector<Outcome> outcomes;
};

std::vector<Round> plan_rounds(const SelftestOptions& options) {
  const Selection& selection = options.selection;
  std::vector<Round> rounds;
  for (const auto& [op, variants] : all_variants()) {
    for (const DType dtype : op->dtypes) {
      if (!admits(selection.ops, op) || !admits(selection.dtypes, dtype)) continue;
      std::vector<const Variant*> chosen;
      for (const Variant& variant : variants) {
        if (variant.applies_to(dtype) && admits(options.variants, lowercase(variant.name))) {
          chosen.push_back(&variant);
        }
      }
      for (std::uint64_t i = 0; i < options.seeds && !chosen.empty(); ++i) {
        rounds.push_back({op, dtype, selection.seed.value_or(1) + i, i == 0, chosen});
      }
    }
  }
  return rounds;
}

void run_rounds(std::vector<Round>& rounds, Console& console) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::int64_t done = 0;
  std::int64_t total = 0;
  for (const Round& round : rounds) total += std::ssize(round.variants);
  parallel_for(std::ssize(rounds), [&](std::int64_t) {
    Round& round = rounds[next++];
    round.outcomes = audit(*round.op, round.dtype, round.variants, round.seed, round.scores_causes);
    const std::scoped_lock lock(mutex);
    console.show_progress(done += std::ssize(round.variants), total);
  });
}

// In a report, each variant is a case that passes if the gate did right by it.
OpResult row_of(const Round& round, const std::string& program) {
  OpResult row{.op = round.op->name,
               .dtype = name_of(round.dtype),
               .subject = "selftest",
               .contract = Contract{}.describe(),
               .seed = round.seed};
  for (const Outcome& outcome : round.outcomes) {
    const std::string& name = outcome.variant->name;
    row.cases.push_back({.id = fmt::format("{}/{}/{}/seed={}", row.op, row.dtype, name, row.seed),
                         .judgement = judge_gate(outcome),
                         .replay = fmt::format(
                             "{} selftest --op {} --dtype {} --seed {} --variant {}",
                             shell_word(program), row.op, row.dtype, row.seed, shell_word(name))});
  }
  return row;
}

std::string table_of(const std::vector<Round>& rounds) {
  std::vector<std::pair<std::string, Scores>> rows;
  Scores all;
  for (const Round& round : rounds) {
    if (rows.empty() || rows.back().first != round.op->name) rows.push_back({round.op->name, {}});
    for (const Outcome& outcome : round.outcomes) {
      rows.back().second.count(outcome);
      all.count(outcome);
    }
  }
  rows.emplace_back("all", all);
  return score_table("op", rows);
}

// Every miss and false alarm is named here, since the closing lines show only a few.
std::string variant_lines(const Report& report, bool lists_all) {
  std::string lines;
  for (const OpResult& row : report.results) {
    for (const CaseResult& each : row.cases) {
      const bool is_wrong = each.judgement.verdict == Verdict::fail;
      if (!is_wrong && !lists_all) continue;
      lines += fmt::format("{:<11}  {}: {}\n", is_wrong ? name_of(each.judgement.cause) : "right",
                           each.id, each.judgement.reason);
    }
  }
  return lines.empty() ? lines : lines + "\n";
}

void note_what_was_not_tried(const SelftestOptions& options, const std::vector<Round>& rounds,
                             Report& report) {
  const auto require = [&](bool was_tried, const std::string& what) {
    if (!was_tried) report.obstacles.emplace("no variant of " + what, Exit::nothing_judged);
  };
  for (const Op* op : options.selection.ops) {
    require(std::ranges::count(rounds, op, &Round::op) > 0, op->name + " was tried");
  }
  for (const DType dtype : options.selection.dtypes) {
    require(std::ranges::count(rounds, dtype, &Round::dtype) > 0, name_of(dtype) + " was tried");
  }
  for (const std::string& name : options.variants) {
    const auto has_it = [&](const Round& round) {
      return std::ranges::any_of(
          round.variants, [&](const Variant* each) { return lowercase(each->name) == name; });
    };
    require(std::ranges::any_of(rounds, has_it), "the chosen ops is named '" + name + "'");
  }
}

}  // namespace

Exit selftest_command(const SelftestOptions& options, const ReportOptions& reports) {
  std::vector<Round> rounds = plan_rounds(options);
  return with_reports(reports, [&](Report& report, Console& console) {
    report.backend = {"host", "CPU stand-ins for kernels", ""};
    note_what_was_not_tried(options, rounds, report);
    if (rounds.empty()) return;
    run_rounds(rounds, console);
    for (const Round& round : rounds) report.results.push_back(row_of(round, reports.command[0]));
    console.print(variant_lines(report, reports.verbose) + table_of(rounds));
  });
}

}  // namespace halfcheck
