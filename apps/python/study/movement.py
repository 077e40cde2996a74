"""The collectives of sequence parallelism in PyTorch, which only move data and scale gradients.

The study gives these implementations' outputs to `twinrank.validate`, to see whether it accepts
correct code and catches bugs. Each runs in a single process, on lists with one entry for each rank.
A `World` is such a list, whose entries are dicts of named tensors.

`code.style` picks a correct way to scale, and `code.bug` adds a bug for validation to catch.
"""

from dataclasses import dataclass

import torch

from .problem import Code, Problem, Sampler, Subject, Tensor, World


def _pad_and_chunk(x: Tensor, axis: int, pad: int, ranks: int, code: Code) -> list[Tensor]:
    """Appends `pad` zeros along `axis`, and cuts that axis into one block for each rank."""
    zeros = x.new_zeros(*x.shape[:axis], pad, *x.shape[axis + 1 :])
    padded = torch.cat([zeros, x] if code.bug == "padded in front" else [x, zeros], axis)
    # This bug assigns elements to ranks round-robin: element i goes to rank i % ranks.
    if code.bug == "dealt in turn, not in blocks":
        return list(padded.unflatten(axis, (-1, ranks)).unbind(axis + 1))
    parts = list(padded.chunk(ranks, axis))
    return parts[::-1] if code.bug == "ranks in reverse" else parts


def _concatenate(parts: list[Tensor], axis: int, pad: int) -> Tensor:
    """Joins the ranks' blocks along `axis`, and drops the `pad` elements at the end."""
    whole = torch.cat(parts, axis)
    return whole.narrow(axis, 0, whole.shape[axis] - pad)


def _split(xs: list[Tensor], axis: int, pad: int, code: Code) -> list[Tensor]:
    return [_pad_and_chunk(x, axis, pad, len(xs), code)[rank] for rank, x in enumerate(xs)]


def _all_to_all(
    xs: list[Tensor], scatter: tuple[int, int], gather: tuple[int, int], code: Code
) -> list[Tensor]:
    """Splits one axis among the ranks, and gathers another.

    `scatter` and `gather` are (axis, pad) pairs. The scattered axis gains `pad` zeros before it is
    split, and the gathered axis loses its last `pad` elements.
    """
    sent = [_pad_and_chunk(x, *scatter, len(xs), code) for x in xs]
    return [_concatenate([parts[rank] for parts in sent], *gather) for rank in range(len(xs))]


def _scaled(xs: list[Tensor], up: bool, code: Code) -> list[Tensor]:
    """Multiplies by the number of ranks if `up`, and otherwise divides by it.

    Training code scales these gradients when it averages weight gradients over the ranks. Layers
    that see only a shard of the tokens need the sum, so a gather's backward pass scales up, and a
    split's scales back down for the layers that see every token.
    """
    ranks = len(xs)
    if up:
        return [x * ranks for x in xs]
    return [x / ranks if code.style == "divide" else x * (1 / ranks) for x in xs]


@dataclass(frozen=True)
class _Sizes:
    """A [batch, tokens, width] shard on each rank.

    The shards together hold ranks * tokens tokens, of which the last `pad` are padding.
    """

    ranks: int
    batch: int
    tokens: int
    width: int
    pad: int

    @staticmethod
    def sample(sampler: Sampler) -> "_Sizes":
        ranks, batch = sampler.pick(2, 3, 6, 8), sampler.pick(1, 2)
        tokens, width = sampler.pick(3, 16), sampler.pick(4, 24)
        return _Sizes(ranks, batch, tokens, width, pad=sampler.randrange(1, ranks))

    @property
    def whole_tokens(self) -> int:
        return self.ranks * self.tokens - self.pad

    def inputs(self, sampler: Sampler, **shapes: tuple[int, ...]) -> World:
        return [
            {name: sampler.normal(*shape) for name, shape in shapes.items()}
            for _ in range(self.ranks)
        ]


def _input(problem: Problem, name: str) -> list[Tensor]:
    return [rank[name] for rank in problem.inputs]


def _outputs(y: list[Tensor], grad_x: list[Tensor]) -> World:
    return [{"y": a, "grad_x": b} for a, b in zip(y, grad_x, strict=True)]


def _generate_parameter(sampler: Sampler, _bug: str) -> Problem:
    """A model weight (an `nn.Parameter`) to flatten and shard.

    Its element count is one more than a multiple of the ranks, so the pad is ranks - 1.
    """
    s = _Sizes.sample(sampler)
    return Problem(s.inputs(sampler, x=(s.ranks * s.tokens + 1, s.ranks * s.width + 1)))


