"""Ring and Ulysses attention in PyTorch.

`code.style` picks a correct way to round, and `code.bug` adds a bug for validation to catch. Whole
sequences are [batch, heads, tokens, head_dim] here. attention_features.py has the masks.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .attention_features import (
    BACKWARD_FEATURE_BUGS,
    FORWARD_FEATURE_BUGS,
    MASK_BUGS,
    Features,
    draw_features,
    draw_inputs,
    draw_parameters,
)
from .problem import (
    Code,
    Problem,
    Sampler,
    Subject,
    Tensor,
    Tensors,
    World,
    at_least_float32,
    is_16_bit,
)
from .reductions import sum_over_ranks

# The bug of rounding the running result to 16 bits after each block of keys.
_NARROW_MERGES = "ring merges in 16 bits"


@dataclass(frozen=True)
class _Attention:
    """Attention on a whole sequence, which visits the keys block by block as a ring does."""

    #: The token indices that each rank holds.
    blocks: list[Tensor]
    features: Features
    code: Code

    def _scale(self, q: Tensor) -> float:
        size = q.shape[-1] + (1 if self.code.bug == "scale for a head one wider" else 0)
        return float(size**-0.5)

    def _for_each_query_head(self, kv: Tensor, q: Tensor) -> Tensor:
        copies = q.shape[1] // kv.shape[1]
        # This bug assigns query heads to key-value heads round-robin, not in consecutive blocks.
        if self.code.bug == "query heads grouped in turn":
            return kv.repeat(1, copies, 1, 1)
        return kv.repeat_interleave(copies, 1)

    def _rounded(self, x: Tensor, like: Tensor) -> Tensor:
        """Rounds an intermediate result to the type of `like`, as FlashAttention does."""
        return x if self.code.style == "float32" else at_least_float32(x.to(like.dtype))

    def _scores(self, x: Tensors, k: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each block's key indices, and the masked scores of all queries for those keys."""
        q = x["q"]
        for keys in self.blocks[:-1] if self.code.bug == "last block left out" else self.blocks:
            if self.code.style == "eager":
                scores = q @ k[:, :, keys].mT * self._scale(q)
            else:
                scores = at_least_float32(q) @ at_least_float32(k[:, :, keys]).mT * self._scale(q)
            scores = at_least_float32(self.features.capped(scores))
            masked = self.features.hidden(keys, self.blocks, x.get("cu_seqlens"))
            # A finite mask value keeps a fully masked block from giving NaN.
            yield keys, scores.masked_fill(masked, -1e30)

    def _uses_kernel(self) -> bool:
        return self.code.style == "PyTorch's kernel" and not self.code.bug

    def forward(self, x: Tensors) -> Tensors:
        q = x["q"]
        k, v = (self._for_each_query_head(x[name], q) for name in "kv")
        if self._uses_kernel():
            kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
            results = kernel(q, k, v, 0, self.features.causal)
            return dict(zip(("out", "softmax_lse"), results, strict=True))
        # Each block's softmax is merged into the running result by its log-sum-exp (lse). The
        # starting lse stands for -infinity, unless there is a sink.
        out = at_least_float32(torch.zeros_like(v))
        lse = torch.full_like(out[..., :1], -1e38)
        if "sinks" in x and self.code.bug != "sink dropped":
            steps = len(self.blocks) if self.code.bug == "sink counted at every ring step" else 1
            lse = at_least_float32(x["sinks"])[:, None, None].expand_as(lse) + math.log(steps)
        for keys, scores in self._scores(x, k):
            largest = scores.amax(-1, keepdim=True)
            p = (scores - largest).exp()
            total = p.sum(-1, keepdim=True)
            block = self._rounded(self._rounded(p, q) @ at_least_float32(v[:, :, keys]) / total, q)
            block_lse = largest + total.log()
            merged = torch.logaddexp(lse, block_lse)
            rescale = 1 if self.code.bug == "earlier blocks not rescaled" else (lse - merged).exp()
            out, lse = out * rescale + block * (block_lse - merged).exp(), merged
            if self.code.bug == _NARROW_MERGES:
                out = _rounded_to_16_bits(out, q)
        return {"out": out.to(q.dtype), "softmax_lse": lse[..., 0]}

    def backward(self, x: Tensors) -> Tensors:
        q = x["q"]
        k, v = (self._for_each_query_head(x[name], q) for name in "kv")
        if self._uses_kernel():
            kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
            causal = self.features.causal
            dq, dk, dv = kernel(x["dout"], q, k, v, x["out"], x["softmax_lse"], 0, causal)
        else:
            dq, dk, dv = self._backward_by_blocks(x, k, v)
        # The query heads that share a key-value head add up their gradients.
        dk, dv = (grad.unflatten(1, (x["k"].shape[1], -1)).sum(2) for grad in (dk, dv))
        return {"dq": dq.to(q.dtype), "dk": dk.to(q.dtype), "dv": dv.to(q.dtype)}

    def _backward_by_blocks(self, x: Tensors, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        q = x["q"]
        wide_q, wide_k, wide_v, dout, out = map(at_least_float32, (q, k, v, x["dout"], x["out"]))
        # As in FlashAttention, dS = P (dP - delta), where delta = rowsum(dout * out).
        delta_factor = 0 if self.code.bug == "delta left out" else 1
        delta = (dout * out).sum(-1, keepdim=True) * delta_factor
        dq, dk, dv = map(torch.zeros_like, (wide_q, wide_k, wide_v))
        for keys, scores in self._scores(x, k):
            p = (scores - x["softmax_lse"][..., None]).exp()
            ds = p * (dout @ wide_v[:, :, keys].mT - delta) * self.features.slopes(scores)
            ds = self._rounded(ds, q) * self._scale(q)
            dq += self._rounded(ds @ wide_k[:, :, keys], q)
            if self.code.bug == _NARROW_MERGES:
                dq = _rounded_to_16_bits(dq, q)
            for queries in self.blocks:
                narrow_p = self._rounded(p[:, :, queries], q)
                dk[:, :, keys] += self._rounded(ds[:, :, queries].mT @ wide_q[:, :, queries], q)
                dv[:, :, keys] += self._rounded(narrow_p.mT @ dout[:, :, queries], q)
        return dq, dk, dv

    def sink_gradients(self, x: Tensors) -> World:
        """Each rank's share of the sinks' gradient, which is the sum over the rank's queries."""
        if "sinks" not in x:
            return [{} for _ in self.blocks]
        sinks, dout, out = (at_least_float32(x[name]) for name in ("sinks", "dout", "out"))
        terms = -(sinks[:, None] - x["softmax_lse"]).exp() * (dout * out).sum(-1)
        shares = [terms[:, :, queries].sum((0, 2)) for queries in self.blocks]
        if self.code.bug == "sink's gradient all-reduced":
            shares = [sum(shares)] * len(shares)
        return [{"grad_sinks": share.to(x["sinks"].dtype)} for share in shares]


def _rounded_to_16_bits(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype if is_16_bit(like) else torch.bfloat16).to(x.dtype)


def _tokens_by_rank(tokens: int, ranks: int, layout: str) -> list[Tensor]:
    """Each rank's token indices. Zigzag gives rank i pieces i and 2 * ranks - 1 - i."""
    if layout == "contiguous":
        return list(torch.arange(tokens).view(ranks, -1))
    pieces = torch.arange(tokens).view(2 * ranks, -1)
    return list(torch.cat([pieces[:ranks], pieces[ranks:].flip(0)], 1))


def _sharded(whole: Tensors, owned: list[Tensor]) -> World:
    """Gives each rank its tokens, in twinrank's [batch, tokens, heads, head_dim] order.

    Every rank gets all of a vector, such as the sinks.
    """
    parts = [
        {name: x if x.dim() == 1 else x[:, :, tokens] for name, x in whole.items()}
        for tokens in owned
    ]
    return [
        {n: x.transpose(1, 2) if x.dim() == 4 else x for n, x in part.items()} for part in parts
    ]


def _gathered(shards: World, owned: list[Tensor]) -> Tensors:
    """The inverse of `_sharded`."""
    order = torch.cat(owned).argsort()
    whole = {}
    for name, first in shards[0].items():
        parts = [
            shard[name].transpose(1, 2) if first.dim() == 4 else shard[name] for shard in shards
        ]
        whole[name] = first if first.dim() == 1 else torch.cat(parts, 2)[:, :, order]
    return whole


def _generate(
    sampler: Sampler, bug: str, *, is_ring: bool, backward_only: bool, has_features: bool
) -> Problem:
    # The error of 16-bit merges grows with the ring, and takes a long ring to stand out.
    if bug == _NARROW_MERGES:
        ranks = 32
    else:
        ranks = sampler.pick(2, 3, 4, 8) if is_ring else sampler.pick(2, 4)
    tokens = ranks * (4 if ranks == 32 else sampler.pick(4, 16, 32 if has_features else 64))
    heads, head_dim, std = 4, sampler.pick(16, 64), sampler.pick(0.5, 1, 1, 2)
    kv_heads = 2 if bug == "query heads grouped in turn" else sampler.pick(1, 2, 4)
    causal = bug == "mask off by one" or sampler.pick(False, True)
    layout = sampler.pick("contiguous", "zigzag") if is_ring else "contiguous"
    replicas = sampler.pick(1, 2) if backward_only and ranks < 32 else 1
    owned = _tokens_by_rank(tokens, ranks, layout)
    features = draw_features(sampler, bug) if has_features else set()
    settings: dict[str, Any] = {"causal": causal} | draw_parameters(sampler, features, tokens)
    value_dim = head_dim * 3 // 4 if "value_dim" in features else head_dim
    inputs = []
    for _ in range(replicas):
        whole = {
            "q": sampler.tokens("q", 2, 1, heads, tokens, head_dim, std=std),
            "k": sampler.tokens("k", 2, 1, kv_heads, tokens, head_dim, std=std),
            "v": sampler.tokens("v", 2, 1, kv_heads, tokens, value_dim, mean=sampler.pick(0, 0, 1)),
        } | draw_inputs(sampler, features, tokens, heads)
        dout = sampler.gradient(1, heads, tokens, value_dim, std=sampler.pick(0.01, 1))
        if backward_only:
            correct = _Attention(owned, Features(**settings), Code("float32"))
            whole |= correct.forward(whole) | {"dout": dout}
        elif not is_ring:
            whole["grad_out"] = dout
        inputs += _sharded(whole, owned)
    parameters = settings | {"dp": replicas} | ({"layout": layout} if is_ring else {})
    return Problem(inputs, parameters)


def _gather_replicas(problem: Problem, code: Code) -> tuple[_Attention, list[Tensors]]:
    """The attention to apply, and each data-parallel replica's whole tensors."""
    replicas: int = problem.parameters["dp"]
    ranks = len(problem.inputs) // replicas
    tokens = ranks * problem.inputs[0]["q"].shape[1]
    owned = _tokens_by_rank(tokens, ranks, problem.parameters.get("layout", "contiguous"))
    wholes = [
        _gathered(problem.inputs[i * ranks : (i + 1) * ranks], owned) for i in range(replicas)
    ]
    settings = {name: x for name, x in problem.parameters.items() if name not in ("dp", "layout")}
    return _Attention(owned, Features(**settings, bug=code.bug), code), wholes


def _merged(a: World, b: World) -> World:
    return [ours | theirs for ours, theirs in zip(a, b, strict=True)]


def _ring_forward(problem: Problem, code: Code) -> World:
    attention, [whole] = _gather_replicas(problem, code)
    return _sharded(attention.forward(whole), attention.blocks)


def _ring_backward(problem: Problem, code: Code) -> World:
    attention, wholes = _gather_replicas(problem, code)
    grads = [attention.backward(whole) for whole in wholes]
    # This algorithm averages its gradients over the data-parallel replicas.
    sums = {name: sum_over_ranks([g[name] for g in grads], Code("ring")) for name in grads[0]}
    means = {name: total / len(wholes) for name, total in sums.items()}
    shares = [share for whole in wholes for share in attention.sink_gradients(whole)]
    return _merged(_sharded(means, attention.blocks) * len(wholes), shares)


def _ulysses(problem: Problem, code: Code) -> World:
    attention, [whole] = _gather_replicas(problem, code)
    whole |= attention.forward(whole) | {"dout": whole["grad_out"]}
    gradients = attention.backward(whole)
    renamed = {f"grad_{name.removeprefix('d')}": gradient for name, gradient in gradients.items()}
    # twinrank divides the sinks' gradient by heads and this code by queries, and either is right.
    shares = attention.sink_gradients(whole)
    return _merged(_sharded({"out": whole["out"]} | renamed, attention.blocks), shares)


# "flash" rounds the probabilities and each block's result to the input's type. "eager" rounds the
# scores too, and "float32" rounds only the final results.
_STYLES = ("PyTorch's kernel", "flash", "float32", "eager")
_BUGS = (
    "mask off by one",
    "last block left out",
    "scale for a head one wider",
    "query heads grouped in turn",
)
_FORWARD_BUGS = (*_BUGS, "earlier blocks not rescaled")

# Unfused attention stores its scores in the input's type, which the default does not allow.
_ROUNDING = {"eager": "default,scores"}


def _subjects(
    algorithm: str,
    compute: Callable[[Problem, Code], World],
    bugs: Sequence[str],
    feature_bugs: Sequence[str],
) -> list[Subject]:
    """The algorithm with only a causal mask, and with random sets of the other features."""
    generate = partial(
        _generate, is_ring=compute is not _ulysses, backward_only=compute is _ring_backward
    )
    plain, featured = (partial(generate, has_features=flag) for flag in (False, True))
    return [
        Subject(algorithm, _STYLES, bugs, plain, compute, _ROUNDING),
        # PyTorch's kernel has neither soft-capping nor sinks.
        Subject(algorithm, _STYLES[1:], feature_bugs, featured, compute, _ROUNDING),
    ]


ATTENTION = [
    *_subjects(
        "ring-attention-forward",
        _ring_forward,
        (*_FORWARD_BUGS, _NARROW_MERGES),
        (*MASK_BUGS, *FORWARD_FEATURE_BUGS),
    ),
    *_subjects(
        "ring-attention-backward",
        _ring_backward,
        (*_BUGS, "delta left out", _NARROW_MERGES),
        (*MASK_BUGS, *BACKWARD_FEATURE_BUGS),
    ),
    *_subjects(
        "ulysses-attention",
        _ulysses,
        (*_FORWARD_BUGS, "delta left out"),
        (*MASK_BUGS, "sink dropped", *BACKWARD_FEATURE_BUGS),
    ),
]
