#include "report/json_report.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace halfcheck {
namespace {

using Json = nlohmann::ordered_json;

Json number(double x) {
  if (std::isfinite(x)) return x;
  return std::isnan(x) ? "nan" : x > 0 ? "inf" : "-inf";
}

void put_text(Json& object, const char* key, const std::string& text) {
  if (!text.empty()) object[key] = text;
}

void put_measurements(Json& object, const std::optional<Errors>& errors, const Counts& counts,
                      const Histogram& histogram, std::optional<bool> deterministic) {
  if (deterministic) object["deterministic"] = *deterministic;
  if (!errors) return;
  object["max_ulp"] = number(errors->max_ulp);
  object["max_rel_error"] = number(errors->max_relative);
  object["error_over_bound"] = number(errors->over_bound);
  Json& all = object["counts"];
  for (const auto& [name, member] : Counts::fields) all[name] = counts.*member;
  std::vector<std::int64_t> bins(histogram.counts.begin(), histogram.counts.end());
  while (!bins.empty() && bins.back() == 0) bins.pop_back();
  if (!bins.empty()) object["ulp_histogram"] = bins;
}

void put_outputs(Json& object, const std::vector<OutputSummary>& outputs) {
  for (const OutputSummary& each : outputs) {
    Json entry = {{"name", each.name}, {"verdict", name_of(each.verdict)}};
    put_measurements(entry, each.errors, each.counts, each.histogram, std::nullopt);
    put_text(entry, "output_hash", each.hash);
    object["outputs"].push_back(std::move(entry));
  }
}

Json describe(const WrongElement& element) {
  return {
      {"index", element.index},
      {"expected", number(element.expected)},
      {"got", number(element.got)},
      {"expected_bits", fmt::format("{:#x}", element.expected_bits)},
      {"got_bits", fmt::format("{:#x}", element.got_bits)},
      {"allowed", Json::array({number(element.lowest_allowed), number(element.highest_allowed)})}};
}

Json describe(const CaseResult& result) {
  const Judgement& judgement = result.judgement;
  Json object = {{"id", result.id}, {"verdict", name_of(judgement.verdict)}};
  put_text(object, "reason", judgement.full_reason());
  put_text(object, "cause", name_of(judgement.cause));
  if (judgement.verdict == Verdict::fail || !judgement.outputs.empty())
    put_text(object, "output", judgement.output);
  put_measurements(object, judgement.errors, judgement.counts, judgement.histogram,
                   result.deterministic);
  if (judgement.worst) object["worst"] = describe(*judgement.worst);
  if (const auto& map = judgement.wrong_map)
    object["wrong_map"] = {{"shape", map->shape}, {"cells", map->cells}};
  put_outputs(object, judgement.outputs);
  if (!result.trace.empty()) object["trace"] = result.trace;
  put_text(object, "known_failure", result.known_failure);
  if (result.length > 0) object["length"] = result.length;
  for (const auto& [input, ulp] : result.error_by_input)
    object["error_by_input"].push_back(Json::array({number(input), number(ulp)}));
  if (const auto& time = result.timing)
    object["time"] = {{"seconds", time->seconds}, {"bytes", time->bytes}, {"flops", time->flops}};
  if (result.position) object["position"] = *result.position;
  if (judgement.was_refused) object["refused"] = true;
  if (judgement.has_empty_input) object["empty_input"] = true;
  put_text(object, "smallest_failing", result.smallest_failing);
  put_text(object, "saved_as", result.saved_as);
  put_text(object, "output_hash", result.output_hash);
  put_text(object, "replay", result.replay);
  return object;
}

template <class Group>
Json case_counts(const Group& group) {
  Json counts;
  for (const Verdict verdict : all_verdicts) counts[name_of(verdict)] = group.count(verdict);
  return counts;
}

Json describe(const OpResult& result) {
  Json object = {{"op", result.op},
                 {"dtype", result.dtype},
                 {"subject", result.subject},
                 {"verdict", name_of(result.verdict())}};
  put_text(object, "reason", result.reason());
  object["contract"] = result.contract;
  object["seed"] = result.seed;
  if (result.replaced > 0) object["replaced"] = result.replaced;
  if (const std::optional<Accumulator>& found = result.accumulator) {
    constexpr std::array kinds = {"exactly", "at_least", "about"};
    object["accumulator"] = {{"bits", found->bits},
                             {"kind", kinds.at(static_cast<std::size_t>(found->kind))},
                             {"text", found->describe()}};
  }
  put_text(object, "known_failure", result.known_failure);
  if (result.passed_unexpectedly()) object["unexpected_pass"] = true;
  if (result.position) object["position"] = *result.position;
  if (result.cases_elsewhere > 0) object["cases_elsewhere"] = result.cases_elsewhere;
  if (result.min_judged > 0) object["min_judged"] = result.min_judged;
  object["case_counts"] = case_counts(result);
  put_measurements(object, result.errors(), result.counts(), result.histogram(),
                   result.deterministic());
  put_outputs(object, result.outputs());
  if (!result.unjudged_scratch.empty()) object["unjudged_scratch"] = result.unjudged_scratch;
  if (result.launches) {
    object["launches"] = result.launches->count;
    object["faults"] = result.launches->faults;
  }
  if (!result.notes.empty()) object["notes"] = result.notes;
  return object;
}

Json describe(const Shard& shard) {
  Json demands = Json::array();
  for (const Demand& demand : shard.demands) {
    Json& object = demands.emplace_back(Json::object());
    put_text(object, "op", demand.op);
    put_text(object, "dtype", demand.dtype);
    if (!demand.rows.empty()) object["results"] = demand.rows;
    put_text(object, "part", demand.part);
    if (!demand.cases.empty()) object["cases"] = demand.cases;
  }
  return {{"index", shard.index},
          {"count", shard.count},
          {"plan", shard.plan},
          {"planned_cases", shard.planned_cases},
          {"demands", demands}};
}

Json describe(const Coverage& coverage) {
  std::map<std::string, Json> files;
  const auto add = [&](const Coverage::Marks& marks, const char* marked, const char* unmarked) {
    for (const auto& [line, mark] : marks) {
      Json& object = files[line.file];
      object["file"] = line.file;
      object[mark ? marked : unmarked].push_back(line.number);
    }
  };
  add(coverage.lines, "reached", "unreached");
  add(coverage.loops, "repeated", "unrepeated");
  Json list = Json::array();
  for (auto& entry : files) list.push_back(std::move(entry.second));
  return list;
}

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Adds a last member to an object's text: a list with an item on each line, which suits diff and
// grep. No tree of all the cases is ever built.
template <class Item, class Append>
void append_with_list(const Json& object, const char* key, const std::vector<Item>& items,
                      std::string& text, Append append) {
  text += one_line(object);
  text.back() = ',';
  text += fmt::format("\"{}\":[", key);
  for (const Item& item : items) {
    text += &item == items.data() ? "\n" : ",\n";
    append(item);
  }
  text += "]}";
}

}  // namespace

