"""Each kind of parallelism, and the bugs that can be planted in it.

The bugs' kinds are those of TTrace (Jiang et al., 2025) and of public bug reports. Each
names the module that it is in, where `{}` stands for the chosen block.
"""

import functools
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

from . import mappings
from .mappings import all_gather, all_reduce, copy, mapping, own_slice, reduce_scatter
from .transformer import EXPERTS, LAYERS, VOCABULARY, Setup, Transformer


class OneDevice:
    BUGS: ClassVar[dict[str, str]] = {}

    def __init__(self, setup: Setup, model: Transformer) -> None:
        self.setup, self.model = setup, model
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        #: What the script calls, and whose parameters it trains.
        self.runner: Any = model
        self.parallelize()

    def parallelize(self) -> None:
        """Changes the model into this rank's part of it."""

    def has(self, bug: str, layer: int | None = None) -> bool:
        return self.setup.bug == bug and layer in (None, self.setup.layer)

    def share_of(self, batch: Tensor) -> Tensor:
        return batch

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.setup.precision == "autocast"):
            return self.runner(x)

    def compute_gradients(self, tokens: Tensor, targets: Tensor) -> None:
        self.loss(self.forward(self.share_of(tokens)), self.share_of(targets)).backward()
        for name, parameter in self.model.named_parameters():
            self.reduce(name, parameter.grad)

    def reduce(self, name: str, gradient: Tensor) -> None:
        """Finishes a parameter's gradient in place."""

    def is_sharded(self, name: str) -> bool:
        """Whether other ranks hold other parts, which the gradients' norm must count."""
        return False

    def is_in(self, name: str, module: str) -> bool:
        return name.startswith(f"blocks.{self.setup.layer}.{module}.")


class Ddp(OneDevice):
    BUGS: ClassVar = {"summed, not averaged": "head", "never synchronised": "head"}

    def parallelize(self) -> None:
        self.runner = nn.parallel.DistributedDataParallel(self.model)
        self.runner.require_backward_grad_sync = not self.has("never synchronised")

    def share_of(self, batch: Tensor) -> Tensor:
        return batch[self.rank :: self.world]

    def reduce(self, name: str, gradient: Tensor) -> None:
        if self.has("summed, not averaged"):
            gradient *= self.world


class Fsdp(OneDevice):
    BUGS: ClassVar = {"wrong divide factor": "{}", "root not sharded": "head"}

    def parallelize(self) -> None:
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh("cpu", (self.world,))
        for layer, block in enumerate(self.model.blocks):
            fully_shard(block, mesh=mesh)
            if self.has("wrong divide factor", layer):
                block.set_gradient_divide_factor(self.world * 2)
                block.set_force_sum_reduction_for_comms(True)
        if not self.has("root not sharded"):
            fully_shard(self.model, mesh=mesh)

    def share_of(self, batch: Tensor) -> Tensor:
        return own_slice(batch, 0)


class DTensorParallel(OneDevice):
    BUGS: ClassVar = {"partial output kept": "{}.mlp", "wrong head size": "{}.attention"}

    def parallelize(self) -> None:
        from torch.distributed.tensor import Partial
        from torch.distributed.tensor import parallel as tp

        mesh = dist.init_device_mesh("cpu", (self.world,))
        for layer, block in enumerate(self.model.blocks):
            columns = ("attention.q", "attention.k", "attention.v", "mlp.up")
            output = Partial() if self.has("partial output kept", layer) else None
            plan = {name: tp.ColwiseParallel() for name in columns}
            plan["attention.out"] = tp.RowwiseParallel()
            plan["mlp.down"] = tp.RowwiseParallel(output_layouts=output)
            tp.parallelize_module(block, mesh, plan)
            if self.has("wrong head size", layer):
                block.attention.head_dim //= 2


