#include "run/runner.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "support/errors.hpp"
#include "support/interrupt.hpp"
#include "support/parallel.hpp"

namespace halfcheck {
namespace {

// A larger job fills the cores by itself, and two at once might not fit in memory.
constexpr double most_bytes_in_company = 1 << 28;

class Runner {
 public:
  Runner(const std::vector<Job>& jobs, Report& report, Console& console,
         const FinishRow& finish_row)
      : finish_row_(finish_row),
        total_(std::ssize(jobs)),
        report_(report),
        console_(console),
        pending_(report.results.size()) {
    for (const Job& job : jobs) ++pending_[job.row];
    console_.begin(report_);
    show_finished_rows();
  }

  // Threads take jobs in order, so rows finish roughly in order.
  void run_together(std::span<const Job> jobs) {
    std::atomic<std::size_t> next = 0;
    parallel_for(std::ssize(jobs), [&](std::int64_t) { run(jobs[next++]); });
  }

 private:
  void run(const Job& job) {
    try {
      record(job, job.run());
    } catch (const InputError& error) {
      record_obstacle(job, error.what(), Exit::bad_input);
    } catch (const CannotRun& error) {
      record_obstacle(job, error.what(), Exit::cannot_run);
    } catch (const std::bad_alloc&) {
      record_obstacle(job, "out of memory", Exit::cannot_run);
    }
  }

  void record_obstacle(const Job& job, const std::string& message, Exit code) {
    {
      const std::scoped_lock lock(mutex_);
      report_.obstacles.emplace(message, code);
      blocked_rows_.emplace(job.row, message);
    }
    record(job, {.judgement = Judgement::skipped(message)});
  }

  void record(const Job& job, CaseResult result) {
    std::unique_lock lock(mutex_);
    CaseResult& slot = report_.results[job.row].cases[job.slot];
    result.id = std::move(slot.id);
    result.replay = std::move(slot.replay);
    result.position = slot.position;
    slot = std::move(result);
    if (pending_[job.row] == 1) withdraw_empty_passes(job.row);
    if (pending_[job.row] == 1 && finish_row_) {
      OpResult row = report_.results[job.row];
      lock.unlock();
      finish_row_(job.row, row);
      lock.lock();
      report_.results[job.row] = std::move(row);
    }
    --pending_[job.row];
    show_finished_rows();
    console_.show_progress(++done_, total_);
  }

  // An empty case launches nothing, so it must not make a kernel that cannot run look like a pass.
  void withdraw_empty_passes(std::size_t row) {
    if (!blocked_rows_.contains(row)) return;
    for (CaseResult& each : report_.results[row].cases) {
      if (each.is_empty_pass()) each.judgement = Judgement::skipped(blocked_rows_.at(row));
    }
  }

  void show_finished_rows() {
    while (shown_ < pending_.size() && pending_[shown_] == 0)
      console_.show_row(report_.results[shown_++]);
  }

  const FinishRow& finish_row_;
  std::int64_t total_;
  Report& report_;
  Console& console_;
  std::mutex mutex_;
  std::vector<std::int64_t> pending_;
  std::map<std::size_t, std::string> blocked_rows_;
  std::size_t shown_ = 0;
  std::int64_t done_ = 0;
  OnInterrupt on_interrupt_{[this] {
    const std::scoped_lock lock(mutex_);
    console_.interrupt(report_);
  }};
};

}  // namespace

void run_jobs(const std::vector<Job>& jobs, Report& report, Console& console,
              const FinishRow& finish_row) {
  Runner runner(jobs, report, console, finish_row);
  const auto is_large = [](const Job& job) { return job.bytes > most_bytes_in_company; };
  for (auto first = jobs.begin(); first != jobs.end();) {
    const auto end = is_large(*first) ? first + 1 : std::find_if(first, jobs.end(), is_large);
    runner.run_together({first, end});
    first = end;
  }
}

}  // namespace halfcheck
