#include <algorithm>

#include "report/documents.hpp"
#include "report/html_result.hpp"
#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr const char* style =
#include "html_report_css.inc"
    ;

// With these, a page stays under 10 MiB whatever the run's size.
constexpr std::size_t results_bytes = 4 << 20;  // The failed ones; the others.
constexpr std::size_t matrix_bytes = 1 << 20;
constexpr std::size_t obstacles_bytes = 256 << 10;

using Rows = std::vector<const OpResult*>;

Html with_note(const Passage& list, std::string_view noun) {
  if (list.omitted == 0) return {list.text};
  return html("{}<p class=note>{}</p>", Html{list.text}, left_out(list.omitted, noun));
}

Html header(const Report& report) {
  const std::int64_t known = report.known_failures();
  Html bar;
  Html totals;
  const auto add = [&](Standing standing, std::int64_t count, const char* label) {
    if (count == 0) return;
    bar += html("<i class={} style='flex:{}'></i>", name_of(standing), count);
    totals += html("<li class={}><b>{}</b> {}", name_of(standing), grouped(count), label);
  };
  add(Standing::fail, report.count(Verdict::fail) - known, "failed");
  add(Standing::known, known, "failed as known");
  add(Standing::inconclusive, report.count(Verdict::inconclusive), "inconclusive");
  add(Standing::skip, report.count(Verdict::skip), "skipped");
  add(Standing::pass, report.count(Verdict::pass), report.only_measures ? "measured" : "passed");
  const Passage obstacles(obstacles_of(report), obstacles_bytes, [](const std::string& message) {
    return html("<p class=obstacle><b>Not checked:</b> {}</p>", message).markup;
  });
  const Exit code = report.exit_code();
  return html(
      "<header class={}><p class=brand>halfcheck <small>exit code {}</small></p>"
      "<div class=headline><h1>{}</h1><p>{}</p></div><div class=bar>{}</div>"
      "<ul class=totals>{}</ul>{}</header>\n",
      code == Exit::passed   ? "pass"
      : code == Exit::failed ? "fail"
                             : "inconclusive",
      static_cast<int>(code), verdict_word(report.verdict(), report), summary(report), bar, totals,
      with_note(obstacles, "obstacle"));
}

Html never_ran_section(const Report& report) {
  const Passage list(never_ran(report), obstacles_bytes, [](const std::string& line) {
    return html("<p class=obstacle>{}</p>", line).markup;
  });
  if (list.shown == 0) return {};
  return html(
      "<section id=never-ran><h2>Never ran <small>No case checked this code</small></h2>{}"
      "</section>\n",
      with_note(list, "file"));
}

class Page {
 public:
  explicit Page(const Report& report) : report_(report) {
    for (const OpResult& row : report.results)
      (standing_of(row) == Standing::fail ? failed_ : others_).push_back(&row);
    std::ranges::stable_sort(others_, {}, [](const OpResult* row) {
      return row->passed_unexpectedly() ? Standing::known : standing_of(*row);
    });
  }

  Html content() {
    const Html failures = sections(
        "failures", html("Failures <small><a href=#matrix>Go to all ops by dtype</a></small>"),
        failed_);
    const Html others =
        sections("results", html(failed_.empty() ? "Results" : "Other results"), others_);
    return html("{}{}{}{}", failures, matrix(), never_ran_section(report_), others);
  }

 private:
  // The results of one op and subject, by dtype. Seeds and repeated checks share a cell.
  struct MatrixRow {
    const OpResult* first;
    std::map<std::string_view, Rows> cells;
  };

  std::size_t anchor(const OpResult* row) const { return row - report_.results.data(); }

  Html sections(const char* id, const Html& title, const Rows& rows) {
    if (rows.empty()) return {};
    const auto has_failures = [](const OpResult* row) { return row->verdict() == Verdict::fail; };
    const std::size_t sharing = std::ranges::count_if(rows, has_failures);
    const std::size_t most_failures = std::clamp<std::size_t>(600 / (sharing + 1), 2, 100);
    const Passage list(rows, results_bytes, [&](const OpResult* row) {
      const bool is_open =
          row == (failed_.empty() ? others_ : failed_).front() || report_.results.size() <= 3;
      return result_section(*row, {anchor(row), most_failures, is_open,
                                   standing_word(standing_of(*row), report_)})
          .markup;
    });
    shown_.insert(rows.begin(), rows.begin() + list.shown);
    return html("<section id={}><h2>{}</h2>\n{}</section>\n", id, title, with_note(list, "result"));
  }

