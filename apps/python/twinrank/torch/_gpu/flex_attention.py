"""FlexAttention in plain PyTorch, since its operator has no backward pass on the CPU."""

import functools
import math
from typing import Any

import torch

from .._hollow.memory import is_computed
from .._patching import Patches
from . import autocast
from .attention import scores_of, weigh
from .fused_attention import Mask, attend

#: The mask's rule is tried at this many queries, and as many keys, to find how sparse it is.
_SAMPLED_POSITIONS = 128


def _listed_blocks(counts: Any, indices: Any, blocks: int) -> Any:
    """From a BlockMask's lists of key blocks to a flag for each pair of blocks."""
    is_listed = torch.arange(indices.shape[-1]) < counts[..., None]
    flags = torch.zeros(*indices.shape[:-1], blocks + 1, dtype=torch.bool)
    return flags.scatter_(-1, torch.where(is_listed, indices, blocks).long(), True)[..., :blocks]


def _grid(*indices: Any) -> list[Any]:
    """The indices of the batch, the heads, the queries and the keys, each along its own axis."""
    return [
        x.view([-1 if each == axis else 1 for each in range(4)]) for axis, x in enumerate(indices)
    ]


def _formula(
    score_mod: Any, block_mask: Any, scale: float, query: Any, key: Any, value: Any
) -> tuple[Any, Any, Any]:
    sizes = (*query.shape[:3], key.shape[2])
    b, h, q, kv = _grid(*map(torch.arange, sizes))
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


def _share_of_keys(block_mask: Any, sizes: tuple[int, ...]) -> float:
    """Of the pairs in the blocks that are computed."""
    _, _, counts, _, full_counts, *_, key_block, mask_mod = block_mask
    if is_computed(counts):
        blocks = counts if full_counts is None else counts + full_counts
        return min(1.0, float(blocks.double().mean()) * key_block / sizes[3])
    # The lists of blocks came from a hollow mask.
    positions = (torch.linspace(0, size - 1, _SAMPLED_POSITIONS).long() for size in sizes[2:])
    is_seen = mask_mod(*_grid(torch.arange(sizes[0]), torch.arange(1), *positions))
    return float(is_seen.double().mean())


def _flex(
    query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, scale: float, *_: Any
) -> Any:
    query, key, value = autocast.cast(query, key, value)
    formula = functools.partial(_formula, score_mod, block_mask, scale)
    with torch._C._DisableTorchDispatch():
        first = _grid(*[torch.arange(1)] * 4)
        learns_bias = score_mod(torch.zeros(1, 1, 1, 1), *first).requires_grad
        share = _share_of_keys(block_mask, (*query.shape[:3], key.shape[2]))
    if learns_bias:
        return formula(query, key, value)
    return attend(formula, Mask(share_of_keys=share), query, key, value, statistics=2)


def install(patches: Patches) -> None:
    patches.after_import(
        "torch.nn.attention.flex_attention", functools.partial(_replace_operator, patches)
    )


def _replace_operator(patches: Patches, module: Any) -> None:
    patches.set(module, "flex_attention_hop", _flex)
    patches.set(module, "_validate_device", lambda *_: None)
    patches.set(module, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True)
    # Told of a CPU, it refuses to return the log-sum-exp. Nothing else here reads its options.
    patches.set(module, "_apply_kernel_options", lambda *_, **_kw: {"BACKEND": "AUTO"})
