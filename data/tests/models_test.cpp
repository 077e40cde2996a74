// Tests the reading of Hugging Face config.json files: each model type's defaults, the order of its
// layers, and the warnings and errors for what the planner cannot model. The parameter counts are
// compared with transformers' in apps/python/tests/test_plan_models.py.

#include "twinrank/data/models.h"

#include "support/arrays.h"
#include "support/temporary_folder.h"
#include "twinrank/core/internal/architecture.h"
#include "twinrank/data/text_file.h"

namespace twinrank::data {
namespace {

using internal::architecture_of;
using internal::find_block;
using testing::ElementsAre;
using testing::HasSubstr;

Model model_in(const std::string& text) {
  const test::TemporaryFolder folder;
  write_text(folder / "config.json", text);
  return load_model(folder / "");
}

/// Loads a 4-layer model of this `model_type`. `more` is extra JSON members, with a leading comma,
/// which override the sizes below if they repeat a key.
Model small_model(const std::string& type, const std::string& more = "") {
  return model_in(R"({"num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 16,
      "intermediate_size": 96, "vocab_size": 100, "model_type": ")" +
                  type + '"' + more + "}");
}

/// A letter for each block, and a space between layers. A, S and C are full, sliding and chunked
/// attention, in lower case without rotary embeddings. L is latent attention, M is Mamba-2, D is
/// gated DeltaNet, - is an MLP and E is experts.
std::string letters_of(const std::vector<internal::Layer>& layers) {
  std::string letters;
  for (const internal::Layer& layer : layers) {
    if (!letters.empty()) letters += ' ';
    for (const internal::Block& block : layer) {
      letters += std::string_view("ALMD-E").at(block.index());
      const auto* attention = std::get_if<internal::SelfAttention>(&block);
      if (attention == nullptr) continue;
      if (attention->sliding_window > 0) letters.back() = 'S';
      if (attention->chunk > 0) letters.back() = 'C';
      if (!attention->rotary) letters.back() += 'a' - 'A';
    }
  }
  return letters;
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
  const Model gpt = model_in(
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

TEST(ModelConfig, OrdersTheLayers) {
  const char* const windows = R"(, "use_sliding_window": true, "max_window_layers": 2)";
  const char* const listed = R"(, "layer_types": ["full_attention", "sliding_attention",
      "full_attention", "full_attention"])";
  for (const auto& [type, more, letters] :
       {std::tuple("gpt2", "", "a- a- a- a-"),
        {"mistral", "", "S- S- S- S-"},
        {"mistral", listed, "A- S- A- A-"},
        {"qwen3", R"(, "layer_types": ["full_attention"])", "A- A- A- A-"},
        {"qwen2", windows, "A- A- S- S-"},
        {"qwen2_moe", windows, "SE AE AE AE"},
        {"qwen3_moe", windows, "SE SE SE SE"},
        {"qwen3_next", "", "DE DE DE AE"},
        {"qwen3_5_text", R"(, "full_attention_interval": 2)", "D- A- D- A-"},
        {"deepseek_v3", "", "L- L- L- LE"},
        {"glm4_moe", "", "A- AE AE AE"},
        {"gpt_oss", "", "SE AE SE AE"},
        {"gemma2", "", "S- A- S- A-"},
        {"gemma3_text", R"(, "sliding_window_pattern": 3)", "S- S- A- S-"},
        {"olmo3", "", "S- S- S- A-"},
        {"llama4_text", R"(, "interleave_moe_layer_step": 2)", "C- CE C- aE"},
        {"llama4_text", R"(, "no_rope_layers": [0, 1, 1, 1], "moe_layers": [1])", "a- CE C- C-"},
        {"llama4_text", R"(, "attention_chunk_size": null)", "AE AE AE aE"},
        {"smollm3", R"(, "use_sliding_window": true, "sliding_window": 8)", "A- A- A- s-"},
        {"nemotron_h", R"(, "hybrid_override_pattern": "M-*E")", "M - a E"},
        {"nemotron_h", R"(, "layers_block_type": ["moe", "mamba"])", "E M"}}) {
    EXPECT_EQ(letters_of(architecture_of(small_model(type, more)).layers), letters) << type << more;
  }
}

TEST(ModelConfig, ReadsMultiTokenPrediction) {
  for (const auto& [type, more, letters] :
       {std::tuple("deepseek_v3", "", "LE"),
        {"deepseek_v3", R"(, "num_nextn_predict_layers": 0)", ""},
        {"glm4_moe", R"(, "num_mtp_layers": 2)", "AE AE"},
        {"qwen3_5_text", R"(, "mtp_num_hidden_layers": 1)", "A-"},
        {"nemotron_h", R"(, "num_nextn_predict_layers": 2)", "aE aE"}}) {
    EXPECT_EQ(letters_of(architecture_of(small_model(type, more)).mtp_layers), letters) << type;
  }
}

TEST(ModelConfig, LimitsRoutingToGroupsOnlyIfTheRouterDoes) {
  const auto groups_of = [](const Model& model) {
    const internal::Architecture architecture = architecture_of(model);
    const auto* moe = find_block<internal::Moe>(architecture.layers);
    return std::pair<int, int>(moe->groups, moe->top_groups);
  };
  const std::string groups = R"(, "n_group": 8, "topk_group": 3)";
  EXPECT_EQ(groups_of(load_model("deepseek-v3")), std::pair(8, 4));
  EXPECT_EQ(groups_of(small_model("deepseek_v2", groups)), std::pair(1, 1));
  EXPECT_EQ(
      groups_of(small_model("deepseek_v2", groups + R"(, "topk_method": "group_limited_greedy")")),
      std::pair(8, 3));
}

TEST(ModelConfig, KeepsOrdinaryModelsInThePublicFields) {
  for (const char* type :
       {"gpt2", "llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"}) {
    const Model model = small_model(type);
    EXPECT_EQ(model.extension, nullptr) << type;
    EXPECT_EQ(model.intermediate, model.learned_positions > 0 ? 256 : 96) << type;
    EXPECT_EQ(model.published_context_tokens, model.learned_positions) << type;
  }
  const Model dense = small_model("qwen3_moe", R"(, "decoder_sparse_step": 5)");
  EXPECT_THAT(dense.has_experts, ElementsAre(false, false, false, false));
  EXPECT_EQ(dense.experts, 128);
}

TEST(ModelConfig, HasBuiltInModelsWithoutWarnings) {
  for (const Model& model : built_in_models()) {
    EXPECT_THAT(model.unmodelled, testing::IsEmpty()) << model.name;
    EXPECT_FALSE(internal::fields_override_layers(model)) << model.name;
  }
}

TEST(ModelConfig, PlansTheLanguageModelInATextConfig) {
  const Model gemma = model_in(R"({"model_type": "gemma3", "mm_tokens_per_image": 256,
      "architectures": ["Gemma3ForConditionalGeneration"], "text_config": {"hidden_size": 64}})");
  EXPECT_EQ(std::tuple(gemma.hidden, gemma.layers, gemma.tied_embeddings),
            std::tuple(64, 26, true));
  EXPECT_THAT(gemma.unmodelled, ElementsAre(HasSubstr("vision tower is left out")));
  const Model other = model_in(
      R"({"model_type": "new", "audio_config": {}, "text_config": {"model_type": "llama"}})");
  EXPECT_THAT(other.unmodelled, ElementsAre(HasSubstr("audio tower is left out")));
  EXPECT_EQ(small_model("qwen2_5_vl").hidden, 64);
  EXPECT_THAT(model_in(R"({"model_type": "mistral3",
                           "text_config": {"tie_word_embeddings": false}})")
                  .unmodelled,
              testing::Contains(HasSubstr("has tied embeddings")));
  EXPECT_THAT([] { model_in(R"({"model_type": "llava", "text_config": {"vocab_size": 0}})"); },
              test::throws_saying<InputError>("text_config: vocab_size", "from 1"));
}

