// End-to-end tests of estimate, collective, calibrate and accuracy, and limits on the cost model's
// error against published timings.

#include <fmt/format.h>

#include <filesystem>

#include "command_fixture.h"

namespace twinrank::test {
namespace {

using testing::HasSubstr;

class CostCommand : public Command {};

TEST_F(CostCommand, BreakdownCriticalPathAndTimelineEachAddUpToTheTotal) {
  // Four nodes on two leaf switches, with 4:1 oversubscribed uplinks that become the busiest links.
  std::ofstream(path("ours.toml"))
      << "base = 'dgx-h100'\nnodes_per_leaf = 2\noversubscription = 4\n";
  const nlohmann::json report = json_of(
      "estimate moe --world 32 --cluster ours.toml --set tokens=4096 hidden=4096 skew=0.5 --trace "
      "t.json");
  const double time_us = report.at("time_us");
  const auto number = [&](const char* key) { return report.at(key).get<double>(); };
  EXPECT_NEAR(number("compute_us") + number("exposed_communication_us") + number("idle_us"),
              time_us, 1e-3);

  double path_us = 0;
  for (const nlohmann::json& part : report.at("critical_path"))
    path_us += part.at("time_us").get<double>();
  EXPECT_NEAR(path_us, time_us, 1e-3);
  EXPECT_THAT(report.at("busiest_link").at("name").get<std::string>(), HasSubstr("uplinks"));
  EXPECT_EQ(report.at("solver").at("sharing"), "approximate");

  // In the timeline's Chrome trace format, an "X" event has a start `ts` and a duration `dur`.
  double last_us = 0;
  const nlohmann::json trace = nlohmann::json::parse(contents_of(path("t.json")));
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    if (event.at("ph") == "X")
      last_us = std::max(last_us, event.at("ts").get<double>() + event.at("dur").get<double>());
  }
  EXPECT_NEAR(last_us, time_us, 1e-2);
}

TEST_F(CostCommand, EstimateRoutesTokensAsARoutingLogSays) {
  // Every token goes to experts 0 and 1, so the rank that holds them needs far more memory.
  std::ofstream(path("hot.csv")) << "expert,count\n0,10\n1,10\n";
  const std::string moe = "estimate moe --world 8 --cluster dgx-h100 --set tokens=4096";
  EXPECT_GT(json_of(moe + " --routing hot.csv").at("peak_memory_bytes").get<double>(),
            4 * json_of(moe).at("peak_memory_bytes").get<double>());
  // This log has three experts for each token, which the default top_k does not allow.
  std::ofstream(path("three.csv")) << "expert_0,expert_1,expert_2\n0,1,2\n";
  expect_refusal(moe + " --routing three.csv", {"top_k=3"});
  expect_refusal(moe + " top_k=4 --routing three.csv", {"top_k=3"});
  // The log of the second group names its own ranks.
  std::ofstream(path("second.csv")) << "rank,expert,count\n8,0,5\n8,1,5\n9,0,10\n";
  expect_refusal(moe + " --routing second.csv", {"second.csv", "rank 9 chooses 1 expert in all"});
  expect_refusal(moe + " skew=1 --routing hot.csv", {"leave one out"});
  expect_refusal("estimate all-reduce --world 8 --cluster dgx-h100 --routing hot.csv",
                 {"only to the moe"});
}

TEST_F(CostCommand, CollectiveSweepsAsNcclTestsDoes) {
  const std::string sweep = "collective all_gather_perf --world 16 --cluster dgx-h100 ";
  const nlohmann::json rows = json_of(sweep + "-b 1K -e 1M -f 32").at("rows");
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[2].at("size_bytes"), 1 << 20);
  // For an all-gather on n ranks, nccl-tests defines busbw as algbw * (n - 1) / n.
  EXPECT_DOUBLE_EQ(rows[2].at("busbw_bytes_per_second").get<double>() /
                       rows[2].at("algbw_bytes_per_second").get<double>(),
                   15.0 / 16);
  EXPECT_EQ(json_of(sweep + "-b 1M -e 4M -i 1M").at("rows").size(), 4);
  EXPECT_THAT(twinrank(sweep).out,
              testing::ContainsRegex("predicted, not measured.*algbw +busbw.*extrapolated"));
  expect_refusal(sweep + "-b 1X", {"'1X'", "128M"});
  expect_refusal(sweep + "-b 2G -e 1G", {"swap"});
  expect_refusal(sweep + "--ranks-per-node 9", {"8 GPUs"});
}

