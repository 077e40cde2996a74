// Tests of the command with --backend cuda, on GPUs that twinrank-emulate imitates on the CPU. Most
// run the fixtures (HDF5 files of every rank's tensors) in data/fixtures.

#include <fmt/format.h>

#include <filesystem>

#include "command_fixture.h"

namespace twinrank::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr const char* kA100 = "--compute-capability 80";

/// The prefix that runs a command on this many emulated GPUs.
std::string emulate(int gpus, const std::string& options = "") {
  return fmt::format("twinrank-emulate --gpus {} {} --", gpus, options);
}

/// The path of a fixture in data/fixtures, quoted for the shell.
std::string fixture_path(const std::string& name) {
  return "'" TWINRANK_FIXTURES "/" + name + ".h5'";
}

/// Every fixture in data/fixtures, as "FOLDER/NAME".
std::vector<std::string> fixture_names() {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(TWINRANK_FIXTURES)) {
    if (entry.path().extension() != ".h5") continue;
    names.push_back(entry.path().parent_path().filename() / entry.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

class EmulatedFixture : public Command, public testing::WithParamInterface<std::string> {};

TEST_P(EmulatedFixture, GivesTheSimulatorsBitsWithOneGpuPerRank) {
  const nlohmann::json simulated =
      json_of("run " + fixture_path(GetParam()) + " --digests -o sim.h5");
  // A fixture's arithmetic says how its GEMMs round. `ampere` needs an A100's tensor cores, and the
  // emulator's default GPU has `hopper`. `portable` is plain float32, which any GPU has.
  const std::string gpus =
      emulate(simulated.at("world_size"), simulated.at("arithmetic") == "ampere" ? kA100 : "");
  if (simulated.at("arithmetic") == "portable") {
    EXPECT_EQ(json_of("validate sim.h5 --backend cuda", kSuccess, gpus).at("identical"), true);
    return;
  }
  // --digests hashes every operation's result. That covers the float32 accumulators, where an error
  // in the simulator's model of tensor cores would show before any rounding to 16 bits.
  json_of("run sim.h5 --digests --backend cuda --timed-runs 0 -o gpu.h5", kSuccess, gpus);
  EXPECT_GT(json_of("compare sim.h5 gpu.h5").at("operations_compared"), 0);
}

TEST_F(Command, RefusesAnArithmeticThatTheGpuLacks) {
  const std::string hopper = fixture_path("hopper/linear") + " --backend cuda";
  expect_refusal("run " + hopper + " --arithmetic ampere", {"not have the ampere", "use hopper"},
                 kMissingResource, emulate(1));
  expect_refusal("validate " + hopper, {"not have the hopper", "use ampere"}, kMissingResource,
                 emulate(1, kA100));
  expect_refusal("run " + hopper, {"use portable"}, kMissingResource,
                 emulate(1, "--compute-capability 120"));
}

TEST_F(Command, BothBackEndsGiveEveryOperationTheSameDigest) {
  for (const char* name : {"pytorch/moe-backward", "pytorch/ring-backward-zigzag-gqa",
                           "pytorch/jagged-weights-stagger", "pytorch/conv-packed-silu"}) {
    json_of("run " + fixture_path(name) + " --digests -o sim.h5");
    json_of("run " + fixture_path(name) + " --digests -o gpu.h5 --backend cuda", kSuccess,
            emulate(2));
    EXPECT_GT(json_of("compare sim.h5 gpu.h5").at("operations_compared"), 10) << name;
  }
  // With one bit of one operation's digest (hash) flipped, `compare` names that operation.
  data::Fixture fixture = data::read_fixture(path("gpu.h5"));
  OperationDigest& corrupted = fixture.operations.at(2).at(1);
  corrupted.digest ^= 1;
  data::write_fixture(path("gpu.h5"), fixture);
  EXPECT_THAT(twinrank("compare sim.h5 gpu.h5").out,
              HasSubstr("number 1 on rank 2: '" + corrupted.label + "'"));
  // A run without --digests drops the old digests.
  json_of("run gpu.h5 -o gpu.h5");
  EXPECT_EQ(json_of("compare sim.h5 gpu.h5").at("operations_compared"), 0);
}

INSTANTIATE_TEST_SUITE_P(Stored, EmulatedFixture, testing::ValuesIn(fixture_names()),
                         [](const auto& each) {
                           std::string name = each.param;
                           std::ranges::replace_if(
                               name, [](char c) { return c == '/' || c == '-'; }, '_');
                           return name;
                         });

class Emulated : public Command {
 protected:
  static std::string eight_rank_fixtures() {
    return fmt::format("{} {} {} {}", fixture_path("portable/ring-8"),
                       fixture_path("portable/moe-8"), fixture_path("portable/jagged-8"),
                       fixture_path("portable/conv-8"));
  }

  void expect_eight_ranks_identical(const std::string& prefix,
                                    const std::string& flags = "") const {
    const nlohmann::json report =
        json_of("validate --backend cuda " + eight_rank_fixtures() + " " + flags, kSuccess, prefix);
    EXPECT_EQ(report.at("identical"), true);
    EXPECT_EQ(report.at("files").size(), 4);
  }

  /// Runs shell code in which `process I ARGUMENT...` starts twinrank as process I of two.
  Outcome with_two_processes(const std::string& code, int gpus = 2) const {
    fs::remove_all(path("rendezvous"));
    fs::create_directory(path("rendezvous"));
    std::ofstream(path("script")) << "process() { i=$1; shift; exec twinrank \"$@\" --backend cuda "
                                     "--rendezvous rendezvous --process $i --processes 2; }\n"
                                  << code;
    return in_folder(emulate(gpus) + " bash script");
  }
};

TEST_F(Emulated, EightRanksShareOneGpuWithoutNccl) {
  expect_eight_ranks_identical(emulate(1), "--nccl absent.so");
}

TEST_F(Emulated, EightRanksShareThreeGpusInAnyOrder) {
  for (const std::string seed : {"1", "2"}) {
    expect_eight_ranks_identical(emulate(3, "--seed " + seed), "--schedule-seed " + seed);
  }
}

TEST_F(Emulated, FourProcessesRunUnderMpirun) {
  if (!fs::exists(TWINRANK_PROGRAMS "/../lib/twinrank/libtwinrank-mpi.so"))
    GTEST_SKIP() << "built without MPI";
  // The variables let Open MPI run as root, on fewer than four cores, and without ssh.
  const std::string mpirun =
      "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
      "OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_plm_rsh_agent=false "
      "ASAN_OPTIONS=detect_leaks=0 " +
      emulate(4) + " mpirun -n 4";
  expect_eight_ranks_identical(mpirun);
  // This fixture has three ranks, which leaves one process idle.
  json_of("run " + fixture_path("pytorch/moe-backward") + " -o sim.h5");
  const nlohmann::json report = json_of("run sim.h5 --backend cuda -o gpu.h5", kSuccess, mpirun);
  EXPECT_EQ(report.at("measured").at("device_count"), 3);
  EXPECT_EQ(json_of("compare sim.h5 gpu.h5").at("identical"), true);
}

TEST_F(Emulated, TwoProcessesShareAGpuOnlyAsTwoHosts) {
  const std::string validate = " validate " + fixture_path("portable/moe-8");
  // Process 0 is on host "a". NCCL_HOSTID overrides the host that NCCL takes a process to be on.
  const auto validate_with_peer_on = [&](const char* other_host) {
    return with_two_processes(
        fmt::format(
            "NCCL_HOSTID={0} process 1{1} & (NCCL_HOSTID=a process 0{1}); s=$?; wait; exit $s",
            other_host, validate),
        /*gpus=*/1);
  };
  EXPECT_THAT(validate_with_peer_on("b").out, HasSubstr(": identical"));
  const Outcome refused = validate_with_peer_on("a");
  EXPECT_EQ(refused.status, kMissingResource);
  EXPECT_THAT(refused.err, HasSubstr("a GPU of its own"));
}

TEST_F(Emulated, RunReportsTheMeasuredTimeBesideThePrediction) {
  const std::string run = "run " + fixture_path("pytorch/moe-even") + " --cluster dgx-h100";
  const nlohmann::json simulated = json_of(run);
  const nlohmann::json report = json_of(run + " --backend cuda", kSuccess, emulate(2));
  EXPECT_EQ(report.at("backend"), "cuda");
  EXPECT_EQ(report.at("digest"), simulated.at("digest"));
  EXPECT_EQ(report.at("prediction"), simulated.at("prediction"));
  EXPECT_GT(report.at("measured").at("time_us"), 0);
  EXPECT_THAT(twinrank(run + " --backend cuda", emulate(2)).out,
              testing::ContainsRegex("Measured on 2 x PTX emulator .not a GPU.*Predicted on"));
}

TEST_F(Emulated, ValidateFindsAWrongOutput) {
  data::Fixture fixture = data::read_fixture(TWINRANK_FIXTURES "/portable/linear-f16.h5");
  fixture.outputs[0].at("y") = random_array("y", fixture.outputs[0].at("y").type());
  data::write_fixture(path("wrong.h5"), fixture);
  EXPECT_EQ(
      json_of("validate wrong.h5 --backend cuda", kDiffersOrFaulty, emulate(2)).at("identical"),
      false);
}

TEST_F(Emulated, NamesTheMissingResource) {
  json_of("generate all-gather --world 2 --set shape=200000 -o a.h5");
  const std::string run = "run a.h5 --backend cuda -o out.h5";
  expect_refusal(run, {"no GPU", "nvidia-smi"}, kMissingResource, emulate(0));
  expect_refusal(run + " --gpus 3", {"3 GPUs", "sees 2"}, kMissingResource, emulate(2));
  expect_refusal(run + " --nccl absent.so", {"cannot load NCCL", "absent.so", "--nccl"},
                 kMissingResource, emulate(2));
  expect_refusal(run, {"on GPU 0", "free of 1.00 MiB", "more GPUs"}, kMissingResource,
                 emulate(2, "--memory-mib 1"));
}

TEST_F(Emulated, APeerThatNeverStartsEndsTheRun) {
  const Outcome outcome =
      with_two_processes("process 0 run " + fixture_path("portable/ring-8") + " --timeout 200ms");
  EXPECT_EQ(outcome.status, kMissingResource);
  EXPECT_THAT(outcome.err,
              HasSubstr("joining the other processes has not finished after 0.2 s, so process 1"));
}

TEST_F(Emulated, ProcessesWithDifferentValuesAreRefused) {
  json_of("generate all-reduce --world 2 --seed 0 -o a.h5");
  json_of("generate all-reduce --world 2 --seed 1 -o b.h5");
  const Outcome outcome =
      with_two_processes("process 1 run b.h5 & (process 0 run a.h5); s=$?; wait; exit $s");
  EXPECT_EQ(outcome.status, kBadInput);
  EXPECT_THAT(outcome.err, HasSubstr("processes 0 and 1 have different problems"));
}

TEST_F(Emulated, APeerThatFailsAloneIsNotWaitedFor) {
  const Outcome outcome = with_two_processes("process 1 run absent.h5 & process 0 run " +
                                             fixture_path("portable/ring-8"));
  EXPECT_EQ(outcome.status, kMissingResource);
  EXPECT_THAT(outcome.err, HasSubstr("process 1 has left the run"));
}

TEST_F(Emulated, ADeadOrStuckPeerEndsTheRunWithTheOperationsName) {
  json_of("generate ring-attention-forward --world 64 --set seq=64 heads=1 head_dim=4 -o a.h5");
  for (const char* signal : {"KILL", "STOP"}) {
    // The signal is sent once the ring's messages have begun to pass between the processes. The
    // emulator names each message's file nccl-ID-SENDER-RECEIVER-NUMBER, which the loop waits for.
    const Outcome outcome = with_two_processes(fmt::format(
        R"(process 1 run a.h5 & peer=$!
           process 0 run a.h5 --timeout 3s & first=$!
           until compgen -G "$TWINRANK_EMULATOR_FOLDER/nccl-*-?-?-*" || ! kill -0 $first; do :; done
           kill -{} $peer; wait $first; s=$?; kill -KILL $peer; exit $s)",
        signal));
    EXPECT_EQ(outcome.status, kMissingResource) << signal;
    EXPECT_THAT(outcome.err,
                testing::ContainsRegex(
                    "rank [0-9]+'s shift at ring_attention.cpp:[0-9]+ has not finished after 3 s"));
  }
}

}  // namespace
}  // namespace twinrank::test
