#pragma once

#include <chrono>
#include <cstdio>

#include "report/results.hpp"

namespace halfcheck {

// The table, the failures and the closing line. Rows appear as they finish, above a progress bar
// where standard error is a terminal. Used from one thread at a time.
class Console {
 public:
  Console(std::FILE* stream, bool lists_cases);

  // `report` has every row and case, without verdicts yet.
  void begin(const Report& report);
  void show_progress(std::int64_t done, std::int64_t total);
  void show_row(const OpResult& result);
  void end(const Report& report);
  void print(const std::string& text);

 private:
  using Clock = std::chrono::steady_clock;

  std::string coloured(Verdict verdict, const std::string& text) const;
  std::string label(std::string_view op, std::string_view dtype, std::string_view subject) const;

  std::FILE* stream_;
  bool lists_cases_;
  bool uses_colour_;
  bool uses_bar_;
  bool bar_is_shown_ = false;
  std::size_t op_width_ = 2;
  std::size_t dtype_width_ = 5;
  std::size_t subject_width_ = 7;
  Clock::time_point start_ = Clock::now();
  Clock::time_point bar_drawn_ = start_;
};

}  // namespace halfcheck
