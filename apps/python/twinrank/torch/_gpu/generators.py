"""The GPU's random number generator, which is apart from the host's."""

from collections.abc import Callable
from typing import Any

import torch

from .._patching import Patches
from .device import current

_Generator = torch.Generator
_STATE_BYTES = len(torch.default_generator.get_state())


class _OnAnyDevice(type(_Generator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> Any:
        return _Generator()

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, _Generator)


class Generator(_Generator, metaclass=_OnAnyDevice):  # type: ignore[misc,valid-type]
    """Makes a generator of the CPU, whichever device is asked for."""


class _DefaultGenerators:
    def __getitem__(self, _index: int) -> Any:
        return current().generator

    def __len__(self) -> int:
        return current().count


def _manual_seed(seed: int) -> None:
    current().generator.manual_seed(int(seed))


def _seed_both(original: Callable[[int], Any], seed: int) -> Any:
    _manual_seed(seed)
    return original(seed)


def _get_state(device: Any = None) -> Any:
    return current().generator.get_state()


def _set_state(new_state: Any, device: Any = None) -> None:
    current().generator.set_state(new_state)


def _get_both_states() -> Any:
    return torch.cat([torch.default_generator.get_state(), _get_state()])


def _set_states(state: Any) -> None:
    torch.default_generator.set_state(state[:_STATE_BYTES].clone())
    if len(state) > _STATE_BYTES:
        _set_state(state[_STATE_BYTES:].clone())


def _fork_rng(
    original: Callable[..., Any], devices: Any = None, enabled: bool = True, *_: Any, **_kw: Any
) -> Any:
    return original([], enabled)


CUDA_CALLS: dict[str, Any] = {
    **dict.fromkeys(("manual_seed", "manual_seed_all"), _manual_seed),
    **dict.fromkeys(("seed", "seed_all"), lambda: None),
    "initial_seed": lambda: current().generator.initial_seed(),
    "get_rng_state": _get_state,
    "set_rng_state": _set_state,
    "get_rng_state_all": lambda: [_get_state()] * current().count,
    "set_rng_state_all": lambda states: _set_state(list(states)[current().index]),
}


def install(patches: Patches) -> None:
    patches.set_outside_torch(torch.cuda.random, CUDA_CALLS)
    patches.set_outside_torch(torch.cuda, CUDA_CALLS | {"default_generators": _DefaultGenerators()})
    for owner in (torch, torch.random):
        patches.wrap(owner, "manual_seed", _seed_both)
    # Activation checkpointing and fork_rng see no GPU, and so would restore only the host's state.
    patches.set_outside_torch(torch, {"Generator": Generator, "get_rng_state": torch.get_rng_state})
    patches.set(torch, "get_rng_state", _get_both_states)
    patches.set(torch, "set_rng_state", _set_states)
    patches.wrap(torch.random, "fork_rng", _fork_rng)
