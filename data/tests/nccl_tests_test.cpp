// Tests the readers of nccl-tests' JSON output, and of text logs with part of the list of devices.

#include <cstdlib>

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/data/timings.h"

namespace twinrank::test {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;

data::TimingFile read_log(const std::string& text, const data::LogFacts& facts = {}) {
  const TemporaryFolder folder;
  std::ofstream(folder / "log") << text;
  return data::read_timings(folder / "log", facts);
}

/// The first timing's run, as "all-reduce 2 x 8".
std::string launch_of(const data::TimingFile& file) {
  const auto& run = std::get<CollectiveRun>(file.timings.at(0).run);
  return fmt::format("{} {} x {}", to_string(run.collective), run.ranks / run.ranks_per_node,
                     run.ranks_per_node);
}

/// An all-reduce with algbw = 100 GB/s on `ranks` ranks, of which `listed` are in the log. A
/// negative entry stands for an ellipsis.
std::string excerpt(const std::vector<int>& listed, int ranks, int per_node) {
  std::string log = "# Collective test starting: all_reduce_perf_mpi\n";
  for (const int rank : listed) {
    log += rank < 0 ? "# ...\n"
                    : fmt::format("# Rank {} Group 0 Pid 1 on host{} device {} [0x1b] H100\n", rank,
                                  rank / per_node, rank % per_node);
  }
  return log + "# size count type redop root time algbw busbw #wrong\n" +
         fmt::format("1000000 250000 float sum -1 10.0 100.00 {:.2f} 0\n",
                     200.0 * (ranks - 1) / ranks);
}

TEST(NcclLog, MayComeFromAProgramWithASuffix) {
  const data::TimingFile file = read_log(excerpt({0, 1, 2, 3}, 4, 2));
  EXPECT_EQ(launch_of(file), "all-reduce 2 x 2");
  EXPECT_THAT(file.notes, IsEmpty());
}

TEST(NcclExcerpt, GivesTheOnlyLaunchThatFitsIt) {
  for (const std::vector<int>& listed : std::vector<std::vector<int>>{
           {0, 1, 2, 3, 4}, {0, 1, 2, 3, 4, 5, 6, 7}, {0, 1, 2, 3, -1, 27, 28}, {27, 28, 29, 30}}) {
    const data::TimingFile file = read_log(excerpt(listed, 32, 4));
    EXPECT_EQ(launch_of(file), "all-reduce 8 x 4");
    EXPECT_THAT(file.notes, ElementsAre(HasSubstr("show 8 x 4 ranks")));
  }
}

// Each of these would fit nodes of another size, or ranks that are dealt to the nodes in turn.
TEST(NcclExcerpt, ThatSeveralLaunchesFitNeedsTheFlags) {
  for (const std::vector<int>& listed : std::vector<std::vector<int>>{
           {31}, {0}, {0, 1, 2, 3}, {0, 1, 2, 3, 28, 29, 30, 31}, {3, 4}, {0, 3, 4}}) {
    const std::string log = excerpt(listed, 32, 4);
    EXPECT_THAT([&] { read_log(log); },
                throws_saying<InputError>("of its 32 ranks", "--nodes", "--ranks-per-node"));
    const data::TimingFile file = read_log(log, {.nodes = 8, .ranks_per_node = 4});
    EXPECT_EQ(launch_of(file), "all-reduce 8 x 4");
    EXPECT_THAT(file.notes, IsEmpty());
  }
  // At this bandwidth, the printed digits do not tell 1,024 ranks from 1,028.
  const std::string large = excerpt({0, 1, 2, 3, 4}, 1024, 4);
  EXPECT_THAT([&] { read_log(large); }, throws_saying<InputError>("or more ranks"));
}

TEST(NcclExcerpt, IsCheckedAgainstTheFlags) {
  const std::string log = excerpt({31}, 32, 4);
  const auto with_too_few_ranks = [&] { read_log(log, {.nodes = 2, .ranks_per_node = 8}); };
  EXPECT_THAT(with_too_few_ranks, throws_saying<InputError>("lists rank 31", "only 16 ranks"));
  EXPECT_THAT(read_log(log, {.nodes = 8, .ranks_per_node = 8}).notes,
              ElementsAre(HasSubstr("64 ranks, but the bus bandwidth is that of 32 or fewer")));
}

TEST(NcclExcerpt, EndsAtAnEllipsisOnlyIfTheRowsSaySo) {
  EXPECT_EQ(launch_of(read_log(excerpt({0, 1, 2, 3, -1}, 4, 2))), "all-reduce 2 x 2");
  // A broadcast's busbw equals its algbw on any number of ranks.
  const std::string broadcast = R"(# Collective test starting: broadcast_perf
# Rank 0 Group 0 Pid 1 on alpha device 0 [0x1b] H100
# Rank 1 Group 0 Pid 2 on alpha device 1 [0x1c] H100
[...]
1000000 250000 float none 0 10.0 100.00 100.00 0 10.0 100.00 100.00 0
)";
  EXPECT_THAT([&] { read_log(broadcast); }, throws_saying<InputError>("ellipsis", "--nodes"));
}

