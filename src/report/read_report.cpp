#include "report/read_report.hpp"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "report/json_report.hpp"
#include "support/files.hpp"
#include "support/json_input.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t largest_count = std::int64_t{1} << 48;

void read(const JsonInput& json, std::string& into) { into = json.text(); }
void read(const JsonInput& json, bool& into) { into = json.flag(); }

void read(const JsonInput& json, std::int64_t& into) {
  into = json.integer();
  if (into < 0 || into > largest_count) json.fail("expected 0 to 2^48");
}

void read(const JsonInput& json, double& into) {
  if (!json.is_text()) {
    into = json.real();
    return;
  }
  constexpr std::array<double, 3> values = {INFINITY, -INFINITY, NAN};
  into = json.locate(
      [&] { return values.at(index_among("number", json.text(), {"inf", "-inf", "nan"})); });
}

void read(const JsonInput& json, Verdict& into) {
  into = json.locate([&] {
    return all_verdicts.at(
        index_among("verdict", json.text(), {"pass", "fail", "inconclusive", "skip"}));
  });
}

// A later release may name causes that this one does not know.
void read(const JsonInput& json, Cause& into) {
  into = find_cause(json.text()).value_or(Cause::unknown);
}

void read(const JsonInput& json, WrongElement& into);
void read(const JsonInput& json, WrongMap& into);
void read(const JsonInput& json, Timing& into);
void read(const JsonInput& json, OutputSummary& into);
void read(const JsonInput& json, CaseResult& into);
void read(const JsonInput& json, Accumulator& into);
void read(const JsonInput& json, OpResult& into);
void read(const JsonInput& json, CommandRecord& into);
void read(const JsonInput& json, Demand& into);
void read(const JsonInput& json, Shard& into);

template <class Item, std::size_t Size>
void read(const JsonInput& json, std::array<Item, Size>& into) {
  const std::vector<JsonInput> items = json.items();
  if (items.size() > Size) json.fail(fmt::format("expected at most {} items", Size));
  for (std::size_t i = 0; i < items.size(); ++i) read(items[i], into.at(i));
}

template <class Item>
void read(const JsonInput& json, std::vector<Item>& into) {
  for (const JsonInput& item : json.items()) read(item, into.emplace_back());
}

template <class Item>
void read(const JsonInput& json, std::optional<Item>& into) {
  read(json, into.emplace(Item{}));
}

template <class Item>
void read_if_given(const JsonInput& object, const char* key, Item& into) {
  if (const std::optional<JsonInput> json = object.find(key)) read(*json, into);
}

std::uint64_t read_bits(const JsonInput& json) {
  const std::string text = json.text();
  const char* end = text.data() + text.size();
  std::uint64_t bits = 0;
  if (!text.starts_with("0x") || std::from_chars(text.data() + 2, end, bits, 16).ptr != end)
    json.fail("expected bits, such as 0x3c00");
  return bits;
}

void read(const JsonInput& json, WrongElement& into) {
  std::array<double, 2> allowed{};
  read(json.at("allowed"), allowed);
  into = {.expected_bits = read_bits(json.at("expected_bits")),
          .got_bits = read_bits(json.at("got_bits")),
          .lowest_allowed = allowed[0],
          .highest_allowed = allowed[1]};
  read(json.at("index"), into.index);
  read(json.at("expected"), into.expected);
  read(json.at("got"), into.got);
}

void read(const JsonInput& json, WrongMap& into) {
  read(json.at("shape"), into.shape);
  read(json.at("cells"), into.cells);
  for (const std::string& row : into.cells) {
    if (std::ssize(into.cells) > WrongMap::most_rows || std::ssize(row) > WrongMap::most_cols ||
        row.size() != into.cells.front().size() ||
        row.find_first_not_of("0123456789") != std::string::npos)
      json.fail("expected a few equal rows of digits");
  }
}

void read(const JsonInput& json, Timing& into) {
  read(json.at("seconds"), into.seconds);
  read(json.at("bytes"), into.bytes);
  read(json.at("flops"), into.flops);
}