TEST(ModelConfig, ReadsTheFloatsThatPythonWrites) {
  const Model model = small_model("nemotron_h", R"(, /* " */ "NaN": 1,
      "time_step_limit": [NaN, -Infinity, Infinity, {"__float__": "Infinity"}])");
  EXPECT_THAT(model.unmodelled, ElementsAre(HasSubstr(": 'NaN'.")));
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

TEST(ModelConfig, WarnsOfWhatThePlanLeavesOut) {
  EXPECT_THAT(small_model("llama", R"(, "quantization_config": {}, "num_experts": 8)").unmodelled,
              ElementsAre(HasSubstr("quantization_config"), HasSubstr("'num_experts'")));
  EXPECT_THAT(small_model("mistral", R"(, "attention_bias": false)").unmodelled,
              testing::IsEmpty());
  for (const auto& [type, more, words] :
       {std::tuple("llama", R"(, "architectures": ["LlamaModel"])", "head of 'LlamaModel'"),
        {"llama", R"(, "hidden_size": null)", "hidden_size is null, so the plan assumes 4096"},
        {"mistral", R"(, "attention_bias": true)", "ignores attention_bias"},
        {"nemotron_h", R"(, "tie_word_embeddings": true)", "ignores tie_word_embeddings"},
        {"nemotron_h", R"(, "hybrid_override_pattern": "M-")", "follows the pattern"},
        {"gpt_oss", R"(, "experts_per_token": 2)", "ignores experts_per_token"},
        {"mixtral", R"(, "num_experts": 4, "num_local_experts": 8)", "follows num_experts"},
        {"gemma2", R"(, "final_logit_softcapping": null)", "attn_logit_softcapping"}}) {
    EXPECT_THAT(small_model(type, more).unmodelled, ElementsAre(HasSubstr(words)));
  }
}

TEST(ModelConfig, NamesWhatItRefuses) {
  // Each case is a model type, extra JSON members, and words that the error must contain.
  for (const auto& [type, more, words] :
       {std::tuple("deepseek_v4", R"(, "compress_ratios": [0, 4])", "compressed attention"),
        {"falcon", "", "'falcon', whose layers twinrank does not know; plan another model"},
        {"llama", R"(, "kv_lora_rank": 512)", "latent attention"},
        {"gpt2", R"(, "add_cross_attention": true)", "an encoder"},
        {"qwen3", R"(, "layer_types": ["linear_attention"])", "linear_attention"},
        {"gpt_oss", R"(, "layer_types": ["full_attention", "sliding_attention"])", "2 items"},
        {"nemotron_h", R"(, "hybrid_override_pattern": "MX")", "character 2"},
        {"nemotron_h", R"(, "layers_block_type": ["mamba", 1])", "layers_block_type[1]"},
        {"llama", R"(, "num_hidden_layers": 2e9)", "at most 4096"},
        {"deepseek_v3", R"(, "num_nextn_predict_layers": 17)", "num_nextn_predict_layers gives 17"},
        {"mixtral", R"(, "num_experts": -1)", "num_experts is '-1'"},
        {"llama", R"(, "hidden_size": "64")", "without quotes"},
        {"llama", R"(, "hidden_size": Infinity)", "hidden_size is 'Infinity'"},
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
