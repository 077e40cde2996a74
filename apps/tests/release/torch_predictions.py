"""The PyTorch programs whose predicted numbers are kept in predictions.json."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.nn import functional

import twinrank.torch
from predictions import Numbers, numbers


def gemms() -> None:
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        a, b = torch.ones(96, 256, dtype=dtype), torch.ones(256, 160, dtype=dtype)
        torch.addmm(b[0], a, b)
        torch.bmm(a.view(4, 24, 256), b.expand(4, 256, 160))
        torch.mm(a[:1], b)


def attention() -> None:
    for is_causal, kv_heads, dtype in ((True, 2, torch.bfloat16), (False, 4, torch.float32)):
        q = torch.ones(2, 4, 192, 64, dtype=dtype, requires_grad=True)
        k = torch.ones(2, kv_heads, 192, 64, dtype=dtype, requires_grad=True)
        out = functional.scaled_dot_product_attention(q, k, k, is_causal=is_causal, enable_gqa=True)
        out.sum().backward()


def convolution() -> None:
    x = torch.ones(2, 32, 48, 48, requires_grad=True)
    weight = torch.ones(32, 16, 3, 3, requires_grad=True)
    functional.conv2d(x, weight, groups=2).sum().backward()
    functional.conv_transpose2d(x, weight, stride=2).sum().backward()


def indexing() -> None:
    table, rows = torch.ones(4096, 512), torch.arange(0, 4096, 2)
    picked = functional.embedding(rows, table)
    table.index_add_(0, rows, picked)
    table[rows] = table.index_select(0, rows)
    table.scatter_(0, rows[:, None].expand(-1, 512), picked)
    table.copy_(picked[:1].expand(4096, -1))


def fused_regions() -> None:
    x = torch.ones(2048, 1024, dtype=torch.bfloat16)
    with twinrank.torch.fused():
        y = functional.silu(x) * x + 1
    with twinrank.torch.fused():
        z = (y[:64] @ x[:64].T).relu()
        dist.all_reduce(z)
        z.mul_(2)


def collectives() -> None:
    rank, world = dist.get_rank(), dist.get_world_size()
    x, gathered = torch.ones(1 << 16), torch.empty(world << 16)
    pending = dist.all_reduce(x, async_op=True)
    torch.ones(1 << 18).mul_(rank)  # This overlaps the all-reduce.
    pending.wait()
    dist.all_gather_into_tensor(gathered, x)
    dist.reduce_scatter_tensor(x, gathered)
    dist.all_to_all_single(torch.empty_like(gathered), gathered)
    dist.broadcast(x, src=1)
    dist.reduce(x, dst=0)
    halves = [dist.new_group(list(range(first, world, 2))) for first in (0, 1)]
    dist.all_reduce(x, group=halves[rank % 2])
    send = dist.P2POp(dist.isend, x, (rank + 1) % world)
    receive = dist.P2POp(dist.irecv, torch.empty_like(x), (rank - 1) % world)
    for request in dist.batch_isend_irecv([send, receive]):
        request.wait()
    dist.barrier()


#: Each case's program, world size and cluster. At these sizes a real GPU would wait for kernel
#: launches, which would hide the kernels' times, so slow-gpu.toml has a GPU 1,000 times slower.
CASES: dict[str, tuple[Callable[[], None], int, str]] = {
    f"torch {program.__name__} on {cluster}": (program, world, cluster)
    for program, world in (
        (gemms, 1),
        (attention, 1),
        (convolution, 1),
        (indexing, 1),
        (fused_regions, 2),
        (collectives, 12),
    )
    for cluster in ("dgx-h100", "files/slow-gpu.toml")
}


def predict_torch(name: str) -> Numbers:
    """The working directory must have the links of `link_inputs`."""
    program, world, cluster = CASES[name]
    estimate = twinrank.torch.run(program, world, cluster=cluster).estimate
    assert estimate is not None
    return numbers(estimate.details)