class TensorParallel(OneDevice):
    BUGS: ClassVar = {
        "output not reduced": "{}.attention",
        "output averaged": "{}.mlp",
        "input's gradient not reduced": "{}.mlp",
        "wrong embedding mask": "embedding",
    }

    def parallelize(self) -> None:
        for layer, block in enumerate(self.model.blocks):
            attention, mlp = block.attention, block.mlp
            for linear in (attention.q, attention.k, attention.v, mlp.up):
                linear.weight, linear.bias = (
                    nn.Parameter(own_slice(x.data, 0)) for x in linear.parameters()
                )
            for linear in (attention.out, mlp.down):
                linear.weight = nn.Parameter(own_slice(linear.weight.data, 1))
            self.connect(layer, attention, mlp)
        embedding = self.model.embedding
        embedding.weight = nn.Parameter(own_slice(embedding.weight.data, 0))
        embedding.forward = self.embed

    def connect(self, layer: int, attention: Any, mlp: Any) -> None:
        for region in (attention, mlp):
            region.enter, region.leave = mapping(copy, all_reduce), mapping(all_reduce, copy)
        if self.has("output not reduced", layer):
            attention.leave = copy
        if self.has("output averaged", layer):
            mlp.leave = mapping(lambda x: all_reduce(x) / self.world, copy)
        if self.has("input's gradient not reduced", layer):
            mlp.enter = copy

    def embed(self, tokens: Tensor) -> Tensor:
        return mapping(all_reduce, copy)(self.embed_own(tokens))

    def embed_own(self, tokens: Tensor) -> Tensor:
        rows = VOCABULARY // self.world
        own = tokens - self.rank * rows
        is_own = (own >= 0) & (own < rows + self.has("wrong embedding mask"))
        return self.model.embedding.weight[own.clamp(0, rows - 1)] * is_own[..., None]

    def is_sharded(self, name: str) -> bool:
        return "norm" not in name and "head" not in name


class SequenceParallel(TensorParallel):
    BUGS: ClassVar = {
        "norm's gradient not summed": "{}.mlp_norm",
        "sliced, not reduced": "{}.mlp",
        "gathered in reverse": "{}.attention",
    }

    def connect(self, layer: int, attention: Any, mlp: Any) -> None:
        for region in (attention, mlp):
            region.enter = mapping(all_gather, reduce_scatter)
            region.leave = mapping(reduce_scatter, all_gather)
        if self.has("sliced, not reduced", layer):
            mlp.leave = mapping(own_slice, all_gather)
        if self.has("gathered in reverse", layer):
            attention.enter = mapping(
                lambda x: torch.cat(mappings.gathered(x)[::-1], 1), reduce_scatter
            )

    def embed(self, tokens: Tensor) -> Tensor:
        return mapping(reduce_scatter, all_gather)(self.embed_own(tokens))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return super().loss(logits, own_slice(targets)) / self.world

    def reduce(self, name: str, gradient: Tensor) -> None:
        is_forgotten = self.has("norm's gradient not summed") and self.is_in(name, "mlp_norm")
        if not self.is_sharded(name) and not is_forgotten:
            dist.all_reduce(gradient)


class ContextParallel(OneDevice):
    BUGS: ClassVar = {
        "mask of a contiguous shard": "{}.attention",
        "keys' gradient not reduced": "{}.attention",
        "loss not scaled": "head",
    }

    def parallelize(self) -> None:
        for layer, block in enumerate(self.model.blocks):
            block.attention.attend = functools.partial(self.attend, layer)

    def share_of(self, batch: Tensor) -> Tensor:
        chunks = batch.chunk(2 * self.world, 1)
        return torch.cat([chunks[self.rank], chunks[-1 - self.rank]], 1)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        backward = own_slice if self.has("keys' gradient not reduced", layer) else reduce_scatter
        gather = mapping(functools.partial(all_gather, axis=2), functools.partial(backward, axis=2))
        positions = torch.arange(self.setup.tokens)[None]
        is_contiguous = self.has("mask of a contiguous shard", layer)
        own = own_slice(positions) if is_contiguous else self.share_of(positions)
        mask = all_gather(own) <= own.T
        return functional.scaled_dot_product_attention(q, gather(k), gather(v), mask)

    def reduce(self, name: str, gradient: Tensor) -> None:
        dist.all_reduce(gradient)
        gradient /= 1 if self.has("loss not scaled") else self.world


