"""All-reduce, reduce-scatter and all-gather in PyTorch, each with its backward pass.

`code.style` picks a correct order of summation, and `code.bug` adds a bug for validation to catch.
"""

import functools
import operator
from collections.abc import Callable
from typing import TypeAlias

import torch

from .problem import Code, Problem, Sampler, Subject, Tensor, World, at_least_float32


def _ring_sum(terms: list[Tensor]) -> Tensor:
    """As in NCCL's ring, each chunk starts on a different rank and is rounded at every hop."""
    ranks = len(terms)
    stacked = torch.stack(terms).reshape(ranks, -1)
    # Element i starts on rank first[i], and hops[h, i] is the term that hop h adds to it.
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


def _generate(sampler: Sampler, _bug: str, *, stacked: str = "") -> Problem:
    """`stacked` names the input, if any, that has a leading axis with one entry for each rank."""
    ranks = sampler.pick(2, 3, 8, 64, 64)
    shape = (sampler.pick(1, 5), sampler.pick(8, 33, 64))
    std, mean = sampler.pick(1e-3, 1, 1, 30), sampler.pick(0, 0, 1)
    x_shape, y_shape = ((ranks, *shape) if name == stacked else shape for name in ("x", "grad_y"))
    inputs = [
        {
            "x": sampler.tokens("x", -1, *x_shape, std=std, mean=mean * std),
            "grad_y": sampler.gradient(*y_shape, std=std),
        }
        for _ in range(ranks)
    ]
    return Problem(inputs)


_Collective: TypeAlias = Callable[[list[Tensor], Code], list[Tensor]]


def _all_reduce(xs: list[Tensor], code: Code) -> list[Tensor]:
    return [sum_over_ranks(xs, code)] * len(xs)


def _all_gather(xs: list[Tensor], _code: Code) -> list[Tensor]:
    return [torch.stack(xs)] * len(xs)


def _reduce_scatter(xs: list[Tensor], code: Code) -> list[Tensor]:
    return list(sum_over_ranks(xs, code))


def _subject(name: str, forward: _Collective, backward: _Collective, stacked: str = "") -> Subject:
    def compute(problem: Problem, code: Code) -> World:
        y = forward([rank["x"] for rank in problem.inputs], code)
        grad_x = backward([rank["grad_y"] for rank in problem.inputs], code)
        return [{"y": a, "grad_x": b} for a, b in zip(y, grad_x, strict=True)]

    return Subject(
        name,
        ("ring", "tree", "torch.sum"),
        ("a rank left out", "a rank counted twice", "averaged, not summed"),
        functools.partial(_generate, stacked=stacked),
        compute,
    )


REDUCTIONS = [
    _subject("all-reduce", _all_reduce, _all_reduce),
    _subject("all-gather", _all_gather, _reduce_scatter, stacked="grad_y"),
    _subject("reduce-scatter", _reduce_scatter, _all_gather, stacked="x"),
]