template <class Measured>
void read_measurements(const JsonInput& json, Measured& into) {
  read(json.at("verdict"), into.verdict);
  if (json.find("max_ulp")) {
    Errors& errors = into.errors.emplace();
    read(json.at("max_ulp"), errors.max_ulp);
    read(json.at("max_rel_error"), errors.max_relative);
    read(json.at("error_over_bound"), errors.over_bound);
  }
  if (const std::optional<JsonInput> counts = json.find("counts")) {
    for (const auto& [name, member] : Counts::fields)
      read_if_given(*counts, name, into.counts.*member);
  }
  read_if_given(json, "ulp_histogram", into.histogram.counts);
}

void read(const JsonInput& json, OutputSummary& into) {
  read(json.at("name"), into.name);
  read_measurements(json, into);
  read_if_given(json, "output_hash", into.hash);
}

void read(const JsonInput& json, Judgement& into) {
  read_measurements(json, into);
  read_if_given(json, "reason", into.reason);
  read_if_given(json, "cause", into.cause);
  read_if_given(json, "output", into.output);
  read_if_given(json, "outputs", into.outputs);
  read_if_given(json, "worst", into.worst);
  read_if_given(json, "wrong_map", into.wrong_map);
  read_if_given(json, "refused", into.was_refused);
  read_if_given(json, "empty_input", into.has_empty_input);
}

void read(const JsonInput& json, CaseResult& into) {
  read(json.at("id"), into.id);
  read(json, into.judgement);
  read_if_given(json, "deterministic", into.deterministic);
  read_if_given(json, "output_hash", into.output_hash);
  read_if_given(json, "replay", into.replay);
  read_if_given(json, "smallest_failing", into.smallest_failing);
  read_if_given(json, "saved_as", into.saved_as);
  read_if_given(json, "trace", into.trace);
  read_if_given(json, "known_failure", into.known_failure);
  read_if_given(json, "length", into.length);
  read_if_given(json, "error_by_input", into.error_by_input);
  read_if_given(json, "time", into.timing);
  read_if_given(json, "position", into.position);
}

void read(const JsonInput& json, Accumulator& into) {
  const JsonInput kind = json.at("kind");
  into = {static_cast<int>(json.at("bits").integer()), kind.locate([&] {
            return static_cast<Accumulator::Kind>(
                index_among("kind", kind.text(), {"exactly", "at_least", "about"}));
          })};
}

// A group's verdict and counts follow from its cases, so a difference means that some are lost.
template <class Group>
void check_totals(const JsonInput& json, const Group& group) {
  Verdict stated{};
  read(json.at("verdict"), stated);
  if (stated != group.verdict()) {
    json.fail(fmt::format("the verdict is {}, but its cases make it {}", name_of(stated),
                          name_of(group.verdict())));
  }
  const std::optional<JsonInput> counts = json.find("case_counts");
  for (const Verdict verdict : all_verdicts) {
    if (counts && counts->at(name_of(verdict)).integer() != group.count(verdict))
      counts->fail("these are not the counts of its cases");
  }
}

void read(const JsonInput& json, OpResult& into) {
  read(json.at("op"), into.op);
  read(json.at("dtype"), into.dtype);
  read(json.at("subject"), into.subject);
  read(json.at("cases"), into.cases);
  read_if_given(json, "contract", into.contract);
  if (const std::optional<JsonInput> seed = json.find("seed")) into.seed = seed->integer();
  if (into.cases.empty()) read_if_given(json, "reason", into.why_no_cases);
  read_if_given(json, "replaced", into.replaced);
  read_if_given(json, "accumulator", into.accumulator);
  read_if_given(json, "known_failure", into.known_failure);
  read_if_given(json, "position", into.position);
  read_if_given(json, "cases_elsewhere", into.cases_elsewhere);
  read_if_given(json, "min_judged", into.min_judged);
  if (into.min_judged > 1) json.fail("min_judged is a share, so at most 1");
  std::vector<std::string> scratch;
  read_if_given(json, "unjudged_scratch", scratch);
  into.unjudged_scratch = {scratch.begin(), scratch.end()};
  if (json.find("launches")) {
    read(json.at("launches"), into.launches.emplace().count);
    read(json.at("faults"), into.launches->faults);
  }
  read_if_given(json, "notes", into.notes);
  std::set<std::string_view> ids;
  for (const CaseResult& each : into.cases) {
    if (!ids.insert(each.id).second)
      json.fail(fmt::format("the case {:.200} appears twice", each.id));
  }
  check_totals(json, into);
}

