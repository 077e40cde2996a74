"""torchtitan's own debug models on short sequences, with one kind of parallelism each."""

from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.config.transform import ContextParallelTransform, apply_transforms
from torchtitan.models.common.attention import FlexInnerAttention
from torchtitan.models.common.attention.cp_attention import AllGatherKVFlexInnerAttention
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel
from torchtitan_recipes.tests.models.qwen3 import qwen3_moe_debug


def _recipe(model, attention="varlen", tokens=32, **degrees):
    config = model(tokens, parallelism=ParallelismConfig(**degrees), attn_backend=attention)
    config.training.steps = 3
    config.training.num_tokens_per_microbatch_per_dp_rank = 2 * tokens
    config.debug.seed = 0
    return config


def fsdp():
    return _recipe(llama3_debugmodel)


def tp():
    return _recipe(llama3_debugmodel, tensor_parallel_degree=2)


def pp():
    return _recipe(llama3_debugmodel, pipeline_parallel_degree=2, num_pp_microbatches=2)


def cp():
    config = _recipe(llama3_debugmodel, "flex", 256)
    config.parallelism.context_parallel_degree = 2
    attention = {FlexInnerAttention: AllGatherKVFlexInnerAttention}
    return apply_transforms(config, [ContextParallelTransform(inner_attention_map=attention)])


def ep():
    return _recipe(qwen3_moe_debug, expert_parallel_degree=2)
