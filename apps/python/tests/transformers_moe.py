"""Runs the MoE blocks of transformers, and lays out their tensors as an expert-parallel group's."""

import torch
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.mixtral import modeling_mixtral as mixtral
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen


def mixtral_block(hidden=32, intermediate=24, experts=8, top_k=2):
    """Like the next two functions, returns a block and the parameters that describe it."""
    config = mixtral.MixtralConfig(
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_local_experts=experts,
        num_experts_per_tok=top_k,
    )
    parameters = {"num_experts": experts, "top_k": top_k, "norm_topk_prob": True}
    return mixtral.MixtralSparseMoeBlock(config), parameters


def qwen_block(hidden=32, intermediate=24, experts=16, top_k=4, norm_topk_prob=True):
    config = qwen.Qwen3MoeConfig(
        hidden_size=hidden,
        moe_intermediate_size=intermediate,
        num_experts=experts,
        num_experts_per_tok=top_k,
        norm_topk_prob=norm_topk_prob,
    )
    parameters = {"num_experts": experts, "top_k": top_k, "norm_topk_prob": norm_topk_prob}
    return qwen.Qwen3MoeSparseMoeBlock(config), parameters


def deepseek_block(hidden=32, intermediate=24, experts=32, top_k=4, **router):
    router = {
        "norm_topk_prob": True,
        "routed_scaling_factor": 2.5,
        "n_group": 4,
        "topk_group": 2,
    } | router
    config = deepseek.DeepseekV3Config(
        hidden_size=hidden,
        moe_intermediate_size=intermediate,
        n_routed_experts=experts,
        num_experts_per_tok=top_k,
        n_shared_experts=2,
        **router,
    )
    parameters = {"num_experts": experts, "top_k": top_k, "scoring_func": "sigmoid", **router}
    return deepseek.DeepseekV3MoE(config), parameters


def randomise(block, dtype):
    """The selection bias stays in float32, as it does in a checkpoint."""
    for weight in block.to(dtype).parameters():
        torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    if hasattr(block.gate, "e_score_correction_bias"):
        block.gate.e_score_correction_bias = 0.1 * torch.randn(len(block.gate.weight))


def _replicated_weights(block):
    weights = {"gate_weight": block.gate.weight}
    if hasattr(block, "shared_experts"):
        for name, weight in block.shared_experts.named_parameters():
            weights[f"shared_{name.replace('.', '_')}"] = weight
    return weights


def _experts_of(rank, ranks, gate_up, down, prefix=""):
    projections = zip(("gate", "up", "down"), (*gate_up.chunk(2, dim=1), down), strict=True)
    return {f"{prefix}{name}_proj_weight": x.chunk(ranks)[rank] for name, x in projections}


def inputs_and_outputs(block, ranks, tokens):
    """Both passes on random tokens. The experts' gradients cover the tokens of all ranks."""
    replicated = _replicated_weights(block)
    experts = (block.experts.gate_up_proj, block.experts.down_proj)
    grad_experts = [torch.zeros(weight.shape) for weight in experts]
    inputs, outputs = [], []
    for rank in range(ranks):
        x = torch.randn(1, tokens, block.gate.weight.shape[1]).to(experts[0].dtype).requires_grad_()
        out = block(x).flatten(0, 1)
        grad_out = torch.randn_like(out)
        block.zero_grad()
        out.backward(grad_out)
        leaves = {"hidden_states": x, **replicated}
        bias = getattr(block.gate, "e_score_correction_bias", None)
        inputs.append(
            leaves
            | _experts_of(rank, ranks, *experts)
            | {"grad_out": grad_out, "e_score_correction_bias": bias}
        )
        outputs.append({"out": out} | {f"grad_{name}": leaf.grad for name, leaf in leaves.items()})
        for total, weight in zip(grad_experts, experts, strict=True):
            total.add_(weight.grad)
    rounded = [total.to(experts[0].dtype) for total in grad_experts]
    for rank in range(ranks):
        outputs[rank] |= _experts_of(rank, ranks, *rounded, prefix="grad_")
    return inputs, outputs
