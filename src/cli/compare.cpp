#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/inconclusive.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "judge/difference.hpp"
#include "run/runner.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"
#include "tensor/npy.hpp"
#include "tensor/safetensors.hpp"

namespace halfcheck {
namespace {

struct Stored {
  Tensor tensor;
  std::string opaque_dtype;  // If it has one, the tensor holds only its bits.
};

// One of the two files.
struct Side {
  Side(const std::filesystem::path& path, std::optional<DType> dtype) : name(path.string()) {
    const MappedFile file(path);
    is_unnamed = is_npy(file);
    const TensorFile contents =
        is_unnamed ? TensorFile{{{"array", read_npy(file, dtype)}}} : read_safetensors(file);
    for (const auto& [key, tensor] : contents.opaque) tensors[key] = {tensor.bits, tensor.dtype};
    for (const auto& [key, tensor] : contents.tensors) {
      const bool holds_bits = dtype && !is_float(tensor.dtype()) &&
                              tensor.dtype() != DType::boolean &&
                              size_of(tensor.dtype()) == size_of(*dtype);
      tensors[key] = {holds_bits ? relabelled(tensor, *dtype) : tensor};
    }
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    all.reserve(tensors.size());
    for (const auto& entry : tensors) all.push_back(entry.first);
    return all;
  }

  // A file's only tensor stands for any name that the other file has.
  const Stored& chosen(const std::string& key, const Side& other) const {
    if (tensors.contains(key)) return tensors.at(key);
    if (tensors.size() == 1 && other.tensors.contains(key)) return tensors.begin()->second;
    const Side& fuller = other.tensors.size() > tensors.size() && is_unnamed ? other : *this;
    throw InputError(fuller.name + ": " + unknown_name("tensor", key, fuller.names()));
  }

  std::string name;
  bool is_unnamed;
  std::map<std::string, Stored> tensors;
};

struct Pair {
  std::string name;
  Tensor got;
  Tensor want;
  std::string opaque_dtype;  // Of either.
};

void note_unmatched(const Side& side, const Side& other, Report& report) {
  std::vector<std::string> names = side.names();
  std::erase_if(names, [&](const std::string& name) { return other.tensors.contains(name); });
  if (names.empty()) return;
  report.obstacles.emplace(
      fmt::format("not compared, as only {} has them: {}; choose with --tensor", side.name,
                  first_few(names)),
      Exit::nothing_judged);
}

std::vector<Pair> pair_up(const Side& got, const Side& want, std::vector<std::string> chosen,
                          Report& report) {
  if (chosen.empty() && got.tensors.size() == 1 && want.tensors.size() == 1) {
    chosen = (got.is_unnamed ? want : got).names();
  } else if (chosen.empty() && (got.is_unnamed || want.is_unnamed)) {
    const Side& named = got.is_unnamed ? want : got;
    throw InputError(fmt::format("{} holds {} ({}); choose one with --tensor", named.name,
                                 counted(std::ssize(named.tensors), "tensor"),
                                 first_few(named.names())));
  } else if (chosen.empty()) {
    std::ranges::set_intersection(got.names(), want.names(), std::back_inserter(chosen));
    note_unmatched(got, want, report);
    note_unmatched(want, got, report);
  }
  std::vector<Pair> pairs;
  pairs.reserve(chosen.size());
  for (const std::string& name : chosen) {
    const Stored& given = got.chosen(name, want);
    const Stored& wanted = want.chosen(name, got);
    pairs.push_back({name, given.tensor, wanted.tensor,
                     given.opaque_dtype.empty() ? wanted.opaque_dtype : given.opaque_dtype});
    if (given.tensor.dtype() == DType::f64) {
      throw InputError(
          fmt::format("{}: '{}' is f64, but GOT must be f32 or narrower; the order is GOT WANT",
                      got.name, name));
    }
  }
  return pairs;
}

void set_aside_opaque(std::vector<Pair>& pairs, Report& report) {
  std::map<std::string, std::vector<std::string>> names_by_dtype;
  for (const Pair& pair : pairs) {
    if (!pair.opaque_dtype.empty()) names_by_dtype[pair.opaque_dtype].push_back(pair.name);
  }
  for (const auto& [dtype, names] : names_by_dtype) {
    report.obstacles.emplace(
        fmt::format("not compared, as halfcheck has no {}: {}; choose others with --tensor", dtype,
                    first_few(names)),
        Exit::nothing_judged);
  }
  std::erase_if(pairs, [](const Pair& pair) { return !pair.opaque_dtype.empty(); });
}

// A --dtype that is silently ignored would pass for the unit of the ULP figures.
void check_dtype_applies(const std::vector<Pair>& pairs, DType dtype) {
  const auto has_it = [&](const Pair& pair) {
    return pair.got.dtype() == dtype || pair.want.dtype() == dtype;
  };
  if (pairs.empty() || std::ranges::any_of(pairs, has_it)) return;
  throw InputError(fmt::format(
      "--dtype {} names the format of raw bits, but the files hold {} and {}", name_of(dtype),
      name_of(pairs.front().got.dtype()), name_of(pairs.front().want.dtype())));
}

OpResult& row_for(DType dtype, const Contract& contract, Report& report) {
  const auto found = std::ranges::find(report.results, name_of(dtype), &OpResult::dtype);
  if (found != report.results.end()) return *found;
  return report.results.emplace_back(OpResult{
      .op = "compare",
      .dtype = name_of(dtype),
      .subject = "file",
      .contract = contract.tolerance.is_given()
                      ? contract.describe()
                      : "none: finite errors are only reported; gate with --max-ulp or --rtol"});
}

}  // namespace

Exit compare_command(const CompareOptions& options, const Tolerance& tolerance,
                     const ReportOptions& reports) {
  const std::vector<DType>& dtypes = options.dtypes;
  const Side got(options.got, dtypes.empty() ? std::nullopt : std::optional(dtypes.front()));
  const Side want(options.want, dtypes.empty() ? std::nullopt : std::optional(dtypes.back()));
  const Contract contract{.tolerance = tolerance};
  return with_reports(reports, [&](Report& report, Console& console) {
    std::vector<Pair> pairs = pair_up(got, want, options.tensors, report);
    set_aside_opaque(pairs, report);
    report.only_measures = !tolerance.is_given() && reports.baseline.empty();
    std::vector<std::string> replay =
        joined({report.command.front(), "compare", path_word(options.got), path_word(options.want)},
               contract_flags(contract));
    for (const DType dtype : dtypes) check_dtype_applies(pairs, dtype);
    if (!dtypes.empty()) replay = joined(replay, {"--dtype", join(names_of(dtypes), ",")});
    std::vector<Job> jobs;
    for (const Pair& pair : pairs) {
      OpResult& row = row_for(pair.got.dtype(), contract, report);
      jobs.push_back(
          {static_cast<std::size_t>(&row - report.results.data()), row.cases.size(), 0, [&] {
             return CaseResult{.judgement = judge_difference(pair.got, pair.want, tolerance)};
           }});
      const bool is_only = got.tensors.size() == 1 && want.tensors.size() == 1;
      row.cases.push_back(
          {.id = is_only ? got.name : pair.name,
           .judgement = Judgement::skipped(not_run),
           .replay = shell_command(is_only ? replay : joined(replay, {"--tensor=" + pair.name}))});
    }
    run_jobs(jobs, report, console);
    note_inconclusive_cases(report);
  });
}

}  // namespace halfcheck
