// Tests that no output of any command replaces an input of another kind, another output, or a
// read-only file. A file's kind is what it holds, such as a cluster, timings or a fixture (every
// rank's tensors, in HDF5).

#include <filesystem>

#include "command_fixture.h"

namespace twinrank::test {
namespace {

const std::string kEstimate = "estimate moe --world 2 --cluster c.toml ";
const std::string kSweep = "sweep moe --world 2 --cluster dgx-a100,c.toml ";
const std::string kPlan = "plan --seq 64 --tokens-per-step 128 --max-gpus 2 --cluster c.toml ";

class FileSafety : public Command {
 protected:
  /// Writes one good input of each kind.
  void SetUp() override {
    json_of("generate moe --world 2 -o fixture");
    json_of("run fixture -o fixture");
    std::ofstream(path("c.toml")) << "base = 'dgx-h100'\n";
    std::ofstream(path("m.csv"))
        << "collective,nodes,ranks_per_node,bytes,time_us\nall-reduce,1,8,1048576,40\n";
    std::ofstream(path("routing.csv")) << "expert,count\n0,10\n1,10\n";
    std::filesystem::create_directory(path("model"));
    std::ofstream(path("model/config.json"))
        << R"({"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2})";
  }

  /// Expects the command to be refused with all of `parts` in its message, and to leave `file` as
  /// it was.
  void expect_kept(const std::string& file, const std::string& arguments,
                   const std::vector<std::string>& parts) const {
    const std::string before = contents_of(path(file));
    expect_refusal(arguments, parts);
    EXPECT_TRUE(contents_of(path(file)) == before) << arguments;
  }
};

TEST_F(FileSafety, NoOtherKindReplacesAFixtureOrATraceThatIsNotRead) {
  json_of(kEstimate + "--save-trace saved");
  expect_kept("saved", kEstimate + "--trace saved", {"over a saved trace"});
  expect_kept("saved", "run fixture -o saved", {"over a saved trace"});
  expect_kept("fixture", kEstimate + "--save-trace fixture", {"over a fixture"});
  expect_kept("fixture", "calibrate m.csv --cluster dgx-h100 -o fixture", {"over a fixture"});
  EXPECT_EQ(json_of(kEstimate + "--save-trace saved")["saved_trace"], "saved");
}

TEST_F(FileSafety, AFlagIsNotTakenForAnOutputsName) {
  expect_refusal(kEstimate + "--save-trace --exact", {"--exact", "looks like a flag"});
}

TEST_F(FileSafety, NoOutputReplacesAnInputOfAnotherKind) {
  std::ofstream(path("nccl.so")) << "a library";
  // Each command ends with an output flag, which is then given one of the command's own inputs.
  const std::vector<std::pair<std::string, std::string>> commands_and_inputs = {
      {"run fixture --cluster c.toml --output", "c.toml"},
      {"run fixture --backend cuda --nccl nccl.so --output", "nccl.so"},
      {"validate fixture --output", "fixture"},
      {"validate absent.h5 fixture --junit", "fixture"},
      {kEstimate + "--trace", "c.toml"},
      {kEstimate + "--routing routing.csv --trace", "routing.csv"},
      {kPlan + "gpt2 --output", "c.toml"},
      {kPlan + "model --output", "model/config.json"},
      {kPlan + "model/config.json --csv", "model/config.json"},
      {kSweep + "--output", "c.toml"},
      {kSweep + "--csv", "c.toml"},
      {"calibrate m.csv --cluster dgx-h100 --output", "m.csv"}};
  for (const auto& [command, input] : commands_and_inputs) {
    std::string arguments = command;
    arguments += " " + input;
    const std::string flag_and_value = arguments.substr(arguments.rfind("--"));
    expect_kept(input, arguments, {flag_and_value + " would write", "name another file"});
  }
}