TEST_F(CostCommand, CalibrateRefusesTimingsInTheWrongUnit) {
  // The time_us column holds seconds: no network all-reduces 1 GB in 5 ns.
  std::ofstream(path("seconds.csv"))
      << "collective,nodes,ranks_per_node,bytes,time_us\nall-reduce,2,8,1e9,0.005\n";
  expect_refusal("calibrate seconds.csv --cluster dgx-h100 -o ours.toml", {"microseconds"});
}

TEST_F(CostCommand, AFitThatContradictsTheHardwareFailsAndItsFileKeepsTheError) {
  // Two nodes with 8 x 400 Gb/s each cannot exchange these halves in under 5 and 10 ms.
  std::ofstream(path("fast.csv")) << "collective,nodes,ranks_per_node,bytes,time_us\n"
                                     "all-to-all,2,8,5e8,2800\nall-to-all,2,8,1e9,5600\n";
  const auto fit = twinrank("calibrate fast.csv --cluster dgx-h100 -o ours.toml");
  EXPECT_EQ(fit.status, kDiffersOrFaulty);
  EXPECT_THAT(fit.out, HasSubstr("nic_bandwidth or nics_per_node is likely too low"));
  for (const std::string command :
       {"estimate all-reduce --world 16", "collective all-reduce --world 16",
        "plan llama-3-8b --seq 4K --tokens-per-step 64K --max-gpus 16"}) {
    EXPECT_THAT(twinrank(command + " --cluster ours.toml").out,
                testing::ContainsRegex("network collectives (79|8[0-9])%"))
        << command;
  }
}

/// Tests against published timings. These do not ship with twinrank, so the tests are skipped
/// unless the CMake variable TWINRANK_MEASURED names their folder.
class Published : public Command {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(TWINRANK_MEASURED "/collectives.csv"))
      GTEST_SKIP() << "TWINRANK_MEASURED names no folder of timings";
  }

  /// The path of a file of published timings, quoted for the shell and followed by a space.
  static std::string file(const std::string& name) {
    return "'" TWINRANK_MEASURED "'/" + name + " ";
  }
  double median_error_percent(const std::string& arguments) const {
    return json_of("accuracy " + arguments).at("median_error_percent");
  }
};

// A site is one installation whose timings were published. "Unseen" timings are held out of the fit
// that predicts them.
TEST_F(Published, CollectivesOfAnUnseenSite) {
  const nlohmann::json report = json_of("accuracy " + file("collectives.csv") + "--leave-out site");
  EXPECT_LE(report.at("median_error_percent"), 6);
  EXPECT_LE(report.at("p90_error_percent"), 25);
  // The presets were fitted to these rows, so an equal error would mean that nothing was held out.
  EXPECT_GT(report.at("median_error_percent"), median_error_percent(file("collectives.csv")));
}

TEST_F(Published, UnseenGemms) {
  EXPECT_LE(median_error_percent(file("gemm.csv") + "--leave-out fifth"), 7);
}

TEST_F(Published, UnseenAttention) {
  EXPECT_LE(median_error_percent(file("attention.csv") + "--leave-out fifth"), 10);
}

TEST_F(Published, UnseenKernelsOfTraining) {
  EXPECT_LE(median_error_percent(file("gemm-low-precision.csv") + "--leave-out fifth"), 8);
  EXPECT_LE(median_error_percent(file("attention-training.csv") + "--leave-out fifth"), 10);
  EXPECT_LE(median_error_percent(file("experts.csv") + "--leave-out fifth"), 15);
  EXPECT_LE(median_error_percent(file("deepep-one-node.csv") + "--leave-out fifth"), 15);
}

TEST_F(Published, PredictsHundredsOfNodesFromAFitToSixteen) {
  for (const std::string site : {"leonardo", "perlmutter"}) {
    // The first column is the site, and the third the number of nodes.
    const auto select = [&](const std::string& nodes) {
      return fmt::format("awk -F, 'NR == 1 || ($1 ~ /^{}/ && $3 {})' {}", site, nodes,
                         file("large-jobs.csv"));
    };
    in_folder(select("<= 16") + ">few.csv; " + select("> 16") + ">many.csv");
    const nlohmann::json fit =
        json_of("calibrate few.csv -o site.toml --cluster " + file("clusters/" + site + ".toml"));
    EXPECT_TRUE(fit.at("warnings").empty()) << fit.at("warnings");
    const nlohmann::json report = json_of("accuracy many.csv --cluster site.toml");
    EXPECT_LE(report.at("median_error_percent"), 10) << site;
    EXPECT_LE(report.at("p90_error_percent"), 40) << site;
  }
}

