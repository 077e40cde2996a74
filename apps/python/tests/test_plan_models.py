"""Compares the parameters that `twinrank plan` counts with those of transformers' own models.

The models are built on the meta device, so they take no memory.
"""

import copy
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

ONE_GPU = "--cluster dgx-h100 --seq 4K --tokens-per-step 4K --layout tp=1,cp=1,pp=1,dp=1 --json"

# Each family's keys, with the values that the random configs choose from.
LAYERS = 6
FLAG = [False, True]
SIZES = {
    "num_hidden_layers": [LAYERS],
    "hidden_size": [128, 256, 384],
    "intermediate_size": [96, 200],
    "num_attention_heads": [8, 16],
    "num_key_value_heads": [1, 2, 8],
    "vocab_size": [1000, 1031],
    "pad_token_id": [0],
    "tie_word_embeddings": FLAG,
}
# Every family gets these flags, so that the test also shows where transformers ignores them.
BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "qkv_bias", "use_qk_norm"], FLAG)
DENSE = SIZES | BIASES | {"head_dim": [16, 48]}
EXPERTS = {"num_experts_per_tok": [1, 2], "moe_intermediate_size": [24, 40]}
MIXTRAL = DENSE | EXPERTS | {"num_local_experts": [8, 16], "num_experts": [8, 12]}
QWEN_MOE = MIXTRAL | {
    "shared_expert_intermediate_size": [56, 72],
    "decoder_sparse_step": [1, 2, 4],
    "mlp_only_layers": [[], [0], [1, 5]],
}
DELTA_NET = {
    "full_attention_interval": [1, 2, 3],
    "layer_types": [None, ["full_attention", "linear_attention"] * (LAYERS // 2)],
    "linear_num_key_heads": [2, 4],
    "linear_num_value_heads": [16, 48],
    "linear_key_head_dim": [16, 32],
    "linear_value_head_dim": [8, 24],
    "linear_conv_kernel_dim": [2, 3],
}
ROUTED = EXPERTS | {
    "n_routed_experts": [16, 32],
    "num_local_experts": [16, 48],
    "num_experts": [24, 64],
    "n_shared_experts": [1, 3],
    "first_k_dense_replace": [0, 2, 9],
    "num_nextn_predict_layers": [0, 2],
}
LATENT = {
    **SIZES,
    **BIASES,
    **ROUTED,
    "q_lora_rank": [None, 48],
    "kv_lora_rank": [32, 80],
    "qk_nope_head_dim": [16, 32],
    "qk_rope_head_dim": [8, 16],
    "v_head_dim": [24, 32],
}
MAMBA = {
    "hybrid_override_pattern": ["M*-E", "MEM*E", "M-M-"],
    "layers_block_type": [None, None, ["mamba", "attention", "moe", "mlp", "linear_attention"]],
    "mamba_num_heads": [8, 16],
    "mamba_head_dim": [8, 24],
    "n_groups": [1, 2],
    "mamba_n_groups": [4],
    "ssm_state_size": [16, 48],
    "conv_kernel": [2, 3],
    "mamba_d_conv": [5],
    "use_conv_bias": FLAG,
    "mamba_conv_bias": FLAG,
    "use_bias": FLAG,
    "mamba_proj_bias": FLAG,
    "moe_latent_size": [None, 32],
    "moe_shared_expert_intermediate_size": [0, 56],
}
FAMILIES = {
    **dict.fromkeys(["llama", "mistral", "ministral", "ministral3", "qwen2", "qwen3"], DENSE),
    **dict.fromkeys(["gemma", "gemma2", "gemma3_text", "nemotron", "olmo2", "olmo3"], DENSE),
    **dict.fromkeys(["phi3", "granite", "smollm3", "glm4"], DENSE),
    **dict.fromkeys(["mixtral", "gpt_oss", "minimax_m2"], MIXTRAL),
    **dict.fromkeys(["qwen2_moe", "qwen3_moe"], QWEN_MOE),
    **dict.fromkeys(["qwen3_next", "qwen3_5_moe_text"], QWEN_MOE | DELTA_NET),
    **dict.fromkeys(["deepseek_v2", "deepseek_v3", "kimi_k2"], LATENT),
    "gpt2": SIZES | {"n_embd": [64], "n_inner": [None, 72], "n_positions": [4096, 5000]},
    "qwen3_5_text": DENSE | DELTA_NET,
    "glm4_moe": DENSE | ROUTED,
    "glm4_moe_lite": LATENT | {"mlp_layer_types": [None, ["sparse", "dense"] * (LAYERS // 2)]},
    # OLMoE's norms fit only the head_dim that follows from the hidden size.
    "olmoe": {key: values for key, values in MIXTRAL.items() if key != "head_dim"},
    "llama4_text": {
        **MIXTRAL,
        "intermediate_size_mlp": [88],
        "interleave_moe_layer_step": [1, 2, 4],
        "moe_layers": [None, [], [0, 3]],
    },
    "nemotron_h": DENSE | ROUTED | MAMBA,
}
WRAPPERS = {
    **dict.fromkeys(["gemma3", "internvl", "llava", "llava_next", "llava_onevision"], DENSE),
    **dict.fromkeys(["mistral3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"], DENSE),
    "kimi_k25": LATENT,
    "llama4": FAMILIES["llama4_text"],
    "qwen3_vl_moe": QWEN_MOE,
    "qwen3_5": FAMILIES["qwen3_5_text"],
    "qwen3_5_moe": FAMILIES["qwen3_5_moe_text"],
}
#: Sizes that must suit each other, or that keep the test quick, are never left out.
ALWAYS_GIVEN = {
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "pad_token_id",
    "num_experts_per_tok",
}
#: transformers cannot build these types from its own defaults.
NEEDED = {"nemotron": {"num_key_value_heads": 48}, "ministral": {"head_dim": 128}}


def plan(path):
    command = ["twinrank", "plan", path, *ONE_GPU.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def count_in_transformers(config):
    """The parameters of the language model and its head, with tied weights counted once."""
    keys = copy.deepcopy(config)
    model_type = keys.pop("model_type")
    keys.pop("quantization_config", None)
    keys.pop("auto_map", None)
    # Kimi K2 is published with a copy of DeepSeek-V3's code, and transformers has no type for it.
    if model_type == "kimi_k2":
        model_type = "deepseek_v3"
    built = transformers.AutoConfig.for_model(model_type, **keys)
    with torch.device("meta"):
        if model_type not in WRAPPERS:
            return transformers.AutoModelForCausalLM.from_config(built).num_parameters()
        model = transformers.AutoModelForImageTextToText.from_config(built)
    parts = torch.nn.ModuleList([model.get_decoder(), model.get_output_embeddings()])
    return sum(parameter.numel() for parameter in parts.parameters())


def assert_same_count(path):
    config = json.loads(path.read_text())
    result = plan(path)
    assert result.returncode == 0, f"{result.stderr}{config}"
    assert json.loads(result.stdout)["parameters"] == count_in_transformers(config), str(config)


def random_keys(choices, seed):
    generator = random.Random(seed)
    return {
        key: generator.choice(values)
        for key, values in choices.items()
        if key in ALWAYS_GIVEN or generator.random() < 0.7
    }


@pytest.fixture
def check(tmp_path):
    def check_config(config):
        (tmp_path / "model.json").write_text(json.dumps(config))
        assert_same_count(tmp_path / "model.json")

    return check_config


@pytest.mark.parametrize("model_type", [*FAMILIES, *WRAPPERS])
def test_absent_keys_take_the_defaults_of_transformers(model_type, check):
    check({"model_type": model_type} | NEEDED.get(model_type, {}))


@pytest.mark.parametrize("model_type", FAMILIES)
def test_other_sizes_and_flags(model_type, check):
    for seed in range(6):
        keys = random_keys(FAMILIES[model_type], f"{model_type} {seed}")
        check({"model_type": model_type} | NEEDED.get(model_type, {}) | keys)


@pytest.mark.parametrize("model_type", WRAPPERS)
def test_a_text_config_is_tied_as_its_wrapper_ties_it(model_type, check):
    for outer, inner in [(None, False), (None, True), (True, False), (False, True)]:
        keys = random_keys(WRAPPERS[model_type], f"{model_type} {outer} {inner}")
        config = {"model_type": model_type, "text_config": keys | {"tie_word_embeddings": inner}}
        check(config if outer is None else config | {"tie_word_embeddings": outer})


def test_published_models():
    if "TWINRANK_RUNS" not in os.environ:
        pytest.skip("TWINRANK_RUNS does not name a folder of published runs")
    paths = sorted(Path(os.environ["TWINRANK_RUNS"], "models").glob("*.json"))
    assert paths
    for path in paths:
        if json.loads(path.read_text())["model_type"] != "deepseek_v4":
            assert_same_count(path)
            continue
        result = plan(path)
        assert result.returncode == 2
        assert "compressed attention" in result.stderr
        assert "hyper-connections" in result.stderr
