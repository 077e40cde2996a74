// Tests of attention's reference mask and hints. The code under test is twinrank itself, on another
// problem than the declared one. apps/python/tests/test_torch_attention.py does this with PyTorch.

#include <algorithm>
#include <cstdlib>

#include "catalogue/hints/alternatives.h"
#include "catalogue/references/attention_mask.h"
#include "support/arrays.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"
#include "twinrank/validate/assess.h"
#include "twinrank/validate/sweep.h"

namespace twinrank::validate {
namespace {

constexpr const char* kRingForward = "ring-attention-forward";

Problem ring_problem(const Parameters& settings) {
  return generate(make_workload(find_algorithm(kRingForward), /*world_size=*/4, settings),
                  /*seed=*/0, simulate::Backend());
}

Problem without_input(Problem problem, const char* name) {
  for (Arrays& rank : problem.inputs) rank.erase(name);
  return problem;
}

/// Validates the outputs of the problem `solved` as those of the problem `declared`.
Assessment assess_ring(const Problem& solved, const Problem& declared) {
  const simulate::Backend backend;
  return assess({.algorithm = kRingForward,
                 .problem = declared,
                 .outputs = backend.run(find_algorithm(kRingForward), solved).outputs},
                backend);
}

TEST(AttentionReference, GivesEachQueryTheKeysThatTheRulesAllow) {
  const std::vector<std::int64_t> document_of = {0, 0, 0, 0, 0, 1, 2, 2, 2};
  for (const bool causal : {false, true}) {
    for (const std::int64_t window : {0, 1, 2, 4, 100}) {
      const references::ReferenceMask mask{causal, window, /*boundaries=*/{0, 5, 6, 9}};
      for (std::int64_t pair = 0; pair < 81; ++pair) {
        const auto [query, key] = std::div(pair, std::int64_t{9});
        const bool sees = document_of[query] == document_of[key] && (!causal || key <= query) &&
                          (window == 0 || std::abs(query - key) < window);
        EXPECT_EQ(mask.keys_seen_by(query).contains(key), sees) << query << ", " << key;
      }
    }
  }
}

TEST(AttentionHints, FindEachReplicasOwnDocuments) {
  for (const int causal : {0, 1}) {
    const Problem packed = ring_problem({{"dp", 2},
                                         {"seq", 300},
                                         {"mean_document_length", 60},
                                         {"causal", causal},
                                         {"layout", "zigzag"},
                                         {"dtype", "bfloat16"}});
    EXPECT_THAT(assess_ring(packed, without_input(packed, "cu_seqlens")).hints.back(),
                testing::ContainsRegex(
                    "^with the input cu_seqlens = .* on rank 0, the stored outputs are within"));
  }
}

TEST(AttentionHints, NameAnInputThatOnlyALaterReplicaHas) {
  Problem mixed = ring_problem({{"dp", 2}, {"seq", 32}, {"sinks", 1}});
  for (const int rank : {0, 1}) mixed.inputs[rank].erase("sinks");
  const Problem plain = without_input(mixed, "sinks");
  EXPECT_THAT(assess_ring(mixed, plain).hints.back(),
              testing::ContainsRegex("^with the input sinks = .* on rank 2, the stored"));
  EXPECT_THAT(assess_ring(plain, mixed).hints.back(),
              testing::StartsWith("without the input sinks,"));
}

TEST(AttentionHints, DoNotAlsoBlameRoundingForAMildCap) {
  const Problem uncapped = ring_problem({{"seq", 64}, {"dtype", "float32"}});
  const Assessment assessment =
      assess_ring(hints::with_settings(uncapped, {{"softcap", 50.0}}), uncapped);
  EXPECT_THAT(assessment.hints.back(), testing::StartsWith("with softcap=50, the stored"));
  for (const OutputAssessment& output : assessment.outputs) {
    EXPECT_EQ(std::ranges::count(output.findings, Finding::Kind::low_precision, &Finding::kind), 0);
  }
}

// The generated problems have empty tensors, single tokens, heads of width 1 and scales of 0.
TEST(AttentionHints, ExplainAFlippedCausalFlagInAwkwardProblems) {
  int wrong = 0;
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    Choices choices(/*world_size=*/2, seed);
    const Problem problem = catalogue_subject(kRingForward).draw(choices);
    try {
      check_problem(find_algorithm(kRingForward), problem);
    } catch (const InputError&) {
      continue;
    }
    const std::int64_t flipped = 1 - problem.parameters.integer("causal");
    const Assessment assessment =
        assess_ring(hints::with_settings(problem, {{"causal", flipped}}), problem);
    if (assessment.verdict != Verdict::wrong) continue;
    ++wrong;
    EXPECT_THAT(assessment.hints.back(),
                testing::HasSubstr("the stored outputs are within rounding"))
        << "seed " << seed;
  }
  EXPECT_GE(wrong, 10);
}

}  // namespace
}  // namespace twinrank::validate
