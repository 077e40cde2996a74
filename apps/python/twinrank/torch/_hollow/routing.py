"""Supplies the experts that a router chooses, since its scores were not computed."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._native import InputError
from .._job import WithoutValues
from .._private import Operator
from .memory import is_computed, most_computed

#: A top-k over more scores than this is taken to sample from a vocabulary, and not to route.
_MOST_EXPERTS = 4096


def _apportion(popularity: NDArray[np.float64], tokens: int, top_k: int) -> NDArray[np.int64]:
    """How many tokens choose each expert. No token can choose one twice."""
    # Once the popular experts are full, the rest take what is left in equal parts.
    popularity = np.maximum(popularity / popularity.max(), 1e-12)
    is_full = np.zeros(len(popularity), dtype=bool)
    while not is_full.all():
        left = tokens * (top_k - is_full.sum())
        shares = np.where(is_full, tokens, popularity * left / popularity[~is_full].sum())
        if (shares <= tokens).all():
            counts = np.floor(shares).astype(np.int64)
            counts[np.argsort(counts - shares, kind="stable")[: tokens * top_k - counts.sum()]] += 1
            return counts
        is_full |= shares > tokens
    return np.full(len(popularity), tokens)


class Routing:
    def __init__(self, settings: WithoutValues, rank: int) -> None:
        self._skew, log = settings.skew, settings.logged_counts
        self._logged = None if log is None else log[rank % len(log)]
        self._logged_top_k = settings.logged_top_k

    def applies(self, operator: Operator, args: Any, kwargs: Any) -> bool:
        if operator.name not in ("topk", "argmax") or is_computed(scores := args[0]):
            return False
        is_last_axis = operator.by_name(args, kwargs)["dim"] in (-1, scores.dim() - 1)
        return is_last_axis and scores.dim() >= 2 and 0 < scores.shape[-1] <= _MOST_EXPERTS

    def supply(self, result: Any, experts: int) -> tuple[Any, str]:
        """The operator's result with real indices, and what was assumed of them."""
        is_top_k = isinstance(result, tuple)
        shape = (result[1] if is_top_k else result).shape
        top_k = shape[-1] if is_top_k else 1
        if not 0 < shape.numel() <= most_computed(torch.int64):
            return result, "makes too many choices to supply, so they are not computed"
        popularity, manner = self._popularity(experts, top_k)
        tokens = shape.numel() // top_k
        chosen = np.repeat(np.arange(experts), _apportion(popularity, tokens, top_k))
        # The choices are laid out column by column, so that no token gets an expert twice.
        indices = torch.empty(shape, dtype=torch.int64, device="cpu")
        indices.view(tokens, top_k).copy_(torch.from_numpy(chosen).view(top_k, tokens).T)
        assumption = f"chooses {top_k} of {experts} {manner}"
        return (result[0], indices) if is_top_k else indices, assumption

    def _popularity(self, experts: int, top_k: int) -> tuple[NDArray[np.float64], str]:
        logged = self._logged
        # A router may also choose among groups of experts, and the log says nothing of that.
        if logged is not None and len(logged) <= experts and self._logged_top_k in (None, top_k):
            if not logged.any():
                raise InputError("the routing log has no token of this rank; log every rank")
            return np.pad(logged.astype(float), (0, experts - len(logged))), "as the log did"
        if self._skew:
            return np.arange(1.0, experts + 1) ** -self._skew, f"with a skew of {self._skew:g}"
        return np.ones(experts), "uniformly" + (
            "" if logged is None else ", as the log does not fit"
        )
