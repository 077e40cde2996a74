// The command on attention with packed documents, windows, a softcap, sinks and narrower values.

#include "command_fixture.h"

namespace twinrank::test {
namespace {

TEST_F(Command, EstimateShowsTheImbalanceThatPackingCauses) {
  const std::string ring =
      "estimate ring-attention-backward --world 8 --cluster dgx-h100 --set seq=256K heads=32 "
      "head_dim=128 dtype=bfloat16 causal=1 layout=zigzag";
  EXPECT_LT(json_of(ring)["imbalance"], 1.005);
  EXPECT_THAT(twinrank(ring).out, testing::Not(testing::HasSubstr("imbalance")));

  // Chunks have 16K tokens. Rank 0 holds the last chunk, which ends the long document.
  const std::string packed = ring + " document_lengths=32K,32K,32K,32K,128K";
  const nlohmann::json report = json_of(packed);
  EXPECT_GT(report["imbalance"], 1.5);
  EXPECT_LE(report["kernel_time"]["busiest_rank"], 1);
  EXPECT_GE(report["kernel_time"]["least_busy_rank"], 6);
  EXPECT_THAT(twinrank(packed).out, testing::HasSubstr("imbalance"));
}

TEST_F(Command, ASavedTraceKeepsEveryFeatureOfAttention) {
  for (const char* algorithm :
       {"ring-attention-backward --set layout=zigzag", "ulysses-attention --set backward=1"}) {
    const std::string direct =
        std::string("estimate ") + algorithm +
        " seq=64K causal=1 sliding_window=5000 softcap=30 sinks=1 head_dim=192 value_dim=128 "
        "mean_document_length=6K --world 8";
    json_of(direct + " --save-trace attention.trace");
    EXPECT_EQ(json_of("estimate attention.trace --cluster dgx-h100"),
              json_of(direct + " --cluster dgx-h100"));
  }
}

TEST_F(Command, RefusesAttentionSettingsThatCannotHold) {
  const std::string ring = "generate ring-attention-forward --world 4 -o out.h5 --set ";
  expect_refusal(ring + "seq=64 document_lengths=10,20", {"add up to 30", "seq is 64"});
  expect_refusal(ring + "document_lengths=70,-6", {"document_lengths", "-6"});
  expect_refusal(ring + "document_lengths=32,32 batch=2", {"batch of 1"});
  expect_refusal(ring + "document_lengths=32,32 mean_document_length=8", {"leave one out"});
  expect_refusal(ring + "document_seed=1", {"without mean_document_length"});
  expect_refusal(ring + "seq=1024M mean_document_length=2", {"use longer documents"});
  expect_refusal(ring + "sliding_window=-1", {"sliding_window", "-1"});
  expect_refusal(ring + "softcap=-1", {"softcap", "-1"});
  expect_refusal(ring + "softcap=1e-50", {"softcap", "too small"});
  expect_refusal(ring + "value_dim=0", {"value_dim"});
}

// The generated fixtures have 4 ranks, each with 16 tokens.
TEST_F(Command, RefusesDocumentsAndSinksThatDoNotFitTheSequence) {
  for (const char* algorithm :
       {"ring-attention-forward", "ring-attention-backward", "ulysses-attention"}) {
    const auto expect_refusal_of = [&](const char* name, const Array& input, int ranks,
                                       const std::vector<std::string>& parts) {
      write_bad_fixture(std::string(algorithm) + " --set seq=64", [&](data::Fixture& fixture) {
        for (int rank = 0; rank < ranks; ++rank) fixture.problem.inputs[rank].emplace(name, input);
      });
      expect_refusal("run bad.h5", parts);
    };
    expect_refusal_of("cu_seqlens", integers({3}, {0, 5, 16}), 4, {"from 0 to 16", "0 to 64"});
    expect_refusal_of("cu_seqlens", integers({4}, {0, 9, 5, 64}), 4, {"falls from 9 to 5"});
    expect_refusal_of("cu_seqlens", integers({2}, {0, 64}), 3, {"cu_seqlens", "rank 3"});
    expect_refusal_of("sinks", floats({3}, {0, 0, 0}), 4, {"'sinks'", "heads"});
  }
}

}  // namespace
}  // namespace twinrank::test
