// Tests the readers of users' measurements, on untidy input: nccl-tests logs, CSV files of timings
// and MoE routing logs.

#include "twinrank/data/timings.h"

#include <cmath>

#include "support/arrays.h"
#include "support/temporary_folder.h"

namespace twinrank::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

data::TimingFile timings_in(const std::string& text, const data::LogFacts& facts = {}) {
  const TemporaryFolder folder;
  std::ofstream(folder / "t") << text;
  return data::read_timings(folder / "t", facts);
}

/// Each timing as "COLLECTIVE RANKS/RANKS_PER_NODE BYTES TIME", with the time in units of 0.1 us.
std::vector<std::string> rows_of(const data::TimingFile& file) {
  std::vector<std::string> rows;
  for (const Timing& timing : file.timings) {
    const auto& run = std::get<CollectiveRun>(timing.run);
    rows.push_back((testing::Message()
                    << to_string(run.collective) << ' ' << run.ranks << '/' << run.ranks_per_node
                    << ' ' << run.size_bytes << ' ' << std::llround(timing.seconds * 1e7))
                       .GetString());
  }
  return rows;
}

/// Two ranks on each of two hosts. Open MPI's tag has landed inside rank 1's host name.
constexpr const char* kDevices = R"(# nThread 1 nGpus 1 minBytes 8 maxBytes 2048
#  Rank  0 Group  0 Pid 1 on alpha device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
[1,0]<stdout>:#  Rank  1 Group  0 Pid 2 on al[1,0]<stdout>:pha device  1 [0000:1c:00] NVIDIA H100 80GB HBM3
#  Rank  2 Group  0 Pid 3 on beta device  0 [0000:1b:00] NVIDIA H100 80GB HBM3
#  Rank  3 Group  0 Pid 4 on beta device  1 [0000:1c:00] NVIDIA H100 80GB HBM3
)";
constexpr const char* kHeader =
    "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";

// In order, the rows are: a size of 0, NCCL's own output, a row behind a launcher's prefix, a row
// whose results were not checked, a row with 7 wrong values, and a row that is cut short. The
// second test in the log fails before it prints a row.
TEST(NcclLog, IsReadThroughPrefixesAndNoise) {
  const data::TimingFile file = timings_in(
      std::string("# Collective test starting: all_gather_perf\n") + kDevices + kHeader + R"(
     0    0 float none -1   0.1 0.00 0.00 0  0.1 0.00 0.00 0
alpha:1:1 [0] NCCL INFO 2 4 channels
 0: 1024  64 float none -1  35.5 0.03 0.02 0 34.0 0.03 0.02 0
  2048  128 float none -1 1.7e+07 0.00 0.00 N/A 34.0 0.03 0.02 N/A
  4096  256 float none -1  36.0 0.11 0.08 7 34.0 0.03 0.02 0
  8192  512 float none -1  3
# Collective test starting: alltoall_perf
alpha: Test NCCL failure common.cu:401 'remote process exited'
)");
  EXPECT_THAT(rows_of(file),
              ElementsAre("all-gather 4/2 1024 355", "all-gather 4/2 2048 170000000"));
  EXPECT_THAT(file.notes,
              ElementsAre(HasSubstr("1 rows with wrong results and 1 that are cut short"),
                          HasSubstr("remote process exited")));
  EXPECT_EQ(file.gpu_name, "NVIDIA H100 80GB HBM3");
}

// Older logs do not name the collective. Here busbw / algbw is 1.5, which for P = 4 ranks is an
// all-reduce's 2(P - 1) / P.
TEST(NcclLog, InAnOlderFormatNeedsTheCollectiveFlag) {
  for (const char* table :
       {"# size count type redop time algbw busbw error\n 1024 256 float sum 12.5 80.0 120.0 "
        "1e-07\n",
        "# size count type redop time algbw busbw error\n 1024 256 float     12.5 80.0 120.0 N/A\n",
        "# size count type root time algbw busbw error\n 1024 256 float 0 12.5 80.0 120.0 N/A\n"}) {
    const std::string log = std::string(kDevices) + table;
    EXPECT_THAT([&] { timings_in(log); },
                throws_saying<InputError>("--collective", "matches all-reduce"));
    EXPECT_THAT([&] { timings_in(log, {Collective::all_to_all}); },
                throws_saying<InputError>("not from all-to-all"));
    EXPECT_THAT(rows_of(timings_in(log, {Collective::all_reduce})),
                ElementsAre("all-reduce 4/2 1024 125"));
  }
}

