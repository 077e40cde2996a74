// The attention algorithms as a whole, with documents, windows, soft-capping, sinks and narrower
// values: the GPUs must give the simulator's bits, and must skip the tiles that the mask hides. The
// single operations are compared with their twins in core/tests/operations.

#include <dlfcn.h>

#include <cstdio>

#include "operations/harness.h"
#include "twinrank/core/catalogue.h"
#include "twinrank/core/internal/attention_ops.h"
#include "twinrank/simulate/backend.h"

namespace twinrank::test {
namespace {

/// Settings are given as text, as on the command line.
struct NamedSettings {
  std::string name;
  Named<std::string> settings;
};

/// On two ranks, a zigzag chunk of these tokens ends inside a fragment of 16.
Named<std::string> small_sizes() {
  return {{"seq", "152"},    {"heads", "2"},  {"kv_heads", "1"},
          {"head_dim", "8"}, {"causal", "1"}, {"dtype", "bfloat16"}};
}

std::vector<NamedSettings> attention_variants() {
  return {{"documents", {{"document_lengths", "5,0,70,1,49,27"}}},
          {"window", {{"sliding_window", "50"}}},
          {"window_on_both_sides", {{"sliding_window", "50"}, {"causal", "0"}}},
          {"softcap", {{"softcap", "1.5"}}},
          {"sinks", {{"sinks", "1"}}},
          {"value_dim", {{"value_dim", "5"}}},
          // Here a shard has more than one tile of 128.
          {"all_together",
           {{"seq", "288"},
            {"document_lengths", "5,0,130,1,89,63"},
            {"sliding_window", "50"},
            {"softcap", "1.5"},
            {"sinks", "1"},
            {"value_dim", "5"}}}};
}

/// Each algorithm's name, with the settings that make it run in one layout. Together they run both
/// passes in each layout.
std::vector<NamedSettings> attention_algorithms() {
  return {{"ring-attention-forward", {{"layout", "contiguous"}}},
          {"ring-attention-forward", {{"layout", "zigzag"}}},
          {"ring-attention-backward", {{"layout", "contiguous"}}},
          {"ring-attention-backward", {{"layout", "zigzag"}}},
          {"ulysses-attention", {{"backward", "1"}}}};
}

class AttentionVariants : public testing::TestWithParam<NamedSettings> {
 protected:
  static void expect_the_simulators_bits(Arithmetic arithmetic) {
    constexpr int kRanks = 2;
    const simulate::Backend simulator;
    for (const auto& [name, layout] : attention_algorithms()) {
      Parameters settings;
      for (const auto& group : {small_sizes(), GetParam().settings, layout}) {
        for (const auto& [key, value] : group) settings.set(key, value);
      }
      const Algorithm& algorithm = find_algorithm(name);
      Problem problem = generate(make_workload(algorithm, kRanks, settings), /*seed=*/1, simulator);
      problem.arithmetic = arithmetic;
      const Results wanted = simulator.run(algorithm, problem);
      const Results got = default_backend()->run(algorithm, problem);
      for (int rank = 0; rank < kRanks; ++rank) {
        EXPECT_TRUE(same_bits(got.outputs.at(rank), wanted.outputs.at(rank)))
            << name << " " << testing::PrintToString(layout) << ", rank " << rank;
      }
    }
  }
};

TEST_P(AttentionVariants, GiveTheSimulatorsBits) {
  expect_the_simulators_bits(Arithmetic::portable);
}

TEST_P(AttentionVariants, GiveTheSimulatorsBitsOnTensorCores) {
  TWINRANK_NEEDS_TENSOR_CORES();
  for (const Arithmetic arithmetic : tensor_core_arithmetics()) {
    expect_the_simulators_bits(arithmetic);
  }
}

std::string variant_name(const testing::TestParamInfo<NamedSettings>& each) {
  return each.param.name;
}

INSTANTIATE_TEST_SUITE_P(Algorithms, AttentionVariants, testing::ValuesIn(attention_variants()),
                         variant_name);

// Races show only when a kernel fills the GPU, so `check-gpu` runs this large case on real GPUs.
INSTANTIATE_TEST_SUITE_P(DISABLED_OnAFullGpu, AttentionVariants,
                         testing::Values(NamedSettings{"latent_attention",
                                                       {{"seq", "2048"},
                                                        {"heads", "32"},
                                                        {"kv_heads", "16"},
                                                        {"head_dim", "192"},
                                                        {"value_dim", "128"},
                                                        {"mean_document_length", "700"},
                                                        {"sliding_window", "400"},
                                                        {"softcap", "5"},
                                                        {"sinks", "1"}}}),
                         variant_name);

/// Counts the instructions that the emulator's warps run, which no real GPU can tell.
class MaskedTiles : public testing::Test {
 protected:
  void SetUp() override {
    if (instructions_so_far_ == nullptr) GTEST_SKIP() << "only the emulator counts instructions";
  }

