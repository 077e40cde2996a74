"""Ring attention with tiny shards, as a script for torchrun. Rank 0 prints the output's hash."""

import hashlib

import torch
import torch.distributed as dist

HEADS, TOKENS, HEAD_DIM = 2, 16, 32


def ring_attention(q: torch.Tensor, block: torch.Tensor) -> torch.Tensor:
    """`block` stacks this rank's K and V. Scores are small, so the softmax needs no running max."""
    rank, world = dist.get_rank(), dist.get_world_size()
    numerator, denominator = torch.zeros_like(q), torch.zeros(HEADS, TOKENS, 1)
    for _ in range(world):
        arriving = torch.empty_like(block)
        sending = dist.P2POp(dist.isend, block, (rank + 1) % world)
        receiving = dist.P2POp(dist.irecv, arriving, (rank - 1) % world)
        works = dist.batch_isend_irecv([sending, receiving])
        weights = (q @ block[0].mT / HEAD_DIM**0.5).exp()
        numerator, denominator = (
            numerator + weights @ block[1],
            denominator + weights.sum(-1, keepdim=True),
        )
        for work in works:
            work.wait()
        block = arriving
    return numerator / denominator


def main() -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    inputs = torch.randn(3, HEADS, TOKENS, HEAD_DIM)
    out = ring_attention(inputs[0], inputs[1:])
    parts = [torch.empty_like(out) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, out)
    if dist.get_rank() == 0:
        print(hashlib.sha256(torch.stack(parts).numpy().tobytes()).hexdigest(), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
