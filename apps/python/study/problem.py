"""The types and helpers that all of the study's algorithms share."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

Tensor: TypeAlias = Any
Tensors: TypeAlias = dict[str, Tensor]
#: The tensors of each rank.
World: TypeAlias = list[Tensors]


@dataclass
class Problem:
    """The inputs of one run, and the algorithm's parameters as `twinrank.validate` takes them."""

    inputs: World
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    """One implementation of an algorithm: a style, and optionally a bug.

    A style is one correct way to compute the algorithm, with its own order of sums and roundings.
    The repr seeds each trial, so renaming this class or a field changes the study's figures.
    """

    style: str
    bug: str = ""


#: Inputs whose values repeat or are tiny, so that rounding errors are not independent.
AWKWARD_INPUTS = ("padded", "constant", "small")


class Sampler(random.Random):
    """The seeded source of a problem's sizes and values.

    `inputs` is "random" or one of `AWKWARD_INPUTS`, and decides what `tokens` and `gradient` give.
    """

    def __init__(self, seed: str, dtype: Any, inputs: str = "random") -> None:
        super().__init__(seed)
        self.dtype = dtype
        self.inputs = inputs
        self._repeated: dict[tuple[Any, ...], Tensor] = {}
        self._generator = torch.Generator().manual_seed(self.getrandbits(63))

    def pick(self, *options: Any) -> Any:
        return self.choice(options)

    def normal(self, *shape: int, std: float = 1, mean: float = 0) -> Tensor:
        return (torch.randn(shape, generator=self._generator) * std + mean).to(self.dtype)

    def longer(self, factor: int) -> int:
        """A factor for a number of tokens, since equal errors stand out only in a long sum."""
        return factor if self.inputs in ("padded", "constant") else 1

    def tokens(self, name: str, axis: int, *shape: int, std: float = 1, mean: float = 0) -> Tensor:
        """An activation. Tensors of one name share their padding token, on every rank."""
        x = self.normal(*shape, std=std, mean=mean)
        if self.inputs == "small":
            return x * self.pick(1e-1, 1e-2, 1e-3)
        if self.inputs != "random":
            first = x.narrow(axis, 0, 1).clone()
            if self.inputs == "constant" and self.pick(False, False, True):
                first.fill_(first.flatten()[0])
            padding = self._repeated.setdefault((name, *first.shape), first)
            real = shape[axis] // 4 if self.inputs == "padded" else 0
            x.narrow(axis, real, shape[axis] - real).copy_(padding)
        return x

    def gradient(self, *shape: int, std: float = 1) -> Tensor:
        """An output's gradient. A loss that sums or averages the outputs gives a constant one."""
        x = self.normal(*shape, std=std)
        if self.inputs == "random":
            return x
        constant = self._repeated.setdefault(("gradient",), self.pick(1, 0.003, None))
        return x if constant is None else x.fill_(constant)


@dataclass(frozen=True)
class Subject:
    """One of twinrank's built-in algorithms, with its PyTorch implementations."""

    algorithm: str
    styles: Sequence[str]
    bugs: Sequence[str]
    #: Takes the bug's name, and generates a problem in which that bug has an effect.
    generate: Callable[[Sampler, str], Problem]
    compute: Callable[[Problem, Code], World]
    #: The styles that round in more places than the default, with the `rounding` to declare.
    declared_rounding: Mapping[str, str] = field(default_factory=dict)


def is_16_bit(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.bfloat16, torch.float16)


def at_least_float32(tensor: Tensor) -> Tensor:
    """Converts to float32, but keeps float64 so that the same code can compute exact results."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def autograd_leaves(tensors: Tensors, in_float32: bool = False) -> Tensors:
    """Copies the inputs. The floating copies require gradients, except for the `grad_` inputs."""
    copies = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            copy = (at_least_float32(tensor) if in_float32 else tensor).clone()
            copies[name] = copy.requires_grad_(not name.startswith("grad_"))
    return copies


def with_gradients(outputs: Tensors, leaves: Tensors, dtype: Any) -> Tensors:
    """Adds each leaf's gradient to the outputs, and converts all of them to `dtype`."""
    gradients = {
        f"grad_{name}": torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        for name, leaf in leaves.items()
        if leaf.requires_grad
    }
    return {name: tensor.detach().to(dtype) for name, tensor in (outputs | gradients).items()}
