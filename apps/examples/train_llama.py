"""Trains Hugging Face's Llama 3 on random tokens, with FSDP2 and tensor and pipeline parallelism.

It is an ordinary script for torchrun. To predict it at its real size:

    python -m twinrank.torch -n 1024 --cluster dgx-h100 --no-values --steps 2 train_llama.py 70b
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM

#: The hidden size, the MLP's size, layers, heads, key-value heads and the vocabulary.
SIZES = {
    "tiny": (64, 192, 4, 4, 2, 256),
    "8b": (4096, 14336, 32, 32, 8, 128256),
    "70b": (8192, 28672, 80, 64, 8, 128256),
    "405b": (16384, 53248, 126, 128, 8, 128256),
}


class Stage(torch.nn.Module):  # type: ignore[misc]
    """One pipeline stage's part of the model, or all of it."""

    def __init__(self, llama: Any, index: int, stages: int, seq: int) -> None:
        super().__init__()
        # The first and the last stage get fewer layers, for the embedding and the output layer.
        count = len(llama.model.layers) + 2
        first, end = (max(0, count * each // stages - 1) for each in (index, index + 1))
        is_last = index == stages - 1
        self.embed_tokens = llama.model.embed_tokens if index == 0 else None
        self.layers = llama.model.layers[first:end]
        self.norm: Any = llama.model.norm if is_last else None
        self.lm_head = llama.lm_head if is_last else None
        self.rotary_emb, self.seq = llama.model.rotary_emb, seq

    def forward(self, x: Any) -> Any:
        x = x if self.embed_tokens is None else self.embed_tokens(x)
        angles = self.rotary_emb(x, torch.arange(self.seq, device=x.device)[None])
        for layer in self.layers:
            x = layer(x, position_embeddings=angles)
        return x if self.lm_head is None else self.lm_head(self.norm(x))


def split_tensors(stage: Stage, mesh: Any) -> None:
    """Between the blocks, each rank has a part of the sequence."""
    norm, tokens = SequenceParallel(use_local_output=True), Shard(1)
    plan = {
        "input_layernorm": norm,
        "post_attention_layernorm": norm,
        "self_attn": PrepareModuleInput(
            input_kwarg_layouts={"hidden_states": tokens},
            desired_input_kwarg_layouts={"hidden_states": Replicate()},
        ),
        "mlp": PrepareModuleInput(input_layouts=tokens, desired_input_layouts=Replicate()),
        "self_attn.[qkv]_proj": ColwiseParallel(),
        "self_attn.o_proj": RowwiseParallel(output_layouts=tokens),
        "mlp.gate_proj": ColwiseParallel(),
        "mlp.up_proj": ColwiseParallel(),
        "mlp.down_proj": RowwiseParallel(output_layouts=tokens),
    }
    for layer in stage.layers:
        parallelize_module(layer, mesh, plan)
    if stage.embed_tokens is not None:
        embedding = RowwiseParallel(input_layouts=Replicate(), output_layouts=tokens)
        parallelize_module(stage.embed_tokens, mesh, embedding)
    if stage.lm_head is not None:
        output = ColwiseParallel(input_layouts=tokens, output_layouts=Replicate())
        parallelize_module(stage, mesh, {"norm": norm, "lm_head": output})


def build(flags: argparse.Namespace, mesh: Any) -> Stage:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    sizes = zip((*names, "num_key_value_heads", "vocab_size"), SIZES[flags.model], strict=True)
    with torch.device("meta"):
        llama = LlamaForCausalLM(LlamaConfig(**dict(sizes), attn_implementation="sdpa"))
    stage = Stage(llama, mesh["pp"].get_local_rank(), flags.pp, flags.seq)
    if flags.tp > 1:
        split_tensors(stage, mesh["tp"])
    precision = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    # A pipeline gathers its weights once for all micro-batches.
    options = {"mesh": mesh["dp"], "mp_policy": precision, "reshard_after_forward": flags.pp == 1}
    for index, layer in enumerate(stage.layers):
        stage.layers[index] = layer if flags.keep_activations else checkpoint_wrapper(layer)
        if flags.compile:
            stage.layers[index].compile()
        fully_shard(stage.layers[index], **options)
    fully_shard(stage, **options).to_empty(device="cuda")
    stage.rotary_emb = type(stage.rotary_emb)(llama.config).cuda()
    for parameter in stage.parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.dim() == 1), std=0.02)
    return stage


def loss_of(logits: Any, labels: Any) -> Any:
    return functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def train(flags: argparse.Namespace) -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    dp = dist.get_world_size() // (flags.pp * flags.tp)
    mesh = init_device_mesh("cuda", (flags.pp, dp, flags.tp), mesh_dim_names=("pp", "dp", "tp"))
    stage = build(flags, mesh)
    optimizer = torch.optim.AdamW(stage.parameters(), lr=3e-4, fused=True)
    if flags.pp > 1:
        index, group = mesh["pp"].get_local_rank(), mesh["pp"].get_group()
        pipeline_stage = PipelineStage(stage, index, flags.pp, device, group=group)
        schedule = Schedule1F1B(pipeline_stage, flags.batch, loss_of)
    torch.manual_seed(mesh["dp"].get_local_rank())
    for _ in range(flags.steps):
        tokens = torch.randint(SIZES[flags.model][-1], (flags.batch, flags.seq + 1), device=device)
        inputs, labels = tokens[:, :-1], tokens[:, 1:]
        if flags.pp == 1:
            loss_of(stage(inputs), labels).backward()
        elif stage.lm_head is None:
            schedule.step(*([] if stage.embed_tokens is None else [inputs]))
        else:
            schedule.step(target=labels, return_outputs=False)
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=SIZES)
    for flag, default, meaning in (
        ("--tp", 1, "the tensor-parallel size"),
        ("--pp", 1, "the pipeline's stages"),
        ("--seq", 8192, "the sequence's length"),
        ("--batch", 1, "sequences for each data-parallel rank; in a pipeline, micro-batches"),
        ("--steps", 1000, "optimizer steps"),
    ):
        parser.add_argument(flag, type=int, default=default, help=meaning)
    parser.add_argument("--keep-activations", action="store_true", help="do not recompute layers")
    parser.add_argument("--compile", action="store_true", help="compile each layer")
    train(parser.parse_args())
