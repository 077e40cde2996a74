"""Faults that any algorithm can have, injected into one output on one rank."""

import torch

from .problem import Sampler, World

INJECTED_FAULTS = (
    "a tensor doubled",
    "a tensor 3% too large",
    "a row 10% too large",
    "a row lost",
    "a row repeated",
    "two rows swapped",
    "one element's sign flipped",
    "one NaN",
)


def with_fault(outputs: World, fault: str, sampler: Sampler) -> World:
    """Copies the outputs, with the fault in a random floating output of a random rank."""
    rank = sampler.randrange(len(outputs))
    name = sampler.choice(sorted(n for n, x in outputs[rank].items() if x.is_floating_point()))
    tensor = outputs[rank][name].clone(memory_format=torch.contiguous_format)
    rows = tensor.view(-1, tensor.shape[-1] if tensor.dim() > 1 else 1)
    row, column = sampler.randrange(len(rows)), sampler.randrange(rows.shape[1])
    if fault == "a tensor doubled":
        rows *= 2
    elif fault == "a tensor 3% too large":
        rows *= 1.03
    elif fault == "a row 10% too large":
        rows[row] *= 1.1
    elif fault == "a row lost":
        rows[row] = 0
    elif fault == "a row repeated":
        rows[row] = rows[row - 1]
    elif fault == "two rows swapped":
        rows[[row, row - 1]] = rows[[row - 1, row]]
    elif fault == "one element's sign flipped":
        rows[row, column] *= -1
    else:
        rows[row, column] = torch.nan
    return [
        tensors | {name: tensor} if index == rank else tensors
        for index, tensors in enumerate(outputs)
    ]