  Html cell(const Rows& rows) const {
    const OpResult* worst =
        *std::ranges::min_element(rows, {}, [](const OpResult* row) { return standing_of(*row); });
    std::optional<Errors> errors;
    std::int64_t cases = 0;
    std::int64_t failed = 0;
    for (const OpResult* row : rows) {
      if (const std::optional<Errors> own = row->errors())
        (errors ? *errors : errors.emplace()).include(*own);
      cases += std::ssize(row->cases);
      failed += row->count(Verdict::fail);
    }
    const Standing standing = standing_of(*worst);
    constexpr std::array signs = {"✕", "known", "?", "skip", "✓"};
    std::string text = errors ? brief(errors->max_ulp) : "";
    if (failed > 0) text = grouped(failed) + "/" + grouped(cases);
    return html("<td class={0}><a{1} title='{0}, {2}'>{3} {4}</a>", name_of(standing),
                shown_.contains(worst) ? html(" href=#r{}", anchor(worst)) : Html{},
                counted(cases, "case"), signs.at(static_cast<std::size_t>(standing)), text);
  }

  Html matrix() const {
    if (report_.results.empty()) return {};
    constexpr std::size_t most_dtypes = 20;  // More than there are.
    std::vector<std::string_view> dtypes;
    std::vector<MatrixRow> rows;
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> places;
    std::set<std::string_view> subjects;
    for (const OpResult& each : report_.results) {
      if (dtypes.size() < most_dtypes && std::ranges::count(dtypes, each.dtype) == 0)
        dtypes.emplace_back(each.dtype);
      const auto [place, is_new] = places.try_emplace({each.op, each.subject}, rows.size());
      if (is_new) rows.push_back({&each});
      rows[place->second].cells[each.dtype].push_back(&each);
      subjects.insert(each.subject);
    }
    Html head;
    for (const std::string_view dtype : dtypes)
      head += html("<th scope=col>{}", legible(dtype, 80));
    const Passage body(rows, matrix_bytes, [&](const MatrixRow& row) {
      Html line = html("<tr><th scope=row>{} <small>{}</small>", row.first->op,
                       subjects.size() > 1 ? row.first->subject : "");
      for (const std::string_view dtype : dtypes)
        line += row.cells.contains(dtype) ? cell(row.cells.at(dtype)) : Html{"<td>"};
      return line.markup + "\n";
    });
    return html(
        "<section id=matrix><h2>Ops by dtype <small>✓ the largest error in ULP, which only "
        "informs: "
        "the bound decides. ✕ the cases that failed</small></h2><div class=scroll><table><thead>"
        "<tr><th scope=col>op{}<tbody>\n{}</table></div>{}</section>\n",
        head, Html{body.text},
        body.omitted > 0 ? html("<p class=note>{}</p>", left_out(body.omitted, "op")) : Html{});
  }

  const Report& report_;
  Rows failed_;
  Rows others_;
  std::set<const OpResult*> shown_;
};

}  // namespace

std::string as_markup(std::string_view text) {
  std::string markup;
  for (const char c : legible(text, 8192)) {
    switch (c) {
      case '&': markup += "&amp;"; break;
      case '<': markup += "&lt;"; break;
      case '>': markup += "&gt;"; break;
      case '"': markup += "&quot;"; break;
      case '\'': markup += "&#39;"; break;
      default: markup += c;
    }
  }
  return markup;
}

bool is_html_report(std::string_view text) {
  text = without_final_newlines(text);
  return text.starts_with("<!doctype html>") && text.ends_with("</dl></footer>") &&
         text.substr(0, text.find("<style>")).find("<title>halfcheck: ") != std::string_view::npos;
}

std::string html_report(const Report& report) {
  return html(
             "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
             "<meta http-equiv=Content-Security-Policy "
             "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
             "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
             "<title>halfcheck: {}</title><link rel=icon href='data:,'>\n<style>\n{}</style>\n"
             "<body>{}<main>\n{}</main>\n<footer><dl><dt>command<dd class=command>{}"
             "<dt>version<dd>halfcheck {}</dl></footer>\n",
             verdict_word(report.verdict(), report), Html{style}, header(report),
             Page(report).content(), command_of(report), report.version)
      .markup;
}

}  // namespace halfcheck
