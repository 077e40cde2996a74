// Tests the reports of the cost model's error: percentiles, cross-validation, and the fit of one
// cluster. The "measured" timings are the model's own predictions times a known factor, so the
// expected errors are known exactly.

#include "twinrank/simulate/accuracy.h"

#include <array>
#include <cmath>

#include "support/arrays.h"
#include "twinrank/core/internal/cluster_settings.h"
#include "twinrank/core/internal/timing_extension.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/calibration.h"

namespace twinrank::test {
namespace {

using simulate::Accuracy;
using simulate::ClusterFit;
using simulate::LeaveOut;
using testing::HasSubstr;

/// Five all-reduce timings from 1 KiB to 1 GiB, each `slowdown` times the preset's prediction.
/// `site` names the installation that is supposed to have measured them.
std::vector<Timing> slowed_timings(const char* preset, int ranks, double slowdown,
                                   const char* site = "") {
  std::vector<Timing> timings;
  for (std::int64_t size_bytes = 1 << 10; size_bytes <= 1 << 30; size_bytes *= 32) {
    const CollectiveRun run{
        .collective = Collective::all_reduce, .ranks = ranks, .size_bytes = size_bytes};
    const double seconds = simulate::predict(run, data::find_cluster(preset)).seconds;
    timings.push_back({.run = run,
                       .seconds = slowdown * seconds,
                       .site = site,
                       .cluster = preset,
                       .place = "t.csv:2"});
  }
  return timings;
}

std::vector<Timing> concatenated(std::vector<Timing> first, const std::vector<Timing>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(Accuracy, GivesPercentilesOfTheAbsoluteError) {
  std::vector<Timing> timings = slowed_timings("dgx-h100", /*ranks=*/8, /*slowdown=*/1);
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
      concatenated(slowed_timings("dgx-b200", /*ranks=*/8, /*slowdown=*/1),
                   slowed_timings("dgx-a100", /*ranks=*/8, /*slowdown=*/1));
  EXPECT_EQ(Accuracy(timings, data::cluster_presets()).p90_error_percent(), 0);
  EXPECT_GT(Accuracy(timings, data::find_cluster("dgx-a100")).p90_error_percent(), 50);
}

// Doubling one fold's times must change the predictions of the other folds, which are fitted to
// them, and must leave that fold's own predictions exactly as they were.
TEST(Accuracy, CrossValidationNeverFitsToTheFoldThatItPredicts) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  const std::vector<Timing> timings =
      concatenated(slowed_timings("dgx-h100", /*ranks=*/8, /*slowdown=*/1, "a"),
                   slowed_timings("dgx-h100", /*ranks=*/16, /*slowdown=*/1, "b"));
  // Each way of dividing the timings into folds, with the indices of the first fold's timings.
  // Timing 6 is in none of those folds.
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
  const std::vector<Timing> one_site = slowed_timings("dgx-h100", /*ranks=*/8, /*slowdown=*/1, "a");
  // Leaving out the only site leaves nothing to fit to, so the prediction must be the uncalibrated
  // one.
  EXPECT_EQ(Accuracy(one_site, cluster, {LeaveOut::site}).predicted_seconds(0),
            simulate::predict(one_site[0].run, simulate::without_calibration(cluster)).seconds);
}

TEST(Accuracy, RefusesTimingsThatItCannotUse) {
  const auto expect_refusal = [](const std::vector<Timing>& timings,
                                 std::optional<LeaveOut> leave_out, const char* message) {
    EXPECT_THAT([&] { return Accuracy(timings, data::cluster_presets(), {leave_out}); },
                throws_saying<InputError>(message));
  };
  const GemmRun gemm{.dtype = DType::bfloat16, .m = 64, .n = 64, .k = 64};
  expect_refusal(/*timings=*/{}, /*leave_out=*/{}, "no timings");
  expect_refusal({{.run = gemm, .seconds = 1, .place = "t.csv:2"}}, /*leave_out=*/{},
                 "t.csv:2: the timing names no cluster");
  expect_refusal({{.run = gemm, .seconds = 1, .cluster = "dgx-h10", .place = "t.csv:2"}},
                 /*leave_out=*/{}, "t.csv:2: unknown cluster 'dgx-h10'");
  expect_refusal({{.run = gemm, .seconds = 0, .cluster = "dgx-h100", .place = "t.csv:2"}},
                 /*leave_out=*/{}, "t.csv:2: the time is 0 s");
  expect_refusal({{.run = gemm, .seconds = 1, .cluster = "dgx-h100"}}, LeaveOut::site,
                 "no site to leave out");
  expect_refusal({{.run = gemm, .seconds = 1, .cluster = "dgx-h100"}}, LeaveOut::ranks,
                 "no rank count to leave out");
}

TEST(ClusterFit, ReportsTheErrorBeforeAndAfter) {
  const ClusterFit fit(data::find_cluster("dgx-h100"),
                       std::array{slowed_timings("dgx-h100", /*ranks=*/8, /*slowdown=*/1.25)});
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
  // No timing is of the H200. It has the H100's architecture, so the slow H100 timings slow it too.
  const Cluster& h200 = data::find_cluster("dgx-h200");
  const ClusterFit fit(
      h200,
      std::array{concatenated(slowed_timings("dgx-h100", /*ranks=*/8, /*slowdown=*/1.5),
                              slowed_timings("dgx-a100", /*ranks=*/8, /*slowdown=*/1))},
      {.other_clusters = data::cluster_presets()});
  EXPECT_FALSE(fit.after());
  EXPECT_THAT(fit.text(), HasSubstr("same GPU architecture"));
  const CollectiveRun run{.collective = Collective::all_reduce, .ranks = 8, .size_bytes = 1 << 30};
  EXPECT_GT(simulate::predict(run, fit.cluster()).seconds,
            1.25 * simulate::predict(run, h200).seconds);
}

TEST(ClusterFit, NamesTheHardwareKeyThatTheTimingsContradict) {
  const Cluster& truth = data::find_cluster("dgx-h100");
  const auto fit_with_nics_declared_at = [&](double share) {
    Cluster declared = truth;
    declared.nic_bytes_per_second *= share;
    return ClusterFit(declared,
                      std::array{slowed_timings("dgx-h100", /*ranks=*/64, /*slowdown=*/1)});
  };
  EXPECT_THAT(fit_with_nics_declared_at(1).warnings(), testing::IsEmpty());
  const ClusterFit too_low = fit_with_nics_declared_at(0.5);
  EXPECT_TRUE(too_low.contradicts_hardware());
  EXPECT_THAT(too_low.text(), HasSubstr("nic_bandwidth or nics_per_node is likely too low"));
  // A fit can explain slow timings, so it only warns of them.
  const ClusterFit too_high = fit_with_nics_declared_at(3);
  EXPECT_FALSE(too_high.contradicts_hardware());
  EXPECT_THAT(too_high.warnings(), testing::Contains(HasSubstr("nic_bandwidth")));
}

TEST(ClusterFit, DoubtsARackWhoseNodesAreSlowerThanNvlink) {
  const Cluster& rack = data::find_cluster("gb200-nvl72");
  const auto warnings = [&](int ranks, double slowdown) {
    return ClusterFit(rack, std::array{slowed_timings("gb200-nvl72", ranks, slowdown)}).warnings();
  };
  const auto names_the_domain = testing::Contains(HasSubstr("nodes_per_nvlink_domain is likely"));
  EXPECT_THAT(warnings(/*ranks=*/8, /*slowdown=*/1.8), names_the_domain);
  EXPECT_THAT(warnings(/*ranks=*/4, /*slowdown=*/1.8), testing::Not(names_the_domain));
  EXPECT_THAT(warnings(/*ranks=*/8, /*slowdown=*/1), testing::IsEmpty());
}

TEST(ClusterFit, SaysWhenNoTimingTestsTheNics) {
  Cluster declared = data::find_cluster("dgx-h100");
  declared.nic_bytes_per_second *= 4;
  const std::vector<Timing> timings = slowed_timings("dgx-h100", /*ranks=*/64, /*slowdown=*/1);
  EXPECT_THAT(ClusterFit(declared, std::array{timings}).warnings(),
              testing::Contains(HasSubstr("nic_bandwidth")));
}

TEST(ClusterFit, KeepsNoErrorForConstantsThatItMovedWithoutTheirTimings) {
  const ClusterFit fit(data::find_cluster("dgx-h100"),
                       std::array{slowed_timings("dgx-h100", /*ranks=*/16, /*slowdown=*/1.5)});
  using enum internal::Family;
  EXPECT_THAT(internal::fit_error_text(fit.cluster(), {gemm, nvlink, network}),
              testing::MatchesRegex("GEMMs 4% .*, NVLink collectives unknown, network collectives "
                                    ".* on only 5 timings"));
}

TEST(ClusterFit, ChoosesTheOnlyAttentionLibraryThatWasTimed) {
  const AttentionRun sizes{DType::bfloat16, 1, 8192, 8192, 32, 8, 128};
  const Timing timing{
      .run = sizes,
      .seconds = 2e-3,
      .extension = std::make_shared<internal::TimingExtension>(internal::TimingExtension{
          internal::LibraryAttentionRun{sizes, 128, internal::AttentionLibrary::fa2}})};
  const ClusterFit fit(data::find_cluster("dgx-h100"), std::array{std::vector{timing}});
  EXPECT_NEAR(simulate::predict(sizes, fit.cluster()).seconds, 2e-3, 1e-4);
}

TEST(ClusterFit, RefusesAFitThatExplainsNothing) {
  const Cluster& cluster = data::find_cluster("dgx-h100");
  // These times are as if seconds had been read as microseconds.
  EXPECT_THAT(
      [&] {
        return ClusterFit(cluster,
                          std::array{slowed_timings("dgx-h100", /*ranks=*/8, /*slowdown=*/1e-6)});
      },
      throws_saying<InputError>("still off by", "microseconds"));
  EXPECT_THAT([&] { return ClusterFit(cluster, /*files=*/{}); },
              throws_saying<InputError>("no timings"));
}

}  // namespace
}  // namespace twinrank::test