std::string valid_utf8(std::string_view text) { return Json::parse(one_line(text)); }

bool is_json_report(std::string_view text) {
  const auto keeps_top_level = [](int depth, Json::parse_event_t, const Json&) {
    return depth < 2;
  };
  const Json root = Json::parse(text, keeps_top_level, /*allow_exceptions=*/false);
  return std::ranges::all_of(std::array{"schema_version", "verdict", "backend", "results"},
                             [&](const char* key) { return root.contains(key); });
}

std::string json_report(const Report& report) {
  Json root = {{"schema_version", schema_version}, {"verdict", name_of(report.verdict())}};
  put_text(root, "reason", report.reason());
  root["exit_code"] = static_cast<int>(report.exit_code());
  root["incomplete"] = report.is_incomplete;
  if (report.only_measures) root["only_measures"] = true;
  if (report.is_of_program) root["of_program"] = true;
  root["halfcheck_version"] = report.version;
  if (report.shard) root["shard"] = describe(*report.shard);
  put_text(root, "baseline", report.baseline);
  root["command"] = report.command;
  root["backend"] = {{"kind", report.backend.kind}, {"name", report.backend.name}};
  put_text(root["backend"], "arch", report.backend.arch);
  if (!report.backend.frameworks_on_host.empty())
    root["backend"]["frameworks_on_host"] = report.backend.frameworks_on_host;
  for (const CommandRecord& each : report.backend.commands) {
    Json& object = root["backend"]["commands"].emplace_back(Json{{"command", each.command}});
    put_text(object, "framework", each.framework);
    put_text(object, "version", each.version);
    put_text(object, "device", each.device);
    put_text(object, "code_digest", each.code_digest);
  }
  for (const auto& [name, code] : report.code) {
    Json& object = root["code"].emplace_back(Json{{"name", name}});
    put_text(object, "digest", code.digest);
    if (code.coverage) object["coverage"] = describe(*code.coverage);
  }
  root["case_counts"] = case_counts(report);
  root["obstacles"] = Json::array();
  for (const auto& [message, code] : report.obstacles) {
    root["obstacles"].push_back({{"message", message}, {"exit_code", static_cast<int>(code)}});
  }
  std::string text;
  append_with_list(root, "results", report.results, text, [&](const OpResult& result) {
    append_with_list(describe(result), "cases", result.cases, text,
                     [&](const CaseResult& each) { text += " " + one_line(describe(each)); });
  });
  text += "\n";
  return text;
}

}  // namespace halfcheck
