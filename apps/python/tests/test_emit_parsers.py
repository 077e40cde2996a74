"""Feeds what `twinrank plan --emit` prints to Megatron-LM's and torchtitan's own parsers.

`./dev test --full emit` installs the two and runs this. No model is built and no GPU is needed:
the packages that only training uses are replaced by mocks, and so are the questions about the GPU.
"""

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import math
import re
import shlex
import subprocess
import sys
import typing
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import pytest

pytestmark = [
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ("torch", "megatron", "torchtitan"))),
        reason="./dev test --full emit installs Megatron-LM and torchtitan",
    ),
    pytest.mark.filterwarnings("ignore"),
]

DEFAULTS = (
    "tp=1,cp=1,pp=1,dp=1,ep=1,etp=1,micro_batch=1,interleave=1,schedule=1f1b,sequence_parallel=0,"
    "tp_overlap=0,context=zigzag,dispatcher=alltoall,ep_overlap=0,recompute=none,"
    "sharding=optimizer,dp_replicate=1,dp_overlap=1,attention=fused"
)
#: Layers, hidden size, attention heads and experts, from each model's config.json.
SIZES = {
    "gpt3-175b": (96, 12288, 96, None),
    "llama-3-8b": (32, 4096, 32, None),
    "llama-3-70b": (80, 8192, 64, None),
    "llama-3-405b": (126, 16384, 128, None),
    "mistral-7b": (32, 4096, 32, None),
    "qwen2.5-7b": (28, 3584, 28, None),
    "mixtral-8x7b": (32, 4096, 32, 8),
    "qwen3-30b-a3b": (48, 2048, 32, 128),
    "deepseek-v3": (61, 7168, 128, 256),
    "gpt-oss-20b": (24, 2880, 64, 32),
    "nemotron-3-nano": (52, 2688, 32, 128),
    "qwen3-next-80b-a3b": (48, 2048, 16, 512),
}
TOTAL_TOKENS = 14e12


@dataclass
class Case:
    model: str
    pins: str
    #: A part of each "Cannot express" line that is expected, and no other may be printed.
    gaps: tuple[str, ...] = ()
    #: The layout's values that the arguments have instead, because of those gaps.
    instead: str = ""
    seq: int = 4096
    batch: int = 256
    precision: str = "bf16"
    optimizer_state: str = "fp32"
    lora: int = 0
    priced_for: str = ""

    def __str__(self):
        return f"{self.model}-{self.precision}-{self.pins}"


def pins_of(*texts):
    pairs = (pin.split("=") for text in texts for pin in text.split(",") if pin)
    return {key: int(value) if value.isdigit() else value for key, value in pairs}


