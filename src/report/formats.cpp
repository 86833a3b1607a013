#include "report/formats.hpp"

#include <array>

#include "report/documents.hpp"
#include "report/json_report.hpp"

namespace halfcheck {

std::span<const ReportFormat> report_formats() {
  static constexpr auto formats = std::to_array<ReportFormat>({
      {"--json", "Write a JSON report; - is standard output", json_report, is_json_report},
      {"--junit", "Write a JUnit XML report", junit_report, is_junit_report},
      {"--markdown", "Write a Markdown summary", markdown_report, is_markdown_report},
      {"--html", "Write a self-contained HTML page", html_report, is_html_report},
  });
  return formats;
}

}  // namespace halfcheck
