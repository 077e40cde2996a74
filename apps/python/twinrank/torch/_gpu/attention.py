"""CPU bodies for CUDA's fused attention operators.

Selective checkpointing and context parallelism look for CUDA's operators by name, so a program must
call those, and not the CPU's.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import pad

from .._patching import unsupported
from .._private import Arguments
from . import autocast
from .device import current
from .fused_attention import Mask, attend

_aten = torch.ops.aten


def as_on_cuda(
    original: Callable[..., Any],
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """scaled_dot_product_attention, through the operator that CUDA would choose."""
    backends = torch.backends.cuda
    is_plain = attn_mask is None or (
        type(attn_mask) is torch.Tensor and not attn_mask.requires_grad
    )
    is_fused = backends.flash_sdp_enabled() or backends.mem_efficient_sdp_enabled()
    is_fused = is_fused or backends.cudnn_sdp_enabled()
    is_usual = query.dim() == 4 and query.numel() and key.numel() and len(query) == len(key)
    if not (is_plain and is_fused and is_usual) or (dropout_p and type(query) is not torch.Tensor):
        # The program may have allowed only kernels that the CPU does not have.
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            options = {"scale": scale, "enable_gqa": enable_gqa}
            return original(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if query.shape[1] != key.shape[1] and not enable_gqa and key.shape[1] != 1:
        raise RuntimeError(
            f"{query.shape[1]} query heads and {key.shape[1]} key heads need enable_gqa"
        )
    q, k, v, bias = autocast.cast(query, key, value, attn_mask)
    if dropout_p:
        return _with_dropout(q, k, v, bias, dropout_p, is_causal, scale)
    is_square = not is_causal or q.shape[2] == k.shape[2]
    if bias is None and q.dtype.itemsize == 2 and is_square and q.shape[3] == v.shape[3]:
        return _aten._scaled_dot_product_flash_attention(q, k, v, 0.0, is_causal, scale=scale)[0]
    if bias is not None:
        if bias.dtype == torch.bool:
            bias = torch.zeros_like(bias, dtype=q.dtype).masked_fill_(~bias, -math.inf)
        bias = bias.expand(*q.shape[:3], k.shape[2])
    efficient = _aten._scaled_dot_product_efficient_attention
    return efficient(q, k, v, bias, True, 0.0, is_causal, scale=scale)[0]


def _with_dropout(
    q: Any, k: Any, v: Any, bias: Any, dropout_p: float, is_causal: bool, scale: float | None
) -> Any:
    dropout = Dropout(dropout_p)

    def formula(q: Any, k: Any, v: Any) -> tuple[Any, Any]:
        with torch.autocast("cpu", enabled=False):
            scores = scores_of(q, k, q.shape[-1] ** -0.5 if scale is None else scale)
            is_seen = torch.ones(scores.shape[2:], dtype=torch.bool)
            is_seen = is_seen.tril() if is_causal else is_seen
            if bias is not None and bias.dtype == torch.bool:
                is_seen = is_seen & bias
            elif bias is not None:
                scores = scores + bias
            return weigh(scores, is_seen, v, dropout)

    return attend(formula, Mask(is_causal), q, k, v)[0]


def _cpu_operands(given: Arguments, *names: str) -> tuple[list[Any], Arguments]:
    """The CPU's kernel wants one head_dim, and zeros add nothing to a product."""
    if given["dropout_p"]:
        unsupported("dropout in CUDA's attention operators", "call scaled_dot_product_attention")
    width = max(given["query"].shape[-1], given["value"].shape[-1])
    operands = [pad(given[name], (0, width - given[name].shape[-1])).contiguous() for name in names]
    bias = given.get("attn_bias")
    scale = given["query"].shape[-1] ** -0.5 if given["scale"] is None else given["scale"]
    return operands, {
        "attn_mask": bias if bias is not None and bias.numel() else None,
        "scale": scale,
    }


def _like(result: Any, model: Any, width: int) -> Any:
    """With the model's order of axes in memory, as CUDA's kernels give their results."""
    if width == model.shape[-1]:
        return torch.empty_like(model).copy_(result[..., :width])
    return result[..., :width].transpose(1, 2).contiguous().transpose(1, 2)


def _forward(given: Arguments) -> tuple[Any, Any]:
    operands, options = _cpu_operands(given, "query", "key", "value")
    kernel = _aten._scaled_dot_product_flash_attention_for_cpu
    out, lse = kernel(*operands, 0.0, given["is_causal"], **options)
    return _like(out, given["query"], given["value"].shape[-1]), lse.contiguous()