TEST(NcclExcerpt, MayHaveNoBreakSpaces) {
  std::string log;
  for (const char each : excerpt({0, 1}, 2, 2)) log += each == ' ' ? "\u00a0" : std::string{each};
  EXPECT_EQ(launch_of(read_log(log)), "all-reduce 1 x 2");
}

TEST(NcclLog, OfOneRankIsUnusable) {
  EXPECT_THAT(read_log(excerpt({0}, 1, 1)).notes, ElementsAre(HasSubstr("has one rank")));
}

/// Two processes of four GPUs. The rows are: good, unchecked, of size 0, wrong, and with no time.
constexpr std::string_view kNcclJson = R"({"version":3,
"args":["/opt/build/reduce_scatter_perf_mpi","-g","2"],"env":["TOKEN=secret"],"nccl_version":22606,
"config":{"nthreads":2,"ngpus":2,"devices":[
 {"rank":0,"group":0,"hostname":"alpha","device_info":"NVIDIA H100"},
 {"rank":4,"group":0,"hostname":"beta","device_info":"NVIDIA H100"}]},
"results":[
 {"size":1000,"out_of_place":{"time":12.5,"alg_bw":0.08,"bus_bw":0.07,"nwrong":0.000000},
  "in_place":{"time":99.0,"alg_bw":0.01,"bus_bw":0.01,"nwrong":0.000000}},
 {"size":8000000,"out_of_place":{"time":100.0,"alg_bw":80.0,"bus_bw":70.0,"nwrong":null}},
 {"size":0,"out_of_place":{"time":0.1,"alg_bw":0.0,"bus_bw":0.0,"nwrong":0.0}},
 {"size":64,"out_of_place":{"time":9.0,"alg_bw":0.0,"bus_bw":0.0,"nwrong":3.0}},
 {"size":64,"out_of_place":{"time":"nan","alg_bw":"nan","bus_bw":"nan","nwrong":0.0}}],
"errors":[""]})";

std::string nccl_json_with(std::string_view before, std::string_view after) {
  std::string json(kNcclJson);
  return json.replace(json.find(before), before.size(), after);
}

TEST(NcclJson, GivesTheOutOfPlaceTimesOfEveryRankOfEachProcess) {
  const data::TimingFile file = read_log(std::string(kNcclJson));
  EXPECT_EQ(launch_of(file), "reduce-scatter 2 x 4");
  ASSERT_EQ(file.timings.size(), 2);
  EXPECT_DOUBLE_EQ(file.timings[0].seconds, 12.5e-6);
  EXPECT_EQ(std::get<CollectiveRun>(file.timings[1].run).size_bytes, 8'000'000);
  EXPECT_THAT(file.timings[1].place, EndsWith("log:results[1]"));
  EXPECT_THAT(file.notes, ElementsAre(HasSubstr("1 rows with wrong results and 1 that are cut")));
  EXPECT_EQ(file.gpu_name, "NVIDIA H100");
}

