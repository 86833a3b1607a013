#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "device/architectures.hpp"
#include "emulator/emulator.hpp"
#include "subjects/subjects.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

std::vector<double> run(Subject& subject, const std::string& id, std::uint64_t schedule_seed = 0) {
  return subject.run(generate(Case::parse(id), 1), schedule_seed).at("out").values();
}

class Builtin : public testing::Test {
 protected:
  std::unique_ptr<Device> device = make_emulator();
  std::unique_ptr<Subject> builtin = make_builtin_subject(*device);
  std::unique_ptr<Subject> host = make_host_subject();
};

// The host runs the plain serial shuffle, on Random123's Philox.
TEST_F(Builtin, RandpermEqualsTheSerialShuffle) {
  for (const std::string settings :
       {"n=1,count=2", "n=4,count=100,seed=-5", "n=3001,count=3,seed=8589934593"}) {
    const std::string id = "randperm/f32/valid/" + settings;
    EXPECT_EQ(run(*builtin, id), run(*host, id)) << id;
  }
}

TEST_F(Builtin, RandpermStopsAtTheDtypesLimit) {
  std::vector<double> all(257);
  std::iota(all.begin(), all.end(), 0);
  for (Subject* subject : {builtin.get(), host.get()}) {
    EXPECT_TRUE(std::ranges::is_permutation(run(*subject, "randperm/bf16/limit/n=257"), all));
    for (const std::string past :
         {"bf16/limit/n=258", "f16/limit/n=2050", "f32/limit/n=16777218"}) {
      EXPECT_THROW(run(*subject, "randperm/" + past), Refusal) << past;
    }
  }
}

// In f32, where a change in the order of additions would show.
TEST_F(Builtin, SumsDoNotDependOnScheduling) {
  for (const std::string id :
       {"embedding_backward/f32/normal/vocab=3,dim=5,n=5000",
        "embedding_bag_backward/f32/normal/vocab=300,dim=8,n=5000,bags=70",
        "index_add/f32/normal/rows=70000,cols=1,n=5000", "dot/f32/normal/n=50001"}) {
    EXPECT_EQ(run(*builtin, id, 1), run(*builtin, id, 2)) << id;
  }
}

TEST(BuiltinKernels, RunOnEachArchitectureOrSayWhyNot) {
  const Problem problem = generate(Case::parse("sum/f16/ones/rows=1,cols=300"), 1);
  std::vector<int> refused;
  for (const Architecture& architecture : architectures) {
    const auto device = make_emulator({.arch = architecture.number});
    const auto builtin = make_builtin_subject(*device);
    try {
      builtin->fit(problem);
      EXPECT_EQ(builtin->run(problem, 0).at("out").at(0), 300 * problem.input("x").at(0));
    } catch (const Unsupported& why) {
      EXPECT_THAT(why.what(), testing::HasSubstr("need sm_80 or newer"));
      refused.push_back(architecture.number);
    }
  }
  EXPECT_EQ(refused, std::vector{75});
}

}  // namespace
}  // namespace halfcheck
