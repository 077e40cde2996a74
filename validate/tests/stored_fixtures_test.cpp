// Tests on the fixtures in data/fixtures, which are files that each store one run's inputs and
// outputs. PyTorch's fixtures show that twinrank's outputs are correct, and twinrank's own fixtures
// show that its bits do not change. The latter exist for each arithmetic: `portable` is plain
// float32 in a fixed order, and `ampere` and `hopper` round as those GPUs' tensor cores do.

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "catalogue/record.h"
#include "judge/judged_output.h"
#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/number_format.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/compare.h"

namespace twinrank::validate {
namespace {

namespace fs = std::filesystem;
using test::throws_saying;

fs::path fixture_path(const std::string& name) { return fs::path(TWINRANK_FIXTURES) / name; }

std::vector<fs::path> fixtures_in(const char* folder) {
  std::vector<fs::path> paths(fs::directory_iterator(fixture_path(folder)), {});
  std::ranges::sort(paths);
  return paths;
}

std::string test_name(const testing::TestParamInfo<fs::path>& each) {
  std::string name = each.param.stem();
  std::ranges::replace(name, '-', '_');
  return name;
}

/// The L2 norm and the maximum norm over all ranks. Any NaN makes `l2` NaN.
struct Norms {
  double l2 = 0;
  double largest = 0;
};

/// The distance between two versions of one output. A null `to` stands for zeros.
Norms distance(const std::vector<Arrays>& from, const std::vector<Arrays>* to,
               const std::string& name) {
  Norms norms;
  for (std::size_t rank = 0; rank < from.size(); ++rank) {
    const Array& array = from[rank].at(name);
    for (std::int64_t i = 0; i < array.shape().elements(); ++i) {
      const double gap =
          array.number_at(i) - (to == nullptr ? 0 : (*to)[rank].at(name).number_at(i));
      norms = {std::hypot(norms.l2, gap), std::max(norms.largest, std::abs(gap))};
    }
  }
  return norms;
}

/// The relative error that is always allowed: half an ulp in 16 bits, and a whole ulp in float32.
double allowed_relative_error(DType dtype) {
  return internal::visit_float(
      dtype, [](internal::Float32) { return 0x1p-23; }, [](internal::BFloat16) { return 0x1p-8; },
      [](internal::Float16) { return 0x1p-11; });
}

/// A fixture whose outputs PyTorch computed, both in the storage type and in float64 (`exact`).
class PyTorchCase : public testing::TestWithParam<fs::path> {};

TEST_P(PyTorchCase, IsMatchedAsCloselyAsPyTorchMatchesFloat64) {
  const data::Fixture fixture = data::read_fixture(GetParam());
  const std::vector<Arrays> outputs =
      simulate::Backend().run(find_algorithm(fixture.algorithm), fixture.problem).outputs;
  // Only the outputs that have a float64 result may round. All others must match PyTorch bit for
  // bit.
  for (const Difference& difference : compare(outputs, fixture.outputs)) {
    const bool may_round =
        !fixture.exact.empty() && fixture.exact.front().contains(difference.name);
    ASSERT_TRUE(may_round && difference.left_type == difference.right_type)
        << describe(difference, "twinrank's", "PyTorch's");
  }
  // twinrank's error may be a small multiple of PyTorch's. The second term of each limit covers
  // outputs that PyTorch happens to compute almost exactly.
  for (const auto& [name, exact] : fixture.exact.empty() ? Arrays{} : fixture.exact.front()) {
    const Norms twinrank_error = distance(fixture.exact, &outputs, name);
    const Norms pytorch_error = distance(fixture.exact, &fixture.outputs, name);
    const Norms size = distance(fixture.exact, /*to=*/nullptr, name);
    const double allowed = allowed_relative_error(outputs.front().at(name).dtype());
    EXPECT_LE(twinrank_error.l2, (2 * pytorch_error.l2) + (allowed * size.l2)) << name;
    EXPECT_LE(twinrank_error.largest, (3 * pytorch_error.largest) + (2 * allowed * size.largest))
        << name;
  }
}

TEST_P(PyTorchCase, Validates) {
  const Assessment assessment = assess(data::read_fixture(GetParam()), simulate::Backend());
  EXPECT_THAT(assessment.skipped, testing::IsEmpty());
  for (const OutputAssessment& output : assessment.outputs) {
    EXPECT_NE(output.verdict, Verdict::wrong) << output.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Stored, PyTorchCase, testing::ValuesIn(fixtures_in("pytorch")), test_name);

bool has_fp8_experts(const Problem& problem) {
  return problem.parameters.contains("fp8") && problem.parameters.flag("fp8");
}

/// A fixture whose outputs twinrank computed.
class OwnCase : public testing::TestWithParam<fs::path> {};

TEST_P(OwnCase, KeepsItsBitsOnEveryTarget) {
  const data::Fixture fixture = data::read_fixture(GetParam());
  for (const std::string& target : simulate::simd_targets()) {
    const Assessment assessment = assess(fixture, simulate::Backend({.simd_target = target}));
    EXPECT_THAT(assessment.skipped, testing::IsEmpty());
    ASSERT_EQ(assessment.verdict, Verdict::identical) << target;
  }
}

// `assess` would not do here: it skips the reference for an output that has twinrank's bits, and
// excuses each element that equals twinrank's. So this test gives the judge only the reference.
TEST_P(OwnCase, IsWithinRoundingOfFloat64) {
  const data::Fixture fixture = data::read_fixture(GetParam());
  const AlgorithmRecord& record = find_record(fixture.algorithm);
  const Problem problem{
      resolve(find_algorithm(fixture.algorithm).parameters, fixture.problem.parameters),
      fixture.problem.inputs};
  // With FP8 experts, the router's gradient is a small difference of terms that each have FP8's
  // error.
  const double factor = has_fp8_experts(problem) ? 2 : 1.25;
  std::set<std::string> judged_names;
  for (auto& [name, expected] : by_output(record.reference(
           {problem.parameters, problem.inputs, Rounding::production(), fixture.outputs}))) {
    judged_names.insert(name);
    const std::vector<Array> stored = on_each_rank(fixture.outputs, name);
    const OutputLayout layout = record.layout(name, problem);
    const OutputAssessment output = judge(stored, expected, layout);
    EXPECT_NE(output.verdict, Verdict::wrong) << name << ", error ratio " << output.error_ratio;

    // The verdict must really depend on the float64 values.
    for (Expected& rank : expected) {
      for (double& value : rank.values) value = value == 0 ? 1 : factor * value;
    }
    EXPECT_EQ(judge(stored, expected, layout).verdict, Verdict::wrong) << name;
  }
  EXPECT_EQ(judged_names, tensor_names(fixture.outputs));
}

INSTANTIATE_TEST_SUITE_P(Portable, OwnCase, testing::ValuesIn(fixtures_in("portable")), test_name);
INSTANTIATE_TEST_SUITE_P(Ampere, OwnCase, testing::ValuesIn(fixtures_in("ampere")), test_name);
INSTANTIATE_TEST_SUITE_P(Hopper, OwnCase, testing::ValuesIn(fixtures_in("hopper")), test_name);

TEST(StoredFixtures, CoverEveryAlgorithmInEveryArithmetic) {
  for (const char* arithmetic : {"portable", "ampere", "hopper"}) {
    std::vector<std::string> stored;
    for (const fs::path& path : fixtures_in(arithmetic)) {
      const data::Fixture fixture = data::read_fixture(path);
      EXPECT_EQ(fixture.arithmetic, arithmetic) << path;
      stored.push_back(fixture.algorithm);
    }
    for (const Algorithm& algorithm : catalogue()) {
      EXPECT_THAT(stored, testing::Contains(algorithm.name)) << arithmetic;
    }
  }
}

// `check-gpu` goes by the names to leave out what a GPU without hopper's FP8 would refuse.
TEST(StoredFixtures, HaveFp8InTheirNamesIfTheyComputeInIt) {
  int in_fp8 = 0;
  for (const fs::path& path : fixtures_in("hopper")) {
    const Problem problem = data::read_fixture(path).problem;
    const bool uses_fp8 = problem.inputs.front().contains("x_scale") || has_fp8_experts(problem);
    EXPECT_EQ(path.stem().string().find("fp8") != std::string::npos, uses_fp8) << path;
    in_fp8 += uses_fp8 ? 1 : 0;
  }
  EXPECT_GT(in_fp8, 0);
}

TEST(Generate, StillGivesTheStoredInputs) {
  const auto expect_inputs = [](const char* name, const Parameters& settings) {
    const data::Fixture fixture = data::read_fixture(fixture_path(name));
    const Workload workload =
        make_workload(find_algorithm(fixture.algorithm), fixture.problem.world_size(), settings);
    EXPECT_EQ(digest(generate(workload, /*seed=*/0, simulate::Backend()).inputs),
              digest(fixture.problem.inputs));
    EXPECT_NE(digest(generate(workload, /*seed=*/1, simulate::Backend()).inputs),
              digest(fixture.problem.inputs));
  };
  expect_inputs(
      "portable/moe-32.h5",
      {{"tokens", 6}, {"hidden", 8}, {"intermediate", 6}, {"dtype", "bfloat16"}, {"skew", 0.5}});
  expect_inputs("portable/ring-64.h5", {{"dp", 2},
                                        {"seq", 128},
                                        {"heads", 2},
                                        {"kv_heads", 1},
                                        {"head_dim", 8},
                                        {"causal", 1},
                                        {"layout", "zigzag"},
                                        {"dtype", "bfloat16"}});
}

TEST(Generate, GivesAGroupOneTensorToSplit) {
  const Problem problem =
      generate(make_workload(find_algorithm("split-sequence"), /*world_size=*/4, {{"dp", 2}}),
               /*seed=*/0, simulate::Backend());
  // Ranks 0 and 1 form one data-parallel replica, and ranks 2 and 3 form the other.
  EXPECT_EQ(problem.inputs[0], problem.inputs[1]);
  EXPECT_NE(problem.inputs[1], problem.inputs[2]);
}

TEST(Assess, NamesTheParametersThatWereForgotten) {
  data::Fixture fixture = data::read_fixture(fixture_path("pytorch/ring-backward-zigzag-gqa.h5"));
  EXPECT_THAT(assess(fixture, simulate::Backend()).hints, testing::IsEmpty());
  fixture.problem.parameters.set("causal", 0);
  fixture.problem.parameters.set("layout", "contiguous");
  EXPECT_THAT(assess(fixture, simulate::Backend()).hints,
              testing::ElementsAre(testing::HasSubstr("recomputed with causal=0"),
                                   testing::HasSubstr("`--set causal=1 layout=zigzag`")));
  // No parameters explain swapped ranks, so only the hint that states the parameters remains.
  std::swap(fixture.outputs[0], fixture.outputs[1]);
  EXPECT_THAT(assess(fixture, simulate::Backend()).hints, testing::SizeIs(1));
}

TEST(Assess, TellsWrongOutputsFromMalformedFiles) {
  data::Fixture fixture = data::read_fixture(fixture_path("portable/ring-long-f32.h5"));
  const auto validating = [&] { return assess(fixture, simulate::Backend()); };
  std::swap(fixture.outputs[0].at("out"), fixture.outputs[1].at("out"));
  EXPECT_EQ(validating().verdict, Verdict::wrong);

  fixture.outputs[1].erase("out");
  EXPECT_THAT(validating, throws_saying<InputError>("rank 1: output 'out' is missing"));
  fixture.outputs[0].erase("out");
  EXPECT_THAT(validating().skipped, testing::ElementsAre("out"));
  for (Arrays& outputs : fixture.outputs) outputs.emplace("outs", Array());
  EXPECT_THAT(validating, throws_saying<InputError>("'outs'", "did you mean 'out'?"));
  fixture.arithmetic = "future";
  EXPECT_THAT(validating, throws_saying<InputError>("'future'"));
  fixture.outputs.clear();
  EXPECT_THAT(validating, throws_saying<InputError>("no outputs"));
}

}  // namespace
}  // namespace twinrank::validate