TEST_F(Published, ALogOfTwoNvlinkDomainsIsNotTakenForOneRack) {
  if (!std::filesystem::exists(TWINRANK_MEASURED "/../programs/logs"))
    GTEST_SKIP() << "TWINRANK_MEASURED has no folder of logs beside it";
  const std::string log = file("../programs/logs/gb300-two-domains.log");
  for (const char* preset : {"gb200-nvl72", "gb300-nvl72"}) {
    EXPECT_THAT(twinrank("calibrate " + log + "--cluster " + preset).out,
                HasSubstr("nodes_per_nvlink_domain is likely wrong"));
  }
  std::ofstream(path("apart.toml")) << "base = 'gb300-nvl72'\nnodes_per_nvlink_domain = 1\n";
  EXPECT_TRUE(json_of("calibrate " + log + "--cluster apart.toml").at("warnings").empty());
}

TEST_F(Published, PredictsSixteenNodesFromAFitToFour) {
  const std::string site = file("one-site-1-to-16-nodes.csv");
  // The fourth column is the number of nodes.
  in_folder("awk -F, 'NR == 1 || $4 <= 4' " + site + ">few.csv; awk -F, 'NR == 1 || $4 > 4' " +
            site + ">many.csv");
  json_of("calibrate few.csv --cluster dgx-a100 -o site.toml");
  EXPECT_LE(median_error_percent("many.csv --cluster site.toml"), 15);
}

TEST_F(Published, RefittingReproducesAPreset) {
  const std::string all = file("collectives.csv") + file("gemm.csv") + file("attention.csv");
  json_of("calibrate " + all + "--afresh --cluster dgx-h200 -o dgx-h200.toml");
  const nlohmann::json shipped =
      json_of("accuracy " + file("attention.csv") + "--cluster dgx-h200");
  EXPECT_NEAR(median_error_percent(file("attention.csv") + "--cluster dgx-h200.toml"),
              shipped.at("median_error_percent").get<double>(), 0.1);
  const std::string sweep = "collective all-reduce --world 64 --cluster dgx-h200";
  const nlohmann::json preset = json_of(sweep).at("rows");
  const nlohmann::json refitted = json_of(sweep + ".toml").at("rows");
  for (std::size_t i = 0; i < preset.size(); ++i) {
    EXPECT_NEAR(refitted[i].at("time_us").get<double>() / preset[i].at("time_us").get<double>(), 1,
                0.01);
  }
}

TEST_F(Published, EveryNcclTestsLogIsReadOrRefusedWithARemedy) {
  // Each log's file name starts with a two-digit number. `count` is the number of timings read.
  const auto calibrating = [](const std::string& number, const std::string& flags = "") {
    return "calibrate " + file("nccl-tests-logs/" + number + "-*") + "--cluster dgx-h100 " + flags;
  };
  for (const char* log : {"05", "07"}) EXPECT_GE(json_of(calibrating(log)).at("count"), 5) << log;
  // Log 06 is of a degraded cluster, which no fit explains.
  EXPECT_EQ(json_of(calibrating("06"), /*status=*/1).at("count"), 10);
  // These logs do not say which collective they timed.
  const Named<std::string> unnamed = {{"01", "all-to-all"}, {"02", "broadcast"},
                                      {"03", "all-reduce"}, {"04", "all-reduce"},
                                      {"09", "all-gather"}, {"11", "all-reduce"}};
  for (const auto& [log, collective] : unnamed) {
    expect_refusal(calibrating(log), {"--collective", collective});
    EXPECT_GE(json_of(calibrating(log, "--collective " + collective)).at("count"), 20) << log;
  }
  // Log 08 is of a test that failed, and log 10 does not list its devices.
  expect_refusal(calibrating("08"), {"the test failed"});
  expect_refusal(calibrating("10"), {"--nodes"});
  EXPECT_EQ(json_of(calibrating("10", "--collective all-reduce --nodes 2 --ranks-per-node 8"))
                .at("count"),
            16);
}

}  // namespace
}  // namespace twinrank::test
