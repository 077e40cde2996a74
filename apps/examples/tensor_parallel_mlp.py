"""Hand-written tensor parallelism, with a bug that the loss does not show for a long time.

python -m twinrank.torch -n 4 --compare-with 1 tensor_parallel_mlp.py
python -m twinrank.torch -n 4 --compare-with 1 tensor_parallel_mlp.py --forget-all-reduce
"""

import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

WIDTH = 64


def summed(x: Tensor) -> Tensor:
    dist.all_reduce(total := x.clone())
    return total


class CopyToRanks(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Tensor:
        return gradient if "--forget-all-reduce" in sys.argv else summed(gradient)


class ReduceFromRanks(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, x: Tensor) -> Tensor:
        return summed(x)

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Tensor:
        return gradient


def shard(linear: nn.Linear, axis: int) -> nn.Linear:
    """Every world draws the same whole weight, and each rank keeps its slice."""
    parts = linear.weight.detach().chunk(dist.get_world_size(), axis)
    linear.weight = nn.Parameter(parts[dist.get_rank()].clone())
    return linear


class ParallelMlp(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = shard(nn.Linear(WIDTH, 4 * WIDTH, bias=False), axis=0)
        self.down = shard(nn.Linear(4 * WIDTH, WIDTH, bias=False), axis=1)

    def forward(self, x: Tensor) -> Tensor:
        return ReduceFromRanks.apply(self.down(nn.functional.gelu(self.up(CopyToRanks.apply(x)))))


def main() -> None:
    dist.init_process_group("nccl")
    torch.manual_seed(0)
    model = nn.Sequential()
    model.norm, model.mlp = nn.LayerNorm(WIDTH), ParallelMlp()
    model.to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(100):
        x = torch.randn(32, WIDTH).to("cuda", torch.bfloat16)
        nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
