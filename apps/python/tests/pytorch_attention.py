"""PyTorch's own attention on a whole sequence, sharded afterwards as twinrank's algorithms take it.

Tensors are [batch, tokens, heads, width]. A case's *features* are the keywords of
`twinrank.validate`, so `cu_seqlens` and `sinks` are among them.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

Tensor = Any
Tensors = dict[str, Tensor]

FORWARD, BACKWARD, ULYSSES = (
    "ring-attention-forward",
    "ring-attention-backward",
    "ulysses-attention",
)


def visible(tokens: int, features: dict[str, Any]) -> Tensor:
    at = torch.arange(tokens)
    sees = at[:, None] >= at if features.get("causal") else torch.ones(tokens, tokens).bool()
    if window := features.get("sliding_window"):
        sees &= (at[:, None] - at).abs() < window
    if "cu_seqlens" in features:
        document = torch.bucketize(at, torch.as_tensor(features["cu_seqlens"]), right=True)
        sees &= document[:, None] == document
    return sees


def needs_eager(features: dict[str, Any]) -> bool:
    """scaled_dot_product_attention has neither soft-capping nor sinks."""
    return "softcap" in features or "sinks" in features


def _logits(q: Tensor, k: Tensor, features: dict[str, Any]) -> Tensor:
    """The masked scores, and then a column for the sink if there is one."""
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = q @ k.mT * features.get("softmax_scale", q.shape[3] ** -0.5)
    if cap := features.get("softcap"):
        scores = torch.tanh(scores / cap) * cap
    scores = scores.masked_fill(~visible(q.shape[2], features), -torch.inf)
    if "sinks" not in features:
        return scores
    sinks = features["sinks"].to(q.dtype)[:, None, None]
    return torch.cat([scores, sinks.expand(*scores.shape[:3], 1)], 3)


def _attend(q: Tensor, k: Tensor, v: Tensor, features: dict[str, Any]) -> Tensor:
    if not needs_eager(features):
        mask, scale = visible(q.shape[2], features), features.get("softmax_scale")
        return scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
    weights = _logits(q, k, features).softmax(3)[..., : k.shape[2]]
    return weights @ v.repeat_interleave(q.shape[1] // v.shape[1], 1)


def attention(inputs: Tensors, features: dict[str, Any], compute_in: Any) -> Tensors:
    """`out`, `softmax_lse` and autograd's gradients. Only the lse is always computed in float32."""
    leaves = {name: inputs[name].clone().requires_grad_() for name in "qkv"}
    if "sinks" in features:
        leaves["sinks"] = features["sinks"].clone().requires_grad_()
        features = features | {"sinks": leaves["sinks"]}
    q, k, v = (leaves[name].to(compute_in).transpose(1, 2) for name in "qkv")
    out = _attend(q, k, v, features).transpose(1, 2).to(inputs["q"].dtype)
    out.backward(inputs["grad_out"])
    lse = _logits(q.float(), k.float(), features).logsumexp(3)
    gradients = {f"grad_{name}": leaf.grad for name, leaf in leaves.items()}
    return {"out": out.detach(), "softmax_lse": lse.detach()} | gradients


@dataclass
class Case:
    algorithm: str
    dtype: Any
    layout: str | None = None
    ranks: int = 4
    tokens: int = 48
    batch: int = 1
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 16
    value_dim: int = 16
    std: float = 1.5
    seed: int = 0

    def inputs(self) -> Tensors:
        generator = torch.Generator().manual_seed(self.seed)

        def normal(heads: int, width: int, std: float) -> Tensor:
            values = torch.randn(self.batch, self.tokens, heads, width, generator=generator)
            return (values * std).to(self.dtype)

        return {
            "q": normal(self.heads, self.head_dim, self.std),
            "k": normal(self.kv_heads, self.head_dim, self.std),
            "v": normal(self.kv_heads, self.value_dim, 1),
            "grad_out": normal(self.heads, self.value_dim, 1),
        }

    def sharded(self, whole: Tensors) -> list[Tensors]:
        """Each rank's tokens. Rank 0 gets all of `grad_sinks`, which is one way to share it."""
        owned = torch.arange(self.tokens).view(self.ranks, -1)
        if self.layout == "zigzag":
            chunks = owned.view(2 * self.ranks, -1)
            owned = torch.cat([chunks[: self.ranks], chunks[self.ranks :].flip(0)], 1)

        def shard(name: str, rank: int) -> Tensor:
            if name == "grad_sinks":
                return whole[name] * (rank == 0)
            return whole[name].index_select(2 if name == "softmax_lse" else 1, owned[rank])

        return [{name: shard(name, rank) for name in whole} for rank in range(self.ranks)]

    def run(self, features: dict[str, Any], compute_in: Any = None) -> tuple[list[Tensors], ...]:
        """Each rank's inputs, and its outputs from code that has these features."""
        inputs = self.inputs()
        outputs = attention(inputs, features, compute_in or self.dtype)
        if self.algorithm == ULYSSES:
            del outputs["softmax_lse"]
        if self.algorithm == BACKWARD:
            inputs["dout"] = inputs.pop("grad_out")
            inputs |= {name: outputs.pop(name) for name in ("out", "softmax_lse")}
            outputs |= {f"d{name}": outputs.pop(f"grad_{name}") for name in "qkv"}
        return self.sharded(inputs), self.sharded(outputs)
