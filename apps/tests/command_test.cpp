// End-to-end tests of the built command: generating, running, validating and comparing fixtures
// (HDF5 files of every rank's tensors), and the errors for bad input.

#include "command_fixture.h"

namespace twinrank::test {
namespace {

using testing::HasSubstr;

TEST_F(Command, EveryExampleInTheHelpWorks) {
  // The examples of calibrate and accuracy read this nccl-tests log.
  std::ofstream(path("all_reduce.log")) << R"(# Collective test starting: all_reduce_perf
#  Rank  0 Pid 1 on a device  0 [0x1b] NVIDIA H100
#  Rank  1 Pid 2 on b device  0 [0x1b] NVIDIA H100
  1048576  262144  float  sum  -1  90.0  11.65  11.65  0  90.0  11.65  11.65  0
)";
  // The order matters, since later examples read the files that earlier examples write.
  for (const std::string name :
       {"list", "generate", "run", "validate", "compare", "check", "estimate", "plan", "sweep",
        "collective", "calibrate", "accuracy"}) {
    if (name == "compare") std::filesystem::copy(path("ring-out.h5"), path("ring-elsewhere.h5"));
    EXPECT_THAT(twinrank("--help").out, HasSubstr("\n  " + name + " "));
    const std::string help = twinrank(name + " --help").out;
    const std::string marker = "Example:\n  twinrank ";
    ASSERT_THAT(help, HasSubstr(marker));
    std::string example = help.substr(help.find(marker) + marker.size());
    example.pop_back();  // Drops the final newline.
    EXPECT_TRUE(json_of(example).is_object());
  }
}

TEST_F(Command, PlansHelpHasTheTermsThatUsersSearchFor) {
  const std::string help = twinrank("plan --help").out;
  for (const char* term : {"MFU", "tokens/s", "activation checkpointing", "FSDP", "ZeRO"})
    EXPECT_THAT(help, HasSubstr(term));
}

TEST_F(Command, SaysWhenNoInputCanUseTensorCores) {
  for (const std::string dtype : {"float32", "bfloat16", "float16"}) {
    json_of("generate all-gather-linear --world 2 -o a.h5 --set dtype=" + dtype);
    const std::string out = twinrank("run a.h5 --arithmetic hopper").out;
    EXPECT_EQ(out.find("had no effect") != std::string::npos, dtype == "float32") << out;
  }
}

TEST_F(Command, GeneratesRunsValidatesAndCompares) {
  json_of("generate moe --set tokens=5 backward=1 --world 3 --set dtype=bfloat16 -o a.h5");
  // The digest, a hash of the outputs' bits, does not depend on threads, SIMD target or rank order.
  const std::string digest = json_of("run a.h5 -o b.h5").at("digest");
  EXPECT_THAT(twinrank("run a.h5 --threads 7 --simd scalar --schedule-seed 3").out,
              HasSubstr(digest));
  // a.h5 has no outputs until it is run in place.
  EXPECT_EQ(json_of("compare a.h5 b.h5", kDiffersOrFaulty).at("outputs").at(0).at("left_type"),
            nullptr);
  json_of("run a.h5 -o a.h5");
  EXPECT_EQ(json_of("compare a.h5 b.h5").at("identical"), true);
  EXPECT_EQ(json_of("validate a.h5 b.h5").at("files").size(), 2);

  // Corrupt one output and one parameter of b.h5. `compare` must name both.
  data::Fixture fixture = data::read_fixture(path("b.h5"));
  EXPECT_EQ(fixture.arithmetic, "portable");
  fixture.outputs[2].at("out") = fixture.outputs[1].at("out");
  fixture.problem.parameters.set("top_k", 1);
  data::write_fixture(path("b.h5"), fixture);
  const nlohmann::json comparison = json_of("compare a.h5 b.h5", kDiffersOrFaulty);
  EXPECT_EQ(comparison.at("outputs").at(0).at("rank"), 2);
  EXPECT_EQ(comparison.at("settings").at(0).at("name"), "parameter 'top_k'");
  EXPECT_EQ(json_of("validate b.h5 a.h5", kDiffersOrFaulty).at("identical"), false);
}

// An arithmetic fixes how GEMMs round: `hopper` and `ampere` as those GPUs' tensor cores do, and
// `portable` as IEEE float32 does in a fixed order.
TEST_F(Command, RecordsTheArithmeticAndValidatesInIt) {
  json_of("generate ring-attention-forward --world 2 --set dtype=bfloat16 -o a.h5");
  const std::string digest = json_of("run a.h5 --arithmetic hopper -o a.h5").at("digest");
  EXPECT_EQ(data::read_fixture(path("a.h5")).arithmetic, "hopper");
  EXPECT_EQ(json_of("run a.h5").at("digest"), digest);
  EXPECT_EQ(json_of("validate a.h5").at("identical"), true);
  json_of("run a.h5 --arithmetic ampere -o b.h5");
  EXPECT_EQ(json_of("compare a.h5 b.h5", kDiffersOrFaulty).at("settings").at(0).at("name"),
            "arithmetic");
  EXPECT_EQ(json_of("validate a.h5 --arithmetic ampere", kDiffersOrFaulty).at("verdict"), "wrong");
  EXPECT_EQ(json_of("validate a.h5 --arithmetic portable --rounding default").at("verdict"),
            "within rounding");
  EXPECT_EQ(json_of("check moe ring-attention-backward --arithmetic ampere --cases 2").at("ok"),
            true);
}

TEST_F(Command, ReportsAWrongOutputInEveryForm) {
  data::Fixture fixture = data::read_fixture(TWINRANK_FIXTURES "/pytorch/ring-backward-full.h5");
  // Of the three outputs, dk becomes wrong, dq stays right, and dv is absent, which JUnit skips.
  std::swap(fixture.outputs[1].at("dk"), fixture.outputs[3].at("dk"));
  for (Arrays& outputs : fixture.outputs) outputs.erase("dv");
  // The name has markup and a byte that is not UTF-8, and both must be escaped in the reports.
  data::write_fixture(path("<b>&\xff.h5"), fixture);
  const std::string validate = "validate ?b*.h5 -o report.html --junit junit.xml";
  const Outcome outcome = twinrank(validate);
  EXPECT_EQ(outcome.status, kDiffersOrFaulty);
  EXPECT_THAT(outcome.out,
              HasSubstr("misplaced: the row at rank 1 [0, 0, 0, 0] belongs at rank 3"));
  const nlohmann::json outputs =
      json_of(validate, kDiffersOrFaulty).at("files").at(0).at("outputs");
  EXPECT_EQ(outputs.at(0).at("wrong_ranks"), nlohmann::json({1, 3}));
  EXPECT_EQ(outputs.at(1).at("verdict"), "within rounding");

  // This is the file's name, escaped.
  const std::string name = "&#60;b&#62;&#38;\uFFFD.h5";
  EXPECT_THAT(contents_of(path("report.html")),
              testing::AllOf(HasSubstr("1 of 2 outputs is wrong"), HasSubstr(name),
                             HasSubstr("<title>rank 3, at 5: 32 of 32 wrong")));
  EXPECT_THAT(contents_of(path("junit.xml")),
              HasSubstr(name + R"(" tests="3" failures="1" errors="0" skipped="1")"));
}

TEST_F(Command, ValidatesWithTheRoundingThatTheFlagsAllow) {
  std::filesystem::copy(TWINRANK_FIXTURES "/pytorch/moe-bf16.h5", path("moe.h5"));
  EXPECT_EQ(json_of("validate moe.h5").at("verdict"), "within rounding");
  EXPECT_EQ(json_of("validate moe.h5 --bitwise", kDiffersOrFaulty).at("verdict"), "wrong");
  EXPECT_EQ(json_of("validate moe.h5 --rounding none", kDiffersOrFaulty).at("verdict"), "wrong");
  // A star marks the places where rounding is allowed by default.
  EXPECT_THAT(twinrank("list rounding").out, HasSubstr("* hops"));
  expect_refusal("validate moe.h5 --rounding tf", {"--rounding", "'tf'", "tf32"});
  expect_refusal("validate moe.h5 --rounding none --bitwise", {"leave one out"});
  expect_refusal("validate moe.h5 -o ./moe.h5", {"write a report over"});
  expect_refusal("run moe.h5 --digests", {"--output is missing"});
}

TEST_F(Command, RunKeepsTheStoredFloat64Results) {
  json_of("run '" TWINRANK_FIXTURES "/pytorch/moe-bf16.h5' -o out.h5");
  EXPECT_EQ(data::read_fixture(path("out.h5")).exact,
            data::read_fixture(TWINRANK_FIXTURES "/pytorch/moe-bf16.h5").exact);
}

TEST_F(Command, EstimateAndRunPredictTheSameTimeAndMemory) {
  json_of("generate ring-attention-forward --world 9 -o ring.h5");
  const nlohmann::json listing = json_of("list");
  for (const nlohmann::json& cluster : listing.at("clusters")) {
    const std::string flag = " --cluster " + cluster.at("name").get<std::string>();
    const nlohmann::json estimate = json_of("estimate ring-attention-forward --world 9" + flag);
    const nlohmann::json prediction = json_of("run ring.h5" + flag).at("prediction");
    EXPECT_GT(estimate.at("time_us"), 0);
    EXPECT_EQ(estimate.at("time_us"), prediction.at("time_us"));
    EXPECT_EQ(estimate.at("peak_memory_bytes"), prediction.at("peak_memory_bytes"));
  }
}

TEST_F(Command, RefusesFilesThatAreNotFixtures) {
  // The first file is a valid fixture, truncated.
  write_bad_fixture("moe", [](data::Fixture&) {});
  std::filesystem::resize_file(path("bad.h5"), 5000);
  expect_refusal("run bad.h5 -o out.h5", {"bad.h5", "cut short"});
  std::ofstream(path("bad.h5")) << "not HDF5";
  expect_refusal("validate bad.h5", {"bad.h5", "not an HDF5 file"});
  EXPECT_THAT(json_of("run bad.h5", kBadInput).at("error").get<std::string>(),
              HasSubstr("not an HDF5 file"));
}

TEST_F(Command, RefusesBadContentsAndGivesThePlaceValueAndRemedy) {
  const std::string run = "run bad.h5 -o out.h5";
  write_bad_fixture("ring-attention-backward",
                    [](data::Fixture& f) { f.problem.inputs[3].erase("v"); });
  expect_refusal(run, {"bad.h5: rank 3: input 'v' is missing; add the dataset"});
  write_bad_fixture("ring-attention-backward", [](data::Fixture& f) {
    f.problem.inputs[1].at("k") = floats({1, 1, 1, 1}, {0});
  });
  expect_refusal(run, {"bad.h5: rank 1: input 'k' is float32[1, 1, 1, 1]", "seq is 64"});
  write_bad_fixture("moe", [](data::Fixture& f) {
    f.problem.inputs[0].at("hidden_states") = floats({1}, {0}, DType::float64);
  });
  expect_refusal(run, {"bad.h5: rank 0: input 'hidden_states' is float64[1]", "convert it"});
  write_bad_fixture("ring-attention-forward",
                    [](data::Fixture& f) { f.problem.parameters.set("casual", 1); });
  expect_refusal(run, {"bad.h5: unknown parameter 'casual' (set to 1); did you mean 'causal'?"});
  write_bad_fixture("moe", [](data::Fixture& f) { f.problem.parameters.set("num_experts", 6); });
  expect_refusal(run, {"bad.h5: parameter 'num_experts' is 6", "4 ranks", "such as 8"});
  write_bad_fixture("jagged-all-to-all", [](data::Fixture& f) {
    f.problem.inputs[2].at("values") = integers({1}, {5});
  });
  expect_refusal(run, {"bad.h5: rank 2: input 'lengths' sums to 512, but 'values' has 1"});
  write_bad_fixture("moe", [](data::Fixture& f) { f.algorithm = "mo\xff\ne"; });
  expect_refusal(run, {"bad.h5: unknown algorithm"});
  EXPECT_EQ(json_of(run, kBadInput).at("exit_status"), kBadInput);
}

TEST_F(Command, TakesCountsWithSuffixes) {
  const std::string estimate = "estimate moe --world 2 --cluster dgx-h100 --set ";
  EXPECT_EQ(json_of(estimate + "tokens=1.5K"), json_of(estimate + "tokens=1536"));
  expect_refusal(estimate + "tokens=0.1K", {"whole number"});
  expect_refusal(estimate + "tokens=1K,hidden=8", {"spaces"});
}

TEST_F(Command, RefusesBadUsage) {
  expect_refusal("", {"--help"});
  expect_refusal("genrate", {"did you mean 'generate'?"});
  expect_refusal("run", {"twinrank run F.h5"});
  expect_refusal("run a.h5 b.h5", {"'b.h5'"});
  expect_refusal("run a.h5 --thread 2", {"did you mean '--threads'?"});
  expect_refusal("run a.h5 --threads -1", {"--threads", "'-1'"});
  expect_refusal("run a.h5 --arithmetic fast", {"'fast'", "portable"});
  expect_refusal("generate moe -o a.h5", {"--world is missing"});
  expect_refusal("generate moe --world 2 --set tokens -o a.h5", {"NAME=VALUE"});
  expect_refusal("generate moe --world 2 --set tokens=1 tokens=2 -o a.h5", {"twice"});
  expect_refusal("generate moe --world 2 -o nowhere/a.h5", {"nowhere/a.h5"});
  expect_refusal("estimate moe --world 2 --cluster dgx-h10", {"did you mean 'dgx-h100'?"});
}

TEST_F(Command, RefusesFlagsThatTheBackEndCannotTake) {
  expect_refusal("run a.h5 --backend gpu", {"'gpu'", "sim or cuda"});
  expect_refusal("run a.h5 --gpus 2", {"--gpus is for --backend cuda"});
  expect_refusal("run a.h5 --backend cuda --simd avx2", {"--simd is for --backend sim"});
  expect_refusal("run a.h5 --backend cuda --process 1", {"--processes is missing"});
  expect_refusal("run a.h5 --backend cuda --timed-runs 0 --cluster dgx-h100",
                 {"--timed-runs is 0"});
  for (const std::string time : {"0", "-1s", "5 fortnights", "inf", "soon"}) {
    expect_refusal("run a.h5 --backend cuda --timeout='" + time + "'", {"'" + time + "'", "30s"});
  }
}

TEST_F(Command, NamesTheResourceThatTheMachineLacks) {
  expect_refusal("run a.h5 --backend cuda", {"plug-in for CUDA", "TWINRANK_PLUGINS"},
                 kMissingResource, "TWINRANK_PLUGINS=nowhere");
  expect_refusal("run a.h5 --backend cuda", {"CUDA"}, kMissingResource, "CUDA_VISIBLE_DEVICES=");
  expect_refusal("generate moe --world 2 --set tokens=1e12 -o a.h5", {"TiB", "estimate"},
                 kMissingResource);
}

}  // namespace
}  // namespace twinrank::test
