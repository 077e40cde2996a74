"""Attention's masks and soft-capping in PyTorch, with the bugs that context parallelism invites."""

from dataclasses import dataclass
from typing import Any

import torch

from .problem import Sampler, Tensor, Tensors

#: Each bug, and the feature that a problem needs for the bug to have an effect.
MASK_BUGS = {
    "window dropped": "sliding_window",
    "window off by one": "sliding_window",
    "window in local positions": "sliding_window",
    "documents ignored": "cu_seqlens",
    "documents cut at rank boundaries": "cu_seqlens",
    "softcap dropped": "softcap",
}
FORWARD_FEATURE_BUGS = {"sink dropped": "sinks", "sink counted at every ring step": "sinks"}
BACKWARD_FEATURE_BUGS = {
    "softcap's gradient forgotten": "softcap",
    "sink's gradient all-reduced": "sinks",
}
_FEATURE_OF_BUG = MASK_BUGS | FORWARD_FEATURE_BUGS | BACKWARD_FEATURE_BUGS


@dataclass(frozen=True)
class Features:
    """What decides the scores of a query, apart from the scale."""

    causal: bool
    sliding_window: int = 0
    softcap: float = 0
    bug: str = ""

    def hidden(self, keys: Tensor, blocks: list[Tensor], cu_seqlens: Tensor | None) -> Tensor:
        """Whether each query is blind to each of `keys`. `blocks` has each rank's tokens."""
        # A token's place in the ranks' shards, laid end to end, gives its rank and local index.
        places = torch.cat(blocks).argsort()
        ranks, local = places // len(blocks[0]), places % len(blocks[0])
        queries = torch.arange(len(places))[:, None]
        extra_keys = 1 if self.bug == "mask off by one" else 0
        hidden = (keys > queries + extra_keys) & self.causal
        if self.sliding_window and self.bug != "window dropped":
            is_local = self.bug == "window in local positions"
            distances = local[queries] - local[keys] if is_local else queries - keys
            hidden |= distances.abs() >= self.sliding_window + (self.bug == "window off by one")
        if cu_seqlens is not None and self.bug != "documents ignored":
            documents = torch.bucketize(torch.arange(len(places)), cu_seqlens, right=True)
            hidden |= documents[queries] != documents[keys]
        if self.bug == "documents cut at rank boundaries":
            hidden |= ranks[queries] != ranks[keys]
        return hidden

    def capped(self, scores: Tensor) -> Tensor:
        if not self.softcap or self.bug == "softcap dropped":
            return scores
        return (scores / self.softcap).tanh() * self.softcap

    def slopes(self, capped: Tensor) -> Tensor | float:
        """The derivative of `capped`, given its result. A masked score gets 0."""
        if not self.softcap or self.bug in ("softcap dropped", "softcap's gradient forgotten"):
            return 1.0
        return (1 - (capped / self.softcap).square()).clamp(min=0)


def draw_features(sampler: Sampler, bug: str) -> set[str]:
    """A random set of features that is not empty, and has the one that the bug needs."""
    names = ("sliding_window", "cu_seqlens", "softcap", "sinks", "value_dim")
    needed = _FEATURE_OF_BUG.get(bug) or sampler.pick(*names)
    return {needed} | {name for name in names if sampler.pick(False, True)}


def draw_parameters(sampler: Sampler, features: set[str], tokens: int) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    if "sliding_window" in features:
        parameters["sliding_window"] = sampler.pick(3, tokens // 4, tokens // 2 + 1)
    if "softcap" in features:
        parameters["softcap"] = sampler.pick(1.0, 2.0, 5.0, 30.0)
    return parameters


def draw_inputs(sampler: Sampler, features: set[str], tokens: int, heads: int) -> Tensors:
    """The inputs that every rank of a group holds whole."""
    inputs = {}
    if "cu_seqlens" in features:
        starts = sampler.choices(range(tokens), k=sampler.pick(1, 2, 7))
        inputs["cu_seqlens"] = torch.tensor([0, *sorted(starts), tokens], dtype=torch.int32)
    if "sinks" in features:
        inputs["sinks"] = sampler.normal(heads, mean=sampler.pick(0, 3))
    return inputs
