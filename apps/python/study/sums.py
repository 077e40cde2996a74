"""Sums over ranks."""

import functools
import operator

import torch

from .problem import Code, Dice, Family, Problem, Tensor, World, at_least_float32


def _ring_sum(terms: list[Tensor]) -> Tensor:
    """Each chunk starts on another rank, and is rounded at every hop, as NCCL's is."""
    ranks = len(terms)
    stacked = torch.stack(terms).reshape(ranks, -1)
    first = torch.arange(stacked.shape[1]) * ranks // stacked.shape[1]
    hops = stacked.gather(0, (first + torch.arange(ranks)[:, None]) % ranks)
    return functools.reduce(operator.add, hops).reshape(terms[0].shape)


def _tree_sum(terms: list[Tensor]) -> Tensor:
    while len(terms) > 1:
        terms = [sum(terms[i : i + 2]) for i in range(0, len(terms), 2)]
    return terms[0]


def sum_over_ranks(terms: list[Tensor], code: Code) -> Tensor:
    if code.bug == "a rank left out":
        terms = terms[:-1]
    elif code.bug == "a rank counted twice":
        terms = [*terms, terms[0]]
    elif code.bug == "averaged, not summed":
        terms = [term / len(terms) for term in terms]
    if code.style == "ring":
        return _ring_sum(terms)
    if code.style == "tree":
        return _tree_sum(terms)
    return at_least_float32(torch.stack(terms)).sum(0).to(terms[0].dtype)


def _draw(algorithm: str, dice: Dice, _bug: str) -> Problem:
    ranks = dice.of(2, 3, 8, 64, 64)
    shape = (dice.of(1, 5), dice.of(8, 33, 64))
    gain, mean = dice.of(1e-3, 1, 1, 30), dice.of(0, 0, 1)
    x_shape = (ranks, *shape) if algorithm == "reduce-scatter" else shape
    y_shape = (ranks, *shape) if algorithm == "all-gather" else shape
    inputs = [
        {
            "x": dice.normal(*x_shape, gain=gain, mean=mean * gain),
            "grad_y": dice.normal(*y_shape, gain=gain),
        }
        for _ in range(ranks)
    ]
    return Problem(algorithm, inputs)


def _compute(problem: Problem, code: Code) -> World:
    x, grad_y = ([rank[name] for rank in problem.inputs] for name in ("x", "grad_y"))
    ranks = len(x)
    if problem.algorithm == "all-reduce":
        y, grad_x = [sum_over_ranks(x, code)] * ranks, [sum_over_ranks(grad_y, code)] * ranks
    elif problem.algorithm == "all-gather":
        y, grad_x = [torch.stack(x)] * ranks, list(sum_over_ranks(grad_y, code))
    else:
        y, grad_x = list(sum_over_ranks(x, code)), [torch.stack(grad_y)] * ranks
    return [{"y": a, "grad_x": b} for a, b in zip(y, grad_x, strict=True)]


SUMS = Family(
    ("all-reduce", "all-gather", "reduce-scatter"),
    ("ring", "tree", "torch.sum"),
    ("a rank left out", "a rank counted twice", "averaged, not summed"),
    _draw,
    _compute,
)
