#include "report/console.hpp"

#include <fmt/color.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::string_view columns = "{:>7}  {:>9}  {:>9}  {:>9}  ";

constexpr std::string_view time_columns = "{:>9}  {:>16}  ";

// That of the case with the most work, as small ones show only the cost of a launch.
std::optional<Timing> heaviest_timing(const OpResult& result) {
  std::optional<Timing> heaviest;
  for (const CaseResult& each : result.cases) {
    if (!each.timing) continue;
    if (!heaviest || std::pair(each.timing->flops, each.timing->bytes) >
                         std::pair(heaviest->flops, heaviest->bytes))
      heaviest = each.timing;
  }
  return heaviest;
}

bool has_times(const Report& report) {
  return std::ranges::any_of(report.results,
                             [](const OpResult& row) { return heaviest_timing(row).has_value(); });
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_terminal(std::FILE* stream) {
  return isatty(fileno(stream)) != 0 && environment("TERM") != "dumb";
}

std::string figures(const std::string& cases, const std::optional<Errors>& errors) {
  if (!errors) return fmt::format(columns, cases, "-", "-", "-");
  return fmt::format(columns, cases, brief(errors->max_ulp), brief(errors->max_relative),
                     brief(errors->over_bound));
}

std::string indented(std::string_view text) { return "  " + with_margin(text) + "\n"; }

std::string shouted(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::toupper(c); });
  return word;
}

}  // namespace

Console::Console(std::FILE* stream, Options options)
    : stream_(stream),
      options_(std::move(options)),
      uses_colour_(is_terminal(stream) && environment("NO_COLOR").empty()),
      uses_bar_(is_terminal(stderr)) {}

void Console::begin(const Report& report) {
  options_.on_begin(report);
  has_table_ = true;
  word_for_pass_ = verdict_word(Verdict::pass, report);
  if (!options_.holds_rows) start_table(report);
}

void Console::start_table(const Report& report) {
  if (report.results.empty()) return;
  if (report.is_of_program) return print_kernels(report);
  for (const OpResult& result : report.results) {
    op_width_ = std::max(op_width_, result.op.size());
    dtype_width_ = std::max(dtype_width_, result.dtype.size());
    subject_width_ = std::max(subject_width_, result.subject.size());
  }
  shows_times_ = (expects_times_ && report.backend.kind == "cuda") || has_times(report);
  print(label("op", "dtype", "subject") +
        fmt::format(columns, "cases", "max ULP", "max rel", "err/bound") +
        (shows_times_ ? fmt::format(time_columns, "GPU time", "rate") : "") + "verdict\n");
}

void Console::print_kernels(const Report& report) {
  for (const OpResult& row : report.results) op_width_ = std::max(op_width_, row.op.size());
  const auto line = [&](const std::string& name, const auto&... cells) {
    // A kernel may have any name.
    print(fmt::format("{}{:<{}}", name.find(':') != std::string::npos ? "| " : "",
                      single_line(name), std::max<std::size_t>(op_width_, 6)) +
          fmt::format("  {:>9}  {:>6}  {:>15}  {}\n", cells...));
  };
  print("\n");
  line("kernel", "launches", "faults", "lines never run", "verdict");
  for (const OpResult& row : report.results) {
    const Launches launches = row.launches.value_or(Launches());
    const auto code = report.code.find(row.op);
    const bool has_lines =
        code != report.code.end() && code->second.coverage && !code->second.coverage->lines.empty();
    const std::string reason = single_line(row.reason());
    line(row.op, launches.count > 0 ? grouped(launches.count) : "-", grouped(launches.faults),
         has_lines ? grouped(std::ssize(code->second.coverage->unreached_lines())) : "-",
         row.cases.empty() ? "-"
                           : coloured(row.verdict(), name_of(row.verdict())) +
                                 (reason.empty() ? "" : "  " + reason));
  }
}

void Console::show_progress(std::int64_t done, std::int64_t total) {
  if (!uses_bar_ || Clock::now() - bar_drawn_ < std::chrono::milliseconds(50)) return;
  constexpr std::int64_t width = 30;
  const std::string bar = fmt::format("\r[{:<{}}] {} of {}", std::string(done * width / total, '#'),
                                      width, grouped(done), counted(total, "case"));
  std::fputs(bar.c_str(), stderr);
  bar_drawn_ = Clock::now();
  bar_is_shown_ = true;
}

void Console::show_row(const OpResult& result) {
  if (!options_.holds_rows) print_row(result);
}

