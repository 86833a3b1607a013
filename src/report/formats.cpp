#include "report/formats.hpp"

#include <array>

#include "report/json_report.hpp"

namespace halfcheck {

std::span<const ReportFormat> report_formats() {
  static constexpr auto formats = std::to_array<ReportFormat>({
      {"--json", "Write a JSON report; - is standard output", json_report},
  });
  return formats;
}

}  // namespace halfcheck
