"""A `flash_attn` package in plain PyTorch. Tensors are [..., tokens, heads, head_dim]."""

import importlib.machinery
import importlib.metadata
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

import torch
from torch.nn.functional import pad

from .._patching import Patches, unsupported
from .._private import unobserved
from .attention import Dropout, keys_ahead, scores_of, weigh, within_window
from .fused_attention import Mask, attend

#: The release whose calls these follow.
_VERSION = "2.8.3"


class _Options(NamedTuple):
    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Any = None
    deterministic: bool = False
    return_attn_probs: bool = False


def _formula(options: _Options, dropout: Dropout | None, q: Any, k: Any, v: Any) -> Any:
    """These tensors are [batch, heads, tokens, head_dim]."""
    scale = q.shape[-1] ** -0.5 if options.softmax_scale is None else options.softmax_scale
    ahead, (left, right) = keys_ahead(q.shape[2], k.shape[2]), options.window_size
    is_seen = within_window(ahead, (left, 0 if options.causal else right))
    with torch.autocast("cpu", enabled=False):
        scores = scores_of(q, k, scale)
        if options.softcap > 0:
            scores = options.softcap * (scores / options.softcap).tanh()
        if options.alibi_slopes is not None:
            scores = scores - options.alibi_slopes[..., None, None] * ahead.abs()
        return weigh(scores, is_seen, v, dropout)


def _attend(options: _Options, sequences: list[tuple[slice, slice]], *operands: Any) -> Any:
    """`sequences` has the queries and the keys of each."""
    dropouts = [Dropout(options.dropout_p) if options.dropout_p else None for _ in sequences]

    def formula(q: Any, k: Any, v: Any) -> Any:
        results = [
            _formula(options, dropout, q[:, :, queries], k[:, :, keys], v[:, :, keys])
            for dropout, (queries, keys) in zip(dropouts, sequences, strict=True)
        ]
        # Tokens past the last sequence are padding.
        padding = q.shape[2] - sequences[-1][0].stop
        outs, lses = (torch.cat(parts, 2) for parts in zip(*results, strict=True))
        return pad(outs, (0, 0, 0, padding)), pad(lses, (0, padding))

    starts = sorted({queries.stop for queries, _ in sequences}) if len(sequences) > 1 else []
    is_causal = options.causal or options.window_size[1] == 0
    mask = Mask(is_causal, max(0, options.window_size[0] + 1), starts)
    out, lse = attend(formula, mask, *(each.transpose(1, 2) for each in operands))
    return out.transpose(1, 2).contiguous(), lse.detach()


def flash_attn_func(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Frameworks read this signature to learn what the package can do."""
    options = _Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    out, lse = _attend(options, [(slice(0, q.shape[1]), slice(0, k.shape[1]))], q, k, v)
    return (out, lse, None) if return_attn_probs else out


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **kwargs: Any,
) -> Any:
    options = _Options(*args, **kwargs)
    # The kernel reads these on the GPU, so the host does not wait for them.
    with unobserved():
        ends = cu_seqlens_q.tolist(), cu_seqlens_k.tolist()
    spans = (itertools.starmap(slice, itertools.pairwise(each)) for each in ends)
    out, lse = _attend(
        options, list(zip(*spans, strict=True)), q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0)
    )
    return (out.squeeze(0), lse.squeeze(0), None) if options.return_attn_probs else out.squeeze(0)


def flash_attn_qkvpacked_func(qkv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(*qkv.unbind(2), *args, **kwargs)


def flash_attn_kvpacked_func(q: Any, kv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(q, *kv.unbind(2), *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Any, cu_seqlens: Any, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(*qkv.unbind(1), *lengths, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Any, kv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_varlen_func(q, *kv.unbind(1), *args, **kwargs)


def index_first_axis(x: Any, indices: Any) -> Any:
    return x[indices]


def unpad_input(hidden_states: Any, attention_mask: Any, unused_mask: Any = None) -> Any:
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    lengths, indices = kept.sum(-1, dtype=torch.int32), kept.flatten().nonzero().flatten()
    ends = pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    used = attention_mask.sum(-1, dtype=torch.int32)
    return hidden_states.flatten(0, 1)[indices], indices, ends, int(lengths.max()), used


def pad_input(hidden_states: Any, indices: Any, batch: int, seqlen: int) -> Any:
    padded = hidden_states.new_zeros(batch * seqlen, *hidden_states.shape[1:])
    return padded.index_copy(0, indices, hidden_states).unflatten(0, (batch, seqlen))


def flash_attn_with_kvcache(*_args: Any, **_kwargs: Any) -> NoReturn:
    unsupported("flash_attn_with_kvcache", "call flash_attn_func on the cache's filled part")


class _Distribution(importlib.metadata.Distribution):
    """transformers asks the installed packages' metadata whether there is a flash_attn."""

    def read_text(self, filename: str) -> str | None:
        metadata = f"Name: flash-attn\nVersion: {_VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": "flash_attn"}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(path)


class _DistributionFinder:
    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> list[_Distribution]:
        is_wanted = getattr(context, "name", None) in (None, "flash-attn", "flash_attn")
        return [_Distribution()] if is_wanted else []


def _add_module(patches: Patches, name: str, functions: list[Callable[..., Any]]) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    patches.callback(sys.modules.pop, name, None)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    vars(module).update({each.__name__: each for each in functions}, __path__=[])
    return module


def install(patches: Patches) -> None:
    """In place of the real package too, whose kernels would need a GPU."""
    calls = [each for name, each in globals().items() if name.startswith("flash_attn_")]
    package = vars(_add_module(patches, "flash_attn", calls))
    patches.add_finder(_DistributionFinder())
    package["__version__"] = _VERSION
    padding = [index_first_axis, unpad_input, pad_input]
    for name, functions in (("flash_attn_interface", calls), ("bert_padding", padding)):
        package[name] = _add_module(patches, f"flash_attn.{name}", functions)  # type: ignore[arg-type]
