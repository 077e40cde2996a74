"""The model that every trial trains, as one device holds it, and a trial's seeded settings."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, HEADS, EXPERTS, LAYERS, BATCH = 64, 4, 4, 4, 8


@dataclass(frozen=True)
class Setup:
    seed: int
    strategy: str
    #: "float32", "bfloat16", or "autocast" for float32 weights and bfloat16 products.
    precision: str
    world: int
    width: int
    tokens: int
    activation: str
    uses_adam: bool
    clips: bool
    #: The block that a bug is planted in.
    layer: int
    bug: str = ""

    @staticmethod
    def drawn(seed: int, strategy: str, precision: str) -> "Setup":
        pick = random.Random(f"{seed} {strategy} {precision}").choice
        activation = pick(["GELU", "SiLU", "ReLU"])
        sizes = pick([2, 4]), pick([32, 48, 64]), pick([8, 16, 24])
        return Setup(
            seed, strategy, precision, *sizes, activation, pick([True, False]),
            pick([True, False]), pick(range(LAYERS)),
        )  # fmt: skip


def _same(x: Tensor) -> Tensor:
    return x


class Region(nn.Module):  # type: ignore[misc]
    """Parallel code replaces what happens to its input and to its output."""

    enter: Callable[[Tensor], Tensor] = staticmethod(_same)
    leave: Callable[[Tensor], Tensor] = staticmethod(_same)


class Attention(Region):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_dim = width // HEADS
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width, bias=False)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        heads = (f(x).unflatten(-1, (-1, self.head_dim)) for f in (self.q, self.k, self.v))
        mixed = self.attend(*(each.transpose(1, 2) for each in heads))
        return self.leave(self.out(mixed.transpose(1, 2).flatten(2)))


class Mlp(Region):
    def __init__(self, width: int, activation: str) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, bias=False)
        self.activation = getattr(nn, activation)()

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(self.down(self.activation(self.up(self.enter(x)))))


class Moe(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, activation: str) -> None:
        super().__init__()
        self.router = nn.Linear(width, EXPERTS, bias=False)
        self.experts = nn.ModuleList(Mlp(width, activation) for _ in range(EXPERTS))

    def run_experts(self, rows: Tensor, counts: Tensor) -> Tensor:
        """The rows are sorted by expert."""
        parts = rows.split(counts.tolist())
        return torch.cat([expert(x) for expert, x in zip(self.experts, parts, strict=True)])

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        weights, chosen = self.router(rows).softmax(-1).topk(2)
        order = chosen.flatten().argsort(stable=True)
        results = self.run_experts(rows[order // 2], chosen.flatten().bincount(minlength=EXPERTS))
        weighted = results[order.argsort()].unflatten(0, (-1, 2)) * weights[..., None]
        return weighted.sum(1).view(x.shape)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.LayerNorm(setup.width), Attention(setup.width)
        self.mlp_norm = nn.LayerNorm(setup.width)
        self.mlp: Any = (Moe if setup.strategy == "expert" else Mlp)(setup.width, setup.activation)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, setup.width)
        self.blocks = nn.Sequential(*(Block(setup) for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(setup.width), nn.Linear(setup.width, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        # FSDP warns if a model's output is a view.
        return self.head(self.norm(self.blocks(self.embedding(tokens)))).clone()
