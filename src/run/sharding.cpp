#include "run/sharding.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <queue>
#include <utility>

#include "ops/workload.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// In bytes moved. A case has a fixed cost, and about 16 multiply-adds take as long as a byte.
double cost_of(const PlannedCase& planned) {
  return 20000 + planned.recipe.byte_count() + multiply_adds(planned.recipe) / 16;
}

std::string fingerprint(const Plan& plan, std::string text) {
  for (const Group& group : plan.groups) {
    const KnownFailure& known = group.policy.known_failure;
    text += fmt::format("\n{} {} {} {} {} {} {} {}", group.op->name, name_of(group.dtype),
                        group.choice.text, group.choice.cublas.text(), group.contract.describe(),
                        group.seed, group.policy.deterministic, known.reason);
    std::vector<std::string> causes;
    causes.reserve(known.causes.size());
    for (const Cause cause : known.causes) causes.push_back(name_of(cause));
    text += fmt::format(" {} {} {}", join(known.cases), join(causes), group.policy.min_judged);
    for (const PlannedCase& planned : group.cases) text += " " + planned.recipe.id();
  }
  return fmt::format("{:016x}", std::hash<std::string>()(text));
}

// Each op's cases in turn, dearest first, go to the shard with the least work so far. So every
// shard gets a like share of each op, which makes up for what the cost leaves out.
class Dealer {
 public:
  explicit Dealer(std::int64_t count) {
    for (std::int64_t shard = 1; shard <= count; ++shard) loads_.emplace(0, shard);
  }

  // The shard of each case. Skips go with the first case that runs, so that no shard has only
  // those.
  std::vector<std::int64_t> deal(const std::vector<PlannedCase>& cases) {
    std::vector<std::pair<double, std::size_t>> by_cost;
    for (std::size_t i = 0; i < cases.size(); ++i) {
      if (cases[i].skip_reason.empty()) by_cost.emplace_back(-cost_of(cases[i]), i);
    }
    std::ranges::sort(by_cost);
    std::vector<std::int64_t> shards(cases.size(), loads_.top().second);
    for (const auto& [negated_cost, i] : by_cost) {
      const auto [load, shard] = loads_.top();
      loads_.pop();
      loads_.emplace(load - negated_cost, shard);
      shards[i] = shard;
    }
    return shards;
  }

 private:
  using Load = std::pair<double, std::int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads_;
};

}  // namespace

Shard keep_shard(Plan& plan, std::int64_t index, std::int64_t count, const std::string& settings) {
  Shard shard{index, count, fingerprint(plan, settings), 0, plan.demands};
  Dealer dealer(count);
  std::vector<Group> kept;
  for (std::size_t row = 0; row < plan.groups.size(); ++row) {
    Group& group = plan.groups[row];
    const RowName name = {group.op->name, name_of(group.dtype), group.subject->name()};
    std::vector<PlannedCase> cases = std::exchange(group.cases, {});
    const std::vector<std::int64_t> shards = dealer.deal(cases);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      cases[i].position = shard.planned_cases++;
      if (shards[i] == index) {
        group.cases.push_back(std::move(cases[i]));
      } else {
        shard.ids_elsewhere[name].insert(cases[i].recipe.id());
        ++group.cases_elsewhere;
      }
    }
    group.position = row;
    if (!group.cases.empty() || cases.empty()) kept.push_back(std::move(group));
  }
  plan.groups = std::move(kept);
  return shard;
}

}  // namespace halfcheck
