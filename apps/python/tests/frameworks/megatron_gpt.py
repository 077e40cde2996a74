"""A tiny GPT of megatron-core. Its arguments are the tensor- and pipeline-parallel sizes."""

import json
import os
import sys

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

TOKENS, BATCH, VOCABULARY = 16, 2, 128

tp, pp = map(int, sys.argv[1:])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
parallel_state.initialize_model_parallel(tp, pp)
model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=2,
    hidden_size=32,
    num_attention_heads=4,
    tensor_model_parallel_size=tp,
    pipeline_model_parallel_size=pp,
    pipeline_dtype=torch.float32,
    finalize_model_grads_func=finalize_model_grads,
)
is_last = parallel_state.is_pipeline_last_stage()
gpt = GPTModel(
    config,
    get_gpt_layer_local_spec(),
    VOCABULARY,
    TOKENS,
    pre_process=parallel_state.is_pipeline_first_stage(),
    post_process=is_last,
).cuda()
overlapped = DistributedDataParallelConfig(overlap_grad_reduce=True, use_distributed_optimizer=True)
model = DistributedDataParallel(config, overlapped, gpt)
config.no_sync_func = model.no_sync
optimizer = get_megatron_optimizer(
    OptimizerConfig(lr=1e-2, use_distributed_optimizer=True), [model]
)
positions = torch.arange(TOKENS, device="cuda").expand(BATCH, -1)
future = torch.ones(1, 1, TOKENS, TOKENS, device="cuda").triu(1).bool()


def forward_step(_data, model):
    def mean(losses):
        return losses.mean(), {"loss": losses.mean().item()}

    return model(positions, positions, future, labels=positions + 1), mean


losses = []
for _ in range(3):
    model.zero_grad_buffer()
    optimizer.zero_grad()
    reports = get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=None,
        model=model,
        num_microbatches=2,
        seq_length=TOKENS,
        micro_batch_size=BATCH,
        forward_only=False,
    )
    optimizer.step()
    losses += [report["loss"] for report in reports[:1]]
if dist.get_rank() == dist.get_world_size() - 1:
    print("losses:", json.dumps(losses))
