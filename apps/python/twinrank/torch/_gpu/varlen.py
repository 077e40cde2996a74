"""CPU bodies for the operators behind varlen_attn. Tensors are [tokens, heads, head_dim]."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._patching import unsupported
from .._private import Arguments
from .attention import keys_ahead, scores_of, weigh, within_window


def _sequences(given: Arguments) -> Iterator[tuple[slice, slice, Any, Any]]:
    """Each one's queries and keys, its scores, and which of those count."""
    for name in ("dropout_p", "seqused_k", "alibi_slopes", "block_table", "grad_logsumexp"):
        if isinstance(given.get(name), torch.Tensor) or given.get(name):
            unsupported(f"{name} in varlen attention", "leave it out")
    if given["cum_seq_q"] is None:
        unsupported("_flash_attention_forward on a batch", "call scaled_dot_product_attention")
    left, right = (given[f"window_size_{side}"] for side in ("left", "right"))
    window = (
        -1 if left is None else left,
        0 if given["is_causal"] else -1 if right is None else right,
    )
    spans = (itertools.pairwise(given[name].tolist()) for name in ("cum_seq_q", "cum_seq_k"))
    for (a, b), (c, d) in zip(*spans, strict=True):
        if a < b and c < d:
            scores = scores_of(
                _heads(given["query"][a:b]), _heads(given["key"][c:d]), _scale(given)
            )
            yield slice(a, b), slice(c, d), scores, within_window(keys_ahead(b - a, d - c), window)


def _scale(given: Arguments) -> float:
    return float(given["query"].shape[-1] ** -0.5 if given["scale"] is None else given["scale"])


def _heads(x: Any) -> Any:
    return x.transpose(0, 1)[None]


def _zero_results(given: Arguments) -> tuple[Any, ...]:
    query = given["query"]
    out = query.new_zeros(*query.shape[:2], given["value"].shape[2])
    lse = query.new_zeros(query.shape[1], query.shape[0], dtype=torch.float32)
    return out, lse, query.new_zeros(2, dtype=torch.uint64), lse.new_zeros(0), out.new_zeros(0)


def _zero_gradients(given: Arguments) -> tuple[Any, ...]:
    return tuple(torch.zeros_like(given[name]) for name in ("query", "key", "value"))


def _forward(given: Arguments) -> tuple[Any, ...]:
    value, (out, lse, *rest) = given["value"], _zero_results(given)
    for queries, keys, scores, is_seen in _sequences(given):
        part, lse[:, queries] = (x[0] for x in weigh(scores, is_seen, _heads(value[keys])))
        out[queries] = part.transpose(0, 1)
    return out, lse, *rest


def _backward(given: Arguments) -> tuple[Any, ...]:
    """From the given output and log-sum-exp, which in a ring are those of the whole sequence."""
    dq, dk, dv = _zero_gradients(given)
    group = dq.shape[1] // dk.shape[1]
    for queries, keys, scores, is_seen in _sequences(given):
        q, out, grad = (_heads(given[x][queries])[0].float() for x in ("query", "out", "grad_out"))
        k, v = (
            _heads(given[x][keys])[0].float().repeat_interleave(group, 0) for x in ("key", "value")
        )
        weights = (scores[0] - given["logsumexp"][:, queries, None]).exp().where(is_seen, 0).float()
        grad_scores = weights * (grad @ v.mT - (grad * out).sum(-1, keepdim=True)) * _scale(given)
        dq[queries] = (grad_scores @ k).transpose(0, 1)
        for total, part in ((dk, grad_scores.mT @ q), (dv, weights.mT @ grad)):
            total[keys] = part.unflatten(0, (-1, group)).sum(1).transpose(0, 1)
    return dq, dk, dv


BODIES: dict[Any, Callable[[Arguments], Any]] = {
    torch.ops.aten._flash_attention_forward.default: _forward,
    torch.ops.aten._flash_attention_backward.default: _backward,
}
#: These need no values.
SHAPES = dict(zip(BODIES, (_zero_results, _zero_gradients), strict=True))
