#pragma once

#include <span>
#include <string>

#include "report/results.hpp"

namespace halfcheck {

struct ReportFormat {
  const char* flag;
  const char* help;
  std::string (*write)(const Report&);
};

std::span<const ReportFormat> report_formats();

}  // namespace halfcheck
