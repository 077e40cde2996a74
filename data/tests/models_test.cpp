// Tests the reading of Hugging Face config.json files: each model type's defaults, which layers
// have experts, and the warnings and errors for what the planner cannot model.

#include "twinrank/data/models.h"

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Model model_of(const std::string& text) {
  const test::TemporaryFolder folder;
  write_text(folder / "config.json", text);
  return load_model(folder / "");
}

/// Loads a 4-layer model of this `model_type`. `more` is extra JSON members, with a leading comma,
/// which override the sizes below if they repeat a key.
Model small_model(const std::string& type, const std::string& more = "") {
  return model_of(R"({"num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 16,
      "intermediate_size": 96, "vocab_size": 100, "model_type": ")" +
                  type + '"' + more + "}");
}

TEST(ModelConfig, UsesEachModelTypesDefaults) {
  const Model llama = small_model(
      "llama", R"(, "rope_scaling": {"factor": 8}, "head_dim": null, "eos_token_id": [1, 2])");
  EXPECT_EQ(std::tuple(llama.kv_heads, llama.head_dim, llama.qkv_bias, llama.sliding_window_tokens),
            std::tuple(16, 4, false, 0));
  EXPECT_THAT(llama.unmodelled, testing::IsEmpty());
  EXPECT_EQ(small_model("mistral").sliding_window_tokens, 4096);
  EXPECT_EQ(small_model("mistral", R"(, "sliding_window": null)").sliding_window_tokens, 0);
  const Model qwen = small_model("qwen2", R"(, "sliding_window": 32, "use_sliding_window": false)");
  EXPECT_EQ(std::tuple(qwen.qkv_bias, qwen.attention_output_bias, qwen.sliding_window_tokens),
            std::tuple(true, false, 0));
  // This file also has a byte-order mark, a CRLF and an integer written as a float.
  const Model gpt = model_of(
      "\xef\xbb\xbf{\"model_type\": \"gpt2\",\r\n\"n_layer\": 2, \"n_embd\": 8.0, \"n_head\": 2, "
      "\"n_inner\": null}");
  EXPECT_EQ(std::tuple(gpt.intermediate, gpt.tied_embeddings, gpt.attention_dropout),
            std::tuple(32, true, true));
}

TEST(ModelConfig, KnowsWhichLayersHaveExperts) {
  const std::string experts =
      R"(, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8)";
  EXPECT_THAT(small_model("qwen3_moe", experts + R"(, "mlp_only_layers": [0.0])").has_experts,
              ElementsAre(false, true, true, true));
  EXPECT_THAT(small_model("qwen2_moe", experts + R"(, "decoder_sparse_step": 2)").has_experts,
              ElementsAre(false, true, false, true));
}

TEST(ModelConfig, IsRefusedIfDeeplyNestedOrTooLarge) {
  const auto nested = [](std::size_t depth) {
    return R"(, "_a": )" + std::string(depth, '[') + std::string(depth, ']');
  };
  // With the outer object, this is exactly the limit of 64 levels. Braces in a comment do not
  // count.
  EXPECT_EQ(small_model("llama", nested(63) + " // " + std::string(99, '{') + '\n').layers, 4);
  EXPECT_THAT([&] { small_model("llama", nested(500'000)); },
              test::throws_saying<InputError>("config.json:2:", "more than 64 levels"));
  EXPECT_THAT([] { small_model("llama", std::string(5 << 20, ' ')); },
              test::throws_saying<InputError>("5.00 MiB", "4.00 MiB"));
}

TEST(ModelConfig, NamesUnsupportedFeatures) {
  EXPECT_THAT(small_model("llama", R"(, "quantization_config": {}, "num_experts": 8)").unmodelled,
              ElementsAre(HasSubstr("quantization_config"), HasSubstr("'num_experts'")));
  EXPECT_THAT(
      small_model("llama", R"(, "architectures": ["LlamaForSequenceClassification"])").unmodelled,
      ElementsAre(HasSubstr("SequenceClassification")));
  // Each case is a model type, extra JSON members, and words that the error must contain.
  for (const auto& [type, more, words] :
       {std::tuple("deepseek_v3", R"(, "kv_lora_rank": 512)", "latent attention"),
        {"gemma2", "", "'gemma2'"},
        {"qwen3", R"(, "layer_types": ["linear_attention"])", "linear_attention"},
        {"mixtral", "", "num_local_experts is missing"},
        {"llama", R"(, "hidden_size": "64")", "without quotes"},
        {"llama", R"(, "num_attention_heads": 0)", "from 1"},
        {"llama", R"(, "hidden_size": 65)", "head_dim"},
        {"llama", ",", "line 2"}}) {
    EXPECT_THAT(([kind = type, keys = more] { small_model(kind, keys); }),
                test::throws_saying<InputError>("config.json", words));
  }
  EXPECT_THAT([] { load_model("llama-3-7b"); },
              test::throws_saying<InputError>("unknown model", "did you mean"));
}

}  // namespace
}  // namespace twinrank::data
