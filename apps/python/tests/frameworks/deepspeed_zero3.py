"""DeepSpeed's ZeRO-3 with its own AdamW. With the argument `plain`, one process does the same."""

import json
import sys

import torch
import torch.distributed as dist

WORLD, BATCH, RATE = 2, 4, 1e-2

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 16))
inputs = torch.randn(WORLD * BATCH, 16)
losses = []
if sys.argv[1:] == ["plain"]:
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.1)
    for _ in range(3):
        loss = torch.nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
else:
    import deepspeed

    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_clipping": 0,
        "optimizer": {"type": "AdamW", "params": {"lr": RATE, "weight_decay": 0.1}},
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0},
    }
    engine, *_ = deepspeed.initialize(model=model, config=config)
    x = inputs.chunk(WORLD)[dist.get_rank()].to(engine.device)
    for _ in range(3):
        loss = torch.nn.functional.mse_loss(engine(x), x)
        engine.backward(loss)
        engine.step()
        mean = loss.detach().clone()
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        losses.append(mean.item())
if not dist.is_initialized() or dist.get_rank() == 0:
    print("losses:", json.dumps(losses))
