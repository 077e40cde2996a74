"""A mixture of experts. Its tokens are not chosen to avoid near ties."""

import torch
from torch.nn import functional

from .problem import (
    Code,
    Dice,
    Family,
    Problem,
    Tensor,
    Tensors,
    World,
    at_least_float32,
    trainable,
    with_gradients,
)


def _draw(algorithm: str, dice: Dice, _bug: str) -> Problem:
    ranks, local = dice.of(2, 4), dice.of(2, 4)
    hidden, inner, has_bias = dice.of(16, 64, 128), dice.of(16, 96), dice.of(False, True)
    shapes = {
        "gate": (ranks * local, hidden),
        "gate_proj": (local, inner, hidden),
        "up_proj": (local, inner, hidden),
        "down_proj": (local, hidden, inner),
    }
    inputs = []
    for _ in range(ranks):
        tokens = dice.of(8, 24, 64)
        own = {name: dice.normal(tokens, hidden) for name in ("hidden_states", "grad_out")}
        for layer, shape in shapes.items():
            own[f"{layer}_weight"] = dice.normal(*shape, gain=shape[-1] ** -0.5)
            if has_bias:
                own[f"{layer}_bias"] = dice.normal(*shape[:-1], gain=0.1)
        inputs.append(own)
    return Problem(algorithm, inputs, {"num_experts": ranks * local, "top_k": dice.of(1, 2, 3)})


def _route(own: Tensors, top_k: int, code: Code) -> tuple[Tensor, Tensor]:
    operands = [own[name] for name in ("hidden_states", "gate_weight", "gate_bias") if name in own]
    if code.style == "float32 router":
        operands = list(map(at_least_float32, operands))
    weights, chosen = functional.linear(*operands).softmax(-1).topk(top_k)
    if code.bug == "weights renormalised":
        weights = weights / weights.sum(-1, keepdim=True)
    if code.bug == "no gradient to the router":
        weights = weights.detach()
    return weights.to(own["hidden_states"].dtype), chosen


def _expert(owner: Tensors, local: int, x: Tensor, code: Code) -> Tensor:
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
    ranks = [trainable(own, in_float32=code.style == "float32") for own in problem.inputs]
    routes = [_route(own, problem.parameters["top_k"], code) for own in ranks]
    weights, chosen = (torch.cat(side) for side in zip(*routes, strict=True))
    x = torch.cat([own["hidden_states"] for own in ranks])
    experts = problem.parameters["num_experts"]
    out = torch.zeros_like(x)
    for expert in reversed(range(experts)):
        owner, local = divmod(expert, experts // len(ranks))
        if code.bug == "experts dealt in turn":
            local, owner = divmod(expert, len(ranks))
        tokens, slots = torch.where(chosen == expert)
        y = _expert(ranks[owner], local, x[tokens], code)
        out = out.index_add(0, tokens, y * weights[tokens, slots, None])
    out.backward(torch.cat([own["grad_out"] for own in ranks]))
    parts = out.split([len(own["grad_out"]) for own in ranks])
    dtype = problem.inputs[0]["grad_out"].dtype
    return [with_gradients({"out": y}, own, dtype) for y, own in zip(parts, ranks, strict=True)]


MOE = Family(
    ("moe",),
    ("eager", "float32 router", "float32"),
    (
        "weights renormalised",
        "no gradient to the router",
        "GELU for SiLU",
        "an expert drops its last token",
        "experts dealt in turn",
    ),
    _draw,
    _compute,
)
