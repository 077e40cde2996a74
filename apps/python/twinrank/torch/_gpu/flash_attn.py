"""A `flash_attn` package in plain PyTorch. Tensors are [..., tokens, heads, head_dim]."""

import importlib.machinery
import importlib.metadata
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch

from .._patching import Patches, unsupported
from .attention import keys_ahead, scores_of, weigh, within_window

#: The release whose calls these follow.
_VERSION = "2.8.3"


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
    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    ahead = keys_ahead(q.shape[1], k.shape[1])
    is_seen = within_window(ahead, (window_size[0], 0 if causal else window_size[1]))
    with torch.autocast("cpu", enabled=False):
        scores = scores_of(q.transpose(1, 2), k.transpose(1, 2), scale)
        if softcap > 0:
            scores = softcap * (scores / softcap).tanh()
        if alibi_slopes is not None:
            scores = scores - alibi_slopes[..., None, None] * ahead.abs()
        out, lse = weigh(scores, is_seen, v.transpose(1, 2), dropout_p)
    out = out.transpose(1, 2).contiguous()
    return (out, lse.detach(), None) if return_attn_probs else out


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
    spans = (itertools.pairwise(ends.tolist()) for ends in (cu_seqlens_q, cu_seqlens_k))
    results = [
        flash_attn_func(q[None, a:b], k[None, c:d], v[None, c:d], *args, **kwargs)
        for (a, b), (c, d) in zip(*spans, strict=True)
    ]
    if not isinstance(results[0], tuple):
        return torch.cat(results, 1)[0]
    outs, lses, _ = zip(*results, strict=True)
    return torch.cat(outs, 1)[0], torch.cat(lses, -1)[0], None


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
    ends = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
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
