#include "report/html_result.hpp"

#include <algorithm>
#include <span>

#include "report/documents.hpp"
#include "report/html_charts.hpp"
#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Cases = std::vector<const CaseResult*>;

Html figures(const std::optional<Errors>& errors) {
  if (!errors) return {};
  return html("<span class=figures><b>{}</b> ULP <b>{}</b> × bound</span>", brief(errors->max_ulp),
              brief(errors->over_bound));
}

Html fact(std::string_view label, std::string_view text) {
  if (text.empty()) return {};
  return html("<dt>{}<dd{}>{}", label, Html{label == "replay" ? " class=command" : ""}, text);
}

Html case_facts(const CaseResult& result) {
  constexpr std::size_t most_lines = 40;
  const std::vector<std::string> lines = failure_lines(result);
  Html facts = fact("known", result.known_failure);
  if (const auto& time = result.timing) {
    facts += fact("time", fmt::format("{} µs, {} GB/s", brief(time->seconds * 1e6),
                                      brief(time->bytes / time->seconds / 1e9)));
  }
  // The first line is the reason, and the others are "label: text".
  std::size_t traced = 0;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    const std::string_view line = lines[i];
    const std::string_view label = line.substr(0, line.find(": "));
    if (label != "trace" || ++traced <= most_lines) {
      facts += fact(label, line.substr(std::min(line.size(), label.size() + 2)));
    } else if (traced == result.trace.size()) {
      facts += fact(label, left_out(static_cast<std::int64_t>(traced - most_lines), "line"));
    }
  }
  return facts;
}

Html case_section(const CaseResult& result, const std::string& tag, bool is_open) {
  const Judgement& judgement = result.judgement;
  return html(
      "<details class='case {}'{}><summary><span class=tag>{}</span> <code>{}</code>{}</summary>"
      "<div class=evidence><div>{}<dl>{}</dl></div>{}</div></details>\n",
      name_of(standing_of(result)), Html{is_open ? " open" : ""}, tag, result.id,
      figures(judgement.errors),
      judgement.reason.empty() ? Html{} : html("<p class=reason>{}</p>", judgement.full_reason()),
      case_facts(result),
      judgement.wrong_map ? map_of_wrong_elements(*judgement.wrong_map, output_named_by(judgement))
                          : Html{});
}

template <class Section>
Html case_list(const char* title, const Cases& cases, std::size_t most, Section section) {
  if (cases.empty()) return {};
  constexpr std::size_t most_bytes = 200 << 10;
  const auto first = std::span(cases).first(std::min(most, cases.size()));
  const Passage list(first, most_bytes,
                     [&](const CaseResult* each) { return section(*each).markup; });
  const std::int64_t omitted = std::ssize(cases) - list.shown;
  return html("<h3>{}</h3>{}{}", title, Html{list.text},
              omitted > 0 ? html("<p class=note>{}</p>", left_out(omitted, "case")) : Html{});
}

Html failures(const OpResult& result, std::size_t most) {
  constexpr std::size_t most_causes = 20;
  Cases first = telling_failures(result);
  if (first.size() > most_causes) first.resize(most_causes);
  Cases others;
  Cases known;
  for (const CaseResult& each : result.cases) {
    if (standing_of(each) == Standing::known) known.push_back(&each);
    if (each.is_new_failure() && std::ranges::count(first, &each) == 0) others.push_back(&each);
  }
  const auto folded = [](const CaseResult& each) {
    return case_section(each, each.failure_label(), false);
  };
  Html all =
      case_list("The first failure of each cause", first, most_causes, [&](const CaseResult& each) {
        const std::int64_t alike = failures_like(each, result);
        return case_section(each, each.failure_label() + (alike > 1 ? " × " + grouped(alike) : ""),
                            true);
      });
  const auto fold = [&](const char* noun, const Cases& cases) {
    if (cases.empty()) return;
    all += html("<details class=more><summary>{}</summary>{}</details>",
                counted(std::ssize(cases), noun), case_list("", cases, most, folded));
  };
  fold("more failure", others);
  fold("known failure", known);
  return all;
}

Html unjudged(const OpResult& result) {
  Cases first;
  std::map<std::string_view, std::int64_t> times;
  for (const CaseResult& each : result.cases) {
    const Standing standing = standing_of(each);
    if (standing != Standing::skip && standing != Standing::inconclusive) continue;
    if (++times[each.judgement.reason] == 1) first.push_back(&each);
  }
  return case_list(
      "Not judged: the first case of each reason", first, 5, [&](const CaseResult& each) {
        const std::string tag = name_of(each.judgement.verdict);
        return case_section(each, tag + " × " + grouped(times[each.judgement.reason]), true);
      });
}

Html nearest_passes(const OpResult& result) {
  Cases cases;
  for (const CaseResult& each : result.cases) {
    if (standing_of(each) == Standing::pass) cases.push_back(&each);
  }
  const auto size = [](const CaseResult* each) {
    const Errors errors = each->judgement.errors.value_or(Errors{});
    return std::pair(std::fmax(errors.over_bound, 0), std::fmax(errors.max_ulp, 0));
  };
  std::ranges::stable_sort(cases, std::greater(), size);
  // Each of a few stored tensors matters to its owner; a few of many generated cases will do.
  return case_list("Passed, nearest to the bound first", cases, result.subject == "file" ? 100 : 3,
                   [](const CaseResult& each) { return case_section(each, "pass", false); });
}

std::string element_counts(const Counts& counts) {
  std::vector<std::string> parts;
  for (const auto& [name, member] : Counts::fields) {
    if (counts.*member > 0) parts.push_back(grouped(counts.*member) + " " + name);
  }
  return join(parts);
}

}  // namespace

Html result_section(const OpResult& result, const ResultView& view) {
  const std::string standing = name_of(standing_of(result));
  const std::optional<Errors> errors = result.errors();
  Html facts = result.launches ? Html() : fact("contract", result.contract);
  facts += fact("cases",
                fmt::format("{}, with seed {}", grouped(std::ssize(result.cases)), result.seed));
  facts += fact("compared", element_counts(result.counts()));
  if (errors) facts += fact("max rel", brief(errors->max_relative));
  for (const std::string& line : output_lines(result)) facts += fact("output", line);
  // A link to what a fold holds makes the browser unfold it.
  return html(
      "<details class='result {0}'{1}><summary><span class=tag>{15}</span> <span class=name>{2} "
      "<b>{3}</b> <small>{4}</small></span> <span class=remarks>{5}</span>{6}</summary>"
      "<div class=body id=r{7}><div class=charts>{8}{9}{10}</div>{11}{12}{13}"
      "<dl class=terms>{14}</dl></div></details>\n",
      standing, Html{view.is_open ? " open" : ""}, result.op, result.dtype, result.subject,
      join(remarks(result), "; "), figures(errors), view.anchor, ulp_histogram(result.histogram()),
      error_against_input(result), error_against_length(result),
      failures(result, view.most_failures), unjudged(result), nearest_passes(result), facts,
      view.tag);
}

}  // namespace halfcheck
