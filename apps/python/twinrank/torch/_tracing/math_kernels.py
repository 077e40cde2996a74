"""Describes the operators whose FLOPs count: GEMMs, attention and convolutions."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ..._native import working_floats
from .._hollow.memory import is_computed
from .._simulator.messages import Native
from .kernels import TRACE_DTYPES, Call, native, types_of

#: The cost model has a rate for each of these, and for FP8. Any other is priced as float32.
_WORKING_FLOATS = frozenset(working_floats())
#: For each GEMM, the position of its left operand among the arguments. The right one follows it.
_GEMMS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), 0),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "_addmm_activation"), 1),
}
_GROUPED_GEMMS = ("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")
_DENSE_ATTENTION = (
    "flash_attention",
    "flash_attention_for_cpu",
    "efficient_attention",
    "cudnn_attention",
)
#: Torch's own operators that do far more arithmetic than their tensors' sizes say.
_HEAVY = re.compile(
    r"mm\b|attention|convolution|conv_|rnn|lstm|fft|cdist|trilinear|ctc_|cholesky|solve|"
    r"transformer|linalg_(?!vector_norm|cross)"
)


def _math_dtype(dtype: Any) -> str:
    name = TRACE_DTYPES.get(dtype, "")
    return name if name in _WORKING_FLOATS or "float8" in name else "float32"


def _gemm_of(call: Call, a: Any, b: Any, problems: list[tuple[int, ...]]) -> Native | None:
    if not (problems := [each for each in problems if all(each)]):
        return None
    scales = call.inputs[2] if "scaled" in call.name else None
    # Tensorwise and rowwise scaling have at most one scale for each row, and blockwise has more.
    rows = sum(m * count for m, _, _, count in problems)
    is_block_scaled = scales is not None and scales.numel() > max(rows, a.numel() // a.shape[-1])
    dtypes = [_math_dtype(each.dtype) for each in (a, b, call.outputs[0])]
    return native("Gemm", dtypes, problems, call.name in _GROUPED_GEMMS, is_block_scaled)


def _gemm(call: Call) -> Native | None:
    a, b = call.args[_GEMMS[call.name] : _GEMMS[call.name] + 2]
    return _gemm_of(call, a, b, [(a.shape[-2], b.shape[-1], a.shape[-1], math.prod(a.shape[:-2]))])


def _lengths(ends: Any, total: int) -> list[int]:
    """The sizes of groups that end at those offsets, or equal ones if they were not computed."""
    if not is_computed(ends):
        return [total // len(ends)] * len(ends)
    return [end - start for start, end in itertools.pairwise([0, *ends.tolist()])]


def _grouped_gemm(call: Call) -> Native | None:
    a, b = call.args[:2]
    sizes = [a.shape[-2], b.shape[-1], a.shape[-1]]
    if (offsets := call.operator.by_name(call.args, call.kwargs)["offs"]) is None:
        return _gemm_of(call, a, b, [(*sizes, len(a))])
    # The offsets cut K if both operands are matrices, and otherwise the matrix's M or N.
    cut = 2 if a.dim() == b.dim() else int(b.dim() == 2)
    counts = Counter(_lengths(offsets, sizes[cut]))
    problems = [(*sizes[:cut], length, *sizes[cut + 1 :], n) for length, n in counts.items()]
    return _gemm_of(call, a, b, problems)


def _attention_of(
    call: Call, q: Any, v: Any, is_causal: bool, window: int = 0, starts: Any = ()
) -> Native | None:
    """`q` and `v` are the shapes [batch, heads, tokens, head_dim]."""
    if not (all(q) and all(v)):
        return None
    dtype, is_backward = _math_dtype(call.inputs[0].dtype), call.name.endswith("backward")
    return native("Attention", dtype, q, v, is_causal, window, starts, is_backward)


def _dense_attention(call: Call) -> Native | None:
    given = call.operator.by_name(call.args, call.kwargs)
    return _attention_of(call, given["query"].shape, given["value"].shape, bool(given["is_causal"]))


def _varlen_attention(call: Call) -> Native | None:
    given = call.operator.by_name(call.args, call.kwargs)
    left, ends = given["window_size_left"], given["cum_seq_q"]
    is_causal = bool(given["is_causal"]) or given["window_size_right"] == 0
    q, v = (given[name].transpose(-3, -2).shape for name in ("query", "value"))
    window = 0 if left is None or left < 0 else left + 1
    if ends is None:
        return _attention_of(call, q, v, is_causal, window)
    starts = sorted(set(itertools.accumulate(_lengths(ends[1:], q[1]))))
    return _attention_of(call, (1, *q), (1, *v), is_causal, window, starts)


def _emulated_attention(call: Call) -> Native | None:
    """The operators of _gpu/fused_attention.py."""
    given = call.operator.by_name(call.args, call.kwargs)
    batch, heads, keys, width = given["value"].shape
    v = batch, heads, math.ceil(keys * given["share_of_keys"]), width
    mask = given["is_causal"], given["window"], given["document_starts"]
    return _attention_of(call, given["query"].shape, v, *mask)


def _convolution(call: Call) -> Native:
    if call.name == "convolution":
        x, weight, y = call.args[0], call.args[1], call.outputs[0]
        is_transposed, passes = call.args[6], 1
    else:
        y, x, weight = call.args[:3]
        # The mask says which gradients are wanted: the input's, the weight's and the bias's.
        is_transposed, passes = call.args[7], sum(call.args[10][:2])
    activation = x if is_transposed else y
    dtype, types = _math_dtype(call.inputs[0].dtype), map(types_of, (call.inputs, call.outputs))
    return native("Convolution", dtype, activation.shape, weight.shape, passes, *types)


_DESCRIBERS: dict[str, Callable[[Call], Native | None]] = {
    **dict.fromkeys(_GEMMS, _gemm),
    **dict.fromkeys(_GROUPED_GEMMS, _grouped_gemm),
    **{
        f"_scaled_dot_product_{kind}{suffix}": _dense_attention
        for kind in _DENSE_ATTENTION
        for suffix in ("", "_backward")
    },
    **dict.fromkeys(("_flash_attention_forward", "_flash_attention_backward"), _varlen_attention),
    **dict.fromkeys(("fused_attention", "fused_attention_backward"), _emulated_attention),
    **dict.fromkeys(("convolution", "convolution_backward"), _convolution),
}


def has_flops(name: str) -> bool:
    return name in _DESCRIBERS


def math_kernel(call: Call) -> Native | None:
    """None for any other operator, and for a GEMM or attention that has nothing to multiply."""
    describe = _DESCRIBERS.get(call.name)
    return describe(call) if describe is not None and call.inputs else None


@functools.cache
def _is_heavy(qualified_name: str) -> bool:
    library, _, name = qualified_name.partition("::")
    return library not in ("aten", "prims", "_dtensor") or bool(_HEAVY.search(name))


def pricing_caveat(call: Call) -> tuple[str, str] | None:
    """If the call's price leaves something out: how it is priced, and what to call it."""
    if call.name not in _DESCRIBERS:
        name = call.operator.qualified_name
        return ("only by the bytes of their tensors", name) if _is_heavy(name) else None
    dtype = call.inputs[0].dtype if call.inputs else torch.bfloat16
    if call.name in _GEMMS:
        dtype = call.args[_GEMMS[call.name]].dtype
    if dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "as float32", f"{call.name} in TF32"
    if _math_dtype(dtype) == "float32" and dtype != torch.float32:
        return "as float32", f"{call.name} in {dtype}"
    return None
