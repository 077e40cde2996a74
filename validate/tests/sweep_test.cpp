// Sweeps of the built-in algorithms, as they are and with injected faults. A sweep generates many
// small problems, judges the outputs against a float64 reference, and shrinks the first failure. An
// algorithm "refuses" a problem by throwing InputError, and a problem "has an answer" if the
// reference accepts it.

#include "twinrank/validate/sweep.h"

#include <algorithm>
#include <cmath>

#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/format.h"
#include "twinrank/core/ops.h"
#include "twinrank/data/clusters.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::validate {
namespace {

using testing::HasSubstr;

class EachAlgorithm : public testing::TestWithParam<std::string> {};

TEST_P(EachAlgorithm, AgreesWithItsReferenceAndRefusesOnlyWhatHasNoAnswer) {
  const SweepResult result = sweep_with_layouts(
      catalogue_subject(GetParam()), catalogue_layouts(GetParam()),
      simulate::Backend({.schedule_seed = 1}), {.seed = 7, .cases_per_world = 8});
  EXPECT_TRUE(result.ok()) << (result.failure ? result.failure->reason : "");
  // Generators make some invalid problems on purpose, but most problems must test values.
  EXPECT_GT(result.passed, 3 * result.refused);
  EXPECT_EQ(result.refused_with_an_answer, 0);
}

// Users' references often give no variances. The variances that the judge then assumes must cover
// real algorithms, with their softmaxes, cancellation and 16-bit intermediate results.
TEST_P(EachAlgorithm, PassesWithAReferenceThatGivesOnlyValues) {
  Subject subject = catalogue_subject(GetParam());
  subject.reference = [full = subject.reference](const Problem& problem) {
    Answer answer = full(problem);
    // The judge assumes variances from the inputs' types, which do not show that a layer quantises.
    if (problem.parameters.integer_or("fp8", 0) != 0) return answer;
    for (Named<Expected>& rank : answer) {
      for (auto& [name, expected] : rank) {
        expected = {
            .type = expected.type, .values = expected.values, .may_round = expected.may_round};
      }
    }
    return answer;
  };
  const SweepResult result = sweep(subject, simulate::Backend(), {.seed = 8, .cases_per_world = 8});
  EXPECT_TRUE(result.ok()) << (result.failure ? result.failure->reason : "");
}

TEST_P(EachAlgorithm, IsGeneratedAndEstimatedWithAndWithoutItsFlags) {
  const Algorithm& algorithm = find_algorithm(GetParam());
  const Cluster& cluster = data::find_cluster("dgx-a100");
  for (const std::int64_t flags : {0, 1}) {
    Parameters settings{{"dp", 2}};
    for (const Option& size : algorithm.sizes) {
      if (size.kind == Option::Kind::flag) settings.set(size.name, flags);
    }
    const Workload workload = make_workload(algorithm, /*world_size=*/6, settings);
    const Problem problem = generate(workload, /*seed=*/0, simulate::Backend());
    const Prediction from_values = simulate::Backend({.cluster = cluster})
                                       .run(algorithm, problem)
                                       .prediction.value_or(Prediction{});
    const Prediction from_sizes = simulate::estimate(algorithm, workload, cluster);
    // The two predictions differ only where random inputs deviate from their expected counts.
    EXPECT_NEAR(from_sizes.time.count(), from_values.time.count(), 0.05 * from_values.time.count());
    EXPECT_NEAR(from_sizes.peak_memory_bytes, from_values.peak_memory_bytes,
                0.4 * from_values.peak_memory_bytes);
    EXPECT_GT(from_sizes.peak_memory_bytes, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Catalogue, EachAlgorithm,
                         testing::ValuesIn(internal::names_of(catalogue())), [](const auto& each) {
                           std::string name = each.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

using InjectFault = std::function<void(const Rank& rank, Tensors& outputs)>;

/// Sweeps a catalogue algorithm, with `inject` changing each rank's outputs.
SweepResult sweep_with_fault(const char* name, const InjectFault& inject) {
  Subject subject = catalogue_subject(name);
  subject.algorithm.describe = [&, describe = subject.algorithm.describe](
                                   const Rank& rank, const Parameters& parameters,
                                   const Tensors& in) {
    Tensors outputs = describe(rank, parameters, in);
    inject(rank, outputs);
    return outputs;
  };
  return sweep(subject, simulate::Backend(), {.cases_per_world = 5, .world_sizes = {9, 2}});
}

SweepFailure failure_with_fault(const char* name, const InjectFault& inject) {
  const SweepResult result = sweep_with_fault(name, inject);
  EXPECT_FALSE(result.ok());
  return result.failure.value_or(SweepFailure{"nothing failed"});
}

TEST(Sweep, CatchesATinyErrorOnOneRankAndShrinksIt) {
  const SweepFailure failure =
      failure_with_fault("ring-attention-forward", [](const Rank& rank, Tensors& outputs) {
        if (rank.index() == 2) outputs.at("out") = multiply(outputs.at("out"), 1.001F);
      });
  EXPECT_THAT(failure.reason, HasSubstr("rank 2: output 'out' has"));
  EXPECT_THAT(failure.reason, HasSubstr("wrong in 1 of 3 elements, on rank 2"));
  // Shrinking ends at the smallest world that has a rank 2, with one element on each rank.
  ASSERT_EQ(failure.fixture.problem.world_size(), 3);
  EXPECT_EQ(failure.fixture.problem.inputs[0].at("q").shape(), (Shape{1, 1, 1, 1}));
  EXPECT_EQ(failure.fixture.exact[2].at("out").dtype(), DType::float64);
}

TEST(Sweep, CatchesEveryKindOfWrongOutput) {
  const auto reason = [](const char* name, const std::function<Tensor(const Tensor&)>& change) {
    return failure_with_fault(
               name,
               [&](const Rank&, Tensors& outputs) { outputs.at("y") = change(outputs.at("y")); })
        .reason;
  };
  EXPECT_THAT(reason("causal-conv1d", [](const Tensor& y) { return multiply(y, NAN); }),
              HasSubstr("has nan"));
  EXPECT_THAT(reason("all-gather", [](const Tensor& y) { return pad(y, 0, 1); }),
              HasSubstr("but should be"));
  // Data that is only moved gets no tolerance at all.
  const auto by_an_ulp = [](const Tensor& y) {
    return is_integer(y.dtype()) ? y : multiply(y, 1 + 0x1p-23F);
  };
  EXPECT_THAT(reason("all-to-all", by_an_ulp), HasSubstr("should have exactly"));
  EXPECT_THAT(
      failure_with_fault("moe", [](const Rank&, Tensors& outputs) { outputs.erase("out"); }).reason,
      HasSubstr("is missing"));
}

TEST(Sweep, TellsRefusalsFromFaults) {
  const SweepResult refusing = sweep_with_fault("all-reduce", [](const Rank& rank, Tensors&) {
    if (rank.world_size() == 9) throw InputError("odd");
  });
  EXPECT_TRUE(refusing.ok());
  EXPECT_EQ(refusing.refused_with_an_answer, 5);
  EXPECT_FALSE(sweep_with_fault("all-reduce", [](const Rank&, Tensors&) {
                 throw InputError("never");
               }).ok());

  const SweepFailure hang =
      failure_with_fault("all-reduce", [](const Rank& rank, Tensors& outputs) {
        if (rank.index() == 1) rank.world().all_gather(outputs.at("y"));
      });
  EXPECT_THAT(hang.reason, HasSubstr("deadlock"));
  EXPECT_EQ(hang.fixture.problem.world_size(), 2);
}

TEST(Sweep, AllowsTheErrorThatAReferenceExpects) {
  const auto passes_with = [](double variance) {
    // The reference is shifted by 0.001, which is one standard deviation if the variance is 1e-6.
    Subject subject = catalogue_subject("all-gather-linear");
    subject.reference = [=, exact = subject.reference](const Problem& problem) {
      Answer answer = exact(problem);
      Expected& y = answer.front().at("y");
      for (double& value : y.values) value += 0.001;
      for (double& each : y.variances) each += variance;
      return answer;
    };
    return sweep(subject, simulate::Backend(), {.world_sizes = {1}}).ok();
  };
  EXPECT_FALSE(passes_with(0));
  EXPECT_TRUE(passes_with(1e-6));
}

TEST(Sweep, FailsAnAlgorithmThatAcceptsWhatHasNoAnswer) {
  Subject subject = catalogue_subject("all-reduce");
  subject.reference = [](const Problem&) -> Answer { throw InputError("undefined"); };
  EXPECT_EQ(sweep(subject, simulate::Backend(), {.cases_per_world = 2, .world_sizes = {1}}).wrong,
            2);
}

TEST(AttentionReference, SumsItsGradientsInOneOrderOnEveryRun) {
  const Subject subject = catalogue_subject("ring-attention-forward");
  const Parameters sizes{{"seq", 512}, {"heads", 1}, {"head_dim", 4}, {"backward", 1}};
  const Problem problem = generate(make_workload(subject.algorithm, /*world_size=*/1, sizes),
                                   /*seed=*/0, simulate::Backend());
  const Expected first = subject.reference(problem).front().at("grad_k");
  for (int repeat = 0; repeat < 3; ++repeat) {
    EXPECT_EQ(subject.reference(problem).front().at("grad_k").values, first.values);
  }
}

}  // namespace
}  // namespace twinrank::validate
