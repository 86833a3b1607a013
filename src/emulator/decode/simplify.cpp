#include <algorithm>

#include "emulator/decode/draft.hpp"

namespace halfcheck::emulator {
namespace {

struct Usage {
  unsigned writes = 0;
  unsigned reads = 0;
};

std::vector<Usage> count_usage(const Draft& draft) {
  std::vector<Usage> usage(draft.registers.size());
  for (const Step& step : draft.steps) {
    if (step.removed) continue;
    for (const Operand operand : step.arguments) {
      if (operand.bank != Bank::registers) continue;
      ++(operand.written ? usage[operand.offset].writes : usage[operand.offset].reads);
    }
  }
  return usage;
}

class Fuser {
 public:
  explicit Fuser(Draft& draft)
      : steps_(draft.steps),
        usage_(count_usage(draft)),
        last_write_(usage_.size(), -1),
        is_target_(steps_.size() + 1) {
    for (const Step& step : steps_) {
      if (step.flow == Flow::branch) is_target_[draft.labels[step.offset]] = true;
    }
  }

  void run() {
    for (std::ptrdiff_t i = 0; i < std::ssize(steps_); ++i) {
      Step& step = steps_[i];
      if (is_target_[i]) straight_from_ = i;
      if ((step.role == Role::sum || step.role == Role::difference) && !fuse(step, 1))
        fuse(step, 2);
      for (const Operand operand : step.arguments) {
        if (operand.written) last_write_[operand.offset] = i;
      }
    }
  }

 private:
  std::ptrdiff_t last_write(Operand operand) const {
    return operand.bank == Bank::registers ? last_write_[operand.offset] : -1;
  }

  bool fuse(Step& sum, std::size_t side) {
    const Operand term = sum.arguments[side];
    const std::ptrdiff_t at = last_write(term);
    if (at < straight_from_ || usage_[term.offset].reads != 1 || usage_[term.offset].writes != 1)
      return false;
    Step& product = steps_[at];
    if (product.role != Role::product || product.condition || product.fused != sum.fused)
      return false;
    const Operand a = product.arguments[1];
    const Operand b = product.arguments[2];
    if (std::max(last_write(a), last_write(b)) >= at) return false;
    sum.run = sum.fused[sum.role == Role::sum ? 0 : side];
    sum.arguments = {sum.arguments[0], a, b, sum.arguments[3 - side]};
    sum.role = Role::other;
    product.removed = true;
    return true;
  }

  std::vector<Step>& steps_;
  std::vector<Usage> usage_;
  std::vector<std::ptrdiff_t> last_write_;
  std::vector<bool> is_target_;
  std::ptrdiff_t straight_from_ = 0;
};

}  // namespace

void propagate_constants(Draft& draft) {
  const std::vector<Usage> usage = count_usage(draft);
  std::vector<std::optional<Operand>> known(usage.size());
  const auto substitute = [&](Step& step) {
    for (Operand& operand : step.arguments) {
      if (operand.bank == Bank::registers && !operand.written)
        operand = known[operand.offset].value_or(operand);
    }
  };
  for (Step& step : draft.steps) {
    if (step.role != Role::copy || step.condition) continue;
    substitute(step);
    const Operand to = step.arguments[0];
    if (step.arguments[1].bank != Bank::constants || usage[to.offset].writes != 1) continue;
    known[to.offset] = step.arguments[1];
    step.removed = true;
  }
  std::ranges::for_each(draft.steps, substitute);
}

void fuse_products(Draft& draft) { Fuser(draft).run(); }

}  // namespace halfcheck::emulator
