#include "judge/expectation.hpp"
#include "ops/case_list.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

Op arange() {
  return {
      .name = "arange",
      .meaning = "start + i * step for i below n.",
      .baseline = "start + i * step in f32, with start, step and i held in f32.",
      .dimensions = {{"n", 4096}},
      .attributes = {{"start", Attribute::Kind::real, 0.0}, {"step", Attribute::Kind::real, 1.0}},
      .output = {"out", {"n"}},
      .patterns = {{"steps", [](InputBuilder&) {}}},
      .cases =
          [](CaseList& list) {
            list.smoke("steps", "n=1000,step=0.1");
            for (const int n : {0, 1, 7, 256, 258, 2050, 70001}) list.standard("steps", "n={}", n);
            list.standard("steps", "n=4097,start=-300.7,step=0.37");
            list.standard("steps", "n=3001,start=2049,step=-1");
            list.standard("steps", "n=70001,start=-65000,step=1.5");
            list.standard("steps", "n=600,start=0.00001,step=-0.00000003");
            list.standard("steps", "n=1024,start=1,step=0.001,offset=1");
            list.full("steps", "n=16777219,step=0.001");
          },
      .reference =
          [](const Problem& problem, Expectation& expect) {
            const Estimate start = constant(problem.real("start"));
            const Estimate step = constant(problem.real("step"));
            expect.rows(problem.integer("n"), 1, 0, [&](std::int64_t i, Results& out) {
              out.push(start + constant(static_cast<double>(i)) * step);
            });
          },
  };
}

}  // namespace

std::vector<Op> range_ops() { return {arange()}; }

}  // namespace halfcheck
