"""A mixture of experts in PyTorch.

`code.style` picks a correct way to round, and `code.bug` adds a bug for validation to catch. The
router's logits are random, so for some tokens they nearly tie and rounding decides the top-k.
"""

import torch
from torch.nn import functional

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


def _generate(sampler: Sampler, _bug: str) -> Problem:
    ranks, local_experts = sampler.pick(2, 4), sampler.pick(2, 4)
    hidden, intermediate, has_bias = (
        sampler.pick(16, 64, 128),
        sampler.pick(16, 96),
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
        tokens = sampler.pick(8, 24, 64)
        tensors = {name: sampler.normal(tokens, hidden) for name in ("hidden_states", "grad_out")}
        for layer, shape in shapes.items():
            tensors[f"{layer}_weight"] = sampler.normal(*shape, std=shape[-1] ** -0.5)
            if has_bias:
                tensors[f"{layer}_bias"] = sampler.normal(*shape[:-1], std=0.1)
        inputs.append(tensors)
    return Problem(inputs, {"num_experts": ranks * local_experts, "top_k": sampler.pick(1, 2, 3)})


def _route(tensors: Tensors, top_k: int, code: Code) -> tuple[Tensor, Tensor]:
    """Each token's routing weights and chosen experts, both [tokens, top_k]."""
    operands = [
        tensors[name] for name in ("hidden_states", "gate_weight", "gate_bias") if name in tensors
    ]
    if code.style == "float32 router":
        operands = list(map(at_least_float32, operands))
    weights, chosen = functional.linear(*operands).softmax(-1).topk(top_k)
    if code.bug == "weights renormalised":
        weights = weights / weights.sum(-1, keepdim=True)
    if code.bug == "no gradient to the router":
        weights = weights.detach()
    return weights.to(tensors["hidden_states"].dtype), chosen


def _expert(owner: Tensors, local: int, x: Tensor, code: Code) -> Tensor:
    """Applies expert number `local` of the rank whose tensors are `owner`."""

    def layer(name: str, rows: Tensor) -> Tensor:
        bias = owner.get(f"{name}_bias")
        return functional.linear(
            rows, owner[f"{name}_weight"][local], None if bias is None else bias[local]
        )

    activation = functional.gelu if code.bug == "GELU for SiLU" else functional.silu
    y = layer("down_proj", activation(layer("gate_proj", x)) * layer("up_proj", x))
    if code.bug == "an expert drops its last token" and local == 0:
        return torch.cat([y[:-1], y[-1:] * 0])
    return y


def _compute(problem: Problem, code: Code) -> World:
    ranks = [
        autograd_leaves(tensors, in_float32=code.style == "float32") for tensors in problem.inputs
    ]
    routes = [_route(tensors, problem.parameters["top_k"], code) for tensors in ranks]
    weights, chosen = (torch.cat(side) for side in zip(*routes, strict=True))
    x = torch.cat([tensors["hidden_states"] for tensors in ranks])
    experts = problem.parameters["num_experts"]
    out = torch.zeros_like(x)
    for expert in reversed(range(experts)):
        owner, local = divmod(expert, experts // len(ranks))
        # This bug assigns experts to ranks round-robin, and not in consecutive blocks.
        if code.bug == "experts dealt in turn":
            local, owner = divmod(expert, len(ranks))
        # A slot is the position of this expert among a token's top-k choices.
        tokens, slots = torch.where(chosen == expert)
        y = _expert(ranks[owner], local, x[tokens], code)
        out = out.index_add(0, tokens, y * weights[tokens, slots, None])
    out.backward(torch.cat([tensors["grad_out"] for tensors in ranks]))
    parts = out.split([len(tensors["grad_out"]) for tensors in ranks])
    dtype = problem.inputs[0]["grad_out"].dtype
    return [
        with_gradients({"out": y}, tensors, dtype) for y, tensors in zip(parts, ranks, strict=True)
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
