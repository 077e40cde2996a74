"""A mixture of experts in PyTorch.

`code.style` picks a correct way to round, and `code.bug` adds a bug for validation to catch. The
router's logits are random, so for some tokens they nearly tie and rounding decides the top-k.
"""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from .float8 import QUANTIZING_BUGS, RECIPES, float8_linear
from .problem import (
    Code,
    Problem,
    Sampler,
    Subject,
    Tensor,
    Tensors,
    World,
    at_least_float32,
    autograd_leaves,
    with_gradients,
)

_SELECTION_BIAS = "e_score_correction_bias"


def _generate(sampler: Sampler, _bug: str, fp8: bool = False) -> Problem:
    ranks, local_experts = sampler.pick(2, 4), sampler.pick(2, 4)
    hidden, intermediate, has_bias = (
        sampler.pick(32, 160) if fp8 else sampler.pick(16, 64, 128),
        sampler.pick(32, 160) if fp8 else sampler.pick(16, 96),
        sampler.pick(False, True),
    )
    shapes = {
        "gate": (ranks * local_experts, hidden),
        "gate_proj": (local_experts, intermediate, hidden),
        "up_proj": (local_experts, intermediate, hidden),
        "down_proj": (local_experts, hidden, intermediate),
    }
    inputs = []
    for _ in range(ranks):
        tokens = sampler.pick(8, 24, 64) * sampler.longer(4)
        tensors = {
            "hidden_states": sampler.tokens("hidden_states", 0, tokens, hidden),
            "grad_out": sampler.gradient(tokens, hidden),
        }
        for layer, shape in shapes.items():
            tensors[f"{layer}_weight"] = sampler.normal(*shape, std=shape[-1] ** -0.5)
            if has_bias:
                tensors[f"{layer}_bias"] = sampler.normal(*shape[:-1], std=0.1)
        inputs.append(tensors)
    parameters = {"num_experts": ranks * local_experts, "top_k": sampler.pick(1, 2, 3), "fp8": fp8}
    return Problem(inputs, parameters)