TEST(NcclJson, SaysWhyATestIsUnusable) {
  for (const auto& [json, reason] : std::vector<std::pair<std::string, std::string>>{
           {nccl_json_with(R"("time":12.5)", R"("cpu_time":12.5)"), "CPU time"},
           {nccl_json_with(R"(4,"group":0)", R"(4,"group":1)"), "split into groups"},
           {nccl_json_with("reduce_scatter", "alltoallv"), "no collective 'alltoallv_perf_mpi'"},
           {"# Our run\n" + std::string(kNcclJson), "text comes before the JSON"},
           {R"({"nccl_version":22606,"errors":["no NIC"]})", "the test failed: 'no NIC'"}}) {
    const data::TimingFile file = read_log(json);
    EXPECT_THAT(file.timings, IsEmpty());
    EXPECT_THAT(file.notes, ElementsAre(HasSubstr(reason)));
  }
}

TEST(NcclJson, IsRefusedWithThePlaceAndTheValue) {
  const auto reading = [](const std::string& json) { return [=] { read_log(json); }; };
  EXPECT_THAT(reading(nccl_json_with("100.0", "-1")),
              throws_saying<InputError>("log:results[1]: 'time' is -1"));
  EXPECT_THAT(reading(nccl_json_with("100.0", "1e999")), throws_saying<InputError>("too large"));
  EXPECT_THAT(reading(nccl_json_with(R"("ngpus":2)", R"("ngpus":500000)")),
              throws_saying<InputError>("2 processes of 1000000 ranks", "limit"));
  EXPECT_THAT(reading(std::string(kNcclJson.substr(0, 300))),
              throws_saying<InputError>("cut short", "text output"));
  EXPECT_THAT(reading(nccl_json_with("[\"\"]", std::string(100, '['))),
              throws_saying<InputError>("nests more than"));
  EXPECT_THAT(reading(std::string(kNcclJson) + std::string(32 << 20, ' ')),
              throws_saying<InputError>("the limit is 32 MiB"));
  EXPECT_THAT(reading(nccl_json_with("secret", "secret\t")),
              testing::ThrowsMessage<InputError>(
                  testing::AllOf(HasSubstr("log:2: the JSON is not valid at column 76"),
                                 testing::Not(HasSubstr("secret")))));
}

TEST(NcclLog, MayHaveEachLineWrappedInJson) {
  const std::string log = R"({"log":" 8 2 float sum -1 9.0 0.0 0.0 0 9.0 0.0 0.0 0 "})";
  EXPECT_EQ(launch_of(read_log(log, {Collective::all_reduce, 2, 8})), "all-reduce 2 x 8");
}

// These logs lie beside the folder of published timings.
TEST(PublishedNcclLogs, AreRead) {
  const char* measured = std::getenv("TWINRANK_MEASURED");
  const auto logs = std::filesystem::path(measured == nullptr ? "" : measured) / "../programs/logs";
  if (measured == nullptr || !std::filesystem::exists(logs)) {
    GTEST_SKIP() << "TWINRANK_MEASURED names no folder with ../programs/logs";
  }
  const data::TimingFile json = data::read_timings(logs / "h100-all-gather.json");
  EXPECT_EQ(launch_of(json), "all-gather 2 x 4");
  EXPECT_EQ(json.timings.size(), 11);
  EXPECT_THAT(json.notes, IsEmpty());

  const auto last_rank = logs / "gb200-last-rank-only.log";
  EXPECT_THAT([&] { data::read_timings(last_rank); },
              throws_saying<InputError>("only 1 of its 72 ranks", "--nodes", "--collective"));
  const data::TimingFile with_flags =
      data::read_timings(last_rank, {Collective::all_reduce, 18, 4});
  EXPECT_EQ(launch_of(with_flags), "all-reduce 18 x 4");
  EXPECT_THAT(with_flags.notes, IsEmpty());
}

}  // namespace
}  // namespace twinrank::test
