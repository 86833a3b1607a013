#include "draft/trials.hpp"

#include <algorithm>
#include <cmath>

#include "emulator/emulator.hpp"
#include "ops/assess.hpp"

namespace halfcheck::draft {
namespace {

// The norm of the error over that of the reference, in the worst output.
double relative_error(const Problem& problem, const Tensors& outputs) {
  double worst = problem.op->judge ? 1 : 0;
  for (const auto& [name, output] : problem.op->judge ? Tensors() : outputs) {
    const std::vector<Estimate> expected = estimates(problem, {}, name);
    double error = 0;
    double norm = 0;
    for (std::int64_t i = 0; i < output.size(); ++i) {
      if (expected[i].is_unjudged() || !std::isfinite(expected[i].value)) continue;
      error += std::pow(output.at(i) - expected[i].value, 2);
      norm += std::pow(expected[i].value, 2);
    }
    if (error != 0) worst = std::max(worst, error < norm ? std::sqrt(error / norm) : 1);
  }
  return worst;
}

}  // namespace

std::unique_ptr<KernelLibrary> Trials::open(const Sketch& sketch) {
  const std::string text = sketch.text(/*is_for_trial=*/true);
  std::vector<Manifest> manifests = read_manifests(
      manifest_, [&](const auto&) { return JsonInput::parse(text, "the draft"); }, known_);
  if (!emulator_) {
    emulator_ = make_emulator({.print = [](std::string_view) {}});
    source_ = std::make_shared<UserSource>(manifest_, manifests.front().source, emulator_->info());
    launchers_ = std::make_shared<Launchers>(source_, std::chrono::seconds(5));
  }
  const auto image = [this](const std::set<std::string>& entries) {
    if (!images_.contains(entries)) images_[entries] = source_->image(entries);
    return images_[entries];
  };
  auto library = std::make_unique<KernelLibrary>(std::move(manifests), image, *emulator_,
                                                 emulator_->info().arch, launchers_);
  library->prepare();
  return library;
}

double Trials::score(KernelLibrary& library, const Case& wanted) {
  std::string complaint;
  try {
    const Problem problem = generate(library.fit(wanted), 1);
    const Tensors outputs = library.run(problem, 1);
    const Judgement judgement = assess(problem, outputs, {});
    if (judgement.verdict != Verdict::fail) return 0;
    const double score = worst_score + std::log10(std::max(relative_error(problem, outputs), 1e-8));
    if (score <= near_score) return score;
    complaint = judgement.reason;
  } catch (const CannotRun&) {
    throw;
  } catch (const std::runtime_error& error) {  // A fault, a refusal, or a pointer of another type.
    complaint = error.what();
  }
  if (first_complaint_.empty()) first_complaint_ = complaint;
  return worst_score;
}

}  // namespace halfcheck::draft