void Console::print_row(const OpResult& result) {
  if (result.launches) return;  // Those come all at once.
  const auto verdict_with = [&](Verdict verdict, const std::string& notes) {
    return coloured(verdict, verdict == Verdict::pass ? word_for_pass_ : name_of(verdict)) +
           (notes.empty() ? "" : "  " + printable(first_line(notes)));
  };
  print(label(result.op, result.dtype, result.subject) +
        figures(grouped(std::ssize(result.cases)), result.errors()) +
        speed(heaviest_timing(result)) +
        verdict_with(result.verdict(), join(remarks(result), "; ")) + "\n");
  for (const OutputSummary& each : result.outputs()) {
    print(label("", "", "") + figures("", each.errors) + speed(std::nullopt) +
          verdict_with(each.verdict, "output " + single_line(each.name)) + "\n");
  }
  if (!options_.lists_cases) return;
  for (const CaseResult& each : result.cases) {
    const Judgement& judgement = each.judgement;
    print(label("", "", "") + figures("", judgement.errors) + speed(each.timing) +
          verdict_with(judgement.verdict, single_line(each.id) +
                                              (judgement.reason.empty() ? "" : ": ") +
                                              judgement.full_reason()) +
          "\n");
    for (const std::string& line : each.trace) print(label("", "", "") + indented(line));
  }
}

std::string Console::speed(const std::optional<Timing>& timing) const {
  if (!shows_times_) return "";
  if (!timing) return fmt::format(time_columns, "-", "-");
  const auto [seconds, bytes, flops] = *timing;
  return fmt::format(time_columns,
                     seconds < 1e-3 ? brief(seconds * 1e6) + " us" : brief(seconds * 1e3) + " ms",
                     flops > 0 ? brief(flops / seconds / 1e12) + " TFLOP/s"
                               : brief(bytes / seconds / 1e9) + " GB/s");
}

void Console::end(const Report& report) {
  if (options_.holds_rows && has_table_) {
    start_table(report);
    for (const OpResult& result : report.results) print_row(result);
  }
  std::set<std::string> contracts;
  for (const OpResult& result : report.results) {
    if (!result.cases.empty() && !result.launches) contracts.insert(result.contract);
    const std::vector<const CaseResult*> failures = telling_failures(result);
    for (const CaseResult* failure : failures) {
      print(fmt::format("\n{} {}\n", coloured(Verdict::fail, "FAIL"), single_line(failure->id)));
      for (const std::string& line : failure_lines(*failure)) print(indented(line));
    }
    const std::int64_t unseen =
        result.count(Verdict::fail) - result.known_failures() - std::ssize(failures);
    if (unseen > 0 && !options_.lists_cases) {
      print(fmt::format("\n... and {} more in {} {}; --verbose lists them\n", grouped(unseen),
                        single_line(result.op), single_line(result.dtype)));
    }
  }
  print("\n");
  for (const std::string& contract : contracts) print("contract: " + single_line(contract) + "\n");
  if (has_times(report)) {
    print("time: a row shows its largest case, as the median of repeats with a cold cache\n");
  } else if (expects_times_) {
    print("time: there is no GPU time; only kernels and cuBLAS that finish on a GPU are timed\n");
  }
  for (const OpResult& result : report.results) {
    for (const std::string& note : result.notes)
      print(fmt::format("note: {}: {}\n", single_line(result.op), single_line(note)));
  }
  for (const std::string& line : why_not_judged(report))
    print("not judged: " + single_line(line) + "\n");
  for (const std::string& line : never_ran(report)) print("never ran: " + single_line(line) + "\n");
  for (const auto& obstacle : report.obstacles)
    print("halfcheck: " + with_margin(obstacle.first) + "\n");
}

void Console::print_closing_line(const Report& report) {
  const Verdict verdict = report.verdict();
  const std::chrono::duration<double> taken = Clock::now() - start_;
  print(fmt::format("{}: {}, in {:.2f} s\n",
                    coloured(verdict, shouted(verdict_word(verdict, report))),
                    single_line(summary(report)), taken.count()));
}

void Console::print(const std::string& text) {
  if (bar_is_shown_) std::fputs("\r\033[K", stderr);
  bar_is_shown_ = false;
  if (std::fwrite(text.data(), 1, text.size(), stream_) < text.size() || std::fflush(stream_) != 0)
    write_error_ = std::error_code(errno, std::generic_category());
}

std::string Console::coloured(Verdict verdict, const std::string& text) const {
  using enum fmt::terminal_color;
  const auto colour = verdict == Verdict::pass ? green : verdict == Verdict::fail ? red : yellow;
  return uses_colour_ ? fmt::format(fmt::fg(colour), "{}", text) : text;
}

std::string Console::label(std::string_view op, std::string_view dtype,
                           std::string_view subject) const {
  // An op starts its line, and one from a stored report may have any name.
  const char* margin = op.find(':') != std::string_view::npos ? "| " : "";
  return fmt::format("{}{:<{}}  {:<{}}  {:<{}}", margin, single_line(op), op_width_,
                     single_line(dtype), dtype_width_, single_line(subject), subject_width_);
}

}  // namespace halfcheck
