// Tests of saving a trace with `estimate --save-trace T`, and of estimating from it with
// `estimate T`. A trace lists every rank's kernels and messages, without values or times. To
// "price" a trace is to predict those times on one cluster.

#include <fstream>

#include "command_fixture.h"
#include "twinrank/core/ops.h"
#include "twinrank/data/traces.h"

namespace twinrank::test {
namespace {

constexpr const char* kSkewedMoe = "estimate moe --world 32 --set dp=2 skew=0.5 dtype=bfloat16";

TEST_F(Command, ASavedTraceGivesTheSameEstimateAsTheAlgorithmOnAnyCluster) {
  const std::string moe = kSkewedMoe;
  EXPECT_EQ(json_of(moe + " --cluster dgx-h100 --save-trace moe.trace")["saved_trace"],
            "moe.trace");
  EXPECT_EQ(json_of("estimate moe.trace --cluster aws-p5"), json_of(moe + " --cluster aws-p5"));
  EXPECT_EQ(twinrank("estimate moe.trace --cluster dgx-a100").out,
            twinrank(moe + " --cluster dgx-a100").out);
}

TEST_F(Command, SavesTheSameTraceWithAnyClusterOrNone) {
  const std::string moe = kSkewedMoe;
  json_of(moe + " --cluster dgx-h100 --save-trace priced");
  EXPECT_FALSE(json_of(moe + " --save-trace unpriced").contains("time_us"));
  EXPECT_EQ(contents_of(path("priced")), contents_of(path("unpriced")));
  EXPECT_TRUE(json_of("estimate unpriced --cluster dgx-h100").contains("time_us"));
}

TEST_F(Command, RefusesADamagedTraceAndFlagsThatConflictWithATrace) {
  json_of(std::string(kSkewedMoe) + " --save-trace moe.trace");
  const std::string whole = contents_of(path("moe.trace"));
  std::ofstream(path("cut.trace"), std::ios::binary) << whole.substr(0, whole.size() / 2);
  expect_refusal("estimate cut.trace --cluster dgx-h100", {"cut.trace", "damaged"});
  expect_refusal("estimate absent.trace --cluster dgx-h100", {"absent.trace", "No such file"});
  expect_refusal("estimate moee --world 8 --cluster dgx-h100", {"did you mean 'moe'"});
  expect_refusal("estimate moe.trace --cluster dgx-h100 --world 8", {"leave out --world"});
  expect_refusal("estimate moe.trace", {"--cluster"});
  expect_refusal("estimate moe.trace --cluster dgx-h100 --trace moe.trace",
                 {"over the saved trace"});
  expect_refusal("estimate moe --world 8 --cluster dgx-h100 --trace t --save-trace t",
                 {"same file"});
  EXPECT_EQ(contents_of(path("moe.trace")), whole);
}

TEST_F(Command, ReportsASavedDeadlockAsAFault) {
  // Each of two ranks sends to the other and never receives. Sends are not buffered, so both hang.
  const Algorithm only_sends{.describe = [](const Rank& rank, const Parameters&, const Tensors&) {
    const Send to_other_rank{.peer = 1 - rank.index(), .tensor = rank.zeros({DType::float32, {4}})};
    rank.world().exchange({to_other_rank}, /*receives=*/{});
    return Tensors{};
  }};
  data::write_trace(path("hang.trace"), record_trace(only_sends, {.world_size = 2}));
  const Outcome outcome = twinrank("estimate hang.trace --cluster dgx-h100");
  EXPECT_EQ(outcome.status, kDiffersOrFaulty);
  EXPECT_THAT(outcome.err, testing::HasSubstr("cycle 0 -> 1 -> 0"));
}

}  // namespace
}  // namespace twinrank::test