TEST(NcclLog, SurvivesGarbledLines) {
  const std::string start = std::string("# Collective test starting: reduce_perf\r") + kDevices;
  EXPECT_THAT(timings_in(start + "Te[1,0]<stdout>:st NCCL failure \r\n").notes,
              ElementsAre(testing::EndsWith("'Test NCCL failure'")));
  // The first row's size overflows, and the second row's time underflows to 0 seconds.
  const data::TimingFile file =
      timings_in(start + kHeader + std::string(400, '9') + " 2 float sum 0 9.0 0.0 0.0 0\n" +
                 "8 2 float sum 0 1e-320 0.0 0.0 0\n8 2 float sum 0 9.0 0.0 0.0 0\n");
  EXPECT_THAT(rows_of(file), ElementsAre("reduce 4/2 8 90"));
  EXPECT_THAT(file.notes, ElementsAre(HasSubstr("2 that are cut short")));
}

TEST(NcclLog, WithoutADeviceListNeedsTheNodeAndRankCounts) {
  const std::string log = std::string(kHeader) + "8 2 float sum -1 9.0 0.0 0.0 0\n";
  EXPECT_THAT([&] { timings_in(log); },
              throws_saying<InputError>("--nodes", "--ranks-per-node", "--collective"));
  EXPECT_THAT(rows_of(timings_in(
                  log, {.collective = Collective::all_reduce, .nodes = 2, .ranks_per_node = 8})),
              ElementsAre("all-reduce 16/8 8 90"));
  EXPECT_THAT(timings_in("hello").notes, ElementsAre(HasSubstr("neither")));
}

TEST(TimingsCsv, IsReadAsSpreadsheetsSaveIt) {
  const data::TimingFile file = timings_in(
      "\xef\xbb\xbfOur cluster\r\n\r\nSite;Collective;Nodes;Ranks per node;Bytes;Time "
      "(us);\r\n\"a;b\";AllReduce; 2 ;8;1.024E+03;12.5;\r\n;;;;;\r\n");
  EXPECT_THAT(rows_of(file), ElementsAre("all-reduce 16/8 1024 125"));
  EXPECT_EQ(file.timings.at(0).site, "a;b");
  EXPECT_THAT(file.timings.at(0).place, testing::EndsWith("t:4"));
  const twinrank::Run attention = timings_in(
                                      "dtype,batch,q_len,kv_len,heads,kv_heads,head_dim,pass,time_"
                                      "us\nbf16,1,2,3,4,5,6,backward,7")
                                      .timings.at(0)
                                      .run;
  EXPECT_EQ(std::get<AttentionRun>(attention).keys, 3);
  EXPECT_TRUE(std::get<AttentionRun>(attention).backward);
}

TEST(TimingsCsv, MayHaveDecimalCommas) {
  EXPECT_THAT(rows_of(timings_in("collective;nodes;ranks_per_node;bytes;Time (\u00b5s)\r"
                                 "reduce;1;8;1,024E+03;1,200\rreduce;1;8;8,0;12,5")),
              ElementsAre("reduce 8/8 1024 12", "reduce 8/8 8 125"));
}

TEST(TimingsCsv, IgnoresCase) {
  const data::TimingFile file = timings_in("DTYPE\tM\tN\tK\tTIME_US\nFP16\t1\t2\t3\t4\n");
  EXPECT_EQ(std::get<GemmRun>(file.timings.at(0).run).dtype, DType::float16);
}

TEST(TimingsCsv, DoesNotLoseRowsToAnUnclosedQuote) {
  EXPECT_THAT(
      [] { timings_in("dtype,m,n,k,time_us,site\n\nbf16,1,2,3,4,\"ours\nbf16,1,2,3,4,b\n"); },
      throws_saying<InputError>("t:3:", "never closed"));
}

