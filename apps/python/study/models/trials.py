"""Trains the model in one trial's way, and says what the comparison with one device found."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import twinrank.torch

from .strategies import STRATEGIES, OneDevice
from .transformer import BATCH, LAYERS, VOCABULARY, Setup, Transformer

#: Any strategy can have these. Each is in one weight of the chosen block.
_COMMON_BUGS = dict.fromkeys(
    ("gradient 10% too large", "gradient not zeroed", "weight not updated"), "{}.attention.out"
)
_STEPS = 2


def _clip(strategy: OneDevice) -> None:
    own, shared = torch.zeros(()), torch.zeros(())
    for name, parameter in strategy.model.named_parameters():
        squares = parameter.grad.float().square().sum()
        squares = squares.full_tensor() if hasattr(squares, "full_tensor") else squares
        (own if strategy.is_sharded(name) else shared).add_(squares)
    dist.all_reduce(own)
    torch.nn.utils.clip_grads_with_norm_(
        strategy.model.parameters(), 0.25, (own + shared).sqrt(), foreach=False
    )


def _optimizer(setup: Setup, parameters: Any) -> Any:
    if setup.uses_adam:
        return torch.optim.AdamW(parameters, lr=3e-3, foreach=False)
    return torch.optim.SGD(parameters, lr=0.5, momentum=0.9, foreach=False)


def train(setup: Setup) -> None:
    torch.manual_seed(setup.seed)
    model = Transformer(setup).to(
        torch.bfloat16 if setup.precision == "bfloat16" else torch.float32
    )
    if dist.get_world_size() == 1:
        setup, kind = dataclasses.replace(setup, bug=""), OneDevice
    else:
        kind = STRATEGIES[setup.strategy]
    strategy = kind(setup, model)
    optimizer = _optimizer(setup, strategy.model.parameters())
    weight = model.blocks[setup.layer].attention.out.weight
    for _ in range(_STEPS):
        batch = torch.randint(VOCABULARY, (BATCH, setup.tokens + 1))
        strategy.compute_gradients(batch[:, :-1], batch[:, 1:])
        if setup.bug == "gradient 10% too large" and weight.grad is not None:
            weight.grad *= 1.1
        if setup.clips:
            _clip(strategy)
        before, gradient = weight.detach().clone(), weight.grad
        if setup.bug == "weight not updated":
            optimizer.step = functools.partial(_step_without, optimizer, weight, before)
        optimizer.step()
        optimizer.zero_grad()
        if setup.bug == "gradient not zeroed":
            weight.grad = gradient


def _step_without(optimizer: Any, weight: Any, before: Any) -> None:
    with optimizer.register_step_post_hook(lambda *_: weight.detach().copy_(before)):
        type(optimizer).step(optimizer)


class Trial(NamedTuple):
    setup: Setup
    validation: twinrank.Validation

    @property
    def is_placed(self) -> bool:
        """Whether the verdict's first line names the module with the bug, or a part of it."""
        setup = self.setup
        module = bugs_of(setup.strategy)[setup.bug].format(f"blocks.{setup.layer}")
        if module == "last of stage 0":
            # The gradient goes wrong between two stages, so either side of that cut is right.
            last = LAYERS // setup.world - 1
            module = f"blocks.({last}|{last + 1})"
        start = r"first wrong: (the backward pass of |step \d+, (the [a-z ]+ of )?)"
        headline = "".join(self.validation.details["hints"][:1])
        return not self.validation and bool(re.match(rf"{start}{module}\b", headline))


def bugs_of(strategy: str) -> dict[str, str]:
    return STRATEGIES[strategy].BUGS | _COMMON_BUGS


def run_trial(setup: Setup) -> Trial:
    return Trial(setup, twinrank.torch.compare(functools.partial(train, setup), setup.world))


def setups(first_seed: int, seeds: int) -> Iterator[Setup]:
    """For each seed and strategy, a correct run and the same with a bug."""
    for seed in range(first_seed, first_seed + seeds):
        for number, strategy in enumerate(STRATEGIES):
            precision = ("float32", "bfloat16", "float32", "autocast")[(seed + number) % 4]
            setup, bugs = Setup.drawn(seed, strategy, precision), list(bugs_of(strategy))
            yield setup
            yield dataclasses.replace(setup, bug=bugs[(seed + seed // len(bugs)) % len(bugs)])
