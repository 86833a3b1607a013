#include "runtime/run_log.hpp"

#include <nlohmann/json.hpp>

#include "toolchain/compile_cache.hpp"
#include "toolchain/tool.hpp"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& to, const std::optional<T>& from) { to = from ? json(*from) : json(); }
  static void from_json(const json& from, std::optional<T>& to) {
    if (!from.is_null()) to = from.get<T>();
  }
};

namespace halfcheck {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Coverage::Line, file, number)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Coverage, lines, loops)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Site, line, detail)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NarrowChain, site, type, terms, roundings, is_inexact)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EarlyRounding, site, type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Provenance, chain, special, special_is_nan, early_rounding)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LogEntry, kind, kernel, text, key, test, cause, names_line,
                                   coverage, provenance)

namespace {

std::string trace_request_of(const std::string& log) { return log + ".trace"; }

}  // namespace

LogWriter::LogWriter() {
  for (const char* variable : {run_log_variable, case_log_variable}) {
    const std::string path = environment(variable);
    if (path.empty()) continue;
    logs_.emplace_back().reset(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (variable == case_log_variable) trace_request_ = trace_request_of(path);
  }
}

void LogWriter::write(const LogEntry& entry) {
  // A launch, of which there may be millions, is just its kernel's name.
  const nlohmann::json json =
      entry.kind == LogEntry::Kind::launch ? nlohmann::json(entry.kernel) : nlohmann::json(entry);
  const std::string line =
      json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
  for (const Descriptor& log : logs_) {
    if (::write(log.get(), line.data(), line.size()) == std::ssize(line)) continue;
    // To go on would let a fault pass unreported.
    std::perror("halfcheck: cannot record a launch");
    std::_Exit(3);
  }
}

std::uint64_t LogWriter::steps_to_trace() const {
  std::uint64_t steps = 0;
  if (!trace_request_.empty()) std::ifstream(trace_request_) >> steps;
  return steps;
}

LogReader::LogReader(std::filesystem::path path) : path_(std::move(path)) {
  write_file(path_, "");
  file_.open(path_);
}

std::optional<LogEntry> LogReader::next() {
  std::string more;
  file_.clear();
  std::getline(file_, more);
  line_ += more;
  if (file_.eof()) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(std::exchange(line_, {}));
    return json.is_string() ? LogEntry{.kernel = json} : json.get<LogEntry>();
  } catch (const nlohmann::json::exception&) {
    return LogEntry{.kind = LogEntry::Kind::cannot_run,
                    .text = "the record of the launches is damaged; is the disk full?"};
  }
}

void LogReader::request_trace(std::uint64_t steps) const {
  if (steps != 0) return write_file(trace_request_of(path_), std::to_string(steps));
  std::filesystem::remove(trace_request_of(path_));
}

}  // namespace halfcheck
