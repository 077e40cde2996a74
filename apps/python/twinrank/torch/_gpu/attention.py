"""CPU bodies for CUDA's fused attention operators, and for FlexAttention.

Selective checkpointing and context parallelism look for CUDA's operators by name, so a program must
call those, and not the CPU's.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import pad

from .._patching import Patches, unsupported
from . import autocast

_aten = torch.ops.aten
Arguments = dict[str, Any]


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
    if dropout_p or not (is_plain and is_fused and is_usual):
        # The program may have allowed only kernels that the CPU does not have.
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            options = {"scale": scale, "enable_gqa": enable_gqa}
            return original(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if query.shape[1] != key.shape[1] and not enable_gqa and key.shape[1] != 1:
        raise RuntimeError(
            f"{query.shape[1]} query heads and {key.shape[1]} key heads need enable_gqa"
        )
    q, k, v, bias = autocast.cast(query, key, value, attn_mask)
    is_square = not is_causal or q.shape[2] == k.shape[2]
    if bias is None and q.dtype.itemsize == 2 and is_square and q.shape[3] == v.shape[3]:
        return _aten._scaled_dot_product_flash_attention(q, k, v, 0.0, is_causal, scale=scale)[0]
    if bias is not None:
        if bias.dtype == torch.bool:
            bias = torch.zeros_like(bias, dtype=q.dtype).masked_fill_(~bias, -math.inf)
        bias = bias.expand(*q.shape[:3], k.shape[2])
    efficient = _aten._scaled_dot_product_efficient_attention
    return efficient(q, k, v, bias, True, 0.0, is_causal, scale=scale)[0]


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


def _seed(*shape: int) -> Any:
    return torch.zeros(shape, dtype=torch.int64)


def _flash(given: Arguments) -> tuple[Any, ...]:
    out, lse = _forward(given)
    lengths = given["query"].shape[2], given["key"].shape[2]
    state = _seed(2).view(torch.uint64), _seed().view(torch.uint64)
    return out, lse, None, None, *lengths, *state, out.new_zeros(0)


def _cudnn(given: Arguments) -> tuple[Any, ...]:
    out, lse, *rest = _flash(given)
    return out, lse.unsqueeze(-1), *rest[:4], _seed(), _seed(), None


def _efficient(given: Arguments) -> tuple[Any, ...]:
    """CUDA pads the log-sum-exp to 32 queries, which would break a tiny model's ring attention."""
    return *_forward(given), _seed(), _seed()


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


def weigh(scores: Any, is_seen: Any, value: Any, dropout_p: float = 0.0) -> tuple[Any, Any]:
    """The output and the log-sum-exp, from the whole matrix of scores. It is differentiable.

    A query that sees no key gives zeros, as in the fused kernels.
    """
    is_seen = is_seen & (scores != -math.inf)
    is_blind = ~is_seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~is_seen, -math.inf).masked_fill(is_blind, 0)
    weights = torch.dropout(scores.softmax(-1).masked_fill(is_blind, 0), dropout_p, True)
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


def _listed_blocks(counts: Any, indices: Any, blocks: int) -> Any:
    """From a BlockMask's lists of key blocks to a flag for each pair of blocks."""
    is_listed = torch.arange(indices.shape[-1]) < counts[..., None]
    flags = torch.zeros(*indices.shape[:-1], blocks + 1, dtype=torch.bool)
    return flags.scatter_(-1, torch.where(is_listed, indices, blocks).long(), True)[..., :blocks]


def _flex(
    query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, scale: float, *_: Any
) -> tuple[Any, Any, Any]:
    """In place of FlexAttention's higher-order operator, which has no backward pass on the CPU."""
    query, key, value = autocast.cast(query, key, value)
    sizes = (*query.shape[:3], key.shape[2])
    b, h, q, kv = (
        torch.arange(size).view([-1 if each == axis else 1 for each in range(4)])
        for axis, size in enumerate(sizes)
    )
    *_, query_block, key_block, mask_mod = block_mask
    blocks = max(-(-sizes[3] // key_block), block_mask[3].shape[-1])
    rows, columns = q.flatten() // query_block, kv.flatten() // key_block

    def in_blocks(counts: Any, indices: Any) -> Any:
        return _listed_blocks(counts, indices, blocks)[..., rows, :][..., columns]

    is_seen = in_blocks(*block_mask[2:4]) & mask_mod(b, h, q, kv)
    if block_mask[4] is not None:
        is_seen = is_seen | in_blocks(*block_mask[4:6])
    with torch.autocast("cpu", enabled=False):
        scores = score_mod(scores_of(query, key, scale), b, h, q, kv).expand(sizes)
        out, lse = weigh(scores, is_seen, value)
    most = scores.detach().masked_fill(~is_seen, -math.inf).amax(-1)
    return out, lse / math.log(2), most / math.log(2)


def replace_flex_attention(patches: Patches, module: Any) -> None:
    patches.set(module, "flex_attention_hop", _flex)
    patches.set(module, "_validate_device", lambda *_: None)
    patches.set(module, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)
    # Told of a CPU, it refuses to return the log-sum-exp. Nothing else here reads its options.
    patches.set(module, "_apply_kernel_options", lambda *_, **_kw: {"BACKEND": "AUTO"})
