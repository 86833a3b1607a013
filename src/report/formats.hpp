#pragma once

#include <span>
#include <string>
#include <string_view>

#include "results/results.hpp"

namespace halfcheck {

struct ReportFormat {
  const char* flag;
  const char* help;
  std::string (*write)(const Report&);
  // Whether a file's text is such a report and nothing else, from any version of halfcheck.
  bool (*recognises)(std::string_view text);
};

std::span<const ReportFormat> report_formats();

}  // namespace halfcheck
