#pragma once

#include <chrono>
#include <cstdio>
#include <functional>
#include <system_error>

#include "results/results.hpp"

namespace halfcheck {

// The table, the failures and the closing line. Rows appear as they finish, above a progress bar
// where standard error is a terminal. Used from one thread at a time.
class Console {
 public:
  struct Options {
    bool lists_cases = false;
    bool holds_rows = false;  // Until the end, as their verdicts may still change.
    std::function<void(const Report&)> on_begin;
    std::function<void(const Report&)> on_interrupt;
  };

  Console(std::FILE* stream, Options options);

  // `report` has every row and case, without verdicts yet.
  void begin(const Report& report);
  // Before begin(): cases are being timed, where they run on a GPU.
  void expect_times() { expects_times_ = true; }
  void show_progress(std::int64_t done, std::int64_t total);
  void show_row(const OpResult& result);
  // All that follows the rows, but for the closing line.
  void end(const Report& report);
  void print_closing_line(const Report& report);
  // In place of end(), when a signal cuts the run short.
  void interrupt(const Report& so_far) const { options_.on_interrupt(so_far); }
  void print(const std::string& text);
  // Then standard output is a report's alone.
  bool is_on_standard_error() const { return stream_ == stderr; }
  std::error_code write_error() const { return write_error_; }

 private:
  using Clock = std::chrono::steady_clock;

  void start_table(const Report& report);
  void print_kernels(const Report& report);
  void print_row(const OpResult& result);
  std::string speed(const std::optional<Timing>& timing) const;
  std::string coloured(Verdict verdict, const std::string& text) const;
  std::string label(std::string_view op, std::string_view dtype, std::string_view subject) const;

  std::FILE* stream_;
  Options options_;
  std::error_code write_error_;
  std::string word_for_pass_ = "pass";
  bool has_table_ = false;
  bool expects_times_ = false;
  bool shows_times_ = false;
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