void read(const JsonInput& json, CommandRecord& into) {
  read(json.at("command"), into.command);
  read_if_given(json, "framework", into.framework);
  read_if_given(json, "version", into.version);
  read_if_given(json, "device", into.device);
  read_if_given(json, "code_digest", into.code_digest);
}

void read(const JsonInput& json, Demand& into) {
  read_if_given(json, "op", into.op);
  read_if_given(json, "dtype", into.dtype);
  if (json.find("result")) read(json.at("result"), into.rows.emplace_back());  // As in 0.1.0.
  read_if_given(json, "results", into.rows);
  read_if_given(json, "part", into.part);
  read_if_given(json, "cases", into.cases);
}

void read(const JsonInput& json, Shard& into) {
  read(json.at("index"), into.index);
  read(json.at("count"), into.count);
  read(json.at("plan"), into.plan);
  read(json.at("planned_cases"), into.planned_cases);
  read(json.at("demands"), into.demands);
  if (into.index < 1 || into.index > into.count || into.count > Shard::most)
    json.fail("there is no such shard");
}

Coverage read_coverage(const JsonInput& files) {
  Coverage coverage;
  for (const JsonInput& json : files.items()) {
    const auto add = [&](const char* key, bool mark, Coverage::Marks& marks) {
      std::vector<std::int64_t> numbers;
      read_if_given(json, key, numbers);
      for (const std::int64_t number : numbers) marks[{json.at("file").text(), number}] = mark;
    };
    add("reached", true, coverage.lines);
    add("unreached", false, coverage.lines);
    add("repeated", true, coverage.loops);
    add("unrepeated", false, coverage.loops);
  }
  return coverage;
}

void read(const JsonInput& list, std::map<std::string, CodeRecord>& into) {
  for (const JsonInput& json : list.items()) {
    CodeRecord& record = into[json.at("name").text()];
    read_if_given(json, "digest", record.digest);
    if (const auto files = json.find("coverage")) record.coverage = read_coverage(*files);
  }
}

}  // namespace

Report read_report(const std::filesystem::path& path) {
  const JsonInput root = JsonInput::parse(read_text_file(path, largest_report), path.string());
  if (!root.is_object() || !root.find("schema_version")) root.fail("not a halfcheck report");
  if (const JsonInput version = root.at("schema_version"); version.integer() != schema_version) {
    version.fail(fmt::format("this halfcheck reads version {}", schema_version));
  }
  Report report{.version = ""};
  const JsonInput backend = root.at("backend");
  read(backend.at("kind"), report.backend.kind);
  read_if_given(backend, "name", report.backend.name);
  read_if_given(backend, "arch", report.backend.arch);
  read_if_given(backend, "commands", report.backend.commands);
  read_if_given(backend, "frameworks_on_host", report.backend.frameworks_on_host);
  read_if_given(root, "of_program", report.is_of_program);
  read_if_given(root, "halfcheck_version", report.version);
  read_if_given(root, "command", report.command);
  read_if_given(root, "incomplete", report.is_incomplete);
  read_if_given(root, "shard", report.shard);
  read_if_given(root, "baseline", report.baseline);
  read_if_given(root, "only_measures", report.only_measures);
  if (const std::optional<JsonInput> code = root.find("code")) read(*code, report.code);
  read(root.at("results"), report.results);
  if (const std::optional<JsonInput> obstacles = root.find("obstacles")) {
    for (const JsonInput& each : obstacles->items()) {
      const std::int64_t code = each.at("exit_code").integer();
      if (code < 2 || code > 4) each.fail("expected an exit code of 2 to 4");
      report.obstacles.emplace(each.at("message").text(), static_cast<Exit>(code));
    }
  }
  check_totals(root, report);
  if (report.is_incomplete && report.obstacles.empty())
    report.obstacles.emplace("the run is incomplete", Exit::cannot_run);
  return report;
}

}  // namespace halfcheck