TEST(TimingsCsv, HasALimitOnItsColumns) {
  const std::string commas(5000, ',');
  EXPECT_EQ(timings_in("dtype,m,n,k,time_us" + commas + "\nbf16,1,2,3,4" + commas).timings.size(),
            1U);
  EXPECT_THAT([&] { timings_in("m,k" + commas + "n"); },
              throws_saying<InputError>("more than 1024 columns"));
}

TEST(TimingsCsv, RefusesAmbiguousOrInvalidCells) {
  const auto reading = [](const std::string& row) {
    return [=] { timings_in("dtype,m,n,k,time_us\n" + row); };
  };
  EXPECT_THAT(reading("bfloat16,1,2,3,4,5"), throws_saying<InputError>("t:2: the row has 6 cells"));
  EXPECT_THAT(reading("bfloat16,1,2,3,\"4,500\""),
              throws_saying<InputError>("t:2: time_us is '4,500'"));
  EXPECT_THAT(reading("bf16,1,2,3,1.250\nbf16,1,2,3,\"4,5\""),
              throws_saying<InputError>("t:2: time_us is '1.250'", "comma as in other rows"));
  EXPECT_THAT(reading("bf16,\"1,000\",2,3,4"), throws_saying<InputError>("m is '1,000'"));
  EXPECT_THAT(reading("bf16,1,2,3,1e-320"), throws_saying<InputError>("time_us is '1e-320'"));
  EXPECT_THAT(reading("int32,1,2,3,4"), throws_saying<InputError>("dtype is 'int32'"));
  EXPECT_THAT(reading("bfloat16,1.000,2,3,4"), throws_saying<InputError>("m is '1.000'"));
  EXPECT_THAT(reading("bfloat16,1,2,3"), throws_saying<InputError>("time_us is ''"));
  EXPECT_THAT(reading("# a, comment\n#REF!,1,2,3,4"),
              throws_saying<InputError>("t:3: dtype is '#REF!'"));
  EXPECT_THAT(reading("fp6,1,2,3,4"), throws_saying<InputError>("dtype is 'fp6'"));
  EXPECT_THAT([] { timings_in("dtype,m,n,k,time_ms\nbf16,1,2,3,4"); },
              throws_saying<InputError>("no column 'time_us'"));
}

TEST(RoutingLog, TakesARowPerTokenOrARowPerCount) {
  const auto counts_in = [](const std::string& text) {
    const TemporaryFolder folder;
    std::ofstream(folder / "r.csv") << text;
    return data::read_routing(folder / "r.csv").counts;
  };
  // The first rank sends 2, 1 and 1 tokens to the three experts, and the second sends 0, 0 and 1.
  // An expert of -1 marks a dropped token.
  const Array expected = integers({2, 3}, {2, 1, 1, 0, 0, 1});
  EXPECT_EQ(counts_in("rank,token,expert_0,expert_1\n8,0,0,1\n8,1,2,0\n9,0,2,-1\n"), expected);
  EXPECT_EQ(counts_in("expert,count,rank\n2,1,1\n0,2,0\n1,1,0\n2,1,0\n"), expected);
  EXPECT_EQ(counts_in("expert\n1\n1\n"), integers({1, 2}, {0, 2}));
  EXPECT_THAT([&] { counts_in("expert_0,expert_1\n5,5\n"); },
              throws_saying<InputError>("r.csv:2:", "rank, expert and count"));
  EXPECT_THAT([&] { counts_in("expert,tokens\n1,200\n"); },
              throws_saying<InputError>("'tokens'", "name it count"));
  EXPECT_THAT([&] { counts_in("1,2\n"); }, throws_saying<InputError>("header"));
  EXPECT_THAT([&] { counts_in("expert,count\n0,1e12\n0,1e12\n"); },
              throws_saying<InputError>("r.csv:3:", "2^40"));
  std::string wide = "rank,expert\n";
  for (int rank = 0; rank < 2000; ++rank) wide += std::to_string(rank) + ",0\n";
  EXPECT_THAT([&] { counts_in(wide + "0,65535\n"); },
              throws_saying<InputError>("2000 ranks of 65536 experts", "limit"));
}

}  // namespace
}  // namespace twinrank::test