def _shard_parameter(problem: Problem, code: Code) -> World:
    flat = [x.flatten() for x in _input(problem, "x")]
    return [{"y": y} for y in _split(flat, axis=0, pad=len(flat) - 1, code=code)]


def _generate_all_to_all(sampler: Sampler, _bug: str) -> Problem:
    s = _Sizes.sample(sampler)
    # As in Ulysses, x has all heads of a shard of tokens, and y has a shard of heads of all tokens.
    heads_per_rank = 2
    x = (s.batch, s.tokens, s.ranks * heads_per_rank - s.pad, s.width)
    y = (s.batch, s.whole_tokens, heads_per_rank, s.width)
    return Problem(s.inputs(sampler, x=x, grad_y=y), {"scatter_pad": s.pad, "gather_pad": s.pad})


def _compute_all_to_all(problem: Problem, code: Code) -> World:
    # Each is an (axis, pad) pair. In [batch, tokens, heads, width], heads is axis 2 and tokens 1.
    heads, tokens = (2, problem.parameters["scatter_pad"]), (1, problem.parameters["gather_pad"])
    return _outputs(
        _all_to_all(_input(problem, "x"), heads, tokens, code),
        _all_to_all(_input(problem, "grad_y"), tokens, heads, code),
    )


@dataclass(frozen=True)
class _SequenceCollective:
    """Splits the sequence and gathers the gradient, or the reverse."""

    splits: bool
    #: Whether tensors are [batch * tokens, width] and not [batch, tokens, width].
    flattened: bool

    def generate(self, sampler: Sampler, _bug: str) -> Problem:
        s = _Sizes.sample(sampler)
        lengths = (s.whole_tokens, s.tokens) if self.splits else (s.tokens, s.whole_tokens)
        x, y = (
            (s.batch * n, s.width) if self.flattened else (s.batch, n, s.width) for n in lengths
        )
        parameters: dict[str, object] = {"pad": s.pad}
        if self.flattened:
            parameters["batch_size"] = s.batch
        else:
            parameters |= {"dim": 1, "grad_scale": sampler.pick("up", "down")}
        return Problem(s.inputs(sampler, x=x, grad_y=y), parameters)

    def compute(self, problem: Problem, code: Code) -> World:
        x, grad_y, pad = _input(problem, "x"), _input(problem, "grad_y"), problem.parameters["pad"]
        if self.flattened:
            batch = problem.parameters["batch_size"]
            x, grad_y = ([t.unflatten(0, (batch, -1)) for t in side] for side in (x, grad_y))
        # Flattened collectives have no `grad_scale`: a split scales down, and a gather scales up.
        up = not self.splits if self.flattened else problem.parameters["grad_scale"] == "up"
        grad_y = _scaled(grad_y, up, code)
        if self.splits:
            y, grad_x = _split(x, 1, pad, code), [_concatenate(grad_y, 1, pad)] * len(x)
        else:
            y, grad_x = [_concatenate(x, 1, pad)] * len(x), _split(grad_y, 1, pad, code)
        if self.flattened:
            y, grad_x = ([t.flatten(0, 1) for t in side] for side in (y, grad_x))
        return _outputs(y, grad_x)


_STYLES = ("divide", "multiply")
_BUGS = ("padded in front", "dealt in turn, not in blocks", "ranks in reverse")
# The keys are twinrank's algorithm names. "second-dim" is the token axis, once a tensor of
# [batch * tokens, width] is viewed as [batch, tokens, width].
_SEQUENCE_COLLECTIVES = {
    "split-sequence": _SequenceCollective(splits=True, flattened=False),
    "gather-sequence": _SequenceCollective(splits=False, flattened=False),
    "split-from-second-dim": _SequenceCollective(splits=True, flattened=True),
    "gather-from-second-dim": _SequenceCollective(splits=False, flattened=True),
}

MOVEMENT = [
    Subject("shard-parameters", _STYLES, _BUGS, _generate_parameter, _shard_parameter),
    Subject("all-to-all", _STYLES, _BUGS, _generate_all_to_all, _compute_all_to_all),
    *(
        Subject(name, _STYLES, _BUGS, collective.generate, collective.compute)
        for name, collective in _SEQUENCE_COLLECTIVES.items()
    ),
]