class ExpertParallel(OneDevice):
    BUGS: ClassVar = {
        "experts' gradients not divided": "{}.mlp",
        "router not synchronised": "{}.mlp",
        "results returned unsorted": "{}.mlp",
    }

    def parallelize(self) -> None:
        count = EXPERTS // self.world
        for layer, block in enumerate(self.model.blocks):
            moe = block.mlp
            moe.experts = moe.experts[self.rank * count : (self.rank + 1) * count]
            moe.run_experts = functools.partial(self.dispatch, layer, moe.run_experts)

    def dispatch(self, layer: int, run_own: Any, rows: Tensor, counts: Tensor) -> Tensor:
        arriving = own_slice(torch.stack(mappings.gathered(counts)))
        sent, received = counts.view(self.world, -1).sum(1).tolist(), arriving.sum(1).tolist()
        out, back = mappings.all_to_all(sent, received), mappings.all_to_all(received, sent)
        experts = (
            torch.arange(arriving.shape[1]).repeat(self.world).repeat_interleave(arriving.flatten())
        )
        order = experts.argsort(stable=True)
        results = run_own(mapping(out, back)(rows)[order], arriving.sum(0))[order.argsort()]
        is_unsorted = self.has("results returned unsorted", layer)
        return mapping(back, out)(results.roll(received[0], 0) if is_unsorted else results)

    def share_of(self, batch: Tensor) -> Tensor:
        return own_slice(batch, 0)

    def is_sharded(self, name: str) -> bool:
        return ".experts." in name

    def reduce(self, name: str, gradient: Tensor) -> None:
        is_alone = self.has("router not synchronised") and self.is_in(name, "mlp.router")
        if not self.is_sharded(name) and not is_alone:
            dist.all_reduce(gradient)
        is_undivided = self.has("experts' gradients not divided") and self.is_in(
            name, "mlp.experts"
        )
        gradient /= 1 if is_undivided else self.world


class Pipeline(OneDevice):
    """GPipe, with stages that number their layers from 0."""

    BUGS: ClassVar = {
        "micro-batches' losses summed": "head",
        "layer run twice": "{}",
        "gradient of another micro-batch": "last of stage 0",
    }
    MICRO_BATCHES = 4

    def parallelize(self) -> None:
        model, count = self.model, LAYERS // self.world
        layers = [*model.blocks][self.rank * count : (self.rank + 1) * count]
        if self.has("layer run twice"):
            twice = model.blocks[self.setup.layer]
            twice.forward = lambda x, once=twice.forward: once(once(x))
        self.is_last = self.rank == self.world - 1
        ends = [model.norm, model.head] if self.is_last else []
        self.model = self.runner = nn.Sequential(
            *[model.embedding] * (self.rank == 0), *layers, *ends
        )

    def receive(self, like: Tensor, source: int) -> Tensor:
        dtype = next(self.model.parameters()).dtype
        dist.recv(x := torch.empty(*like.shape[:2], self.setup.width, dtype=dtype), source)
        return x

    def compute_gradients(self, tokens: Tensor, targets: Tensor) -> None:
        passes = []
        for part in tokens.chunk(self.MICRO_BATCHES):
            x = self.receive(part, self.rank - 1).requires_grad_() if self.rank else part
            passes.append((x, y := self.forward(x)))
            if not self.is_last:
                dist.send(y.detach(), self.rank + 1)
        if self.has("gradient of another micro-batch") and self.rank == 0:
            passes = passes[1:] + passes[:1]
        for (x, y), wanted in zip(passes, targets.chunk(self.MICRO_BATCHES), strict=True):
            if self.is_last:
                divisor = 1 if self.has("micro-batches' losses summed") else self.MICRO_BATCHES
                (self.loss(y, wanted) / divisor).backward()
            else:
                y.backward(self.receive(y, self.rank + 1))
            if self.rank:
                dist.send(x.grad, self.rank - 1)

    def is_sharded(self, name: str) -> bool:
        return True


STRATEGIES: dict[str, type[OneDevice]] = {
    "ddp": Ddp,
    "fsdp2": Fsdp,
    "dtensor": DTensorParallel,
    "tensor": TensorParallel,
    "sequence": SequenceParallel,
    "context": ContextParallel,
    "expert": ExpertParallel,
    "pipeline": Pipeline,
}