TEST_F(FileSafety, SeesThroughLinksAndDots) {
  ASSERT_EQ(in_folder("ln -s m.csv soft && ln m.csv hard && mkdir model/inner && "
                      "ln -s model/inner shortcut")
                .status,
            0);
  // ".." after a link leads to the parent of the link's target.
  for (const std::string name : {"./m.csv", "model/../m.csv", "absent/../m.csv", "soft", "hard",
                                 "shortcut/../../m.csv", "\"$PWD\"/m.csv"}) {
    expect_kept("m.csv", "calibrate m.csv --cluster dgx-h100 -o " + name,
                {"over the timings file m.csv"});
  }
  expect_kept("m.csv", "calibrate soft --cluster dgx-h100 -o m.csv", {"the timings file soft"});
}

TEST_F(FileSafety, TwoOutputsNeverShareAFileEvenBeforeItExists) {
  ASSERT_EQ(in_folder("ln -s new dangling && ln -s dangling chain && ln -s . here").status, 0);
  for (const std::string name : {"new", "./new", "model/../new", "here/new", "dangling", "chain"}) {
    expect_refusal("validate fixture -o new --junit " + name,
                   {"--output new and --junit " + name + " are the same file", "its own file"});
  }
  expect_refusal(kSweep + "-o new --csv ./new", {"the same file"});
  expect_refusal(kPlan + "gpt2 -o dangling --csv new", {"the same file"});
  ASSERT_EQ(in_folder("echo kept >old && ln old hard").status, 0);
  expect_kept("old", "validate fixture -o old --junit hard", {"the same file"});
  // The same name in another folder is a different file.
  json_of("validate fixture -o new --junit model/new");
}

TEST_F(FileSafety, NoOutputReplacesAReadOnlyFile) {
  ASSERT_EQ(in_folder("echo kept >locked && chmod 444 locked && ln -s locked link").status, 0);
  for (const std::string& command : std::vector<std::string>{
           "generate moe --world 2 -o", "run fixture -o", "validate fixture -o",
           "validate fixture --junit", kEstimate + "--trace", kPlan + "gpt2 -o",
           kPlan + "gpt2 --csv", kSweep + "-o", kSweep + "--csv",
           "calibrate m.csv --cluster dgx-h100 -o"}) {
    expect_kept("locked", command + " locked", {"locked is read-only", "chmod"});
  }
  expect_kept("locked", "run fixture -o link", {"--output: link is read-only"});
  ASSERT_EQ(in_folder("chmod 444 fixture").status, 0);
  expect_kept("fixture", "run fixture -o fixture", {"fixture is read-only"});
  // The library refuses too, which covers files that no flag names, such as a failure of `check`.
  EXPECT_THAT([&] { data::write_fixture(path("locked"), data::read_fixture(path("fixture"))); },
              throws_saying<InputError>("read-only"));
}

TEST_F(FileSafety, AnOutputMayReplaceAnInputOfItsOwnKind) {
  json_of("run fixture --arithmetic hopper -o ./fixture");
  EXPECT_EQ(data::read_fixture(path("fixture")).arithmetic, "hopper");
  json_of("calibrate m.csv --cluster c.toml -o c.toml");
  EXPECT_THAT(contents_of(path("c.toml")), testing::HasSubstr("fitted"));
}

TEST_F(FileSafety, APresetsNameIsNotAFile) {
  std::ofstream(path("dgx-h100")) << "an earlier timeline";
  json_of("estimate moe --world 2 --cluster dgx-h100 --trace dgx-h100");
  EXPECT_THAT(contents_of(path("dgx-h100")), testing::HasSubstr("traceEvents"));
}

TEST_F(FileSafety, AReportIsRefusedTheNameOfAnotherFormat) {
  for (const std::string& command :
       std::vector<std::string>{"validate fixture -o", "validate fixture --junit", kSweep + "--csv",
                                kEstimate + "--trace"}) {
    expect_refusal(command + " b.h5", {"b.h5", "a fixture's name"});
  }
  expect_refusal("validate fixture -o report.json", {"report.json", "--json"});
  expect_refusal(kSweep + "-o plan.csv", {"plan.csv", "--csv"});
}

}  // namespace
}  // namespace twinrank::test
