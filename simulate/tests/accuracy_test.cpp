#include "twinrank/simulate/accuracy.h"

#include <array>
#include <cmath>

#include "support/arrays.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::test {
namespace {

using simulate::Accuracy;
using simulate::ClusterFit;
using simulate::LeaveOut;
using testing::HasSubstr;

/// All-reduce timings from 1 KiB to 1 GiB, each `slowdown` times the preset's prediction.
std::vector<Timing> slowed_timings(const char* preset, int ranks, double slowdown,
                                   const char* site = "") {
  std::vector<Timing> timings;
  for (std::int64_t size_bytes = 1 << 10; size_bytes <= 1 << 30; size_bytes *= 32) {
    const CollectiveRun run{Collective::all_reduce, ranks, 0, size_bytes};
    const double seconds = simulate::predict(run, data::find_cluster(preset)).seconds;
    timings.push_back({run, slowdown * seconds, site, preset, "t.csv:2"});
  }
  return timings;
}

std::vector<Timing> concatenated(std::vector<Timing> first, const std::vector<Timing>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(Accuracy, GivesPercentilesOfTheAbsoluteError) {
  std::vector<Timing> timings = slowed_timings("dgx-h100", 8, 1);
  const std::array errors = {0.4, -0.1, 0.0, -0.3, 0.2};
  for (std::size_t i = 0; i < errors.size(); ++i) timings.at(i).seconds /= 1 + errors.at(i);
  const Accuracy accuracy(timings, data::find_cluster("dgx-h100"));
  // The sorted errors are 0, 10, 20, 30 and 40%. The 90th percentile is at index 0.9 * 4 = 3.6.
  EXPECT_NEAR(accuracy.median_error_percent(), 20, 1e-9);
  EXPECT_NEAR(accuracy.p90_error_percent(), 36, 1e-9);
  EXPECT_THAT(accuracy.text(), testing::AllOf(HasSubstr("dgx-h100 all-reduce on 8 ranks"),
                                              HasSubstr("-30.0%"), HasSubstr("36.0%")));
  EXPECT_THAT(accuracy.summary_text(), testing::Not(HasSubstr("-30.0%")));
  EXPECT_THAT(accuracy.json(), HasSubstr(R"("count":5,"median_error_percent":)"));
}

TEST(Accuracy, PredictsEachTimingOnTheClusterThatItNames) {
  const std::vector<Timing> timings =
      concatenated(slowed_timings("dgx-b200", 8, 1), slowed_timings("dgx-a100", 8, 1));
  EXPECT_EQ(Accuracy(timings, data::cluster_presets()).p90_error_percent(), 0);
  EXPECT_GT(Accuracy(timings, data::find_cluster("dgx-a100")).p90_error_percent(), 50);
}

// Doubling one fold's times must change the predictions of the other folds, which are fitted to
// them, and must leave that fold's own predictions exactly as they were.
TEST(Accuracy, CrossValidationNeverFitsToTheFoldThatItPredicts) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  const std::vector<Timing> timings =
      concatenated(slowed_timings("dgx-h100", 8, 1, "a"), slowed_timings("dgx-h100", 16, 1, "b"));
  const std::vector<std::pair<LeaveOut, std::vector<std::size_t>>> first_folds = {
      {LeaveOut::site, {0, 1, 2, 3, 4}},
      {LeaveOut::ranks, {0, 1, 2, 3, 4}},
      {LeaveOut::fifth, {0, 5}}};
  for (const auto& [leave_out, fold] : first_folds) {
    std::vector<Timing> changed = timings;
    for (const std::size_t i : fold) changed[i].seconds *= 2;
    const Accuracy original(timings, cluster, {leave_out});
    const Accuracy doubled(changed, cluster, {leave_out});
    for (const std::size_t i : fold)
      EXPECT_EQ(doubled.predicted_seconds(i), original.predicted_seconds(i));
    EXPECT_NE(doubled.predicted_seconds(6), original.predicted_seconds(6));
  }
}

TEST(Accuracy, CrossValidationForgetsTheClustersEarlierFit) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  const std::vector<Timing> one_site = slowed_timings("dgx-h100", 8, 1, "a");
  EXPECT_EQ(Accuracy(one_site, cluster, {LeaveOut::site}).predicted_seconds(0),
            simulate::predict(one_site[0].run, simulate::without_calibration(cluster)).seconds);
}

TEST(Accuracy, RefusesTimingsThatItCannotUse) {
  const auto expect_refusal = [](const std::vector<Timing>& timings,
                                 std::optional<LeaveOut> leave_out, const char* message) {
    EXPECT_THAT([&] { return Accuracy(timings, data::cluster_presets(), {leave_out}); },
                throws_saying<InputError>(message));
  };
  const GemmRun gemm{DType::bfloat16, 64, 64, 64};
  expect_refusal({}, {}, "no timings");
  expect_refusal({{gemm, 1, "", "", "t.csv:2"}}, {}, "t.csv:2: the timing names no cluster");
  expect_refusal({{gemm, 1, "", "dgx-h10", "t.csv:2"}}, {}, "t.csv:2: unknown cluster 'dgx-h10'");
  expect_refusal({{gemm, 0, "", "dgx-h100", "t.csv:2"}}, {}, "t.csv:2: the time is 0 s");
  expect_refusal({{gemm, 1, "", "dgx-h100"}}, LeaveOut::site, "no site to leave out");
  expect_refusal({{gemm, 1, "", "dgx-h100"}}, LeaveOut::ranks, "no ranks to leave out");
}

TEST(ClusterFit, ReportsTheErrorBeforeAndAfter) {
  const ClusterFit fit(data::find_cluster("dgx-h100"),
                       std::array{slowed_timings("dgx-h100", 8, 1.25)});
  const auto median_of = [](const std::optional<Accuracy>& accuracy) {
    return accuracy ? accuracy->median_error_percent() : NAN;
  };
  // The preset predicts 1 / 1.25 of each time, which is 20% too fast.
  EXPECT_NEAR(median_of(fit.before()), 20, 1e-9);
  EXPECT_LT(median_of(fit.after()), 5);
  EXPECT_THAT(fit.text(), testing::AllOf(HasSubstr("to 5 timings"), HasSubstr("nvlink.hop_time")));
  EXPECT_THAT(fit.json(), HasSubstr(R"("key":"nvlink.hop_time")"));
}

TEST(ClusterFit, UsesOtherClustersTimingsOnlyThroughSharedHardware) {
  const Cluster& h200 = data::find_cluster("dgx-h200");
  const ClusterFit fit(h200,
                       std::array{concatenated(slowed_timings("dgx-h100", 8, 1.5),
                                               slowed_timings("dgx-a100", 8, 1))},
                       {.other_clusters = data::cluster_presets()});
  EXPECT_FALSE(fit.after());
  EXPECT_THAT(fit.text(), HasSubstr("same GPU architecture"));
  const CollectiveRun run{Collective::all_reduce, 8, 0, 1 << 30};
  EXPECT_GT(simulate::predict(run, fit.cluster()).seconds,
            1.25 * simulate::predict(run, h200).seconds);
}

TEST(ClusterFit, RefusesAFitThatExplainsNothing) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  // These times are as if seconds had been read as microseconds.
  EXPECT_THAT([&] { return ClusterFit(cluster, std::array{slowed_timings("dgx-h100", 8, 1e-6)}); },
              throws_saying<InputError>("still off by", "microseconds"));
  EXPECT_THAT([&] { return ClusterFit(cluster, {}); }, throws_saying<InputError>("no timings"));
}

}  // namespace
}  // namespace twinrank::test
