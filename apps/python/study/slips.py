"""Bugs that any algorithm can have, planted in one output of one rank."""

import torch

from .problem import Dice, World

SLIPS = (
    "a tensor doubled",
    "a tensor 3% too large",
    "a row 10% too large",
    "a row lost",
    "a row repeated",
    "two rows swapped",
    "one element's sign flipped",
    "one NaN",
)


def with_slip(outputs: World, slip: str, dice: Dice) -> World:
    rank = dice.randrange(len(outputs))
    name = dice.choice(sorted(n for n, x in outputs[rank].items() if x.is_floating_point()))
    tensor = outputs[rank][name].clone(memory_format=torch.contiguous_format)
    rows = tensor.view(-1, tensor.shape[-1] if tensor.dim() > 1 else 1)
    row, column = dice.randrange(len(rows)), dice.randrange(rows.shape[1])
    if slip == "a tensor doubled":
        rows *= 2
    elif slip == "a tensor 3% too large":
        rows *= 1.03
    elif slip == "a row 10% too large":
        rows[row] *= 1.1
    elif slip == "a row lost":
        rows[row] = 0
    elif slip == "a row repeated":
        rows[row] = rows[row - 1]
    elif slip == "two rows swapped":
        rows[[row, row - 1]] = rows[[row - 1, row]]
    elif slip == "one element's sign flipped":
        rows[row, column] *= -1
    else:
        rows[row, column] = torch.nan
    return [own | {name: tensor} if index == rank else own for index, own in enumerate(outputs)]
