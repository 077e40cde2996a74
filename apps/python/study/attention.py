"""Ring and Ulysses attention. Whole sequences are [batch, heads, tokens, head_dim] here."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .problem import Code, Dice, Family, Problem, Tensor, Tensors, World, at_least_float32
from .sums import sum_over_ranks

_NARROW_MERGES = "ring merges in 16 bits"


@dataclass(frozen=True)
class _Attention:
    """Its keys come in blocks, as they do in a ring."""

    blocks: list[Tensor]
    causal: bool
    code: Code

    def _scale(self, q: Tensor) -> float:
        size = q.shape[-1] + (1 if self.code.bug == "scale for a head one wider" else 0)
        return float(size**-0.5)

    def _for_each_query_head(self, kv: Tensor, q: Tensor) -> Tensor:
        copies = q.shape[1] // kv.shape[1]
        if self.code.bug == "query heads grouped in turn":
            return kv.repeat(1, copies, 1, 1)
        return kv.repeat_interleave(copies, 1)

    def _inner(self, x: Tensor, like: Tensor) -> Tensor:
        """An intermediate that flash-style kernels round to the storage type."""
        return x if self.code.style == "float32" else at_least_float32(x.to(like.dtype))

    def _scores(self, q: Tensor, k: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        everyone = torch.arange(q.shape[2])[:, None]
        slack = 1 if self.code.bug == "mask off by one" else 0
        for keys in self.blocks[:-1] if self.code.bug == "last block left out" else self.blocks:
            if self.code.style == "eager":
                scores = at_least_float32(q @ k[:, :, keys].mT * self._scale(q))
            else:
                scores = at_least_float32(q) @ at_least_float32(k[:, :, keys]).mT * self._scale(q)
            hidden = (keys > everyone + slack) & self.causal
            yield keys, scores.masked_fill(hidden, -1e30)

    def _uses_kernel(self) -> bool:
        return self.code.style == "PyTorch's kernel" and not self.code.bug

    def forward(self, x: Tensors) -> Tensors:
        q = x["q"]
        k, v = (self._for_each_query_head(x[name], q) for name in "kv")
        if self._uses_kernel():
            kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
            return dict(zip(("out", "softmax_lse"), kernel(q, k, v, 0, self.causal), strict=True))
        out = at_least_float32(torch.zeros_like(q))
        lse = torch.full_like(out[..., :1], -1e38)
        for keys, scores in self._scores(q, k):
            largest = scores.amax(-1, keepdim=True)
            p = (scores - largest).exp()
            total = p.sum(-1, keepdim=True)
            block = self._inner(self._inner(p, q) @ at_least_float32(v[:, :, keys]) / total, q)
            block_lse = largest + total.log()
            merged = torch.logaddexp(lse, block_lse)
            kept = 1 if self.code.bug == "earlier blocks not rescaled" else (lse - merged).exp()
            out, lse = out * kept + block * (block_lse - merged).exp(), merged
            if self.code.bug == _NARROW_MERGES:
                out = _narrowed(out, q)
        return {"out": out.to(q.dtype), "softmax_lse": lse[..., 0]}

    def backward(self, x: Tensors) -> Tensors:
        q = x["q"]
        k, v = (self._for_each_query_head(x[name], q) for name in "kv")
        if self._uses_kernel():
            kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
            dq, dk, dv = kernel(x["dout"], q, k, v, x["out"], x["softmax_lse"], 0, self.causal)
        else:
            dq, dk, dv = self._backward_by_blocks(x, k, v)
        dk, dv = (grad.unflatten(1, (x["k"].shape[1], -1)).sum(2) for grad in (dk, dv))
        return {"dq": dq.to(q.dtype), "dk": dk.to(q.dtype), "dv": dv.to(q.dtype)}

    def _backward_by_blocks(self, x: Tensors, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        q = x["q"]
        wide_q, wide_k, wide_v, dout, out = map(at_least_float32, (q, k, v, x["dout"], x["out"]))
        delta = (dout * out).sum(-1, keepdim=True) * (self.code.bug != "delta left out")
        dq, dk, dv = (torch.zeros_like(wide_q) for _ in range(3))
        for keys, scores in self._scores(q, k):
            p = (scores - x["softmax_lse"][..., None]).exp()
            ds = self._inner(p * (dout @ wide_v[:, :, keys].mT - delta), q) * self._scale(q)
            dq += self._inner(ds @ wide_k[:, :, keys], q)
            if self.code.bug == _NARROW_MERGES:
                dq = _narrowed(dq, q)
            for queries in self.blocks:
                narrow_p = self._inner(p[:, :, queries], q)
                dk[:, :, keys] += self._inner(ds[:, :, queries].mT @ wide_q[:, :, queries], q)
                dv[:, :, keys] += self._inner(narrow_p.mT @ dout[:, :, queries], q)
        return dq, dk, dv


def _narrowed(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype if like.element_size() == 2 else torch.bfloat16).to(x.dtype)


def _tokens_by_rank(tokens: int, ranks: int, layout: str) -> list[Tensor]:
    if layout == "contiguous":
        return list(torch.arange(tokens).view(ranks, -1))
    pieces = torch.arange(tokens).view(2 * ranks, -1)
    return list(torch.cat([pieces[:ranks], pieces[ranks:].flip(0)], 1))


def _sharded(whole: Tensors, owned: list[Tensor]) -> World:
    parts = [{name: x[:, :, tokens] for name, x in whole.items()} for tokens in owned]
    return [
        {n: x.transpose(1, 2) if x.dim() == 4 else x for n, x in part.items()} for part in parts
    ]


def _joined(shards: World, owned: list[Tensor]) -> Tensors:
    order = torch.cat(owned).argsort()
    whole = {}
    for name, first in shards[0].items():
        parts = [
            shard[name].transpose(1, 2) if first.dim() == 4 else shard[name] for shard in shards
        ]
        whole[name] = torch.cat(parts, 2)[:, :, order]
    return whole


def _draw(algorithm: str, dice: Dice, bug: str) -> Problem:
    is_ring = algorithm.startswith("ring")
    ranks = 32 if bug == _NARROW_MERGES else dice.of(2, 3, 4, 8) if is_ring else dice.of(2, 4)
    tokens = ranks * (4 if ranks == 32 else dice.of(4, 16, 64))
    heads, width, gain = 4, dice.of(16, 64), dice.of(0.5, 1, 1, 2)
    kv_heads = 2 if bug == "query heads grouped in turn" else dice.of(1, 2, 4)
    causal = bug == "mask off by one" or dice.of(False, True)
    layout = dice.of("contiguous", "zigzag") if is_ring else "contiguous"
    copies = dice.of(1, 2) if algorithm.endswith("backward") and ranks < 32 else 1
    owned = _tokens_by_rank(tokens, ranks, layout)
    inputs = []
    for _ in range(copies):
        whole = {
            "q": dice.normal(1, heads, tokens, width, gain=gain),
            "k": dice.normal(1, kv_heads, tokens, width, gain=gain),
            "v": dice.normal(1, kv_heads, tokens, width, mean=dice.of(0, 0, 1)),
        }
        dout = dice.normal(1, heads, tokens, width, gain=dice.of(0.01, 1))
        if algorithm.endswith("backward"):
            whole |= _Attention(owned, causal, Code("float32")).forward(whole) | {"dout": dout}
        elif not is_ring:
            whole["grad_out"] = dout
        inputs += _sharded(whole, owned)
    parameters = {"causal": causal, "dp": copies} | ({"layout": layout} if is_ring else {})
    return Problem(algorithm, inputs, parameters)


def _compute(problem: Problem, code: Code) -> World:
    copies: int = problem.parameters["dp"]
    ranks = len(problem.inputs) // copies
    tokens = ranks * problem.inputs[0]["q"].shape[1]
    owned = _tokens_by_rank(tokens, ranks, problem.parameters.get("layout", "contiguous"))
    wholes = [_joined(problem.inputs[i * ranks : (i + 1) * ranks], owned) for i in range(copies)]
    attention = _Attention(owned, problem.parameters["causal"], code)
    if problem.algorithm == "ring-attention-forward":
        return _sharded(attention.forward(wholes[0]), owned)
    if problem.algorithm == "ring-attention-backward":
        grads = [attention.backward(whole) for whole in wholes]
        sums = {name: sum_over_ranks([g[name] for g in grads], Code("ring")) for name in grads[0]}
        return _sharded({name: total / copies for name, total in sums.items()}, owned) * copies
    results = attention.forward(wholes[0])
    gradients = attention.backward(wholes[0] | results | {"dout": wholes[0]["grad_out"]})
    renamed = {f"grad_{name[1]}": gradient for name, gradient in gradients.items()}
    return _sharded({"out": results["out"]} | renamed, owned)


_STYLES = ("PyTorch's kernel", "flash", "float32", "eager")
_BUGS = (
    "mask off by one",
    "last block left out",
    "scale for a head one wider",
    "query heads grouped in turn",
)
_FORWARD_BUGS = (*_BUGS, "earlier blocks not rescaled")

ATTENTION = [
    Family(("ring-attention-forward",), _STYLES, (*_FORWARD_BUGS, _NARROW_MERGES), _draw, _compute),
    Family(
        ("ring-attention-backward",),
        _STYLES,
        (*_BUGS, "delta left out", _NARROW_MERGES),
        _draw,
        _compute,
    ),
    Family(("ulysses-attention",), _STYLES, (*_FORWARD_BUGS, "delta left out"), _draw, _compute),
]
