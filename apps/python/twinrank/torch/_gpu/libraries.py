"""Stand-ins for the CUDA kernels that widely used layers and optimizers cannot do without."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from .._patching import Patches


class _AllReduce(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, group: Any) -> Any:
        context.group, total = group, x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return _AllReduce.apply(gradient, context.group), None


def _sync_batch_norm(original: Callable[..., Any], layer: Any, x: Any) -> Any:
    if not (layer.training and dist.is_initialized()):
        return original(layer, x)
    wide = x.transpose(1, -1).to(torch.promote_types(x.dtype, torch.float32))
    rows = wide.flatten(0, -2)
    local = torch.stack(
        [rows.sum(0), rows.square().sum(0), rows.new_full(rows.shape[1:], len(rows))]
    )
    total, squares, count = _AllReduce.apply(local, layer.process_group)
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if layer.track_running_stats:
        with torch.no_grad():
            batches = layer.num_batches_tracked.add_(1)
            momentum = 1 / float(batches) if layer.momentum is None else layer.momentum
            for running, now in (
                (layer.running_mean, mean),
                (layer.running_var, variance * count / (count - 1)),
            ):
                running.lerp_(now.to(running.dtype), momentum)
    y = (wide - mean) * (variance + layer.eps).rsqrt()
    y = y if layer.weight is None else y * layer.weight
    y = y if layer.bias is None else y + layer.bias
    return y.to(x.dtype).transpose(1, -1).contiguous()


@torch.no_grad()  # type: ignore[untyped-decorator]
def _multi_tensor_adam(
    _chunk_size: int,
    _skip: Any,
    tensors: Sequence[Sequence[Any]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    is_adamw: int,
    corrects_bias: int,
    weight_decay: float,
) -> None:
    """The kernel of DeepSpeed's FusedAdam, which it would compile with nvcc."""
    first, second = (1 - beta**step if corrects_bias else 1 for beta in (beta1, beta2))
    for gradient, weight, mean, square in zip(*tensors, strict=True):
        decay = weight_decay * weight
        pull = gradient if is_adamw else gradient + decay
        mean.lerp_(pull, 1 - beta1)
        square.lerp_(pull * pull, 1 - beta2)
        update = mean / first / ((square / second).sqrt() + eps)
        weight.sub_(update + decay if is_adamw else update, alpha=lr)


def install(patches: Patches) -> None:
    patches.wrap(torch.nn.SyncBatchNorm, "forward", _sync_batch_norm)
    ddp = torch.nn.parallel.DistributedDataParallel
    # All that it does is to refuse SyncBatchNorm on the CPU.
    patches.set(ddp, "_passing_sync_batchnorm_handle", lambda *_: None)
    kernels = SimpleNamespace(multi_tensor_adam=_multi_tensor_adam)
    patches.after_import(
        "deepspeed.ops.adam.fused_adam",
        lambda module: patches.set(module.FusedAdamBuilder, "load", lambda *_, **_kw: kernels),
    )
    # It asks this before it captures a CUDA graph, which would change no value.
    patches.after_import(
        "torchtitan.distributed.cuda_graph",
        lambda module: patches.set(module, "cuda_graphs_supported", lambda: False),
    )
