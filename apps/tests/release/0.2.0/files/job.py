"""One step of DDP on fixed values. It wrote job/ and job.trace on two ranks, with version 0.2.0."""

import torch
import torch.distributed as dist

import twinrank.torch

dist.init_process_group("nccl")
linear = torch.nn.Linear(4, 2, bias=False, device="cuda")
linear.load_state_dict({"weight": torch.arange(8.0).view(2, 4) / 8})
model = torch.nn.parallel.DistributedDataParallel(linear)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
with twinrank.torch.capture("job"):
    x = torch.arange(12.0, device="cuda").view(3, 4) + dist.get_rank()
    model(x).square().mean().backward()
    optimizer.step()
