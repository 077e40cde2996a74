"""Makes attention that is written in plain PyTorch look like the one kernel that a GPU runs.

An operator that only allocates its results takes the kernel's place, so that the trace, the memory
and the checks for hazards see it. The values are then filled in unseen.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._hollow.memory import is_computed
from .._patching import Patches
from .._private import dense_storage

#: From the query, key and value as [batch, heads, tokens, head_dim], to the output and to tensors
#: of float32 statistics with one entry for each query, of which the first is the log-sum-exp.
Formula = Callable[[Any, Any, Any], Sequence[Any]]

_MASK = "bool is_causal, int window, int[] document_starts, float share_of_keys"
_OPERANDS = "Tensor query, Tensor key, Tensor value"


class Mask(NamedTuple):
    """What the cost model needs to know of the pairs that are computed."""

    is_causal: bool = False
    #: 0 for none.
    window: int = 0
    document_starts: Sequence[int] = ()
    share_of_keys: float = 1.0


def _allocate_results(query: Any, _key: Any, value: Any, statistics: int, *_: Any) -> list[Any]:
    batch, heads, tokens, _ = query.shape
    width, wide = value.shape[3], torch.promote_types(query.dtype, torch.float32)
    strides = tokens * heads * width, width, heads * width, 1
    out = query.new_empty_strided((batch, heads, tokens, width), strides)
    return [out, *(query.new_empty(query.shape[:3], dtype=wide) for _ in range(statistics))]


def _allocate_gradients(_grad_out: Any, _out: Any, *operands: Any) -> list[Any]:
    return [torch.empty_like(each) for each in operands[:3]]


def _fill(results: Sequence[Any], compute: Callable[[], Sequence[Any]]) -> None:
    if all(map(is_computed, results)):
        with torch._C._DisableTorchDispatch():
            for result, values in zip(results, compute(), strict=True):
                result.data.copy_(values)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, formula: Formula, mask: Mask, statistics: int, *operands: Any) -> Any:
        results = torch.ops.twinrank.fused_attention(*operands, statistics, *mask)
        context.formula, context.mask = formula, mask
        context.set_materialize_grads(False)
        context.save_for_backward(*results[:2], *operands)
        _fill(results, lambda: formula(*operands))
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, *pulls: Any) -> Any:
        out, _, *operands = context.saved_tensors
        pulls = (torch.zeros_like(out) if pulls[0] is None else pulls[0], *pulls[1:])
        launch = torch.ops.twinrank.fused_attention_backward
        gradients = launch(pulls[0], out, *operands, *context.mask)

        def differentiate() -> Any:
            with torch.enable_grad():
                leaves = [each.detach().requires_grad_() for each in operands]
                pairs = zip(context.formula(*leaves), pulls, strict=True)
                used = [(y, pull) for y, pull in pairs if pull is not None and y.requires_grad]
                results, weights = zip(*used, strict=True)
                return torch.autograd.grad(results, leaves, weights, materialize_grads=True)

        _fill(gradients, differentiate)
        return None, None, None, *gradients


def attend(formula: Formula, mask: Mask, *operands: Any, statistics: int = 1) -> Sequence[Any]:
    """The formula must draw no random numbers, and have no other input that needs a gradient."""
    is_plain = all(type(x) is torch.Tensor and dense_storage(x) is not None for x in operands)
    if not is_plain:
        return formula(*operands)
    results: Sequence[Any] = _Attention.apply(formula, mask, statistics, *operands)
    return results


def install(patches: Patches) -> None:
    library = torch.library.Library("twinrank", "FRAGMENT")
    patches.callback(library._destroy)
    for name, arguments, body in (
        ("fused_attention", f"{_OPERANDS}, int statistics", _allocate_results),
        ("fused_attention_backward", f"Tensor grad, Tensor out, {_OPERANDS}", _allocate_gradients),
    ):
        library.define(f"{name}({arguments}, {_MASK}) -> Tensor[]")
        for device in ("CPU", "Meta"):
            library.impl(name, body, device)
