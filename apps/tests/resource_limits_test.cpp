// Tests of the command under resource limits: sizes that are too large, too little memory or disk
// space, and signals that arrive during a write.

#include <fmt/format.h>

#include "command_fixture.h"

namespace twinrank::test {
namespace {

class ResourceLimits : public Command {};

class CappedMemory : public Command {
 protected:
  void SetUp() override {
    if (twinrank("--version", kMemoryCap).status != 0)
      GTEST_SKIP() << "sanitizers cannot run under a limit on address space";
  }

  /// Allows 1 GiB of address space. It also allows only 10 s of CPU time, which stops a command
  /// that starts the work instead of refusing at once.
  static constexpr const char* kMemoryCap = "ulimit -v 1048576; ulimit -t 10;";
};

TEST_F(ResourceLimits, RefusesWorldsAndShapesPastTheLimits) {
  // The limits are 2^20 ranks, 8 axes and 2^52 elements.
  expect_refusal("generate moe --world 1048577 -o a.h5", {"1048576"});
  expect_refusal("generate all-reduce --world 1 --set shape=1,1,1,1,1,1,1,1,1 -o a.h5",
                 {"9 axes", "limit is 8"});
  expect_refusal(
      "estimate all-reduce --world 1 --cluster dgx-h100 --set shape=4294967296,4294967296",
      {"2^52"});
}

TEST_F(CappedMemory, GenerateReportsTheMemoryNeededForTheInputs) {
  // 8 ranks x 2^26 floats is 2 GiB.
  expect_refusal("generate all-reduce --world 8 --set shape=67108864 -o a.h5",
                 {"2.00 GiB", "may use 1.00 GiB", "estimate"}, kMissingResource, kMemoryCap);
}

TEST_F(CappedMemory, RunReportsTheMemoryNeededForTheOutputs) {
  // Each of 16 ranks computes 16 x 1,024 rows of 8,192 floats, which is 8 GiB in all, from inputs
  // of a few kilobytes.
  data::Fixture fixture{.algorithm = "all-gather-linear"};
  const auto ones = [](const Shape& shape) {
    return Array::from_floats({DType::float32, shape}, std::vector<float>(shape.elements(), 1));
  };
  fixture.problem.inputs.assign(16, {{"x", ones({1, 1024, 1})}, {"weight", ones({8192, 1})}});
  data::write_fixture(path("a.h5"), fixture);
  expect_refusal("run a.h5 --threads 1", {"at least 8.00 GiB", "estimate"}, kMissingResource,
                 kMemoryCap);
}

TEST_F(CappedMemory, EstimateReportsTheMemoryNeededForTheTrace) {
  // Without folding, each rank's 8,192 ring steps must be recorded separately.
  expect_refusal("estimate ring-attention-forward --world 8192 --cluster dgx-h100 --folding none",
                 {"ranks that differ", "GiB", "larger dp"}, kMissingResource, kMemoryCap);
}

TEST_F(CappedMemory, EstimateReportsTheMemoryNeededForCountsAndFlows) {
  const std::string moe = "estimate moe --cluster dgx-h100 ";
  // With one token choosing one expert, each rank has a row of counts of its own.
  expect_refusal(moe + "--world 16384 --set tokens=1 top_k=1",
                 {"token counts of 16384 ranks", "4.00 GiB", "larger dp"}, kMissingResource,
                 kMemoryCap);
  expect_refusal(moe + "--world 2304 --set tokens=4096 top_k=8 skew=0.1 --exact",
                 {"5306112 messages", "leave out --exact"}, kMissingResource, kMemoryCap);
  expect_refusal(
      "estimate jagged-all-to-all --cluster dgx-h100 --world 8192 --set keys_per_rank=2048",
      {"16777216 keys", "8192 ranks", "use fewer keys"}, kMissingResource, kMemoryCap);
}

TEST_F(CappedMemory, EstimateRefusesGroupsPastItsLimits) {
  // Rank 0 shows that each rank sends k and v in each of 131,071 steps.
  expect_refusal("estimate ring-attention-forward --world 131072 --cluster dgx-h100 --set causal=1",
                 {"131072 ranks", "34359476224 messages", "2^30", "larger dp"}, kBadInput,
                 kMemoryCap);
  expect_refusal("estimate moe --world 131072 --cluster dgx-h100 --set skew=1",
                 {"131072 ranks", "262144 experts", "2^29", "larger dp"}, kBadInput, kMemoryCap);
}

TEST_F(CappedMemory, EstimatesAJaggedExchangeOnAHugeGroup) {
  const nlohmann::json report =
      json_of("estimate jagged-all-to-all --world 131072 --cluster dgx-h100", kSuccess, kMemoryCap);
  EXPECT_EQ(report["solver"]["programs"], 1);
}

TEST_F(ResourceLimits, ASignalDuringAWriteLeavesTheEarlierFileWhole) {
  json_of("generate moe --world 2 -o a.h5");
  const std::string before = contents_of(path("a.h5"));
  const auto interrupt = [&](const char* signal) {
    // Waits until the temporary file has data, sends the signal, and prints the exit status and the
    // number of files left. `env` is needed because a shell starts background jobs with SIGINT
    // ignored.
    return in_folder(fmt::format("env --default-signal twinrank generate all-reduce --world 16384 "
                                 "--set shape=1 -o a.h5 & until [ -s .twinrank-$!-0.tmp ] || ! "
                                 "kill -0 $!; do :; done; "
                                 "kill -s {} $!; wait $!; echo $? $(ls -A | wc -l)",
                                 signal))
        .out;
  };
  // A shell reports death by a signal as 128 plus the signal's number.
  EXPECT_EQ(interrupt("INT"), "130 1\n");
  EXPECT_EQ(interrupt("TERM"), "143 1\n");
  // SIGKILL cannot be caught, so the temporary file stays behind.
  EXPECT_EQ(interrupt("KILL"), "137 2\n");
  EXPECT_TRUE(contents_of(path("a.h5")) == before);
}

TEST_F(ResourceLimits, AFailedWriteLeavesTheEarlierFileWhole) {
  json_of("generate moe --world 4 -o a.h5");
  const std::string before = contents_of(path("a.h5"));
  // `ulimit -f` caps a file's size, so each value makes the write fail at a different point.
  // HDF5 leaks its own buffers when it cannot close a file, so leak detection is switched off.
  for (const char* blocks : {"1", "64", "1000"}) {
    expect_refusal("run a.h5 -o a.h5", {"a.h5", "unchanged", "free some space"}, kMissingResource,
                   std::string("ulimit -f ") + blocks + "; ASAN_OPTIONS=detect_leaks=0");
    EXPECT_TRUE(contents_of(path("a.h5")) == before);
  }
  expect_refusal("sweep moe --world 2 --cluster dgx-h100 -o a.html", {"a.html", "unchanged"},
                 kMissingResource, "ulimit -f 1;");
}

}  // namespace
}  // namespace twinrank::test