  /// With 8 tiles of 128 tokens, causal attention has 36 pairs of tiles. Eight equal documents
  /// leave 8 of them, and a window of 128 leaves 15. The bounds add half a pair for each
  /// of the 8 thread blocks, for the work outside its main loop.
  void expect_less_work_than_causal(Arithmetic arithmetic) const {
    const std::vector<std::int64_t> starts{128, 256, 384, 512, 640, 768, 896};
    const internal::Mask causal{.queries = {0, kTokens}, .keys = {0, kTokens}, .causal = true};
    internal::Mask documents = causal;
    documents.documents = {starts.data(), std::ssize(starts)};
    internal::Mask window = causal;
    window.sliding_window = 128;
    for (const bool backward : {false, true}) {
      const double all = instructions_for(causal, backward, arithmetic);
      const double with_documents = instructions_for(documents, backward, arithmetic) / all;
      const double with_window = instructions_for(window, backward, arithmetic) / all;
      std::printf("%s: documents %.2f, window %.2f\n", backward ? "backward" : "forward",
                  with_documents, with_window);
      EXPECT_LT(with_documents, (8.0 + 4) / (36 + 4));
      EXPECT_LT(with_window, (15.0 + 4) / (36 + 4));
    }
  }

 private:
  static constexpr std::int64_t kTokens = 1024;

  double instructions_for(const internal::Mask& mask, bool backward, Arithmetic arithmetic) const {
    const Description description = [&](const Rank&, const Tensors& in) {
      const Tensor& x = in.at("x");
      if (!backward) return Tensors{{"sum", internal::attend_as({.mask = mask}, x, x, x).sum}};
      const AttentionQueries queries{x, x, in.at("statistic"), in.at("statistic")};
      return Tensors{{"dq", internal::attend_backward_as({.mask = mask}, queries, x, x).dq}};
    };
    const Arrays inputs{{"x", random_array("x", {DType::bfloat16, {1, kTokens, 1, 16}})},
                        {"statistic", random_array("lse", {DType::float32, {1, 1, kTokens}})}};
    const std::uint64_t before = instructions_so_far_();
    default_backend()->run(algorithm_of(description),
                           {.inputs = {inputs}, .arithmetic = arithmetic});
    return static_cast<double>(instructions_so_far_() - before);
  }

  using Counter = std::uint64_t (*)();
  Counter instructions_so_far_ =
      reinterpret_cast<Counter>(dlsym(RTLD_DEFAULT, "twinrank_emulator_warp_instructions"));
};

TEST_F(MaskedTiles, AreSkipped) { expect_less_work_than_causal(Arithmetic::portable); }

TEST_F(MaskedTiles, AreSkippedOnTensorCores) {
  TWINRANK_NEEDS_TENSOR_CORES();
  for (const Arithmetic arithmetic : tensor_core_arithmetics()) {
    expect_less_work_than_causal(arithmetic);
  }
}

}  // namespace
}  // namespace twinrank::test
