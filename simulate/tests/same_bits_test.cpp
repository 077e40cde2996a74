// Whole algorithms must give the same bits with any thread count, any SIMD target, and any order in
// which the ranks are scheduled. Each is compared with a run on one thread.

#include "operations/harness.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {
namespace {

struct Case {
  const char* name;
  const char* algorithm;
  int world_size;
  Parameters settings;
};

std::vector<Case> ring_cases() {
  return {{"ring_forward",
           "ring-attention-forward",
           3,
           {{"seq", 450}, {"heads", 2}, {"head_dim", 20}, {"causal", 1}, {"dtype", "float16"}}},
          {"ring_backward",
           "ring-attention-backward",
           6,
           {{"dp", 2},
            {"seq", 420},
            {"heads", 2},
            {"kv_heads", 1},
            {"head_dim", 12},
            {"causal", 1},
            {"layout", "zigzag"}}},
          {"ring_with_every_feature",
           "ring-attention-backward",
           5,
           {{"heads", 2},
            {"head_dim", 12},
            {"value_dim", 7},
            {"document_lengths", "170,1,0,329"},
            {"sliding_window", 60},
            {"softcap", 2.0},
            {"sinks", 1},
            {"layout", "zigzag"}}},
          {"long_ring",
           "ring-attention-backward",
           40,
           {{"seq", 80}, {"heads", 1}, {"head_dim", 4}, {"dtype", "bfloat16"}}}};
}

std::vector<Case> other_cases() {
  return {
      {"moe",
       "moe",
       4,
       {{"tokens", 120},
        {"hidden", 70},
        {"intermediate", 33},
        {"top_k", 3},
        {"bias", 1},
        {"backward", 1},
        {"skew", 1.0}}},
      {"deepep",
       "moe",
       12,
       {{"dp", 2},
        {"tokens", 40},
        {"hidden", 70},
        {"intermediate", 33},
        {"top_k", 4},
        {"scoring_func", "sigmoid"},
        {"n_group", 3},
        {"topk_group", 2},
        {"selection_bias", 1},
        {"shared_intermediate", 20},
        {"dispatcher", "deepep"},
        {"ranks_per_node", 2},
        {"bias", 1},
        {"backward", 1}}},
      {"ulysses",
       "ulysses-attention",
       4,
       {{"seq", 140}, {"heads", 4}, {"kv_heads", 2}, {"head_dim", 9}, {"backward", 1}}},
      {"jagged", "jagged-all-to-all", 6, {{"stagger", 2}, {"weights", 1}, {"variable_stride", 1}}},
      {"conv",
       "causal-conv1d",
       3,
       {{"seq", 900}, {"sequences", 5}, {"activation", "silu"}, {"bias", 1}, {"backward", 1}}},
      {"linear", "all-gather-linear", 5, {{"batch", 2}, {"backward", 1}, {"dtype", "float16"}}},
      {"shared_moe",
       "moe",
       6,
       {{"dp", 2}, {"tokens", 9}, {"shared_weights", 1}, {"backward", 1}, {"dtype", "bfloat16"}}}};
}

class SameBits : public testing::TestWithParam<Case> {
 protected:
  void expect_same_with(const simulate::Options& options) const {
    const std::vector<Arrays> outputs =
        simulate::Backend(options).run(*algorithm_, problem_).outputs;
    for (int rank = 0; rank < problem_.world_size(); ++rank) {
      ASSERT_TRUE(same_bits(outputs[rank], baseline_[rank]))
          << "rank " << rank << ", " << options.threads << " threads, target '"
          << options.simd_target << "', schedule seed " << options.schedule_seed.value_or(0);
    }
  }

 private:
  const Algorithm* algorithm_ = &find_algorithm(GetParam().algorithm);
  Problem problem_ =
      generate(make_workload(*algorithm_, GetParam().world_size, GetParam().settings), /*seed=*/1,
               simulate::Backend());
  std::vector<Arrays> baseline_ =
      simulate::Backend({.threads = 1}).run(*algorithm_, problem_).outputs;
};

TEST_P(SameBits, OnAnyNumberOfThreads) {
  for (const int threads : {2, 7}) expect_same_with({.threads = threads});
}

TEST_P(SameBits, OnEverySimdTarget) {
  for (const std::string& target : simulate::simd_targets()) {
    expect_same_with({.simd_target = target});
  }
}

TEST_P(SameBits, UnderShuffledSchedules) {
  for (std::uint64_t seed = 1; seed <= 8; ++seed) expect_same_with({.schedule_seed = seed});
}

std::string name_of_case(const testing::TestParamInfo<Case>& each) { return each.param.name; }

INSTANTIATE_TEST_SUITE_P(Rings, SameBits, testing::ValuesIn(ring_cases()), name_of_case);
INSTANTIATE_TEST_SUITE_P(Catalogue, SameBits, testing::ValuesIn(other_cases()), name_of_case);

TEST(Schedules, ReallyDifferAndASeedReplaysOne) {
  const auto order_of_ranks = [](std::uint64_t seed) {
    std::vector<int> order;
    const Description description = [&](const Rank& rank, const Tensors&) {
      order.push_back(rank.index());
      return Tensors{};
    };
    run(std::vector<Arrays>(20), description, *default_backend(seed));
    return order;
  };
  EXPECT_EQ(order_of_ranks(1), order_of_ranks(1));
  EXPECT_NE(order_of_ranks(1), order_of_ranks(2));
}

// Linux allows about 65,000 memory mappings by default, which a stack and a guard page for each of
// these ranks would exceed.
TEST(World, RunsMoreRanksThanTheKernelHasMappingsFor) {
  constexpr int kRanks = 40'000;
  const Description count = [](const Rank& rank, const Tensors&) {
    const Tensor one = rank.full({DType::int64, {1}}, 1);
    return Tensors{{"count", rank.upload(read(rank.world().all_reduce(one), "count"))}};
  };
  EXPECT_EQ(run(std::vector<Arrays>(kRanks), count),
            std::vector(kRanks, Arrays{{"count", integers({1}, {kRanks})}}));
}

TEST(Options, AreChecked) {
  EXPECT_EQ(simulate::simd_targets().back(), "scalar");
  EXPECT_THAT([] { simulate::Backend({.threads = -1}); },
              throws_saying<InputError>("threads is -1"));
  EXPECT_THAT([] { simulate::Backend({.simd_target = "sse9"}); },
              throws_saying<InputError>("'sse9'"));
  // This target exists, but belongs to the other CPU architecture.
  const char* foreign = simulate::simd_targets().front() == "neon" ? "avx2" : "neon";
  EXPECT_THAT([&] { simulate::Backend({.simd_target = foreign}); },
              throws_saying<ResourceError>(foreign, "scalar"));
}

}  // namespace
}  // namespace twinrank::test
