#include <fmt/format.h>

#include <pugixml.hpp>
#include <sstream>
#include <unordered_map>

#include "report/documents.hpp"
#include "report/wording.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using Node = pugi::xml_node;

void put(Node node, const char* name, std::string_view text) {
  node.append_attribute(name) = legible(text).c_str();
}

// GitLab keeps only the first test of a name, which could hide a failure behind a pass.
class UniqueNames {
 public:
  std::string operator()(std::string_view wanted) {
    const std::string base = legible(wanted, 4096);
    std::string name = base;
    while (!uses_.emplace(name, 1).second) name = fmt::format("{} ({})", base, ++uses_[base]);
    return name;
  }

 private:
  std::unordered_map<std::string, int> uses_;
};

class Suite {
 public:
  Suite(Node root, std::string name)
      : node_(root.append_child("testsuite")), name_(std::move(name)) {
    put(node_, "name", name_);
    for (const char* total : {"tests", "failures", "errors", "skipped"})
      node_.append_attribute(total) = 0;
    node_.append_child("properties");
  }

  void add_property(const char* name, const std::string& value) {
    if (value.empty()) return;
    Node property = node_.child("properties").append_child("property");
    put(property, "name", name);
    put(property, "value", value);
  }

  Node add_test(std::string_view name, double seconds = 0) {
    Node test = node_.append_child("testcase");
    put(test, "classname", name_);
    put(test, "name", names_(name));
    put(test, "time", seconds > 0 && std::isfinite(seconds) ? fmt::format("{:.6f}", seconds) : "0");
    count("tests");
    return test;
  }

  // Jenkins shows the message, and GitLab only the text.
  void mark(Node test, const std::string& outcome, std::string_view type, std::string_view message,
            std::string_view text) {
    Node mark = test.append_child(outcome.c_str());
    put(mark, "type", type);
    put(mark, "message", std::string(first_line(message)));
    mark.text() = legible(text, 1 << 16).c_str();
    count(outcome == "skipped" ? outcome : outcome + "s");
  }

 private:
  void count(const std::string& total) {
    for (const Node node : {node_, node_.parent()}) {
      pugi::xml_attribute number = node.attribute(total.c_str());
      number = number.as_llong() + 1;
    }
  }

  Node node_;
  std::string name_;
  UniqueNames names_;
};

void add_case(const CaseResult& result, const std::string& device, Suite& suite) {
  const Judgement& judgement = result.judgement;
  const Node test = suite.add_test(result.id, result.timing ? result.timing->seconds : 0);
  const auto details = [&] {
    std::vector<std::string> lines = failure_lines(result);
    for (std::string& line : lines) line = legible(line);
    return join(lines, "\n") + "\nchecked " + device;
  };
  const Standing standing = standing_of(result);
  if (standing == Standing::fail) {
    suite.mark(test, "failure", name_of(judgement.cause), judgement.full_reason(), details());
  } else if (standing == Standing::known) {
    const std::string message = "known failure: " + result.known_failure;
    suite.mark(test, "skipped", "known_failure", message, message + "\n" + details());
  } else if (standing != Standing::pass) {
    suite.mark(test, "skipped", name_of(standing), judgement.reason, judgement.reason);
  }
}

}  // namespace

bool is_junit_report(std::string_view text) {
  pugi::xml_document document;
  // The parser would pass over text that follows the root.
  if (!without_final_newlines(text).ends_with("</testsuites>") ||
      !document.load_buffer(text.data(), text.size()))
    return false;
  const Node root = document.child("testsuites");
  return std::string_view(root.attribute("name").value()).starts_with("halfcheck ") &&
         !root.select_node("testsuite/properties/property[@name='halfcheck_version']")
              .node()
              .empty();
}

std::string junit_report(const Report& report) {
  pugi::xml_document document;
  Node declaration = document.append_child(pugi::node_declaration);
  put(declaration, "version", "1.0");
  put(declaration, "encoding", "UTF-8");
  const std::string device = report.backend.describe();
  Node root = document.append_child("testsuites");
  put(root, "name", "halfcheck " + device);
  // Jenkins' schema allows no count of skips here.
  for (const char* total : {"tests", "failures", "errors"}) root.append_attribute(total) = 0;

  const std::string& arch = report.backend.arch;
  const std::string place = report.backend.kind + (arch.empty() ? "" : "_" + arch);
  UniqueNames names;
  Suite run(root, names(place + ".run"));
  run.add_property("verdict", verdict_word(report.verdict(), report));
  run.add_property("exit_code", std::to_string(static_cast<int>(report.exit_code())));
  run.add_property("summary", summary(report));
  run.add_property("device", device);
  run.add_property("command", command_of(report));
  run.add_property("halfcheck_version", report.version);
  run.add_property("never_ran", join(never_ran(report), "\n"));
  for (const std::string& message : obstacles_of(report))
    run.mark(run.add_test(std::string(first_line(message))), "error", "obstacle", message, message);

  for (const OpResult& result : report.results) {
    Suite suite(root, names(join({place, result.op, result.dtype, result.subject}, ".")));
    suite.add_property("device", device);
    if (!result.launches) suite.add_property("contract", result.contract);
    suite.add_property("seed", std::to_string(result.seed));
    suite.add_property("remarks", join(remarks(result), "; "));
    suite.add_property("outputs", join(output_lines(result), "; "));
    for (const CaseResult& each : result.cases) add_case(each, device, suite);
    // Few consumers show properties, and all show a skip.
    const auto note = [&](const char* name, const char* type, const std::string& message) {
      suite.mark(suite.add_test(result.op + "/" + result.dtype + ": " + name), "skipped", type,
                 message, message);
    };
    if (result.cases.empty()) note("no cases", "skip", result.why_no_cases);
    if (result.passed_unexpectedly()) {
      note("unexpected pass", "unexpected_pass",
           "a known failure passed unexpectedly: " + result.known_failure);
    }
  }
  std::ostringstream text;
  document.save(text, " ");
  return std::move(text).str();
}

}  // namespace halfcheck