def expected_layout(case):
    layout = SimpleNamespace(**pins_of(DEFAULTS, case.pins, case.instead))
    layout.gpus = layout.tp * layout.cp * layout.pp * layout.dp
    chunks = layout.pp * layout.interleave
    if hasattr(layout, "stages"):
        layout.stages = [int(count) for count in layout.stages.split(":")]
    else:
        layout.stages = [SIZES[case.model][0] // chunks] * chunks
    return layout


def emit(case, framework, package):
    """Checks the comments, and returns the text and the arguments."""
    pins = ",".join(f"{key}={value}" for key, value in pins_of(DEFAULTS, case.pins).items())
    cluster = "dgx-b200" if case.precision in ("mxfp8", "nvfp4") else "dgx-h100"
    command = (
        f"twinrank plan {case.model} --cluster {cluster} --seq {case.seq} "
        f"--tokens-per-step {case.seq * case.batch} --layout {pins} --precision {case.precision} "
        f"--framework {case.priced_for or framework} --optimizer-state {case.optimizer_state} "
        f"--total-tokens 14T --emit {framework}"
    ).split()
    if case.lora:
        command += ["--lora", str(case.lora)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    text = result.stdout
    heading = text.partition("\n")[0]
    assert f" {expected_layout(case).gpus} GPU" in heading
    assert f"{package} {importlib.metadata.version(package)}" in heading
    assert ("was priced for" in text) == bool(case.priced_for)
    gaps = re.findall(r"^# Cannot express (?!what the plan leaves out)(.*)", text, re.MULTILINE)
    assert len(gaps) == len(case.gaps), gaps
    for part in case.gaps:
        assert any(part in gap for gap in gaps), gaps
    return text, shlex.split(text.replace("\\\n", " "), comments=True)


class MockPackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for packages that the frameworks import, but do not use to parse."""

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ("triton", "datasets", "wandb", "PIL"):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return mock.MagicMock(__version__="3.6.0", __path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


@pytest.fixture(scope="module", autouse=True)
def importable_frameworks():
    # torch must see that Triton is absent before the mock of it exists.
    importlib.import_module("torch._inductor.compile_fx")
    override = importlib.import_module("typing_extensions").override
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "meta_path", [*sys.meta_path, MockPackages()])
        patch.setitem(sys.modules, "triton.backends.nvidia.compiler", None)
        patch.setitem(sys.modules, "torch.utils.tensorboard", mock.MagicMock())
        # This is all that Megatron-LM's parser needs of Python 3.12.
        patch.setattr(typing, "override", override, raising=False)
        yield


TP8 = "tp=8,sequence_parallel=1"
DEEPSEEK_STAGES = "stages=3:4:4:4:4:4:4:4:4:4:4:4:4:4:4:2"

MEGATRON_CASES = [
    Case("llama-3-8b", "dp=8"),
    Case("llama-3-8b", "tp=4,dp=2,sharding=none,dp_overlap=0,attention=unfused,recompute=full"),
    Case("llama-3-8b", "dp=16,micro_batch=2,sharding=parameters", precision="mxfp8"),
    Case("llama-3-8b", "dp=32,sharding=hybrid,dp_replicate=4", precision="nvfp4"),
    Case("llama-3-8b", "dp=8,sharding=gradients", optimizer_state="bf16"),
    Case("llama-3-8b", "cp=4,dp=2,context=ulysses", seq=32768, optimizer_state="fp8"),
    Case("llama-3-8b", "pp=4,dp=2,stages=0:11:11:10,recompute=layers,recompute_layers=3"),
    Case("llama-3-8b", "pp=4,dp=2,interleave=2,stages=4:5:5:5:5:4:4:0"),
    Case("llama-3-8b", "cp=2,dp=4,context=ring", ("context=ring",), "context=zigzag"),
    Case("llama-3-8b", "dp=8", ("LoRA of rank 16",), lora=16),
    Case("llama-3-8b", "dp=8,recompute=selective", ("per-op",), priced_for="torchtitan"),
    Case("llama-3-8b", "tp=4,dp=2,sharding=none", ("primary weights",), precision="fp8"),
    Case("llama-3-70b", f"{TP8},tp_overlap=1,pp=4,interleave=5,cp=2,dp=2", precision="fp8"),
    Case("llama-3-70b", f"{TP8},pp=4,dp=2,schedule=zero-bubble", ("zero-bubble",)),
    Case("llama-3-405b", f"{TP8},pp=8,dp=8,stages=15:16:16:16:16:16:16:15,recompute=selective"),
    Case("gpt3-175b", f"{TP8},pp=8,interleave=3,dp=2,recompute=selective", seq=2048),
    Case("mistral-7b", "dp=8,recompute=modules,recompute_modules=layernorm+mlp", seq=8192),
    Case("qwen2.5-7b", "tp=2,dp=4"),
    Case("mixtral-8x7b", "tp=2,sequence_parallel=1,pp=4,dp=8,ep=4,etp=2"),
    Case("mixtral-8x7b", "pp=4,dp=8,ep=8,ep_overlap=1", ("ep_overlap",), "ep_overlap=0"),
    Case("qwen3-30b-a3b", "dp=32,ep=8,dispatcher=deepep,ep_overlap=1,recompute=full"),
    Case("qwen3-30b-a3b", "dp=32,ep=8,sharding=hybrid,dp_replicate=2"),
    Case(
        "deepseek-v3",
        f"pp=8,interleave=2,dp=128,ep=64,dispatcher=deepep,ep_overlap=1,{DEEPSEEK_STAGES},"
        "recompute=modules,recompute_modules=layernorm+moe_act+mla_up_proj",
        batch=4096,
        precision="fp8",
        optimizer_state="bf16",
    ),
    Case(
        "deepseek-v3",
        f"pp=8,interleave=2,schedule=dualpipev,dp=128,ep=64,recompute=full,{DEEPSEEK_STAGES}",
        ("dualpipev",),
        batch=4096,
    ),
    Case("llama-3-8b", "dp=8,cuda_graphs=1,recompute=modules,recompute_modules=layernorm+mlp"),
    Case("llama-3-8b", "dp=8,cuda_graphs=1,recompute=full", ("cuda_graphs",)),
    Case("qwen3-30b-a3b", "dp=8,ep=8,cuda_graphs=1", ("only attention",)),
    Case("gpt-oss-20b", "pp=2,dp=8,ep=8"),
    Case("nemotron-3-nano", "dp=32,ep=8,recompute=full"),
    Case("nemotron-3-nano", "pp=2,interleave=2,dp=16,ep=8,stages=14:13:13:12"),
    Case("qwen3-next-80b-a3b", "pp=4,dp=32,ep=32"),
]
#: What the arguments must say about the models that are not plain transformers.
MEGATRON_FEATURES = {
    "gpt3-175b": {"add_bias_linear": True, "gated_linear_unit": False, "hidden_dropout": 0.1},
    "llama-3-8b": {"num_query_groups": 8, "ffn_hidden_size": 14336, "add_bias_linear": False},
    "mistral-7b": {"window_size": (4095, 0), "window_attn_skip_freq": None},
    "qwen2.5-7b": {"add_qkv_bias": True, "add_bias_linear": False},
    "qwen3-30b-a3b": {"qk_layernorm": True, "moe_ffn_hidden_size": 768, "moe_router_topk": 8},
    "deepseek-v3": {
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "moe_layer_freq": [0] * 3 + [1] * 58,
        "moe_router_group_topk": 4,
        "moe_shared_expert_intermediate_size": 2048,
        "mtp_num_layers": 1,
    },
    "gpt-oss-20b": {
        "window_size": (127, 0),
        "window_attn_skip_freq": [1, 0] * 12,
        "softmax_type": "learnable",
        "add_bias_linear": True,
    },
    "nemotron-3-nano": {"is_hybrid_model": True, "mamba_num_heads": 64, "gated_linear_unit": False},
    "qwen3-next-80b-a3b": {
        "linear_attention_freq": [1, 1, 1, 0] * 12,
        "attention_output_gate": True,
        "moe_shared_expert_gate": True,
    },
}


def parse_megatron(text, argv, gpus, patch):
    """Returns the validated arguments, and the TransformerConfig, which has checks of its own."""
    from megatron.core.transformer import transformer_config
    from megatron.training import argument_utils, arguments

    patch.setattr(sys, "argv", ["pretrain_gpt.py", *argv])
    patch.setenv("WORLD_SIZE", str(gpus))
    patch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1" if "MAX_CONNECTIONS=1" in text else "8")
    patch.setattr("torch.cuda.get_device_capability", lambda *_: (9, 0))
    patch.setattr(arguments, "get_device_arch_version", lambda: 9)
    for module in (arguments, transformer_config):
        patch.setattr(module, "is_te_min_version", lambda *_, **__: True)
    # The configuration only asks whether Transformer Engine has these kernels.
    fusions = importlib.import_module("megatron.core.transformer.moe.moe_utils")
    for name in dir(fusions):
        if name.startswith("fused_") and getattr(fusions, name) is None:
            patch.setattr(fusions, name, mock.Mock())
    patch.setattr("megatron.core.models.common.embeddings.rope_utils.fused_apply_rotary_pos_emb", 1)
    args = arguments.validate_args(arguments.parse_args())
    return args, argument_utils.core_transformer_config_from_args(args)


def megatron_stages(args, config):
    """The number of layers that Megatron-LM would build in each chunk."""
    from megatron.core.models.hybrid.hybrid_layer_allocation import parse_hybrid_pattern
    from megatron.core.transformer.transformer_block import get_num_layers_to_build

    if args.hybrid_layer_pattern:
        pattern = parse_hybrid_pattern(args.hybrid_layer_pattern).main_pattern
        return [len(chunk) for chunk in pattern.split("|")]
    interleave = config.virtual_pipeline_model_parallel_size
    counts = []
    for chunk in range(interleave) if interleave else [None]:
        for rank in range(config.pipeline_model_parallel_size):
            with mock.patch.multiple(
                "megatron.core.parallel_state",
                _MPU_PIPELINE_MODEL_PARALLEL_RANK=rank,
                _VIRTUAL_PIPELINE_MODEL_PARALLEL_WORLD_SIZE=interleave,
            ):
                counts.append(get_num_layers_to_build(config, vp_stage=chunk))
    return counts


def megatron_sharding(args):
    if not args.use_megatron_fsdp:
        return "optimizer" if args.use_distributed_optimizer else "none"
    if args.num_distributed_optimizer_instances > 1:
        return "hybrid"
    strategies = {"optim_grads": "gradients", "optim_grads_params": "parameters"}
    return strategies[args.data_parallel_sharding_strategy]


def check_megatron_recomputation(config, layout):
    parsed = (config.recompute_granularity, config.recompute_method, config.recompute_num_layers)
    if layout.recompute in ("selective", "modules"):
        assert parsed == ("selective", None, None)
        modules = getattr(layout, "recompute_modules", "core_attn")
        assert config.recompute_modules == modules.split("+")
    elif layout.recompute == "layers":
        assert parsed == ("full", "block", layout.recompute_layers)
    else:
        assert parsed == (("full", "uniform", 1) if layout.recompute == "full" else (None,) * 3)


def check_megatron_precision(args, case, layout):
    import torch

    assert args.params_dtype == torch.bfloat16
    recipe = args.fp4_recipe if args.fp4 else args.fp8_recipe if args.fp8 else "bf16"
    assert recipe == ("tensorwise" if case.precision == "fp8" else case.precision)
    is_primary = case.precision != "bf16" and layout.sharding != "none"
    assert (args.fp8_param_gather or args.fp4_param_gather) == is_primary
    assert args.exp_avg_dtype == args.exp_avg_sq_dtype == case.optimizer_state
    assert args.use_precision_aware_optimizer == (case.optimizer_state != "fp32")


@pytest.mark.parametrize("case", MEGATRON_CASES, ids=str)
def test_megatron_parses_the_layout(case, monkeypatch):
    layout = expected_layout(case)
    text, argv = emit(case, "megatron", "megatron-core")
    args, config = parse_megatron(text, argv, layout.gpus, monkeypatch)
    has_graphs = "cuda_graphs=1" in case.pins and layout.recompute != "full"
    assert config.cuda_graph_impl == ("transformer_engine" if has_graphs else "none")

    sizes = (config.num_layers, config.hidden_size, config.num_attention_heads, args.num_experts)
    assert sizes == SIZES[case.model]
    features = MEGATRON_FEATURES.get(case.model, {})
    assert {name: getattr(config, name) for name in features} == features
    assert (args.seq_length, args.global_batch_size) == (case.seq, case.batch)
    assert args.train_iters == math.ceil(TOTAL_TOKENS / (case.seq * case.batch))
    parsed = {
        "tp": config.tensor_model_parallel_size,
        "cp": config.context_parallel_size,
        "pp": config.pipeline_model_parallel_size,
        "dp": args.data_parallel_size,
        "ep": config.expert_model_parallel_size,
        "etp": config.expert_tensor_parallel_size if args.num_experts else 1,
        "micro_batch": args.micro_batch_size,
        "interleave": config.virtual_pipeline_model_parallel_size or 1,
        "stages": megatron_stages(args, config),
        "sequence_parallel": config.sequence_parallel,
        "tp_overlap": config.tp_comm_overlap,
        "context": {"p2p": "zigzag", "a2a": "ulysses"}[config.cp_comm_type],
        "dispatcher": config.moe_token_dispatcher_type.replace(
            "flex", config.moe_flex_dispatcher_backend
        ),
        "ep_overlap": config.overlap_moe_expert_parallel_comm,
        "sharding": megatron_sharding(args),
        "dp_replicate": args.num_distributed_optimizer_instances,
        "dp_overlap": args.overlap_grad_reduce,
        "attention": config.attention_backend.name.replace("auto", "fused"),
    }
    assert parsed == {key: getattr(layout, key) for key in parsed}
    check_megatron_recomputation(config, layout)
    check_megatron_precision(args, case, layout)


FSDP = "sharding=parameters"

TORCHTITAN_CASES = [
    Case("llama-3-8b", f"dp=8,{FSDP},micro_batch=2,recompute=selective"),
    Case("llama-3-8b", "tp=4,dp=2,sharding=none,recompute=full"),
    Case("llama-3-8b", "dp=32,sharding=hybrid,dp_replicate=4", precision="mxfp8"),
    Case("llama-3-8b", "dp=8,sharding=gradients", optimizer_state="bf16"),
    Case("llama-3-8b", "dp=8", ("sharding=optimizer",), "sharding=gradients"),
    Case("llama-3-8b", f"dp=8,{FSDP}", ("NVFP4LinearConverter",), precision="nvfp4"),
    Case("llama-3-8b", f"dp=8,{FSDP}", ("LoRAConverter",), lora=16),
    Case("llama-3-8b", f"cp=4,dp=2,{FSDP}", ("all-gathers",), seq=32768),
    Case("llama-3-8b", f"cp=4,dp=2,{FSDP},context=ring", ("all-gathers",), seq=32768),
    Case("llama-3-8b", f"cp=4,dp=2,{FSDP},context=ulysses", ("ulysses",), "context=zigzag"),
    Case("llama-3-8b", f"pp=4,dp=2,{FSDP},micro_batch=2,stages=0:11:11:10,recompute=full"),
    Case("llama-3-8b", f"pp=4,dp=2,{FSDP},schedule=zero-bubble", ("fused kernels",)),
    Case(
        "llama-3-8b",
        f"dp=8,{FSDP},recompute=layers,recompute_layers=4,attention=unfused,dp_overlap=0",
        ("recompute_layers=4", "attention=unfused", "dp_overlap=0"),
        "recompute=full",
    ),
    Case("llama-3-8b", f"dp=8,{FSDP},recompute=selective", ("core_attn",), priced_for="megatron"),
    Case("llama-3-70b", f"{TP8},tp_overlap=1,pp=4,interleave=5,dp=2,{FSDP}"),
    Case("llama-3-405b", f"{TP8},dp=64,{FSDP},recompute=full", ("rowwise",), precision="fp8"),
    Case("qwen3-30b-a3b", "dp=64,ep=8,sharding=hybrid,dp_replicate=2,recompute=selective"),
    Case("qwen3-30b-a3b", f"tp=2,sequence_parallel=1,etp=2,dp=16,{FSDP},recompute=full"),
    Case("qwen3-30b-a3b", f"tp=2,sequence_parallel=1,etp=2,ep=4,dp=16,{FSDP}", ("etp=2",)),
    Case(
        "deepseek-v3",
        f"pp=8,interleave=2,schedule=dualpipev,dp=128,ep=64,dispatcher=deepep,ep_overlap=1,{FSDP},"
        f"recompute=selective,{DEEPSEEK_STAGES}",
        ("deepep", "ep_overlap", "multi-token", "fused kernels", "rowwise"),
        batch=4096,
        precision="fp8",
    ),
    Case("gpt-oss-20b", f"dp=16,ep=8,{FSDP},recompute=full"),
    Case("mistral-7b", f"dp=8,{FSDP}"),
]


def parse_torchtitan(argv, gpus, patch):
    from torchtitan.config import ConfigManager
    from torchtitan.distributed import ParallelDims

    for name in ("float8", "mx"):
        patch.setattr(
            f"torchtitan.components.quantization.{name}.has_cuda_capability", lambda *_: True
        )
    config = ConfigManager().parse_args(argv)
    # The trainer does this first. It checks the layout against the model.
    config.model_spec.model.update_from_config(config=config)
    return config, ParallelDims.from_config(config.parallelism, gpus)


def check_torchtitan_pipeline(config, layout, case):
    from torch.distributed.pipelining import PipelineStage
    from torchtitan.distributed.pipeline_parallel import _build_pipeline_schedule

    parallelism = config.parallelism
    assert parallelism.pipeline_parallel_microbatch_size == layout.micro_batch
    assert config.training.local_batch_size == case.batch // layout.dp
    chunks = parallelism.module_fqns_per_model_part
    layers = [f"layers.{i}" for i in range(sum(layout.stages))]
    names = [name for chunk in chunks for name in chunk]
    assert names == ["tok_embeddings", *layers, "norm", "lm_head"]
    assert [sum(name in layers for name in chunk) for chunk in chunks] == layout.stages
    # PyTorch's schedule checks the numbers of stages and micro-batches when it orders the work.
    fields = {"num_stages": len(chunks), "group_size": layout.pp, "group_rank": 0, "submod": None}
    stages = [
        mock.MagicMock(PipelineStage, stage_index=i * layout.pp, **fields)
        for i in range(layout.interleave)
    ]
    schedule = _build_pipeline_schedule(
        parallelism=parallelism,
        local_batch_size=config.training.local_batch_size,
        stages=stages,
        loss_fn=mock.Mock(),
    )
    schedules = {
        "1f1b": "Interleaved1F1B" if layout.interleave > 1 else "1F1B",
        "zero-bubble": "InterleavedZeroBubble",
        "dualpipev": "DualPipeV",
    }
    assert type(schedule).__name__ == f"Schedule{schedules[layout.schedule]}"


def check_torchtitan_recipe(config, case, text):
    from torchtitan.components.quantization.utils import has_quantization

    model = config.model_spec.model
    experts = getattr(getattr(model.layers[-1], "moe", None), "num_experts", None)
    sizes = (len(model.layers), model.dim, model.layers[0].attention.n_heads, experts)
    assert sizes == SIZES[case.model]
    assert has_quantization(model) == (case.precision != "bf16" and "Converter" not in text)


@pytest.mark.parametrize("case", TORCHTITAN_CASES, ids=str)
def test_torchtitan_parses_the_layout(case, monkeypatch):
    from torchtitan.distributed.activation_checkpoint import FullAC, SelectiveAC

    layout = expected_layout(case)
    text, argv = emit(case, "torchtitan", "torchtitan")
    has_recipe = "--module" in argv
    assert has_recipe != ("# Supply --module" in text)
    if not has_recipe:
        argv = ["--module", "llama3", "--config", "llama3_8b", *argv]
    config, dims = parse_torchtitan(argv, layout.gpus, monkeypatch)

    if has_recipe:
        check_torchtitan_recipe(config, case, text)
    assert (dims.tp, dims.cp, dims.pp, dims.ep) == (layout.tp, layout.cp, layout.pp, layout.ep)
    replicas = layout.dp if layout.sharding == "none" else layout.dp_replicate
    assert (dims.dp_replicate, dims.dp_shard) == (replicas, layout.dp // replicas)
    parallelism, training = config.parallelism, config.training
    keeps_weights = parallelism.fsdp_reshard_after_forward == "never"
    assert keeps_weights == (layout.sharding in ("none", "gradients"))
    assert (training.seq_len, training.global_batch_size) == (case.seq, case.batch)
    assert training.steps == math.ceil(TOTAL_TOKENS / (case.seq * case.batch))
    assert (parallelism.enable_sequence_parallel and layout.tp > 1) == layout.sequence_parallel
    assert config.compile.enable_async_tensor_parallel == layout.tp_overlap
    balancers = {"zigzag": "headtail", "ring": None}
    assert parallelism.context_parallel_load_balancer == balancers[layout.context]
    policies = {"none": type(None), "selective": SelectiveAC.Config, "full": FullAC.Config}
    assert type(config.activation_checkpoint) is policies[layout.recompute]
    has_bf16_state = config.optimizer.implementation == "fused_opt_states_bf16"
    assert has_bf16_state == (case.optimizer_state == "bf16")
    if layout.pp > 1:
        check_torchtitan_pipeline(config, layout, case)
    else:
        assert training.local_batch_size == layout.micro_batch
