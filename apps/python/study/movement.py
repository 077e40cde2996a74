"""Algorithms that move data, and at most scale it."""

import torch

from .problem import Code, Dice, Family, Problem, Tensor, World


def _cut(x: Tensor, axis: int, pad: int, ranks: int, code: Code) -> list[Tensor]:
    zeros = x.new_zeros(*x.shape[:axis], pad, *x.shape[axis + 1 :])
    padded = torch.cat([zeros, x] if code.bug == "padded in front" else [x, zeros], axis)
    if code.bug == "dealt in turn, not in blocks":
        return list(padded.unflatten(axis, (-1, ranks)).unbind(axis + 1))
    parts = list(padded.chunk(ranks, axis))
    return parts[::-1] if code.bug == "ranks in reverse" else parts


def _join(parts: list[Tensor], axis: int, pad: int) -> Tensor:
    whole = torch.cat(parts, axis)
    return whole.narrow(axis, 0, whole.shape[axis] - pad)


def _split(xs: list[Tensor], axis: int, pad: int, code: Code) -> list[Tensor]:
    return [_cut(x, axis, pad, len(xs), code)[rank] for rank, x in enumerate(xs)]


def _exchange(
    xs: list[Tensor], cut: tuple[int, int], join: tuple[int, int], code: Code
) -> list[Tensor]:
    sent = [_cut(x, *cut, len(xs), code) for x in xs]
    return [_join([parts[rank] for parts in sent], *join) for rank in range(len(xs))]


def _scaled(xs: list[Tensor], up: bool, code: Code) -> list[Tensor]:
    ranks = len(xs)
    if up:
        return [x * ranks for x in xs]
    return [x / ranks if code.style == "divide" else x * (1 / ranks) for x in xs]


def _draw(algorithm: str, dice: Dice, _bug: str) -> Problem:
    ranks, batch, tokens, width = dice.of(2, 3, 6, 8), dice.of(1, 2), dice.of(3, 16), dice.of(4, 24)
    pad = dice.randrange(1, ranks)
    whole, part = (batch, ranks * tokens - pad, width), (batch, tokens, width)
    x, y = (whole, part) if algorithm.startswith("split") else (part, whole)
    parameters: dict[str, object] = {"pad": pad}
    shapes: dict[str, tuple[int, ...]] = {"x": x, "grad_y": y}
    if algorithm == "shard-parameters":
        parameters, shapes = {}, {"x": (ranks * tokens + 1, ranks * width + 1)}
    elif algorithm == "all-to-all":
        parameters = {"scatter_pad": pad, "gather_pad": pad}
        shapes = {"x": (*part[:2], ranks * 2 - pad, width), "grad_y": (*whole[:2], 2, width)}
    elif algorithm.endswith("second-dim"):
        parameters["batch_size"] = batch
        shapes = {name: (shape[0] * shape[1], width) for name, shape in shapes.items()}
    else:
        parameters |= {"dim": 1, "grad_scale": dice.of("up", "down")}
    inputs = [{name: dice.normal(*shape) for name, shape in shapes.items()} for _ in range(ranks)]
    return Problem(algorithm, inputs, parameters)


def _along_sequence(
    problem: Problem, x: list[Tensor], grad_y: list[Tensor], code: Code
) -> list[list[Tensor]]:
    splits, pad = problem.algorithm.startswith("split"), problem.parameters["pad"]
    up = problem.parameters.get("grad_scale", "down" if splits else "up") == "up"
    if batch := problem.parameters.get("batch_size"):
        x, grad_y = ([t.unflatten(0, (batch, -1)) for t in side] for side in (x, grad_y))
    grad_y = _scaled(grad_y, up, code)
    if splits:
        y, grad_x = _split(x, 1, pad, code), [_join(grad_y, 1, pad)] * len(x)
    else:
        y, grad_x = [_join(x, 1, pad)] * len(x), _split(grad_y, 1, pad, code)
    return [[t.flatten(0, 1) if batch else t for t in side] for side in (y, grad_x)]


def _compute(problem: Problem, code: Code) -> World:
    x = [rank["x"] for rank in problem.inputs]
    if problem.algorithm == "shard-parameters":
        return [{"y": y} for y in _split([t.flatten() for t in x], 0, len(x) - 1, code)]
    grad_y = [rank["grad_y"] for rank in problem.inputs]
    if problem.algorithm == "all-to-all":
        heads, tokens = (
            (2, problem.parameters["scatter_pad"]),
            (1, problem.parameters["gather_pad"]),
        )
        y, grad_x = _exchange(x, heads, tokens, code), _exchange(grad_y, tokens, heads, code)
    else:
        y, grad_x = _along_sequence(problem, x, grad_y, code)
    return [{"y": a, "grad_x": b} for a, b in zip(y, grad_x, strict=True)]


MOVEMENT = Family(
    (
        "shard-parameters",
        "all-to-all",
        "split-sequence",
        "gather-sequence",
        "split-from-second-dim",
        "gather-from-second-dim",
    ),
    ("divide", "multiply"),
    ("padded in front", "dealt in turn, not in blocks", "ranks in reverse"),
    _draw,
    _compute,
)


def _draw_jagged(algorithm: str, dice: Dice, _bug: str) -> Problem:
    splits, batch = [dice.of(2, 3) for _ in range(dice.of(2, 4, 8))], dice.of(2, 16)
    inputs = []
    for _ in splits:
        lengths = [dice.randrange(1, 6) for _ in range(sum(splits) * batch)]
        values = [dice.getrandbits(40) for _ in range(sum(lengths))]
        numbers = {"batch_size": batch, "lengths": lengths, "values": values}
        tensors = {name: torch.tensor(value) for name, value in numbers.items()}
        inputs.append(tensors | {"weights": dice.normal(len(values))})
    return Problem(algorithm, inputs, {"key_splits": splits})


def _compute_jagged(problem: Problem, code: Code) -> World:
    splits = problem.parameters["key_splits"]
    outputs: World = [{} for _ in splits]
    for name in ("lengths", "values", "weights"):
        by_sender = []
        for sender in problem.inputs:
            lengths = sender["lengths"].view(sum(splits), -1)
            by_sender.append(
                lengths if name == "lengths" else sender[name].split(lengths.sum(1).tolist())
            )
        for rank, count in enumerate(splits):
            keys = range(sum(splits[:rank]), sum(splits[:rank]) + count)
            if code.bug == "left in senders' order" or code.bug == f"{name} left in senders' order":
                pieces = [sent[key] for sent in by_sender for key in keys]
            else:
                pieces = [sent[key] for key in keys for sent in by_sender]
            outputs[rank][name] = torch.cat(pieces)
    return outputs


JAGGED = Family(
    ("jagged-all-to-all",),
    ("torch.cat",),
    ("left in senders' order", "weights left in senders' order"),
    _draw_jagged,
    _compute_jagged,
)
