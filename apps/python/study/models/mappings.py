"""Collectives for autograd, each with another as its backward pass, as in Megatron's mappings."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

Collective = Callable[[Tensor], Tensor]


class _Mapping(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, forward: Collective, backward: Collective) -> Tensor:
        context.collective = backward
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.collective(gradient), None, None


def mapping(forward: Collective, backward: Collective) -> Collective:
    return lambda x: _Mapping.apply(x, forward, backward)


def copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def all_reduce(x: Tensor) -> Tensor:
    dist.all_reduce(total := copy(x))
    return total


def own_slice(x: Tensor, axis: int = 1) -> Tensor:
    return copy(x.chunk(dist.get_world_size(), axis)[dist.get_rank()])


def gathered(x: Tensor) -> list[Tensor]:
    parts = [copy(x) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, copy(x))
    return parts


def all_gather(x: Tensor, axis: int = 1) -> Tensor:
    return torch.cat(gathered(x), axis)


def reduce_scatter(x: Tensor, axis: int = 1) -> Tensor:
    dist.reduce_scatter(
        result := own_slice(x, axis), list(map(copy, x.chunk(dist.get_world_size(), axis)))
    )
    return result


def all_to_all(sent: list[int], received: list[int]) -> Collective:
    def exchange(x: Tensor) -> Tensor:
        result = x.new_empty(sum(received), *x.shape[1:])
        dist.all_to_all_single(result, copy(x), received, sent)
        return result

    return exchange