def _backward(given: Arguments) -> tuple[Any, ...]:
    given = {name.rstrip("_"): value for name, value in given.items()}
    operands, options = _cpu_operands(given, "grad_out", "query", "key", "value", "out")
    lse = given["logsumexp"].flatten(2)[..., : given["query"].shape[2]].contiguous()
    kernel = _aten._scaled_dot_product_flash_attention_for_cpu_backward
    gradients = kernel(*operands, lse, 0.0, given["is_causal"], **options)
    inputs = (given["query"], given["key"], given["value"])
    return tuple(_like(each, x, x.shape[-1]) for each, x in zip(gradients, inputs, strict=True))


def _seed(out: Any, *shape: int) -> Any:
    return out.new_zeros(shape, dtype=torch.int64)


def _flash(given: Arguments) -> tuple[Any, ...]:
    out, lse = _forward(given)
    lengths = given["query"].shape[2], given["key"].shape[2]
    state = _seed(out, 2).view(torch.uint64), _seed(out).view(torch.uint64)
    return out, lse, None, None, *lengths, *state, out.new_zeros(0)


def _cudnn(given: Arguments) -> tuple[Any, ...]:
    out, lse, *rest = _flash(given)
    return out, lse.unsqueeze(-1), *rest[:4], _seed(out), _seed(out), None


def _efficient(given: Arguments) -> tuple[Any, ...]:
    """CUDA pads the log-sum-exp to 32 queries, which would break a tiny model's ring attention."""
    out, lse = _forward(given)
    return out, lse, _seed(out), _seed(out)


def _efficient_backward(given: Arguments) -> tuple[Any, ...]:
    if given["grad_input_mask"][3]:
        unsupported("a bias's gradient in CUDA's attention", "call scaled_dot_product_attention")
    return *_backward(given), None


#: Each gets the operator's arguments by name.
BODIES: dict[Any, Callable[[Arguments], Any]] = {
    _aten._scaled_dot_product_flash_attention.default: _flash,
    _aten._scaled_dot_product_flash_attention_backward.default: _backward,
    _aten._scaled_dot_product_cudnn_attention.default: _cudnn,
    _aten._scaled_dot_product_cudnn_attention_backward.default: _backward,
    _aten._scaled_dot_product_efficient_attention.default: _efficient,
    _aten._scaled_dot_product_efficient_attention_backward.default: _efficient_backward,
}


class Dropout:
    """Drops the same weights each time, as a fused kernel does in both of its passes."""

    def __init__(self, probability: float) -> None:
        self._probability = probability
        with torch._C._DisableTorchDispatch():
            self._seed = int(torch.randint(2**62, (), generator=current().generator, device="cpu"))

    def __call__(self, weights: Any) -> Any:
        generator = torch.Generator().manual_seed(self._seed)
        is_kept = torch.rand(weights.shape, generator=generator, device="cpu") >= self._probability
        return weights * is_kept / (1 - self._probability or 1)


def weigh(scores: Any, is_seen: Any, value: Any, dropout: Dropout | None = None) -> tuple[Any, Any]:
    """The output and the log-sum-exp, from the whole matrix of scores. It is differentiable.

    A query that sees no key gives zeros, as in the fused kernels.
    """
    is_seen = is_seen & (scores != -math.inf)
    is_blind = ~is_seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~is_seen, -math.inf).masked_fill(is_blind, 0)
    weights = scores.softmax(-1).masked_fill(is_blind, 0)
    weights = weights if dropout is None else dropout(weights)
    values = value.repeat_interleave(scores.shape[1] // value.shape[1], 1)
    out = (weights @ values.to(weights.dtype)).to(value.dtype)
    return out, scores.logsumexp(-1).masked_fill(is_blind[..., 0], -math.inf)


def keys_ahead(queries: int, keys: int) -> Any:
    """How far each key is ahead of each query. As in FlashAttention, the last of each line up."""
    return torch.arange(keys) - (torch.arange(queries) + keys - queries)[:, None]


def within_window(ahead: Any, window: tuple[int, int]) -> Any:
    """A negative side has no limit."""
    left, right = window
    return ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))


def scores_of(query: Any, key: Any, scale: float) -> Any:
    """Both are [batch, heads, tokens, head_dim], and the key may have fewer heads."""
    dtype = torch.promote_types(query.dtype, torch.float32)
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
    return query.to(dtype) @ keys.to(dtype).mT * scale
