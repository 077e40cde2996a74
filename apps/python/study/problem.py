import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

Tensor: TypeAlias = Any
Tensors: TypeAlias = dict[str, Tensor]
World: TypeAlias = list[Tensors]


@dataclass
class Problem:
    algorithm: str
    inputs: World
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    """One way to write an algorithm."""

    style: str
    bug: str = ""


class Dice(random.Random):
    """Draws a problem's sizes and values."""

    def __init__(self, seed: str, dtype: Any) -> None:
        super().__init__(seed)
        self.dtype = dtype
        self._generator = torch.Generator().manual_seed(self.getrandbits(63))

    def of(self, *options: Any) -> Any:
        return self.choice(options)

    def normal(self, *shape: int, gain: float = 1, mean: float = 0) -> Tensor:
        return (torch.randn(shape, generator=self._generator) * gain + mean).to(self.dtype)


@dataclass(frozen=True)
class Family:
    algorithms: Sequence[str]
    styles: Sequence[str]
    bugs: Sequence[str]
    #: It is told the bug, and draws sizes at which that can occur.
    draw: Callable[[str, Dice, str], Problem]
    compute: Callable[[Problem, Code], World]


def at_least_float32(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def trainable(tensors: Tensors, in_float32: bool = False) -> Tensors:
    """Copies, of which autograd follows all but integers and given gradients."""
    copies = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            copy = (at_least_float32(tensor) if in_float32 else tensor).clone()
            copies[name] = copy.requires_grad_(not name.startswith("grad_"))
    return copies


def with_gradients(outputs: Tensors, leaves: Tensors, dtype: Any) -> Tensors:
    gradients = {
        f"grad_{name}": torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        for name, leaf in leaves.items()
        if leaf.requires_grad
    }
    return {name: tensor.detach().to(dtype) for name, tensor in (outputs | gradients).items()}
