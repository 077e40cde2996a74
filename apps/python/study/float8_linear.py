"""The column-parallel linear layer in PyTorch, with FP8 operands and their scales.

`code.style` picks a correct way to sum, and `code.bug` adds a bug for validation to catch.
"""

import torch

from .float8 import BLOCK, RECIPES, quantized, scale_of_each
from .problem import Code, Problem, Sampler, Subject, Tensor, Tensors, World

_H100 = "an H100's accumulator"
_NARROW_SUMS = "promoted to bfloat16"
_UNDECLARED_FAST_ACCUM = "fast accumulation not declared"


def _generate(sampler: Sampler, bug: str) -> Problem:
    scalings = {"x_scale transposed": ["blockwise"], _UNDECLARED_FAST_ACCUM: ["rowwise"]}
    scaling = sampler.pick(*scalings.get(bug, list(RECIPES)))
    ranks, tokens, features = sampler.pick(2, 4), sampler.pick(2, 4), sampler.pick(16, 136)
    hidden, mean = sampler.pick(384, 1024, 4096), sampler.pick(0, 0, 0.5)
    formats = (sampler.pick(torch.float8_e4m3fn, torch.float8_e5m2), torch.float8_e4m3fn)
    inputs = []
    for _ in range(ranks):
        tensors = {"bias": sampler.normal(features, std=0.1)}
        operands = (("x", tokens, 1), ("weight", features, 0.02))
        for (name, rows, std), dtype, tile in zip(operands, formats, RECIPES[scaling], strict=True):
            # Rows differ in magnitude, as real ones do.
            sizes = sampler.normal(rows, 1, std=0.5).float().exp()
            values = sampler.normal(rows, hidden, mean=mean).float() * sizes * std
            tensors[name], tensors[f"{name}_scale"] = quantized(values, dtype, tile)
        inputs.append(tensors | {"x": tensors["x"][None]})
    may_be_fast = scaling != "blockwise" and bug not in (_UNDECLARED_FAST_ACCUM, _NARROW_SUMS)
    fast_accum = may_be_fast and sampler.pick(False, True)
    return Problem(inputs, {"out_dtype": sampler.dtype, "fast_accum": fast_accum})


def _truncated(x: Tensor, largest: Tensor) -> Tensor:
    """Keeps 13 bits below the leading bit of `largest`."""
    unit = (largest.frexp().exponent - 14).double().exp2()
    return (x / unit).trunc() * unit


def _sum_as_h100(x: Tensor, weight: Tensor) -> Tensor:
    """Has the size and the bias of an H100's errors, though not its very bits."""
    total = torch.zeros(len(x), len(weight), 1, dtype=torch.float64)
    for a, b in zip(x.split(32, 1), weight.split(32, 1), strict=True):
        terms = torch.cat([total, a[:, None].double() * b], -1)
        total = _truncated(terms, terms.abs().amax(-1, keepdim=True)).sum(-1, keepdim=True)
        total = _truncated(total, total)
    return total[..., 0].to(x.dtype)


def _scales(tensors: Tensors, name: str, code: Code) -> Tensor:
    """The scale of each element of an operand, as a matrix."""
    scales = tensors[f"{name}_scale"]
    if code.bug == f"{name}_scale transposed":
        scales = scales.reshape(scales.shape[::-1]).T
    if code.bug == f"{name}_scale cut down to its first element":
        scales = scales[:1, :1]
    return scale_of_each(scales, tensors[name].shape[-2:])


def _product(x: Tensor, x_scales: Tensor, tensors: Tensors, fast: bool, code: Code) -> Tensor:
    weight, weight_scales = tensors["weight"].to(x.dtype), _scales(tensors, "weight", code)
    if code.bug == "last term left out":
        weight = torch.cat([weight[:, :-1], 0 * weight[:, -1:]], 1)
    if code.style == "float32" and code.bug not in (_UNDECLARED_FAST_ACCUM, _NARROW_SUMS):
        return (x * x_scales) @ (weight * weight_scales).T
    fast = fast or code.bug == _UNDECLARED_FAST_ACCUM
    on_h100 = code.style == _H100 or code.bug == _UNDECLARED_FAST_ACCUM
    total = x.new_zeros(())
    for k in [0] if fast else range(0, x.shape[1], BLOCK):
        a, b = (x, weight) if fast else (x[:, k : k + BLOCK], weight[:, k : k + BLOCK])
        chain = _sum_as_h100(a, b) if on_h100 else a @ b.T
        total = total + chain * x_scales[:, k, None] * weight_scales[:, k]
        if code.bug == _NARROW_SUMS:
            total = total.bfloat16().to(x.dtype)
    return total


def _compute(problem: Problem, code: Code) -> World:
    ranks = problem.inputs
    x = torch.cat([tensors["x"][0].to(tensors["x_scale"].dtype) for tensors in ranks])
    outputs = []
    for tensors in ranks:
        owners = [tensors] * len(ranks) if code.bug == "x_scale not gathered" else ranks
        x_scales = torch.cat([_scales(owner, "x", code) for owner in owners])
        y = _product(x, x_scales, tensors, problem.parameters["fast_accum"], code)
        bias = tensors["bias"].to(y.dtype)
        if code.bug == "bias scaled too":
            bias = bias * x_scales[:, :1] * _scales(tensors, "weight", code)[:, 0]
        outputs.append({"y": (y + bias).to(tensors["bias"].dtype)[None]})
    return outputs


FLOAT8_LINEAR = Subject(
    "all-gather-linear",
    ("float32", "scaled every 128 terms", _H100),
    (
        "x_scale transposed",
        "x_scale not gathered",
        "weight_scale cut down to its first element",
        "bias scaled too",
        "last term left out",
        _NARROW_SUMS,
        _UNDECLARED_FAST_ACCUM,
    ),
    _generate,
    _compute,
)