def _generate_with_features(sampler: Sampler, bug: str) -> Problem:
    """Each feature is present in most problems, so that a bug in any of them soon has an effect."""
    problem = _generate(sampler, bug)
    experts = problem.parameters["num_experts"]
    groups = sampler.pick(1, 2, experts // 4, experts // 4)
    problem.parameters |= {
        "top_k": sampler.pick(2, min(3, experts // groups)),
        "scoring_func": sampler.pick("softmax", "sigmoid"),
        "norm_topk_prob": sampler.pick(False, True, True),
        "routed_scaling_factor": sampler.pick(1, 2.5, 2.5),
        "n_group": groups,
        "topk_group": max(1, groups // 2),
        "dispatcher": sampler.pick("alltoall", "deepep"),
        "ranks_per_node": 2,
    }
    has_selection_bias, shared_intermediate = (
        sampler.pick(False, True, True),
        sampler.pick(0, 24, 96),
    )
    for tensors in problem.inputs:
        hidden = tensors["hidden_states"].shape[1]
        if has_selection_bias:
            tensors[_SELECTION_BIAS] = sampler.normal(experts, std=0.1).float()
        if shared_intermediate:
            wide, narrow = (shared_intermediate, hidden), (hidden, shared_intermediate)
            for layer, shape in {"gate": wide, "up": wide, "down": narrow}.items():
                weight = sampler.normal(*shape, std=shape[-1] ** -0.5)
                tensors[f"shared_{layer}_proj_weight"] = weight
    return problem


def _choose(scores: Tensor, bias: Tensor, parameters: dict[str, Any], code: Code) -> Tensor:
    """Each token's experts, from the groups that score best."""
    by_group = (parameters.get("n_group", 1), -1)
    ranked = (scores + bias).unflatten(1, by_group)
    counted = scores.unflatten(1, by_group) if code.bug == "groups scored without bias" else ranked
    terms = 1 if code.bug == "a group scored by its maximum" else 2
    best_groups = counted.topk(terms).values.sum(-1).topk(parameters.get("topk_group", 1)).indices
    penalty = torch.full_like(ranked[..., 0], -torch.inf).scatter(1, best_groups, 0)
    return (ranked + penalty[..., None]).flatten(1).topk(parameters["top_k"]).indices


def _weigh(scores: Tensor, parameters: dict[str, Any], code: Code) -> Tensor:
    """Turns the chosen experts' scores into routing weights."""
    scale = parameters.get("routed_scaling_factor", 1)
    if code.bug == "scaled before renormalising":
        scores, scale = scores * scale, 1
    if parameters.get("norm_topk_prob") or code.bug == "weights renormalised":
        total = scores.sum(-1, keepdim=True)
        scores = scores / (
            total.detach() if code.bug == "no gradient to the weights' sum" else total
        )
    return (scores.detach() if code.bug == "no gradient to the router" else scores) * scale


def _route(tensors: Tensors, parameters: dict[str, Any], code: Code) -> tuple[Tensor, Tensor]:
    """Each token's routing weights and chosen experts, both [tokens, top_k]."""
    operands = [
        tensors[name] for name in ("hidden_states", "gate_weight", "gate_bias") if name in tensors
    ]
    if code.style == "float32 router":
        operands = list(map(at_least_float32, operands))
    logits = functional.linear(*operands)
    scores = logits.sigmoid() if parameters.get("scoring_func") == "sigmoid" else logits.softmax(-1)
    bias = tensors.get(_SELECTION_BIAS, scores.new_zeros(())).to(scores.dtype)
    chosen = _choose(scores, bias, parameters, code)
    if code.bug == "bias added to the weights":
        scores = scores + bias
    weights = _weigh(scores.gather(1, chosen), parameters, code)
    return weights.to(tensors["hidden_states"].dtype), chosen


def _expert(owner: Tensors, local: int, x: Tensor, code: Code) -> Tensor:
    """Applies expert number `local` of the rank whose tensors are `owner`."""

    def layer(name: str, rows: Tensor) -> Tensor:
        weight = owner[f"{name}_weight"][local]
        bias = owner[f"{name}_bias"][local] if f"{name}_bias" in owner else None
        if code.style in RECIPES:
            return float8_linear(rows, weight, bias, code)
        return functional.linear(rows, weight, bias)

    activation = functional.gelu if code.bug == "GELU for SiLU" else functional.silu
    y = layer("down_proj", activation(layer("gate_proj", x)) * layer("up_proj", x))
    if code.bug == "an expert drops its last token" and local == 0:
        return torch.cat([y[:-1], y[-1:] * 0])
    return y


def _with_shared_expert(routed: Tensor, tensors: Tensors, scale: float, code: Code) -> Tensor:
    if "shared_up_proj_weight" not in tensors or code.bug == "shared expert dropped":
        return routed
    x = tensors["hidden_states"]
    if code.bug == "no gradient from the shared expert":
        x = x.detach()
    gate, up, down = (tensors[f"shared_{name}_proj_weight"] for name in ("gate", "up", "down"))
    y = (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T
    return routed + (y * scale if code.bug == "shared expert scaled" else y)


def _routed_sum(ranks: World, parameters: dict[str, Any], code: Code) -> Tensor:
    """The weighted sum of the experts' outputs, for the tokens of all ranks."""
    routes = [_route(tensors, parameters, code) for tensors in ranks]
    weights, chosen = (torch.cat(side) for side in zip(*routes, strict=True))
    x = torch.cat([tensors["hidden_states"] for tensors in ranks])
    experts = parameters["num_experts"]
    # With deepep each rank sums its own experts, and then each node sums its ranks.
    in_stages = parameters.get("dispatcher") == "deepep"
    sums = [torch.zeros_like(x) for _ in ranks]
    for expert in reversed(range(experts)):
        owner, local = divmod(expert, experts // len(ranks))
        # This bug assigns experts to ranks round-robin, and not in consecutive blocks.
        if code.bug == "experts dealt in turn":
            local, owner = divmod(expert, len(ranks))
        # A slot is the position of this expert among a token's top-k choices.
        tokens, slots = torch.where(chosen == expert)
        y = _expert(ranks[owner], local, x[tokens], code)
        adder = owner if in_stages else 0
        sums[adder] = sums[adder].index_add(0, tokens, y * weights[tokens, slots, None])
    return torch.stack(sums).unflatten(0, (-1, parameters.get("ranks_per_node", 1))).sum(1).sum(0)


def _compute(problem: Problem, code: Code) -> World:
    ranks = [
        autograd_leaves(tensors, in_float32=code.style == "float32") for tensors in problem.inputs
    ]
    for tensors in ranks:
        if _SELECTION_BIAS in tensors:
            tensors[_SELECTION_BIAS].requires_grad_(False)
    grad_outs = [tensors["grad_out"] for tensors in ranks]
    routed = _routed_sum(ranks, problem.parameters, code).split(list(map(len, grad_outs)))
    scale = problem.parameters.get("routed_scaling_factor", 1)
    outs = [
        _with_shared_expert(y, tensors, scale, code)
        for y, tensors in zip(routed, ranks, strict=True)
    ]
    torch.autograd.backward(outs, grad_outs)
    dtype = problem.inputs[0]["grad_out"].dtype
    return [
        with_gradients({"out": y}, tensors, dtype) for y, tensors in zip(outs, ranks, strict=True)
    ]


MOE = Subject(
    "moe",
    ("eager", "float32 router", "float32"),
    (
        "weights renormalised",
        "no gradient to the router",
        "GELU for SiLU",
        "an expert drops its last token",
        "experts dealt in turn",
    ),
    _generate,
    _compute,
)
MOE_WITH_FEATURES = Subject(
    "moe",
    MOE.styles,
    (
        "bias added to the weights",
        "a group scored by its maximum",
        "groups scored without bias",
        "no gradient to the weights' sum",
        "scaled before renormalising",
        "shared expert scaled",
        "shared expert dropped",
        "no gradient from the shared expert",
    ),
    _generate_with_features,
    _compute,
)
FLOAT8_MOE = Subject(
    "moe", tuple(RECIPES), (*MOE.bugs, *QUANTIZING_BUGS), partial(_generate, fp8=True), _compute
)
